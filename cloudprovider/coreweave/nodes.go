package coreweave

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	nodeutil "k8s.io/kubernetes/pkg/util/node"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// Names that CKS gives to parts of a node.
const (
	poolUIDLabel   = "compute.coreweave.com/node-pool-uid"
	poolNameLabel  = "compute.coreweave.com/node-pool"
	typeLabel      = "node.coreweave.cloud/type"
	cpuLabel       = "node.coreweave.cloud/cpu"
	gpuLabelPrefix = "gpu.nvidia.com/"
	gpuClassLabel  = gpuLabelPrefix + "class"
	gpuModelLabel  = gpuLabelPrefix + "model"
)

// poolOf never goes by the pool's name, which a new pool can take over.
func poolOf(node *corev1.Node) string { return node.Labels[poolUIDLabel] }

// keyOf tells a node from a later one of the same name. CKS does not promise a provider ID.
func keyOf(node *corev1.Node) string {
	if poolOf(node) == "" {
		return ""
	}
	return node.Name + "/" + string(node.UID)
}

// indexNodes returns the nodes of each pool, and for each instance type the node that templates borrow from.
func indexNodes(nodes []*corev1.Node) (members map[string][]*corev1.Node, donors map[string]*corev1.Node) {
	members, donors = map[string][]*corev1.Node{}, map[string]*corev1.Node{}
	for _, node := range nodes {
		members[poolOf(node)] = append(members[poolOf(node)], node)
		// A pool's nodeLabels can overwrite the standard label, but not CoreWeave's own.
		instanceType := cmp.Or(node.Labels[typeLabel], node.Labels[corev1.LabelInstanceTypeStable])
		if best := donors[instanceType]; isHealthy(node) && (best == nil || isBetterDonor(node, best)) {
			donors[instanceType] = node
		}
	}
	return members, donors
}

func isHealthy(node *corev1.Node) bool {
	allocatable := node.Status.Allocatable
	return nodeutil.IsNodeReady(node) && !node.Spec.Unschedulable && node.DeletionTimestamp == nil &&
		!allocatable.Cpu().IsZero() && !allocatable.Memory().IsZero()
}

// isBetterDonor prefers more GPUs, since a failed GPU or a late driver shows too few,
// and then the older node, so that arrivals do not change the choice.
func isBetterDonor(node, best *corev1.Node) bool {
	gpus := best.Status.Allocatable[kit.NvidiaGPU]
	byGPUs, byAge := gpus.Cmp(node.Status.Allocatable[kit.NvidiaGPU]), node.CreationTimestamp.Compare(best.CreationTimestamp.Time)
	return cmp.Or(byGPUs, byAge, cmp.Compare(node.Name, best.Name)) < 0
}
