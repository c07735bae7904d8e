// Package clusterstate judges the health of the cluster and its groups, and follows ordered nodes until they
// arrive. It does no I/O.
package clusterstate

import (
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
)

// State is one loop's verdict.
type State struct {
	Counts
	Healthy bool
	// Groups is keyed by id.
	Groups      map[string]GroupState
	Corrections []Correction
}

// GroupState is the verdict on one group.
type GroupState struct {
	Counts
	Healthy bool
	// Upcoming counts nodes that are ordered, not registered, and still expected.
	Upcoming int
	// Backoff is the failure that the group is backed off for until BackoffUntil, or nil.
	Backoff      *cloudprovider.Failure
	BackoffUntil time.Time
	// ScalingUp holds until every ordered node has been delivered or given up.
	ScalingUp bool

	doubtedTarget int
}

// Waiting counts the nodes that pods can be waiting for.
func (g GroupState) Waiting() int { return g.Upcoming + g.NotStarted }

// Absent counts the nodes that the group's target promises, or may still promise, and that have not registered.
func (g GroupState) Absent(target int) int {
	return max(max(target, g.doubtedTarget)-(g.Registered()-g.BeingDeleted), g.Upcoming)
}

// Counts are nodes and instances by class.
type Counts struct {
	Ready, NotStarted, Unready, Suspended, BeingDeleted int
	Unregistered, LongUnregistered                      int
}

// Registered counts all Node objects.
func (c Counts) Registered() int {
	return c.Ready + c.NotStarted + c.Unready + c.Suspended + c.BeingDeleted
}

func count(nodes []*observed.Node) Counts {
	var c Counts
	for _, node := range nodes {
		switch node.State {
		case observed.Ready:
			c.Ready++
		case observed.NotStarted:
			c.NotStarted++
		case observed.Unready:
			c.Unready++
		case observed.Suspended:
			c.Suspended++
		case observed.BeingDeleted:
			c.BeingDeleted++
		}
	}
	return c
}

func tolerable(bad, all int, options config.Health) bool {
	return bad <= options.ToleratedUnready || float64(bad) <= options.MaxUnreadyPercentage/100*float64(all)
}

// Correction is what has gone wrong with a group's orders, and what to do about it.
type Correction struct {
	Group *observed.Group
	// TimedOut nodes did not arrive within Waited.
	TimedOut int
	Waited   time.Duration
	// Failures have newly shown on instances.
	Failures []Failure
	// Withdraw is how far to lower the target for nodes that no machine stands behind.
	Withdraw int
	// Failed are instances that the cloud could not start, and Unregistered those that never got a Node.
	Failed, Unregistered Deletion
	// Release leaves the empty nodes of a failed atomic group to scale-down, which removes them without waiting.
	Release bool
}

// Deletion is one call to the provider.
type Deletion struct {
	Instances []cloudprovider.Instance
	// Force goes below the group's minimum where the provider can.
	Force bool
}

// Failure sums up the instances that failed with one class and code.
type Failure struct {
	cloudprovider.Failure
	Instances int
}

// Shrinks returns how far the correction lowers the target.
func (r *Correction) Shrinks() int {
	return r.Withdraw + len(r.Failed.Instances) + len(r.Unregistered.Instances)
}

func (r *Correction) isNeeded() bool {
	return r.Release || r.TimedOut+len(r.Failures)+r.Shrinks() > 0
}
