package explain

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/processors/templates"
)

// GroupSize is a group's line on the status page.
type GroupSize struct {
	Name   string `json:"name"`
	ID     string `json:"id"`
	Min    int    `json:"min"`
	Max    int    `json:"max"`
	Target int    `json:"target"`
	// Planned is the target once the last loop's plans are carried out.
	Planned  int  `json:"planned"`
	Ready    int  `json:"ready"`
	Starting int  `json:"starting"`
	Upcoming int  `json:"upcoming"`
	Unready  int  `json:"unready"`
	GPUs     GPUs `json:"gpus,omitzero"`
	// Trouble is what keeps it from growing, and any fault in its override.
	Trouble      string    `json:"trouble,omitempty"`
	BackoffUntil time.Time `json:"backoffUntil,omitzero"`
	// History has each change of the last hour, after the size that held before.
	History []Sample `json:"history"`
}

// Group explains a group and its template.
type Group struct {
	GroupSize
	Time time.Time `json:"time"`
	// Template is nil for a group about which too little is known.
	Template  *Template   `json:"template"`
	Decisions []*Decision `json:"decisions,omitempty"`
}

// Template is what a group's next node will look like.
type Template struct {
	Parts []templates.Part `json:"parts"`
	// DaemonPods are the DaemonSets' and static pods that it will run.
	DaemonPods  []string  `json:"residents,omitempty"`
	CSIDrivers  []string  `json:"csiDrivers,omitempty"`
	VacantSince time.Time `json:"vacantSince,omitzero"`
	// Override is an entry for the override ConfigMap.
	Override string `json:"override"`
}

// trouble says what keeps the group from growing, besides a limit.
func (g *group) trouble() string {
	switch {
	case g.err != nil:
		return "it could not be read: " + g.err.Error()
	case !g.state.Healthy:
		return "too many of its nodes are unready or missing"
	case g.state.Backoff != nil:
		return fmt.Sprintf("it is backed off until %s, for another %s: %v",
			clock(g.state.BackoffUntil), span(g.backoffLeft), g.state.Backoff)
	case g.template == nil:
		return "it has no template"
	}
	return ""
}

func (v *view) sizeOf(g *group) GroupSize {
	size := GroupSize{
		Name: g.name, ID: g.id, Min: g.min, Max: g.max, Target: g.target, Planned: g.wanted(), History: g.history,
		Ready: g.state.Ready, Starting: g.state.NotStarted, Upcoming: g.state.Upcoming, Unready: g.state.Unready,
		BackoffUntil: g.state.BackoffUntil,
	}
	size.Trouble = strings.TrimSpace(sentence(g.trouble()) + " " + strings.Join(g.overrideProblems, " "))
	for n, gpus := range v.gpus() {
		if n.group == g {
			size.GPUs.add(gpus)
		}
	}
	return size
}

func (v *view) findGroup(name string) (*group, error) {
	if g := v.byID[name]; g != nil {
		return g, nil
	}
	var names, ids []string
	for _, g := range v.groups {
		names = append(names, g.name)
		if g.name == name {
			ids = append(ids, g.id)
		}
	}
	switch len(ids) {
	case 0:
		return nil, fmt.Errorf("no group has the name or id %q; there are: %s", name, cmp.Or(some(names), "none"))
	case 1:
		return v.byID[ids[0]], nil
	}
	return nil, fmt.Errorf("several groups have the name %q; ask by id: %s", name, some(ids))
}

func (v *view) explainGroup(name string) (document.Document, error) {
	g, err := v.findGroup(name)
	if err != nil {
		return nil, err
	}
	d := &Group{GroupSize: v.sizeOf(g), Time: v.at}
	d.Decisions = latest(v.decisionsWhere(func(d *Decision) bool { return d.GroupID == g.id }))
	if t := g.template; t != nil {
		d.Template = &Template{Parts: g.layers.Parts(t), VacantSince: t.EmptySince, Override: templates.OverrideText(g.id, t)}
		for _, daemon := range t.DaemonPods {
			d.Template.DaemonPods = append(d.Template.DaemonPods, nameOf(daemon.Pod))
		}
		for _, driver := range t.CSIDrivers {
			d.Template.CSIDrivers = append(d.Template.CSIDrivers, driver.Name)
		}
	}
	return d, nil
}

func (s GroupSize) targetText() string {
	if s.Planned != s.Target {
		return fmt.Sprintf("%d, planned %d", s.Target, s.Planned)
	}
	return fmt.Sprint(s.Target)
}

func (s GroupSize) nodesText() string {
	text := fmt.Sprint(s.Ready, " ready")
	add := func(nodes int, state string) {
		if nodes > 0 {
			text += fmt.Sprint(", ", nodes, " ", state)
		}
	}
	add(s.Unready, "unready")
	add(s.Starting, "starting")
	add(s.Upcoming, "ordered")
	return text
}

func (s GroupSize) nodesCell() document.Cell {
	return document.Cell{Text: s.nodesText(), Link: "nodes?" + url.Values{"group": {s.ID}}.Encode()}
}

func (s GroupSize) historyCell(now time.Time) document.Cell {
	byTarget := func(a, b Sample) int { return cmp.Compare(a.Target, b.Target) }
	text := fmt.Sprint(s.Target)
	if low, high := slices.MinFunc(s.History, byTarget).Target, slices.MaxFunc(s.History, byTarget).Target; low != high {
		text = fmt.Sprintf("%d to %d", low, high)
	}
	return document.Cell{Text: text, Chart: chart(s.History, now)}
}

var notInKeys = regexp.MustCompile(`[^-\w]+`)

// Sections implements document.Document.
func (d *Group) Sections() []document.Section {
	decisions := decisionSections(d.Decisions, url.Values{"group": {d.ID}})
	head := document.Section{Title: "Group " + d.Name, Alert: d.Trouble, Facts: []document.Fact{
		fact("Id", d.ID),
		fact("Target", d.targetText()),
		fact("Bounds", fmt.Sprintf("%d to %d", d.Min, d.Max)),
		{Name: "Nodes", Cell: d.nodesCell()},
		{Name: "GPUs in use", Cell: d.GPUs.cell()},
		{Name: "Target, last hour", Cell: d.historyCell(d.Time)},
		fact("As of", clock(d.Time)),
	}}
	if d.Template == nil {
		head.Lines = []string{"It has no template, and cannot grow until it has had a node or an override gives its CPU and memory."}
		return append([]document.Section{head}, decisions...)
	}
	parts := document.Section{
		Title:   "Template",
		Columns: []string{"Kind", "Name", "Value", "Source", "Provider's, if different"},
		Facts: []document.Fact{
			fact("Runs", strings.Join(d.Template.DaemonPods, ", ")), fact("CSI drivers", strings.Join(d.Template.CSIDrivers, ", ")),
			fact("Without a node since", clock(d.Template.VacantSince)),
		},
	}
	spell := func(value *string) string {
		if value == nil {
			return "(absent)"
		}
		return cmp.Or(*value, `""`)
	}
	for _, part := range d.Template.Parts {
		value, provided := spell(part.Value), spell(part.Provided)
		if provided == value {
			provided = ""
		}
		if name := corev1.ResourceName(part.Name); part.Kind == "resource" {
			value, provided = readable(name, value), readable(name, provided)
		}
		parts.Rows = append(parts.Rows, []document.Cell{
			{Text: part.Kind},
			{Text: part.Name},
			{Text: value},
			{Text: part.Source},
			{Text: provided},
		})
	}
	entry := notInKeys.ReplaceAllString(d.Name, "-") + ".yaml: |\n"
	for line := range strings.Lines(d.Template.Override) {
		entry += "  " + line
	}
	override := document.Section{Title: "As an override, for the ConfigMap's data", Verbatim: entry}
	return slices.Concat([]document.Section{head}, decisions, []document.Section{parts, override})
}

// readable leaves a text as it is unless it is a quantity.
func readable(name corev1.ResourceName, text string) string {
	if amount, err := resource.ParseQuantity(text); err == nil {
		return amountText(name, amount)
	}
	return text
}
