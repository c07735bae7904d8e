package kit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"
)

// followUpTime bounds one round of a group's background calls.
const followUpTime = time.Minute

var errClosed = Refused(errors.New("the provider is closed"))

// Go runs work in the background and contains its panics. Close waits for it. It starts nothing, and returns false,
// after Close or in a dry run.
func (p *Provider) Go(work func(ctx context.Context)) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.options.DryRun {
		return false
	}
	p.background.Go(func() {
		_ = Contain(p.life, func() error {
			work(p.life)
			return nil
		})
	})
	return true
}

// Close withdraws the orders that have not been sent, waits for background work, and sends the deletions that were put off.
func (p *Provider) Close(ctx context.Context) error {
	defer p.endLife()
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	groups := p.published.Load().known
	for _, g := range groups {
		g.edit(func(j *journal) { j.drop(func(e *entry) bool { return e.kind == order && e.phase == queued }) })
	}
	idle := make(chan struct{})
	go func() {
		p.background.Wait()
		close(idle)
	}()
	select {
	case <-idle:
	case <-ctx.Done():
		return fmt.Errorf("waiting for calls to the cloud: %w", ctx.Err())
	}
	var errs []error
	for _, g := range groups {
		errs = append(errs, g.sendQueuedDeletions(ctx))
	}
	return errors.Join(errs...)
}

// mayWrite is asked just before each request that changes something.
func (p *Provider) mayWrite(ctx context.Context) error {
	switch {
	case ctx.Err() != nil:
		return Refused(ctx.Err())
	case p.options.DryRun:
		return Refused(errors.New("this is a dry run"))
	case p.options.Fence != nil:
		return Refused(p.options.Fence())
	}
	return nil
}

// followUp polls the group's operations and sends the deletions that were put off, one round at a time.
func (g *group) followUp() {
	g.mu.Lock()
	defer g.mu.Unlock()
	running := g.journal.where(func(e *entry) bool { return e.operation != nil })
	if len(running) == 0 && !slices.ContainsFunc(g.journal.entries, (*entry).isQueuedDeletion) || !g.followingUp.TryAcquire(1) {
		return
	}
	g.provider.Go(func(ctx context.Context) {
		defer g.followingUp.Release(1)
		ctx, cancel := context.WithTimeout(ctx, followUpTime)
		defer cancel()
		if err := errors.Join(g.poll(ctx, running), g.sendQueuedDeletions(ctx)); err != nil {
			klog.FromContext(ctx).Error(err, "An earlier write could not be followed up", "group", g.id)
		}
	})
}

// poll asks once for all the entries that share an operation.
func (g *group) poll(ctx context.Context, running []*entry) (errs error) {
	for len(running) > 0 {
		operation := running[0].operation
		var done bool
		err := Contain(ctx, func() (err error) {
			done, err = (*operation)(ctx)
			return err
		})
		errs = errors.Join(errs, err)
		g.edit(func(j *journal) {
			running = slices.DeleteFunc(running, func(e *entry) bool {
				if e.operation != operation {
					return false
				}
				j.progress(e, done, err)
				return true
			})
		})
	}
	return errs
}
