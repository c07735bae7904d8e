package core

import (
	"context"
	"maps"
	"slices"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/requests"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/replacement"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
	"k8s.io/autoscaler/cluster-autoscaler/processors"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// plan decides all that the loop will write. It changes nothing outside the simulation and the planners.
func (a *Autoscaler) plan(ctx context.Context, seen iteration.Observation) iteration.Plan {
	plan := iteration.Plan{
		Halt:        a.haltOf(seen),
		Untaint:     slices.DeleteFunc(slices.Clone(seen.Cluster.Nodes), func(n *observed.Node) bool { return !isOrphaned(n) }),
		Corrections: seen.State.Corrections,
		Batch:       seen.Quotas.Statuses(a.Options, seen.Cluster, seen.Templates),
	}
	round := a.requests.Open(seen.Cluster)
	if plan.Halt == "" {
		demand, plain := a.demand(seen, round, &plan)
		a.captureNodes(ctx, seen)
		plan.ScaleUp = a.scaleUp.Plan(ctx, demand)
		a.capturePods(demand.Pods, plan.ScaleUp.Unplaced)
		plain.Close(&plan.ScaleUp, &plan.Gangs)
	}
	answers, backlog := round.Close(&plan.ScaleUp, seen.State, &plan.Gangs)
	plan.Batch.Add(answers)
	plan.Backlog = backlog
	a.planShrinking(ctx, seen, &plan)
	return plan
}

// planShrinking serves the replacements under way and repairs, then plain removals, then new moves.
func (a *Autoscaler) planShrinking(ctx context.Context, seen iteration.Observation, plan *iteration.Plan) {
	stop := a.metrics.Time("planReplacements")
	round, begun := a.replacement.Open(ctx, replacement.Input{
		Cluster: seen.Cluster, State: seen.State, Templates: seen.Templates, Underway: seen.Underway,
		ScaleUp: plan.ScaleUp, Held: plan.Gangs.Held(), Halted: plan.Halt != "",
	})
	stop()
	plan.Replacement = *begun
	withdrawUnwanted(seen, plan)
	if plan.Halt == "" && a.Options.ScaleDown.Enabled {
		stop := a.metrics.Time("findUnneeded")
		in := scaleDownInput(seen, plan)
		in.Underway = round.Underway
		plan.ScaleDown = a.scaleDown.Plan(ctx, in)
		stop()
	} else {
		a.scaleDown.Skip(seen.Cluster.Now)
		if !a.Options.ScaleDown.Enabled {
			plan.ScaleDown.Steer = a.scaleDown.Unsteer(seen.Cluster)
		}
	}
	plan.Replacement = round.Close(ctx, &plan.ScaleDown)
}

// haltOf stops all scaling while the cluster has no usable node and needs one, or too many are unready.
func (a *Autoscaler) haltOf(seen iteration.Observation) iteration.Halt {
	switch needsNodes := !a.Options.Health.ScaleUpFromZero; {
	case needsNodes && len(seen.Cluster.Nodes) == 0:
		return iteration.NoNodes
	case needsNodes && !seen.Cluster.HasSchedulableNode():
		return iteration.NoReadyNodes
	case !seen.State.Healthy:
		return iteration.Unhealthy
	}
	return ""
}

// demand gathers all that wants room: pending pods, gangs, requests and buffers. It adds what it found to the plan.
func (a *Autoscaler) demand(seen iteration.Observation, round *requests.Round, plan *iteration.Plan) (scaleup.Input, *gangs.Round) {
	now := seen.Cluster.Now
	spare, buffers := a.buffers.Inject(now)
	plan.Batch.Add(buffers)
	plan.Pending = a.pods.Collect(a.snapshot, seen.Cluster)
	pods, requested := round.Gangs(plan.Pending.Pods)
	plain, pods, waiting := a.gangs.Open(seen.Cluster, pods)
	plan.Pending.Pods = slices.Concat(pods, spare)
	all := slices.Concat(requested, waiting)
	anticipated := [][]*simulator.Pod{plan.Pending.Pods}
	for _, gang := range all {
		anticipated = append(anticipated, gang.AllPods(), gang.TopologyDemand())
	}
	a.readiness.NoteDemand(anticipated)
	return scaleup.Input{
		Cluster: seen.Cluster, State: seen.State, Templates: seen.Templates, Pods: plan.Pending.Pods, Gangs: all,
		Due: func(unplaced []*simulator.Pod) processors.Due {
			return a.pods.Due(round.WithoutConsumers(slices.Clone(unplaced)), now)
		},
	}, plain
}

// scaleDownInput takes the rest of the plan as carried out.
func scaleDownInput(seen iteration.Observation, plan *iteration.Plan) scaledown.Input {
	in := scaledown.Input{
		Cluster: seen.Cluster, Templates: seen.Templates, Paused: plan.ScaleUp.Gathering,
		Released: map[string]int{}, Lowering: map[string]int{}, Held: maps.Clone(plan.Replacement.Held),
	}
	for name, gang := range plan.Gangs.Held() {
		in.Held[name] = scaledown.Kept{Reason: scaledown.HeldForGang, Detail: "it holds room for " + gang}
	}
	maps.Copy(in.Released, plan.Gangs.Released)
	for _, order := range plan.ScaleUp.Orders {
		in.Growing = append(in.Growing, order.Group.ID())
	}
	for _, correction := range plan.Corrections {
		in.Lowering[correction.Group.ID()] = correction.Shrinks()
		if correction.Release {
			in.Released[correction.Group.ID()] = 0
		}
	}
	for id, sources := range plan.Replacement.Shrinking {
		in.Lowering[id] += sources
	}
	return in
}
