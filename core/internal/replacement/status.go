package replacement

import (
	"fmt"
	"slices"
	"strings"
)

// Reason is why nodes are replaced.
type Reason string

// The reasons. The first two are moves.
const (
	Preferred Reason = "preferred"
	Cheaper   Reason = "cheaper"
	Repair    Reason = "repair"
)

// Reasons and Outcomes list the values of metric labels.
var (
	Reasons  = []Reason{Preferred, Cheaper, Repair}
	Outcomes = []Step{Completed, Cancelled, Failed}
)

// Step is how far a replacement has come.
type Step string

// The steps. The last three are outcomes.
const (
	Proposed  Step = "proposed"
	Starting  Step = "starting"
	Waiting   Step = "waiting"
	Draining  Step = "draining"
	Completed Step = "completed"
	// Cancelled means that it no longer makes sense, and Failed that the cloud or a drain let it down.
	Cancelled Step = "cancelled"
	Failed    Step = "failed"
)

// Ended reports whether the step is an outcome.
func (s Step) Ended() bool { return slices.Contains(Outcomes, s) }

// Title is the step as part of an event's reason.
func (s Step) Title() string { return strings.ToUpper(string(s[:1])) + string(s[1:]) }

func (s Step) predicate() string {
	if s == Failed {
		return "given up"
	}
	return string(s)
}

// Status describes a replacement, or a move that is only proposed.
type Status struct {
	ID      string   `json:"id,omitempty"`
	Reason  Reason   `json:"reason"`
	Sources []string `json:"sources"`
	// Target names the group that takes the pods, of which Nodes are bought.
	Target   string `json:"target"`
	TargetID string `json:"targetID"`
	Nodes    int    `json:"newNodes"`
	Pods     int    `json:"pods"`
	// Saving is nil where a price is unknown. It is negative for a preferred group that costs more.
	Saving *float64 `json:"hourlySaving,omitempty"`
	Step   Step     `json:"step"`
	// Detail is a clause on what it waits for, or why it has ended.
	Detail string `json:"detail,omitempty"`
}

// Summary is a noun phrase on what is replaced by what.
func (s *Status) Summary() string {
	sources, room := strings.Join(s.Sources, ", "), "spare room"
	if s.Nodes == 1 {
		room = "1 new node"
	} else if s.Nodes > 1 {
		room = fmt.Sprintf("%d new nodes", s.Nodes)
	}
	switch {
	case s.Reason == Repair && s.Nodes == 0:
		return fmt.Sprintf("repair of %s with no new node", sources)
	case s.Reason == Repair:
		return fmt.Sprintf("repair of %s with %s of group %s", sources, room, s.Target)
	}
	summary := fmt.Sprintf("move from %s to %s of the %s group %s", sources, room, s.Reason, s.Target)
	if s.Saving != nil && *s.Saving >= 0 {
		summary += fmt.Sprintf(" (saving %.2f an hour)", *s.Saving)
	} else if s.Saving != nil {
		summary += fmt.Sprintf(" (at %.2f an hour more)", -*s.Saving)
	}
	return summary
}

func (s *Status) String() string {
	if s.Detail == "" {
		return fmt.Sprintf("The %s is %s", s.Summary(), s.Step.predicate())
	}
	return fmt.Sprintf("The %s is %s: %s", s.Summary(), s.Step.predicate(), s.Detail)
}
