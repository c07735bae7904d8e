package kit

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"
)

var errPanic = errors.New("an internal error, which is in the autoscaler's log")

// Contain returns what call does, or an error if it panics. Every goroutine that a provider starts, other than by
// Provider.Go or Each, must run inside it. The panic's value goes only to the log, since errors reach events.
func Contain(ctx context.Context, call func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			klog.FromContext(ctx).Error(fmt.Errorf("%v", value), "A panic was contained; please report it", "stack", string(debug.Stack()))
			err = errPanic
		}
	}()
	return call()
}

// Each makes the calls 0 to n-1, at most limit at a time, and returns the error of each. It contains their panics.
func Each(ctx context.Context, n, limit int, call func(i int) error) []error {
	errs := make([]error, n)
	var calls errgroup.Group
	calls.SetLimit(max(limit, 1))
	for i := range n {
		calls.Go(func() error {
			errs[i] = Contain(ctx, func() error { return call(i) })
			return nil
		})
	}
	_ = calls.Wait() // the errors are in errs
	return errs
}

// Pause returns false if the context ends first.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
