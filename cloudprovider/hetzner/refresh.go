package hetzner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	// idleListInterval applies while nothing is being created or deleted.
	idleListInterval = time.Minute
	listTimeout      = time.Minute
	serversPerPage   = 50
	// Lists and polls may take a quarter of the project's 3,600 calls an hour, which the cloud controller and the disk driver share.
	listCallInterval = 4 * time.Second
	listBurst        = 100
	// adoptionsPerList spreads the calls that label the servers of a large cluster.
	adoptionsPerList = 10
)

// inventory is the groups' servers as of one list. It is immutable.
type inventory struct {
	at      time.Time
	pages   int
	members map[int64]member
	// gone has Hetzner's answers about unlisted servers, for as long as a Node names them. It is false for one that exists.
	gone map[int64]bool
}

type member struct {
	*hcloud.Server
	group   *group
	hasNode bool
}

func (p *provider) list(ctx context.Context) (groups []kit.Group, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	if err := p.resolveGroups(ctx); err != nil {
		return nil, err
	}
	// Groups that have nodes can shrink without the server types.
	if err := p.refreshServerTypes(ctx); err != nil {
		p.Warn(ctx, "Hetzner's server types could not be read, so no group can grow", "", hcloud.StabilizeError(err))
	}
	changing := slices.ContainsFunc(p.groups, func(g *group) bool { return p.Status(g.name).Changing })
	due := (changing || p.listErr != nil || time.Since(p.latest.Load().at) >= idleListInterval) && p.listBudget.Tokens() >= 1
	if due {
		p.listErr = p.takeInventory(ctx)
	}
	if p.listErr != nil {
		return nil, fmt.Errorf("listing servers: %w", p.listErr)
	}
	for _, g := range p.groups {
		g.warnOfServerType(ctx)
		entry := kit.Group{ID: g.name, Driver: g}
		if due {
			entry.State = &kit.State{Min: g.Min, Max: g.Max, Machines: g.machines()}
		}
		groups = append(groups, entry)
	}
	return groups, nil
}

func (p *provider) takeInventory(ctx context.Context) error {
	last, began := p.latest.Load(), time.Now()
	// The actions come first, so that the list shows what they have done.
	polls := p.pollActions(ctx)
	p.listBudget.ReserveN(began, min(polls+max(last.pages, 1), listBurst))
	servers, err := p.client.Server.AllWithOpts(ctx, hcloud.ServerListOpts{
		ListOpts: hcloud.ListOpts{LabelSelector: groupLabel, PerPage: serversPerPage}, Sort: []string{"id:asc"},
	})
	if err != nil {
		return err
	}
	nodes, err := p.nodes.List(labels.Everything())
	if err != nil {
		return err
	}
	next, leaving := &inventory{at: began, pages: 1 + len(servers)/serversPerPage}, p.leaving()
	servers, next.gone = p.askForUnlisted(ctx, servers, nodes, leaving)
	next.members = p.chooseMembers(ctx, servers, nodes)
	p.boots.observe(next.members, p.settings.creationTimeout)
	p.latest.Store(next)
	p.tend(next, leaving)
	return nil
}

// leaving returns the provider IDs of the servers that are being deleted.
func (p *provider) leaving() sets.Set[string] {
	ids := sets.New[string]()
	for _, g := range p.groups {
		for _, m := range p.Status(g.name).Machines {
			if m.State == cloudprovider.InstanceDeleting {
				ids.Insert(m.ProviderID)
			}
		}
	}
	return ids
}

// askForUnlisted adds the members that a list lacks though they exist: a deletion between two pages moves another server out of sight.
// A member stays as it was until Hetzner answers. It also finds out which Nodes have outlived their servers.
func (p *provider) askForUnlisted(
	ctx context.Context, servers []*hcloud.Server, nodes []*corev1.Node, leaving sets.Set[string],
) (all []*hcloud.Server, gone map[int64]bool) {
	last, unlisted := p.latest.Load(), sets.New[int64]()
	gone = map[int64]bool{}
	for id := range last.members {
		if !leaving.Has(providerID(id)) {
			unlisted.Insert(id)
		}
	}
	for _, node := range nodes {
		id, ok := serverIDOf(node)
		if answer, asked := last.gone[id]; asked {
			gone[id] = answer
		} else if ok && p.groupNamed(node.Labels[groupLabel]) != nil {
			unlisted.Insert(id)
		}
	}
	for _, server := range servers {
		unlisted.Delete(server.ID)
	}
	var err error
	for _, id := range sets.List(unlisted) {
		var server *hcloud.Server
		if err == nil {
			server, _, err = p.client.Server.GetByID(ctx, id)
		}
		if err == nil {
			gone[id] = server == nil
		} else {
			server = last.members[id].Server
		}
		if server != nil {
			servers = append(servers, server)
		}
	}
	return servers, gone
}

// tend starts new servers and labels adopted ones, in the background and one round at a time.
func (p *provider) tend(latest *inventory, leaving sets.Set[string]) {
	var writes, adoptions []func(context.Context) error
	for id, m := range latest.members {
		switch b := p.boots.get(id); {
		case leaving.Has(providerID(id)) || m.Status == hcloud.ServerStatusDeleting:
		case m.Status == hcloud.ServerStatusOff && b.isUnderWay():
			writes = append(writes, func(ctx context.Context) error { return p.advance(ctx, m) })
		case m.Labels[clusterLabel] == "" && len(adoptions) < adoptionsPerList:
			adoptions = append(adoptions, func(ctx context.Context) error { return m.group.adopt(ctx, id) })
		}
	}
	// Adoptions can wait for a budget that has recovered.
	if p.listBudget.Tokens() > listBurst/2 {
		p.listBudget.ReserveN(time.Now(), 2*len(adoptions))
		writes = append(writes, adoptions...)
	}
	if len(writes) == 0 || !p.tending.CompareAndSwap(false, true) {
		return
	}
	p.Go(func(ctx context.Context) {
		defer p.tending.Store(false)
		if err := errors.Join(kit.Each(ctx, len(writes), concurrency, func(i int) error { return writes[i](ctx) })...); err != nil {
			klog.FromContext(ctx).Error(err, "Changes to servers will be tried again")
		}
	})
}

func (g *group) machines() (machines []kit.Machine) {
	for id, m := range g.provider.latest.Load().members {
		if m.group != g {
			continue
		}
		machine, b := machineOf(m.Server), g.provider.boots.get(id)
		switch {
		case m.Status == hcloud.ServerStatusDeleting:
			machine.State = cloudprovider.InstanceDeleting
		case b != nil && b.failure != nil:
			machine.Failure = b.failure
		case m.Status == hcloud.ServerStatusInitializing, m.Status == hcloud.ServerStatusStarting,
			m.Status == hcloud.ServerStatusOff && b.isUnderWay():
			machine.State = cloudprovider.InstanceCreating
		}
		machines = append(machines, machine)
	}
	return machines
}
