package cloudprovider

import (
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
)

// Template is what a provider knows about a group's next node.
//
// Node and Slices are the declaration. A change to it overrules what was learnt from real nodes,
// so it must come from the group's configuration alone and never from live nodes.
type Template struct {
	// Node gives labels, taints, capacity and allocatable. Its name and hostname label are ignored.
	Node *corev1.Node
	// Slices are the node's own DRA devices.
	Slices []*resourcev1.ResourceSlice

	// Borrowed refines the declaration, and ranks below what the group's own nodes teach.
	Borrowed Borrowed
	// PassingTaints are keys that the cloud sets for a while. They are never learnt.
	PassingTaints []string
	// HarmlessTaints are keys that change no decision. They are never learnt and hold no new node back.
	HarmlessTaints []string
}

// Borrowed holds facts read from a live node of the same instance type. They may come and go with that node.
type Borrowed struct {
	Labels                map[string]string
	Capacity, Allocatable corev1.ResourceList
}
