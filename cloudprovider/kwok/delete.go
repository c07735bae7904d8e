package kwok

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func (g *group) DeleteNodes(ctx context.Context, nodes []*corev1.Node) error {
	end, err := g.beginWrite(ctx)
	if err != nil {
		return err
	}
	defer end()
	staying := g.roster.staying()
	target := len(staying)
	var chosen []*corev1.Node
	for _, node := range nodes {
		switch node = g.behindStandIn(node); {
		case !g.owns(node):
			return fmt.Errorf("node %s is not in group %s", node.Name, g.id)
		case !isFake(node):
			return fmt.Errorf("node %s may be real: it lacks the annotation %s=fake", node.Name, fakeAnnotation)
		}
		chosen = append(chosen, node)
		staying = slices.DeleteFunc(staying, func(n *corev1.Node) bool { return n.Name == node.Name && sameUID(n.UID, node.UID) })
	}
	if len(staying) < min(target, g.minSize) {
		return fmt.Errorf("cannot delete %d of the %d nodes of %s, whose minimum is %d", target-len(staying), target, g.id, g.minSize)
	}
	return g.deleteEach(ctx, chosen)
}

// behindStandIn returns the node that the core names by its instance alone, or else the node itself.
func (g *group) behindStandIn(node *corev1.Node) *corev1.Node {
	if metav1.HasAnnotation(node.ObjectMeta, cloudprovider.FakeNodeReasonAnnotation) {
		for _, m := range g.roster.members() {
			if m.node.Spec.ProviderID == node.Spec.ProviderID {
				return m.node
			}
		}
	}
	return node
}

func (g *group) deleteFakes(ctx context.Context) error {
	end, err := g.beginWrite(ctx)
	if err != nil {
		return err
	}
	defer end()
	return g.deleteEach(ctx, slices.DeleteFunc(g.roster.staying(), func(n *corev1.Node) bool { return !isFake(n) }))
}

func (g *group) deleteEach(ctx context.Context, nodes []*corev1.Node) error {
	var errs []error
	for i, node := range nodes {
		if err := ctx.Err(); err != nil {
			errs = append(errs, fmt.Errorf("%d nodes of %s were not deleted: %w", len(nodes)-i, g.id, err))
			break
		}
		if g.roster.isLeaving(node) {
			continue
		}
		if err := g.deleteNode(ctx, node); err != nil {
			errs = append(errs, fmt.Errorf("delete node %s: %w", node.Name, err))
		} else {
			g.roster.noteDeleted(node)
		}
	}
	return errors.Join(errs...)
}

func (g *group) deleteNode(ctx context.Context, node *corev1.Node) error {
	var options metav1.DeleteOptions
	if node.UID != "" {
		options.Preconditions = metav1.NewUIDPreconditions(string(node.UID))
	}
	switch err := g.api.Delete(ctx, node.Name, options); {
	// A conflict means that another node has taken the name.
	case err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err):
		return nil
	case wasRefused(err):
		return err
	default:
		if _, getErr := g.api.Get(ctx, node.Name, metav1.GetOptions{}); apierrors.IsNotFound(getErr) {
			return nil
		}
		return fmt.Errorf("%w: %w", cloudprovider.ErrUnknownOutcome, err)
	}
}
