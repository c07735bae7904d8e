package explain

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
)

// Forecast is the whole of one loop's decision, as an offline plan prints it.
type Forecast struct {
	// Notes say what to know about the input.
	Notes  []string      `json:"notes,omitempty"`
	Halted string        `json:"halted,omitempty"`
	Groups []GroupChange `json:"groups"`
	// HourlyCost is absent if no group has a price.
	HourlyCost *CostChange `json:"hourlyCost,omitempty"`
	Gangs      []*Gang     `json:"gangs,omitempty"`
	// Moves and the repairs of Broken nodes come on top of the groups' changes.
	Moves  *Moves       `json:"moves,omitempty"`
	Broken []BrokenNode `json:"broken,omitempty"`
	// Pending has an entry for each reason.
	Pending []PendingPods `json:"pending"`
	Nodes   []NodeFate    `json:"nodes"`
}

// GroupChange is what happens to one group.
type GroupChange struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	Min  int    `json:"min"`
	Max  int    `json:"max"`
	From int    `json:"from"`
	To   int    `json:"to"`
	Why  string `json:"why,omitempty"`
	// HourlyPrice is that of one node, if it is known.
	HourlyPrice *float64 `json:"hourlyPrice,omitempty"`
	// Add counts the nodes that are ordered for Pods, and Remove names those that are not needed.
	Add    int      `json:"add"`
	Pods   []string `json:"pods,omitempty"`
	Remove []string `json:"remove,omitempty"`
}

// PendingPods wait for one reason.
type PendingPods struct {
	State   string   `json:"state"`
	Summary string   `json:"summary"`
	Pods    []string `json:"pods"`
	// Gang is set if they are the members of one.
	Gang string `json:"gang,omitempty"`
	// Verdicts are those on the first pod. If some group takes it, they are 20 at most.
	Verdicts []Verdict `json:"verdicts,omitempty"`
}

// NodeFate says why a node of a group stays or goes.
type NodeFate struct {
	Name    string `json:"name"`
	Group   string `json:"group"`
	Fate    string `json:"fate"`
	Summary string `json:"summary"`

	// held means that a pod or an annotation keeps the node, which may be worth changing.
	held bool
}

// Forecast describes the last loop, which must have been published.
func (b *Board) Forecast(notes []string) *Forecast {
	v := b.current.Load()
	f := &Forecast{Notes: notes, Halted: v.halted, Groups: []GroupChange{}, Pending: []PendingPods{}, Nodes: []NodeFate{}}
	removed := map[*group][]string{}
	for i := range v.nodes {
		n := &v.nodes[i]
		if n.group == nil {
			continue
		} else if n.chosen {
			removed[n.group] = append(removed[n.group], n.Name)
		}
		d := v.describeNode(n)
		held := slices.Contains([]scaledown.Reason{
			scaledown.BlockedByPod,
			scaledown.NoPlaceForPods,
			scaledown.DisabledByAnnotation,
			scaledown.NotReached,
		}, n.kept.Reason)
		f.Nodes = append(f.Nodes, NodeFate{Name: n.Name, Group: d.Group, Fate: d.Fate, Summary: d.Summary, held: held})
	}
	for _, g := range v.groups {
		f.Groups = append(f.Groups, v.changeOf(g, removed[g]))
	}
	f.HourlyCost = costChangeOf(f.Groups)
	f.Moves = v.moves()
	f.Broken = v.replacements.broken
	for _, gang := range v.gangs {
		f.Gangs = append(f.Gangs, v.describeGang(gang))
	}
	for _, like := range v.reasons() {
		first := abridged(*like[0])
		entry := PendingPods{State: first.state, Summary: first.summary, Gang: first.gang, Verdicts: v.describePod(first).Verdicts}
		for _, o := range like {
			entry.Pods = append(entry.Pods, nameOf(o.pod))
		}
		f.Pending = append(f.Pending, entry)
	}
	return f
}

// abridged keeps a plan from growing with the square of the groups. Those that take the pod are the last to be left out.
func abridged(o outlook) *outlook {
	const most = 20
	if o.state == "Refused" || len(o.verdicts) <= most {
		return &o
	}
	all := o.verdicts
	o.verdicts = nil
	for _, takes := range []bool{true, false} {
		for i := 0; i < len(all) && len(o.verdicts) < most; i++ {
			if (len(all[i].Reasons) == 0) == takes {
				o.verdicts = append(o.verdicts, all[i])
			}
		}
	}
	return &o
}

func (v *view) changeOf(g *group, removed []string) GroupChange {
	change := GroupChange{Name: g.name, ID: g.id, Min: g.min, Max: g.max, From: g.target, To: g.wanted(), Remove: removed}
	change.HourlyPrice = money(g.price().Hourly, g.price().Known)
	var causes []string
	if g.order != nil {
		change.Pods = realPods(g.order)
		change.Add = g.order.To - g.order.From
		causes = append(causes, strings.TrimSuffix(v.purposeOf(g.order)+": "+some(change.Pods), ": "))
	}
	if len(removed) > 0 {
		causes = append(causes, "not needed: "+some(removed))
	}
	if trouble := g.trouble(); trouble != "" {
		causes = append(causes, trouble)
	}
	change.Why = strings.Join(causes, "; ")
	return change
}

// Sections implements document.Document.
func (f *Forecast) Sections() []document.Section {
	const mostRows = 20
	groups := document.Section{
		Title:   "Groups",
		Facts:   []document.Fact{fact("Nothing is scaled", f.Halted)},
		Columns: []string{"Group", "Bounds", "Now", "Then", "Change", "Why"},
	}
	for _, g := range f.Groups {
		var change string
		if g.To != g.From {
			change = fmt.Sprintf("%+d", g.To-g.From)
		}
		groups.Rows = append(groups.Rows, []document.Cell{
			{Text: g.Name},
			{Text: fmt.Sprintf("%d to %d", g.Min, g.Max)},
			document.Number(g.From),
			document.Number(g.To),
			{Text: change},
			{Text: g.Why},
		})
	}
	pending := document.Section{Title: "Other pending pods", Columns: []string{"Pods", "Such as", "Outlook"}}
	var refused []document.Section
	gangs := document.Section{Title: "Gangs", Columns: gangColumns}
	for _, gang := range f.Gangs {
		gangs.Rows = append(gangs.Rows, gang.row())
	}
	for _, like := range f.Pending {
		if slices.ContainsFunc(f.Gangs, func(g *Gang) bool { return g.Name == like.Gang && g.Summary == like.Summary }) {
			continue
		}
		if like.State == "Refused" && len(refused) < mostRows {
			refused = append(refused, verdictSection("No group takes "+some(like.Pods), like.Verdicts))
		} else if like.State != "Waiting" || like.Verdicts == nil {
			pending.Rows = append(pending.Rows, []document.Cell{
				document.Number(len(like.Pods)), {Text: like.Pods[0]}, {Text: like.Summary},
			})
		}
	}
	held := document.Section{Title: "Nodes that are held", Columns: []string{"Node", "Group", "Why"}}
	for _, n := range f.Nodes {
		if n.held {
			held.Rows = append(held.Rows, []document.Cell{{Text: n.Name}, {Text: n.Group}, {Text: n.Summary}})
		}
	}
	if len(held.Rows) > mostRows {
		held.Title = fmt.Sprintf("%s (%d of %d; -o json has all)", held.Title, mostRows, len(held.Rows))
		held.Rows = held.Rows[:mostRows]
	}
	sections := slices.Concat([]document.Section{groups, f.HourlyCost.section()}, f.Moves.sections(), brokenSections(f.Broken),
		[]document.Section{gangs}, refused,
		[]document.Section{pending, held, {Title: "Notes", Lines: f.Notes}})
	return slices.DeleteFunc(sections, func(s document.Section) bool { return len(s.Rows)+len(s.Lines) == 0 })
}
