package scaledown

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/limits"
)

// picking is the choice of the unneeded nodes that go now.
type picking struct {
	*Planner
	Input
	plan              *Plan
	ledger            *limits.Ledger
	slots, drainSlots int
	// going has this plan's removals by group id. emptiesGo marks groups of which it removes an empty node.
	going     map[string][]*corev1.Node
	emptiesGo map[string]bool
}

func (p *Planner) pick(in Input, plan *Plan) {
	nodes := slices.DeleteFunc(slices.Clone(plan.Unneeded), func(n *Unneeded) bool {
		return in.Cluster.Now.Before(plan.CoolDownOf(n)) && !n.released || n.review.Finishing != nil
	})
	if len(nodes) == 0 {
		return
	}
	slices.SortStableFunc(nodes, func(a, b *Unneeded) int {
		return cmp.Or(cmp.Compare(a.Group.Rank, b.Group.Rank), compareBools(!a.Empty(), !b.Empty()), compareBools(a.overdraws, b.overdraws))
	})
	removals, drains := in.Underway.count()
	k := &picking{
		Planner: p, Input: in, plan: plan, going: map[string][]*corev1.Node{}, emptiesGo: map[string]bool{},
		ledger:     limits.New(p.options, in.Cluster, in.Templates, func(n *observed.Node) bool { return !n.Leaving && !n.Removing }),
		slots:      p.options.ScaleDown.MaxParallelism - removals,
		drainSlots: p.options.ScaleDown.MaxDrainParallelism - drains,
	}
	for _, group := range in.Cluster.Groups {
		if group.Options.ZeroOrMax {
			k.pickAtomic(group, slices.DeleteFunc(slices.Clone(nodes), func(n *Unneeded) bool { return n.Group != group }))
		}
	}
	for _, node := range nodes {
		// Such a group's nodes are deleted together, so an empty one would have to wait for the drain.
		holdsUp := node.Group.TaintSignalled() && !node.Empty() && k.emptiesGo[node.Group.ID()]
		// Without a slot a node keeps its timer, and goes in a later loop.
		if !node.Group.Options.ZeroOrMax && k.mayGo(node) && k.hasSlot(node) && !holdsUp {
			k.reserve(node)
			k.take(node)
		}
	}
}

// pickAtomic takes all of an atomic group's nodes or none. One free slot is enough for them all.
func (k *picking) pickAtomic(group *observed.Group, nodes []*Unneeded) {
	var due []*Unneeded
	for _, node := range nodes {
		if k.mayGo(node) {
			k.reserve(node)
			due = append(due, node)
		}
	}
	complete := len(due) == group.Target || len(due) == len(group.Nodes)
	goes := complete && !slices.ContainsFunc(due, func(n *Unneeded) bool { return !k.hasSlot(n) })
	for _, node := range due {
		if goes {
			k.take(node)
			continue
		}
		k.ledger.Add(k.ledger.NodeSize(node.Node), 1)
		if !complete {
			k.plan.Kept[node.Name] = Kept{Reason: AtomicIncomplete}
		}
	}
}

// mayGo notes the reason if the node may not.
func (k *picking) mayGo(node *Unneeded) bool {
	kept := k.obstacle(node)
	if kept.Reason != 0 {
		k.plan.Kept[node.Name] = kept
	}
	return kept.Reason == 0
}

func (k *picking) obstacle(node *Unneeded) Kept {
	group, going := node.Group, k.going[node.Group.ID()]
	early := node.Due.After(node.Since) && !k.Cluster.Now.After(node.Due)
	switch needed := k.ledger.Needed(k.ledger.NodeSize(node.Node)); {
	case node.refusal != nil:
		return Kept{Reason: GroupRefuses, Detail: node.refusal.Error(), Warn: !early}
	case early && node.State == observed.Ready:
		return Kept{Reason: NotUnneededLong}
	case early:
		return Kept{Reason: NotUnreadyLong}
	case k.remaining(group)-len(going) <= group.MinSize():
		return Kept{Reason: GroupAtMinimum}
	case len(needed) > 0:
		return Kept{Reason: ResourceMinimum, Detail: strings.Join(needed, ", ")}
	}
	if err := k.checkRemoval(group, slices.Concat(k.Underway.NodesOf(group), going, []*corev1.Node{node.Node.Node})); err != nil {
		return Kept{Reason: GroupRefuses, Detail: err.Error()}
	}
	return Kept{}
}

func (k *picking) hasSlot(node *Unneeded) bool {
	return k.slots > 0 && !k.Underway.Closed[node.Group.ID()] && (node.Empty() || k.drainSlots > 0)
}

// reserve counts the node against its group's and the cluster's minima.
func (k *picking) reserve(node *Unneeded) {
	k.ledger.Add(k.ledger.NodeSize(node.Node), -1)
	k.going[node.Group.ID()] = append(k.going[node.Group.ID()], node.Node.Node)
}

func (k *picking) take(node *Unneeded) {
	k.plan.Removals = append(k.plan.Removals, node)
	k.slots--
	if node.Empty() {
		k.emptiesGo[node.Group.ID()] = true
	} else {
		k.drainSlots--
	}
}
