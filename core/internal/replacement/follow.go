package replacement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/utilization"
)

// orderLag is how long an order of the previous leader's may take to show in the group's target.
const orderLag = 2 * time.Minute

// verdict is what one loop makes of a replacement.
type verdict struct {
	step   Step
	detail string
	// undelivered lays a failure at the target's door.
	undelivered bool
}

func waiting(format string, args ...any) verdict {
	return verdict{step: Waiting, detail: fmt.Sprintf(format, args...)}
}

func cancelled(format string, args ...any) verdict {
	return verdict{step: Cancelled, detail: fmt.Sprintf(format, args...)}
}

func (r *Round) followAll(ctx context.Context) {
	sources := map[*replacement][]*observed.Node{}
	for _, p := range r.active {
		for _, was := range p.sources {
			if node := r.Cluster.Node(was.Name); node != nil && node.UID == was.UID && !node.Leaving {
				sources[p] = append(sources[p], node)
				r.claim(p, node)
			}
		}
	}
	r.active = slices.DeleteFunc(r.active, func(p *replacement) bool {
		before, v := r.snapshot.Mark(), verdict{step: Failed, detail: contain.ErrPanic.Error()}
		_ = r.guard.Do(contain.Node(p.sources[0].Name), func() error { // the verdict stands for a panic
			v = r.follow(ctx, p, sources[p])
			return nil
		})
		r.plan.Statuses = append(r.plan.Statuses, r.statusOf(p, v.step, v.detail))
		if v.step.Ended() {
			r.snapshot.Rollback(before)
			r.end(p, sources[p], v)
		} else if target := r.Cluster.Group(p.Target); target != nil {
			for _, node := range r.boughtBy(p, target) {
				r.holdRoom(node.Name, p.sources[0].Name)
			}
		}
		return v.step.Ended()
	})
	for node := range r.sourceOf {
		if node.Group != nil && !r.isDraining(node) {
			r.plan.Shrinking[node.Group.ID()]++
		}
	}
}

// end lifts the marks. Nodes that have come are left to scale-down.
func (r *Round) end(p *replacement, sources []*observed.Node, v verdict) {
	r.ended[p.ID] = r.now
	for _, node := range sources {
		delete(r.sourceOf, node)
		delete(r.effects, node)
		delete(r.plan.Held, node.Name)
	}
	if target := r.Cluster.Group(p.Target); target != nil && v.step != Completed {
		// Only what the target still shows of the order is withdrawn.
		if open := min(p.ordered()-len(r.boughtBy(p, target)), target.Target-p.From); open > 0 {
			r.plan.Withdraw[p.Target] += open
		}
	}
	r.noteOutcome(p, sources, v)
}

// follow takes the next step. The sources are those that are still there.
func (r *Round) follow(ctx context.Context, p *replacement, sources []*observed.Node) verdict {
	target := r.Cluster.Group(p.Target)
	if target != nil {
		r.notePurchases(p, target)
	}
	i := slices.IndexFunc(sources, func(n *observed.Node) bool { return n.UID == p.draining })
	if i < 0 && p.draining != "" {
		p.draining = ""
		p.tookEffect = true
		if target != nil {
			p.Deadline = r.deadlineFor(target)
		}
	}
	switch {
	case len(sources) == 0 && !p.tookEffect && !p.resumed:
		return cancelled("the node has gone")
	// The move counts against the budget meanwhile, or the next would take the workload's other replicas.
	case len(sources) == 0 && p.Reason != Repair && r.now.Before(p.Deadline.Time) && !r.ownersAreReady(p):
		return waiting(notReadyAgain)
	case len(sources) == 0:
		return verdict{step: Completed}
	case i >= 0 && sources[i].Removing:
		return r.duringDrain(ctx, p, sources[i], slices.Delete(slices.Clone(sources), i, i+1), target)
	// A dry run removes nothing, and waits for the leader to.
	case i >= 0 && !r.options.DryRun && r.withdrawn(p, sources[i]) == "":
		cause := cmp.Or(r.Underway.Ended[sources[i].Name], errNotStarted)
		return verdict{step: Failed, detail: fmt.Sprintf("the removal of %s failed: %v", sources[i].Name, cause)}
	}
	for _, node := range sources {
		if cause := r.withdrawn(p, node); cause != "" {
			return cancelled("%s", cause)
		}
	}
	if target == nil {
		return cancelled("group %s is no longer there", p.Target)
	}
	// A deadline that no leader would have set is not believed.
	if r.now.After(p.Deadline.Time) || p.Deadline.After(r.deadlineFor(target).Add(time.Hour)) {
		if p.waitsFor == "" {
			return cancelled("its time ran out while no autoscaler was following it")
		}
		return verdict{step: Failed, detail: "its time ran out while " + p.waitsFor, undelivered: !p.hadRoom && p.ordered() > 0}
	}
	v := r.advance(ctx, p, sources, target)
	p.waitsFor = v.detail
	return v
}

const notReadyAgain = "the pods that were evicted are not ready again"

var errNotStarted = errors.New("the node could not be tainted")

// withdrawn is a clause on why the source is no longer to be replaced, or is empty.
func (r *Round) withdrawn(p *replacement, node *observed.Node) string {
	switch {
	case node.Group == nil:
		return node.Name + " is in no autoscaled group"
	case r.Halted:
		return "scaling has stopped"
	case p.Reason == Repair && r.lasting[node] == nil:
		return "the fault has cleared"
	case p.Reason == Repair:
		return r.veto(node)
	case !r.options.Moves.Enabled:
		return "moves are off"
	}
	if mark := observed.KeptByMark(node.Node, r.moveRules().Options.Drain); mark != "" {
		return node.Name + " is marked " + mark
	}
	return ""
}

// duringDrain keeps the room of the sources that are still to come. That of the drained one is kept as for any removal.
func (r *Round) duringDrain(
	ctx context.Context, p *replacement, node *observed.Node, rest []*observed.Node, target *observed.Group,
) verdict {
	if r.withdrawn(p, node) != "" && !r.Halted {
		// Without its record, a drain that has yet to cost a pod stops.
		delete(r.sourceOf, node)
	}
	if target != nil && p.Reason != Repair {
		space := r.newRoom(target, false, 0)
		for _, source := range rest {
			if pods, _ := r.movablePods(source); source.Group != nil {
				space.vacate(ctx, source, pods, false)
			}
		}
		r.hold(p, space)
	}
	return verdict{step: Draining, detail: node.Name + " is being drained"}
}

// advance simulates again on the nodes as they are, and asks for the next eviction once all the room is usable.
func (r *Round) advance(ctx context.Context, p *replacement, sources []*observed.Node, target *observed.Group) verdict {
	if slices.ContainsFunc(sources, func(n *observed.Node) bool { return n.Group.Err != nil }) || target.Err != nil {
		r.plan.Awaited.Insert(target)
		return waiting("a group cannot be read")
	}
	next, space := &scaledown.Unneeded{Node: sources[0], Purpose: drain.Purpose{Replacement: true}}, r.newRoom(target, p.Reason == Repair, 0)
	next.Utilization, _ = utilization.Meter{Snapshot: r.snapshot, GPUs: r.options.GPUDrivers}.Measure(next.Sim, next.Sim.Pods(), nil)
	var stuck []*corev1.Pod
	var blocker string
	if p.Reason == Repair {
		next.Purpose = r.purposeFor(next.Node)
		next.Pods, blocker = r.evictablePods(next.Node)
		if next.Purpose.WithoutRoom = p.DeleteFirst && r.options.Repair.DeleteFirst; !next.Purpose.WithoutRoom {
			stuck = space.vacate(ctx, next.Node, next.Pods, false)
			next.Pods = space.moved
		}
	}
	for i := 0; p.Reason != Repair && i < len(sources) && len(stuck) == 0; i++ {
		pods, hold := r.movablePods(sources[i])
		if hold != "" && len(pods) == 0 {
			return cancelled("on %s, %s", sources[i].Name, hold)
		}
		stuck = space.vacate(ctx, sources[i], pods, true)
		if i == 0 {
			next.Pods = slices.Clone(space.moved)
			blocker = hold
		}
	}
	lacksNode := p.ordered() > 0 && (len(stuck) > 0 || r.surplus(next.Group) < 0)
	if v, over := r.withoutNodes(p, target, stuck); lacksNode && over {
		return v
	} else if len(stuck) > 0 && (p.Reason != Repair || len(next.Pods) == 0) {
		v := cancelled("pod %s has no room", nameOf(stuck[0]))
		if p.Reason == Repair && p.ordered() > 0 {
			v.step = Failed
		}
		return v
	}
	r.hold(p, space)
	if space.waitsFor > 0 {
		return waiting("the new nodes of group %s are not usable yet", target.Name())
	}
	if len(stuck) > 0 {
		blocker = cmp.Or(blocker, fmt.Sprintf("pod %s has no room", nameOf(stuck[0])))
	}
	return r.evict(p, sources, next, blocker)
}

// withoutNodes judges a replacement whose order does not show. It reports false if the cause lies elsewhere.
func (r *Round) withoutNodes(p *replacement, target *observed.Group, stuck []*corev1.Pod) (verdict, bool) {
	bought := r.boughtBy(p, target)
	switch failure := r.State.Groups[target.ID()].Backoff; {
	case failure != nil:
		return verdict{step: Failed, detail: "the order failed: " + cmp.Or(failure.Message, failure.Code), undelivered: true}, true
	case p.resumed && len(bought) == 0 && r.now.Sub(p.Started.Time) < orderLag:
		return waiting("the previous leader's order has yet to show"), true
	}
	for _, node := range bought {
		v := verdict{step: Failed, undelivered: true}
		if fault := r.lasting[node]; fault != nil {
			v.detail = fmt.Sprintf("the new node %s is broken: %s", node.Name, fault.Detail)
			return v, true
		}
		// The group's next node would be no better for the pods of another source.
		if len(stuck) > 0 && node.Steady() && !node.HasWork() {
			v.detail = fmt.Sprintf("the new node %s does not take pod %s", node.Name, nameOf(stuck[0]))
			return v, true
		}
	}
	return verdict{}, false
}

// evict is for a replacement whose room is usable. The blocker, if any, is a clause on a pod that stays for now.
func (r *Round) evict(p *replacement, sources []*observed.Node, next *scaledown.Unneeded, blocker string) verdict {
	if target := r.Cluster.Group(p.Target); !p.hadRoom && (len(r.boughtBy(p, target)) > 0 || !next.Empty() || p.ordered() == 0) {
		p.hadRoom = true
		r.noteStartTime(p)
	}
	for _, node := range sources {
		r.claim(p, node)
	}
	switch {
	// Once the watch shows the taints, it also shows the pods that landed before them.
	case slices.ContainsFunc(sources, func(n *observed.Node) bool { return !r.markOf(n).isOn(n.Node) }):
		return waiting("the nodes are being closed to new pods")
	case !r.ownersAreReady(p):
		return waiting(notReadyAgain)
	case blocker != "" && p.Reason == Repair:
		return r.evictAhead(p, next, blocker)
	case blocker != "":
		return waiting("%s", blocker)
	}
	if obstacle := r.removalObstacle(next.Node, !next.Empty()); obstacle != "" {
		r.plan.Awaited.Insert(next.Group)
		return waiting("%s", obstacle)
	}
	p.draining = next.UID
	for _, pod := range next.Pods {
		p.noteEvicted(pod)
	}
	r.Underway.Add(next.Node, !next.Empty())
	r.ready = nil
	r.plan.Removals = append(r.plan.Removals, next)
	return verdict{step: Draining, detail: next.Name + " is being drained"}
}

// evictAhead lets pods leave a broken node while others keep it.
func (r *Round) evictAhead(p *replacement, next *scaledown.Unneeded, blocker string) verdict {
	next.Pods = aheadOfOthers(next.Node, next.Pods)
	if len(next.Pods) == 0 {
		return cancelled("%s", blocker)
	}
	p.tookEffect = true
	next.Pods, _ = r.rules.Waves(next.Pods)
	for _, pod := range next.Pods {
		p.noteEvicted(pod)
	}
	r.plan.Evictions = append(r.plan.Evictions, next)
	return verdict{step: Draining, detail: "the pods that may move are leaving " + next.Name}
}

// noteEvicted passes over a pod that was not ready, since its successor may never be.
func (p *replacement) noteEvicted(pod *corev1.Pod) {
	if owner := podkind.ControllerUID(pod); owner != "" && (podkind.Serving(pod) || pod.DeletionTimestamp != nil) {
		p.evicted.Insert(owner)
	}
}

// ownersAreReady is false while a workload that has lost a pod to the replacement has yet to get it back.
func (r *Round) ownersAreReady(p *replacement) bool {
	if p.evicted.Len() == 0 {
		return true
	}
	sources := sets.New[string]()
	for _, node := range p.sources {
		sources.Insert(node.Name)
	}
	for pod := range r.snapshot.Pods() {
		if !p.evicted.Has(podkind.ControllerUID(pod.Pod)) || podkind.Finished(pod.Pod) || drain.LongTerminating(pod.Pod, r.now) {
			continue
		}
		node := r.Cluster.Node(pod.Spec.NodeName)
		stopping := sources.Has(pod.Spec.NodeName) && (pod.Terminating() || node == nil || node.Leaving)
		starting := !pod.CreationTimestamp.Before(&p.Started) && !pod.Terminating() && !podkind.Serving(pod.Pod)
		if stopping || starting {
			return false
		}
	}
	return true
}
