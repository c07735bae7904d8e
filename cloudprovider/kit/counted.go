package kit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

var errWithdrawn = Refused(errors.New("the order has been withdrawn"))

// batch is one IncreaseSize of a Counted group.
type batch struct {
	*group
	create  Create
	entries []*entry
	// refusal stops the orders that have not begun, and lost is an error whose outcome is unknown.
	refusal, lost atomic.Pointer[error]
	done          chan struct{}
}

// order records n orders and starts to send them. The caller calls wait once it has given up the write lock.
func (w *write) order(ctx context.Context, driver Counted, n int) (wait func() error, err error) {
	b := &batch{group: w.group, done: make(chan struct{})}
	if b.create, err = driver.Order(ctx, n); err != nil {
		return nil, err
	}
	w.edit(func(j *journal) {
		for range n {
			w.orders++
			b.entries = append(b.entries, &entry{kind: order, phase: queued, number: w.orders})
		}
		j.entries = append(j.entries, b.entries...)
	})
	if !w.provider.Go(b.run) {
		w.edit(func(j *journal) { j.remove(b.entries...) })
		return nil, errClosed
	}
	return func() error { return b.wait(ctx) }, nil
}

func (b *batch) run(ctx context.Context) {
	defer close(b.done)
	errs := Each(ctx, len(b.entries), b.provider.config.Parallel, func(i int) error { return b.fill(ctx, b.entries[i]) })
	if err := cmp.Or(errs...); err != nil {
		klog.FromContext(ctx).Error(err, "Not every machine could be ordered", "group", b.id)
	}
}

func (b *batch) wait(ctx context.Context) error {
	if b.provider.config.OrderWait == 0 {
		return nil
	}
	select {
	case <-b.done:
	case <-time.After(b.provider.config.OrderWait):
		return nil
	case <-ctx.Done():
		b.edit(func(j *journal) {
			j.drop(func(e *entry) bool { return e.phase == queued && slices.Contains(b.entries, e) })
		})
		return unknownOutcome(ctx.Err())
	}
	// The error tells the core, so no placeholder needs to.
	b.edit(func(j *journal) {
		j.drop(func(e *entry) bool { return b.hasNoMachine(e) && slices.Contains(b.entries, e) })
	})
	var errs []error
	for _, err := range []*error{b.refusal.Load(), b.lost.Load()} {
		if err != nil {
			errs = append(errs, fmt.Errorf("group %s: %w", b.Name(), *err))
		}
	}
	return errors.Join(errs...)
}

// fill sends one order.
func (b *batch) fill(ctx context.Context, e *entry) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var wanted bool
	b.edit(func(j *journal) {
		e.cancel = cancel
		wanted = slices.Contains(j.entries, e)
	})
	if !wanted {
		return nil
	}
	var created Machine
	var operation Operation
	if earlier := b.refusal.Load(); earlier != nil {
		err = *earlier
	} else {
		operation, err = b.provider.call(ctx, func(ctx context.Context) (operation Operation, err error) {
			created, operation, err = b.create(ctx, func(m Machine) error { return b.sending(ctx, e, m) })
			return operation, err
		})
	}
	b.edit(func(j *journal) {
		refused := err != nil && (e.phase == queued || isRefusal(err))
		switch {
		case !slices.Contains(j.entries, e):
			err = nil
		case refused && j.find(deletion, e.machine.Key) != nil:
			j.remove(e, j.find(deletion, e.machine.Key))
			err = nil
		case refused:
			*e = entry{kind: order, phase: failed, number: e.number, failure: failureOf(err)}
			b.refusal.CompareAndSwap(nil, new(err))
		case err != nil:
			j.answer([]*entry{e}, nil, err)
			b.lost.Store(new(unknownOutcome(err)))
		default:
			e.machine = created
			j.answer([]*entry{e}, operation, nil)
		}
	})
	return err
}

// sending records the machine before its request leaves, so that a listing which shows it finds its order.
func (b *batch) sending(ctx context.Context, e *entry, m Machine) error {
	err := b.provider.mayWrite(ctx)
	b.edit(func(j *journal) {
		if !slices.Contains(j.entries, e) || j.find(deletion, e.machine.Key) != nil {
			err = errWithdrawn
		}
		if err == nil {
			e.phase = sent
			e.machine = m
		}
	})
	return err
}

// withdrawUnsent takes the failed orders first, and then the newest. It never calls the cloud, so it cannot cost a machine.
func (w *write) withdrawUnsent(n int) (err error) {
	w.edit(func(j *journal) {
		unsent := j.where(func(e *entry) bool { return w.hasNoMachine(e) && e.phase == queued })
		refused := j.where(func(e *entry) bool { return w.hasNoMachine(e) && e.phase == failed })
		candidates := slices.Concat(unsent, refused)
		if len(candidates) < n {
			err = fmt.Errorf("cannot withdraw %d nodes: only %d have no machine", n, len(candidates))
			return
		}
		err = w.viewLocked().checkMinimum(n-len(refused), false)
		if err == nil {
			j.remove(candidates[len(candidates)-n:]...)
		}
	})
	return err
}

// removeCounted lets failed instances go even below the minimum, since they are of no use to it.
func (w *write) removeCounted(ctx context.Context, going []Machine, placeholders []string, force bool) error {
	v, working := w.view(), 0
	for _, m := range going {
		if m.Failure == nil {
			working++
		}
	}
	for _, instance := range v.placeholders {
		if instance.Failure == nil && slices.Contains(placeholders, instance.ID) {
			working++
		}
	}
	if err := v.checkMinimum(working, force); err != nil {
		return err
	}
	entries := deletions(going, 0)
	w.edit(func(j *journal) {
		j.drop(func(e *entry) bool {
			return w.hasNoMachine(e) && slices.Contains(placeholders, w.provider.placeholderID(w.id, e.number))
		})
		for _, e := range entries {
			e.phase = queued
			e.until = time.Now().Add(j.lag.Deletion)
		}
		j.entries = append(j.entries, entries...)
	})
	return w.sendDeletions(ctx, entries)
}

func (g *group) sendQueuedDeletions(ctx context.Context) error {
	g.mu.Lock()
	entries := g.journal.where((*entry).isQueuedDeletion)
	g.mu.Unlock()
	return g.sendDeletions(ctx, entries)
}

// sendDeletions tries every one, whatever becomes of the others.
func (g *group) sendDeletions(ctx context.Context, entries []*entry) error {
	driver, counted := g.view().driver.(Counted)
	if !counted {
		return nil
	}
	errs := Each(ctx, len(entries), g.provider.config.Parallel, func(i int) error { return g.sendDeletion(ctx, driver, entries[i]) })
	return errors.Join(errs...)
}

// sendDeletion leaves a deletion queued while it is not known whether its machine exists.
func (g *group) sendDeletion(ctx context.Context, driver Counted, e *entry) error {
	var machine *Machine
	g.edit(func(j *journal) {
		m, exists := g.machines[e.machine.Key]
		if ordered := j.find(order, e.machine.Key); !exists && ordered != nil && ordered.phase == accepted {
			m = ordered.machine
			exists = true
		}
		if exists && e.phase == queued && slices.Contains(j.entries, e) {
			e.phase = sent
			machine = new(g.nodes.pair(m))
		}
	})
	if machine == nil {
		return nil
	}
	if node := g.view().nodes.claimant(*machine); node != nil && e.machine.Node == nil {
		g.edit(func(j *journal) { j.remove(e) })
		return errRegistered(*machine, node)
	}
	operation, err := g.provider.call(ctx, func(ctx context.Context) (Operation, error) { return driver.DeleteMachine(ctx, *machine) })
	if errors.Is(err, ErrGone) {
		err = nil
	}
	g.edit(func(j *journal) {
		switch {
		case errors.Is(err, ErrLater) && isRefusal(err):
			e.phase = queued
			err = nil
		case isRefusal(err):
			j.remove(e)
		default:
			j.answer([]*entry{e}, operation, err)
			j.remove(j.find(order, machine.Key))
			if _, listed := g.machines[machine.Key]; !listed {
				machine.State = cloudprovider.InstanceDeleting
				g.departed[machine.Key] = departure{*machine, time.Now()}
			}
			if err != nil {
				err = unknownOutcome(err)
			}
		}
	})
	if err != nil {
		return fmt.Errorf("deleting %s: %w", machine.ProviderID, err)
	}
	return nil
}
