package drain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Waves splits one node's pods so that no workload loses all its ready replicas at once. Where it has none on another
// node, half of them are in the second wave, unless the first could not start without them.
func (r *Rules) Waves(pods []*corev1.Pod) (first, second []*corev1.Pod) {
	byOwner := map[types.UID][]*corev1.Pod{}
	for _, pod := range pods {
		if owner := podkind.ControllerUID(pod); owner != "" && podkind.Serving(pod) {
			byOwner[owner] = append(byOwner[owner], pod)
		}
	}
	for _, pod := range pods {
		replicas := byOwner[podkind.ControllerUID(pod)]
		if slices.Index(replicas, pod) >= (len(replicas)+1)/2 && r.TiedTo(pod, replicas) == nil && !r.ServesElsewhere(pod) {
			second = append(second, pod)
		} else {
			first = append(first, pod)
		}
	}
	return first, second
}

// ServesElsewhere reports whether the pod's controller has a ready replica on another node that is not being drained.
func (r *Rules) ServesElsewhere(pod *corev1.Pod) bool {
	others, _ := r.Listers.Pods.Pods(pod.Namespace).List(labels.Everything()) // a cache does not fail
	return slices.ContainsFunc(others, func(other *corev1.Pod) bool {
		if other.Spec.NodeName == pod.Spec.NodeName || podkind.ControllerUID(other) != podkind.ControllerUID(pod) || !podkind.Serving(other) {
			return false
		}
		node, err := r.Listers.Nodes.Get(other.Spec.NodeName)
		return err == nil && !taints.Has(node, taints.Deletion)
	})
}

// TiedTo returns another replica among the pods that must be on the same node as this one, or nil.
func (r *Rules) TiedTo(pod *corev1.Pod, pods []*corev1.Pod) *corev1.Pod {
	owner := podkind.ControllerUID(pod)
	for _, other := range pods {
		if other != pod && owner != "" && podkind.ControllerUID(other) == owner &&
			(sharesDevices(pod, other) || r.sharesDisk(pod, other) || joins(pod, other)) {
			return other
		}
	}
	return nil
}

func sharesDevices(a, b *corev1.Pod) bool {
	return slices.ContainsFunc(a.Spec.ResourceClaims, func(own corev1.PodResourceClaim) bool {
		return own.ResourceClaimName != nil && slices.ContainsFunc(b.Spec.ResourceClaims, func(c corev1.PodResourceClaim) bool {
			return ptr.Equal(c.ResourceClaimName, own.ResourceClaimName)
		})
	})
}

// sharesDisk is true for a volume that attaches to one node at a time, of which the scheduler knows nothing.
func (r *Rules) sharesDisk(a, b *corev1.Pod) bool {
	for i := range a.Spec.Volumes {
		own := a.Spec.Volumes[i].PersistentVolumeClaim
		if own == nil || !slices.ContainsFunc(b.Spec.Volumes, func(v corev1.Volume) bool { return ptr.Equal(v.PersistentVolumeClaim, own) }) {
			continue
		}
		claim, err := r.Listers.PersistentVolumeClaims.PersistentVolumeClaims(a.Namespace).Get(own.ClaimName)
		if err == nil && slices.Equal(claim.Spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}) {
			return true
		}
	}
	return false
}

func joins(a, b *corev1.Pod) bool {
	if a.Spec.Affinity == nil || a.Spec.Affinity.PodAffinity == nil {
		return false
	}
	terms := a.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(terms, func(t corev1.PodAffinityTerm) bool {
		selector, err := metav1.LabelSelectorAsSelector(t.LabelSelector)
		return t.TopologyKey == corev1.LabelHostname && err == nil && selector.Matches(labels.Set(b.Labels))
	})
}
