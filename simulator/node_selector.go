package simulator

import (
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	plugin "k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeaffinity"
)

// ReasonNotSelected is the scheduler's reason for a node that a NodeSelector leaves out.
const ReasonNotSelected = plugin.ErrReasonPod

// NodeSelector is a pod's node selector and required node affinity. It is far cheaper to ask than the plugins.
type NodeSelector struct {
	required nodeaffinity.RequiredNodeAffinity
}

// NodeSelectorOf selects every node if the scheduler's profile does not check node affinity.
func (s *Snapshot) NodeSelectorOf(pod *Pod) NodeSelector {
	if !s.scheduler.checksSelectors {
		return NodeSelector{}
	}
	return NodeSelector{nodeaffinity.GetRequiredNodeAffinity(pod.Pod)}
}

// Selects is false for a node that refuses the pod for good.
func (n NodeSelector) Selects(node *Node) bool {
	selected, _ := n.required.Match(node.Object()) // malformed terms match nothing
	return selected
}
