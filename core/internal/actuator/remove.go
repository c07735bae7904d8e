package actuator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/core/metrics"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

const taintsAtOnce = 5

// job is one node's removal. It reads nothing of the snapshot, which belongs to the loop.
type job struct {
	*scaledown.Unneeded
	hardware  metrics.Hardware
	taintedAt time.Time
	// review is the last look at the node's pods, taken at reviewedAt.
	review     drain.Review
	reviewedAt time.Time

	mu sync.Mutex
	// evicted are the workload pods that the removal has cost, the last of them at evictedAt.
	evicted   []*corev1.Pod
	evictedAt time.Time
}

// remove taints the nodes, and drains and deletes them in the background until ctx ends. It returns how many it has
// started on. A node that cannot be tainted is an error, and does not hold the others back.
func (a *Live) remove(ctx context.Context, nodes []*scaledown.Unneeded) (started int, err error) {
	jobs, planned := make([]*job, len(nodes)), map[*observed.Group]int{}
	for i, node := range nodes {
		jobs[i] = &job{Unneeded: node, hardware: a.hardwareOf(node.Group)}
		planned[node.Group]++
		moving := sets.New[types.UID]()
		for _, pod := range node.Pods {
			// A replacement finds no room for a pod that nothing will create again.
			if !node.Purpose.Replacement || podkind.ControllerUID(pod) != "" {
				moving.Insert(pod.UID)
			}
		}
		a.update(node.Node, func(r *removal) { *r = removal{phase: draining, moving: moving} })
	}
	jobs, err = a.each(ctx, jobs, taintsAtOnce, func(j *job) error {
		if err := a.taint(ctx, j.Node.Node); err != nil {
			return fmt.Errorf("tainting node %s: %w", j.Name, err)
		}
		j.taintedAt = time.Now()
		a.announce(ctx, j)
		return nil
	})

	together := map[*observed.Group][]*job{}
	for _, j := range jobs {
		if j.Group.TaintSignalled() || j.Group.Options.ZeroOrMax {
			together[j.Group] = append(together[j.Group], j)
		} else {
			a.drains.Go(func() { a.finish(ctx, &batch{group: j.Group, jobs: []*job{j}}) })
		}
	}
	for group, jobs := range together {
		a.drains.Go(func() { a.finish(ctx, &batch{group: group, jobs: jobs, planned: planned[group]}) })
	}
	return len(jobs), err
}

// each runs a step on all jobs, rolls back those for which it fails, and returns the others.
func (a *Live) each(ctx context.Context, jobs []*job, atOnce int, step func(*job) error) ([]*job, error) {
	var workers errgroup.Group
	workers.SetLimit(atOnce)
	errs := make([]error, len(jobs))
	for i, j := range jobs {
		workers.Go(func() error {
			errs[i] = a.Guard.Do(contain.Node(j.Name), func() error { return step(j) })
			if errs[i] != nil {
				a.rollBack(ctx, j, errs[i])
			}
			return nil
		})
	}
	_ = workers.Wait() // the errors are in errs
	var passed []*job
	for i, j := range jobs {
		if errs[i] == nil {
			passed = append(passed, j)
		}
	}
	// A node that has gone by itself, as a spot node does, is what its removal was for.
	return passed, errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, errNodeGone) })...)
}

func (a *Live) announce(ctx context.Context, j *job) {
	a.Recorder.Event(j.Node.Node, corev1.EventTypeNormal, "ScaleDown", "marked the node as toBeDeleted/unschedulable")
	if j.Empty() {
		a.Recorder.Note(ctx, "ScaleDownEmpty", "Scale-down: removing empty node %q", j.Name)
		return
	}
	var pods []string
	for _, pod := range j.Pods {
		pods = append(pods, pod.Name)
	}
	a.Recorder.Note(ctx, "ScaleDown", "Scale-down: removing node %s, utilization: %v, pods to reschedule: %s",
		j.Name, j.Utilization, strings.Join(pods, ","))
}

// batch is nodes of one group that are deleted in one call.
type batch struct {
	group *observed.Group
	// jobs shrinks as they fail. An atomic group needs all that were planned.
	jobs    []*job
	planned int
}

// step reports each failure by its roll-back.
func (a *Live) step(ctx context.Context, b *batch, do func(*job) error) {
	b.jobs, _ = a.each(ctx, b.jobs, -1, do)
	if b.group.Options.ZeroOrMax && len(b.jobs) < b.planned {
		a.fail(ctx, b, errors.New("another node of its atomic group stays"))
	}
}

func (a *Live) fail(ctx context.Context, b *batch, cause error) {
	b.jobs, _ = a.each(ctx, b.jobs, -1, func(*job) error { return cause })
}

func (a *Live) finish(ctx context.Context, b *batch) {
	a.step(ctx, b, func(j *job) error { return a.prepare(ctx, j) })
	var drained atomic.Int64
	a.step(ctx, b, func(j *job) error {
		err := a.empty(ctx, j)
		if err == nil && b.group.Options.ZeroOrMax {
			drained.Add(1)
			a.metrics.PendingDeletions.Inc()
		}
		return err
	})
	a.metrics.PendingDeletions.Sub(float64(drained.Load()))
	if !b.group.Options.ZeroOrMax {
		a.gather(ctx, b)
	}
	if err := a.deleteWithRetries(ctx, b); err != nil {
		a.fail(ctx, b, err)
	}
}

// rollBack leaves what it cannot undo to the next loop or the next leader.
func (a *Live) rollBack(ctx context.Context, j *job, cause error) {
	a.Recorder.Eventf(j.Node.Node, corev1.EventTypeWarning, "ScaleDownFailed", "failed to remove the node: %v", cause)
	a.metrics.FailedRemovals.WithLabelValues(j.Group.ID()).Inc()
	a.end(j, cause)
	// A node that may still be deleted must take no pods.
	if errors.Is(cause, cloudprovider.ErrUnknownOutcome) {
		klog.FromContext(ctx).Info("The node stays tainted, since its deletion may still happen", "node", j.Name, "cause", cause)
		a.update(j.Node, func(r *removal) { *r = removal{phase: abandoned, since: time.Now(), requestedAt: time.Now()} })
		return
	}
	klog.FromContext(ctx).Info("The removal is undone", "node", j.Name, "cause", cause)
	undo, cancel := lasting(ctx)
	defer cancel()
	if _, err := a.untaint(undo, j.Node); err != nil {
		klog.FromContext(ctx).Error(err, "The deletion taint could not be lifted yet", "node", j.Name)
		a.enter(j.Node, abandoned)
	}
}
