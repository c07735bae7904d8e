package scaleup

import (
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup/expander"
	"k8s.io/autoscaler/cluster-autoscaler/core/metrics"
	"k8s.io/autoscaler/cluster-autoscaler/processors"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// Planner carries from loop to loop what keeps a pod from being ordered for twice.
type Planner struct {
	options  config.Options
	snapshot *simulator.Snapshot
	expander *expander.Chain
	metrics  *metrics.Metrics

	last     *placements
	promises []promise
	stops    map[stopKey]*Stop
	probes   map[string]probe
	failures map[string]failure
	retries  retryQueue
	// plannedProbes are those of the last plan, until the provider takes them.
	plannedProbes map[string]probe
	// slowGangs have exceeded their time budget. They are keyed by ID.
	slowGangs map[string]clusterstate.Backoff
	// lastDomains has the topology domain in which each part of a gang had room in the last loop.
	lastDomains map[types.UID]string
}

// Input is what one loop knows.
type Input struct {
	Cluster   *observed.Cluster
	State     clusterstate.State
	Templates map[string]*cacontext.TemplateNodeInfo
	// Pods are pending, and are none of the gangs'.
	Pods  []*simulator.Pod
	Gangs []*Gang
	// Due picks, from the pods that fit no node, those that may cause growth now.
	Due func([]*simulator.Pod) processors.Due
}

// NewPlanner returns a planner that has seen no loop.
func NewPlanner(options config.Options, snapshot *simulator.Snapshot, chain *expander.Chain, m *metrics.Metrics) *Planner {
	return &Planner{
		options:  options,
		snapshot: snapshot,
		expander: chain,
		metrics:  m,
		stops:    map[stopKey]*Stop{},
		probes:   map[string]probe{},
		failures: map[string]failure{},

		plannedProbes: map[string]probe{},
		slowGangs:     map[string]clusterstate.Backoff{},
		lastDomains:   map[types.UID]string{},
	}
}

// planning is the making of one plan.
type planning struct {
	*Planner
	Input
	gangPlanning
	// open are the nodes that pods can be placed on: real ones, then upcoming and planned ones.
	open []*simulator.Node
	// upcoming holds the simulated nodes of each group, by id.
	upcoming map[string][]*simulator.Node
	placed   *placements
	broken   []BrokenPromise
	deferred []*class
	// daemonsRepel means that a new node can keep pods off other nodes even when empty.
	daemonsRepel bool
}

// Plan places the pods on the nodes that exist or are on their way, and decides what to order for the rest.
// The planned nodes and all placements stay in the simulation, where scale-down must leave them their room.
func (p *Planner) Plan(ctx context.Context, in Input) Plan {
	stop := p.metrics.Time("filterOutSchedulable")
	l := p.begin(ctx, in)
	unplaced := l.placeOnKnownNodes(ctx, in.Pods)
	due := in.Due(unplaced)
	stop()
	if len(due.Pods) > 0 {
		p.metrics.Activity("scaleUp", in.Cluster.Now)
		defer p.metrics.Time("scaleUp")()
	}
	plan := l.order(ctx, due.Pods)
	plan.Upcoming = l.upcoming
	plan.Unplaced = unplaced
	plan.Gathering = due.Gathering
	plan.Next = due.Next
	return plan
}

// begin adds the nodes that are on their way to the simulation.
func (p *Planner) begin(ctx context.Context, in Input) *planning {
	l := &planning{Planner: p, Input: in, upcoming: map[string][]*simulator.Node{}}
	maps.DeleteFunc(p.probes, func(id string, last probe) bool {
		return in.Templates[id] == nil && in.Cluster.Now.Sub(last.At) > probeInterval
	})
	clear(p.plannedProbes)
	l.noteFailures()
	for _, template := range in.Templates {
		for _, daemon := range template.DaemonPods {
			p.snapshot.NoteAntiAffinity(daemon.Pod)
			l.daemonsRepel = l.daemonsRepel || simulator.HasCrossNodeAntiAffinity(daemon.Pod)
		}
	}
	var starting []*simulator.Node
	for _, node := range in.Cluster.Nodes {
		switch {
		case node.Removing || node.Leaving:
		case node.State == observed.NotStarted:
			starting = append(starting, node.Sim)
		default:
			l.open = append(l.open, node.Sim)
		}
	}
	l.open = append(l.open, starting...)
	for _, group := range in.Cluster.Groups {
		template := in.Templates[group.ID()]
		for i := 0; template != nil && i < in.State.Groups[group.ID()].Upcoming; i++ {
			node := p.snapshot.AddNode(ctx, &template.NodeTemplate)
			l.open = append(l.open, node)
			l.upcoming[group.ID()] = append(l.upcoming[group.ID()], node)
		}
	}
	l.beginGangs()
	return l
}

// order decides what to order for the pods that have no place.
func (l *planning) order(ctx context.Context, pods []*simulator.Pod) Plan {
	plan := Plan{BrokenPromises: l.broken, Deferred: podsOf(l.deferred)}
	l.retries.keep(l.deferred)
	if len(pods)+len(l.Gangs) == 0 && !l.options.ScaleUp.EnforceMinSize {
		plan.Placements = l.publicPlacements()
		return plan
	}
	stop := l.metrics.Time("scaleUp:buildPodEquivalenceGroups")
	p := l.newPacking(l.classify(pods), l.open, l.placed)
	stop()
	p.admitGroups()
	if len(pods) > 0 {
		plan.Exhausted = p.exhausted()
	}
	if l.options.ScaleUp.EnforceMinSize {
		p.raiseToMinimum(ctx)
	}
	p.runAroundFailures(ctx, l.options.ScaleUp.AllGroupsAtOnce)
	p.probe(ctx)
	if len(l.queue) > 0 {
		p.answerGangs(ctx)
	}

	for _, g := range p.groups {
		if g.planned > 0 {
			plan.Orders = append(plan.Orders, Order{
				Group: g.Group, From: g.Target, To: g.Target + g.planned, Pods: g.pods, Probe: g.probing, classes: g.classes,
			})
		}
	}
	plan.Placements = l.publicPlacements()
	plan.Considered, plan.Unhelped = p.verdicts(ctx)
	l.retries.note(p.classes)
	plan.NodeLimitReached = p.ledger.NodeRoom() == 0 && len(p.remaining()) > 0
	return plan
}

// Accepted notes an order that the provider took.
func (p *Planner) Accepted(order Order, now time.Time) {
	if order.Probe {
		p.noteProbe(order, now)
		return
	}
	p.promises = append(p.promises, newPromise(order))
}
