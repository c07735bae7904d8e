// Package observed holds one loop's view of nodes and groups, which every step of the loop shares.
package observed

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// Cluster is what one loop saw.
type Cluster struct {
	Now time.Time
	// Groups are in the provider's order, and Nodes in order of name.
	Groups []*Group
	Nodes  []*Node
	// GPULabel is the provider's label for a node's GPU type, or empty.
	GPULabel string
	Quotas   []Quota
}

// Quota bounds the totals of the nodes that it selects.
type Quota struct {
	Name     string
	Selector labels.Selector
	Limits   map[corev1.ResourceName]int64
}

// Group returns the group with this id, or nil.
func (c *Cluster) Group(id string) *Group {
	if i := slices.IndexFunc(c.Groups, func(g *Group) bool { return g.ID() == id }); i >= 0 {
		return c.Groups[i]
	}
	return nil
}

// Node returns the named node, or nil.
func (c *Cluster) Node(name string) *Node {
	if i, ok := slices.BinarySearchFunc(c.Nodes, name, func(n *Node, name string) int { return cmp.Compare(n.Name, name) }); ok {
		return c.Nodes[i]
	}
	return nil
}

// HasSchedulableNode reports whether any node is ready and not cordoned.
func (c *Cluster) HasSchedulableNode() bool {
	return slices.ContainsFunc(c.Nodes, func(n *Node) bool { return n.State == Ready && !n.Spec.Unschedulable })
}

// Group is a node group with what was read about it once for this loop.
type Group struct {
	cloudprovider.NodeGroup
	Options  config.Group
	Target   int
	Nodes    []*Node
	Machines []cloudprovider.Instance
	// Rank is higher for a group that the priority expander prefers. Without that expander it is 0.
	Rank int64
	// Err says why the target or the instances could not be read. Such a group is left alone.
	Err error
}

// TaintSignalled reports whether the cloud takes whichever nodes carry the deletion taint.
func (g *Group) TaintSignalled() bool {
	_, signalled := g.NodeGroup.(cloudprovider.TaintSignalledGroup)
	return signalled
}

// Node is a registered node, as the API server has it.
type Node struct {
	*corev1.Node
	// Sim is the node in the simulation, where it may be shown with more than it has.
	Sim *simulator.Node
	// Group is nil for a node that is not autoscaled.
	Group *Group
	// Leaving means that the machine is gone or on its way out, and no longer part of the target.
	Leaving bool
	// Removing means that this process has tainted the node and is working on its removal.
	Removing bool
	// Moving has the pods that the removal was planned to evict. One that has landed since may well stop it.
	Moving sets.Set[types.UID]
	// Taint says what has become of a deletion taint that no removal of this process is working on.
	Taint TaintState
	// TaintedAt is the stamp of an orphaned taint, which Node no longer shows.
	TaintedAt time.Time
	Readiness
}

// TaintState is zero for a node without such a taint.
type TaintState int

// The states of a deletion taint.
const (
	// TaintHeld stays for now: another autoscaler may be draining the node, or its deletion may still happen.
	TaintHeld TaintState = iota + 1
	// TaintOrphaned is to be lifted, unless the node is leaving.
	TaintOrphaned
)

// HasWork reports whether the node runs a pod that is neither its own nor on its way out.
func (n *Node) HasWork() bool {
	return slices.ContainsFunc(n.Sim.Pods(), func(pod *simulator.Pod) bool { return !pod.DaemonSetOrStatic() && !pod.Terminating() })
}

// KeptByMark returns the annotation or label by which someone has exempted the node from scale-down, or "".
func KeptByMark(node *corev1.Node, options config.Drain) string {
	const disabled = podkind.AnnotationPrefix + "scale-down-disabled"
	value, marked := node.Annotations[podkind.DoNotDisruptAnnotation]
	switch {
	case node.Annotations[disabled] == "true":
		return disabled + "=true"
	case options.KeepRunningWork && marked && value != "false":
		return podkind.DoNotDisruptAnnotation
	case options.KeepRunningWork && podkind.RemovalDisabled(&node.ObjectMeta):
		return podkind.RemovalDisabledKey + "=true"
	}
	return ""
}

// State is a node's class.
type State int

// The classes of node.
const (
	Ready State = iota
	NotStarted
	Unready
	Suspended
	BeingDeleted
)

// Readiness is the verdict of the readiness processors.
type Readiness struct {
	State State
	// Settled nodes have been initialized or are past the start-up time. Only from them is it learned that a node lacks something.
	Settled bool
	// Delivered nodes no longer count against their order's deadline.
	Delivered bool
	// Recovering nodes were initialized and are waiting for a driver to come back.
	Recovering bool
	// Degraded nodes have fewer usable devices than expected, and are used as they are.
	Degraded bool
	// Lacks lists what keeps the node from being initialized.
	Lacks []Lack
	// Faults say that the node is broken. It takes no evicted pods, and may be repaired.
	Faults []Fault
}

// Fault is one signal that a node is broken.
type Fault struct {
	// Signal is the condition's type, the taint's key or the name of a check. Detail is a clause about it.
	Signal, Detail string
	// Since is zero for a signal that carries no time. Wait is how long it must last before a repair.
	Since time.Time
	Wait  time.Duration
	// Reported means that an agent says so. Otherwise the fault is only what the node lacks.
	Reported bool
	// Holders are the pods that are known to hold the failed device.
	Holders []types.UID
}

// HasReportedFault reports whether an agent says that the node is broken.
func (r Readiness) HasReportedFault() bool {
	return slices.ContainsFunc(r.Faults, func(f Fault) bool { return f.Reported })
}

// Steady reports whether the simulation shows the node as it is, so that it may be removed or take evicted pods.
func (r Readiness) Steady() bool {
	return r.State != NotStarted && r.State != BeingDeleted && !r.Recovering
}

// Lack is one thing that a node is waiting for.
type Lack struct {
	Kind LackKind
	// Detail names the thing, as in "8 devices of gpu.nvidia.com".
	Detail string
}

// IsHardware reports whether devices or an extended resource are lacking.
func (l Lack) IsHardware() bool { return l.Kind == LackDevices || l.Kind == LackResource }

// LackKind is a small set, fit for a metric label.
type LackKind string

// What a node can be waiting for.
const (
	LackReady     LackKind = "ready"
	LackDevices   LackKind = "devices"
	LackResource  LackKind = "resource"
	LackCSIDriver LackKind = "csi_driver"
	LackLabel     LackKind = "label"
	LackTaint     LackKind = "taint"
	LackCordon    LackKind = "cordon"
)

// Since returns the moment from which a node's age counts: when it last became Ready, or else its creation.
func Since(node *corev1.Node) time.Time {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue && !c.LastTransitionTime.IsZero() {
			return c.LastTransitionTime.Time
		}
	}
	return node.CreationTimestamp.Time
}

// SameInstanceType reports whether nothing says that the node is of another type than this one.
func SameInstanceType(node *corev1.Node, instanceType string) bool {
	own := node.Labels[corev1.LabelInstanceTypeStable]
	return own == instanceType || own == "" || instanceType == ""
}
