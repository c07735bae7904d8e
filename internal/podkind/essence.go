package podkind

import corev1 "k8s.io/api/core/v1"

// SchedulingSpec returns the part of a spec that decides where a pod fits. It holds no environment, command or
// image, which may carry secrets. The result shares memory with the original.
func SchedulingSpec(spec *corev1.PodSpec) corev1.PodSpec {
	return corev1.PodSpec{
		InitContainers:            schedulingContainers(spec.InitContainers),
		Containers:                schedulingContainers(spec.Containers),
		Resources:                 spec.Resources,
		Overhead:                  spec.Overhead,
		ResourceClaims:            spec.ResourceClaims,
		NodeSelector:              spec.NodeSelector,
		Affinity:                  spec.Affinity,
		Tolerations:               spec.Tolerations,
		TopologySpreadConstraints: spec.TopologySpreadConstraints,
		HostNetwork:               spec.HostNetwork,
		HostUsers:                 spec.HostUsers,
		Priority:                  spec.Priority,
	}
}

func schedulingContainers(containers []corev1.Container) []corev1.Container {
	var kept []corev1.Container
	for i := range containers {
		c := &containers[i]
		var hostPorts []corev1.ContainerPort
		for _, port := range c.Ports {
			if port.HostPort != 0 {
				hostPorts = append(hostPorts, port)
			}
		}
		// These options need a node that declares support for them.
		var mounts []corev1.VolumeMount
		for _, mount := range c.VolumeMounts {
			if len(mount.BindMountOptions) > 0 {
				mounts = append(mounts, corev1.VolumeMount{BindMountOptions: mount.BindMountOptions})
			}
		}
		kept = append(kept, corev1.Container{
			Name: c.Name, Resources: c.Resources, Ports: hostPorts, VolumeMounts: mounts,
			RestartPolicy: c.RestartPolicy, RestartPolicyRules: c.RestartPolicyRules,
		})
	}
	return kept
}
