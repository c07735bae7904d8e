package scaledown

import (
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// Planner carries timers and cool-downs from loop to loop.
type Planner struct {
	options  config.Options
	snapshot *simulator.Snapshot
	rules    *drain.Rules
	guard    *contain.Guard

	// timers is nil before the first plan.
	timers      map[types.UID]timer
	unremovable map[types.UID]refusal
	quietUntil  coolDowns
	// grownUntil has the cool-downs after growth that spare other groups' empty nodes.
	grownUntil coolDowns
	skippedAt  map[types.UID]time.Time
	measured   map[string]measurement
	// lastLeaderAt is the last loop of the previous process, or zero.
	lastLeaderAt time.Time
	lastPlanAt   time.Time
	shortestGap  time.Duration
	// steerUntil keeps steering on between long jobs, so that it does not come and go on every node with each of them.
	steerUntil time.Time
}

// refusal spares a node from being examined again for a while, or until the pod that keeps it has left.
type refusal struct {
	Kept
	pod   types.UID
	until time.Time
}

// Input is what one loop knows.
type Input struct {
	Cluster   *observed.Cluster
	Templates map[string]*cacontext.TemplateNodeInfo
	Underway  Underway
	// Growing has the ids of the groups that this loop orders from, and Lowering how far it lowers targets, by group id.
	Growing  []string
	Lowering map[string]int
	// Paused keeps removals from starting, while timers go on.
	Paused bool
	// Released maps group ids to the target down to which their empty nodes go without any wait.
	Released map[string]int
	// Held says what each node is kept for that a gang, a move or a repair counts on. A gang's takes no evicted pods.
	Held map[string]Kept
}

// remaining is the group's target once all that is under way has ended.
func (in Input) remaining(group *observed.Group) int {
	return group.Target - len(in.Underway.NodesOf(group)) - in.Lowering[group.ID()]
}

// NewPlanner takes the time of the previous leader's last loop, which decides whether its timers can be trusted.
func NewPlanner(rules *drain.Rules, snapshot *simulator.Snapshot, guard *contain.Guard, lastLeaderAt time.Time) *Planner {
	return &Planner{
		options: rules.Options, snapshot: snapshot, rules: rules, guard: guard,
		unremovable: map[types.UID]refusal{}, lastLeaderAt: lastLeaderAt, quietUntil: coolDowns{}, grownUntil: coolDowns{},
	}
}

// Plan finds the unneeded nodes, and picks those whose time has come.
func (p *Planner) Plan(ctx context.Context, in Input) Plan {
	now := in.Cluster.Now
	if gap := now.Sub(p.lastPlanAt); !p.lastPlanAt.IsZero() && gap > 0 && (p.shortestGap == 0 || gap < p.shortestGap) {
		p.shortestGap = gap
	}
	p.lastPlanAt = now
	maps.DeleteFunc(p.unremovable, func(_ types.UID, r refusal) bool { return !now.Before(r.until) })
	if p.timers == nil {
		p.resumeTimers(in.Cluster)
	}

	plan := Plan{Kept: make(map[string]Kept, len(in.Cluster.Nodes))}
	p.planCoolDowns(in, &plan)
	budgets := drain.NewBudgets(p.rules.Listers.PodDisruptionBudgets)
	p.simulate(ctx, in, p.candidates(in, budgets, &plan), budgets, &plan)
	if !in.Paused {
		p.pick(in, &plan)
	}
	p.keepTimers(in.Cluster, &plan)
	wanted := p.steering(in, budgets)
	plan.Steer = p.steeringChanges(in.Cluster, wanted)
	p.planSoftTaints(in.Cluster, wanted, &plan)
	return plan
}
