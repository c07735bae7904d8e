package trim

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// pods remembers the parts of recent pods, by their wire form.
type pods struct {
	mu     sync.Mutex
	metas  recent[metav1.ObjectMeta]
	bodies recent[corev1.Pod]
	// body is reused from pod to pod, since a list would otherwise make more garbage than it keeps.
	body corev1.Pod
}

// trim may see a pod twice, so it writes nothing that pods share. A pod without a node is not trimmed, since expanders
// and providers outside the process are shown it.
func (p *pods) trim(pod *corev1.Pod) {
	if pod.Spec.NodeName != "" {
		dropRuntime(pod)
	}
	p.mu.Lock()
	defer p.mu.Unlock()

	meta := &metav1.ObjectMeta{
		Namespace:       pod.Namespace,
		GenerateName:    pod.GenerateName,
		Labels:          pod.Labels,
		Annotations:     pod.Annotations,
		OwnerReferences: pod.OwnerReferences,
	}
	meta = p.metas.share(meta, meta.Marshal)
	pod.Namespace = meta.Namespace
	pod.GenerateName = meta.GenerateName
	pod.OwnerReferences = meta.OwnerReferences
	pod.Labels = meta.Labels
	pod.Annotations = meta.Annotations

	own := corev1.Pod{Spec: pod.Spec, Status: pod.Status}
	p.body = own
	copyIndividual(&p.body, &corev1.Pod{})
	body := p.bodies.share(&p.body, p.body.Marshal)
	pod.Spec = body.Spec
	pod.Status = body.Status
	copyIndividual(pod, &own)
}

// copyIndividual copies the fields in which the replicas of one controller differ.
func copyIndividual(to, from *corev1.Pod) {
	to.Spec.NodeName = from.Spec.NodeName
	to.Spec.Hostname = from.Spec.Hostname
	to.Spec.Volumes = from.Spec.Volumes
	to.Status.Conditions = from.Status.Conditions
	to.Status.ResourceClaimStatuses = from.Status.ResourceClaimStatuses
}

// Spec removes what matters only to the kubelet and to the pod's own programs.
func Spec(spec *corev1.PodSpec) {
	spec.InitContainers = containers(spec.InitContainers)
	spec.Containers = containers(spec.Containers)
	spec.EphemeralContainers = nil
	spec.Volumes = only(spec.Volumes, func(v *corev1.Volume) bool {
		return v.Projected == nil && v.Secret == nil && v.ConfigMap == nil && v.DownwardAPI == nil
	})
}

func dropRuntime(pod *corev1.Pod) {
	Spec(&pod.Spec)
	status := pod.Status
	pod.Status = corev1.PodStatus{
		Phase: status.Phase, Resources: status.Resources, AllocatedResources: status.AllocatedResources,
		Conditions: only(status.Conditions, func(c *corev1.PodCondition) bool {
			return c.Type == corev1.PodResizePending || podkind.IsNotReady(*c)
		}),
		InitContainerStatuses: statuses(status.InitContainerStatuses), ContainerStatuses: statuses(status.ContainerStatuses),
		ResourceClaimStatuses: status.ResourceClaimStatuses, ExtendedResourceClaimStatus: status.ExtendedResourceClaimStatus,
		NodeAllocatableResourceClaimStatuses: status.NodeAllocatableResourceClaimStatuses,
	}
	// Only this annotation counts from the start, and the time would keep replicas from sharing the rest.
	if _, marked := pod.Annotations[podkind.DoNotDisruptAnnotation]; marked {
		pod.Status.StartTime = status.StartTime
	}
}

func containers(all []corev1.Container) []corev1.Container {
	kept := slices.Clone(all)
	for i := range kept {
		c := &kept[i]
		c.Command, c.Args, c.Env, c.EnvFrom = nil, nil, nil, nil
		c.LivenessProbe, c.ReadinessProbe, c.StartupProbe, c.Lifecycle = nil, nil, nil, nil
		// These options need a node that declares support for them.
		c.VolumeMounts = only(c.VolumeMounts, func(m *corev1.VolumeMount) bool { return len(m.BindMountOptions) > 0 })
	}
	return kept
}

// statuses keeps what a resize under way makes a container hold, and the news of a failed device.
func statuses(all []corev1.ContainerStatus) (kept []corev1.ContainerStatus) {
	for i := range all {
		kept = append(kept, corev1.ContainerStatus{
			Name:                     all[i].Name,
			Resources:                all[i].Resources,
			AllocatedResources:       all[i].AllocatedResources,
			AllocatedResourcesStatus: only(all[i].AllocatedResourcesStatus, podkind.IsUnhealthy),
		})
	}
	return kept
}

// only returns a new list, so that the memory of the old one is freed.
func only[T any](all []T, keep func(*T) bool) (kept []T) {
	for i := range all {
		if keep(&all[i]) {
			kept = append(kept, all[i])
		}
	}
	return kept
}
