package explain

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
)

// Gone explains a node, pod, group or gang that only decisions still name.
type Gone struct {
	Name string    `json:"name"`
	Time time.Time `json:"time"`
	// State is always Gone.
	State     string      `json:"state"`
	Summary   string      `json:"summary"`
	Decisions []*Decision `json:"decisions"`

	kind string
}

// explainGone returns nil if no decision names the object.
func (v *view) explainGone(kind, name string) *Gone {
	if kind == "pod" || kind == "gang" {
		name = qualified(name)
	}
	decisions := v.decisionsWhere(func(d *Decision) bool {
		return kind == "node" && d.Node == name || kind == "pod" && d.concernsPod(name) || kind == "gang" && d.Gang == name ||
			kind == "group" && (d.GroupID == name || d.Group == name && v.byID[d.GroupID] == nil)
	})
	if len(decisions) == 0 {
		return nil
	}
	d := &Gone{Name: name, Time: v.at, State: "Gone", Summary: "It no longer exists.", Decisions: latest(decisions), kind: kind}
	switch last := decisions[0]; {
	case kind == "group":
		d.Summary = "It is no longer autoscaled."
	case kind == "gang":
		d.Summary = "It no longer waits: its minimum of members has nodes, or it has ended."
	case kind == "node" && last.Kind == "ScaleDown" && last.Outcome == Done:
		d.Summary = "The autoscaler removed it at " + clock(last.Ended) + "."
	case kind == "pod" && last.Kind == "ScaleDown" && (last.Outcome == Done || !last.DeletionRequested.IsZero()):
		d.Summary += fmt.Sprintf(" It was evicted from node %s, whose removal began at %s.", last.Node, clock(last.Time))
	case kind == "pod" && last.Node != "":
		d.Summary += fmt.Sprintf(" It was on node %s at %s.", last.Node, clock(last.Time))
	case kind == "pod":
		d.Summary += fmt.Sprintf(" It waited for a node of group %s at %s.", last.Group, clock(last.Time))
	}
	return d
}

// Sections implements document.Document.
func (d *Gone) Sections() []document.Section {
	head := document.Section{
		Title: strings.ToUpper(d.kind[:1]) + d.kind[1:] + " " + d.Name,
		Lines: []string{d.Summary},
		Facts: []document.Fact{fact("State", d.State), fact("As of", clock(d.Time))},
	}
	all := url.Values{"search": {d.Name}}
	if d.kind == "group" {
		all = url.Values{"group": {d.Name}}
	}
	return slices.Concat([]document.Section{head}, decisionSections(d.Decisions, all))
}
