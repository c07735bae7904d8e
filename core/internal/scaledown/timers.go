package scaledown

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
)

// timer says for how long a node has been unneeded.
type timer struct {
	since time.Time
	// due is zero for a timer that is only carried over.
	due time.Time
	// missedAt is the first of the latest loops that could not judge the node, or zero.
	missedAt time.Time
}

// holds is false once the node has gone unjudged for as long as it takes to be removed. A shorter gap is bridged,
// or an error every few minutes would keep every node.
func (t timer) holds(node *observed.Node, now time.Time) bool {
	return !t.since.IsZero() && (t.missedAt.IsZero() || now.Sub(t.missedAt) < node.Group.Options.UnneededTime)
}

func (t timer) missed(now time.Time) timer {
	return timer{since: t.since, missedAt: cmp.Or(t.missedAt, now)}
}

// Skip is for a loop that could not tell which nodes are needed.
func (p *Planner) Skip(now time.Time) {
	for uid, t := range p.timers {
		p.timers[uid] = t.missed(now)
	}
}

// keepTimers carries this plan's timers over to the next, and notes how long nodes have been kept waiting.
func (p *Planner) keepTimers(cluster *observed.Cluster, plan *Plan) {
	last, wasSkipped, now := p.timers, p.skippedAt, cluster.Now
	p.timers = map[types.UID]timer{}
	p.skippedAt = map[types.UID]time.Time{}
	plan.NeededAgain = map[string]time.Duration{}
	for _, node := range plan.Unneeded {
		p.timers[node.UID] = timer{since: node.Since, due: node.Due}
		delete(last, node.UID)
	}
	for _, node := range cluster.Nodes {
		t, reason := last[node.UID], plan.Kept[node.Name].Reason
		if reason == NotReached {
			p.skippedAt[node.UID] = cmp.Or(wasSkipped[node.UID], now)
			plan.LongestSkipped = max(plan.LongestSkipped, now.Sub(p.skippedAt[node.UID]))
		}
		switch unjudged := reason == NotReached || reason == UnexpectedError; {
		case unjudged && t.holds(node, now):
			p.timers[node.UID] = t.missed(now)
		case !t.due.IsZero() && now.After(t.due):
			plan.NeededAgain[node.Name] = now.Sub(t.due)
		}
	}
}

// resumeTimers trusts the soft taints if the previous leader was keeping them true until recently.
func (p *Planner) resumeTimers(cluster *observed.Cluster) {
	p.timers = map[types.UID]timer{}
	ttl := p.options.ScaleDown.SoftTaintTTL
	for _, node := range cluster.Nodes {
		at, marked := taints.Time(node.Node, taints.Soft)
		if !marked || node.Group == nil || at.After(cluster.Now) {
			continue
		}
		if cluster.Now.Sub(p.lastLeaderAt) < node.Group.Options.UnneededTime || ttl > 0 && cluster.Now.Sub(at) <= ttl {
			p.timers[node.UID] = timer{since: at}
		}
	}
}

func (p *Planner) planSoftTaints(cluster *observed.Cluster, steering map[*observed.Node]taints.Steering, plan *Plan) {
	going := map[types.UID]bool{}
	for _, node := range plan.Removals {
		going[node.UID] = true
	}
	for _, node := range cluster.Nodes {
		if node.Group == nil || node.Removing || node.Leaving || going[node.UID] || taints.Has(node.Node, taints.Deletion) {
			continue
		}
		// The timer of a node that a long job keeps runs too, and new pods should go there all the same.
		_, timed := p.timers[node.UID]
		unneeded := timed && steering[node] != taints.FillFirst
		switch wanted, has := unneeded && p.options.ScaleDown.SoftTaintLimit > 0, taints.Has(node.Node, taints.Soft); {
		case wanted && !has:
			plan.Mark = append(plan.Mark, node)
		case has && !wanted:
			plan.Unmark = append(plan.Unmark, node)
		}
	}
}
