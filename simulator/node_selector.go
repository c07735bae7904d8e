package simulator

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	plugin "k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeaffinity"
)

// ReasonNotSelected is the scheduler's reason for a node that a NodeSelector leaves out.
const ReasonNotSelected = plugin.ErrReasonPod

// NodeSelector is a pod's node selector and required node affinity. It is far cheaper to ask than the plugins.
type NodeSelector struct {
	required nodeaffinity.RequiredNodeAffinity
	// labels are some that each selected node has.
	labels labels.Set
}

// NodeSelectorOf selects every node if the scheduler's profile does not check node affinity.
func (s *Snapshot) NodeSelectorOf(pod *Pod) NodeSelector {
	if !s.scheduler.checksSelectors {
		return NodeSelector{}
	}
	return NodeSelector{nodeaffinity.GetRequiredNodeAffinity(pod.Pod), selectedLabels(&pod.Spec)}
}

// Selects is false for a node that refuses the pod for good.
func (n NodeSelector) Selects(node *Node) bool {
	selected, _ := n.required.Match(node.Object()) // malformed terms match nothing
	return selected
}

// selectedLabels returns label values that every node has which the pod selects.
func selectedLabels(spec *corev1.PodSpec) labels.Set {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return spec.NodeSelector
	}
	return merged(spec.NodeSelector, labelsOf(spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution))
}

// requiredLabels returns label values that every node has which reaches the volume.
func requiredLabels(volume *corev1.PersistentVolume) labels.Set {
	if volume.Spec.NodeAffinity == nil {
		return nil
	}
	return labelsOf(volume.Spec.NodeAffinity.Required)
}

func labelsOf(selector *corev1.NodeSelector) map[string]string {
	if selector == nil || len(selector.NodeSelectorTerms) != 1 {
		return nil
	}
	required := map[string]string{}
	for _, expression := range selector.NodeSelectorTerms[0].MatchExpressions {
		if expression.Operator == corev1.NodeSelectorOpIn && len(expression.Values) == 1 {
			required[expression.Key] = expression.Values[0]
		}
	}
	return required
}

// nodesByLabel finds the nodes of a growing list that have a label. A key is indexed when it is first asked for.
type nodesByLabel struct {
	nodes []*Node
	byKey map[string]*nodesByValue
}

type nodesByValue struct {
	sets    map[string]nodeSet
	indexed int
}

// nodeSet has a bit for each node of a list.
type nodeSet []uint64

func (s nodeSet) block(i int) uint64 {
	if i < len(s) {
		return s[i]
	}
	return 0
}

// with takes a missing label for an empty one.
func (x *nodesByLabel) with(key, value string) nodeSet {
	if x.byKey[key] == nil {
		x.byKey[key] = &nodesByValue{sets: map[string]nodeSet{}}
	}
	index := x.byKey[key]
	for ; index.indexed < len(x.nodes); index.indexed++ {
		own, block := x.nodes[index.indexed].Object().Labels[key], index.indexed/blockSize
		set := index.sets[own]
		set = append(set, make(nodeSet, block+1-len(set))...)
		set[block] |= 1 << (index.indexed % blockSize)
		index.sets[own] = set
	}
	return index.sets[value]
}
