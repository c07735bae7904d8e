package clusterapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// reporter logs a lasting problem of one group, unless the cause is nil.
type reporter func(message string, cause error)

// cached returns the informers' objects of each kind, in a stable order.
func (p *provider) cached(ctx context.Context) (map[string][]*object, error) {
	if err := p.discover(ctx); err != nil {
		return nil, err
	}
	kinds := map[*watch]string{}
	for kind := range p.resources {
		for _, namespace := range p.filters.namespaces() {
			kinds[p.watch(kind, namespace)] = kind
		}
	}
	all := map[string][]*object{}
	for w, kind := range kinds {
		if err := w.await(ctx); err != nil {
			return nil, err
		}
		for _, item := range w.store().List() {
			all[kind] = append(all[kind], item.(*object))
		}
		slices.SortFunc(all[kind], func(a, b *object) int {
			return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
		})
	}
	if p.api.unreachable.Load() {
		return nil, errors.New("the management cluster refuses connections")
	}
	return all, ctx.Err()
}

// watch returns the informer that covers a Cluster API kind in this namespace.
func (p *provider) watch(kind, namespace string) *watch {
	if !slices.Contains(p.filters.namespaces(), namespace) {
		namespace = metav1.NamespaceAll
	}
	return p.api.watch(watchKey{p.resources[kind], namespace}, 0)
}

func (p *provider) list(ctx context.Context) ([]kit.Group, error) {
	all, err := p.cached(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := p.nodes.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	selected := slices.DeleteFunc(slices.Concat(all[kindDeployment], all[kindPool], all[kindSet]), func(o *object) bool {
		return o.ownerID(kindDeployment) != "" || !p.filters.match(o, p.keys.clusterOf(o).Name)
	})
	annotated := slices.DeleteFunc(slices.Clone(selected), func(o *object) bool {
		return o.Annotations[p.keys.of(minSizeKey)] == "" && o.Annotations[p.keys.of(maxSizeKey)] == ""
	})
	if len(annotated) == 0 {
		p.Warn(ctx, "No group is found", "",
			fmt.Errorf("%d objects pass --node-group-auto-discovery, and none has the annotation %s", len(selected), p.keys.of(maxSizeKey)))
	}
	p.ownership.update(p.keys, annotated, slices.Concat(all[kindMachine], all[kindPool]), nodes)
	owned := byOwner(all[kindSet], all[kindMachine])
	p.index.Store(newIndex(p.keys, selected, owned, all[kindMachine], nodes))

	infrastructureCtx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var groups []kit.Group
	for _, o := range annotated {
		g := &group{provider: p, object: o, machines: p.watch(kindMachine, o.Namespace)}
		report := func(message string, cause error) { p.Warn(ctx, message, o.id(), cause) }
		state, err := g.assess(infrastructureCtx, owned[o.id()], report)
		if err != nil {
			report("The group is left out", err)
			continue
		}
		groups = append(groups, kit.Group{ID: o.id(), Name: o.Name, Driver: g, State: &state})
		g.liftOldMarks()
	}
	return groups, nil
}

// assess completes the group and returns its state. An error is the reason why the object is no group at present.
func (g *group) assess(ctx context.Context, owned dependents, report reporter) (kit.State, error) {
	p, o := g.provider, g.object
	cluster := p.keys.clusterOf(o)
	g.unproven = p.ownership.check(cluster, p.filters.names(p.keys, cluster.Name))
	if g.unproven != nil && !errors.Is(g.unproven, errUnproven) {
		return kit.State{}, g.unproven
	}
	infra, err := p.api.infrastructureOf(ctx, o)
	report("The infrastructure object cannot be read, so only annotations give the capacity", err)
	var unknown error
	g.template, unknown = declare(o, infra, p.defaultArch, report)
	state, err := g.state(o, owned)
	switch least, _ := size(o, p.keys.of(minSizeKey)); {
	case err != nil:
		return state, err
	case unknown != nil && state.Target == 0:
		return state, fmt.Errorf("it cannot scale from zero: %w", unknown)
	case unknown == nil:
		g.template.Borrowed.Labels = p.borrowLabels(state.Machines)
	case least == 0:
		report("The group keeps its last node, since it could not scale from zero", unknown)
	}
	// A paused group stays listed, since the core forgets the orders and the back-off of a group that is not.
	report("Scale-down of the group is on hold", state.CannotShrink)
	for _, machine := range owned.machines {
		problem := cmp.Or(machine.Status.FailureMessage, machine.Status.Deprecated.V1Beta1.FailureMessage)
		if problem != "" && machine.Status.NodeRef == nil && !machine.failed() {
			report("Machine "+machine.Name+" reports a problem, and has until the provision time ends", errors.New(problem))
		}
	}
	return state, nil
}
