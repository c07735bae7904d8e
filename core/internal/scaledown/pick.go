package scaledown

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/limits"
	"k8s.io/autoscaler/cluster-autoscaler/internal/observed"
)

// pick chooses, among the unneeded nodes, those that go now (D8, D9, X1).
func (p *Planner) pick(in Input, plan *Plan) {
	if len(plan.Unneeded) == 0 {
		return
	}
	nodes := slices.Clone(plan.Unneeded)
	slices.SortStableFunc(nodes, func(a, b *Unneeded) int {
		return cmp.Or(compareBools(!a.Empty(), !b.Empty()), compareBools(a.overdraws, b.overdraws))
	})
	ledger := limits.New(p.options, in.Cluster, in.Templates, func(n *observed.Node) bool { return !n.Leaving && !n.Removing })
	slots := p.options.ScaleDown.MaxParallelism - in.Underway.Removals
	drainSlots := p.options.ScaleDown.MaxDrainParallelism - in.Underway.Drains
	going, emptiesGo := map[string]int{}, map[string]bool{}
	maps.Copy(going, in.Underway.ByGroup)

	for _, node := range nodes {
		id, size := node.Group.ID(), ledger.NodeSize(node.Node)
		// Such a group's nodes are deleted together, so an empty one would have to wait for the drain.
		_, together := node.Group.NodeGroup.(cloudprovider.TaintSignalledGroup)
		switch early, needed := tooEarly(node, in.Cluster.Now), ledger.Needed(size); {
		case early != 0:
			plan.Kept[node.Name] = Kept{Reason: early}
		case node.Group.Target-going[id] <= node.Group.MinSize():
			plan.Kept[node.Name] = Kept{Reason: GroupAtMinimum}
		case len(needed) > 0:
			plan.Kept[node.Name] = Kept{ResourceMinimum, strings.Join(needed, ", ")}
		case node.finishing != nil:
			plan.Kept[node.Name] = Kept{BlockedByPod, "pod " + node.finishing.Namespace + "/" + node.finishing.Name + " is to run to completion"}
		case slots <= 0 || in.Underway.Closed[id] || !node.Empty() && (drainSlots <= 0 || together && emptiesGo[id]):
			// It keeps its timer, and goes in a later loop.
		default:
			plan.Removals = append(plan.Removals, node)
			ledger.Add(size, -1)
			going[id]++
			slots--
			if node.Empty() {
				emptiesGo[id] = true
			} else {
				drainSlots--
			}
		}
	}
}

func tooEarly(node *Unneeded, now time.Time) Reason {
	wait, reason := node.Group.Options.UnneededTime, NotUnneededLong
	if node.State != observed.Ready {
		wait, reason = node.Group.Options.UnreadyTime, NotUnreadyLong
	}
	if wait > 0 && now.Sub(node.Since) <= wait {
		return reason
	}
	return 0
}
