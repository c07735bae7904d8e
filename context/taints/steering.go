package taints

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
)

// Steering is how many of the steering taints a node has.
//
// The scheduler scores a node by its count of PreferNoSchedule taints against the highest count, with a weight of 3. None
// against one would be 300 points, and overrule a pod's preferred affinity or spread, which has 200. One against two is 150,
// which overrules only the 100 for the emptiest node.
type Steering int

// The ways in which a node is steered.
const (
	Unsteered Steering = iota
	FillFirst
	FillLast
)

var steeringKeys = []string{cloudprovider.SteeringTaint, cloudprovider.FillLastTaint}

func isSteering(taint corev1.Taint) bool { return slices.Contains(steeringKeys, taint.Key) }

// steeringValue names an autoscaler within the form of a taint's value.
func steeringValue(owner string) string { return digest.Bytes([]byte(owner))[:8] }

// SteeringOf counts the node's steering taints, whoever put them on.
func SteeringOf(node *corev1.Node) (s Steering) {
	for _, taint := range node.Spec.Taints {
		if isSteering(taint) {
			s++
		}
	}
	return s
}

// SteeredBy reports whether the node has a steering taint of this autoscaler's.
func SteeredBy(node *corev1.Node, owner string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return isSteering(t) && t.Value == steeringValue(owner) })
}

// Holds reports whether the node is steered this way, by this autoscaler.
func (s Steering) Holds(node *corev1.Node, owner string) bool {
	return SteeringOf(node) == s && (s == Unsteered || SteeredBy(node, owner))
}

// Apply gives the node the taints for this way of steering, and no other steering taint.
func (s Steering) Apply(node *corev1.Node, owner string) (changed bool) {
	if s.Holds(node, owner) {
		return false
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isSteering)
	for _, key := range steeringKeys[:s] {
		taint := corev1.Taint{Key: key, Value: steeringValue(owner), Effect: corev1.TaintEffectPreferNoSchedule}
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
	return true
}
