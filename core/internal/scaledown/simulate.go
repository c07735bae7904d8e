package scaledown

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// simulate empties one candidate after another, and keeps the result of each that works.
func (p *Planner) simulate(ctx context.Context, in Input, candidates []*Unneeded, budgets *drain.Budgets, plan *Plan) {
	if len(candidates) == 0 {
		return
	}
	cluster := in.Cluster
	isHeld := func(node *simulator.Node) bool { return in.Held[node.Name()].Reason == HeldForGang }
	search := newSearch(p.snapshot, slices.DeleteFunc(destinations(cluster, candidates), isHeld), candidates)
	began := time.Now()
	limit := p.unneededLimit()
	for _, node := range candidates {
		atomic := node.Group.Options.ZeroOrMax
		// An empty node is paid for while it waits behind the drains of less preferred groups.
		passedOver := node.Empty() && node.Group.Rank > candidates[0].Group.Rank
		if limit <= 0 && !atomic && !passedOver || time.Since(began) > p.options.ScaleDown.SimulationTimeout || ctx.Err() != nil {
			plan.Kept[node.Name] = Kept{Reason: NotReached}
			continue
		}
		// Most nodes that stay do so for lack of room, which is far cheaper to find out than the rest.
		stuck := search.tooLarge(node.movable())
		// Earlier candidates may have spent budgets, or moved pods here.
		if budgets.Spent() || stuck == nil && len(node.Sim.Pods()) != node.reviewed {
			if removable := p.review(node, budgets, cluster.Now, plan); !removable {
				continue
			}
		}
		if stuck == nil {
			stuck = p.vacate(ctx, node, search, cluster.Now)
		}
		if stuck != nil {
			detail, own := noPlaceFor(stuck, node)
			p.refuse(node, Kept{Reason: NoPlaceForPods, Detail: detail}, own, cluster.Now, plan)
			continue
		}
		plan.Unneeded = append(plan.Unneeded, node)
		if node.review.Finishing != nil {
			plan.Kept[node.Name] = keptBy(node.review.Finishing)
		} else if node.refusal == nil {
			node.overdraws = budgets.Spend(node.review)
		}
		if !atomic {
			limit--
		}
	}
}

// noPlaceFor blames the pod only if it really runs on the node.
func noPlaceFor(pod *simulator.Pod, node *Unneeded) (detail string, own types.UID) {
	if slices.ContainsFunc(node.Pods, func(own *corev1.Pod) bool { return own.UID == pod.UID }) {
		return fmt.Sprintf("pod %s/%s fits on no other node", pod.Namespace, pod.Name), pod.UID
	}
	return "its room is needed for pods that wait, or that move off other nodes", ""
}

// destinations puts the nodes that are likeliest to stay first, so that few pods move twice.
func destinations(cluster *observed.Cluster, candidates []*Unneeded) []*simulator.Node {
	isCandidate := make(map[*observed.Node]bool, len(candidates))
	var last []*observed.Node
	for _, candidate := range slices.Backward(candidates) {
		isCandidate[candidate.Node] = true
		last = append(last, candidate.Node)
	}
	first := slices.DeleteFunc(slices.Clone(cluster.Nodes), func(n *observed.Node) bool { return isCandidate[n] })
	var nodes []*simulator.Node
	for _, node := range slices.Concat(first, last) {
		if node.State == observed.Ready && node.Steady() && !node.Removing && !node.Spec.Unschedulable && len(node.Faults) == 0 {
			nodes = append(nodes, node.Sim)
		}
	}
	return nodes
}

// unneededLimit keeps a loop from simulating far more nodes than can be removed before their turn comes.
func (p *Planner) unneededLimit() int {
	parallel := p.options.ScaleDown.MaxParallelism
	loops := max(int(p.options.GroupDefaults.UnneededTime/max(p.shortestGap, time.Millisecond)), 1)
	return min(len(p.timers)+2*parallel, parallel*loops+parallel)
}

// movable returns the pods that the last review wants moved, and those that have come since.
func (u *Unneeded) movable() []*simulator.Pod {
	pods, move := make([]*simulator.Pod, 0, len(u.Sim.Pods())), u.review.Move
	for _, pod := range u.Sim.Pods()[:u.reviewed] {
		if len(move) > 0 && move[0] == pod.Pod {
			pods = append(pods, pod)
			move = move[1:]
		}
	}
	return append(pods, u.Sim.Pods()[u.reviewed:]...)
}

func largestFirst(a, b *simulator.Pod) int {
	return cmp.Compare(b.Requests().MilliCPU, a.Requests().MilliCPU)
}

// vacate moves the node's pods in the simulation. It returns a pod that fits nowhere, and then changes nothing.
func (p *Planner) vacate(ctx context.Context, node *Unneeded, search search, now time.Time) *simulator.Pod {
	before := p.snapshot.Mark()
	search.exclude(node.Sim)
	// The node stays as a tainted, empty domain, as it will be while its pods are being replaced.
	tainted := *node.Node.Node
	tainted.Spec.Taints = append(slices.Clone(tainted.Spec.Taints), taints.New(taints.Deletion, now))
	p.snapshot.SetObject(node.Sim, &tainted)

	// All leave before any is placed, so that a claim which they share is freed.
	evicted := node.movable()
	for i, pod := range evicted {
		evicted[i] = p.snapshot.Unschedule(node.Sim, pod)
	}
	slices.SortStableFunc(evicted, largestFirst)
	for _, pod := range evicted {
		if !search.place(ctx, pod) {
			p.snapshot.Rollback(before)
			return pod
		}
	}
	return nil
}
