package replacement

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

func (r *Round) startRepairs(ctx context.Context) {
	for _, broken := range r.plan.Broken {
		broken.State = Blocked
		broken.Detail = contain.ErrPanic.Error()
		before := r.snapshot.Mark()
		_ = r.guard.Do(contain.Node(broken.Node.Name), func() error { // the state stands for a panic
			broken.State, broken.Detail = r.triage(ctx, broken)
			return nil
		})
		if broken.State != Repairing {
			r.snapshot.Rollback(before)
		}
	}
}

// triage decides on a broken node's taint, and starts its repair if it can.
func (r *Round) triage(ctx context.Context, broken *Broken) (RepairState, string) {
	node, group := broken.Node, broken.Node.Group
	if p := r.sourceOf[node]; p != nil || node.Removing {
		return Repairing, "it is being replaced or removed"
	}
	if cause := r.veto(node); cause != "" {
		return LeftAlone, cause
	}
	if r.now.Before(broken.Due) {
		return Delayed, "it is repaired if the fault lasts until " + gangs.Clock(broken.Due)
	}
	// A node that was closed stays closed while nothing is decided.
	if effectOn(node.Node) == corev1.TaintEffectNoSchedule {
		r.effects[node] = corev1.TaintEffectNoSchedule
	}
	switch {
	case r.plan.Stopped[group.ID()] != "":
		return Blocked, "the breaker is open: " + r.plan.Stopped[group.ID()]
	case r.Halted || group.Err != nil || taints.Has(node.Node, taints.Deletion):
		return Delayed, "its group cannot be scaled at the moment"
	}

	h := r.ofNode(node)
	headroom, full := r.headroom(group, 0)
	soldOut := r.State.Groups[group.ID()].Backoff != nil || h.SoldOut && h.Retry.Active(r.now)
	deleteFirst := r.options.Repair.DeleteFirst && (soldOut || headroom == 0) && r.surplus(group) > 0
	r.effects[node] = corev1.TaintEffectNoSchedule
	switch {
	case !deleteFirst && soldOut && r.partlyWorks(node):
		delete(r.effects, node)
		return Blocked, "it stays in use, since its group has not delivered another node"
	case headroom < 1-r.surplus(group):
		if r.partlyWorks(node) {
			delete(r.effects, node)
		}
		return Blocked, "its group is at its minimum, and " + full
	case h.Retry.Active(r.now) && (!deleteFirst || !h.SoldOut):
		return Delayed, "its last repair was given up, and the next try is at " + gangs.Clock(h.Retry.Until())
	}
	return r.startRepair(ctx, broken, deleteFirst)
}

// startRepair buys only what the pods that may leave need, and what a minimum needs once the node can go.
func (r *Round) startRepair(ctx context.Context, broken *Broken, deleteFirst bool) (RepairState, string) {
	node, group := broken.Node, broken.Node.Group
	pods, blocker := r.evictablePods(node)
	if blocker != "" {
		pods = aheadOfOthers(node, pods)
		deleteFirst = false
	}
	if blocker != "" && len(pods) == 0 {
		return Blocked, blocker
	}
	underway := 0
	for source, p := range r.sourceOf {
		if p.Reason == Repair && source.Group == group {
			underway++
		}
	}
	if underway >= max(len(group.Nodes)/10, 1) {
		return Delayed, "other nodes of its group are being repaired"
	}

	headroom, full := r.headroom(group, 0)
	space := r.newRoom(group, true, headroom)
	if stuck := space.vacate(ctx, node, pods, false); len(stuck) > 0 && !deleteFirst {
		if len(space.opened) < headroom {
			full = "a new node of its group would not take it"
		}
		blocker = cmp.Or(blocker, fmt.Sprintf("pod %s has no room elsewhere, and %s", nameOf(stuck[0]), full))
		if len(aheadOfOthers(node, space.moved)) == 0 {
			return Blocked, blocker
		}
	} else if deleteFirst {
		space.moved = pods
		space.opened = nil
	}
	for blocker == "" && !deleteFirst &&
		(len(space.opened) < 1-r.surplus(group) || len(r.neededResources([]*observed.Node{node}, group, len(space.opened))) > 0) {
		if len(space.opened) == headroom {
			return Blocked, "a minimum needs another node, and " + full
		}
		space.opened = append(space.opened, space.addNode(ctx))
	}
	r.start(record{Reason: Repair, DeleteFirst: deleteFirst}, group, []*observed.Node{node}, space, broken.Fault.Detail)
	r.plan.Shrinking[group.ID()]++
	return Repairing, "a " + r.plan.Starts[len(r.plan.Starts)-1].Summary() + " starts now"
}

// partlyWorks is true for a ready node that still offers a GPU, or is of a group without any.
func (r *Round) partlyWorks(node *observed.Node) bool {
	offered := &corev1.Node{ObjectMeta: node.ObjectMeta, Status: corev1.NodeStatus{Capacity: node.Status.Allocatable}}
	hasGPU := gpu.Drivers(r.options.GPUDrivers).Count(offered, node.Sim.Devices(), 0)+len(r.snapshot.Held(node.Sim)) > 0
	return node.State == observed.Ready && (hasGPU || !r.hasGPUs(node.Group))
}

// purposeFor counts only the signals that have lasted, since a pod loses its work by them.
func (r *Round) purposeFor(node *observed.Node) drain.Purpose {
	purpose := drain.Purpose{Replacement: true}
	for _, fault := range node.Faults {
		due := cmp.Or(fault.Since, r.firstSeen[node.UID][fault.Signal].Time, r.now).Add(fault.Wait)
		if !r.now.Before(due) {
			purpose.Holders = append(purpose.Holders, fault.Holders...)
		}
		if limit := r.options.Repair.DrainDeadline; limit > 0 && !r.now.Before(due.Add(limit)) {
			purpose.Overdue = true
		}
	}
	return purpose
}

// evictablePods returns the pods that may leave a broken node, and a clause on one that may not, if there is any.
func (r *Round) evictablePods(node *observed.Node) (pods []*corev1.Pod, blocker string) {
	rules, budgets := r.rules.For(r.purposeFor(node)), drain.NewBudgets(r.rules.Listers.PodDisruptionBudgets)
	// A pod that is only expected here will go elsewhere once the node is closed.
	bound := slices.DeleteFunc(podsOn(node), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
	whole := rules.Review(bound, budgets, r.now)
	hold := cmp.Or(whole.Blocker, whole.Finishing)
	if hold == nil {
		return whole.Move, ""
	}
	for _, pod := range bound {
		if pod != hold.Pod {
			pods = append(pods, rules.Review([]*corev1.Pod{pod}, budgets, r.now).Move...)
		}
	}
	return pods, hold.Error()
}

// aheadOfOthers leaves out the pods that are stopping, and those that came in spite of the taint and would come again.
func aheadOfOthers(node *observed.Node, pods []*corev1.Pod) []*corev1.Pod {
	const schedulerLag = 10 * time.Second
	closedAt, closed := taints.Time(node.Node, taints.Replacing)
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || closed && pod.CreationTimestamp.After(closedAt.Add(schedulerLag))
	})
}
