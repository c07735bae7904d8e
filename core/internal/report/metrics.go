package report

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/metrics"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
)

func one(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func (r *Reporter) publishMetrics(loop *iteration.Record) {
	m, add, limits := r.metrics, r.series.Add, r.options.Limits
	defer r.series.Publish()
	counts := loop.State.Counts
	if loop.Halt.LacksNodes() {
		counts = clusterstate.Counts{}
	}
	m.SafeToAutoscale.Set(float64(one(loop.Halt == "")))
	for state, n := range map[string]int{
		"ready": counts.Ready, "unready": counts.Unready, "notStarted": counts.NotStarted, "suspended": counts.Suspended,
		"unregistered": counts.Unregistered, "longUnregistered": counts.LongUnregistered,
	} {
		add(m.Nodes, n, state)
	}
	add(m.Groups, len(loop.Cluster.Groups), "autoscaled")
	add(m.Groups, 0, "autoprovisioned")
	add(m.PendingPods, loop.Pending.Unschedulable, "unschedulable")
	add(m.PendingPods, loop.Pending.Unprocessed, "scheduler_unprocessed")
	add(m.SkippedPods, len(loop.ScaleUp.Deferred), "filter-out-pod-list-processor")
	if r.options.Pods.Anticipate {
		add(m.PendingPods, loop.Pending.Injected, "injected")
		add(m.PendingPods, loop.Pending.NotInjected, "skipped_injection")
	}
	add(m.CoreLimits, int(limits.Cores.Min), "minimum")
	add(m.CoreLimits, int(limits.Cores.Max), "maximum")
	add(m.MemoryLimits, int(limits.MemoryBytes.Min), "minimum")
	add(m.MemoryLimits, int(limits.MemoryBytes.Max), "maximum")

	var cores, memory int64
	for _, node := range loop.Cluster.Nodes {
		for _, taint := range node.Spec.Taints {
			add(m.Taints, 1, taintType(taint.Key, r.options.Taints))
		}
		if !node.Removing && !node.Leaving {
			cores += node.Status.Capacity.Cpu().Value()
			memory += node.Status.Capacity.Memory().Value()
		}
	}
	m.Cores.Set(float64(cores))
	m.Memory.Set(float64(memory))

	maxNodes := 0
	for _, group := range loop.Cluster.Groups {
		maxNodes += group.MaxSize()
		r.addGroupMetrics(loop, group)
	}
	if limits.MaxNodes > 0 {
		maxNodes = min(maxNodes, limits.MaxNodes)
	}
	m.MaxNodes.Set(float64(maxNodes))

	for _, resource := range loop.ScaleUp.Exhausted {
		if reason := map[string]string{"cpu": "CpuResourceLimit", "memory": "MemoryResourceLimit"}[resource]; reason != "" {
			m.Skipped.WithLabelValues("up", reason).Inc()
		}
	}
	r.addGangMetrics(loop)
	r.addWaitMetrics(loop)
	r.addCostMetrics(loop)
	r.addReplacementMetrics(loop)
	r.addScaleDownMetrics(loop.ScaleDown, loop.Cluster.Now)
}

func taintType(key string, operator config.Taints) string {
	switch class := taints.Classify(key, operator); {
	case strings.HasPrefix(key, taints.IgnorePrefix):
		return taints.IgnorePrefix
	case class == taints.Own || class == taints.Condition:
		return key
	case class == taints.Startup:
		return "startup-taint"
	case class == taints.Status:
		return "status-taint"
	}
	return "other"
}

func (r *Reporter) addScaleDownMetrics(plan scaledown.Plan, now time.Time) {
	m := r.metrics
	m.Unneeded.Set(float64(len(plan.Unneeded)))
	m.CoolingDown.Set(float64(one(plan.CoolingDown)))
	for _, kept := range plan.Kept {
		r.series.Add(m.Unremovable, 1, strconv.Itoa(int(kept.Reason)))
	}
	if r.options.Status.SkippedTime {
		m.LongestSkipped.Set(plan.LongestSkipped.Seconds())
	}
	if r.options.Status.RemovalLatency {
		r.observeRemovalLatency(plan, now)
	}
}

// addMismatches compares a ready node's drivers with its template's.
func (r *Reporter) addMismatches(published, expected devices.Inventory) {
	for _, want := range expected {
		have := published.Driver(want.Name)
		r.series.Add(r.metrics.DeviceMismatch, one(have.Count == 0), metrics.DriverLabel(want.Name), "missing")
		r.series.Add(r.metrics.DeviceMismatch, one(have.Count > 0 && have.Shape != want.Shape), metrics.DriverLabel(want.Name), "mismatch")
	}
	for _, have := range published {
		r.series.Add(r.metrics.DeviceMismatch, one(expected.Driver(have.Name).Count == 0), metrics.DriverLabel(have.Name), "extra")
	}
}

func (r *Reporter) addGroupMetrics(loop *iteration.Record, group *observed.Group) {
	m, add, id := r.metrics, r.series.Add, group.ID()
	state := loop.State.Groups[id]
	if r.options.Status.PerGroupMetrics {
		add(m.GroupMin, group.MinSize(), id)
		add(m.GroupMax, group.MaxSize(), id)
		add(m.GroupTarget, loop.TargetOf(group), id)
		add(m.GroupHealthy, one(state.Healthy), id)
		// A reason that has been seen stays at 0, so that an alert on it resolves.
		if state.Backoff != nil {
			code := cmp.Or(state.Backoff.Code, "unknown")
			r.backoffCodes[id] = sets.New(code).Union(r.backoffCodes[id])
			add(m.GroupBackoff, 1, id, code)
		} else if len(r.backoffCodes[id]) == 0 {
			add(m.GroupBackoff, 0, id, "")
		}
		for code := range r.backoffCodes[id] {
			add(m.GroupBackoff, 0, id, code)
		}
	}
	if template := loop.Templates[id]; template != nil {
		for _, layer := range layers(template.Origin) {
			add(m.TemplateInfo, 1, id, layer)
		}
		if template.Origin.Learned {
			add(m.TemplateAge, one(!template.EmptySince.IsZero())*int(loop.Cluster.Now.Unix()-template.EmptySince.Unix()), id)
		}
	}
	m.StartGroup(id)
	add(m.BackedOff, one(state.Backoff != nil), id)
	add(m.Waiting, state.Upcoming, id, "registration")
	for _, node := range group.Nodes {
		add(m.Degraded, one(node.Degraded), id)
		if template := loop.Templates[id]; template != nil && node.State == observed.Ready && node.Steady() {
			r.addMismatches(node.Sim.Devices(), template.Devices)
		}
		if node.State != observed.NotStarted && !node.Recovering {
			continue
		}
		kinds := sets.New[observed.LackKind]()
		for _, lack := range node.Lacks {
			kinds.Insert(lack.Kind)
		}
		for kind := range kinds {
			add(m.Waiting, 1, id, string(kind))
		}
	}
}
