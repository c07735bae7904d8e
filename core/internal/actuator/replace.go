package actuator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/replacement"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
)

// replace carries out one loop's steps of moves and repairs. Their orders start no cool-down of scale-down.
func (a *Live) replace(ctx context.Context, plan replacement.Plan, result *iteration.Result) {
	for _, mark := range plan.Marks {
		a.mark(ctx, mark)
	}
	for _, start := range plan.Starts {
		// The next leader must find a record of each order.
		if slices.ContainsFunc(start.Marks, func(mark replacement.Mark) bool { return !a.mark(ctx, mark) }) {
			continue
		}
		result.Begun = append(result.Begun, start)
		if order := start.Order; order.To > order.From {
			if err := a.place(ctx, order); err != nil {
				result.Refused[order.Group.ID()] = err
			} else {
				result.Targets[order.Group.ID()] = result.TargetOf(order.Group) + order.To - order.From
			}
		}
	}
	for _, node := range plan.Evictions {
		if err := a.evictAhead(ctx, node); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Pods have not left a broken node yet", "node", node.Name)
		}
	}
	for _, node := range plan.Removals {
		klog.FromContext(ctx).Info("Removing a node that has been replaced", "node", node.Name, "providerID", node.Spec.ProviderID)
	}
	_, _ = a.remove(ctx, plan.Removals) // the next loop is told how each has ended
}

func (a *Live) mark(ctx context.Context, mark replacement.Mark) (written bool) {
	err := a.editNode(ctx, mark.Node.Node, func(node *corev1.Node) (bool, error) { return mark.Apply(node, time.Now()), nil })
	if err != nil && !errors.Is(err, errNodeGone) && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "The record of a move or a repair was not updated", "node", mark.Node.Name)
	}
	return err == nil
}

// evictAhead tries a few evictions once. The next loop asks again, if the pods still have room.
func (a *Live) evictAhead(ctx context.Context, node *scaledown.Unneeded) error {
	const most = 10
	pods, err := a.podsOn(ctx, node.Name)
	if err != nil {
		return err
	}
	rules, budgets := a.rules.For(node.Purpose), drain.NewBudgets(a.Listers.PodDisruptionBudgets)
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return !containsPod(node.Pods, pod) || pod.DeletionTimestamp != nil ||
			len(rules.Review([]*corev1.Pod{pod}, budgets, time.Now()).Move) == 0
	})
	return errors.Join(a.forEachPod(pods[:min(len(pods), most)], func(pod *corev1.Pod) error {
		if err := a.evict(ctx, pod); err != nil {
			return err
		}
		a.Recorder.Event(pod, corev1.EventTypeNormal, "NodeRepair", "evicted from a broken node")
		a.metrics.Evictions.WithLabelValues("succeeded").Inc()
		return nil
	})...)
}

// evictInWaves keeps a ready replica of each workload through a replacement.
func (a *Live) evictInWaves(ctx context.Context, j *job, pods []*corev1.Pod) error {
	if !j.Purpose.Replacement || j.Purpose.WithoutRoom {
		return a.evictAndAwait(ctx, j, pods)
	}
	first, second := a.rules.Waves(pods)
	if err := a.evictAndAwait(ctx, j, first); err != nil || len(second) == 0 {
		return err
	}
	a.update(j.Node, func(r *removal) { r.waiting = true })
	if err := wait.PollUntilContextTimeout(ctx, pollInterval, j.patience(), true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(second, func(pod *corev1.Pod) bool { return !a.rules.ServesElsewhere(pod) }), a.checkMarks(j)
	}); err != nil {
		return fmt.Errorf("waiting for a ready replica beside pod %s/%s: %w", second[0].Namespace, second[0].Name, err)
	}
	// The wait can be long, and a pod may have been given protection meanwhile.
	if err := a.review(ctx, j); err != nil {
		return err
	}
	return a.evictAndAwait(ctx, j, second)
}

// checkReplacement stops a drain whose replacement has been called off, unless it has cost a pod.
func (j *job) checkReplacement(node *corev1.Node) error {
	if j.Purpose.Replacement && !j.hasCostAPod() && !replacement.IsSource(node) {
		return errors.New("its replacement has been cancelled")
	}
	return nil
}
