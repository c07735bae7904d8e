package clusterstate

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
)

// unregistered are a group's instances that have no Node.
type unregistered struct {
	// waiting may still arrive. Of those, booting are no mere placeholders.
	waiting, failed, long []cloudprovider.Instance
	booting               int
}

func (h *history) sortMachines(group *observed.Group, registered sets.Set[string], now time.Time) unregistered {
	var result unregistered
	last := h.unregisteredSince
	h.unregisteredSince = map[string]time.Time{}
	for _, instance := range group.Machines {
		switch {
		case instance.State == cloudprovider.InstanceDeleting || registered.Has(instance.ID):
		case instance.Failure != nil && instance.State == cloudprovider.InstanceCreating:
			result.failed = append(result.failed, instance)
		case instance.Placeholder:
			result.waiting = append(result.waiting, instance) // its id says nothing about its age
		default:
			since, seen := last[instance.ID]
			if !seen {
				since = now
			}
			h.unregisteredSince[instance.ID] = since
			if now.Sub(since) > group.Options.ProvisionTime {
				result.long = append(result.long, instance)
			} else {
				result.waiting = append(result.waiting, instance)
				result.booting++
			}
		}
	}
	return result
}

func (h *history) newFailures(failed []cloudprovider.Instance) []Failure {
	known := h.failed
	h.failed = sets.New[string]()
	var failures []Failure
	for _, instance := range failed {
		h.failed.Insert(instance.ID)
		if known.Has(instance.ID) {
			continue
		}
		i := slices.IndexFunc(failures, func(f Failure) bool {
			return f.Class == instance.Failure.Class && f.Code == instance.Failure.Code
		})
		if i < 0 {
			i = len(failures)
			failures = append(failures, Failure{Failure: *instance.Failure})
		}
		failures[i].Instances++
		if !strings.Contains(failures[i].Message, instance.Failure.Message) {
			failures[i].Message += "; " + instance.Failure.Message
		}
	}
	return failures
}

// chooseDeletions keeps the target at or above the minimum, below which a provider would refuse the whole call.
func (t *Tracker) chooseDeletions(correction *Correction, machines unregistered, backedOff bool) {
	group := correction.Group
	_, forcible := group.NodeGroup.(cloudprovider.ForceDeleter)
	room := max(group.Target-correction.Withdraw-group.MinSize(), 0)
	take := func(instances []cloudprovider.Instance, force bool) (deletion Deletion) {
		for _, instance := range instances {
			// No machine stands behind a placeholder, so the minimum loses nothing with it.
			if room > 0 || forcible && (force || instance.Placeholder) {
				deletion.Instances = append(deletion.Instances, instance)
				deletion.Force = force || room == 0
				room = max(room-1, 0)
			}
		}
		return deletion
	}
	correction.Failed = take(machines.failed, t.options.ForceDeleteFailed)
	// A cloud that has no size of its own lets a failed machine go even at the minimum. Others refuse, so ask only for a while.
	if len(correction.Failed.Instances) == 0 && backedOff {
		correction.Failed.Instances = machines.failed
	}
	correction.Unregistered = take(machines.long, t.options.ForceDeleteUnregistered)
	if group.Options.ZeroOrMax && len(machines.failed)+len(machines.long) > 0 {
		t.correctAtomic(correction, machines)
	}
}

// correctAtomic gives up a group of which a part is no use. Only scale-down removes a registered node, so those go first.
func (t *Tracker) correctAtomic(correction *Correction, machines unregistered) {
	group := correction.Group
	nodes := slices.DeleteFunc(slices.Clone(group.Nodes), func(n *observed.Node) bool { return n.Leaving })
	stays := func(n *observed.Node) bool { return n.HasWork() || observed.KeptByMark(n.Node, t.drain) != "" }
	switch {
	case group.Options.KeepPartial && len(group.Nodes)+len(machines.waiting) > 0:
		correction.Failed = Deletion{}
		correction.Unregistered = Deletion{}
	case len(nodes) == 0:
		all := Deletion{Instances: slices.Concat(machines.failed, machines.long, machines.waiting)}
		all.Force = correction.Failed.Force || correction.Unregistered.Force
		correction.Failed = all
		correction.Unregistered = Deletion{}
		if len(machines.failed) == 0 {
			correction.Failed = Deletion{}
			correction.Unregistered = all
		}
		correction.Withdraw = 0
	case t.scalesDown && group.MinSize() == 0 && !slices.ContainsFunc(nodes, stays):
		correction.Failed = Deletion{}
		correction.Unregistered = Deletion{}
		correction.Release = true
	}
}
