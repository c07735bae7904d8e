package oci

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// conflictPause spreads the kit's attempts at a busy pool over staleTime.
const conflictPause = 3 * time.Second

// group is the kit's driver for one pool.
type group struct {
	provider *provider
	id       string
	bounds   atomic.Pointer[bounds]
	template atomic.Pointer[cloudprovider.Template]
	// read is from Read alone, as the write that follows needs it.
	read atomic.Pointer[description]
	// leftovers are failed nodes that the pool still listed when it lacked none.
	leftovers atomic.Pointer[map[failedNode]*cloudprovider.Failure]
	// joined is set once a member has had a Node, and inherited has the members from before this process first resized the pool.
	joined    atomic.Bool
	inherited atomic.Pointer[[]string]

	// Only the listing uses these.
	latest *description
	readAt time.Time
	err    error
}

var _ kit.Sized = (*group)(nil)

// refresh reads the pool if it is due, and returns its entry of the listing.
func (g *group) refresh(ctx context.Context, b bounds) kit.Group {
	p, entry := g.provider, kit.Group{ID: g.id, Driver: g}
	status := p.Status(g.id)
	if slices.ContainsFunc(status.Machines, func(m kit.Machine) bool { return m.Node != nil }) {
		g.joined.Store(true)
	}
	if previous := g.bounds.Swap(&b); orZero(previous) != b || g.isDue(status) {
		var d *description
		d, g.err = g.describe(ctx)
		g.readAt = time.Now()
		p.Warn(ctx, "Cannot read a pool", g.id, g.err)
		if g.err == nil {
			g.latest = d
			entry.State = new(g.stateOf(d))
			entry.Failure, entry.Launching = g.explainShortfall(ctx, d, status.ShortSince)
			g.model(ctx, d)
			p.Warn(ctx, "Cannot read the addresses by which a Node without a provider ID is found", g.id, d.addressErr)
			p.Warn(ctx, "Cannot cover instances that arrived after a withdrawal", g.id, g.coverLateInstances(ctx, d, status.WithdrawnAt))
		}
	}
	entry.Name = orZero(g.latest).name
	entry.Err = g.err
	return entry
}

func (g *group) isDue(status kit.Status) bool {
	age := time.Since(g.readAt)
	if errors.Is(g.err, context.DeadlineExceeded) { // or each loop would wait for it
		return age >= retryTime
	}
	unregistered := slices.ContainsFunc(status.Machines, func(m kit.Machine) bool { return m.Node == nil })
	return age >= g.provider.interval || status.Changing || unregistered || g.err != nil ||
		g.template.Load() == nil && age >= retryTime || time.Since(status.WithdrawnAt) < coverTime
}

func (g *group) describe(ctx context.Context) (*description, error) {
	d, err := g.provider.service.describe(ctx, g.id)
	if err != nil {
		return nil, err
	}
	leftovers := maps.Clone(d.failed)
	if earlier := orZero(g.leftovers.Load()); len(kit.Staying(d.machines)) < d.size {
		maps.DeleteFunc(leftovers, func(node failedNode, _ *cloudprovider.Failure) bool { return earlier[node] == nil })
	}
	g.leftovers.Store(&leftovers)
	return d, nil
}

func (g *group) stateOf(d *description) kit.State {
	b, machines := g.bounds.Load(), slices.Clone(d.machines)
	// An instance pool names no cluster, so one that was found by its tags may be another's.
	if s := g.provider.selection; s.kind == instancePoolKind && len(s.discoveries) > 0 && !g.joined.Load() {
		inherited := g.inherited.Load()
		for i, m := range machines {
			machines[i].Unproven = m.Unproven || inherited == nil || slices.Contains(*inherited, m.Key)
		}
	}
	return kit.State{Min: b.min, Max: b.max, Target: d.size, Machines: machines, CannotGrow: d.frozen, CannotShrink: d.frozen}
}

func (g *group) Read(ctx context.Context) (kit.State, error) {
	d, err := g.describe(ctx)
	if err != nil {
		return kit.State{}, err
	}
	g.read.Store(d)
	return g.stateOf(d), nil
}

func (g *group) SetSize(ctx context.Context, change kit.Resize) (kit.Operation, error) {
	d, service := g.read.Load(), g.provider.service
	// A deletion that the size does not show yet will lower it later, so it must not be counted here too.
	size := max(change.From, d.size) + change.To - change.From
	switch {
	case change.From != d.size && (change.To < change.From || size > change.Read.Max):
		return nil, kit.StartAgain(conflictPause, errors.New("the pool does not show an earlier write yet"))
	case change.To < change.From:
		if err := g.checkWithdrawal(ctx, d); err != nil {
			return nil, kit.Refused(err)
		}
	}
	g.inherited.CompareAndSwap(nil, new(kit.Staying(d.machines)))
	err := service.setSize(ctx, d, size)
	if statusOf(err) == http.StatusPreconditionFailed {
		if now, err := service.describe(ctx, g.id); err == nil && now.size == size {
			return nil, nil
		}
	}
	return nil, classify(err)
}

func (g *group) DeleteMachines(ctx context.Context, request kit.Deletion) (kit.Operation, error) {
	d, service, instance := g.read.Load(), g.provider.service, request.Machines[0].Key
	id, err := service.deleteInstance(ctx, g.id, instance, !request.KeepSize)
	if statusOf(err) == http.StatusNotFound { // it also stands for a lack of permission, so only the next read can tell
		return nil, kit.StartAgain(conflictPause, err)
	} else if err != nil || id == nil {
		return nil, classify(err)
	}
	return func(ctx context.Context) (bool, error) {
		switch work, err := service.workRequest(ctx, *id); {
		case isDenied(err), work.status == "SUCCEEDED": // the usual policy for node pools does not cover their work requests
			return true, nil
		case work.isRunning():
			return false, err
		}
		failure := fmt.Errorf("instance %s may still be running, since work request %s did not succeed", instance, *id)
		if causes, _ := service.workErrors(ctx, d, *id); len(causes) > 0 {
			failure = fmt.Errorf("%w: %s", failure, causes[0].message)
		}
		return true, failure
	}, nil
}

// classify tells the kit whether a write with this error can still take effect.
func classify(err error) error {
	answer, answered := errors.AsType[apiError](err)
	failure := newFailure(answer.code, answer.message)
	switch {
	case answer.status == http.StatusConflict, answer.status == http.StatusPreconditionFailed:
		return kit.StartAgain(conflictPause, err)
	case failure.Class == cloudprovider.OutOfResources:
		return failure
	case answered && answer.status < http.StatusInternalServerError && answer.status != http.StatusRequestTimeout,
		utilnet.IsConnectionRefused(err):
		return kit.Refused(err)
	}
	return err
}
