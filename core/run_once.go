package core

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/cost"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
)

// Outcome tells the caller when the next loop is worth running.
type Outcome struct {
	// Acted means that the loop changed a target, began a removal, or made way for requests that wait their turn.
	Acted bool
	// Next is when a pod that was too new to be served will be old enough, or zero.
	Next time.Time
}

// RunOnce is one loop. Removals that it begins go on in the background until ctx ends.
func (a *Autoscaler) RunOnce(ctx context.Context, now time.Time) (Outcome, error) {
	defer a.serveSnapshotz()()
	seen, err := a.observe(ctx, now)
	if err != nil {
		a.scaleDown.Skip(now)
		a.publishFailure(ctx, err)
		return Outcome{}, err
	}
	plan := a.plan(ctx, seen)
	result := a.act(ctx, seen, &plan)
	a.report(ctx, &iteration.Record{Observation: seen, Plan: plan, Result: result})
	return outcomeOf(&plan, result), result.Err
}

// act has the plan carried out, and tells the planners what came of it.
func (a *Autoscaler) act(ctx context.Context, seen iteration.Observation, plan *iteration.Plan) iteration.Result {
	result := a.actuator.Act(ctx, seen.Cluster, plan)
	now := seen.Cluster.Now
	for _, correction := range plan.Corrections {
		a.tracker.Corrected(correction, result.TargetOf(correction.Group))
		errs := result.Uncorrected[correction.Group.ID()]
		if errors.Is(errors.Join(errs.Withdraw, errs.Failed, errs.Unregistered), cloudprovider.ErrUnknownOutcome) {
			a.tracker.Unanswered(correction, now)
		}
	}
	for id, err := range result.Refused {
		a.tracker.Refused(id, err, now)
	}
	for _, order := range result.Placed {
		a.scaleUp.Accepted(order, now)
	}
	a.replacement.Begun(result.Begun)
	a.scaleDown.Acted(result.Outcome, now)
	return result
}

// save is the actuator's way to the ConfigMap that holds what outlives the process.
func (a *Autoscaler) save(ctx context.Context, cluster *observed.Cluster) {
	a.learner.Save(ctx, cluster.Groups, cluster.Now)
	if err := a.checkpoints.Save(ctx); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "What the next leader should know was not stored")
	}
}

func (a *Autoscaler) report(ctx context.Context, record *iteration.Record) {
	record.Bill = cost.NewBill(cost.Input{
		Cluster: record.Cluster, State: record.State, Templates: record.Templates, Usage: record.Usage,
		Placements: record.ScaleUp.Placements, HeldForGangs: record.Gangs.Held(),
		Kept: record.ScaleDown.Kept, ScaleDownDisabled: !a.Options.ScaleDown.Enabled,
	})
	a.publish(ctx, record)
	a.reporter.Publish(ctx, record)
}

func outcomeOf(plan *iteration.Plan, result iteration.Result) Outcome {
	acted := len(result.Placed)+result.Started+len(result.Begun) > 0 || plan.Backlog && result.Answered
	for _, correction := range plan.Corrections {
		acted = acted || result.TargetOf(correction.Group) < correction.Group.Target
	}
	return Outcome{Acted: acted, Next: plan.ScaleUp.Next}
}
