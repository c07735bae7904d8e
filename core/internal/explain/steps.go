package explain

import (
	"fmt"
	"math"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// step is one act of a loop's. One that is InProgress needs an entry in followers.
type step struct {
	Decision
	// what is an imperative, such as "remove the empty node", and why completes the sentence.
	what, why string
}

func stepsOf(loop *iteration.Record, v *view) []step {
	var steps []step
	for _, correction := range loop.Corrections {
		steps = append(steps, correctionSteps(correction, loop.Uncorrected[correction.Group.ID()])...)
	}
	for _, g := range v.groups {
		if g.order != nil {
			steps = append(steps, v.orderStep(g))
		}
	}
	for _, gang := range v.gangs {
		if gang.Release != "" {
			name := gangName(gang)
			steps = append(steps, step{
				Decision{Kind: "Repair", Gang: name, Outcome: Done}, "give up the nodes of gang " + name, ". " + gang.Release,
			})
		}
	}
	steps = append(steps, replacementSteps(loop, v.Options.DryRun)...)
	for _, removal := range loop.ScaleDown.Removals {
		steps = append(steps, removalStep(removal))
	}
	return steps
}

func (v *view) orderStep(g *group) step {
	s := step{
		Decision{Kind: "ScaleUp", Group: g.name, GroupID: g.id, Nodes: g.order.To - g.order.From, Outcome: InProgress},
		fmt.Sprintf("grow group %s from %d to %d", g.name, g.order.From, g.order.To),
		" " + v.purposeOf(g.order),
	}
	s.setPods(realPods(g.order))
	if len(s.Pods) > 0 {
		s.Pod = s.Pods[0]
	}
	if names := v.gangsBehind(g.order); len(names) > 0 {
		s.Gang = names[0]
	}
	if g.refusal != nil {
		s.Kind = "ScaleUpFailed"
		s.endWith(g.refusal)
	}
	return s
}

func removalStep(removal *scaledown.Unneeded) step {
	s := step{
		Decision{Kind: "ScaleDown", Group: removal.Group.Name(), GroupID: removal.Group.ID(), Node: removal.Name, Outcome: InProgress},
		"remove node " + removal.Name,
		", which is empty",
	}
	if used := removal.Utilization; used.Resource != "" && !math.IsNaN(used.Value) && !math.IsInf(used.Value, 0) {
		s.Utilization = &Utilization{used.Resource, math.Round(1000*used.Value) / 1000}
	}
	if !removal.Empty() {
		s.why = " and move its " + count(len(removal.Pods), "pod")
		s.setPods(namesOf(removal.Pods))
	}
	return s
}

func realPods(order *scaleup.Order) (names []string) {
	for _, pod := range order.Pods {
		if !podkind.Fake(pod.Pod) {
			names = append(names, nameOf(pod.Pod))
		}
	}
	return names
}

func (v *view) purposeOf(order *scaleup.Order) string {
	switch names := v.gangsBehind(order); {
	case len(names) > 0:
		return "for " + count(len(order.Pods), "pod") + ", with " + count(len(names), "gang") + " (" + some(names) + ")"
	case order.Probe:
		return "to test its learnt template"
	case len(order.Pods) == 0:
		return "to reach its minimum"
	}
	return "for " + count(len(order.Pods), "pod")
}

func correctionSteps(correction clusterstate.Correction, errs iteration.CorrectionErrors) (steps []step) {
	name := correction.Group.Name()
	add := func(n int, format, noun, why string, err error) {
		if n > 0 {
			s := step{Decision{Kind: "Repair", Group: name, GroupID: correction.Group.ID()}, fmt.Sprintf(format, count(n, noun), name), why}
			s.endWith(err)
			steps = append(steps, s)
		}
	}
	add(correction.TimedOut, "stop waiting for %s of group %s", "node", " after "+correction.Waited.Round(time.Second).String(), nil)
	add(correction.Withdraw, "withdraw %s from group %s", "node", " that never arrived", errs.Withdraw)
	add(len(correction.Failed.Instances), "delete %s of group %s", "instance", " that failed to start", errs.Failed)
	add(len(correction.Unregistered.Instances), "delete %s of group %s", "unregistered instance", "", errs.Unregistered)
	return steps
}
