package explain

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/checkpoint"
	"k8s.io/autoscaler/cluster-autoscaler/internal/configmap"
)

const (
	mostDecisions = 2000
	mostHours     = 72
	// mostGroups are named in the summary of an hour.
	mostGroups = 12
	// largestHistory is part of the room that learned templates leave free in their ConfigMap.
	largestHistory = 64 << 10
)

// history is the stored format, as gzipped JSON. Both lists are oldest first.
type history struct {
	LastID    int        `json:"lastID"`
	Hours     []hour     `json:"hours,omitempty"`
	Decisions []Decision `json:"decisions"`
}

// hour sums up the decisions of one hour that there is no more room for.
type hour struct {
	Start     time.Time `json:"start"`
	Decisions int       `json:"decisions"`
	Failed    int       `json:"failed,omitempty"`
	// Added and Removed count the nodes of decisions that are done, by the group's name.
	Added       map[string]int `json:"added,omitempty"`
	Removed     map[string]int `json:"removed,omitempty"`
	LastFailure string         `json:"lastFailure,omitempty"`
}

// Checkpoint stores the decisions, and restores them before the first loop is published.
func (b *Board) Checkpoint() checkpoint.Value {
	return checkpoint.Value{Key: configmap.DecisionsKey, Save: b.journal.pack, Load: b.journal.unpack}
}

func (j *journal) pack() []byte {
	for j.packed == nil && j.LastID > 0 {
		text, _ := json.Marshal(j.history) // the types are plain data
		j.packed = configmap.Pack(text)
		if len(j.packed) > largestHistory || len(text) > configmap.MaxUnpackedSize {
			j.summarizeOldest()
			j.changed()
		}
	}
	return j.packed
}

// unpack leaves unreadable data where it is, until there is a decision to store.
func (j *journal) unpack(data []byte) error {
	j.changed()
	j.packed = data
	text, err := configmap.Unpack(data)
	if err != nil {
		return err
	}
	var stored history
	if err := json.Unmarshal(text, &stored); err != nil {
		return err
	}
	j.history = stored
	return nil
}

// summarizeOldest makes room for many decisions at once. Those in progress go last, and after them the summaries.
func (h *history) summarizeOldest() {
	if len(h.Decisions) == 0 {
		h.Hours = h.Hours[min(len(h.Hours), 1+len(h.Hours)/8):]
		return
	}
	left, hasEnded := 1+len(h.Decisions)/8, func(d Decision) bool { return d.Outcome != InProgress }
	anyEnded := slices.ContainsFunc(h.Decisions, hasEnded)
	var kept []Decision
	for _, d := range h.Decisions {
		if left > 0 && (hasEnded(d) || !anyEnded) {
			h.hourOf(d.Time).add(&d)
			left--
		} else {
			kept = append(kept, d)
		}
	}
	h.Decisions = kept
	h.Hours = h.Hours[max(len(h.Hours)-mostHours, 0):]
}

func (h *history) hourOf(t time.Time) *hour {
	start := t.Truncate(time.Hour)
	i, found := slices.BinarySearchFunc(h.Hours, start, func(h hour, t time.Time) int { return h.Start.Compare(t) })
	if !found {
		h.Hours = slices.Insert(h.Hours, i, hour{Start: start})
	}
	return &h.Hours[i]
}

func (h *hour) add(d *Decision) {
	h.Decisions++
	switch {
	case d.Outcome == Failed:
		h.Failed++
		h.LastFailure = clip(d.Message+". "+d.Result, longestText/2)
	case d.Outcome == Done && d.Kind == "ScaleUp":
		h.Added = tally(h.Added, d.Group, d.Nodes)
	case d.Outcome == Done && d.Kind == "ScaleDown":
		h.Removed = tally(h.Removed, d.Group, 1)
	}
}

func tally(counts map[string]int, group string, nodes int) map[string]int {
	if counts == nil {
		counts = map[string]int{}
	} else if counts[group] == 0 && len(counts) >= mostGroups {
		group = "other groups"
	}
	counts[group] += nodes
	return counts
}

func (h *hour) asDecision() Decision {
	d := Decision{Time: h.Start, Kind: "Summary", Message: count(h.Decisions, "earlier decision") + " in this hour"}
	var parts []string
	list := func(verb, preposition string, counts map[string]int) {
		var groups []string
		for _, group := range slices.Sorted(maps.Keys(counts)) {
			groups = append(groups, fmt.Sprint(count(counts[group], "node"), " ", preposition, " ", group))
		}
		if len(groups) > 0 {
			parts = append(parts, verb+" "+strings.Join(groups, ", ")+".")
		}
	}
	list("Added", "to", h.Added)
	list("Removed", "from", h.Removed)
	if h.Failed > 0 {
		parts = append(parts, fmt.Sprintf("%d failed. The last of those: %s", h.Failed, h.LastFailure))
	}
	d.Result = strings.Join(parts, " ")
	return d
}
