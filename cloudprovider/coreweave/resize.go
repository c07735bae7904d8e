package coreweave

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

const (
	// maxRetries is how often a write starts again after its first attempt.
	maxRetries = 5
	// retryPause gives a server that is busy or failing some room.
	retryPause = time.Second
)

func (g *group) IncreaseSize(ctx context.Context, delta int) error {
	if delta <= 0 {
		return fmt.Errorf("NodePool %s: an increase must be positive, not %d", g.name, delta)
	}
	return g.resize(ctx, nil, func(current *pool) (int, error) {
		if delta > current.maxNodes-current.target {
			return 0, fmt.Errorf("adding %d to the target of %d would pass spec.maxNodes (%d)", delta, current.target, current.maxNodes)
		}
		return current.target + delta, nil
	})
}

func (g *group) DecreaseTargetSize(ctx context.Context, delta int) error {
	if delta >= 0 {
		return fmt.Errorf("NodePool %s: a decrease must be negative, not %d", g.name, delta)
	}
	return g.resize(ctx, nil, func(current *pool) (int, error) {
		g.provider.mu.RLock()
		defer g.provider.mu.RUnlock()
		staying, err := g.stayingNow()
		if err != nil {
			return 0, err
		}
		floor := min(current.target, max(staying.Len(), current.minNodes))
		return max(current.target+delta, floor), nil
	})
}

// targetFunc derives the new target from a fresh reading of the pool. It runs again after a conflict.
type targetFunc func(current *pool) (int, error)

// resize sets the target, one write per pool at a time, and on success counts the given nodes as leaving.
func (g *group) resize(ctx context.Context, leaving []*corev1.Node, newTarget targetFunc) error {
	select {
	case g.writeLock <- struct{}{}:
		defer func() { <-g.writeLock }()
	case <-ctx.Done():
		return fmt.Errorf("NodePool %s: waiting for another write: %w", g.name, ctx.Err())
	}
	p := g.provider
	p.mu.Lock()
	g.writing = true
	p.mu.Unlock()

	written, err := g.writeTarget(ctx, newTarget)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.writesEnded++
	g.writing, g.lastWrite = false, p.writesEnded
	if err != nil {
		g.inDoubt = g.inDoubt || errors.Is(err, cloudprovider.ErrUnknownOutcome)
		return fmt.Errorf("NodePool %s: %w", g.name, err)
	}
	now := time.Now()
	g.observe(written, now)
	for _, node := range leaving {
		p.markLeaving(node, now)
	}
	return nil
}

// writeTarget reads, computes and patches until the change has been made exactly once. It returns the pool as it then is.
func (g *group) writeTarget(ctx context.Context, newTarget targetFunc) (*pool, error) {
	logger := klog.LoggerWithValues(klog.FromContext(ctx), "pool", g.name)
	current, err := g.read(ctx)
	if err != nil {
		return nil, err
	}
	for retries := 0; ; retries++ {
		g.provider.mu.Lock()
		g.observe(current, time.Now())
		g.provider.mu.Unlock()

		target, err := newTarget(current)
		if err != nil {
			return nil, err
		}
		if target == current.target {
			logger.Info("Leaving the NodePool's target as it is: there is nothing to withdraw", "target", target)
			return current, nil
		}
		written, err := g.patch(ctx, current, target)
		if err == nil {
			logger.Info("Changed the NodePool's target", "from", current.target, "to", target)
			return written, nil
		}
		if retries == maxRetries || !awaitRetry(ctx, err) {
			return nil, err
		}
		if current, err = g.read(ctx); err != nil {
			return nil, err
		}
	}
}

// errOvertaken is a conflict that was found by reading, after a patch went unanswered.
var errOvertaken = errors.New("the pool changed before the patch took effect")

// patch sends one conditional patch and settles its fate. Unless the error is ErrUnknownOutcome,
// the patch has not taken effect and never will.
func (g *group) patch(ctx context.Context, base *pool, target int) (*pool, error) {
	written, unanswered := g.provider.pools.patchTarget(ctx, base, target)
	if unanswered == nil || isRefusal(unanswered) {
		return written, unanswered
	}
	unknown := func(cause error) error {
		return fmt.Errorf("%w: changing the target from %d to %d: %w; then: %w",
			cloudprovider.ErrUnknownOutcome, base.target, target, unanswered, cause)
	}
	for retries := 0; ; retries++ {
		current, err := g.read(ctx)
		switch {
		case err != nil:
			return nil, unknown(err)
		case current.target == target:
			return current, nil
		case current.target != base.target:
			return nil, unknown(fmt.Errorf("the target is %d", current.target))
		case current.resourceVersion != base.resourceVersion:
			return nil, errOvertaken
		case retries == maxRetries || !pause(ctx, retryPause):
			return nil, unknown(errors.New("the target has not changed yet"))
		}
		// The first copy may still land. The same precondition lets only one of them through,
		// but a refusal of this one says nothing about the other, so only a reading settles it.
		if written, err := g.provider.pools.patchTarget(ctx, base, target); err == nil {
			return written, nil
		}
	}
}

// read fetches the pool and checks that it is still this group.
func (g *group) read(ctx context.Context) (*pool, error) {
	current, err := g.provider.pools.get(ctx, g.cached())
	switch {
	case err != nil:
		return nil, err
	case current.uid != g.uid:
		return nil, errors.New("it has been replaced by a new pool of the same name")
	case !current.autoscaling:
		return nil, errors.New("it is no longer autoscaled: spec.autoscaling is not true")
	case current.leftOut != "":
		return nil, fmt.Errorf("it is no longer autoscaled: %s", current.leftOut)
	}
	return current, nil
}

// awaitRetry reports whether a failed patch is worth a new attempt, after waiting if the server asked for that.
func awaitRetry(ctx context.Context, err error) bool {
	switch {
	case errors.Is(err, cloudprovider.ErrUnknownOutcome):
		return false
	case apierrors.IsTooManyRequests(err):
		seconds, _ := apierrors.SuggestsClientDelay(err)
		return pause(ctx, min(max(time.Duration(seconds)*time.Second, retryPause), callTimeout))
	}
	return apierrors.IsConflict(err) || errors.Is(err, errOvertaken)
}

// pause returns false if the context ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
