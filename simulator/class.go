package simulator

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Class is equal for pods that fit exactly the same nodes, whichever controller they belong to (U1).
type Class struct {
	key string
	// monotone means that a node which refuses the class goes on refusing it while pods and nodes are only added.
	monotone bool
}

// Monotone is false where adding pods or nodes elsewhere can turn a refusal into a fit.
func (c Class) Monotone() bool { return c.monotone }

// ClassOf classes a pod that is on no node.
func (s *Snapshot) ClassOf(pod *Pod) Class {
	if pod.specKey == "" {
		pod.specKey = specKey(pod.Pod)
	}
	class := Class{key: pod.specKey, monotone: !dependsOnNeighbours(pod.Pod)}
	if owner := metav1.GetControllerOfNoCopy(pod); s.scheduler.spreadsByDefault {
		if class.monotone = false; owner != nil {
			class.key += string(owner.UID)
		}
	}
	if !s.usesDevices(pod) {
		return class
	}
	parts := []string{class.key}
	claims, complete := s.claimsOf(pod)
	if !complete {
		parts = append(parts, string(pod.UID))
	}
	for _, claim := range claims {
		if claim.Status.Allocation != nil || claim.DeletionTimestamp != nil || !metav1.IsControlledBy(claim, pod) {
			parts, class.monotone = append(parts, string(claim.UID)), false
			continue
		}
		spec, _ := claim.Spec.Marshal() // generated code that cannot fail
		parts = append(parts, digest.Bytes(spec))
	}
	class.key = strings.Join(parts, "/")
	return class
}

func specKey(pod *corev1.Pod) string {
	essence := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Labels: pod.Labels},
		Spec:       podkind.SchedulingSpec(&pod.Spec),
	}
	essence.Spec.ResourceClaims = nil
	for _, volume := range pod.Spec.Volumes {
		if !isNodeLocal(volume) {
			essence.Spec.Volumes = append(essence.Spec.Volumes, volume)
		}
		if volume.Ephemeral != nil {
			essence.Name = pod.Name // its claim is named after the pod
		}
	}
	data, _ := essence.Marshal() // generated code that cannot fail
	return digest.Bytes(data)
}

// isNodeLocal reports whether no Filter plugin reads the volume.
func isNodeLocal(v corev1.Volume) bool {
	return v.Projected != nil || v.Secret != nil || v.ConfigMap != nil || v.DownwardAPI != nil || v.EmptyDir != nil || v.HostPath != nil
}

func dependsOnNeighbours(pod *corev1.Pod) bool {
	affinity := pod.Spec.Affinity
	return affinity != nil && affinity.PodAffinity != nil && len(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 ||
		slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.WhenUnsatisfiable == corev1.DoNotSchedule
		}) ||
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return !isNodeLocal(v) })
}
