package explain

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
)

const (
	// repeatTime is how long a failure that comes back in every loop counts as the same.
	repeatTime = time.Hour
	// lateTime is how long after a node has gone the actuator may yet say why.
	lateTime = 5 * time.Minute
	// longestText bounds what a cloud's message can take of the stored history.
	longestText = 600
)

// journal keeps the decisions. It belongs to the loop's goroutine.
type journal struct {
	history
	// shown is what views share, and packed the stored form. Each is nil after a change.
	shown  []Decision
	packed []byte
	// standing holds what a dry run has said that it would do.
	standing map[proposalKey]*proposal
}

func (j *journal) changed() {
	j.shown = nil
	j.packed = nil
}

// all returns the decisions, oldest first, after the summaries of older ones.
func (j *journal) all() []Decision {
	if j.shown == nil {
		for _, h := range j.Hours {
			j.shown = append(j.shown, h.asDecision())
		}
		j.shown = append(j.shown, j.Decisions...)
	}
	return j.shown
}

func (j *journal) record(ctx context.Context, loop *iteration.Record, last, v *view) {
	steps := stepsOf(loop, v)
	if v.Options.DryRun {
		for _, d := range j.compareDryRun(steps, last, v) {
			klog.FromContext(ctx).WithName("dry-run").Info("Dry run: "+d.Message, "kind", d.Kind, "group", d.Group)
			d.end("", "")
			j.add(d, v.at)
		}
		return
	}
	j.follow(&following{loop: loop, view: v, later: map[string]int{}})
	for _, s := range steps {
		s.Message = "Decided to " + s.what + s.why
		j.add(s.Decision, v.at)
	}
}

func (j *journal) add(d Decision, now time.Time) {
	d.Time = wholeSeconds(now)
	d.prepare(now)
	// A correction that the cloud refuses is tried in every loop, and would crowd out all else.
	if d.Kind == "Repair" && d.Outcome != Done && d.Outcome != "" && slices.ContainsFunc(j.Decisions, func(old Decision) bool {
		return old.Message == d.Message && old.Outcome == d.Outcome && now.Sub(old.Time) < repeatTime
	}) {
		return
	}
	j.LastID++
	d.ID = j.LastID
	j.Decisions = append(j.Decisions, d)
	if len(j.Decisions) > mostDecisions {
		j.summarizeOldest()
	}
	j.changed()
}

func (j *journal) follow(f *following) {
	for i := range slices.Backward(j.Decisions) {
		d := &j.Decisions[i]
		if d.Outcome != InProgress && (d.Outcome != Unknown || f.at.Sub(d.Ended) > lateTime) || followers[d.Kind] == nil {
			continue
		}
		outcome, result := d.Outcome, d.Result
		followers[d.Kind](f, d)
		if d.Outcome != outcome || d.Result != result {
			d.prepare(f.at)
			j.changed()
		}
	}
}

// prepare makes a new or changed decision fit to be stored.
func (d *Decision) prepare(now time.Time) {
	d.Message = clip(d.Message, longestText)
	d.Result = clip(d.Result, longestText)
	d.Ended = time.Time{}
	if d.Outcome != InProgress && d.Outcome != "" {
		d.Ended = wholeSeconds(now)
	}
}

// wholeSeconds drops what nobody reads and gzip cannot shrink.
func wholeSeconds(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
