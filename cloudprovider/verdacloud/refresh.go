package verdacloud

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/api"
)

const (
	// idleListInterval applies while nothing is being created or deleted.
	idleListInterval = time.Minute
	// listTimeout lets a refresh sit out one window of the rate limit.
	listTimeout = 75 * time.Second
)

// inventory is the project as of one list. It is immutable once it is published.
type inventory struct {
	at time.Time
	// vms is by id, and keeps those that are gone for a while, so that a stale list cannot bring one back.
	vms, byHostname map[string]*vm
	// inherited has the hostnames that an earlier process ordered and no list has shown, with when it did.
	inherited map[string]time.Time
}

// phase is what a VM's status means to us.
type phase int

const (
	creating phase = iota
	running
	deleting
	gone
)

type vm struct {
	api.Instance
	address
	// group is nil for a VM that is no member.
	group   *group
	phase   phase
	failure *cloudprovider.Failure
	// leftAt is when a list last showed the VM on its way out.
	leftAt time.Time
}

func (v *vm) exists() bool { return v != nil && v.phase < deleting }

// observe keeps the phase for a status that it does not know.
func (v vm) observe(instance api.Instance) *vm {
	next := vm{Instance: instance, address: address{strings.ToLower(instance.Location), strings.ToLower(instance.Hostname)}, phase: v.phase}
	switch status := strings.ToLower(instance.Status); status {
	case "new", "ordered", "provisioning", "validating", "pending":
		next.phase = creating
	case "running", "offline": // an offline VM is still billed
		next.phase = running
	case "no_capacity", "error", "installation_failed":
		next.failure = &cloudprovider.Failure{Class: cloudprovider.OtherFailure, Code: status,
			Message: "a VM in " + instance.Location + " has the status " + status}
		if status == noCapacityCode {
			next.failure.Class = cloudprovider.OutOfResources
		}
	case "deleting":
		next.phase = deleting
	case "discontinued", "notfound":
		next.phase = gone
	default:
		next.failure = v.failure
	}
	if next.phase < v.phase && time.Since(v.leftAt) < listLag {
		return &v
	} else if next.phase >= deleting {
		next.leftAt = time.Now()
	}
	return &next
}

func (p *provider) list(ctx context.Context) (groups []kit.Group, err error) {
	p.refreshCatalogue(ctx)
	changing := slices.ContainsFunc(p.groups, func(g *group) bool { return p.Status(g.Name).Changing })
	due := time.Since(p.latest.Load().at) >= idleListInterval || changing && p.extraLists.Allow()
	if due {
		if err := p.takeInventory(ctx); err != nil {
			return nil, fmt.Errorf("listing VMs: %w", err)
		}
	}
	for _, g := range p.groups {
		entry := kit.Group{ID: g.Name, Driver: g}
		if due {
			entry.State = &kit.State{Min: g.Min, Max: g.Max, Machines: g.machines()}
		}
		groups = append(groups, entry)
	}
	p.startCleanUp()
	return groups, nil
}

func (p *provider) takeInventory(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	last := p.latest.Load()
	next := &inventory{at: time.Now(), vms: map[string]*vm{}, byHostname: map[string]*vm{}, inherited: maps.Clone(last.inherited)}
	if last.vms == nil {
		scripts, err := p.client.Scripts(ctx)
		if err != nil {
			return err
		}
		next.inherited = p.ordersOf(scripts)
	}
	instances, err := p.client.Instances(ctx)
	if err != nil {
		return err
	}
	for _, instance := range instances {
		next.vms[instance.ID] = ptr.Deref(last.vms[instance.ID], vm{}).observe(instance)
	}
	p.keepMissing(ctx, last, next)
	if err := p.assignGroups(ctx, next.vms); err != nil {
		return err
	}
	for id, v := range next.vms {
		// Of two VMs with one hostname, the one that stays is the Node's.
		other := next.byHostname[v.hostname]
		if other == nil || !other.exists() && v.phase < other.phase || v.exists() && v.group != nil {
			next.byHostname[v.hostname] = v
		}
		if was := last.vms[id]; v.group != nil && (was == nil || was.group == nil || was.Status != v.Status) {
			p.cleanUpAt.Store(nil)
		}
	}
	maps.DeleteFunc(next.inherited, func(hostname string, at time.Time) bool {
		return next.byHostname[hostname] != nil || time.Since(at) > listLag
	})
	p.latest.Store(next)
	return nil
}

// keepMissing asks for each member that has vanished from the list. Without an answer it stays as it was.
func (p *provider) keepMissing(ctx context.Context, last, next *inventory) {
	var missing []*vm
	for id, v := range last.vms {
		if next.vms[id] == nil && v.group != nil && (v.phase != gone || time.Since(v.leftAt) < listLag) {
			next.vms[id] = new(*v)
			missing = append(missing, next.vms[id])
		}
	}
	missing = slices.DeleteFunc(missing, func(v *vm) bool { return v.phase == gone })
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	errs := kit.Each(ctx, len(missing), concurrency, func(i int) error {
		v := missing[i]
		instance, err := p.client.Instance(step, v.ID)
		if errors.Is(err, api.ErrGone) {
			instance = v.Instance
			instance.Status = "notfound"
		} else if err != nil {
			return err
		}
		*v = *v.observe(instance)
		return nil
	})
	p.Warn(ctx, "A VM that is missing from the list counts until Verda confirms that it is gone", "", errs...)
}

func (g *group) machines() (machines []kit.Machine) {
	latest := g.provider.latest.Load()
	for _, v := range latest.byHostname {
		if v.group != g || v.phase == gone {
			continue
		}
		m := g.provider.machineAt(v.address)
		m.Handle = v.ID
		m.Unproven = !g.provider.hasOurTags(v.Tags)
		switch v.phase {
		case creating: // one that has run must be drained like any other node, whatever its status
			m.State = cloudprovider.InstanceCreating
			m.Failure = v.failure
		case deleting:
			m.State = cloudprovider.InstanceDeleting
		}
		machines = append(machines, m)
	}
	for hostname := range latest.inherited {
		if owner, at := g.provider.groupNamed(hostname); owner == g {
			m := g.provider.machineAt(at)
			m.State = cloudprovider.InstanceCreating
			machines = append(machines, m)
		}
	}
	return machines
}
