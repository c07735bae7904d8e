package explain

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
)

// Node explains why a node stays, or when it goes.
type Node struct {
	Name  string    `json:"name"`
	Time  time.Time `json:"time"`
	Group string    `json:"group,omitempty"`
	// State is Ready, Starting, Recovering, Degraded, Unready, Suspended or BeingDeleted.
	State string `json:"state"`
	// Fate is Stays, Unneeded or Goes.
	Fate    string `json:"fate"`
	Summary string `json:"summary"`
	// Release says what would let a node go that a pod or a mark keeps.
	Release string `json:"release,omitempty"`
	// Reason is numbered as in the metric unremovable_nodes_count.
	Reason int `json:"reason,omitempty"`
	// Lacks is what keeps the node from being initialized.
	Lacks         []string  `json:"lacks,omitempty"`
	UnneededSince time.Time `json:"unneededSince,omitzero"`
	// GoesAt is when its timer and any cool-down have run out.
	GoesAt      time.Time    `json:"goesAt,omitzero"`
	Utilization *Utilization `json:"utilization,omitempty"`
	GPUs        GPUs         `json:"gpus,omitzero"`
	PodsToMove  []string     `json:"podsToMove,omitempty"`
	// WaitingPods are pending, and expected to run here.
	WaitingPods []string `json:"waitingPods,omitempty"`
	// Replacement describes its move or repair, or says why it has none.
	Replacement string `json:"replacement,omitempty"`
	// Trouble says what is wrong with a node that is unready or degraded.
	Trouble   string      `json:"trouble,omitempty"`
	Decisions []*Decision `json:"decisions,omitempty"`
}

// Utilization is the requested share, from 0 to 1, of the resource that a node is judged by.
type Utilization struct {
	Resource string  `json:"resource"`
	Value    float64 `json:"value"`
}

func (u *Utilization) text() string {
	if u == nil {
		return ""
	}
	return percent(u.Value) + " of " + u.Resource
}

var stateNames = map[observed.State]string{
	observed.Ready:        "Ready",
	observed.NotStarted:   "Starting",
	observed.Unready:      "Unready",
	observed.Suspended:    "Suspended",
	observed.BeingDeleted: "BeingDeleted",
}

func (n *node) isWaiting() bool {
	return n.State == observed.NotStarted || n.State == observed.Unready || n.Recovering || n.Degraded
}

// ailment is empty unless the node is unready or degraded.
func (v *view) ailment(n *node) string {
	for _, c := range n.Status.Conditions {
		if n.State == observed.Unready && c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
			since := cmp.Or(c.LastTransitionTime, n.CreationTimestamp)
			cause := sentence(cmp.Or(c.Message, c.Reason))
			return strings.TrimSpace("It has not been ready for " + span(v.at.Sub(since.Time)) + ". " + cause)
		}
	}
	if lacks := lacksOf(n); len(lacks) > 0 && (n.State == observed.Unready || n.Degraded) {
		return "It lacks " + strings.Join(lacks, ", ") + "."
	}
	return ""
}

func lacksOf(n *node) (lacks []string) {
	for _, lack := range n.Lacks {
		lacks = append(lacks, lack.Detail)
	}
	return lacks
}

func (v *view) explainNode(name string) (document.Document, error) {
	n := v.node(name)
	if n == nil {
		return nil, fmt.Errorf("the last loop saw no node %q", name)
	}
	d := v.describeNode(n)
	d.GPUs = v.gpus()[n]
	d.Replacement = v.replacementOf(name)
	d.PodsToMove = namesOf(n.toMove)
	d.Decisions = latest(v.decisionsWhere(func(d *Decision) bool { return d.Node == name }))
	for _, o := range v.outlooks() {
		if o.node == name {
			d.WaitingPods = append(d.WaitingPods, nameOf(o.pod))
		}
	}
	return d, nil
}

func (v *view) describeNode(n *node) *Node {
	d := &Node{Name: n.Name, Time: v.at, State: stateNames[n.State], Reason: int(n.kept.Reason), Lacks: lacksOf(n), UnneededSince: n.since}
	d.Trouble = v.ailment(n)
	if n.Recovering {
		d.State = "Recovering"
	} else if n.Degraded {
		d.State = "Degraded"
	}
	if n.group != nil {
		d.Group = n.group.name
	}
	if n.used.Resource != "" {
		d.Utilization = &Utilization{n.used.Resource, n.used.Value}
	}
	onlyEarly := n.kept.Reason == 0 || n.kept.Reason == scaledown.NotUnneededLong || n.kept.Reason == scaledown.NotUnreadyLong
	switch {
	case n.chosen && v.Options.DryRun:
		d.Fate = "Goes"
		d.Summary = "It would be removed now."
	case n.chosen || n.going:
		d.Fate = "Goes"
		d.Summary = "It is being removed."
		d.Lacks = nil
	case !n.since.IsZero() && onlyEarly:
		d.Fate = "Unneeded"
		d.GoesAt, d.Summary = v.departure(n)
	default:
		d.Fate = "Stays"
		d.Summary = "It stays: " + v.whyKept(n) + "."
		d.Release = n.kept.Release
	}
	return d
}

func (v *view) departure(n *node) (at time.Time, summary string) {
	at, cause := n.due, "when its timer runs out"
	if n.quietUntil.After(at) {
		at = n.quietUntil
		cause = "when the cluster's cool-down ends"
	}
	switch {
	case at.After(v.at):
		return at, fmt.Sprintf("It is not needed, and can go in %v, %s.", at.Sub(v.at).Round(time.Second), cause)
	case v.paused:
		return at, "It is not needed, and can go once the newest pods have been planned for."
	}
	return at, "It is not needed, and waits its turn behind other removals."
}

func (v *view) whyKept(n *node) string {
	switch reason, detail := n.kept.Reason, n.kept.Detail; {
	case v.halted != "":
		return "nothing is scaled. " + strings.TrimSuffix(v.halted, ".")
	case !v.Options.ScaleDown.Enabled:
		return "--scale-down-enabled is false"
	case reason == scaledown.GroupAtMinimum:
		return fmt.Sprintf("group %s has a minimum size of %d", n.group.name, n.group.min)
	case reason == scaledown.GroupCoolingDown:
		return fmt.Sprintf("group %s is cooling down until %s", n.group.name, clock(n.group.quietUntil))
	case reason == scaledown.AboveThreshold:
		return fmt.Sprintf("%s of its %s is requested, which is above the threshold", percent(n.used.Value), detail)
	case reason == scaledown.Starting && len(n.Lacks) > 0:
		return "it waits for " + strings.Join(lacksOf(n), ", ")
	case reason == scaledown.ResourceMinimum:
		return "the cluster is at its minimum of " + detail
	case reason == scaledown.UnexpectedError, reason == scaledown.GroupRefuses:
		return reason.String() + ": " + detail
	case detail != "":
		return detail
	default:
		return reason.String()
	}
}

// Sections implements document.Document.
func (d *Node) Sections() []document.Section {
	head := []document.Section{{Title: "Node " + d.Name, Alert: d.Trouble, Lines: []string{d.Summary}, Facts: []document.Fact{
		{Name: "Group", Cell: link("group", d.Group)},
		{Name: "State", Cell: stateCell(d.State)},
		fact("To release it", d.Release),
		fact("Move or repair", d.Replacement),
		fact("Lacks", strings.Join(d.Lacks, ", ")),
		fact("Requested", d.Utilization.text()), {Name: "GPUs in use", Cell: d.GPUs.cell()},
		fact("Unneeded since", clock(d.UnneededSince)), fact("Can go at", clock(d.GoesAt)), fact("As of", clock(d.Time)),
	}}}
	return slices.Concat(head, podSections("Pods to move", d.PodsToMove), podSections("Pods that wait for it", d.WaitingPods),
		decisionSections(d.Decisions, url.Values{"search": {d.Name}}))
}
