package azure

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// conflictPause lets the kit's attempts at a write span staleTime.
const conflictPause = 2 * time.Second

// preempted is the result of an operation that a later one has replaced.
const preempted = "OperationPreempted"

// group is the kit's driver for one scale set.
type group struct {
	provider *provider
	id       string
	model    atomic.Pointer[model]
	// latest is from a listing or from Read, and read is from Read alone, as the write that follows needs it.
	latest, read atomic.Pointer[description]
	// discounted has the VMs that were being deleted when we last set the capacity, which therefore leaves them out,
	// and those that we have deleted since while an order was unfilled.
	discounted atomic.Pointer[sets.Set[string]]

	// Only the listing uses these. The VMs are listed again at expires, or after listErr at retryAt.
	expires, retryAt time.Time
	listErr          error
}

var _ kit.Sized = (*group)(nil)

func (g *group) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	return orZero(g.model.Load()).template, nil
}

func (g *group) Options(_ context.Context, defaults config.Group) (config.Group, error) {
	return orZero(g.latest.Load()).declared.options.Overlay(defaults), nil
}

func (g *group) Read(ctx context.Context) (kit.State, error) {
	d, err := g.describeAfresh(ctx)
	if err != nil {
		return kit.State{}, err
	}
	g.read.Store(d)
	return d.state, nil
}

func (g *group) describeAfresh(ctx context.Context) (*description, error) {
	set, err := g.getSet(ctx)
	if err != nil {
		return nil, err
	}
	return g.describe(ctx, set)
}

func (g *group) getSet(ctx context.Context) (scaleSet, error) {
	c := g.provider.client
	reply, err := c.sets.Get(ctx, c.resourceGroup, g.id, nil)
	return reply.VirtualMachineScaleSet, explain(err)
}

// SetSize is guarded on all sides, since Azure answers a capacity below its VMs by ending some of its own choice.
func (g *group) SetSize(ctx context.Context, change kit.Resize) (kit.Operation, error) {
	d := g.read.Load()
	switch {
	case d.badCapacity != nil:
		return nil, kit.StartAgain(conflictPause, d.badCapacity)
	case change.To < d.live: // our write could replace the deletion that makes room
		return nil, kit.StartAgain(conflictPause, errors.New("a deletion does not show yet"))
	case change.To < change.From:
		if err := d.checkWithdrawal(); err != nil {
			return nil, err
		}
	}
	options := &armcompute.VirtualMachineScaleSetsClientBeginUpdateOptions{IfMatch: d.set.Etag}
	c, capacity := g.provider.client, int64(change.To)
	update := armcompute.VirtualMachineScaleSetUpdate{SKU: &armcompute.SKU{Capacity: &capacity}}
	poller, err := c.sets.BeginUpdate(sendOnce(ctx), c.resourceGroup, g.id, update, options)
	if answerIn(err).status == http.StatusPreconditionFailed {
		// Something on the way may have repeated the request, which then fails on its own first copy.
		if set, getErr := g.getSet(ctx); getErr == nil && orZero(orZero(set.SKU).Capacity) == capacity && change.To != d.capacity {
			return nil, nil
		}
		return nil, kit.StartAgain(conflictPause, explain(err))
	}
	if !isRefusal(err) {
		g.discounted.Store(&d.deleting)
	}
	if err != nil {
		return nil, writeError(err)
	}
	return follow(poller, func(context.Context) kit.Operation { return nil }), nil
}

// checkWithdrawal passes only if no VM stands behind the units that the scale set lacks, and none can come.
func (d *description) checkWithdrawal() error {
	const risk = "a lower capacity could make Azure end a VM of its choice, since "
	restoresSpot := orZero(orZero(orZero(d.set.Properties).SpotRestorePolicy).Enabled)
	switch state := provisioningState(d.set); {
	case state != "succeeded" && state != "failed":
		return kit.Refused(errors.New(risk + "an operation on the scale set is still running"))
	case restoresSpot && d.live > 0:
		return kit.Refused(errors.New(risk + "its Spot restore policy may add one at any time"))
	case d.set.Etag == nil:
		return kit.Refused(errors.New(risk + "the scale set has no ETag to make the write conditional"))
	case d.readAt.Sub(d.steadySince) < staleTime:
		return kit.StartAgain(time.Until(d.steadySince.Add(staleTime)), errors.New(risk+"its list of VMs may be behind"))
	}
	return nil
}

func (g *group) DeleteMachines(ctx context.Context, request kit.Deletion) (kit.Operation, error) {
	// An unfilled order would pass for a capacity that has yet to drop, and the next increase would then lower the capacity.
	if !g.provider.Status(g.id).ShortSince.IsZero() {
		discounted := orZero(g.discounted.Load()).Clone()
		for _, m := range request.Machines {
			discounted.Insert(m.Key)
		}
		g.discounted.Store(&discounted)
	}
	poller, err := g.beginDeletion(ctx, request.Machines)
	switch answer := answerIn(err); {
	case answer.status == http.StatusNotFound, answer.Code == "InvalidParameter" && strings.EqualFold(answer.Target, "instanceIds"),
		answer.status == http.StatusConflict && answer.Code != "OperationNotAllowed": // a VM has gone, or another write is in the way
		return nil, kit.StartAgain(conflictPause, answer)
	case err != nil:
		return nil, writeError(err)
	}
	return follow(poller, func(ctx context.Context) kit.Operation {
		again, err := g.beginDeletion(ctx, request.Machines)
		if err != nil { // the first may have deleted them after all, which the list will show
			return nil
		}
		return follow(again, func(context.Context) kit.Operation { return nil })
	}), nil
}

type deletionPoller = runtime.Poller[armcompute.VirtualMachineScaleSetsClientDeleteInstancesResponse]

func (g *group) beginDeletion(ctx context.Context, machines []kit.Machine) (*deletionPoller, error) {
	var ids armcompute.VirtualMachineScaleSetVMInstanceRequiredIDs
	for _, m := range machines {
		ids.InstanceIDs = append(ids.InstanceIDs, &m.Handle)
	}
	c := g.provider.client
	if g.provider.settings.forceDelete {
		force := &armcompute.VirtualMachineScaleSetsClientBeginDeleteInstancesOptions{ForceDeletion: new(true)}
		poller, err := c.sets.BeginDeleteInstances(sendOnce(ctx), c.resourceGroup, g.id, ids, force)
		// Dedicated hosts and isolated sizes allow no force.
		if answerIn(err).Code != "OperationNotAllowed" || isThrottling(err) {
			return poller, err
		}
	}
	return c.sets.BeginDeleteInstances(sendOnce(ctx), c.resourceGroup, g.id, ids, nil)
}

// follow polls an operation. If that is preempted, it goes on with what replace returns, if anything.
func follow[T any](poller *runtime.Poller[T], replace func(context.Context) kit.Operation) kit.Operation {
	var due time.Time
	var replacement kit.Operation
	return func(ctx context.Context) (bool, error) {
		if replacement != nil {
			return replacement(ctx)
		} else if time.Now().Before(due) {
			return false, nil
		}
		reply, err := poller.Poll(ctx)
		if err != nil {
			return false, explain(err)
		} else if !poller.Done() {
			due = time.Now().Add(min(retryAfter(reply), time.Minute))
			return false, nil
		}
		// After a success the SDK reads the scale set, and an error from that is not the operation's.
		_, err = poller.Result(ctx)
		if failed, answered := errors.AsType[*azcore.ResponseError](err); !answered || failed.RawResponse != reply {
			return true, nil
		} else if failed.ErrorCode != preempted {
			return true, answerIn(err).failure()
		}
		replacement = replace(ctx)
		return replacement == nil, nil
	}
}
