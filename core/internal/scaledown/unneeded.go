package scaledown

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/utilization"
)

// candidates returns the underused nodes that no pod keeps, in the order in which to examine them.
func (p *Planner) candidates(in Input, budgets *drain.Budgets, plan *Plan) []*Unneeded {
	var candidates []*Unneeded
	cluster, released := in.Cluster, releasedNodes(in)
	plan.Utilization = make(map[string]utilization.Utilization, len(cluster.Nodes))
	for _, node := range cluster.Nodes {
		used, kept := p.screen(node, cluster, released[node], plan)
		if held := in.Held[node.Name]; held.Reason != 0 && slices.Contains([]Reason{0, AboveThreshold, RecentlyUnremovable}, kept.Reason) {
			kept = held
		}
		if kept.Reason == AboveThreshold {
			plan.Utilization[node.Name] = used
		}
		if kept.Reason != 0 {
			plan.Kept[node.Name] = kept
			continue
		}
		candidate := &Unneeded{Node: node, Utilization: used, Since: cluster.Now, released: released[node]}
		if t := p.timers[node.UID]; t.holds(node, cluster.Now) {
			candidate.Since = t.since
		}
		candidate.Due = candidate.Since.Add(node.Group.Options.UnneededTime)
		if node.State != observed.Ready {
			candidate.Due = candidate.Since.Add(node.Group.Options.UnreadyTime)
		}
		if candidate.released {
			candidate.Due = candidate.Since
		}
		if p.review(candidate, budgets, cluster.Now, plan) {
			candidate.refusal = p.checkRemoval(node.Group, []*corev1.Node{node.Node})
			candidates = append(candidates, candidate)
		}
	}
	sortCandidates(candidates, in.Templates)
	return candidates
}

// releasedNodes takes the newest, which are those that the gang was waiting for.
func releasedNodes(in Input) map[*observed.Node]bool {
	released := map[*observed.Node]bool{}
	for id, floor := range in.Released {
		group := in.Cluster.Group(id)
		idle := slices.DeleteFunc(slices.Clone(group.Nodes), func(n *observed.Node) bool { return n.HasWork() || n.Removing || n.Leaving })
		slices.SortStableFunc(idle, func(a, b *observed.Node) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
		for _, node := range idle[:min(len(idle), max(in.remaining(group)-floor, 0))] {
			released[node] = true
		}
	}
	return released
}

// compareBools sorts false first.
func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

func (p *Planner) screen(node *observed.Node, cluster *observed.Cluster, released bool, plan *Plan) (utilization.Utilization, Kept) {
	var none utilization.Utilization
	switch {
	case node.Removing || node.Leaving || taints.Has(node.Node, taints.Deletion):
		return none, Kept{Reason: BeingDeleted}
	case node.Group == nil:
		return none, Kept{Reason: NoGroup}
	case node.Group.Err != nil:
		return none, Kept{Reason: UnexpectedError, Detail: node.Group.Err.Error()}
	case node.Group.Target <= node.Group.MinSize():
		return none, Kept{Reason: GroupAtMinimum}
	case cluster.Now.Before(plan.QuietUntil[node.Group.ID()]) && !released:
		return none, Kept{Reason: GroupCoolingDown}
	case !node.Steady():
		return none, Kept{Reason: Starting}
	case node.State != observed.Ready && !p.options.ScaleDown.UnreadyEnabled:
		return none, Kept{Reason: UnreadyRemovalOff}
	}
	if mark := observed.KeptByMark(node.Node, p.options.Drain); mark != "" {
		return none, Kept{Reason: DisabledByAnnotation, Detail: "it is annotated " + mark, Release: "remove the mark"}
	}
	if refused, recently := p.unremovable[node.UID]; recently && !released && refused.holds(node) {
		refused.Reason = RecentlyUnremovable
		return none, refused.Kept
	}
	options := node.Group.Options
	if err := cmp.Or(config.CheckThreshold(options.UtilizationThreshold),
		config.CheckThreshold(options.GPUUtilizationThreshold)); err != nil {
		return none, Kept{Reason: GroupRefuses, Detail: err.Error(), Warn: true}
	}
	used, err := p.measure(node, cluster)
	if err != nil {
		return none, Kept{Reason: UnexpectedError, Detail: err.Error()}
	}
	threshold := options.UtilizationThreshold
	if _, labelled := node.Labels[cluster.GPULabel]; labelled || used.HasGPUs {
		threshold = options.GPUUtilizationThreshold
	}
	if used.Value > threshold {
		return used, Kept{Reason: AboveThreshold, Detail: used.Resource}
	}
	return used, Kept{}
}

func (r refusal) holds(node *observed.Node) bool {
	return r.pod == "" || slices.ContainsFunc(node.Sim.Pods(), func(pod *simulator.Pod) bool { return pod.UID == r.pod })
}

func (p *Planner) checkRemoval(group *observed.Group, nodes []*corev1.Node) error {
	checker, ok := group.NodeGroup.(cloudprovider.RemovalChecker)
	if !ok {
		return nil
	}
	return p.guard.Do(contain.Group(group.Name()), func() error { return checker.CheckRemoval(nodes) })
}

// review applies the drain rules to the pods that the simulation now has on the node.
func (p *Planner) review(node *Unneeded, budgets *drain.Budgets, now time.Time, plan *Plan) bool {
	defer p.guard.Recover(contain.Node(node.Name), func() {
		plan.Kept[node.Name] = Kept{Reason: UnexpectedError, Detail: contain.ErrPanic.Error()}
	})
	pods := make([]*corev1.Pod, len(node.Sim.Pods()))
	for i, pod := range node.Sim.Pods() {
		pods[i] = pod.Pod
	}
	review := p.rules.Review(pods, budgets, now)
	if review.Blocker != nil {
		p.refuse(node, keptBy(review.Blocker), review.Blocker.Pod.UID, now, plan)
		return false
	}
	node.review = review
	node.reviewed = len(pods)
	node.Pods = slices.DeleteFunc(slices.Clone(review.Move), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
	return true
}

func (p *Planner) refuse(node *Unneeded, kept Kept, pod types.UID, now time.Time, plan *Plan) {
	plan.Kept[node.Name] = kept
	p.unremovable[node.UID] = refusal{Kept: kept, pod: pod, until: now.Add(p.options.ScaleDown.RecheckTimeout)}
}
