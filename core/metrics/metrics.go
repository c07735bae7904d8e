// Package metrics defines the autoscaler's Prometheus series. Those that upstream has keep its names and labels.
package metrics

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
)

const namespace = "cluster_autoscaler"

// Metrics may be used from any goroutine.
type Metrics struct {
	SafeToAutoscale, MaxNodes, Cores, Memory, Unneeded, CoolingDown prometheus.Gauge
	PendingDeletions, LongestSkipped                                prometheus.Gauge

	Nodes, Groups, PendingPods, CoreLimits, MemoryLimits, Unremovable, LastActivity     *prometheus.GaugeVec
	GroupMin, GroupMax, GroupTarget, GroupHealthy, GroupBackoff, Taints, DeviceMismatch *prometheus.GaugeVec

	Errors, Panics, Evictions, Skipped, FailedNodes *prometheus.CounterVec
	ScaledUp, FailedScaleUps, ScaledDown            NodeCounter
	UnregisteredRemoved                             prometheus.Counter

	TemplateInfo, TemplateAge, Waiting, Degraded *prometheus.GaugeVec
	Probes, BrokenPromises                       *prometheus.CounterVec

	Gangs, Requests *prometheus.GaugeVec
	HeldGPUs        prometheus.Gauge

	Cost Cost
	// These serve the alerts, and so depend on no flag.
	BackedOff                           *prometheus.GaugeVec
	GroupFailedScaleUps, FailedRemovals *prometheus.CounterVec
	LongestPodWait, LongestGangWait     prometheus.Gauge

	Replacing, Broken, RepairDue, RepairBreaker *prometheus.GaugeVec
	Replacements                                *prometheus.CounterVec
	MoveSavings                                 prometheus.Gauge

	RemovalLatency *prometheus.HistogramVec
	SkippedPods    *prometheus.GaugeVec

	durations, variety *prometheus.HistogramVec
	quantiles          *prometheus.SummaryVec
}

// New registers every series.
func New(registry prometheus.Registerer) *Metrics {
	return build(factory{promauto.With(registry), new([]Description)})
}

func build(f factory) *Metrics {
	m := &Metrics{
		SafeToAutoscale:  f.gauge("cluster_safe_to_autoscale", "1 while the cluster is healthy enough to be scaled."),
		MaxNodes:         f.gauge("max_nodes_count", "Sum of the groups' maxima, or --max-nodes-total if that is smaller."),
		Cores:            f.gauge("cluster_cpu_current_cores", "CPU capacity of the nodes that are not being removed."),
		Memory:           f.gauge("cluster_memory_current_bytes", "Memory capacity of the nodes that are not being removed."),
		Unneeded:         f.gauge("unneeded_nodes_count", "Nodes whose unneeded timer is running."),
		CoolingDown:      f.gauge("scale_down_in_cooldown", "1 while removals are paused."),
		PendingDeletions: f.gauge("pending_node_deletions", "Drained nodes that wait for the rest of their atomic group."),
		LongestSkipped:   f.gauge("max_node_skip_eval_duration_seconds", "Longest time that a candidate has gone without being simulated."),

		Taints:      f.gauges("node_taints_count", "Taints on all nodes, by type.", "type"),
		SkippedPods: f.gauges("skipped_pods_count", "Pending pods that the last loop left to a later one.", "requestor"),
		DeviceMismatch: f.gauges("dra_node_template_resources_mismatch",
			"Ready nodes whose devices of a driver differ from their template's.", "driver", "mismatch_type"),
		Nodes:        f.gauges("nodes_count", "Nodes by state.", "state"),
		Groups:       f.gauges("node_groups_count", "Groups that the provider reports.", "node_group_type"),
		PendingPods:  f.gauges("unschedulable_pods_count", "Pending pods before any filter.", "type"),
		CoreLimits:   f.gauges("cpu_limits_cores", "The bounds of --cores-total.", "direction"),
		MemoryLimits: f.gauges("memory_limits_bytes", "The bounds of --memory-total.", "direction"),
		Unremovable:  f.gauges("unremovable_nodes_count", "Nodes that stay, by the number of the reason.", "reason"),
		LastActivity: f.gauges("last_activity", "Unix time at which a step of the loop last ran.", "activity"),
		GroupMin:     f.gauges("node_group_min_count", "Minimum size of a group.", "node_group"),
		GroupMax:     f.gauges("node_group_max_count", "Maximum size of a group.", "node_group"),
		GroupTarget:  f.gauges("node_group_target_count", "Target size of a group.", "node_group"),
		GroupHealthy: f.gauges("node_group_healthiness", "1 for a healthy group.", "node_group"),
		GroupBackoff: f.gauges("node_group_backoff_status", "1 for the reason that a group is backed off for.", "node_group", "reason"),

		Errors:    f.counters("errors_total", "Loops that ended in an error.", "type"),
		Panics:    f.counters("panics_total", "Panics that were contained, by the kind of object being handled.", "kind"),
		Evictions: f.counters("evicted_pods_total", "Outcomes of required evictions.", "eviction_result"),
		Skipped: f.counters("skipped_scale_events_count",
			"Times that a resource limit kept a group from being tried.", "direction", "reason"),
		FailedNodes:         f.counters("failed_node_creations_total", "Nodes that failed scale-ups were meant to add.", "reason"),
		ScaledUp:            f.nodeCounter("scaled_up_%snodes_total", "Nodes ordered"),
		FailedScaleUps:      f.nodeCounter("failed_%sscale_ups_total", "Failed scale-ups", "reason"),
		ScaledDown:          f.nodeCounter("scaled_down_%snodes_total", "Nodes whose deletion the provider accepted", "reason"),
		UnregisteredRemoved: f.counters("old_unregistered_nodes_removed_count", "Instances deleted for never joining.").WithLabelValues(),

		TemplateInfo: f.gauges("node_template_info",
			"1 for each layer that a group's template is made from: provider, learnt or override.", "node_group", "source"),
		TemplateAge: f.gauges("node_template_age_seconds", "Time since a live node last confirmed a learned template.", "node_group"),
		Waiting: f.gauges("waiting_nodes_count",
			"Nodes that are starting or waiting for a driver to return, by what they lack.", "node_group", "waiting_for"),
		Degraded: f.gauges("degraded_nodes_count", "Nodes in use with fewer devices than their group's template.", "node_group"),
		Probes:   f.counters("node_template_probes_total", "Nodes ordered to test a learned template.", "node_group"),
		BrokenPromises: f.counters("broken_promises_total",
			"Times that new nodes did not fit the pods they were ordered for.", "node_group"),

		Gangs:    f.gauges("gangs_count", "Gangs below their minimum, ProvisioningRequests included.", "state"),
		Requests: f.gauges("provisioning_requests_count", "ProvisioningRequests that this autoscaler answers.", "state"),
		HeldGPUs: f.gauge("gang_held_idle_gpus_count", "GPUs of nodes that run nothing and are held for a gang."),

		Cost: f.cost(),

		BackedOff:           f.gauges("node_group_backed_off", "1 while a group is backed off after a failed scale-up.", "node_group"),
		GroupFailedScaleUps: f.counters("node_group_failed_scale_ups_total", "Failed scale-ups of a group.", "node_group"),
		FailedRemovals:      f.counters("node_group_failed_removals_total", "Removals that began and were given up.", "node_group"),
		LongestPodWait:      f.gauge("longest_pod_wait_seconds", "Longest wait of an unschedulable pod that may cause a scale-up."),
		LongestGangWait:     f.gauge("longest_gang_wait_seconds", "Longest wait of a gang that is neither Incomplete nor Blocked."),

		Replacing:     f.gauges("node_replacements_count", "Moves and repairs under way.", "reason"),
		Replacements:  f.counters("node_replacements_total", "Moves and repairs that have ended.", "reason", "outcome"),
		MoveSavings:   f.gauge("node_replacement_hourly_savings", "What the moves that are worth making would save, in the prices' currency."),
		Broken:        f.gauges("broken_nodes_count", "Nodes with a fault, by the state of their repair.", "node_group", "signal", "state"),
		RepairDue:     f.gauges("node_repair_due_seconds", "Time until a node's fault has lasted long enough for a repair.", "node"),
		RepairBreaker: f.gauges("node_repair_breaker_open", "1 while too many faults keep a group's repairs from starting.", "node_group"),

		durations: f.histograms("function_duration_seconds", "Time per step of the loop.",
			prometheus.ExponentialBucketsRange(0.1, 1800, 150), "function"),
		variety: f.histograms("binpacking_heterogeneity", "Kinds of pending pod in one estimate.",
			prometheus.ExponentialBuckets(1, 2, 6), "instance_type", "cpu_count", "namespace_count"),
		RemovalLatency: f.histograms("node_removal_latency_seconds", "Time that a node stayed unneeded beyond its timer.",
			prometheus.ExponentialBuckets(1, 1.5, 19), "deleted", "delay_reason"),
		quantiles: f.summaries("function_duration_quantile_seconds", "Time per step of the loop, over the past hour.", "function"),
	}
	// Dashboards expect these, though nothing here can move them.
	f.gauge("overflowing_controllers_count", "Always 0: a controller may have any number of different pods.")
	f.gauge("inconsistent_instances_migs_count", "Always 0: it concerns upstream's bulk listing on GCE.")
	m.startAtZero()
	return m
}

// startAtZero creates the series that alerts take a rate of, which would otherwise miss their first increase.
func (m *Metrics) startAtZero() {
	for _, kind := range []string{
		"cloudProviderError", "apiCallError", "internalError", "transientError", "configurationError",
		"nodeGroupDoesNotExistError", "unexpectedScaleDownStateError",
	} {
		m.Errors.WithLabelValues(kind)
	}
	for _, reason := range []string{"cloudProviderError", "apiCallError", "timeout"} {
		m.FailedScaleUps.Add(Hardware{}, 0, reason)
	}
	for _, reason := range []string{"unready", "underutilized", "empty"} {
		m.ScaledDown.Add(Hardware{}, 0, reason)
	}
	for _, result := range []string{"succeeded", "failed"} {
		m.Evictions.WithLabelValues(result)
	}
	for _, direction := range []string{"up", "down"} {
		m.Skipped.WithLabelValues(direction, "CpuResourceLimit")
		m.Skipped.WithLabelValues(direction, "MemoryResourceLimit")
	}
}

func (m *Metrics) groupCounters() []*prometheus.CounterVec {
	return []*prometheus.CounterVec{m.Probes, m.BrokenPromises, m.GroupFailedScaleUps, m.FailedRemovals}
}

// StartGroup creates a group's counters of events, whose first increase a rate would otherwise miss.
func (m *Metrics) StartGroup(id string) {
	for _, counters := range m.groupCounters() {
		counters.WithLabelValues(id)
	}
}

// ForgetGroup deletes the counters of a group that is gone.
func (m *Metrics) ForgetGroup(id string) {
	for _, counters := range append(m.groupCounters(), m.Cost.counters()...) {
		counters.DeletePartialMatch(prometheus.Labels{"node_group": id})
	}
}

// Time starts the clock on a step of the loop, and returns the function that stops it.
func (m *Metrics) Time(step string) (stop func()) {
	began := time.Now()
	return func() {
		seconds := time.Since(began).Seconds()
		m.durations.WithLabelValues(step).Observe(seconds)
		m.quantiles.WithLabelValues(step).Observe(seconds)
	}
}

// Activity notes that a step of the loop has run.
func (m *Metrics) Activity(step string, at time.Time) {
	m.LastActivity.WithLabelValues(step).Set(float64(at.Unix()))
}

// ObserveVariety records how mixed the pods of one estimate are.
func (m *Metrics) ObserveVariety(template *corev1.Node, classes, namespaces int) {
	spread := strconv.Itoa(namespaces)
	if namespaces > 10 {
		spread = "11+"
	} else if namespaces > 5 {
		spread = "6-10"
	}
	m.variety.WithLabelValues(template.Labels[corev1.LabelInstanceTypeStable], template.Status.Capacity.Cpu().String(),
		spread).Observe(float64(classes))
}
