package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Pod explains what the autoscaler does about a pod.
type Pod struct {
	Name string    `json:"name"`
	Time time.Time `json:"time"`
	// State is Bound, Fits, Waiting, Refused, Deferred or Ignored.
	State   string `json:"state"`
	Summary string `json:"summary"`
	// Node and Group are where the pod is, or what it waits for. A node that has yet to register has no name.
	Node     string    `json:"node,omitempty"`
	Group    string    `json:"group,omitempty"`
	Gang     string    `json:"gang,omitempty"`
	Verdicts []Verdict `json:"verdicts,omitempty"`
}

// Verdict is one group's answer to a pod.
type Verdict struct {
	Group   string   `json:"group"`
	Fits    bool     `json:"fits"`
	Reasons []string `json:"reasons,omitempty"`
	// Details give the figures and names behind the reasons, or say why the pod would not fit a group that may not grow.
	Details []string `json:"details,omitempty"`
}

// outlook is what the plan holds for one pending pod.
type outlook struct {
	pod            *corev1.Pod
	state, summary string
	node, group    string
	gang           string
	verdicts       []scaleup.Verdict
	// takenBy has a new node for the pod, even if that node fills the group.
	takenBy    *group
	lacksClaim bool
}

func (v *view) findOutlooks() []*outlook {
	all, byName := make([]*outlook, len(v.pending)), make(map[string]*outlook, len(v.pending))
	for i, pod := range v.pending {
		all[i] = &outlook{pod: pod.Pod, state: "Deferred", summary: "It is too new to cause a scale-up yet."}
		if podkind.DaemonSet(pod.Pod) {
			all[i].state = "Ignored"
			all[i].summary = "A DaemonSet's pod causes no scale-up."
		} else if why := v.leftToRequest(pod.Pod); why != "" {
			all[i].state = "Ignored"
			all[i].summary = why
		}
		byName[nameOf(pod.Pod)] = all[i]
	}
	// Members beyond a gang's minimum go on to be judged as ordinary pods.
	for _, gang := range v.gangs {
		for _, o := range memberOutlooks(gang) {
			all = append(all, o)
			byName[nameOf(o.pod)] = o
		}
	}
	for _, pod := range v.scaleUp.Deferred {
		byName[nameOf(pod.Pod)].summary = "The last loop had no time for it; pods that no group takes are looked at in turns."
	}
	for _, class := range v.scaleUp.Considered {
		for _, pod := range class.Pods {
			o := byName[nameOf(pod.Pod)]
			o.verdicts = class.Verdicts
			o.summary = "A group can take it in a later loop."
		}
	}
	for _, class := range v.scaleUp.Unhelped {
		summary := refusedPrefix + cmp.Or(v.summarize(class.Verdicts), "there are none") + "."
		for _, remark := range v.needsOf(class.Pods[0].Pod).remarks(class.Verdicts) {
			summary += " " + remark
		}
		for _, pod := range class.Pods {
			o := byName[nameOf(pod.Pod)]
			o.verdicts = class.Verdicts
			o.state = "Refused"
			o.summary = summary
		}
	}
	for _, placement := range v.scaleUp.Placements {
		v.addPlacement(byName[nameOf(placement.Pod.Pod)], placement)
	}
	for _, g := range v.groups {
		if g.order != nil && g.order.Probe {
			o := byName[nameOf(g.order.Pods[0].Pod)]
			o.state = "Waiting"
			o.group = g.name
			o.summary = "Only learnt facts refuse it, so group " + g.name + " gets one node to test them."
		}
	}
	return all
}

const refusedPrefix = "No group takes it: "

// summarize names the groups behind each reason.
func (v *view) summarize(verdicts []scaleup.Verdict) string {
	groups := map[string][]string{}
	for _, verdict := range verdicts {
		for _, reason := range verdict.Reasons {
			groups[reason] = append(groups[reason], v.byID[verdict.Group.ID()].name)
		}
	}
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(groups)) {
		noun := "groups"
		if len(groups[reason]) == 1 {
			noun = "group"
		}
		parts = append(parts, fmt.Sprintf("%s (%s %s)", reason, noun, some(groups[reason])))
	}
	return strings.Join(parts, "; ")
}

func (v *view) addPlacement(o *outlook, placement scaleup.Placement) {
	n := v.node(placement.Node)
	o.state = "Waiting"
	o.node = placement.Node
	if n != nil {
		if n.group != nil {
			o.group = n.group.name
		}
		o.summary = "Its node waits for " + strings.Join(lacksOf(n), ", ") + "."
		if n.State != observed.NotStarted && !n.Recovering {
			o.state = "Fits"
			o.summary = "It fits on a node that is there, and waits for the scheduler."
		}
		return
	}
	g := v.byID[placement.Group.ID()]
	ordered := g.order != nil && o.verdicts != nil
	switch o.group, o.takenBy = g.name, g; {
	case ordered && g.refusal != nil:
		o.state = "Deferred"
		o.summary = "The order from group " + g.name + " failed: " + g.refusal.Error()
	case ordered && v.Options.DryRun:
		o.summary = "It would get a new node of group " + g.name + "."
	default:
		o.summary = "It waits for a node of group " + g.name + ", which is ordered and has not registered."
	}
}

func (v *view) explainPod(name string) (document.Document, error) {
	namespace, own, _ := strings.Cut(qualified(name), "/")
	o := v.planned(namespace, own)
	if o == nil {
		pod, err := v.Pods.Pods(namespace).Get(own)
		if err != nil {
			return nil, fmt.Errorf("there is no pod %q", qualified(name))
		}
		o = v.outlookWithoutPlan(pod)
	}
	return v.describePod(o), nil
}

func (v *view) describePod(o *outlook) *Pod {
	d := &Pod{Name: nameOf(o.pod), Time: v.at, State: o.state, Summary: o.summary, Node: o.node, Group: o.group, Gang: o.gang}
	asked := v.needsOf(o.pod)
	for _, verdict := range o.verdicts {
		g := v.byID[verdict.Group.ID()]
		entry := Verdict{Group: g.name, Fits: len(verdict.Reasons) == 0 || g == o.takenBy}
		if !entry.Fits {
			for _, reason := range verdict.Reasons {
				entry.Reasons = append(entry.Reasons, reason+v.particulars(g, reason))
			}
			entry.Details = asked.misfits(g)
			if len(entry.Details) > 0 && isBarred(verdict) {
				entry.Details = slices.Insert(entry.Details, 0, "It would not fit a new node anyway.")
			}
		}
		d.Verdicts = append(d.Verdicts, entry)
	}
	return d
}

// particulars adds the figure or the cause to a reason whose text is fixed.
func (v *view) particulars(g *group, reason string) string {
	switch {
	case reason == scaleup.ReasonNodeLimit:
		return fmt.Sprintf(" (--max-nodes-total=%d)", v.Options.Limits.MaxNodes)
	case reason == scaleup.ReasonMaxSize:
		return fmt.Sprintf(" (%d)", g.max)
	case reason == scaleup.ReasonBackoff && g.state.Backoff != nil:
		return " (" + g.state.Backoff.Error() + "), until " + clock(g.state.BackoffUntil)
	case reason == scaleup.ReasonNotReady:
		return " (" + g.trouble() + ")"
	}
	return ""
}

// Sections implements document.Document.
func (d *Pod) Sections() []document.Section {
	sections := []document.Section{{Title: "Pod " + d.Name, Lines: []string{d.Summary}, Facts: []document.Fact{
		{Name: "State", Cell: stateCell(d.State)},
		{Name: "Node", Cell: link("node", d.Node)},
		{Name: "Group", Cell: link("group", d.Group)},
		{Name: "Gang", Cell: link("gang", d.Gang)},
		fact("As of", clock(d.Time)),
	}}}
	if len(d.Verdicts) > 0 {
		sections = append(sections, verdictSection("Verdicts", d.Verdicts))
	}
	return sections
}

func verdictSection(title string, verdicts []Verdict) document.Section {
	section := document.Section{Title: title, Columns: []string{"Group", "Verdict"}}
	for _, verdict := range verdicts {
		section.Rows = append(section.Rows, []document.Cell{
			link("group", verdict.Group),
			{Text: cmp.Or(strings.Join(verdict.Reasons, "; "), "fits"), Note: strings.Join(verdict.Details, " ")},
		})
	}
	return section
}
