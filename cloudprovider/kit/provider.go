package kit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

// memory is how long a warning that is not repeated, or a machine that has left and has no Node, is remembered.
const memory = 10 * time.Minute

// Provider is a cloudprovider.CloudProvider and Closer.
type Provider struct {
	config  Config
	options cloudprovider.Options

	refreshing *semaphore.Weighted
	published  atomic.Pointer[listing]
	// sequence orders listings against writes.
	sequence atomic.Int64
	warned   *cache.Expiring

	// life is the context of background work. It outlasts a signal to stop, and ends with Close.
	life       context.Context
	endLife    context.CancelFunc
	background sync.WaitGroup

	mu     sync.Mutex
	closed bool
}

// listing is the outcome of one Refresh. It is immutable.
type listing struct {
	groups []cloudprovider.NodeGroup
	// known also has the groups that were listed lately, so that a gap in the listings loses no journal.
	known  map[string]*group
	owners index[*group]
}

// New returns a provider that has no groups before its first Refresh. Of the options it uses Nodes, Fence and DryRun.
func New(ctx context.Context, options cloudprovider.Options, config Config) *Provider {
	config.Lag.Resize = max(cmp.Or(config.Lag.Resize, 2*time.Minute), config.Lag.Stale)
	config.Lag.Deletion = max(cmp.Or(config.Lag.Deletion, 10*time.Minute), config.Lag.Stale)
	if config.KeyOf == nil {
		config.KeyOf = func(node *corev1.Node) string { return node.Spec.ProviderID }
	}
	if config.GroupOf == nil {
		config.GroupOf = func(*corev1.Node) string { return "" }
	}
	p := &Provider{config: config, options: options, refreshing: semaphore.NewWeighted(1), warned: cache.NewExpiring()}
	p.life, p.endLife = context.WithCancel(context.WithoutCancel(ctx))
	p.published.Store(&listing{known: map[string]*group{}})
	return p
}

// Name is Config.Name.
func (p *Provider) Name() string { return p.config.Name }

// GPULabel is Config.GPULabel.
func (p *Provider) GPULabel() string { return p.config.GPULabel }

// Refresh lists the groups, and starts what is due in the background.
func (p *Provider) Refresh(ctx context.Context) error {
	if err := p.refreshing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.refreshing.Release(1)
	sequence, began := p.sequence.Add(1), time.Now()
	var listed []Group
	err := Contain(ctx, func() (err error) {
		listed, err = p.config.List(ctx)
		return err
	})
	if err != nil {
		return err
	}
	nodes, err := p.indexNodes()
	if err != nil {
		return err
	}
	next := &listing{known: maps.Clone(p.published.Load().known)}
	var groups []*group
	for _, entry := range listed {
		g := next.known[entry.ID]
		if g == nil {
			g = newGroup(p, entry.ID)
			next.known[entry.ID] = g
		}
		g.update(entry, nodes, sequence, began)
		groups = append(groups, g)
		next.groups = append(next.groups, g.public)
	}
	maps.DeleteFunc(next.known, func(_ string, g *group) bool { return g.retire(sequence, began) })
	views := make([]*view, len(groups))
	for i, g := range groups {
		views[i] = g.view()
		g.followUp()
	}
	next.owners = newIndex(len(nodes.byKey), func(yield func(*Machine, *group) bool) {
		// A machine that has moved belongs to the group that lists it, so those come last.
		for _, departed := range []bool{true, false} {
			for i, v := range views {
				for m, own := range v.all {
					if own.departed == departed && !yield(m, groups[i]) {
						return
					}
				}
			}
		}
	})
	p.published.Store(next)
	return nil
}

// NodeGroups returns the groups of the last Refresh.
func (p *Provider) NodeGroups() []cloudprovider.NodeGroup {
	return slices.Clone(p.published.Load().groups)
}

// NodeGroup returns the group with this ID, or nil.
func (p *Provider) NodeGroup(id string) cloudprovider.NodeGroup {
	if g := p.published.Load().known[id]; g != nil && g.view().listed {
		return g.public
	}
	return nil
}

// NodeGroupForNode goes by the machines, and then by Config.GroupOf.
func (p *Provider) NodeGroupForNode(_ context.Context, node *corev1.Node) (cloudprovider.NodeGroup, error) {
	if g, m := p.locate(node); m != nil && !m.departed {
		return g.public, nil
	}
	return p.NodeGroup(cmp.Or(p.placeholderGroup(node), p.config.GroupOf(node))), nil
}

// HasInstance answers only for machines that a group has, or was seen to delete. One that merely left may live on.
func (p *Provider) HasInstance(_ context.Context, node *corev1.Node) (bool, error) {
	if _, m := p.locate(node); m != nil && (m.stays() || m.State == cloudprovider.InstanceDeleting) {
		return m.stays(), nil
	}
	return false, cloudprovider.ErrNotImplemented
}

func (p *Provider) locate(node *corev1.Node) (*group, *member) {
	current, key := p.published.Load(), p.config.KeyOf(node)
	g := current.owners.find(key, node)
	if g == nil {
		g = current.known[p.config.GroupOf(node)]
	}
	if g == nil || !g.view().listed {
		return nil, nil
	}
	return g, g.view().members.find(key, node)
}

// Status returns what is known of a group. Config.List may call it.
func (p *Provider) Status(id string) Status {
	if g := p.published.Load().known[id]; g != nil {
		return g.status()
	}
	return Status{Changing: true}
}

// Exclusive reads a group afresh and calls change while no other write to it runs. It is for a provider's own upkeep.
func (p *Provider) Exclusive(ctx context.Context, id string, change func(now State) error) error {
	g := p.published.Load().known[id]
	if g == nil {
		return fmt.Errorf("there is no group %s", id)
	}
	return g.write(ctx, func(w *write) error { return change(w.view().State) })
}

// Warn logs each lasting problem once, for as long as it is repeated every few minutes. It skips nil, and whatever an ended
// context may have caused. The group may be empty.
func (p *Provider) Warn(ctx context.Context, message, group string, problems ...error) {
	for _, problem := range problems {
		if problem == nil || ctx.Err() != nil {
			continue
		}
		warning := [...]string{message, group, problem.Error()}
		if _, known := p.warned.Get(warning); !known {
			klog.FromContext(ctx).Error(problem, message, "group", group)
		}
		p.warned.Set(warning, nil, memory)
	}
}
