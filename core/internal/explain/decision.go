package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/core/document"
)

// Decision is something that the autoscaler did, or that a dry run would have done or has seen done.
// It is stored as it is, so a field may be added but not changed.
type Decision struct {
	// ID counts up through restarts. A summary has none.
	ID   int       `json:"id,omitempty"`
	Time time.Time `json:"time"`
	// Kind is ScaleUp, ScaleUpFailed, ScaleDown, Move, NodeRepair, Repair for an order that is taken back, or Summary
	// for an hour of older ones. A dry run adds Agreed, Diverged and Observed.
	Kind    string `json:"kind"`
	Group   string `json:"group"`
	GroupID string `json:"groupID,omitempty"`
	Node    string `json:"node,omitempty"`
	// Gang and Pod are one of those that an order is for.
	Gang    string `json:"gang,omitempty"`
	Pod     string `json:"pod,omitempty"`
	Message string `json:"message"`
	// Outcome is empty in a dry run. Result puts it in words, and Ended is when it became final.
	Outcome Outcome   `json:"outcome,omitempty"`
	Result  string    `json:"result,omitempty"`
	Ended   time.Time `json:"ended,omitzero"`
	// Replacement is the id of a move or a node's repair.
	Replacement string `json:"replacement,omitempty"`
	// Nodes is how many an order adds.
	Nodes int `json:"nodes,omitempty"`
	// Pods are the first of the PodCount that an order is for, or that a removal moves.
	Pods     []string `json:"pods,omitempty"`
	PodCount int      `json:"podCount,omitempty"`
	// Utilization is that of a node that is to be removed, and DeletionRequested when the cloud was seen to have been asked.
	Utilization       *Utilization `json:"utilization,omitempty"`
	DeletionRequested time.Time    `json:"deletionRequested,omitzero"`
}

// Outcome is what came of a decision.
type Outcome string

// The outcomes. All but InProgress are final.
const (
	InProgress Outcome = "InProgress"
	Done       Outcome = "Done"
	Failed     Outcome = "Failed"
	// Interrupted decisions were not carried through, although nothing refused them.
	Interrupted Outcome = "Interrupted"
	Unknown     Outcome = "Unknown"
)

func (d *Decision) end(outcome Outcome, result string) {
	d.Outcome = outcome
	d.Result = result
}

// endWith takes the provider's answer to a call that needs no following up.
func (d *Decision) endWith(err error) {
	switch {
	case err == nil:
		d.end(Done, "")
	case isUnanswered(err):
		d.end(Unknown, "It may yet take effect: "+withPeriod(err.Error()))
	case errors.Is(err, context.Canceled):
		d.end(Interrupted, "The autoscaler stopped before it had asked the provider.")
	default:
		d.end(Failed, "The provider answered: "+withPeriod(err.Error()))
	}
}

func (d *Decision) setPods(names []string) {
	const most = 20
	d.PodCount = len(names)
	d.Pods = slices.Clone(names[:min(len(names), most)])
}

func (d *Decision) concernsPod(name string) bool {
	return d.Pod == name || slices.Contains(d.Pods, name)
}

func (d *Decision) mentions(text string) bool {
	return matches(text, d.Group, d.Node, d.Gang, d.Message, d.Result, d.outcomeCell().Text) || matches(text, d.Pods...)
}

// outcomeCell falls back on the kind, which is all that a dry run has.
func (d *Decision) outcomeCell() document.Cell {
	switch d.Outcome {
	case InProgress:
		return document.Cell{Text: "In progress", Tone: document.Busy}
	case Done:
		return document.Cell{Text: string(Done), Tone: document.Good}
	case Failed:
		return document.Cell{Text: string(Failed), Tone: document.Bad}
	case "":
		return document.Text(d.Kind)
	}
	return document.Cell{Text: string(d.Outcome), Tone: document.Doubtful}
}

func (d *Decision) groupCell() document.Cell { return groupLink(d.Group, cmp.Or(d.GroupID, d.Group)) }

func (d *Decision) row() []document.Cell {
	when := document.Text(d.Time.UTC().Format(time.Stamp))
	if d.ID != 0 {
		when.Link = link("decision", strconv.Itoa(d.ID)).Link
	}
	note := d.Result
	if d.Utilization != nil && d.PodCount > 0 {
		note = fmt.Sprintf("%s of its %s was requested, and it ran %s. %s",
			percent(d.Utilization.Value), d.Utilization.Resource, someOf(d.Pods, d.PodCount), note)
	}
	about := cmp.Or(link("node", d.Node), link("gang", d.Gang), link("pod", d.Pod))
	return []document.Cell{when, d.outcomeCell(), d.groupCell(), about, {Text: d.Message, Note: strings.TrimSpace(note)}}
}

// Sections implements document.Document.
func (d *Decision) Sections() []document.Section {
	head := document.Section{Title: fmt.Sprint("Decision ", d.ID), Lines: []string{d.Message + ". " + d.Result}, Facts: []document.Fact{
		{Name: "Outcome", Cell: d.outcomeCell()},
		{Name: "Group", Cell: d.groupCell()},
		{Name: "Node", Cell: link("node", d.Node)},
		{Name: "Gang", Cell: link("gang", d.Gang)},
		fact("Requested", d.Utilization.text()),
		fact("Decided", clock(d.Time)),
		fact("Ended", clock(d.Ended)),
	}}
	title := "Pods"
	if len(d.Pods) < d.PodCount {
		title = fmt.Sprintf("Pods (%d of %d)", len(d.Pods), d.PodCount)
	}
	return append([]document.Section{head}, podSections(title, d.Pods)...)
}

func (v *view) explainDecision(name string) (document.Document, error) {
	if found := v.decisionsWhere(func(d *Decision) bool { return d.ID != 0 && strconv.Itoa(d.ID) == name }); len(found) > 0 {
		return found[0], nil
	}
	return nil, fmt.Errorf("there is no decision %q; older ones are kept only as a summary of their hour", name)
}

// decisionsWhere has the newest first.
func (v *view) decisionsWhere(keep func(*Decision) bool) (found []*Decision) {
	for i := range slices.Backward(v.decisions) {
		if keep(&v.decisions[i]) {
			found = append(found, &v.decisions[i])
		}
	}
	return found
}

func (v *view) listDecisions(query url.Values, size int) *List[*Decision] {
	group, text := query.Get("group"), query.Get("search")
	l := paginate(paging{"decisions", query, size}, v.decisionsWhere(func(d *Decision) bool {
		return (group == "" || d.Group == group || d.GroupID == group) && d.mentions(text)
	}), func(d *Decision) *Decision { return d })
	l.title = "Decisions"
	l.columns = decisionColumns
	l.row = (*Decision).row
	if group != "" || text != "" {
		l.title += " that match " + strings.TrimSpace(group+" "+text)
		l.links = []document.Cell{{Text: "All decisions", Link: "decisions"}}
	} else if size == pageSize {
		l.links = []document.Cell{{Text: "Only failures", Link: "decisions?search=failed"}}
	}
	return l
}

var decisionColumns = []string{"UTC", "Outcome", "Group", "About", "Decision"}

// latest keeps the list of one object's decisions short.
func latest(decisions []*Decision) []*Decision { return decisions[:min(len(decisions), 10)] }

// decisionSections is empty without decisions. all leads to the whole list.
func decisionSections(decisions []*Decision, all url.Values) []document.Section {
	if len(decisions) == 0 {
		return nil
	}
	section := document.Section{
		Title: "Latest decisions", Columns: decisionColumns, Links: []document.Cell{{Text: "All", Link: "decisions?" + all.Encode()}},
	}
	for _, d := range decisions {
		section.Rows = append(section.Rows, d.row())
	}
	return []document.Section{section}
}
