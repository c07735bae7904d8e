// Package report publishes what a loop saw and decided, as metrics, events and the status ConfigMap.
package report

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
	"k8s.io/autoscaler/cluster-autoscaler/core/metrics"
	"k8s.io/autoscaler/cluster-autoscaler/internal/events"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// Reporter remembers what it has said, so as to say only what changes.
type Reporter struct {
	options   config.Options
	metrics   *metrics.Metrics
	recorder  events.Recorder
	status    *Status
	startedAt time.Time

	// conditions holds the last event about each node that is not initialized.
	conditions map[types.UID]string
	// origins holds each group's last reported template.
	origins map[string]string
	kept    map[string]scaledown.Kept
	// gangs holds what was last said of each.
	gangs map[gangs.Key]string
	// replacements holds what was last said of each, of each broken node and of each breaker.
	replacements map[string]string
	// warned holds the causes that kept nodes in the last loop and have been warned of.
	warned       sets.Set[string]
	series       metrics.Series
	backoffCodes map[string]sets.Set[string]
	accruals     accruals
	waits        waits
	// delays holds what last kept each unneeded node, by name.
	delays map[string]string
}

// NewReporter returns a reporter. The status may be nil.
func NewReporter(options config.Options, m *metrics.Metrics, recorder events.Recorder, status *Status) *Reporter {
	return &Reporter{
		options:      options,
		metrics:      m,
		recorder:     recorder,
		status:       status,
		startedAt:    time.Now(),
		backoffCodes: map[string]sets.Set[string]{},
	}
}

// Publish reports one loop.
func (r *Reporter) Publish(ctx context.Context, loop *iteration.Record) {
	r.reportHalt(ctx, loop)
	r.publishMetrics(loop)
	r.forgetGoneGroups(loop)
	r.reportTemplates(ctx, loop)
	r.reportNodes(ctx, loop.Cluster)
	r.reportScaleUp(ctx, loop.ScaleUp)
	r.reportGangs(ctx, loop)
	r.reportReplacements(ctx, loop)
	r.reportKept(ctx, loop.ScaleDown.Kept)
	r.warnOfKept(ctx, loop)
	if r.status == nil {
		return
	}
	if err := r.status.write(ctx, r.status.describe(loop), loop.Cluster.Now); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "The status ConfigMap was not written")
	}
}

func (r *Reporter) reportHalt(ctx context.Context, loop *iteration.Record) {
	const readyWithin = 10 * time.Minute
	if loop.Halt == "" {
		r.metrics.Activity("autoscaling", loop.Cluster.Now)
	} else if loop.Halt != iteration.NoReadyNodes || loop.Cluster.Now.Sub(r.startedAt) > readyWithin {
		r.recorder.Warn(ctx, "ClusterUnhealthy", "%s", loop.Halt)
	}
}

// forgetGoneGroups must precede reportTemplates, whose record is that of the last loop's groups.
func (r *Reporter) forgetGoneGroups(loop *iteration.Record) {
	for id := range r.origins {
		if _, listed := loop.State.Groups[id]; !listed {
			r.metrics.ForgetGroup(id)
			delete(r.backoffCodes, id)
		}
	}
}

func layers(origin cacontext.Origin) []string {
	var names []string
	for name, used := range map[string]bool{"provider": origin.Provider, "learnt": origin.Learned, "override": origin.Override} {
		if used {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (r *Reporter) reportTemplates(ctx context.Context, loop *iteration.Record) {
	last := r.origins
	r.origins = map[string]string{}
	for _, group := range loop.Cluster.Groups {
		summary := "none, so it cannot grow"
		if template := loop.Templates[group.ID()]; template != nil {
			parts := []string{"from " + strings.Join(layers(template.Origin), " + ")}
			for _, name := range slices.Sorted(maps.Keys(template.Expected.Resources)) {
				amount := template.Expected.Resources[name]
				parts = append(parts, fmt.Sprintf("%s of %s", &amount, name))
			}
			for _, driver := range template.Devices {
				parts = append(parts, fmt.Sprintf("%d devices of %s", driver.Count, driver.Name))
			}
			summary = strings.Join(parts, ", ")
		}
		r.origins[group.ID()] = summary
		if before, seen := last[group.ID()]; !seen {
			klog.FromContext(ctx).V(1).Info("Template", "group", group.Name(), "template", summary)
		} else if before != summary {
			r.recorder.Note(ctx, "TemplateChanged", "The template of group %s is now: %s", group.Name(), summary)
		}
	}
}

func (r *Reporter) reportNodes(ctx context.Context, cluster *observed.Cluster) {
	last := r.conditions
	r.conditions = map[types.UID]string{}
	for _, node := range cluster.Nodes {
		kind, reason, format := corev1.EventTypeNormal, "", ""
		switch {
		case node.Group == nil:
			continue
		case node.State == observed.NotStarted && node.Delivered:
			reason = "NodeWaiting"
			format = "the node is Ready, and counts as starting while it waits for %s"
		case node.Recovering:
			reason = "NodeDriverRestarting"
			format = "a driver has withdrawn; the node keeps its place while it waits for %s"
		case node.Degraded:
			kind = corev1.EventTypeWarning
			reason = "NodeDegraded"
			format = "the node is used as it is, without %s"
		default:
			continue
		}
		var lacks []string
		for _, lack := range node.Lacks {
			if lack.IsHardware() || !node.Degraded {
				lacks = append(lacks, lack.Detail)
			}
		}
		message := fmt.Sprintf(format, strings.Join(lacks, ", "))
		r.conditions[node.UID] = message
		if message != last[node.UID] {
			klog.FromContext(ctx).V(1).Info(message, "node", node.Name, "reason", reason)
			r.recorder.Event(node.Node, kind, reason, message)
		}
	}
}

func (r *Reporter) reportScaleUp(ctx context.Context, plan scaleup.Plan) {
	for _, broken := range plan.BrokenPromises {
		r.metrics.BrokenPromises.WithLabelValues(broken.Group.ID()).Inc()
		r.recorder.Warn(ctx, "ScaleUpPromiseBroken",
			"Group %s is backed off for pods like %s, which its new node %s would not fit even when empty: %s",
			broken.Group.Name(), klog.KObj(broken.Pod), broken.Node.Name, broken.Difference)
	}
	if plan.NodeLimitReached && r.recorder.Status != nil {
		r.recorder.Eventf(r.recorder.Status, corev1.EventTypeWarning, "MaxNodesTotalReached",
			"Max total nodes in cluster reached: %d", r.options.Limits.MaxNodes)
	}
	if len(plan.Orders) > 0 {
		return
	}
	for _, unhelped := range plan.Unhelped {
		message := "pod didn't trigger scale-up: " + Summarize(unhelped.Verdicts)
		klog.FromContext(ctx).V(2).Info(message, "pod", klog.KObj(unhelped.Pods[0]), "likePods", len(unhelped.Pods))
		r.recorder.ForPods(simulator.Objects(unhelped.Pods), "NotTriggerScaleUp", message)
	}
}

// reportKept logs why a node stays, when that changes.
func (r *Reporter) reportKept(ctx context.Context, kept map[string]scaledown.Kept) {
	last := r.kept
	r.kept = kept
	for name, now := range kept {
		// A refusal and the pause after it alternate, and say the same.
		if before := last[name]; now != before && (now.Detail == "" || now.Detail != before.Detail) {
			klog.FromContext(ctx).V(2).Info("The node stays", "node", name, "reason", now.Reason.String(), "detail", now.Detail)
		}
	}
}

// warnOfKept warns once of each cause that the operator may not know of, for as long as it lasts.
func (r *Reporter) warnOfKept(ctx context.Context, loop *iteration.Record) {
	last := r.warned
	r.warned = sets.New[string]()
	for _, node := range loop.Cluster.Nodes {
		kept := loop.ScaleDown.Kept[node.Name]
		if !kept.Warn {
			continue
		}
		cause := node.Group.Name() + ": " + kept.Detail
		if !last.Has(cause) && !r.warned.Has(cause) {
			r.recorder.Warn(ctx, "ScaleDownRefused", "Node %s stays in group %s", node.Name, cause)
		}
		r.warned.Insert(cause)
	}
}

// Summarize counts the groups that gave each reason.
func Summarize(verdicts []scaleup.Verdict) string {
	groups := map[string]int{}
	for _, verdict := range verdicts {
		for _, reason := range verdict.Reasons {
			groups[reason]++
		}
	}
	if groups[scaleup.ReasonNodeLimit] > 0 {
		return scaleup.ReasonNodeLimit
	}
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(groups)) {
		parts = append(parts, fmt.Sprintf("%d %s", groups[reason], reason))
	}
	return strings.Join(parts, ", ")
}
