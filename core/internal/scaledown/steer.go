package scaledown

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// longJob is the age, in unneeded times, from which a job is expected to keep its node for long. Most jobs end within minutes,
// and one that has not is likely to go on.
const longJob = 3

// Steer is a change to a node's steering taints.
type Steer struct {
	*observed.Node
	To taints.Steering
}

// steering draws new pods to the GPU nodes that are paid for in any case. The scheduler would spread jobs over all nodes, and
// each would keep one. All groups with GPUs take part, or pods would prefer those that do not. It is nil while steering is off.
func (p *Planner) steering(in Input, budgets *drain.Budgets) map[*observed.Node]taints.Steering {
	if !p.options.ScaleDown.Steer || p.options.ScaleDown.SoftTaintLimit == 0 {
		return nil
	}
	now, wanted := in.Cluster.Now, map[*observed.Node]taints.Steering{}
	var someKept, someMayGo bool
	for _, group := range in.Cluster.Groups {
		if template := in.Templates[group.ID()]; template == nil || template.GPUs == 0 {
			continue
		}
		for _, node := range group.Nodes {
			switch {
			case len(node.Faults) > 0 || in.Held[node.Name].Reason == InReplacement:
				wanted[node] = taints.FillLast
			case p.hasLongJob(node, budgets, now):
				wanted[node] = taints.FillFirst
				someKept = true
			case group.MinSize() >= group.MaxSize() || observed.KeptByMark(node.Node, p.options.Drain) != "":
				wanted[node] = taints.FillFirst
			default:
				wanted[node] = taints.FillLast
				someMayGo = someMayGo || group.Target > group.MinSize()
			}
		}
	}
	if someKept && someMayGo {
		p.steerUntil = now.Add(longJob * p.options.GroupDefaults.UnneededTime)
	}
	if now.After(p.steerUntil) {
		return nil
	}
	return wanted
}

func (p *Planner) hasLongJob(node *observed.Node, budgets *drain.Budgets, now time.Time) bool {
	defer p.guard.Recover(contain.Node(node.Name), func() {})
	startedBy := now.Add(-longJob * node.Group.Options.UnneededTime)
	return slices.ContainsFunc(node.Sim.Pods(), func(pod *simulator.Pod) bool {
		if pod.DaemonSetOrStatic() || pod.Terminating() || pod.Spec.NodeName == "" {
			return false
		}
		return !cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp).After(startedBy) && p.rules.IsKeptGPUJob(pod.Pod, budgets, now)
	})
}

// Unsteer is for a loop without scale-down. It lifts what an earlier process has left.
func (p *Planner) Unsteer(cluster *observed.Cluster) []Steer { return p.steeringChanges(cluster, nil) }

func (p *Planner) steeringChanges(cluster *observed.Cluster, wanted map[*observed.Node]taints.Steering) (changes []Steer) {
	owner := p.options.Identity()
	for _, node := range cluster.Nodes {
		ours := node.Group != nil || taints.SteeredBy(node.Node, owner)
		if ours && !node.Removing && !node.Leaving && !wanted[node].Holds(node.Node, owner) {
			changes = append(changes, Steer{Node: node, To: wanted[node]})
		}
	}
	// A node without taints draws pods, so those to fill last get theirs first, and lose them last.
	slices.SortStableFunc(changes, func(a, b Steer) int {
		return cmp.Or(cmp.Compare(b.To, a.To), cmp.Compare(taints.SteeringOf(a.Node.Node), taints.SteeringOf(b.Node.Node)))
	})
	return changes
}
