// Package scaledown plans which nodes to remove. It works on the snapshot and does no I/O.
package scaledown

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/utilization"
)

// Plan is one loop's decision about shrinking.
type Plan struct {
	// Unneeded nodes have a running timer. Removals are those of them that go now.
	Unneeded, Removals []*Unneeded
	// Kept says why each other node stays, by name.
	Kept map[string]Kept
	// Utilization holds that of each node that is kept for it, by name.
	Utilization map[string]utilization.Utilization
	// Mark and Unmark are the nodes whose soft taint is to be added or taken off.
	Mark, Unmark []*observed.Node
	// Steer has the nodes whose steering taints are to change, the most urgent first.
	Steer []Steer
	// CoolingDown means that no removal may start in this loop, except as CoolDownOf allows, and that of a released node.
	CoolingDown bool
	// QuietUntil holds the end of each group's cool-down by id, or the whole cluster's under "".
	QuietUntil map[string]time.Time
	// NeededAgain holds, for each node that is no longer unneeded, how long it had been due, by name.
	NeededAgain map[string]time.Duration
	// LongestSkipped is the longest that a candidate has gone without being simulated.
	LongestSkipped time.Duration

	// emptyQuietUntil is like QuietUntil, for empty nodes.
	emptyQuietUntil coolDowns
}

// Unneeded is a node whose pods all have a place elsewhere.
type Unneeded struct {
	*observed.Node
	// Since starts the timer, which runs out at Due.
	Since, Due  time.Time
	Utilization utilization.Utilization
	// Pods are its own pods that must move. A node without any is empty.
	Pods []*corev1.Pod
	// Purpose is set for the removal that ends a move or a repair.
	Purpose drain.Purpose

	// review also has the pods that the simulation has put on the node.
	review drain.Review
	// refusal is its group's reason against removing even this node alone, or nil.
	refusal   error
	overdraws bool
	// released nodes were bought for a gang or an atomic group that has failed.
	released bool
	// reviewed is how many pods the node had when the drain rules were last applied.
	reviewed int
}

// Empty reports whether the node needs no drain.
func (u *Unneeded) Empty() bool { return len(u.Pods) == 0 }

// Kept is why a node stays.
type Kept struct {
	Reason Reason
	// Detail names the pod, budget or bound, where there is one.
	Detail string
	// Release says what the operator can do to let the node go, where that is not plain.
	Release string
	// Warn marks a cause that the operator may not know of.
	Warn bool
}

func keptBy(hold *drain.Hold) Kept {
	return Kept{Reason: BlockedByPod, Detail: hold.Error(), Release: hold.Release, Warn: hold.Mistake}
}

// Reason is numbered as in the label of the unremovable_nodes_count metric.
type Reason int

// The reasons for which a node stays.
const (
	DisabledByAnnotation Reason = 1
	UnreadyRemovalOff    Reason = 2
	NoGroup              Reason = 3
	NotUnneededLong      Reason = 4
	NotUnreadyLong       Reason = 5
	GroupAtMinimum       Reason = 6
	AtomicIncomplete     Reason = 8
	ResourceMinimum      Reason = 9
	BeingDeleted         Reason = 10
	AboveThreshold       Reason = 11
	RecentlyUnremovable  Reason = 13
	NoPlaceForPods       Reason = 14
	BlockedByPod         Reason = 15
	UnexpectedError      Reason = 16
	// These have no counterpart upstream.
	Starting         Reason = 100
	NotReached       Reason = 101
	GroupCoolingDown Reason = 102
	GroupRefuses     Reason = 103
	HeldForGang      Reason = 104
	InReplacement    Reason = 105
)

var reasonTexts = map[Reason]string{
	DisabledByAnnotation: "scale-down is disabled by annotation",
	UnreadyRemovalOff:    "it is not ready, and such nodes are kept",
	NoGroup:              "it is in no autoscaled group",
	NotUnneededLong:      "it has not been unneeded for long enough",
	NotUnreadyLong:       "it has not been unready for long enough",
	GroupAtMinimum:       "its group is at the minimum",
	AtomicIncomplete:     "the rest of its atomic group is needed",
	ResourceMinimum:      "the cluster is at a minimum",
	BeingDeleted:         "it is being removed",
	AboveThreshold:       "its utilisation is above the threshold",
	RecentlyUnremovable:  "it could not be emptied a short while ago",
	NoPlaceForPods:       "its pods do not fit elsewhere",
	BlockedByPod:         "a pod may not be evicted",
	UnexpectedError:      "it could not be judged",
	Starting:             "it is starting, or waiting for a driver",
	NotReached:           "it was not reached in this loop",
	GroupCoolingDown:     "its group is cooling down",
	GroupRefuses:         "its group cannot shrink safely",
	HeldForGang:          "it holds room for a gang",
	InReplacement:        "it is part of a move or a repair",
}

func (r Reason) String() string { return reasonTexts[r] }
