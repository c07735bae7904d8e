package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

// machine is an instance that some group lists.
type machine struct {
	group *observed.Group
	state cloudprovider.InstanceState
}

// read asks the provider everything that this loop needs to know. Deletions go on meanwhile.
func (a *Autoscaler) read(ctx context.Context, now time.Time) (*observed.Cluster, scaledown.Underway) {
	cluster := &observed.Cluster{Now: now, GPULabel: a.CloudProvider.GPULabel()}
	groups, priorities := map[string]*observed.Group{}, a.watches.priorities()
	for _, nodeGroup := range a.CloudProvider.NodeGroups() {
		group := &observed.Group{NodeGroup: nodeGroup, Options: a.Options.GroupDefaults}
		group.Rank = a.ranks.Of(group.ID(), priorities)
		cluster.Groups = append(cluster.Groups, group)
		groups[group.ID()] = group
	}
	cluster.Nodes = make([]*observed.Node, 0, len(a.snapshot.Nodes()))
	for _, sim := range a.snapshot.Nodes() {
		node := &observed.Node{Node: sim.Object(), Sim: sim}
		node.Group = a.groupOf(ctx, node, groups)
		if node.Group != nil {
			node.Group.Nodes = append(node.Group.Nodes, node)
		}
		cluster.Nodes = append(cluster.Nodes, node)
	}
	underway := a.actuator.Observe(ctx, cluster)

	machines := make(map[string]machine, len(cluster.Nodes))
	for _, group := range cluster.Groups {
		group.Err = errors.Join(group.Err, a.readGroup(ctx, group))
		if group.Err != nil {
			klog.FromContext(ctx).Error(group.Err, "The group is left alone in this loop", "group", group.Name())
		}
		for _, instance := range group.Machines {
			machines[instance.ID] = machine{group, instance.State}
		}
	}
	for _, node := range cluster.Nodes {
		node.Leaving = node.Leaving || a.isLeaving(ctx, node, machines)
		a.hideOrphanedTaint(node)
	}
	return cluster, underway
}

func (a *Autoscaler) groupOf(ctx context.Context, node *observed.Node, groups map[string]*observed.Group) *observed.Group {
	var nodeGroup cloudprovider.NodeGroup
	err := a.Guard.Do(contain.Node(node.Name), func() (err error) {
		nodeGroup, err = a.CloudProvider.NodeGroupForNode(ctx, node.Node)
		return err
	})
	if err == nil && nodeGroup == nil {
		return nil
	} else if err == nil {
		return groups[nodeGroup.ID()]
	}
	// Left out of its group, the node would look like one that has yet to arrive.
	klog.FromContext(ctx).Error(err, "The node's group is taken from the lists of instances in this loop", "node", node.Name)
	for _, group := range groups {
		if group.Machines == nil {
			_ = a.readGroup(ctx, group) // it is read again, with its error, in a moment
		}
		if slices.ContainsFunc(group.Machines, func(i cloudprovider.Instance) bool { return i.ID == node.Spec.ProviderID }) {
			return group
		}
	}
	return nil
}

// readGroup reads again if a deletion has lowered the target meanwhile, so that it matches the instances.
func (a *Autoscaler) readGroup(ctx context.Context, group *observed.Group) (err error) {
	const tries = 5
	defer a.Guard.Recover(contain.Group(group.Name()), func() { err = contain.ErrPanic })
	deleting := slices.ContainsFunc(group.Nodes, func(n *observed.Node) bool { return n.Removing })
	for range tries {
		if group.Target, err = group.TargetSize(ctx); err != nil {
			return fmt.Errorf("reading the target: %w", err)
		}
		if group.Machines, err = group.Instances(ctx); err != nil {
			return fmt.Errorf("listing instances: %w", err)
		}
		if !deleting {
			break
		}
		if after, err := group.TargetSize(ctx); err != nil || after == group.Target {
			break
		}
	}
	if configurable, ok := group.NodeGroup.(cloudprovider.ConfigurableGroup); ok {
		own, err := configurable.Options(ctx, a.Options.GroupDefaults)
		if err != nil {
			return fmt.Errorf("reading the group's options: %w", err)
		}
		group.Options = own
	}
	return nil
}

// isLeaving reports whether the node's machine is gone or on its way out.
func (a *Autoscaler) isLeaving(ctx context.Context, node *observed.Node, machines map[string]machine) bool {
	own, listed := machines[node.Spec.ProviderID]
	if own.state == cloudprovider.InstanceDeleting || node.DeletionTimestamp != nil {
		return true
	}
	if node.Removing && listed {
		return false // a later answer could be from after a deletion that the target does not show
	}
	var hasInstance bool
	err := a.Guard.Do(contain.Node(node.Name), func() (err error) {
		hasInstance, err = a.CloudProvider.HasInstance(ctx, node.Node)
		return err
	})
	if errors.Is(err, cloudprovider.ErrNotImplemented) {
		return !listed && taints.Has(node.Node, taints.Deletion)
	}
	return err == nil && !hasInstance
}

// isOrphaned reports whether the node has a deletion taint that nothing is going to act on.
func isOrphaned(node *observed.Node) bool {
	return node.Taint == observed.TaintOrphaned && !node.Leaving && node.Group.Err == nil
}

// hideOrphanedTaint shows a node as in service that is about to be. Its room would otherwise be bought again.
func (a *Autoscaler) hideOrphanedTaint(node *observed.Node) {
	if !isOrphaned(node) {
		return
	}
	object := node.DeepCopy()
	if changed := taints.RemoveDeletion(object, a.Options.Removal.Cordon); changed {
		node.Node = object
		a.snapshot.SetObject(node.Sim, object)
	}
}
