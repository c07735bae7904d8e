package report

import (
	"context"
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/replacement"
)

// reportReplacements sends an event for each step of a move or a repair, and for each change on a broken node.
func (r *Reporter) reportReplacements(ctx context.Context, loop *iteration.Record) {
	last := r.replacements
	r.replacements = map[string]string{}
	isNews := func(subject, message string) bool {
		r.replacements[subject] = message
		return last[subject] != message
	}
	for _, status := range loop.ReplacementStatuses() {
		message, kind, reason := status.String(), corev1.EventTypeNormal, "NodeMove"
		if !isNews("replacement/"+status.ID, message) {
			continue
		}
		if status.Reason == replacement.Repair {
			reason = "NodeRepair"
		}
		if status.Step == replacement.Failed {
			kind = corev1.EventTypeWarning
		}
		if status.Step.Ended() {
			r.metrics.Replacements.WithLabelValues(string(status.Reason), string(status.Step)).Inc()
		}
		// Events of one object and reason are sent only every few minutes, so each step has a reason of its own.
		reason += status.Step.Title()
		if kind == corev1.EventTypeWarning {
			r.recorder.Warn(ctx, reason, "%s", message)
		} else {
			r.recorder.Note(ctx, reason, "%s", message)
		}
		for _, name := range status.Sources {
			if node := loop.Cluster.Node(name); node != nil {
				r.recorder.Event(node.Node, kind, reason, message)
			}
		}
	}
	for _, broken := range loop.Replacement.Broken {
		message := fmt.Sprintf("the node has a fault: %s; %s", broken.Fault.Detail, broken.Detail)
		// That a node is unready or degraded has been said already.
		if (broken.Fault.Reported || r.options.Repair.Enabled) && isNews("node/"+broken.Node.Name, message) {
			klog.FromContext(ctx).Info(message, "node", broken.Node.Name, "providerID", broken.Node.Spec.ProviderID)
			r.recorder.Event(broken.Node.Node, corev1.EventTypeWarning, "NodeFault", message)
		}
	}
	for _, group := range loop.Cluster.Groups {
		if cause := loop.Replacement.Stopped[group.ID()]; cause != "" && isNews("group/"+group.ID(), "stopped") {
			r.recorder.Warn(ctx, "NodeRepairStopped", "No repair starts in group %s, since %s", group.Name(), cause)
		}
	}
}

func (r *Reporter) addReplacementMetrics(loop *iteration.Record) {
	m, add, plan := r.metrics, r.series.Add, &loop.Replacement
	for _, reason := range replacement.Reasons {
		add(m.Replacing, 0, string(reason))
		// A counter that starts at 1 shows no increase.
		for _, outcome := range replacement.Outcomes {
			m.Replacements.WithLabelValues(string(reason), string(outcome))
		}
	}
	for _, status := range loop.ReplacementStatuses() {
		add(m.Replacing, one(!status.Step.Ended()), string(status.Reason))
	}
	for _, broken := range plan.Broken {
		add(m.Broken, 1, broken.Node.Group.ID(), broken.Fault.Signal, string(broken.State))
		if left := broken.Due.Sub(loop.Cluster.Now); broken.State == replacement.Delayed && left > 0 {
			add(m.RepairDue, int(math.Ceil(left.Seconds())), broken.Node.Name)
		}
	}
	for _, group := range loop.Cluster.Groups {
		if r.options.Repair.Enabled {
			add(m.RepairBreaker, one(plan.Stopped[group.ID()] != ""), group.ID())
		}
	}
	m.MoveSavings.Set(plan.Survey.Saving())
}
