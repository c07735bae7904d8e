package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	nodeutil "k8s.io/kubernetes/pkg/util/node"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// parallelLists is how many scale sets have their VMs listed at a time.
const parallelLists = 8

var errMissing = errors.New("the resource group has no such scale set")

// list reads the scale sets in one call, of which Azure allows far more than it does reads of a single set.
func (p *provider) list(ctx context.Context) ([]kit.Group, error) {
	if time.Since(p.listedAt) < p.settings.setsLifetime && !slices.ContainsFunc(p.sortedGroups(), (*group).isDue) {
		return p.unchanged(), ctx.Err()
	}
	began := time.Now()
	p.firstListedAt = cmp.Or(p.firstListedAt, began)
	sets, err := collect(ctx, p.client.sets.NewListPager(p.client.resourceGroup, nil),
		func(page armcompute.VirtualMachineScaleSetsClientListResponse) []*scaleSet {
			return page.Value
		})
	if isThrottling(err) && p.groups != nil {
		p.Warn(ctx, "The scale sets are taken to be as they were", "", errThrottled)
		return p.unchanged(), nil
	} else if err != nil {
		return nil, fmt.Errorf("listing the scale sets of resource group %s: %w", p.client.resourceGroup, err)
	}
	found := p.selectGroups(ctx, sets)
	groups, listing := p.sortedGroups(), p.unchanged()
	refresh := func(i int) error { return groups[i].refresh(ctx, found[groups[i]], &listing[i]) }
	for i, err := range kit.Each(ctx, len(groups), parallelLists, refresh) {
		listing[i].Err = err
	}
	if ctx.Err() != nil {
		p.listedAt = time.Time{}
		for _, g := range groups { // the kit has seen none of what was read
			g.expires = time.Time{}
			g.retryAt = time.Time{}
		}
		return nil, ctx.Err()
	}
	p.listedAt = began
	p.modelGroups(ctx, groups)
	return listing, nil
}

func (p *provider) sortedGroups() []*group {
	return slices.SortedFunc(maps.Values(p.groups), func(a, b *group) int { return strings.Compare(a.id, b.id) })
}

func (p *provider) unchanged() (listing []kit.Group) {
	for _, g := range p.sortedGroups() {
		listing = append(listing, kit.Group{ID: g.id, Driver: g})
	}
	return listing
}

// selectGroups brings p.groups up to date. A group of --nodes stays even if it is missing from the result.
func (p *provider) selectGroups(ctx context.Context, sets []scaleSet) map[*group]*scaleSet {
	groups := map[string]*group{}
	add := func(id string) *group {
		key := strings.ToLower(id)
		groups[key] = cmp.Or(groups[key], p.groups[key], &group{provider: p, id: id})
		return groups[key]
	}
	for _, spec := range p.selection.named {
		add(spec.Rest)
	}
	found := map[*group]*scaleSet{}
	for _, set := range sets {
		if spec, err := p.selection.match(orZero(set.Name), set.Tags); err == nil {
			found[add(spec.Rest)] = &set
		} else if !errors.Is(err, errNotSelected) {
			p.Warn(ctx, "A scale set is left out", orZero(set.Name), err)
		}
	}
	if len(groups) == 0 {
		p.Warn(ctx, "No scale set is selected by --nodes or --node-group-auto-discovery", "", fmt.Errorf("in %s", p.client.resourceGroup))
	}
	p.groups = groups
	return found
}

// isDue is also true while a VM has no ready Node, which is the first sign that a Spot VM was evicted.
func (g *group) isDue() bool {
	status := g.provider.Status(g.id)
	return status.Changing || !time.Now().Before(g.expires) || slices.ContainsFunc(status.Machines, func(m kit.Machine) bool {
		return m.Node == nil || !nodeutil.IsNodeReady(m.Node)
	})
}

// refresh fills in the group's entry of a listing, unless its last state still holds.
func (g *group) refresh(ctx context.Context, set *scaleSet, entry *kit.Group) error {
	p, last := g.provider, g.latest.Load()
	began := time.Now()
	expires := began.Add(p.settings.machinesLifetime - rand.N(p.settings.machinesJitter+1))
	switch {
	case set == nil:
		p.Warn(ctx, "A scale set of --nodes is missing", g.id, errMissing)
		spec := p.selection.named[strings.ToLower(g.id)]
		entry.State = &kit.State{Min: spec.Min, Max: spec.Max, CannotGrow: errMissing}
		g.latest.Store(nil)
		g.expires = expires
		return nil
	case last != nil && !g.isDue() && reflect.DeepEqual(last.set, *set):
		return nil
	case began.Before(g.retryAt):
		return g.listErr
	}
	g.expires = time.Time{}
	d, err := g.describe(ctx, *set)
	// Only the last process knew whether that capacity has yet to drop, or is an order whose VMs are about to be listed.
	if err == nil && last == nil && d.deleting.Len() > 0 && d.capacity > d.live {
		kit.Pause(ctx, time.Until(p.firstListedAt.Add(staleTime))) // the next call notices an ended context
		d, err = g.describeAfresh(ctx)
	}
	if isThrottling(err) && last != nil {
		return nil
	} else if err != nil {
		// A call that hangs holds up the whole loop, so the slower the failure, the later the next attempt.
		g.retryAt = time.Now().Add(5 * time.Since(began))
		g.listErr = err
		return err
	}
	entry.State = new(d.state)
	entry.State.CannotGrow = cmp.Or(d.state.CannotGrow, d.badCapacity)
	entry.Failure = g.shortfallCause(ctx, d)
	if d.badCapacity == nil {
		g.expires = expires
	}
	return nil
}

// shortfallCause finds the failure of an order whose operation is not being followed, as after a restart or a lost reply.
func (g *group) shortfallCause(ctx context.Context, d *description) *cloudprovider.Failure {
	// Soon after an order, the failure could still be that of an earlier one.
	since := g.provider.Status(g.id).ShortSince
	if provisioningState(d.set) != "failed" || d.state.Target <= d.live || since.IsZero() || time.Since(since) < staleTime {
		return nil
	}
	c := g.provider.client
	view, _ := c.sets.GetInstanceView(ctx, c.resourceGroup, g.id, nil) // without the permission, the failure has no reason
	return instanceView{statuses: view.Statuses}.failure()
}

// modelGroups builds the templates, and repeats the lasting warnings.
func (p *provider) modelGroups(ctx context.Context, groups []*group) {
	var models []*model
	for _, g := range groups {
		d := g.latest.Load()
		if d == nil {
			g.model.Store(nil)
			continue
		}
		m, err := p.newModel(ctx, g.id, d)
		g.model.Store(m)
		if err == nil {
			models = append(models, m)
		}
		p.Warn(ctx, "A scale set has no template, and grows only on the model of its own nodes", g.id, err)
		p.Warn(ctx, "A tag is skipped", g.id, d.declared.problems...)
		p.Warn(ctx, "A scale set needs attention", g.id, d.hazards(p.Status(g.id).Machines)...)
	}
	p.models.Store(&models)
}

func (d *description) hazards(paired []kit.Machine) []error {
	hazards := []error{d.badCapacity, d.declared.options.Err}
	if len(d.set.Zones) > 1 {
		hazards = append(hazards, errors.New("it spans zones and is modelled on the lowest; zonal pods need a scale set for each"))
	}
	if orZero(orZero(d.set.Properties).Overprovision) {
		hazards = append(hazards, errors.New("overprovision is on, so spare VMs may join the cluster and vanish undrained; turn it off"))
	}
	if d.deallocated {
		hazards = append(hazards, errors.New("it has deallocated VMs, which are deleted as unregistered once they have no Node"))
	}
	for _, m := range paired {
		if m.Node != nil && m.Node.Spec.ProviderID == "" {
			hazards = append(hazards, fmt.Errorf("node %s has no provider ID; check the cloud controller", m.Node.Name))
		}
	}
	return hazards
}
