package kit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

const (
	// attempts allows for the conflicts that a controller's status updates cause.
	attempts = 6
	// resends is how often a conditional write without an answer is sent again, with resendPause for a failing server.
	resends     = 2
	resendPause = time.Second
)

// write is one call that changes a group. It holds the group's write lock.
type write struct {
	*group
	driver Driver
	// read is the driver's latest answer.
	read State
}

// write reads the group and calls change, and does both again after a conflict.
func (g *group) write(ctx context.Context, change func(*write) error) error {
	if err := g.writing.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("group %s: %w", g.Name(), err)
	}
	defer g.writing.Release(1)
	w := &write{group: g, driver: g.view().driver}
	attempt := func() error {
		if !g.view().listed {
			return errors.New("it is no longer autoscaled")
		}
		if err := g.provider.mayWrite(ctx); err != nil {
			return err
		}
		if err := w.reread(ctx); err != nil {
			return err
		}
		return change(w)
	}
	for n := 1; ; n++ {
		err := Contain(ctx, attempt)
		if err == nil {
			return nil
		}
		again, _ := errors.AsType[retry](err)
		_, hasSize := w.driver.(Resizer)
		if n == attempts || !hasSize || !errors.Is(err, ErrConflict) || !isRefusal(err) || !Pause(ctx, again.after) {
			return fmt.Errorf("group %s: %w", g.Name(), err)
		}
	}
}

// reread brings the Nodes up to date, and the state too if the group has a size.
func (w *write) reread(ctx context.Context) error {
	began := time.Now()
	resizer, hasSize := w.driver.(Resizer)
	if hasSize {
		err := Contain(ctx, func() (err error) {
			w.read, err = resizer.Read(ctx)
			return err
		})
		if err != nil {
			return err
		}
	}
	nodes, err := w.provider.indexNodes()
	if err != nil {
		return err
	}
	_, marked := w.driver.(Marked)
	w.edit(func(j *journal) {
		w.nodes = nodes
		if marked {
			delete(j.superseded, w.read.Target)
		}
		if hasSize {
			w.listing.Err = nil
			w.lastWrite = w.provider.sequence.Add(1)
			w.observe(w.read, began)
		}
	})
	if !hasSize {
		return w.view().err
	}
	return nil
}

// request is one call to the cloud that changes something.
type request func(context.Context) (Operation, error)

func (p *Provider) call(ctx context.Context, send request) (operation Operation, err error) {
	if err := p.mayWrite(ctx); err != nil {
		return nil, err
	}
	err = Contain(ctx, func() (err error) {
		operation, err = send(ctx)
		return err
	})
	return operation, err
}

func unknownOutcome(err error) error {
	if errors.Is(err, cloudprovider.ErrUnknownOutcome) {
		return err
	}
	return fmt.Errorf("%w: %w", cloudprovider.ErrUnknownOutcome, err)
}

// send makes a request to a group that has a size, with these entries in the journal from before it leaves.
func (w *write) send(ctx context.Context, entries []*entry, send request) error {
	before, after := w.read, w.read.Target+sum(entries)
	_, marked := w.driver.(Marked)
	w.edit(func(j *journal) {
		j.entries = append(j.entries, entries...)
		w.noteShortfall(time.Now())
	})
	record := func(operation Operation, err error) {
		w.edit(func(j *journal) {
			w.lastWrite = w.provider.sequence.Add(1)
			gone := errors.Is(err, ErrGone)
			switch {
			case gone:
				j.answer(entries, nil, nil)
			case isRefusal(err):
				j.remove(entries...)
			default:
				j.answer(entries, operation, err)
			}
			if marked && err == nil {
				j.moveTo(after)
			}
			if gone || marked && err == nil {
				for _, e := range entries {
					e.delta = 0
				}
			}
			w.noteShortfall(time.Now())
		})
	}
	operation, err := w.provider.call(ctx, send)
	record(operation, err)
	if err == nil || errors.Is(err, ErrGone) {
		return nil
	} else if isRefusal(err) {
		return err
	}
	for n := 0; ctx.Err() == nil && w.reread(ctx) == nil; n++ {
		switch {
		case w.areAccepted(entries):
			return nil
		case !marked || w.read.Target != before.Target:
			return unknownOutcome(err)
		case w.read.Version != before.Version: // its precondition can no longer hold
			record(nil, ErrConflict)
			return fmt.Errorf("%w, after: %v", ErrConflict, err) //nolint:errorlint // wrapping it could leave the outcome unknown
		case n == resends || !Pause(ctx, time.Duration(n)*resendPause):
			return unknownOutcome(err)
		}
		// Only one copy can land. A refusal of this one says nothing about the other.
		if operation, err := w.provider.call(ctx, send); err == nil {
			record(operation, nil)
			return nil
		}
	}
	return unknownOutcome(err)
}

func (g *group) areAccepted(entries []*entry) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !slices.ContainsFunc(entries, func(e *entry) bool { return e.phase != accepted })
}
