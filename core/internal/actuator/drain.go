package actuator

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

const (
	pollInterval = 2 * time.Second
	// drainRounds bounds how often a drain goes back for pods that have landed meanwhile.
	drainRounds = 3

	daemonEvictionAnnotation = podkind.AnnotationPrefix + "enable-ds-eviction"
	delayDeletionPrefix      = "delay-deletion." + podkind.AnnotationPrefix
)

func (j *job) hasCostAPod() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.evicted) > 0
}

// prepare finds what would stop the drain before that has cost a pod.
func (a *Live) prepare(ctx context.Context, j *job) error {
	if err := a.awaitTaint(ctx, j); err != nil {
		return err
	}
	if err := a.review(ctx, j); err != nil {
		return err
	}
	pods := j.review.Move
	// A replacement has found room only for the pods that it knew.
	for _, pod := range pods {
		if j.Empty() || j.Purpose.Replacement && !containsPod(j.Pods, pod) {
			return errLanded(pod)
		}
	}
	if len(pods) < 2 && !j.Group.Options.ZeroOrMax {
		return nil
	}
	// Only the API server knows what its webhooks refuse. Some relent after a real attempt, so those pods go first.
	return a.evictInWaves(ctx, j, a.refusedInDryRun(ctx, pods))
}

func errLanded(pod *corev1.Pod) error {
	return fmt.Errorf("pod %s/%s has landed on the node", pod.Namespace, pod.Name)
}

// empty evicts DaemonSet pods last, since the others may need a driver or an agent to stop cleanly.
func (a *Live) empty(ctx context.Context, j *job) error {
	for round := 0; len(j.review.Move) > 0; round++ {
		if round == drainRounds {
			return errLanded(j.review.Move[0])
		}
		for _, band := range a.inBands(j.review.Move) {
			if err := a.evictInWaves(ctx, j, band); err != nil {
				return err
			}
		}
		if err := a.review(ctx, j); err != nil {
			return err
		}
	}
	for _, band := range a.inBands(a.evictableDaemons(j)) {
		a.evictDaemons(ctx, j, band)
	}
	a.awaitDelayAnnotations(ctx, j)
	return ctx.Err()
}

func (a *Live) confirmEmpty(ctx context.Context, j *job) error {
	if j.Empty() && time.Since(j.reviewedAt) < pollInterval {
		return nil
	}
	if err := a.review(ctx, j); err != nil {
		return err
	}
	if len(j.review.Move) > 0 {
		return errLanded(j.review.Move[0])
	}
	return nil
}

// review applies the drain rules to the node's pods as the API server has them, which no lagging watch can hide.
func (a *Live) review(ctx context.Context, j *job) error {
	if err := a.checkMarks(j); err != nil {
		return err
	}
	var pods []*corev1.Pod
	if err := a.persist(ctx, j, func() (err error) {
		pods, err = a.podsOn(ctx, j.Name)
		return err
	}); err != nil {
		return err
	}
	j.reviewedAt = time.Now()
	pods = slices.DeleteFunc(pods, j.hasComeBack)
	j.review = a.rules.For(j.Purpose).Review(pods, drain.NewBudgets(a.Listers.PodDisruptionBudgets), j.reviewedAt)
	if hold := cmp.Or(j.review.Blocker, j.review.Finishing); hold != nil {
		return hold
	}
	return nil
}

// hasComeBack is true for the replacement of an evicted pod that is safe to evict and ignores the taint. It goes with
// the node, since another eviction would only bring the next.
func (j *job) hasComeBack(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && (drain.SafeToEvict(pod) || j.Purpose.Overdue) &&
		!pod.CreationTimestamp.Time.Before(j.taintedAt.Truncate(time.Second)) &&
		slices.ContainsFunc(j.evicted, func(evicted *corev1.Pod) bool {
			other := metav1.GetControllerOfNoCopy(evicted)
			return other != nil && other.UID == owner.UID
		})
}

// checkMarks lets an operator stop a removal that has begun.
func (a *Live) checkMarks(j *job) error {
	if node, err := a.Listers.Nodes.Get(j.Name); err == nil {
		return cmp.Or(a.refuseIfMarked(node), j.checkReplacement(node))
	}
	return nil
}

func (a *Live) refuseIfMarked(node *corev1.Node) error {
	if mark := observed.KeptByMark(node, a.Options.Drain); mark != "" {
		return fmt.Errorf("it has just been marked %s", mark)
	}
	return nil
}

func (a *Live) podsOn(ctx context.Context, node string) ([]*corev1.Pod, error) {
	list, err := a.Kube.CoreV1().Pods("").List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String(),
	})
	if err != nil {
		return nil, fmt.Errorf("listing the node's pods: %w", err)
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}

func (a *Live) evictableDaemons(j *job) []*corev1.Pod {
	byDefault := a.Options.Removal.EvictDaemonsFromOccupied
	if j.Empty() {
		byDefault = a.Options.Removal.EvictDaemonsFromEmpty
	}
	return slices.DeleteFunc(j.review.Daemons, func(pod *corev1.Pod) bool {
		value, annotated := pod.Annotations[daemonEvictionAnnotation]
		return annotated && value != "true" || !annotated && !byDefault
	})
}

// awaitDelayAnnotations lets the deletion go ahead when the time is up, whatever is left.
func (a *Live) awaitDelayAnnotations(ctx context.Context, j *job) {
	delayed := func(node *corev1.Node) bool {
		keys := slices.Collect(maps.Keys(node.Annotations))
		return slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, delayDeletionPrefix) })
	}
	limit := a.Options.Removal.DelayAnnotationTimeout
	if !delayed(j.Node.Node) || limit <= 0 {
		return
	}
	_ = wait.PollUntilContextTimeout(ctx, pollInterval, limit, true, func(ctx context.Context) (bool, error) {
		node, err := a.Kube.CoreV1().Nodes().Get(ctx, j.Name, metav1.GetOptions{})
		return err == nil && !delayed(node) || apierrors.IsNotFound(err), nil
	})
}
