package core

import (
	"slices"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
)

// withdrawUnwanted takes back the nodes that a gang or a replacement has given up before a machine stood behind them.
func withdrawUnwanted(seen iteration.Observation, plan *iteration.Plan) {
	for _, group := range seen.Cluster.Groups {
		floor, released := plan.Gangs.Released[group.ID()]
		if unwanted := plan.Replacement.Withdraw[group.ID()]; unwanted > 0 && !released {
			floor = group.Target - unwanted
			released = true
		}
		corrected := slices.ContainsFunc(plan.Corrections, func(r clusterstate.Correction) bool { return r.Group == group })
		if !released || corrected || group.Err != nil || group.Options.ZeroOrMax || isCountedOn(group, plan) {
			continue
		}
		machines := slices.DeleteFunc(slices.Clone(group.Machines), func(i cloudprovider.Instance) bool {
			return i.Placeholder || i.State == cloudprovider.InstanceDeleting
		})
		if n := min(seen.State.Groups[group.ID()].Upcoming, group.Target-max(floor, group.MinSize(), len(machines))); n > 0 {
			plan.Corrections = append(slices.Clone(plan.Corrections), clusterstate.Correction{Group: group, Withdraw: n})
		}
	}
}

// isCountedOn reports whether the plan has anything waiting for a node of the group that has yet to register.
func isCountedOn(group *observed.Group, plan *iteration.Plan) bool {
	waits := func(p scaleup.Placement) bool { return p.Node == "" && p.Group == group }
	for _, gang := range plan.Gangs.Statuses {
		if slices.ContainsFunc(gang.Placements, waits) {
			return true
		}
	}
	return slices.ContainsFunc(plan.ScaleUp.Placements, waits) || plan.Replacement.Awaited.Has(group) ||
		slices.ContainsFunc(plan.ScaleUp.Orders, func(o scaleup.Order) bool { return o.Group == group })
}
