package scaledown

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
)

// Underway is what the actuator is still doing. Its maps are keyed by group id.
type Underway struct {
	removals []removal
	// Closed groups can start no further removal for now.
	Closed map[string]bool
	// Deleted and Refused hold the provider's last answers to a deletion.
	Deleted, Refused map[string]time.Time
	// Ended has the removals that have ended since the last loop, by the node's name: with the cause of a failure, or with
	// nil once the provider has accepted the deletion.
	Ended map[string]error
}

type removal struct {
	*observed.Node
	drains bool
}

// NewUnderway returns one with no removal.
func NewUnderway() Underway {
	return Underway{Closed: map[string]bool{}, Deleted: map[string]time.Time{}, Refused: map[string]time.Time{}}
}

// Add counts a removal, and says whether it holds one of the slots for drains.
func (u *Underway) Add(node *observed.Node, drains bool) {
	u.removals = append(u.removals, removal{node, drains})
	u.Close(node.Group)
}

// Close notes a deletion taint in the group. If the cloud goes by the taint, no other node may get one meanwhile.
func (u *Underway) Close(group *observed.Group) {
	u.Closed[group.ID()] = group.TaintSignalled()
}

// count, like NodesOf, leaves out the nodes that are no longer part of their group's target.
func (u *Underway) count() (removals, drains int) {
	for _, r := range u.removals {
		if r.Leaving {
			continue
		}
		removals++
		if r.drains {
			drains++
		}
	}
	return removals, drains
}

// Clone returns one that can be added to on its own.
func (u Underway) Clone() Underway {
	u.removals = slices.Clone(u.removals)
	u.Closed = maps.Clone(u.Closed)
	return u
}

// HasSlot reports whether one more removal may start in the group.
func (u *Underway) HasSlot(options config.ScaleDown, group *observed.Group, needsDrain bool) bool {
	removals, drains := u.count()
	return removals < options.MaxParallelism && !u.Closed[group.ID()] && (!needsDrain || drains < options.MaxDrainParallelism)
}

// NodesOf returns the group's nodes that are being removed.
func (u *Underway) NodesOf(group *observed.Group) (nodes []*corev1.Node) {
	for _, r := range u.removals {
		if r.Group == group && !r.Leaving {
			nodes = append(nodes, r.Node.Node)
		}
	}
	return nodes
}
