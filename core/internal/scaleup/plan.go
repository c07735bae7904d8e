// Package scaleup plans which groups to grow for pending pods. It works on the snapshot and changes nothing
// outside it; only some expanders ask the outside.
package scaleup

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/limits"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// Plan is one loop's decision about growth.
type Plan struct {
	// Orders has at most one entry per group.
	Orders []Order
	// Placements say where pending pods have found room.
	Placements []Placement
	// Upcoming has the simulated nodes of each group that were ordered earlier and have yet to register, by id.
	Upcoming map[string][]*simulator.Node
	// Considered are all pods that fitted no node that exists or is on its way, and were old enough to cause growth.
	// Unhelped are those of them that no group will take.
	Considered, Unhelped []Unhelped
	// Unplaced are the pods that fit no node that exists or is on its way.
	Unplaced []*simulator.Pod
	// Gathering means that all pods are brand new, so that this loop neither adds nor removes nodes.
	Gathering bool
	// Next is when a pod that was too new to cause growth will be old enough, or zero.
	Next time.Time
	// Deferred are left to a later loop, for lack of time or because they wait their turn among many unhelped pods.
	Deferred []*simulator.Pod
	// BrokenPromises were found in this loop.
	BrokenPromises []BrokenPromise
	// NodeLimitReached means that --max-nodes-total kept pods waiting.
	NodeLimitReached bool
	// Exhausted lists the resource limits that kept a group from being tried, once per group.
	Exhausted []string
}

// Order raises one group's target.
type Order struct {
	Group    *observed.Group
	From, To int
	// Pods are what the nodes are for.
	Pods []*simulator.Pod
	// Probe marks a single node that tests whether a learned template still holds.
	Probe bool

	classes []simulator.Class
}

// Placement is a pending pod's place in the simulation.
type Placement struct {
	Pod *simulator.Pod
	// Node names a registered node. It is empty for a node of Group that is on its way, or ordered by this plan.
	Node  string
	Group *observed.Group
}

// Unhelped are like pods, with each group's reasons for not taking them.
type Unhelped struct {
	Pods     []*simulator.Pod
	Verdicts []Verdict
}

// Verdict is one group's answer to a pod. It has no reasons if the group could take the pod.
type Verdict struct {
	Group   *observed.Group
	Reasons []string
}

// BrokenPromise says that a group's new nodes cannot run the pods that they were bought for.
type BrokenPromise struct {
	Group *observed.Group
	Node  *observed.Node
	Pod   *simulator.Pod
	// Difference is the scheduler's reason, with what the node lacks.
	Difference string
}

// Why a group is not tried. Other software matches on these texts.
const (
	ReasonNotReady  = "not ready for scale-up"
	ReasonBackoff   = "in backoff after failed scale-up"
	ReasonMaxSize   = "max node group size reached"
	reasonAtomic    = "atomic scale-up exceeds cluster node count limit"
	reasonFiltered  = "expansion options filtered out and no longer considered"
	ReasonNodeLimit = "max total nodes in cluster reached"
)

// quotaReason lists the resources of each quota, which come one quota after another.
func quotaReason(bounds []limits.Bound) (reason string) {
	for i, bound := range bounds {
		if i > 0 && bound.Quota == bounds[i-1].Quota {
			reason += ", " + bound.Resource
		} else {
			reason += fmt.Sprintf("; exceeded quota: %q, resources: %s", bound.Quota, bound.Resource)
		}
	}
	return strings.TrimPrefix(reason, "; ")
}
