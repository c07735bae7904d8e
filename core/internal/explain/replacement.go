package explain

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/replacement"
)

// replacements is what a view keeps of moves and repairs.
type replacements struct {
	underway []*replacement.Status
	survey   replacement.Survey
	broken   []BrokenNode
	// stopped has a sentence for each group whose repairs are held, by id.
	stopped map[string]string
}

// BrokenNode has a fault.
type BrokenNode struct {
	Name   string `json:"name"`
	Group  string `json:"group"`
	Signal string `json:"signal"`
	// Due is when the fault has lasted long enough for a repair.
	Due     time.Time               `json:"due"`
	State   replacement.RepairState `json:"state"`
	Summary string                  `json:"summary"`

	reported bool
}

func replacementsOf(loop *iteration.Record) replacements {
	r := replacements{survey: loop.Replacement.Survey, stopped: loop.Replacement.Stopped}
	r.underway = slices.DeleteFunc(loop.ReplacementStatuses(), func(s *replacement.Status) bool { return s.Step.Ended() })
	for _, b := range loop.Replacement.Broken {
		r.broken = append(r.broken, BrokenNode{
			Name: b.Node.Name, Group: b.Node.Group.Name(), Signal: b.Fault.Signal, Due: wholeSeconds(b.Due), State: b.State,
			Summary: sentence(b.Fault.Detail) + " " + sentence(b.Detail), reported: b.Fault.Reported,
		})
	}
	return r
}

// Moves are those that are worth making, whether or not moves are on.
type Moves struct {
	// HourlySaving leaves out the moves without a price.
	HourlySaving float64               `json:"hourlySaving"`
	Proposals    []*replacement.Status `json:"proposals"`
	// Partial means that some nodes have yet to be examined.
	Partial bool `json:"partial,omitempty"`
}

// moves is nil if there are none.
func (v *view) moves() *Moves {
	if survey := v.replacements.survey; len(survey.Proposals) > 0 {
		return &Moves{HourlySaving: *money(survey.Saving(), true), Proposals: survey.Proposals, Partial: survey.Partial}
	}
	return nil
}

func (m *Moves) sections() []document.Section {
	const mostRows = 20
	if m == nil {
		return nil
	}
	section := statusSection("Moves that are worth making", m.Proposals[:min(len(m.Proposals), mostRows)])
	if len(m.Proposals) > mostRows {
		section.Title += fmt.Sprintf(" (%d of %d; -o json has all)", mostRows, len(m.Proposals))
	}
	if slices.ContainsFunc(m.Proposals, func(s *replacement.Status) bool { return s.Saving != nil }) {
		section.Lines = []string{"Together they would save " + moneyText(&m.HourlySaving) + " an hour."}
	}
	if m.Partial {
		section.Lines = append(section.Lines, "Some nodes have yet to be examined.")
	}
	return []document.Section{section}
}

func statusSection(title string, statuses []*replacement.Status) document.Section {
	section := document.Section{Title: title, Columns: []string{"From", "To", "New nodes", "Pods", "Reason", "Saves per hour", "Step"}}
	for _, s := range statuses {
		section.Rows = append(section.Rows, []document.Cell{
			{Text: some(s.Sources), Link: link("node", s.Sources[0]).Link}, groupLink(s.Target, s.TargetID),
			document.Number(s.Nodes), document.Number(s.Pods), {Text: string(s.Reason)}, {Text: moneyText(s.Saving)},
			{Text: cmp.Or(sentence(s.Detail), s.Step.Title())},
		})
	}
	return section
}

func brokenSections(nodes []BrokenNode) []document.Section {
	if len(nodes) == 0 {
		return nil
	}
	section := document.Section{Title: "Broken nodes", Columns: []string{"Node", "Group", "Repair", "Why"}}
	for _, n := range nodes {
		state := strings.ReplaceAll(string(n.State), "_", " ")
		section.Rows = append(section.Rows, []document.Cell{link("node", n.Name), link("group", n.Group), {Text: state}, {Text: n.Summary}})
	}
	return []document.Section{section}
}

// Replacements has the moves and repairs under way, those that could be made, and the nodes with a fault.
type Replacements struct {
	Time     time.Time             `json:"time"`
	Underway []*replacement.Status `json:"underway"`
	Moves    *Moves                `json:"moves,omitempty"`
	Broken   []BrokenNode          `json:"broken,omitempty"`
}

func (v *view) listReplacements(url.Values) document.Document {
	r := v.replacements
	return &Replacements{Time: v.at, Underway: append([]*replacement.Status{}, r.underway...), Moves: v.moves(), Broken: r.broken}
}

// Sections implements document.Document.
func (d *Replacements) Sections() []document.Section {
	head := statusSection("Moves and repairs", d.Underway)
	if len(d.Underway) == 0 {
		head.Lines = []string{"None is under way."}
	}
	return slices.Concat([]document.Section{head}, brokenSections(d.Broken), d.Moves.sections())
}

// replacementOf is a sentence on the node's move or repair, or on why it has none. It may be empty.
func (v *view) replacementOf(name string) string {
	r := v.replacements
	for _, s := range slices.Concat(r.underway, r.survey.Proposals) {
		if slices.Contains(s.Sources, name) {
			return withPeriod(s.String())
		}
	}
	if i := slices.IndexFunc(r.broken, func(n BrokenNode) bool { return n.Name == name }); i >= 0 {
		return r.broken[i].Summary
	} else if why := r.survey.NotMoved[name]; why != "" {
		return "It is not moved: " + withPeriod(why)
	}
	return ""
}

// faultTroubles leaves out the faults that nodeTroubles has.
func (v *view) faultTroubles() (troubles []Trouble) {
	for _, g := range v.groups {
		if cause := v.replacements.stopped[g.id]; cause != "" {
			troubles = append(troubles, Trouble{"No repair starts in group " + g.name, sentence(cause), "replacements"})
		}
	}
	var names []string
	var detail string
	for _, n := range v.replacements.broken {
		if n.reported && !v.node(n.Name).Degraded {
			names = append(names, n.Name)
			detail = cmp.Or(detail, n.Summary)
		}
	}
	if len(names) > 0 {
		troubles = append(troubles, Trouble{counted(len(names), "node", "has", "have") + " a fault: " + some(names), detail, "replacements"})
	}
	return troubles
}

// replacementSteps has what a dry run would start, or what has really begun.
func replacementSteps(loop *iteration.Record, dryRun bool) (steps []step) {
	starts := loop.Begun
	if dryRun {
		starts = loop.Replacement.Starts
	}
	for _, start := range starts {
		d := Decision{
			Kind: "Move", Group: start.Target, GroupID: start.TargetID, Node: start.Sources[0], Replacement: start.ID, Nodes: start.Nodes,
			Outcome: InProgress,
		}
		s := step{d, "start a " + start.Summary(), ""}
		if start.Reason == replacement.Repair {
			s.why = ", since " + start.Detail
			s.Kind = "NodeRepair"
		}
		steps = append(steps, s)
	}
	for _, removal := range loop.Replacement.Removals {
		steps = append(steps, removalStep(removal))
	}
	return steps
}

func (f *following) replacement(d *Decision) {
	i := slices.IndexFunc(f.loop.Replacement.Statuses, func(s *replacement.Status) bool { return s.ID == d.Replacement })
	if i < 0 && f.node(d.Node) != nil && !f.node(d.Node).going {
		d.end(Interrupted, "The autoscaler stopped, and the next one found no record of it.")
		return
	} else if i < 0 {
		d.end(Unknown, "The node is gone or going, but the autoscaler did not see its replacement end.")
		return
	}
	outcomes := map[replacement.Step]Outcome{replacement.Completed: Done, replacement.Cancelled: Interrupted, replacement.Failed: Failed}
	s := f.loop.Replacement.Statuses[i]
	d.end(cmp.Or(outcomes[s.Step], InProgress), sentence(s.Detail))
}
