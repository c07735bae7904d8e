// Package podkind answers what sort of pod a pod is.
package podkind

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
)

// AnnotationPrefix starts the keys of the autoscaler's annotations.
const AnnotationPrefix = "cluster-autoscaler.kubernetes.io/"

// DoNotDisruptAnnotation is Karpenter's mark on a pod or a node that must not be disrupted.
const DoNotDisruptAnnotation = "karpenter.sh/do-not-disrupt"

// RemovalDisabledKey is CAST AI's mark for the same, as a label or an annotation.
const RemovalDisabledKey = "autoscaling.cast.ai/removal-disabled"

// RemovalDisabled reports whether a pod or a node has CAST AI's mark.
func RemovalDisabled(object *metav1.ObjectMeta) bool {
	return object.Labels[RemovalDisabledKey] == "true" || object.Annotations[RemovalDisabledKey] == "true"
}

// DaemonSetAnnotation makes a pod count as a DaemonSet pod.
const DaemonSetAnnotation = AnnotationPrefix + "daemonset-pod"

// FakeAnnotations mark a replica that its controller has yet to create.
func FakeAnnotations() map[string]string { return map[string]string{"podtype": "fakepod"} }

// Fake reports whether the pod exists only in the simulation, so that it can get no event.
func Fake(pod *corev1.Pod) bool { return pod.Annotations["podtype"] == "fakepod" }

// PlaceholderOwner returns the ProvisioningRequest or CapacityBuffer for which a simulated pod takes room, or nil.
func PlaceholderOwner(pod *corev1.Pod) *metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && strings.HasPrefix(owner.APIVersion, apis.Group+"/") && Fake(pod) {
		return owner
	}
	return nil
}

// ConsumedRequest names the ProvisioningRequest that has asked for the pod's room, or is empty.
func ConsumedRequest(pod *corev1.Pod) string {
	const key = "consume-provisioning-request"
	return cmp.Or(pod.Annotations[apis.Group+"/"+key], pod.Annotations[AnnotationPrefix+key])
}

// DaemonSet reports whether the pod is a DaemonSet's, or asks to be treated as one.
func DaemonSet(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet" || pod.Annotations[DaemonSetAnnotation] == "true"
}

// Mirror reports whether the pod reflects a kubelet's static pod.
func Mirror(pod *corev1.Pod) bool {
	_, ok := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return ok
}

// DaemonSetOrStatic reports whether the pod comes and goes with its node.
func DaemonSetOrStatic(pod *corev1.Pod) bool { return DaemonSet(pod) || Mirror(pod) }

// DaemonName is equal for the copies of one DaemonSet or static pod on different nodes.
func DaemonName(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && !Mirror(pod) {
		return owner.Name
	}
	return strings.TrimSuffix(pod.Name, "-"+pod.Spec.NodeName)
}

// Finished reports whether the pod has run to its end.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// IsNotReady picks the condition by which a disruption budget takes a running pod for unhealthy.
func IsNotReady(condition corev1.PodCondition) bool {
	return condition.Type == corev1.PodReady && condition.Status != corev1.ConditionTrue
}

// Expendable reports whether the pod's priority is below the cutoff, or the pod only checks an idle node.
func Expendable(pod *corev1.Pod, cutoff int) bool {
	return pod.Spec.Priority != nil && int(*pod.Spec.Priority) < cutoff || IdleCheck(pod)
}

// IdleCheck reports whether the pod is one of those with which CoreWeave tests all GPUs of each idle node, every hour.
// Their priority is -1, above the usual cutoff.
func IdleCheck(pod *corev1.Pod) bool { return pod.Spec.PriorityClassName == "cw-hpc-verification" }

// Unschedulable reports whether a scheduler has found no node for the pod.
func Unschedulable(pod *corev1.Pod) bool {
	condition := Scheduled(pod)
	return condition != nil && condition.Status == corev1.ConditionFalse && condition.Reason == corev1.PodReasonUnschedulable
}

// Scheduled returns the pod's PodScheduled condition, or nil.
func Scheduled(pod *corev1.Pod) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if pod.Status.Conditions[i].Type == corev1.PodScheduled {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// IsUnhealthy reports whether the kubelet says that one of a container's devices has failed.
func IsUnhealthy(status *corev1.ResourceStatus) bool {
	return slices.ContainsFunc(status.Resources, func(device corev1.ResourceHealth) bool {
		return device.Health == corev1.ResourceHealthStatusUnhealthy
	})
}

// Serving reports whether the pod runs, is ready and is not being deleted.
func Serving(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodPending && !Finished(pod) &&
		!slices.ContainsFunc(pod.Status.Conditions, IsNotReady)
}

// ControllerUID is empty for a pod without a controller.
func ControllerUID(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.UID
	}
	return ""
}
