// Package explain shows the last loop to people: the status page, the answers of explain, and the result of an
// offline plan. It decides nothing. The loop hands it values, and all text is made on request.
package explain

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	resourcelisters "k8s.io/client-go/listers/resource/v1"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/custom"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/cost"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/processors"
	"k8s.io/autoscaler/cluster-autoscaler/processors/templates"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/utilization"
)

// Sources are what a board needs besides the loops.
type Sources struct {
	Options config.Options
	// The listers are read on request, so that a loop pays nothing for them. Without DRA, all but Pods are nil.
	Pods    corelisters.PodLister
	Claims  resourcelisters.ResourceClaimLister
	Classes resourcelisters.DeviceClassLister
	Slices  resourcelisters.ResourceSliceLister
	Filter  processors.PodListProcessor
	Selects func(ctx context.Context, selectors []resourcev1.DeviceSelector, driver string, device *resourcev1.Device) (bool, error)
	// These are called only while a loop is published.
	Layers           func(*observed.Group) templates.Layers
	OverrideProblems func() []templates.OverrideProblem
}

// Board holds the last loop. The loop's goroutine publishes, and any other may read.
type Board struct {
	sources  Sources
	current  atomic.Pointer[view]
	journal  journal
	interval time.Duration
}

// NewBoard returns a board that has nothing to show until the first loop has ended.
func NewBoard(sources Sources) *Board {
	return &Board{sources: sources, journal: journal{standing: map[proposalKey]*proposal{}}}
}

// ExpectLoops gives the longest pause between two loops, by which a stall is judged.
func (b *Board) ExpectLoops(interval time.Duration) { b.interval = interval }

// view is one loop. It is immutable, and so is all that is read through it. Of the plans' pods, only the API object
// may be read, and of their groups only the name and id.
type view struct {
	*Sources
	at       time.Time
	interval time.Duration
	// halted says why nothing was planned, and failure why the latest loop failed.
	halted, failure string
	groups          []*group
	byID            map[string]*group
	// nodes are in order of name.
	nodes     []node
	pending   []*simulator.Pod
	scaleUp   scaleup.Plan
	decisions []Decision
	objects   []custom.Report
	gangs     []*gangs.Status
	bill      cost.Bill

	replacements     replacements
	overrideProblems []templates.OverrideProblem
	// paused keeps all removals from starting, for another cause than a cool-down.
	paused bool

	// outlooks are those of the pods that were planned for, unbound adds all others without a node, and placeholders are
	// those of buffers' replicas.
	outlooks, unbound, placeholders func() []*outlook
	sharedSlices                    func() []*resourcev1.ResourceSlice
	gpus                            func() map[*node]GPUs
}

type group struct {
	id, name         string
	min, max, target int
	options          config.Group
	state            clusterstate.GroupState
	err              error
	template         *cacontext.TemplateNodeInfo
	layers           templates.Layers
	quietUntil       time.Time
	history          []Sample
	// free is what a new node has for pods. It needs a template.
	free             func() corev1.ResourceList
	overrideProblems []string
	// order is this loop's, and refusal the provider's answer to it.
	order       *scaleup.Order
	refusal     error
	removals    int
	uncorrected error
	backoffLeft time.Duration
}

type node struct {
	*corev1.Node
	observed.Readiness
	group *group
	usage cost.Usage
	// going means that its removal began before this loop, and chosen that it begins in this one.
	going, chosen bool
	kept          scaledown.Kept
	// used has no Resource unless the node was measured. since is zero unless it is unneeded.
	used                   utilization.Utilization
	since, due, quietUntil time.Time
	toMove                 []*corev1.Pod
}

// Publish replaces the last loop.
func (b *Board) Publish(ctx context.Context, loop *iteration.Record) {
	last := b.current.Load()
	if last == nil {
		last = &view{}
	}
	v := &view{
		Sources:  &b.sources,
		at:       loop.Cluster.Now,
		interval: b.interval,
		halted:   string(loop.Halt),
		pending:  loop.Pending.Pods,
		scaleUp:  loop.ScaleUp,
		objects:  loop.Batch.Reports,
		gangs:    loop.Gangs.Statuses,
		bill:     loop.Bill,
		paused:   loop.ScaleUp.Gathering,
	}
	if loop.Halt == iteration.Unhealthy {
		v.halted = "Too many nodes are unready."
	}
	v.overrideProblems = v.OverrideProblems()
	v.replacements = replacementsOf(loop)
	v.addGroups(loop, last)
	v.addNodes(loop)
	all := sync.OnceValue(v.findOutlooks)
	those := func(placeholders bool) func() []*outlook {
		return sync.OnceValue(func() []*outlook {
			return slices.DeleteFunc(slices.Clone(all()), func(o *outlook) bool {
				return (podkind.PlaceholderOwner(o.pod) != nil) != placeholders
			})
		})
	}
	v.outlooks = those(false)
	v.placeholders = those(true)
	v.unbound = sync.OnceValue(v.findUnbound)
	v.sharedSlices = sync.OnceValue(v.findSharedSlices)
	v.gpus = sync.OnceValue(v.countGPUs)
	b.journal.record(ctx, loop, last, v)
	v.decisions = b.journal.all()
	b.current.Store(v)
}

// HasLoop reports whether a loop has been published.
func (b *Board) HasLoop() bool {
	v := b.current.Load()
	return v != nil && !v.at.IsZero()
}

// Fail marks the last loop as outdated, until the next is published.
func (b *Board) Fail(err error) {
	v := view{Sources: &b.sources}
	if last := b.current.Load(); last != nil {
		v = *last
	}
	v.failure = err.Error()
	v.decisions = b.journal.all()
	b.current.Store(&v)
}

func (v *view) addGroups(loop *iteration.Record, last *view) {
	v.byID = make(map[string]*group, len(loop.Cluster.Groups))
	for _, seen := range loop.Cluster.Groups {
		id := seen.ID()
		g := &group{
			id:      id,
			name:    seen.Name(),
			min:     seen.MinSize(),
			max:     seen.MaxSize(),
			target:  loop.TargetOf(seen),
			options: seen.Options,
			err:     seen.Err,
			state:   loop.State.Groups[id], template: loop.Templates[id], layers: v.Layers(seen), quietUntil: loop.ScaleDown.QuietUntil[id],
		}
		g.backoffLeft = g.state.BackoffUntil.Sub(v.at)
		errs := loop.Uncorrected[id]
		g.uncorrected = cmp.Or(errs.Failed, errs.Unregistered, errs.Withdraw)
		g.free = sync.OnceValue(func() corev1.ResourceList { return freeOnNewNode(g.template) })
		if before := last.byID[id]; before != nil {
			g.history = before.history
			if g.err != nil {
				g.target = before.target
			}
		}
		g.history = extend(g.history, Sample{Time: v.at, Min: g.min, Max: g.max, Target: g.target, Ready: g.state.Ready})
		v.groups = append(v.groups, g)
		v.byID[id] = g
	}
	for _, problem := range v.overrideProblems {
		if g := v.byID[problem.Group]; g != nil {
			g.overrideProblems = append(g.overrideProblems, problem.Text)
		}
	}
	for _, order := range loop.ScaleUp.Orders {
		g := v.byID[order.Group.ID()]
		g.order = &order
		g.refusal = loop.Refused[g.id]
	}
}

func (v *view) addNodes(loop *iteration.Record) {
	plan := loop.ScaleDown
	v.nodes = make([]node, len(loop.Cluster.Nodes))
	for i, seen := range loop.Cluster.Nodes {
		v.nodes[i] = node{
			Node: seen.Node, Readiness: seen.Readiness, usage: loop.Usage[i], going: seen.Removing || seen.Leaving,
			kept: plan.Kept[seen.Name], used: plan.Utilization[seen.Name],
		}
		if seen.Group != nil {
			v.nodes[i].group = v.byID[seen.Group.ID()]
		}
	}
	for _, unneeded := range plan.Unneeded {
		n := v.node(unneeded.Name)
		n.used = unneeded.Utilization
		n.since = unneeded.Since
		n.due = unneeded.Due
		n.quietUntil = loop.ScaleDown.CoolDownOf(unneeded)
		n.toMove = unneeded.Pods
	}
	for _, removal := range slices.Concat(loop.Replacement.Removals, plan.Removals) {
		n := v.node(removal.Name)
		n.chosen = true
		n.group.removals++
	}
}

func (v *view) node(name string) *node {
	if i, ok := slices.BinarySearchFunc(v.nodes, name, func(n node, name string) int { return strings.Compare(n.Name, name) }); ok {
		return &v.nodes[i]
	}
	return nil
}

// wanted returns the target that the group has once this loop's plans are carried out.
func (g *group) wanted() int {
	if g.order != nil && g.refusal == nil {
		return g.order.To - g.removals
	}
	return g.target - g.removals
}
