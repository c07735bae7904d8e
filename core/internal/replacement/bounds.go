package replacement

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/limits"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

// limits counts old and new nodes alike, with those on their way and this loop's orders.
func (r *Round) limits() *limits.Ledger {
	if r.ledger == nil {
		r.ledger = limits.New(r.options, r.Cluster, r.Templates, func(*observed.Node) bool { return true })
		for _, group := range r.Cluster.Groups {
			r.ledger.Add(r.ledger.TemplateSize(group), r.State.Groups[group.ID()].Absent(group.Target))
		}
		for _, order := range r.ScaleUp.Orders {
			r.ledger.Add(r.ledger.TemplateSize(order.Group), order.To-order.From)
		}
	}
	return r.ledger
}

// headroom returns how many nodes the group may get beyond those that are planned, and a clause on why no more.
func (r *Round) headroom(group *observed.Group, planned int) (int, string) {
	state, ledger := r.State.Groups[group.ID()], r.limits()
	switch {
	case state.Backoff != nil:
		return 0, fmt.Sprintf("group %s is backed off after a failed order", group.Name())
	case !state.Healthy || r.Templates[group.ID()] == nil:
		return 0, fmt.Sprintf("group %s is not ready to grow", group.Name())
	}
	own := max(group.MaxSize()-group.Target-r.ordered[group]-planned, 0)
	allowed, _ := ledger.Room(ledger.TemplateSize(group), 1)
	if allowed = min(allowed, ledger.NodeRoom()); allowed < own {
		return allowed, fmt.Sprintf("a limit or a quota allows no more nodes of group %s", group.Name())
	}
	return own, fmt.Sprintf("group %s is at its maximum", group.Name())
}

// surplus is how far the group stays above its minimum once all that is under way has ended.
func (r *Round) surplus(group *observed.Group) int {
	surplus := group.Target + r.ordered[group] - group.MinSize() - len(r.Underway.NodesOf(group))
	for _, correction := range r.State.Corrections {
		if correction.Group == group {
			surplus -= correction.Shrinks()
		}
	}
	for node := range r.sourceOf {
		if node.Group == group && !r.isDraining(node) {
			surplus--
		}
	}
	return surplus
}

func (r *Round) isDraining(node *observed.Node) bool {
	return slices.ContainsFunc(r.Underway.NodesOf(node.Group), func(n *corev1.Node) bool { return n.UID == node.UID })
}

// neededResources lists the cluster's minima that the nodes which stay would not reach without these.
func (r *Round) neededResources(sources []*observed.Node, target *observed.Group, bought int) []string {
	bounds := r.options.Limits
	if bounds.Cores.Min+bounds.MemoryBytes.Min == 0 && len(bounds.GPUs) == 0 {
		return nil
	}
	last := sources[len(sources)-1]
	ledger := limits.New(r.options, r.Cluster, r.Templates, func(n *observed.Node) bool {
		return n == last || !n.Leaving && !n.Removing && !slices.Contains(sources, n)
	})
	ledger.Add(ledger.TemplateSize(target), bought)
	return ledger.Needed(ledger.NodeSize(last))
}

// refusal asks the node's group whether it can give the node up.
func (r *Round) refusal(node *observed.Node) error {
	checker, ok := node.Group.NodeGroup.(cloudprovider.RemovalChecker)
	if !ok {
		return nil
	}
	nodes := append(r.Underway.NodesOf(node.Group), node.Node)
	return r.guard.Do(contain.Group(node.Group.Name()), func() error { return checker.CheckRemoval(nodes) })
}

// removalObstacle is a clause on why the source cannot be drained in this loop, or is empty.
func (r *Round) removalObstacle(node *observed.Node, drains bool) string {
	group := node.Group
	started := -len(r.Underway.NodesOf(group))
	for _, n := range group.Nodes {
		if !n.Leaving && n.State != observed.NotStarted {
			started++
		}
	}
	switch needed := r.neededResources([]*observed.Node{node}, group, 0); {
	case taints.Has(node.Node, taints.Deletion):
		return "it has a deletion taint already"
	case started <= group.MinSize() || r.surplus(group) < 0:
		return fmt.Sprintf("group %s needs another node to stay at its minimum", group.Name())
	case len(needed) > 0:
		return "the cluster needs another node to stay at its minimum of " + strings.Join(needed, ", ")
	case !r.Underway.HasSlot(r.options.ScaleDown, group, drains):
		return "other removals are under way"
	}
	if err := r.refusal(node); err != nil {
		return fmt.Sprintf("group %s cannot shrink: %v", group.Name(), err)
	}
	return ""
}
