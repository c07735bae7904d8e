package cloudprovider

import (
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Template is what a provider knows about a group's next node.
//
// Node and Slices are the declaration. A change to it overrules what was learned from real nodes,
// so it must come from the group's configuration alone and never from live nodes.
type Template struct {
	// Node gives labels, taints, capacity and allocatable. Its name and hostname label are ignored.
	Node *corev1.Node
	// Slices are the node's own DRA devices.
	Slices []*resourcev1.ResourceSlice
	// InstanceTypes lists all types of a group that may launch several. Node describes one of them, and names it in its label.
	InstanceTypes []string
	// HourlyPrice is for a provider that knows it without asking, and so needs no Pricer. 0 is no price.
	HourlyPrice float64

	// StaticPods and CSIDrivers are what a node is assumed to run until one of the group's has settled.
	StaticPods []*corev1.Pod
	CSIDrivers []storagev1.CSINodeDriver
	// Borrowed refines the declaration, and ranks below what the group's own nodes show.
	Borrowed Borrowed
	// PassingTaints are keys that the cloud sets for a while. They are never learned.
	PassingTaints []string
	// HarmlessTaints are keys that change no decision. They are never learned and hold no new node back.
	HarmlessTaints []string
}

// AnyInstanceType stands in InstanceTypes for those of a group that chooses its types by their attributes.
const AnyInstanceType = "*"

// Borrowed holds facts read from a live node of the same instance type. They may come and go with that node.
type Borrowed struct {
	Labels                map[string]string
	Capacity, Allocatable corev1.ResourceList
}

// KubeProxy returns the static pod that most self-managed nodes run.
func KubeProxy() *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name:      "kube-proxy",
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}},
	}}}}
	pod.Namespace = "kube-system"
	pod.Name = "kube-proxy"
	return pod
}
