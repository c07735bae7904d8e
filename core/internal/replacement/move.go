package replacement

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
	_ "time/tzdata" // the image has no zone files, and a schedule may name a zone

	"github.com/robfig/cron/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubernetes/pkg/util/parsers"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/processors"
)

// Validate checks the options of moves and repairs.
func Validate(options config.Options) error {
	if _, err := parseSchedule(options.Moves.Schedule); err != nil {
		return fmt.Errorf("--node-replacement-schedule: %w", err)
	}
	for _, name := range options.Repair.Ignored {
		if !processors.IsSignal(name) {
			return fmt.Errorf("--node-repair-ignore-signals: there is no built-in signal %q", name)
		}
	}
	return nil
}

// parseSchedule returns nil for any time.
func parseSchedule(text string) (*cron.SpecSchedule, error) {
	if text == "" {
		return nil, nil
	}
	parsed, err := parsers.ParseCronScheduleWithPanicRecovery(text)
	if minutes, ok := parsed.(*cron.SpecSchedule); ok || err != nil {
		return minutes, err
	}
	return nil, errors.New("give the minutes in which moves may start, as in '* 1-5 * * *'")
}

// pause is a clause on why no move starts at the moment, or is empty.
func (r *Round) pause() string {
	minute := r.now.Truncate(time.Minute)
	switch {
	case !r.options.Moves.Enabled:
		return "moves are off"
	case r.options.Moves.MaxAtOnce == 0:
		return "--max-node-replacements is 0"
	case r.schedule != nil && !r.schedule.Next(minute.Add(-time.Second)).Equal(minute):
		return "the schedule allows no move now"
	}
	return ""
}

// startMoves also finishes the survey, without the nodes that plain scale-down has found a use for.
func (r *Round) startMoves(ctx context.Context, down *scaledown.Plan) {
	if !r.surveyed {
		return
	}
	unneeded := sets.New[*observed.Node]()
	for _, node := range down.Unneeded {
		unneeded.Insert(node.Node)
	}
	survey := &r.plan.Survey
	for _, p := range r.proposals {
		status := &Status{
			Reason: p.reason, Target: p.target.Name(), TargetID: p.target.ID(), Nodes: len(p.space.opened), Pods: len(p.space.moved),
			Saving: p.saving, Step: Proposed,
		}
		for _, s := range p.sources {
			status.Sources = append(status.Sources, s.Name)
		}
		if slices.ContainsFunc(p.nodes(), unneeded.Has) {
			for _, name := range status.Sources {
				survey.NotMoved[name] = "plain scale-down comes first"
			}
			continue
		}
		if status.Detail = r.delay(p); status.Detail == "" {
			status.Detail = r.startMove(ctx, p)
		}
		survey.Proposals = append(survey.Proposals, status)
	}
	r.last = *survey
}

// dueOf is when the move has been worthwhile for long enough, and its sources are old enough.
func (r *Round) dueOf(p *proposal) (due time.Time) {
	for _, s := range p.sources {
		due = slices.MaxFunc([]time.Time{due, s.oldEnoughAt, r.findings[s.UID].since.Add(s.Group.Options.UnneededTime)}, time.Time.Compare)
	}
	return due
}

func (r *Round) movesUnderway() int {
	moves := sets.New(r.active...).Insert(slices.Collect(maps.Values(r.sourceOf))...)
	maps.DeleteFunc(moves, func(p *replacement, _ sets.Empty) bool { return p.Reason == Repair })
	return moves.Len()
}

// delay is a clause on what a worthwhile move waits for, or is empty.
func (r *Round) delay(p *proposal) string {
	due, state := r.dueOf(p), r.State.Groups[p.target.ID()]
	switch {
	case r.pause() != "":
		return r.pause()
	case r.now.Before(due):
		return "it starts at " + gangs.Clock(due) + " if it is still worthwhile"
	case r.movesUnderway() >= r.options.Moves.MaxAtOnce:
		return "other moves are under way"
	case r.ScaleUp.Gathering || r.ordered[p.target] > 0 || state.Waiting() > 0 && !r.plan.Awaited.Has(p.target):
		return "pending pods come first"
	case len(p.space.opened) > 0 && len(r.Underway.NodesOf(p.target)) > 0:
		return fmt.Sprintf("group %s is shrinking", p.target.Name())
	}
	for _, s := range p.sources {
		if disrupted, most := r.disrupted(s.Group), (len(s.Group.Nodes)+9)/10; disrupted >= most {
			return fmt.Sprintf("%d of the nodes of group %s are unready, or being replaced or removed", disrupted, s.Group.Name())
		}
		if i := slices.IndexFunc(s.pods, func(pod *corev1.Pod) bool { return r.mayAwaitSuccessor(pod, p.target) }); i >= 0 {
			return fmt.Sprintf("another replica of pod %s is starting", nameOf(s.pods[i]))
		}
	}
	return ""
}

// mayAwaitSuccessor is true while a replica may be the successor of one that the previous leader has moved. A move's
// record goes with its last source, before the evicted pods are ready again.
func (r *Round) mayAwaitSuccessor(pod *corev1.Pod, target *observed.Group) bool {
	patience := patienceFor(target)
	return r.now.Sub(r.began) < patience && podkind.Serving(pod) && r.now.Sub(r.replicasOf(pod).inheritedStart) < patience
}

func (r *Round) disrupted(group *observed.Group) (count int) {
	count = len(r.Underway.NodesOf(group))
	for _, node := range group.Nodes {
		if (node.State == observed.Unready || r.sourceOf[node] != nil) && !r.isDraining(node) {
			count++
		}
	}
	return count
}

// startMove weighs the move again, without the room that other proposals would buy, and with what scale-down needs.
func (r *Round) startMove(ctx context.Context, proposed *proposal) (detail string) {
	const mostTries = 10
	if r.tries++; r.tries > mostTries {
		return "other moves come first"
	}
	before := r.snapshot.Mark()
	defer r.guard.Recover(contain.Node(proposed.sources[0].Name), func() {
		r.snapshot.Rollback(before)
		detail = contain.ErrPanic.Error()
	})
	for _, s := range proposed.sources {
		s.taken = false
	}
	if refusal := r.review(proposed.sources[0]); refusal != "" {
		return refusal
	}
	p, why := r.newSurveying().gather(ctx, proposed.sources, proposed.target)
	if p == nil {
		return "on its own, " + why
	}
	r.start(record{Reason: p.reason, Saving: p.saving}, p.target, p.nodes(), p.space, "")
	return "it starts now"
}
