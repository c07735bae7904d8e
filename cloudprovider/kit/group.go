package kit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

type group struct {
	provider *Provider
	id       string
	// public is the group as the core gets it.
	public               cloudprovider.NodeGroup
	writing, followingUp *semaphore.Weighted

	// mu guards the rest, and is never held during a call. Whoever changes anything clears cached.
	mu     sync.Mutex
	cached *view

	listing  Group
	listed   bool
	listedAt time.Time
	// lastListing and lastWrite are values of Provider.sequence.
	lastListing, lastWrite int64

	// state and machines are as the cloud last gave them.
	state    *State
	machines map[string]Machine
	departed map[string]departure
	nodes    nodeIndex

	journal journal
	// orders numbers a Counted group's placeholders.
	orders int
	// requested has the keys of the machines whose deletion this process has asked for or taken over.
	requested  sets.Set[string]
	shortSince time.Time
	withdrawn  withdrawn
	// failureDismissed hides the failure of a shortfall that cannot be withdrawn, which would renew the back-off for ever.
	failureDismissed bool
}

type departure struct {
	Machine
	at time.Time
}

type taintSignalled struct{ *group }

func (g taintSignalled) ResumeRemovals(ctx context.Context, drained []*corev1.Node) []*corev1.Node {
	return g.ResumeDeletions(ctx, drained)
}

var (
	_ cloudprovider.TaintSignalledGroup = taintSignalled{}
	_ cloudprovider.ConfigurableGroup   = (*group)(nil)
	_ cloudprovider.DeletionResumer     = (*group)(nil)
	_ cloudprovider.ForceDeleter        = (*group)(nil)
	_ cloudprovider.RemovalChecker      = (*group)(nil)
)

func newGroup(p *Provider, id string) *group {
	g := &group{
		provider: p, id: id, writing: semaphore.NewWeighted(1), followingUp: semaphore.NewWeighted(1),
		machines: map[string]Machine{}, departed: map[string]departure{}, requested: sets.New[string](),
		journal: journal{lag: p.config.Lag, superseded: map[int]time.Time{}},
	}
	g.public = g
	if p.config.ByTaint {
		g.public = taintSignalled{g}
	}
	return g
}

func (g *group) ID() string   { return g.id }
func (g *group) Name() string { return g.view().name }
func (g *group) MinSize() int { return g.view().Min }
func (g *group) MaxSize() int { return g.view().Max }

func (g *group) TargetSize(context.Context) (int, error) {
	v := g.view()
	return v.Target, v.err
}

func (g *group) Instances(context.Context) ([]cloudprovider.Instance, error) {
	v := g.view()
	return v.instances(), v.err
}

func (g *group) TemplateNodeInfo(ctx context.Context) (*cloudprovider.Template, error) {
	template, err := g.view().driver.TemplateNodeInfo(ctx)
	if template == nil {
		return nil, cmp.Or(err, cloudprovider.ErrNoTemplate)
	}
	return template, err
}

func (g *group) Options(ctx context.Context, defaults config.Group) (config.Group, error) {
	if own, ok := g.view().driver.(cloudprovider.ConfigurableGroup); ok {
		return own.Options(ctx, defaults)
	}
	return defaults, nil
}

func (g *group) status() Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	v := g.viewLocked()
	moving := slices.ContainsFunc(v.Machines, func(m Machine) bool { return m.State != cloudprovider.InstanceRunning })
	changing := moving || v.err != nil || v.Target != v.staying || len(g.journal.entries) > 0
	return Status{State: v.State, Changing: changing, ShortSince: g.shortSince, WithdrawnAt: g.withdrawn.at}
}

// edit makes one atomic change to the group.
func (g *group) edit(change func(*journal)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.journal)
	g.cached = nil
}

// update takes in the group's entry of a listing.
func (g *group) update(listing Group, nodes nodeIndex, sequence int64, began time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cached = nil
	g.listing = listing
	g.listed = true
	g.listedAt = began
	g.lastListing = sequence
	g.nodes = nodes
	switch {
	case sequence < g.lastWrite: // it may be from before the write
		g.listing.Failure = nil
	case listing.State != nil && listing.Err == nil:
		g.observe(*listing.State, began)
	}
}

// retire notes a group that the listing lacks, and reports whether it can be forgotten.
func (g *group) retire(sequence int64, now time.Time) (forget bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lastListing != sequence {
		g.listed = false
		g.cached = nil
	}
	return now.Sub(g.listedAt) > g.journal.lag.Deletion
}

// observe takes in an answer that was asked for at began. It needs mu.
func (g *group) observe(state State, began time.Time) {
	machines, paired := make(map[string]Machine, len(state.Machines)), map[string]Machine{}
	for _, m := range state.Machines {
		machines[m.Key] = m
	}
	g.noteDepartures(machines, began)
	g.state = &state
	g.machines = machines
	for _, e := range g.journal.entries {
		if m, listed := machines[e.machine.Key]; listed {
			paired[m.Key] = g.nodes.pair(m)
		}
	}
	_, marked := g.listing.Driver.(Marked)
	g.journal.observeSize(state.Target, began, g.isLive)
	overSize := marked && len(g.journal.entries) > 0 && len(Staying(state.Machines)) > g.journal.size
	for _, m := range g.journal.expire(paired, began, overSize) {
		klog.FromContext(g.provider.life).Error(nil, "The cloud has kept a machine that was to be removed; it counts again",
			"group", g.id, "instance", m.ProviderID, "node", klog.KObj(m.Node))
	}

	maps.DeleteFunc(g.departed, func(key string, gone departure) bool {
		_, listed := g.machines[key]
		return listed || began.Sub(gone.at) > memory && g.nodes.byKey[key] == nil
	})
	maps.DeleteFunc(g.requested, func(key string, _ sets.Empty) bool { return !g.isLive(key) })
	g.noteShortfall(began)
}

// isLive reports whether the cloud lists a machine that is not on its way out. It needs mu.
func (g *group) isLive(key string) bool {
	m, listed := g.machines[key]
	return listed && m.State != cloudprovider.InstanceDeleting
}

// noteDepartures records all machines as departed if the next answer may lack any. It needs mu.
func (g *group) noteDepartures(next map[string]Machine, now time.Time) {
	if len(g.journal.entries) == 0 && maps.EqualFunc(g.machines, next, func(Machine, Machine) bool { return true }) {
		return
	}
	for _, m := range g.overlayMachines() {
		g.departed[m.Key] = departure{Machine{Key: m.Key, ProviderID: m.ProviderID, NodeName: m.NodeName, State: m.State}, now}
	}
}

// noteShortfall follows a change of the target or the machines. It needs mu.
func (g *group) noteShortfall(now time.Time) {
	g.cached = nil
	if len(g.viewLocked().placeholders) == 0 {
		g.shortSince = time.Time{}
		g.failureDismissed = false
	} else if g.shortSince.IsZero() {
		g.shortSince = now
	}
}
