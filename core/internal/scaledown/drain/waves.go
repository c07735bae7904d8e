package drain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Waves splits one node's pods so that no workload loses all its ready replicas at once. Where it has none on another
// node, half of them are in the second wave.
func (r *Rules) Waves(pods []*corev1.Pod) (first, second []*corev1.Pod) {
	byOwner := map[types.UID][]*corev1.Pod{}
	for _, pod := range pods {
		if owner := podkind.ControllerUID(pod); owner != "" && podkind.Serving(pod) {
			byOwner[owner] = append(byOwner[owner], pod)
		}
	}
	for _, pod := range pods {
		replicas := byOwner[podkind.ControllerUID(pod)]
		if slices.Index(replicas, pod) >= (len(replicas)+1)/2 && !r.ServesElsewhere(pod) {
			second = append(second, pod)
		} else {
			first = append(first, pod)
		}
	}
	return first, second
}

// ServesElsewhere reports whether the pod's controller has a ready replica on another node.
func (r *Rules) ServesElsewhere(pod *corev1.Pod) bool {
	others, _ := r.Listers.Pods.Pods(pod.Namespace).List(labels.Everything()) // a cache does not fail
	return slices.ContainsFunc(others, func(other *corev1.Pod) bool {
		return other.Spec.NodeName != pod.Spec.NodeName && podkind.ControllerUID(other) == podkind.ControllerUID(pod) && podkind.Serving(other)
	})
}
