package cost

import (
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Cause says why a node's idle GPUs are still paid for. Each node has one. It is fit for a metric label.
type Cause string

// The causes.
const (
	Starting          Cause = "starting"
	Degraded          Cause = "degraded"
	Unready           Cause = "unready"
	BeingRemoved      Cause = "being_removed"
	InReplacement     Cause = "in_replacement"
	HeldForGang       Cause = "held_for_gang"
	HeldForBuffer     Cause = "held_for_buffer"
	WaitingForTimer   Cause = "waiting_for_timer"
	KeptByPod         Cause = "kept_by_pod"
	AboveThreshold    Cause = "above_threshold"
	AtMinimum         Cause = "at_minimum"
	ScaleDownDisabled Cause = "scale_down_disabled"
	Other             Cause = "other"
)

// causes has an entry for 0, which is the reason of an unneeded node that only waits its turn.
var causes = map[scaledown.Reason]Cause{
	0:                              WaitingForTimer,
	scaledown.NotUnneededLong:      WaitingForTimer,
	scaledown.GroupCoolingDown:     WaitingForTimer,
	scaledown.BlockedByPod:         KeptByPod,
	scaledown.NoPlaceForPods:       KeptByPod,
	scaledown.RecentlyUnremovable:  KeptByPod,
	scaledown.AtomicIncomplete:     KeptByPod,
	scaledown.AboveThreshold:       AboveThreshold,
	scaledown.GroupAtMinimum:       AtMinimum,
	scaledown.ResourceMinimum:      AtMinimum,
	scaledown.DisabledByAnnotation: ScaleDownDisabled,
	scaledown.BeingDeleted:         BeingRemoved,
	scaledown.InReplacement:        InReplacement,
}

// hold is room that is kept empty on purpose.
type hold struct {
	cause  Cause
	holder string
}

// holds are by node name.
func (in Input) holds() map[string]hold {
	holds := map[string]hold{}
	for _, placement := range in.Placements {
		if placement.Node == "" {
			continue
		}
		switch owner := podkind.PlaceholderOwner(placement.Pod.Pod); {
		case owner == nil:
		case owner.Kind == apis.CapacityBuffer.Name:
			holds[placement.Node] = hold{HeldForBuffer, owner.Kind + " " + owner.Name}
		default:
			holds[placement.Node] = hold{HeldForGang, owner.Kind + " " + owner.Name}
		}
	}
	for name, gang := range in.HeldForGangs {
		holds[name] = hold{HeldForGang, gang}
	}
	return holds
}

// causeOf puts the state of a node before what scale-down says of it, since a node that does not work could not be busy.
func (in Input) causeOf(node *observed.Node, held hold) Cause {
	switch {
	case node.Removing || node.Leaving:
		return BeingRemoved
	case node.State == observed.NotStarted || node.Recovering:
		return Starting
	case node.State == observed.Unready:
		return Unready
	case node.Degraded || len(node.Faults) > 0:
		return Degraded
	}
	cause, known := causes[in.Kept[node.Name].Reason]
	switch {
	// A buffer's room may be found elsewhere, and then its node is unneeded.
	case held.cause == HeldForGang, held.cause == HeldForBuffer && (in.Kept == nil || cause != WaitingForTimer):
		return held.cause
	case in.ScaleDownDisabled:
		return ScaleDownDisabled
	case in.Kept == nil || !known:
		return Other
	}
	return cause
}
