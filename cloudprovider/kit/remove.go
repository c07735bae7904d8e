package kit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func (g *group) DeleteNodes(ctx context.Context, nodes []*corev1.Node) error {
	return g.remove(ctx, nodes, false)
}

func (g *group) ForceDeleteNodes(ctx context.Context, nodes []*corev1.Node) error {
	return g.remove(ctx, nodes, true)
}

func (g *group) CheckRemoval(nodes []*corev1.Node) error {
	v := g.view()
	var going []Machine
	for _, node := range nodes {
		if m := v.members.find(g.provider.config.KeyOf(node), node); m.stays() {
			going = append(going, *m.Machine)
		}
	}
	return v.checkRemoval(going)
}

func (v *view) checkRemoval(going []Machine) error {
	checker, checks := v.driver.(RemovalChecker)
	_, marked := v.driver.(Marked)
	hasNode := slices.ContainsFunc(going, func(m Machine) bool { return m.Node != nil })
	switch {
	case len(going) == 0:
	case v.CannotShrink != nil:
		return v.CannotShrink
	// A machine without a Node is spared the wait, since it is only deleted again if the cloud keeps it.
	case marked && v.unfilled > 0 && hasNode:
		return errors.New("its group has an unfilled order, and a lower target would only cancel that")
	case hasNode && v.unconfirmed > 0 && v.Target-v.unconfirmed-len(going) < v.Min:
		return errors.New("its group would pass the minimum unless an order lands that the cloud has not accepted")
	case checks:
		return checker.CheckRemoval(v.State, going)
	}
	return nil
}

// choose sorts a batch into the machines that are still to be deleted and the IDs of placeholders, or refuses it whole.
func (g *group) choose(v *view, nodes []*corev1.Node) (going []Machine, placeholders []string, err error) {
	p := g.provider
	for _, node := range nodes {
		m := v.members.find(p.config.KeyOf(node), node)
		unregistered := metav1.HasAnnotation(node.ObjectMeta, cloudprovider.FakeNodeReasonAnnotation)
		switch {
		case p.placeholderGroup(node) == g.id:
			placeholders = append(placeholders, node.Spec.ProviderID)
		case m == nil && p.config.GroupOf(node) != g.id:
			return nil, nil, fmt.Errorf("node %s does not belong to it", node.Name)
		case !m.stays():
		case unregistered && v.nodes.claimant(*m.Machine) != nil:
			return nil, nil, errRegistered(*m.Machine, v.nodes.claimant(*m.Machine))
		case m.Unproven && m.Node == nil:
			return nil, nil, fmt.Errorf("instance %s is not removed, since it may belong to another cluster", node.Name)
		case !slices.ContainsFunc(going, func(other Machine) bool { return other.Key == m.Key }):
			going = append(going, *m.Machine)
		}
	}
	return going, placeholders, v.checkRemoval(going)
}

func errRegistered(m Machine, node *corev1.Node) error {
	return fmt.Errorf("instance %s is not removed as unregistered, since it may be node %s", m.ProviderID, node.Name)
}

func (g *group) remove(ctx context.Context, nodes []*corev1.Node, force bool) error {
	if len(nodes) == 0 {
		return nil
	}
	// These outlast a conflict, after which the write starts again.
	var chosen, marks []Machine
	err := g.write(ctx, func(w *write) error {
		if err := w.awaitClearAnswer(ctx); err != nil {
			return err
		}
		going, placeholders, err := w.choose(w.view(), nodes)
		if err != nil {
			return err
		}
		chosen = append(chosen, going...)
		w.edit(func(*journal) {
			for _, m := range going {
				w.requested.Insert(m.Key)
			}
		})
		switch driver := w.driver.(type) {
		case Counted:
			return w.removeCounted(ctx, going, placeholders, force)
		case Marked:
			err = w.removeMarked(ctx, driver, going, force, &marks)
		case Sized:
			err = w.removeSized(ctx, driver, going, force)
		default:
			err = fmt.Errorf("its driver, a %T, is neither Sized, Marked nor Counted", driver)
		}
		if err != nil {
			return err
		}
		if len(placeholders) == 0 && slices.ContainsFunc(going, func(m Machine) bool { return m.Failure != nil }) {
			w.edit(func(j *journal) { j.failure = nil })
		}
		return w.withdrawPlaceholders(ctx, placeholders, force)
	})
	if err != nil && len(marks) > 0 {
		err = errors.Join(err, g.unmark(ctx, marks))
	}
	// After a plain error the core would put the whole batch back in service.
	if err != nil && slices.ContainsFunc(chosen, g.view().isLeaving) {
		return unknownOutcome(err)
	}
	return err
}

// awaitClearAnswer reads the group again once no stale answer can hide a resize with an unknown outcome.
// After a deletion, the size would no longer tell whether that resize took effect.
func (w *write) awaitClearAnswer(ctx context.Context) error {
	var wait time.Duration
	w.edit(func(j *journal) {
		for _, e := range j.unshown(false) {
			if e.kind != deletion {
				wait = max(wait, time.Until(e.answered.Add(j.lag.Stale)))
			}
		}
	})
	if _, marked := w.driver.(Marked); marked || wait == 0 || !Pause(ctx, wait) {
		return ctx.Err()
	}
	return w.reread(ctx)
}

func (v *view) checkMinimum(drop int, force bool) error {
	if least := v.least(force); drop > 0 && v.Target-drop < least {
		return fmt.Errorf("removing %d of %d nodes would pass the minimum of %d", drop, v.Target, least)
	}
	return nil
}

// deletions lowers the size for the first drop machines.
func deletions(machines []Machine, drop int) (entries []*entry) {
	for i, m := range machines {
		e := &entry{kind: deletion, phase: sent, machine: m}
		if i < drop {
			e.delta = -1
		}
		entries = append(entries, e)
	}
	return entries
}

func (w *write) removeSized(ctx context.Context, driver Sized, going []Machine, force bool) error {
	v, drop := w.view(), len(going)
	if force && v.Floor > 0 {
		drop = min(drop, max(v.Target-v.Floor, 0))
	} else if err := v.checkMinimum(drop, force); err != nil {
		return err
	}
	for len(going) > 0 {
		// One request either lowers the size for all its machines, or for none.
		n := min(cmp.Or(drop, len(going)), cmp.Or(w.provider.config.DeleteBatch, len(going)))
		request := Deletion{Machines: going[:n], KeepSize: drop == 0}
		send := func(ctx context.Context) (Operation, error) { return driver.DeleteMachines(ctx, request) }
		if err := w.send(ctx, deletions(request.Machines, drop), send); err != nil {
			return err
		}
		going = going[n:]
		drop = max(drop-n, 0)
	}
	return nil
}

func (w *write) removeMarked(ctx context.Context, driver Marked, going []Machine, force bool, marks *[]Machine) error {
	if len(going) == 0 {
		return nil
	}
	v := w.view()
	// A size that is already below the machines must not drop for them again, or the cloud would take others too.
	drop := min(max(min(v.Target, w.read.Target)-(v.staying-len(going)), 0), len(going))
	if err := v.checkMinimum(drop, force); err != nil {
		return err
	}
	*marks = going
	if err := driver.Mark(ctx, v.State, going); err != nil {
		return err
	}
	entries := deletions(going, drop)
	if drop > 0 {
		return w.setSize(ctx, w.read.Target, entries)
	}
	w.edit(func(j *journal) {
		j.answer(entries, nil, nil)
		j.entries = append(j.entries, entries...)
	})
	return nil
}

// unmark spares the machines that are, or may be, on their way out.
func (g *group) unmark(ctx context.Context, marks []Machine) error {
	if err := g.writing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer g.writing.Release(1)
	v := g.view()
	marks = slices.DeleteFunc(slices.Clone(marks), v.isLeaving)
	driver, marked := v.driver.(Marked)
	if !marked || len(marks) == 0 {
		return nil
	}
	return Contain(ctx, func() error { return driver.Unmark(ctx, marks) })
}

func (g *group) ResumeDeletions(ctx context.Context, drained []*corev1.Node) (resumed []*corev1.Node) {
	for _, node := range slices.SortedFunc(slices.Values(drained), func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) }) {
		if g.resume(ctx, g.provider.config.KeyOf(node), node) {
			resumed = append(resumed, node)
		}
	}
	return resumed
}

// resume reports whether the node's deletion may still take effect, and then makes sure that the journal has it.
func (g *group) resume(ctx context.Context, key string, node *corev1.Node) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	v, now := g.viewLocked(), time.Now()
	text, annotated := node.Annotations[cloudprovider.DeletionRequestedAnnotation]
	requestedAt, err := time.Parse(time.RFC3339, text)
	if err != nil || requestedAt.After(now) {
		requestedAt = now
	}
	m := v.members.find(key, node)
	if m == nil {
		return annotated && v.err != nil
	} else if !m.stays() {
		return m.State == cloudprovider.InstanceDeleting
	}
	_, marked := v.driver.(Marked)
	_, hasSize := v.driver.(Resizer)
	surplus := v.staying > v.Target
	e := &entry{kind: deletion, phase: unknown, machine: *m.Machine, answered: requestedAt, until: requestedAt.Add(g.journal.lag.Deletion)}
	switch {
	case marked && surplus:
		g.journal.answer([]*entry{e}, nil, nil)
	case !annotated || g.requested.Has(m.Key) || !now.Before(e.until):
		return false
	case hasSize && !surplus:
		e.delta = -1
	}
	klog.FromContext(ctx).Info("An earlier deletion of this node may still take effect", "group", g.id, "node", node.Name)
	g.journal.entries = append(g.journal.entries, e)
	g.requested.Insert(m.Key)
	g.cached = nil
	return true
}
