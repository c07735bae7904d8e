package replacement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/processors"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// findBroken lists the nodes with a fault, those that have waited longest first.
func (r *Round) findBroken() {
	last, lastHolders := r.firstSeen, r.holders
	r.firstSeen = map[types.UID]map[string]metav1.Time{}
	r.holders = sets.New[types.UID]()
	for _, node := range r.Cluster.Nodes {
		known := last[node.UID]
		if last == nil {
			known = noteOf(node.Node).FirstSeen
		}
		if _, had := known[processors.UnhealthyDevice]; had {
			r.recallUnhealthyDevice(node, lastHolders)
		}
		if len(node.Faults) == 0 || node.Group == nil {
			continue
		}
		broken, seen := &Broken{Node: node}, map[string]metav1.Time{}
		for _, fault := range node.Faults {
			if fault.Since.IsZero() {
				fault.Since = cmp.Or(known[fault.Signal].Time, r.now.Truncate(time.Second))
				seen[fault.Signal] = metav1.NewTime(fault.Since)
			}
			r.holders.Insert(fault.Holders...)
			if due := fault.Since.Add(fault.Wait); broken.Due.IsZero() || due.Before(broken.Due) {
				broken.Fault = fault
				broken.Due = due
			}
		}
		if r.options.Repair.Enabled {
			r.firstSeen[node.UID] = seen
		}
		if !r.now.Before(broken.Due) {
			r.lasting[node] = &broken.Fault
		}
		r.plan.Broken = append(r.plan.Broken, broken)
	}
	slices.SortStableFunc(r.plan.Broken, func(a, b *Broken) int { return a.Due.Compare(b.Due) })
}

// recallUnhealthyDevice keeps the fault of a closed node when the pods that reported it have gone. The next would get that device.
func (r *Round) recallUnhealthyDevice(node *observed.Node, holders sets.Set[types.UID]) {
	const signal = processors.UnhealthyDevice
	if effectOn(node.Node) != corev1.TaintEffectNoSchedule || slices.Contains(r.options.Repair.Ignored, signal) ||
		slices.ContainsFunc(node.Faults, func(f observed.Fault) bool { return f.Signal == signal }) ||
		slices.ContainsFunc(node.Sim.Pods(), func(pod *simulator.Pod) bool { return holders.Has(pod.UID) && !pod.Terminating() }) {
		return
	}
	node.Faults = append(node.Faults, observed.Fault{
		Signal: signal, Detail: "a pod that has left had an unhealthy device", Wait: r.options.Repair.Delay, Reported: true,
	})
}

// tally counts nodes for a breaker.
type tally struct{ broken, all int }

// isSuspect takes many faults at once for a false signal or a bad roll-out. Two are always believed, so that small groups get repairs.
func (t tally) isSuspect() bool { return t.broken > 2 && t.broken*5 > t.all }

func (r *Round) openBreakers() {
	if !r.options.Repair.Enabled {
		return
	}
	var gpuNodes tally
	tallies := map[*observed.Group]tally{}
	for _, group := range r.Cluster.Groups {
		var t tally
		for _, node := range group.Nodes {
			if !node.Leaving {
				t.all++
				t.broken += min(len(node.Faults), 1)
			}
		}
		tallies[group] = t
		if r.hasGPUs(group) {
			gpuNodes.all += t.all
			gpuNodes.broken += t.broken
		}
	}
	for group, t := range tallies {
		switch h := r.ofGroup(group.ID()); {
		case t.isSuspect():
			r.plan.Stopped[group.ID()] = fmt.Sprintf("%d of the %d nodes of group %s have a fault", t.broken, t.all, group.Name())
		case gpuNodes.isSuspect() && r.hasGPUs(group):
			r.plan.Stopped[group.ID()] = fmt.Sprintf("%d of the cluster's %d GPU nodes have a fault", gpuNodes.broken, gpuNodes.all)
		case h.Stopped.Active(r.now):
			r.plan.Stopped[group.ID()] = fmt.Sprintf("%d new nodes of group %s in a row showed %s, so the next try is at %s",
				h.Repeats, group.Name(), h.Signal, gangs.Clock(h.Stopped.Until()))
		}
	}
}

func (r *Round) hasGPUs(group *observed.Group) bool {
	template := r.Templates[group.ID()]
	return template != nil && template.GPUs > 0
}

// veto is a clause on why the node is not ours to repair, or is empty. A node has one repairer.
func (r *Round) veto(node *observed.Node) string {
	const sentinelState, doNotRepair = "dgxc.nvidia.com/nvsentinel-state", "karpenter.sh/do-not-repair"
	state, quarantined := node.Labels[sentinelState]
	template, mark := r.Templates[node.Group.ID()], observed.KeptByMark(node.Node, r.moveRules().Options.Drain)
	switch {
	case !r.options.Repair.Enabled:
		return "repair is off"
	case quarantined && state != "remediation-failed":
		return "NVSentinel is at work on it"
	case isCoreWeavesToRepair(node):
		return "CoreWeave is at work on it"
	case node.Annotations[doNotRepair] == "true":
		return "it is marked " + doNotRepair
	case mark != "":
		return "it is marked " + mark
	case template != nil && template.NoRepair:
		return "its group's override turns repair off"
	case node.Group.Options.ZeroOrMax:
		return "its group grows and shrinks only as a whole"
	}
	return ""
}

// isCoreWeavesToRepair takes any cordon on one of its nodes for CoreWeave's, but the one that goes with our deletion taint.
func isCoreWeavesToRepair(node *observed.Node) bool {
	const prefix = "node.coreweave.cloud/"
	if node.Labels[prefix+"pending-state"] != "" || taints.Has(node.Node, prefix+"evict") ||
		slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == "PendingPhaseState" && c.Status == corev1.ConditionTrue
		}) {
		return true
	}
	for key := range node.Labels {
		if strings.HasPrefix(key, prefix) || strings.HasPrefix(key, "compute.coreweave.com/") {
			return node.Spec.Unschedulable && !node.Removing && !taints.Has(node.Node, taints.Deletion)
		}
	}
	return false
}
