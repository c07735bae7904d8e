package report

import (
	"cmp"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
)

// delayReasons names what can keep an unneeded node past its timer, as upstream does where it has the reason.
var delayReasons = map[scaledown.Reason]string{
	scaledown.GroupAtMinimum:   "NodeGroupMinSizeReached",
	scaledown.AtomicIncomplete: "AtomicScaleDownFailed",
	scaledown.ResourceMinimum:  "MinimalResourceLimitExceeded",
	scaledown.BlockedByPod:     "BlockedByOnCompletionPod",
	scaledown.GroupRefuses:     "NodeGroupRefuses",
}

// observeRemovalLatency records the nodes that stop being unneeded in this loop, each with the last thing that kept it.
func (r *Reporter) observeRemovalLatency(plan scaledown.Plan, now time.Time) {
	observe := func(node, deleted string, overdue time.Duration) {
		r.metrics.RemovalLatency.WithLabelValues(deleted, cmp.Or(r.delays[node], "none")).Observe(overdue.Seconds())
	}
	for _, node := range plan.Removals {
		if now.After(node.Due) {
			observe(node.Name, "true", now.Sub(node.Due))
		}
	}
	for node, overdue := range plan.NeededAgain {
		observe(node, "false", overdue)
	}
	delays := make(map[string]string, len(plan.Unneeded))
	for _, node := range plan.Unneeded {
		delays[node.Name] = cmp.Or(delayReasons[plan.Kept[node.Name].Reason], r.delays[node.Name])
	}
	r.delays = delays
}
