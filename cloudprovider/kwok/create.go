package kwok

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/rand"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func (g *group) IncreaseSize(ctx context.Context, delta int) error {
	end, err := g.beginWrite(ctx)
	if err != nil {
		return err
	}
	defer end()
	if target := len(g.roster.staying()); delta <= 0 || delta > g.maxSize-target {
		return fmt.Errorf("cannot add %d nodes to %s, which has %d of at most %d", delta, g.id, target, g.maxSize)
	}
	for i := range delta {
		if err := g.createNode(ctx); err != nil {
			return fmt.Errorf("create node %d of %d in %s: %w", i+1, delta, g.id, err)
		}
	}
	return nil
}

func (g *group) createNode(ctx context.Context) (err error) {
	const namesToTry = 5
	for range namesToTry {
		if err = g.create(ctx, newNode(g.template, namePrefix(g.id)+rand.String(suffixLength))); !apierrors.IsAlreadyExists(err) {
			break
		}
	}
	return err
}

func (g *group) create(ctx context.Context, node *corev1.Node) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if slices.ContainsFunc(g.roster.members(), func(m member) bool { return m.node.Name == node.Name }) {
		return apierrors.NewAlreadyExists(corev1.Resource("nodes"), node.Name)
	}
	created, err := g.api.Create(ctx, node, metav1.CreateOptions{})
	switch {
	case err == nil:
		g.roster.noteCreated(created)
		return nil
	// The only capacity that a fake node needs is room in etcd.
	case strings.Contains(err.Error(), "database space exceeded"):
		return &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: "StorageFull", Message: err.Error()}
	case wasRefused(err) && !apierrors.IsAlreadyExists(err):
		return err
	}
	// The reply was lost, or the client sent the request again and met its own node.
	if found, getErr := g.api.Get(ctx, node.Name, metav1.GetOptions{}); getErr == nil && g.owns(found) {
		g.roster.noteCreated(found)
		return nil
	} else if wasRefused(err) {
		return err
	}
	// The node may yet appear, so it counts until the cache must have shown it.
	g.roster.noteCreated(node)
	return fmt.Errorf("%w: %w", cloudprovider.ErrUnknownOutcome, err)
}

func (g *group) owns(node *corev1.Node) bool { return g.grouping.memberOf(node) == g.id }

// wasRefused is true if the request surely changed nothing.
func wasRefused(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && status.ErrStatus.Code < http.StatusInternalServerError || utilnet.IsConnectionRefused(err)
}
