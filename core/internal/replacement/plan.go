// Package replacement plans moves to better nodes and repairs of broken ones. Both are one mechanism: record it on the
// node, buy, wait until the new room is usable, and drain. It works on the snapshot and does no I/O.
package replacement

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
)

// Plan is one loop's decision about moves and repairs.
type Plan struct {
	// Starts begin in this loop.
	Starts []Start
	// Marks bring the other nodes' records and taints up to date.
	Marks []Mark
	// Removals are sources whose pods have usable room. Evictions are pods that leave a broken node ahead of the others.
	Removals, Evictions []*scaledown.Unneeded
	// Withdraw counts, by group id, the nodes that were ordered for replacements which have been given up.
	Withdraw map[string]int
	// Awaited are the groups on whose coming nodes a replacement counts.
	Awaited sets.Set[*observed.Group]
	// Held are the sources and the nodes that are to take their pods. Shrinking counts sources yet to be drained, by group id.
	Held      map[string]scaledown.Kept
	Shrinking map[string]int

	// Statuses has those under way, with those that have just ended.
	Statuses []*Status
	// Survey is what moves would be worth making.
	Survey Survey
	Broken []*Broken
	// Stopped says why no repair starts in a group, by id.
	Stopped map[string]string
}

// Start is a replacement's first step. The order, which may be for no node, is placed only once every source is marked.
type Start struct {
	*Status
	Marks []Mark
	Order scaleup.Order

	replacement *replacement
}

// Survey is immutable, and is handed on from loop to loop until the next is made.
type Survey struct {
	// Proposals could all be made together. The best is first.
	Proposals []*Status
	// NotMoved says why a node is in none of them, by name.
	NotMoved map[string]string
	// Partial means that some nodes have yet to be examined.
	Partial bool
}

// Saving sums up the proposals whose prices are known, for an hour.
func (s Survey) Saving() (sum float64) {
	for _, proposal := range s.Proposals {
		if proposal.Saving != nil {
			sum += *proposal.Saving
		}
	}
	return sum
}

// Broken is a node with a fault.
type Broken struct {
	Node *observed.Node
	// Fault is the one that is due first, at Due.
	Fault observed.Fault
	Due   time.Time
	State RepairState
	// Detail is a clause on why it is in that state.
	Detail string
}

// RepairState is a small set, fit for a metric label.
type RepairState string

// What becomes of a broken node.
const (
	// LeftAlone nodes are not ours to repair.
	LeftAlone RepairState = "left_alone"
	// Delayed nodes wait for their signal to last, or for their turn.
	Delayed   RepairState = "delayed"
	Blocked   RepairState = "blocked"
	Repairing RepairState = "repairing"
)
