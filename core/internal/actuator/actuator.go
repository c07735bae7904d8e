// Package actuator carries out plans. It makes the loop's writes to the cluster and the cloud, and chooses nothing.
package actuator

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/core/metrics"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

// undoTimeout bounds a write that must go on after a shutdown has begun. It fits Kubernetes' default grace period.
const undoTimeout = 20 * time.Second

// Actuator is Live, or DryRun. The loop's goroutine drives it.
type Actuator interface {
	// Observe marks the nodes whose removal has begun, and writes nothing. It must precede the reading of targets:
	// a deletion that ends in between then counts once too often against a minimum, rather than not at all.
	Observe(ctx context.Context, cluster *observed.Cluster) scaledown.Underway
	// Act carries a plan out. Removals that it begins go on in the background until ctx ends.
	Act(ctx context.Context, cluster *observed.Cluster, plan *iteration.Plan) iteration.Result
	// Wait returns once every removal has been finished or undone. End their context first.
	Wait()
	// Unsteer lifts the steering taints at shutdown, for a limited time after ctx has ended.
	Unsteer(ctx context.Context)
}

// Save stores what the loop has learned and what the next leader must know.
type Save func(context.Context, *observed.Cluster)

// Live changes the cluster and the cloud. It drains nodes on goroutines of its own.
type Live struct {
	*cacontext.AutoscalingContext
	metrics *metrics.Metrics
	rules   *drain.Rules
	save    Save
	drains  sync.WaitGroup
	// steeredAt has the recent tries to change steering taints, by node. Only the loop touches it.
	steeredAt map[types.UID]time.Time

	mu sync.Mutex
	// removals has each node that carries the deletion taint, or has just lost it.
	removals    map[types.UID]*removal
	groups      map[string]*groupDeletions
	taintDelays []taintDelay
	// ended is handed to the next loop.
	ended map[string]error
}

// groupDeletions is the state of one group's calls to DeleteNodes.
type groupDeletions struct {
	// turn is held from the last look for pods until the provider has answered.
	turn *semaphore.Weighted
	// gathered are drained nodes that wait for others.
	gathered             []*job
	deletedAt, refusedAt time.Time
}

// NewLive returns an actuator with nothing under way.
func NewLive(autoscaling *cacontext.AutoscalingContext, m *metrics.Metrics, rules *drain.Rules, save Save) *Live {
	return &Live{
		AutoscalingContext: autoscaling, metrics: m, rules: rules, save: save,
		removals: map[types.UID]*removal{}, groups: map[string]*groupDeletions{}, ended: map[string]error{},
		steeredAt: map[types.UID]time.Time{},
	}
}

// Act implements Actuator. What frees room comes first, then what pods wait for, then what saves money.
func (a *Live) Act(ctx context.Context, cluster *observed.Cluster, plan *iteration.Plan) iteration.Result {
	result := iteration.Result{Refused: map[string]error{}, Targets: map[string]int{}, Uncorrected: map[string]iteration.CorrectionErrors{}}
	a.untaintOrphans(ctx, plan.Untaint)
	a.save(ctx, cluster)
	for _, correction := range plan.Corrections {
		id := correction.Group.ID()
		result.Targets[id], result.Uncorrected[id] = a.correct(ctx, correction)
	}
	a.order(ctx, plan.ScaleUp.Orders, &result)
	for _, change := range plan.Batch.Changes {
		if !slices.ContainsFunc(change.AfterOrders, func(id string) bool { return !slices.Contains(result.Grown, id) }) {
			applied := change.Apply(ctx)
			result.Answered = result.Answered || applied && change.Answer != ""
		}
	}
	a.replace(ctx, plan.Replacement, &result)
	if plan.Halt == "" && a.Options.ScaleDown.Enabled {
		result.Tried = plan.ScaleDown.Removals
		result.Started, result.Err = a.scaleDown(ctx, plan.ScaleDown, cluster.Now)
	} else {
		a.softTaint(ctx, plan.ScaleDown)
	}
	return result
}

func (a *Live) scaleDown(ctx context.Context, plan scaledown.Plan, now time.Time) (started int, err error) {
	if !plan.CoolingDown {
		a.metrics.Activity("scaleDown", now)
		defer a.metrics.Time("scaleDown")()
	}
	stop := a.metrics.Time("scaleDown:nodeDeletion")
	started, err = a.remove(ctx, plan.Removals)
	stop()
	defer a.metrics.Time("scaleDown:softTaintUnneeded")()
	a.softTaint(ctx, plan)
	return started, err
}

// Wait implements Actuator.
func (a *Live) Wait() { a.drains.Wait() }

// write makes a call that changes a group. None starts after a shutdown has begun, and one under way may end, or the
// next leader could repeat it. After a panic, the change may have been made.
func (a *Live) write(ctx context.Context, group *observed.Group, call func(context.Context) error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := lasting(ctx)
	defer cancel()
	defer a.Guard.Recover(contain.Group(group.Name()), func() {
		err = fmt.Errorf("%w: %w", contain.ErrPanic, cloudprovider.ErrUnknownOutcome)
	})
	return call(ctx)
}

// lasting returns a context that outlives a shutdown by long enough to finish or undo a write.
func lasting(ctx context.Context) (context.Context, context.CancelFunc) {
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if sleep(detached, undoTimeout) == nil {
			cancel()
		}
	})
	return detached, func() { stop(); cancel() }
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *Live) hardwareOf(group *observed.Group) metrics.Hardware {
	template, ok := a.TemplateNodeInfoRegistry.GetNodeInfo(group.ID())
	if !ok {
		return metrics.Hardware{}
	}
	return metrics.HardwareOf(template.Node, template.Devices, a.CloudProvider.GPULabel(), a.Options.GPUDrivers)
}
