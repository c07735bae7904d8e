package actuator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
)

var (
	errNodeGone   = errors.New("the node is gone")
	conflictRetry = wait.Backoff{Steps: 8, Duration: 50 * time.Millisecond, Factor: 1.8}
)

// editNode changes the node as it is now, with an update, since upstream's role grants no patch.
func (a *Live) editNode(ctx context.Context, seen *corev1.Node, edit func(*corev1.Node) (changed bool, err error)) error {
	return retry.RetryOnConflict(conflictRetry, func() error {
		node, err := a.Kube.CoreV1().Nodes().Get(ctx, seen.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && node.UID != seen.UID {
			return errNodeGone
		} else if err != nil {
			return err
		}
		if changed, err := edit(node); !changed || err != nil {
			return err
		}
		_, err = a.Kube.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

// owns reports whether the node's deletion taint was put on by this autoscaler, in this process or an earlier one.
func (a *Live) owns(node *corev1.Node) bool { return taints.DeletionOwner(node) == a.identity() }

func (a *Live) identity() string { return a.Options.Identity() }

func (a *Live) taint(ctx context.Context, seen *corev1.Node) error {
	return a.editNode(ctx, seen, func(node *corev1.Node) (bool, error) {
		if err := a.refuseIfMarked(node); err != nil {
			return false, err
		}
		if taints.Has(node, taints.Deletion) {
			return false, errors.New("it has a deletion taint already")
		}
		taints.AddDeletion(node, a.identity(), a.Options.Removal.Cordon, time.Now())
		return true, nil
	})
}

// markRequested tells the next leader that the node may be deleted at any moment.
func (a *Live) markRequested(ctx context.Context, seen *corev1.Node) error {
	err := a.editNode(ctx, seen, func(node *corev1.Node) (bool, error) {
		if !a.owns(node) {
			return false, errors.New("its deletion taint has been lifted")
		}
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, cloudprovider.DeletionRequestedAnnotation, time.Now().UTC().Format(time.RFC3339))
		return true, a.refuseIfMarked(node)
	})
	if errors.Is(err, errNodeGone) {
		return nil // its machine may be left
	}
	return err
}

// untaint lifts this autoscaler's own taint, or the one that the loop saw.
func (a *Live) untaint(ctx context.Context, seen *observed.Node) (lifted bool, err error) {
	err = a.editNode(ctx, seen.Node, func(node *corev1.Node) (bool, error) {
		stamp, _ := taints.Time(node, taints.Deletion)
		if !a.owns(node) && (seen.Taint != observed.TaintOrphaned || !stamp.Equal(seen.TaintedAt)) {
			return false, nil
		}
		lifted = taints.RemoveDeletion(node, a.Options.Removal.Cordon)
		return lifted, nil
	})
	if err != nil && !errors.Is(err, errNodeGone) {
		return false, err
	}
	a.enter(seen, untainted)
	return lifted, nil
}

// taintDelay is how long one taint took to come back through the watch.
type taintDelay struct {
	at    time.Time
	delay time.Duration
}

// awaitTaint gives the scheduler time to see the taint, so that no pod lands after the node has been looked at.
func (a *Live) awaitTaint(ctx context.Context, j *job) error {
	if !a.Options.Removal.MeasureDelayAfterTaint {
		return sleep(ctx, a.Options.Removal.DelayAfterTaint)
	}
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, watchLag, false, func(context.Context) (bool, error) {
		node, err := a.Listers.Nodes.Get(j.Name)
		return err != nil || taints.Has(node, taints.Deletion), nil
	})
	if err != nil {
		return fmt.Errorf("waiting for the taint to be seen: %w", err)
	}
	seenAt := time.Now()
	a.mu.Lock()
	a.taintDelays = slices.DeleteFunc(a.taintDelays, func(d taintDelay) bool { return time.Since(d.at) > time.Hour })
	a.taintDelays = append(a.taintDelays, taintDelay{seenAt, seenAt.Sub(j.taintedAt)})
	a.mu.Unlock()
	// Nodes that were tainted together report their delays meanwhile.
	if err := sleep(ctx, seenAt.Sub(j.taintedAt)); err != nil {
		return err
	}
	a.mu.Lock()
	worst := slices.MaxFunc(a.taintDelays, func(a, b taintDelay) int { return cmp.Compare(a.delay, b.delay) }).delay
	a.mu.Unlock()
	return sleep(ctx, time.Until(seenAt.Add(2*worst)))
}
