package actuator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
)

// unsteerTimeout is short, since the next leader waits meanwhile.
const unsteerTimeout = 5 * time.Second

// softTaint changes the PreferNoSchedule taints within one loop's limits. What is left over comes up again.
func (a *Live) softTaint(ctx context.Context, plan scaledown.Plan) {
	began, tries, options := time.Now(), 0, a.Options.ScaleDown
	try := func(node *observed.Node, edit func(*corev1.Node) (changed bool)) (tried bool) {
		if tries == options.SoftTaintLimit && tries > 0 || time.Since(began) > options.SoftTaintBudget {
			return false
		}
		tries++
		err := a.editNode(ctx, node.Node, func(node *corev1.Node) (bool, error) { return edit(node), nil })
		if err != nil && !errors.Is(err, errNodeGone) && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "A soft taint was not updated", "node", node.Name)
		}
		return true
	}
	for _, node := range plan.Unmark {
		try(node, func(node *corev1.Node) bool { return taints.Remove(node, taints.Soft) })
	}
	for _, node := range plan.Mark {
		try(node, addSoftTaint)
	}

	// The pause ends a contest with a controller that resets taints, and keeps nodes that refuse them from using up each loop.
	maps.DeleteFunc(a.steeredAt, func(_ types.UID, at time.Time) bool { return began.Sub(at) >= a.Options.GroupDefaults.UnneededTime })
	for _, change := range plan.Steer {
		if _, recently := a.steeredAt[change.UID]; recently {
			continue
		}
		if tried := try(change.Node, func(node *corev1.Node) bool { return change.To.Apply(node, a.identity()) }); tried {
			a.steeredAt[change.UID] = began
		}
	}
}

func addSoftTaint(node *corev1.Node) (changed bool) {
	if taints.Has(node, taints.Soft) {
		return false
	}
	node.Spec.Taints = append(node.Spec.Taints, taints.New(taints.Soft, time.Now()))
	return true
}

// Unsteer implements Actuator.
func (a *Live) Unsteer(ctx context.Context) {
	seen, _ := a.Listers.Nodes.List(labels.Everything()) // a lister does not fail
	if len(a.steeredAt) == 0 && !slices.ContainsFunc(seen, func(node *corev1.Node) bool { return taints.SteeredBy(node, a.identity()) }) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unsteerTimeout)
	defer cancel()
	if err := a.unsteer(ctx); err != nil {
		klog.FromContext(ctx).Error(err, "Some steering taints are left to the next leader")
	}
}

// unsteer lists the nodes anew, since the watch has ended and may have missed the last changes.
func (a *Live) unsteer(ctx context.Context) error {
	list, err := a.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing nodes: %w", err)
	}
	nodes := slices.DeleteFunc(list.Items, func(node corev1.Node) bool { return !taints.SteeredBy(&node, a.identity()) })
	// If time runs out, what is left still favours the nodes that must stay.
	slices.SortStableFunc(nodes, func(a, b corev1.Node) int { return cmp.Compare(taints.SteeringOf(&a), taints.SteeringOf(&b)) })
	lift := func(node *corev1.Node) (bool, error) { return taints.Unsteered.Apply(node, a.identity()), nil }
	var first error
	for _, node := range nodes {
		taints.Unsteered.Apply(&node, a.identity())
		_, err := a.Kube.CoreV1().Nodes().Update(ctx, &node, metav1.UpdateOptions{})
		if apierrors.IsConflict(err) {
			err = a.editNode(ctx, &node, lift)
		}
		if err != nil && first == nil && !apierrors.IsNotFound(err) && !errors.Is(err, errNodeGone) {
			first = fmt.Errorf("node %s: %w", node.Name, err)
		}
	}
	return first
}
