package kit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

// pickTime is how long a Marked group's controller gets to take its machines, before an order hides that the size has dropped.
const pickTime = 5 * time.Second

var errUnsettled = errors.New("an earlier write may still take effect, so the size is left alone until the cloud shows it")

func (g *group) IncreaseSize(ctx context.Context, delta int) error {
	if delta <= 0 {
		return fmt.Errorf("group %s: an increase must be positive, not %d", g.Name(), delta)
	}
	var wait func() error
	err := g.write(ctx, func(w *write) (err error) {
		v := w.view()
		from, err := w.base(order)
		switch target := max(v.Target, from); {
		case v.CannotGrow != nil:
			return v.CannotGrow
		case delta > v.Max-target:
			return fmt.Errorf("adding %d to the target of %d would pass the maximum of %d", delta, target, v.Max)
		case err != nil:
			return err
		}
		if counted, ok := w.driver.(Counted); ok {
			wait, err = w.order(ctx, counted, delta)
			return err
		}
		if _, marked := w.driver.(Marked); marked && !Pause(ctx, time.Until(w.lastDeletion().Add(pickTime))) {
			return ctx.Err()
		}
		w.edit(func(j *journal) {
			j.failure = nil
			w.listing.Failure = nil
			w.failureDismissed = false
		})
		return w.setSize(ctx, from, []*entry{{kind: order, phase: sent, delta: delta}})
	})
	if err != nil || wait == nil {
		return err
	}
	return wait()
}

// lastDeletion is when the cloud last answered a deletion whose machine it still lists.
func (g *group) lastDeletion() (last time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, e := range g.journal.entries {
		if _, listed := g.machines[e.machine.Key]; listed && e.kind == deletion && e.answered.After(last) {
			last = e.answered
		}
	}
	return last
}

func (g *group) DecreaseTargetSize(ctx context.Context, delta int) error {
	if delta >= 0 {
		return fmt.Errorf("group %s: a decrease must be negative, not %d", g.Name(), delta)
	}
	return g.write(ctx, func(w *write) error {
		v := w.view()
		if _, counted := w.driver.(Counted); counted {
			return w.withdrawUnsent(-delta)
		}
		from, err := w.base(withdrawal)
		// A machine that has just arrived must not keep the rest of a dead order standing.
		to := max(from+delta, v.staying, v.least(false))
		switch {
		case err != nil:
			return err
		case v.CannotShrink != nil:
			return v.CannotShrink
		case to >= from:
			return fmt.Errorf("nothing can be withdrawn from %d: %d machines exist, and the minimum is %d", from, v.staying, v.least(false))
		}
		return w.withdraw(ctx, from, from-to)
	})
}

// least is the size below which no write may go.
func (v *view) least(force bool) int {
	if force {
		return v.Floor
	}
	return max(v.Min, v.Floor)
}

// base returns the size that a change starts from. An earlier write whose outcome is unknown can make any choice wrong:
// a size that is set twice, or late, orders twice or costs a machine. Only an order after a lost deletion is harmless.
func (w *write) base(next kind) (from int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	j := &w.journal
	conflicts := func(e *entry) bool {
		return next != order || e.kind != deletion || time.Since(e.answered) < j.lag.Stale
	}
	// If that machine stays after all, a withdrawal of its place would cost one of the cloud's choice.
	mayStay := func(e *entry) bool { return e.presumed && w.isLive(e.machine.Key) }
	if slices.ContainsFunc(j.unshown(false), conflicts) || next == withdrawal && slices.ContainsFunc(j.entries, mayStay) {
		err = errUnsettled
	}
	return j.size + sum(j.unshown(true)), err
}

func (w *write) setSize(ctx context.Context, from int, entries []*entry) error {
	resizer, ok := w.driver.(Resizer)
	if !ok {
		return fmt.Errorf("its driver, a %T, is neither Sized, Marked nor Counted", w.driver)
	}
	change := Resize{Read: w.read, From: from, To: from + sum(entries)}
	return w.send(ctx, entries, func(ctx context.Context) (Operation, error) { return resizer.SetSize(ctx, change) })
}

// withdrawn is a group's last withdrawal: the size before it and any other of late, and the machines that the group had.
type withdrawn struct {
	at       time.Time
	from     int
	machines sets.Set[string]
}

func (w *write) withdraw(ctx context.Context, from, n int) error {
	machines := sets.New(Staying(w.read.Machines)...)
	err := w.setSize(ctx, from, []*entry{{kind: withdrawal, phase: sent, delta: -n}})
	w.edit(func(*journal) {
		if time.Since(w.withdrawn.at) < memory {
			from = max(from, w.withdrawn.from)
		}
		if !isRefusal(err) {
			w.withdrawn = withdrawn{time.Now(), from, machines}
		}
	})
	return err
}

// Cover raises a group's size again, as far as it was, for the machines that have appeared since its last withdrawal.
// It is for a cloud that may be launching them unseen, and that answers a surplus by ending machines of its own choice.
func (p *Provider) Cover(ctx context.Context, id string) error {
	g, surplus := p.published.Load().known[id], 0
	err := p.Exclusive(ctx, id, func(now State) error {
		machines := sets.New(Staying(now.Machines)...)
		surplus = min(min(machines.Len(), g.withdrawn.from)-now.Target, machines.Difference(g.withdrawn.machines).Len())
		return nil
	})
	if surplus > 0 {
		return g.IncreaseSize(ctx, surplus)
	}
	return err
}

// withdrawPlaceholders lowers the size by as many of them as it may. The failure of any that remain is dismissed.
func (w *write) withdrawPlaceholders(ctx context.Context, ids []string, force bool) error {
	v := w.view()
	among := func(placeholders []cloudprovider.Instance) []cloudprovider.Instance {
		return slices.DeleteFunc(slices.Clone(placeholders), func(i cloudprovider.Instance) bool { return !slices.Contains(ids, i.ID) })
	}
	chosen := among(v.placeholders)
	if len(chosen) == 0 {
		return nil
	}
	from, err := w.base(withdrawal)
	if err != nil {
		return err
	}
	// The last placeholder may stand for an order that the cloud has taken back already.
	standing := v.placeholders[:min(max(from-v.staying, 0), len(v.placeholders))]
	n := min(len(among(standing)), from-v.least(force))
	if v.CannotShrink != nil {
		n = 0
	}
	if n > 0 {
		if err := w.withdraw(ctx, from, n); err != nil {
			return err
		}
	}
	w.edit(func(j *journal) {
		j.failure = nil
		w.failureDismissed = w.failureDismissed || n < len(chosen)
	})
	return nil
}
