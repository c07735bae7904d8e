package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

var errMissing = errors.New("the managed instance group does not exist")

// group is the kit's driver for one MIG.
type group struct {
	provider *provider
	ref      migRef
	bounds   kit.NodeSpec
	model    atomic.Pointer[model]
	// read is from Read alone, for the write that follows.
	read    atomic.Pointer[description]
	tidying atomic.Bool

	// Only refresh uses listed.
	listed *description
}

var _ kit.Sized = (*group)(nil)

func (g *group) settings() settings { return orZero(g.model.Load()).settings }

func (g *group) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	return orZero(g.model.Load()).template, nil
}

func (g *group) Options(_ context.Context, defaults config.Group) (config.Group, error) {
	m := orZero(g.model.Load())
	defaults.ZeroOrMax = defaults.ZeroOrMax || m.bulk
	return m.settings.options.Overlay(defaults), nil
}

// CheckRemoval keeps the nodes while an option is malformed. Failed instances can still go.
func (g *group) CheckRemoval(_ kit.State, going []kit.Machine) error {
	if slices.ContainsFunc(going, func(m kit.Machine) bool { return m.Node != nil }) {
		return g.settings().options.Err
	}
	return nil
}

// refresh fills in the group's entry of a listing. The MIG is nil if the zone's list lacks it, or has failed.
func (g *group) refresh(ctx context.Context, mig *compute.InstanceGroupManager, listErr error, entry *kit.Group) (err error) {
	p := g.provider
	if isDenied(listErr) { // a role may be limited to single groups
		if mig, err = p.client.getMIG(ctx, g.ref); err != nil {
			return err
		}
	} else if listErr != nil {
		return listErr
	}
	if mig == nil {
		p.Warn(ctx, "A group of --nodes cannot grow", entry.ID, errMissing)
		g.listed = nil
		g.model.Store(nil)
		entry.State = &kit.State{Min: g.bounds.Min, Max: g.bounds.Max, CannotGrow: errMissing}
		return nil
	}
	if orZero(mig.Status).Autoscaler != "" {
		p.Warn(ctx, "A managed instance group has a second writer", entry.ID, errors.New("delete its Compute Engine autoscaler"))
	}
	d := g.listed
	if d == nil || time.Since(d.readAt) >= p.flags.listingGap && (!d.holds(mig) || p.Status(entry.ID).Changing) {
		if d, err = g.describe(ctx, mig); err != nil {
			return err
		}
		g.listed = d
		entry.State = &d.state
		g.deleteEndedRequests(d.requests.ended)
	}
	entry.Failure = d.requests.failure()
	entry.Launching = d.state.Target - len(d.requests.failed) - len(kit.Staying(d.state.Machines))
	return nil
}

func (g *group) Read(ctx context.Context) (kit.State, error) {
	mig, err := g.provider.client.getMIG(ctx, g.ref)
	if hasStatus(err, http.StatusNotFound) {
		return kit.State{}, errMissing
	} else if err != nil {
		return kit.State{}, err
	}
	d, err := g.describe(ctx, mig)
	if err != nil {
		return kit.State{}, err
	}
	g.read.Store(d)
	return d.state, nil
}

// step is one request of a write.
type step struct {
	resource, verb string
	send           request
}

// send takes the steps in turn. Nearly every write has only one.
func (g *group) send(ctx context.Context, steps ...step) (kit.Operation, error) {
	var running []kit.Operation
	for i, s := range steps {
		operation, err := g.provider.client.write(ctx, g.ref.zoneRef, s.resource, s.verb, s.send)
		switch {
		case err != nil && i > 0:
			return nil, fmt.Errorf("%w, since only a part was accepted: %w", cloudprovider.ErrUnknownOutcome, err)
		case err != nil:
			return nil, err
		case operation != nil:
			running = append(running, operation)
		}
	}
	if len(running) == 0 {
		return nil, nil
	}
	return func(ctx context.Context) (bool, error) {
		var failure error
		for _, operation := range running {
			done, err := operation(ctx)
			if !done {
				return false, err
			}
			failure = cmp.Or(failure, err)
		}
		return true, failure
	}, nil
}

func (g *group) SetSize(ctx context.Context, change kit.Resize) (kit.Operation, error) {
	d, delta := g.read.Load(), change.To-change.From
	switch {
	case isBulk(d.mig) && min(change.From, change.To) > 0:
		return nil, kit.Refused(errors.New("a group in bulk mode grows only from zero, and gives up an order only as a whole"))
	case isBulk(d.mig): // one side is zero, so the MIG has no victim to choose
		return g.send(ctx, step{migResource, "resize", func(ctx context.Context, id string) (*compute.Operation, error) {
			migs := g.provider.client.InstanceGroupManagers
			return migs.Resize(g.ref.project, g.ref.zone, g.ref.name, int64(change.To)).RequestId(id).Context(ctx).Do()
		}})
	case delta > 0 && g.settings().resizeRequests:
		return g.send(ctx, g.requestInsertion(delta))
	case delta > 0:
		return g.send(ctx, g.creations(d, delta)...)
	case len(d.requests.active)+len(d.requests.failed) > 0:
		return g.withdrawRequests(ctx, d.requests, -delta)
	case len(d.unborn) < -delta:
		return nil, kit.Refused(fmt.Errorf("only %d instances lack a VM, and in a resize the group picks the victims", len(d.unborn)))
	}
	return g.send(ctx, g.deletions(d.unborn[len(d.unborn)+delta:])...)
}

func (g *group) DeleteMachines(ctx context.Context, request kit.Deletion) (kit.Operation, error) {
	return g.send(ctx, g.deletions(request.Machines)...)
}

// creations add to whatever size the MIG has, so they cannot undo another writer's change.
func (g *group) creations(d *description, n int) (steps []step) {
	base, _, _ := strings.Cut(d.mig.BaseInstanceName, "-#") // the rest is a pattern for numbers
	taken := d.names.Clone()
	var instances []*compute.PerInstanceConfig
	for len(instances) < n {
		if name := base + "-" + rand.String(4); !taken.Has(name) {
			taken.Insert(name)
			instances = append(instances, &compute.PerInstanceConfig{Name: name})
		}
	}
	for batch := range slices.Chunk(instances, batchSize) {
		body := &compute.InstanceGroupManagersCreateInstancesRequest{Instances: batch}
		steps = append(steps, step{migResource, "create_instances", func(ctx context.Context, id string) (*compute.Operation, error) {
			migs := g.provider.client.InstanceGroupManagers
			return migs.CreateInstances(g.ref.project, g.ref.zone, g.ref.name, body).RequestId(id).Context(ctx).Do()
		}})
	}
	return steps
}

// deletions go by name only for instances that have no URL yet. One request cannot have both forms.
func (g *group) deletions(machines []kit.Machine) (steps []step) {
	var urls, names []string
	for _, m := range machines {
		if m.Handle != "" {
			urls = append(urls, m.Handle)
		} else {
			names = append(names, m.NodeName)
		}
	}
	for _, batch := range slices.AppendSeq(slices.Collect(slices.Chunk(urls, batchSize)), slices.Chunk(names, batchSize)) {
		body := &compute.InstanceGroupManagersDeleteInstancesRequest{Instances: batch, SkipInstancesOnValidationError: true}
		steps = append(steps, step{migResource, "delete_instances", func(ctx context.Context, id string) (*compute.Operation, error) {
			migs := g.provider.client.InstanceGroupManagers
			return migs.DeleteInstances(g.ref.project, g.ref.zone, g.ref.name, body).RequestId(id).Context(ctx).Do()
		}})
	}
	return steps
}
