package report

import (
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/internal/observed"
)

func one(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func (r *Reporter) publishMetrics(loop *Loop) {
	m, add, limits := r.metrics, r.series.Add, r.options.Limits
	defer r.series.Publish()
	counts := loop.State.Counts
	if loop.Idle != "" {
		counts = clusterstate.Counts{}
	}
	m.SafeToAutoscale.Set(float64(one(loop.State.Healthy && loop.Idle == "")))
	for state, n := range map[string]int{
		"ready": counts.Ready, "unready": counts.Unready, "notStarted": counts.NotStarted, "suspended": counts.Suspended,
		"unregistered": counts.Unregistered, "longUnregistered": counts.LongUnregistered,
	} {
		add(m.Nodes, n, state)
	}
	add(m.Groups, len(loop.Cluster.Groups), "autoscaled")
	add(m.Groups, 0, "autoprovisioned")
	add(m.PendingPods, loop.Pending.Unschedulable, "unschedulable")
	add(m.PendingPods, loop.Pending.Unjudged, "scheduler_unprocessed")
	add(m.CoreLimits, int(limits.Cores.Min), "minimum")
	add(m.CoreLimits, int(limits.Cores.Max), "maximum")
	add(m.MemoryLimits, int(limits.MemoryBytes.Min), "minimum")
	add(m.MemoryLimits, int(limits.MemoryBytes.Max), "maximum")

	var cores, memory int64
	for _, node := range loop.Cluster.Nodes {
		if !node.Removing && !node.Leaving {
			cores, memory = cores+node.Status.Capacity.Cpu().Value(), memory+node.Status.Capacity.Memory().Value()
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
	m.Unneeded.Set(float64(len(loop.ScaleDown.Unneeded)))
	m.CoolingDown.Set(float64(one(loop.ScaleDown.CoolingDown)))
	for _, kept := range loop.ScaleDown.Kept {
		add(m.Unremovable, 1, strconv.Itoa(int(kept.Reason)))
	}
}

func (r *Reporter) addGroupMetrics(loop *Loop, group *observed.Group) {
	m, add, id := r.metrics, r.series.Add, group.ID()
	state := loop.State.Groups[id]
	if r.options.Status.PerGroupMetrics {
		add(m.GroupMin, group.MinSize(), id)
		add(m.GroupMax, group.MaxSize(), id)
		add(m.GroupTarget, group.Target, id)
		add(m.GroupHealthy, one(state.Healthy), id)
		if state.Backoff != nil {
			add(m.GroupBackoff, 1, id, state.Backoff.Code)
		} else {
			add(m.GroupBackoff, 0, id, "")
		}
	}
	if template := loop.Templates[id]; template != nil {
		for _, layer := range layers(template.Origin) {
			add(m.TemplateInfo, 1, id, layer)
		}
		if template.Origin.Learnt {
			add(m.TemplateAge, one(!template.VacantSince.IsZero())*int(loop.Cluster.Now.Unix()-template.VacantSince.Unix()), id)
		}
	}
	add(m.Waiting, state.Upcoming, id, "registration")
	for _, node := range group.Nodes {
		add(m.Degraded, one(node.Degraded), id)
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
