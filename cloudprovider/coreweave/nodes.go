package coreweave

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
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

	gpuResource        corev1.ResourceName = "nvidia.com/gpu"
	infiniBandResource corev1.ResourceName = "rdma/ib"
)

const placeholderPrefix = "coreweave-pending://"

func placeholderID(pool types.UID, n int) string {
	return fmt.Sprintf("%s%s/%d", placeholderPrefix, pool, n)
}

func isPlaceholder(node *corev1.Node) bool {
	return strings.HasPrefix(node.Spec.ProviderID, placeholderPrefix)
}

// poolOf never goes by the pool's name, which a new pool can take over.
func poolOf(node *corev1.Node) types.UID {
	if rest, ok := strings.CutPrefix(node.Spec.ProviderID, placeholderPrefix); ok {
		uid, _, _ := strings.Cut(rest, "/")
		return types.UID(uid)
	}
	return types.UID(node.Labels[poolUIDLabel])
}

// nodeKey tells a node from a later one of the same name, and one placeholder, which has no UID, from another.
type nodeKey struct {
	name string
	uid  types.UID
}

func keyOf(node *corev1.Node) nodeKey { return nodeKey{name: node.Name, uid: node.UID} }

// nodeIndex is the cluster's nodes as of one refresh. It is immutable.
type nodeIndex struct {
	// members holds each pool's nodes, sorted by name.
	members map[types.UID][]*corev1.Node
	// donors holds, for each instance type, the node that templates borrow from.
	donors map[string]*corev1.Node
}

func indexNodes(nodes []*corev1.Node) nodeIndex {
	index := nodeIndex{members: map[types.UID][]*corev1.Node{}, donors: map[string]*corev1.Node{}}
	for _, node := range slices.SortedFunc(slices.Values(nodes), byName) {
		if uid := poolOf(node); uid != "" {
			index.members[uid] = append(index.members[uid], node)
		}
		// A pool's nodeLabels can overwrite the standard label, but not CoreWeave's own.
		instanceType := cmp.Or(node.Labels[typeLabel], node.Labels[corev1.LabelInstanceTypeStable])
		if isHealthy(node) && isBetterDonor(node, index.donors[instanceType]) {
			index.donors[instanceType] = node
		}
	}
	return index
}

func byName(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) }

func isHealthy(node *corev1.Node) bool {
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	allocatable := node.Status.Allocatable
	return ready && !node.Spec.Unschedulable && node.DeletionTimestamp == nil &&
		!allocatable.Cpu().IsZero() && !allocatable.Memory().IsZero()
}

// isBetterDonor prefers more GPUs, since a failed GPU or a late driver shows too few,
// and then the older node, so that arrivals do not change the choice.
func isBetterDonor(node, best *corev1.Node) bool {
	if best == nil {
		return true
	}
	gpus := node.Status.Allocatable[gpuResource]
	if order := gpus.Cmp(best.Status.Allocatable[gpuResource]); order != 0 {
		return order > 0
	}
	return node.CreationTimestamp.Before(&best.CreationTimestamp)
}
