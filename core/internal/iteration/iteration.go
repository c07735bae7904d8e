// Package iteration holds the values that the steps of one loop hand on: what was observed, what was planned, and
// what came of it. Each step returns its own, and changes none of the others.
package iteration

import (
	"slices"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/custom"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/quotas"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/cost"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/replacement"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
	"k8s.io/autoscaler/cluster-autoscaler/processors"
)

// Record is one whole loop.
type Record struct {
	Observation
	Plan
	Result
	Bill cost.Bill
}

// Observation is the cluster and the cloud as one loop saw them.
type Observation struct {
	Cluster   *observed.Cluster
	State     clusterstate.State
	Templates map[string]*cacontext.TemplateNodeInfo
	Underway  scaledown.Underway
	Quotas    quotas.Set
	// Usage has an entry for each of Cluster.Nodes.
	Usage []cost.Usage
}

// Halt says why a loop scales nothing.
type Halt string

// The causes of a halt, as events and the status word them.
const (
	NoNodes      Halt = "Cluster has no nodes."
	NoReadyNodes Halt = "Cluster has no ready nodes."
	Unhealthy    Halt = "Cluster is unhealthy"
)

// LacksNodes reports whether the cluster is taken to be still coming up.
func (h Halt) LacksNodes() bool { return h == NoNodes || h == NoReadyNodes }

// Plan is all that one loop decides to write, with the reasons.
type Plan struct {
	// Halt is empty unless Pending, ScaleUp and ScaleDown were left out.
	Halt Halt
	// Untaint are nodes with a deletion taint that nothing is removing.
	Untaint     []*observed.Node
	Corrections []clusterstate.Correction
	Pending     processors.Pending
	ScaleUp     scaleup.Plan
	ScaleDown   scaledown.Plan
	// Replacement has the moves, and the repairs of broken nodes.
	Replacement replacement.Plan
	// Gangs has those that wait, whether a PodGroup or a request names them.
	Gangs gangs.Result
	// Batch has the requests, buffers and quotas, and the changes to their statuses.
	Batch custom.Updates
	// Backlog means that requests are waiting their turn.
	Backlog bool
}

// Result is what came of a plan.
type Result struct {
	// Placed are the orders that the provider took. Refused has its error for each other that was sent, by group id.
	Placed  []scaleup.Order
	Refused map[string]error
	// Targets has the new target of each group that was ordered from or corrected, by id.
	Targets map[string]int
	// Uncorrected says what went wrong in each group's correction, by id.
	Uncorrected map[string]CorrectionErrors
	scaledown.Outcome
	// Begun are the replacements whose sources have been marked.
	Begun []replacement.Start
	// Answered means that a request has been given a new answer.
	Answered bool
}

// CorrectionErrors are the provider's answers to the parts of a clusterstate.Correction.
type CorrectionErrors struct{ Withdraw, Failed, Unregistered error }

// TargetOf returns a group's target after the loop's orders and corrections.
func (r Result) TargetOf(group *observed.Group) int {
	if target, changed := r.Targets[group.ID()]; changed {
		return target
	}
	return group.Target
}

// ReplacementStatuses describes the moves and repairs that are under way, or that began or ended in this loop.
func (r *Record) ReplacementStatuses() []*replacement.Status {
	statuses := slices.Clone(r.Replacement.Statuses)
	for _, start := range r.Begun {
		statuses = append(statuses, start.Status)
	}
	return statuses
}
