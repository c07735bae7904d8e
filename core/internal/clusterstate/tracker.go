package clusterstate

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
)

// TimeoutCode is the failure code of an order that did not arrive in time.
const TimeoutCode = "timeout"

// doubtTime is how long a cloud gets to show whether a correction that it did not answer has taken effect.
const doubtTime = 2 * time.Minute

// Tracker carries what a verdict needs from earlier loops.
type Tracker struct {
	options config.Health
	// scalesDown says whether anything would remove the nodes of a released group.
	scalesDown bool
	drain      config.Drain
	groups     map[string]*history
}

type history struct {
	orders  orders
	backoff Backoff
	failure cloudprovider.Failure
	// withdrawAt is when overdue nodes are next withdrawn.
	withdrawAt        time.Time
	unregisteredSince map[string]time.Time
	failed            sets.Set[string]
	// Until doubtUntil, the cloud's target may still be doubtedTarget.
	doubtedTarget int
	doubtUntil    time.Time
}

// NewTracker returns a tracker that has seen no loop.
func NewTracker(options config.Options) *Tracker {
	return &Tracker{options: options.Health, scalesDown: options.ScaleDown.Enabled, drain: options.Drain}
}

// Update judges one loop's view.
func (t *Tracker) Update(cluster *observed.Cluster) State {
	state := State{Counts: count(cluster.Nodes), Groups: map[string]GroupState{}}
	state.Healthy = tolerable(state.Unready, state.Registered(), t.options)
	registered := make(sets.Set[string], len(cluster.Nodes))
	for _, node := range cluster.Nodes {
		registered.Insert(node.Spec.ProviderID)
	}
	last := t.groups
	t.groups = map[string]*history{}
	for _, group := range cluster.Groups {
		h := last[group.ID()]
		if h == nil {
			h = &history{}
		}
		t.groups[group.ID()] = h
		verdict, correction := t.updateGroup(group, h, registered, cluster.Now)
		state.Groups[group.ID()] = verdict
		state.Unregistered += verdict.Unregistered
		state.LongUnregistered += verdict.LongUnregistered
		if !state.Healthy {
			correction.Failed = Deletion{} // an outage may be the cause
		}
		if correction.isNeeded() {
			state.Corrections = append(state.Corrections, correction)
		}
	}
	return state
}

// Refused backs a group off after an order that failed. If it may yet take effect, the provider's target shows that.
func (t *Tracker) Refused(groupID string, err error, now time.Time) {
	t.groups[groupID].fail(FailureOf(err), t.options.Backoff, now)
}

// Corrected forgets the overdue nodes that have left the group's target. Were that left to the next loop, a node
// ordered meanwhile would be taken for one of them.
func (t *Tracker) Corrected(correction Correction, target int) {
	o := &t.groups[correction.Group.ID()].orders
	if gone := min(o.target-target, o.overdue, correction.Withdraw+len(correction.Unregistered.Instances)); gone > 0 {
		o.target -= gone
		o.overdue -= gone
	}
}

// Unanswered keeps a correction's nodes under the cluster's limits for a while, since the cloud may still deliver them.
func (t *Tracker) Unanswered(correction Correction, now time.Time) {
	h := t.groups[correction.Group.ID()]
	h.doubtedTarget = correction.Group.Target
	h.doubtUntil = now.Add(doubtTime)
}

// FailureOf classes the error of a resize.
func FailureOf(err error) cloudprovider.Failure {
	if failure, typed := errors.AsType[*cloudprovider.Failure](err); typed {
		return *failure
	}
	return cloudprovider.Failure{Class: cloudprovider.OtherFailure, Code: "cloudProviderError", Message: err.Error()}
}

func (h *history) fail(failure cloudprovider.Failure, policy config.Backoff, now time.Time) {
	h.backoff.Fail(policy, now)
	h.failure = failure
}

func (t *Tracker) updateGroup(group *observed.Group, h *history, registered sets.Set[string], now time.Time) (GroupState, Correction) {
	state, correction := GroupState{Counts: count(group.Nodes)}, Correction{Group: group}
	if now.Before(h.doubtUntil) {
		state.doubtedTarget = h.doubtedTarget
	}
	if group.Err != nil {
		// Nothing new is known, and the nodes on their way must not be ordered from another group.
		state.Upcoming = min(h.orders.expected(), max(h.orders.target-(state.Registered()-state.BeingDeleted), 0))
		return state, correction
	}
	machines := h.sortMachines(group, registered, now)
	state.Unregistered = len(machines.waiting)
	state.LongUnregistered = len(machines.long)
	// A failure that cannot be cleared backs the group off once, and not for ever.
	correction.Failures = h.newFailures(machines.failed)
	for _, failure := range correction.Failures {
		h.fail(failure.Failure, t.options.Backoff, now)
	}

	promised := group.Target - len(machines.failed)
	absent := max(promised-(state.Registered()-state.BeingDeleted), 0)
	undelivered, arriving := promised, 0
	for _, node := range group.Nodes {
		if node.Delivered {
			undelivered--
		}
		if node.Delivered && node.State == observed.NotStarted {
			arriving++
		}
	}
	h.orders.update(group.Target, max(undelivered, 0), now)
	correction.TimedOut, correction.Waited = h.orders.expire(group.Options.ProvisionTime, now)
	if correction.TimedOut > 0 {
		message := fmt.Sprintf("%d nodes did not arrive within %v", correction.TimedOut, group.Options.ProvisionTime)
		h.fail(cloudprovider.Failure{Class: cloudprovider.OtherFailure, Code: TimeoutCode, Message: message}, t.options.Backoff, now)
		h.withdrawAt = now
	}
	if h.orders.overdue > 0 && !now.Before(h.withdrawAt) {
		correction.Withdraw = max(min(h.orders.overdue, absent-machines.booting)-len(machines.long), 0)
		h.withdrawAt = now.Add(group.Options.ProvisionTime)
	}
	t.chooseDeletions(&correction, machines, h.backoff.Active(now))

	// A back-off does not cancel nodes that are still on their way: their pods would be ordered for twice.
	state.Upcoming = min(h.orders.expected(), absent)
	state.ScalingUp = h.orders.expected() > 0
	if h.backoff.Active(now) {
		state.Backoff = new(h.failure)
		state.BackoffUntil = h.backoff.Until()
	}
	floor := promised - state.LongUnregistered - h.orders.expected() - arriving
	state.Healthy = tolerable(floor-state.Ready-state.Suspended, state.Registered()-state.BeingDeleted, t.options)
	if state.Registered()+state.Unregistered+state.LongUnregistered == 0 {
		state.Healthy = floor <= 0
	}
	return state, correction
}
