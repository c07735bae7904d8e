package core

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

// Schedule says when loops run.
type Schedule struct {
	// Interval is the longest pause between two loops.
	Interval time.Duration
	// Frequent cuts the pause short after a loop that acted, and for a pod that has just begun to wait.
	Frequent bool
	// Began and Ended, if set, are told about each loop.
	Began func(time.Time)
	Ended func(time.Time, error)
}

// shortestPause lets watches catch up with a loop's own writes, and keeps a stream of new pods from spinning the loop.
const shortestPause = 250 * time.Millisecond

// Run loops until ctx ends, then waits for removals under way to be finished or undone, and lifts the steering taints.
func (a *Autoscaler) Run(ctx context.Context, schedule Schedule) {
	defer a.stop(ctx)
	a.board.ExpectLoops(schedule.Interval)
	for ctx.Err() == nil {
		outcome := a.runReported(ctx, schedule)
		a.pause(ctx, schedule, outcome)
	}
}

func (a *Autoscaler) stop(ctx context.Context) {
	a.actuator.Wait()
	a.actuator.Unsteer(ctx)
}

func (a *Autoscaler) runReported(ctx context.Context, schedule Schedule) Outcome {
	defer a.metrics.Time("main")()
	now := time.Now()
	a.metrics.Activity("main", now)
	if schedule.Began != nil {
		schedule.Began(now)
	}
	var outcome Outcome
	// The next loop starts from the informers again. If loops go on failing, so does the health check.
	err := a.Guard.Do(contain.Object{Kind: "Loop"}, func() (err error) {
		outcome, err = a.RunOnce(ctx, now)
		return err
	})
	if ctx.Err() != nil {
		return outcome
	}
	if err == nil {
		a.metrics.Activity("mainSuccessful", time.Now())
	} else {
		klog.FromContext(ctx).Error(err, "The loop failed")
		kind := "apiCallError"
		if errors.As(err, &providerError{}) {
			kind = "cloudProviderError"
		}
		a.metrics.Errors.WithLabelValues(kind).Inc()
	}
	if schedule.Ended != nil {
		schedule.Ended(time.Now(), err)
	}
	return outcome
}

func (a *Autoscaler) pause(ctx context.Context, schedule Schedule, outcome Outcome) {
	wait := func(d time.Duration, early <-chan struct{}) {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-early:
		case <-ctx.Done():
		}
	}
	if !schedule.Frequent {
		wait(schedule.Interval, nil)
		return
	}
	defer a.metrics.Time("loopWait")()
	end := time.Now().Add(schedule.Interval)
	if !outcome.Next.IsZero() && outcome.Next.Before(end) {
		end = outcome.Next
	}
	wait(min(shortestPause, schedule.Interval), nil)
	if !outcome.Acted {
		wait(time.Until(end), a.watches.pending)
	}
}
