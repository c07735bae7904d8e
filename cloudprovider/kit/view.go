package kit

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

var errUnread = errors.New("the group has not been read yet")

// view is a group with its journal laid over it. It is immutable, so its target and its instances always agree.
type view struct {
	State
	name   string
	driver Driver
	listed bool
	err    error

	nodes nodeIndex
	// listing has the departed machines, and then those of State.
	listing []member
	members index[*member]
	// staying counts the machines that fill the target, and placeholders stand for the rest of it.
	staying      int
	placeholders []cloudprovider.Instance
	// unfilled counts the units of the cloud's size that may have no machine, not even a booting one.
	unfilled int
	// unconfirmed counts the units of the target that the cloud has not accepted.
	unconfirmed int
}

type member struct {
	*Machine
	departed bool
}

// stays is false of a machine that is not in the group, or is on its way out.
func (m *member) stays() bool {
	return m != nil && !m.departed && m.State != cloudprovider.InstanceDeleting
}

func (v *view) isLeaving(m Machine) bool { return !v.members.byKey[m.Key].stays() }

func (v *view) all(yield func(*Machine, *member) bool) {
	for i := range v.listing {
		if !yield(v.listing[i].Machine, &v.listing[i]) {
			return
		}
	}
}

func (g *group) view() *view {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.viewLocked()
}

func (g *group) viewLocked() *view {
	if g.cached != nil {
		return g.cached
	}
	v := &view{
		name: cmp.Or(g.listing.Name, g.id), driver: g.listing.Driver, listed: g.listed, err: g.listing.Err,
		nodes: g.nodes, listing: make([]member, 0, len(g.departed)+len(g.machines)),
	}
	if g.state == nil {
		v.err = cmp.Or(v.err, errUnread)
	} else {
		v.State = *g.state
	}
	for _, gone := range g.departed {
		v.listing = append(v.listing, member{Machine: new(g.nodes.pair(gone.Machine)), departed: true})
	}
	v.Machines = g.overlayMachines()
	for i, m := range v.Machines {
		v.listing = append(v.listing, member{Machine: &v.Machines[i]})
		if m.State != cloudprovider.InstanceDeleting {
			v.staying++
		}
	}
	v.members = newIndex(len(v.listing), v.all)
	if _, counted := v.driver.(Counted); counted {
		g.addUnsentOrders(v)
	} else {
		g.addShortfall(v)
	}
	if v.CannotGrow != nil {
		v.Max = min(v.Max, v.Target)
		v.Min = min(v.Min, v.Max)
	}
	g.cached = v
	return v
}

// overlayMachines returns the machines in order of their keys.
func (g *group) overlayMachines() []Machine {
	machines := g.machines
	if len(g.journal.entries) > 0 {
		machines = maps.Clone(machines)
	}
	for _, e := range g.journal.entries {
		m, listed := machines[e.machine.Key]
		switch {
		case e.kind != order || e.machine.Key == "":
		case listed && e.phase == failed:
			m.Failure = e.failure
			machines[m.Key] = m
		case !listed && e.phase != failed:
			m = e.machine
			m.State = cloudprovider.InstanceCreating
			machines[m.Key] = m
		}
	}
	for _, e := range g.journal.entries {
		if m, listed := machines[e.machine.Key]; listed && e.kind == deletion {
			m.State = cloudprovider.InstanceDeleting
			machines[m.Key] = m
		}
	}
	_, counted := g.listing.Driver.(Counted)
	result := make([]Machine, 0, len(machines))
	keys := slices.AppendSeq(make([]string, 0, len(machines)), maps.Keys(machines))
	slices.Sort(keys)
	for _, key := range keys {
		m := g.nodes.pair(machines[key])
		switch {
		case counted && m.Unproven && m.Node == nil:
			continue
		case m.State == cloudprovider.InstanceDeleting:
			m.Failure = nil
		case m.Failure != nil && m.Node != nil: // it may have work on it, so it must be drained like any other
			m.State = cloudprovider.InstanceRunning
			m.Failure = nil
		case m.Failure != nil:
			m.State = cloudprovider.InstanceCreating
		}
		result = append(result, m)
	}
	return result
}

func (g *group) placeholder(number int, failure *cloudprovider.Failure) cloudprovider.Instance {
	id := g.provider.placeholderID(g.id, number)
	return cloudprovider.Instance{ID: id, State: cloudprovider.InstanceCreating, Placeholder: true, Failure: failure}
}

func (g *group) addUnsentOrders(v *view) {
	for _, e := range g.journal.where(g.hasNoMachine) {
		v.placeholders = append(v.placeholders, g.placeholder(e.number, e.failure))
	}
	v.Target = v.staying + len(v.placeholders)
	v.unconfirmed = len(g.journal.where(isUnconfirmedOrder))
}

func isUnconfirmedOrder(e *entry) bool { return e.kind == order && e.phase != accepted }

// hasNoMachine is true of a Counted group's order that can be withdrawn without a call.
func (g *group) hasNoMachine(e *entry) bool {
	_, listed := g.machines[e.machine.Key]
	return e.kind == order && (e.phase == queued || e.phase == failed && !listed)
}

func (g *group) addShortfall(v *view) {
	v.Target = max(g.journal.size+sum(g.journal.entries), 0)
	withdrawn := g.journal.where(func(e *entry) bool { return e.kind == withdrawal && e.phase != accepted })
	v.unfilled = v.Target - sum(withdrawn) - v.staying - v.Booting
	v.unconfirmed = sum(g.journal.where(isUnconfirmedOrder))
	launching := max(min(g.listing.Launching, v.Target-v.staying), 0)
	// Where the cloud has taken a failed order back by itself, the core must still hear of it.
	if g.journal.failure != nil && v.Target == v.staying+launching && v.Target < v.Max &&
		!slices.ContainsFunc(v.Machines, func(m Machine) bool { return m.Failure != nil }) {
		v.Target++
		v.unconfirmed++
	}
	for n := range v.Target - v.staying {
		failure := g.journal.failure
		if n < launching {
			failure = nil
		} else if failure == nil && !g.failureDismissed {
			failure = g.listing.Failure
		}
		v.placeholders = append(v.placeholders, g.placeholder(n, failure))
	}
}

func (v *view) instances() []cloudprovider.Instance {
	instances := make([]cloudprovider.Instance, 0, len(v.Machines)+len(v.placeholders))
	for _, m := range v.Machines {
		instance := cloudprovider.Instance{ID: m.ProviderID, State: m.State, Failure: m.Failure}
		// Under any ID but its Node's, the core would take the machine for unregistered. So one without is left out.
		if m.Node != nil {
			instance.ID = m.Node.Spec.ProviderID
		}
		if instance.ID != "" {
			instances = append(instances, instance)
		}
	}
	return append(instances, v.placeholders...)
}
