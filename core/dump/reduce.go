package dump

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Annotations that only plan reads.
const (
	DesiredReplicasAnnotation = "deployment.kubernetes.io/desired-replicas"
	DefaultClassAnnotation    = "storageclass.kubernetes.io/is-default-class"
)

// keptAnnotations are the prefixes of those that the autoscaler or the scheduler reads.
var keptAnnotations = slices.Concat(gangs.Annotations, []string{
	podkind.AnnotationPrefix, podkind.DoNotDisruptAnnotation, podkind.RemovalDisabledKey, "gpu-fraction", "gpu-memory",
	corev1.MirrorPodAnnotationKey, corev1.MigratedPluginsAnnotationKey, appsv1.DeprecatedTemplateGeneration,
	DesiredReplicasAnnotation, DefaultClassAnnotation,
	"pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/", "resource.kubernetes.io/",
})

// Reduce takes out of an object what no decision depends on and a secret could be in. That also saves a large
// dump's memory, and lets a dump and a snapshot of one cluster give one plan.
func Reduce(object metav1.Object) {
	object.SetManagedFields(nil)
	object.SetAnnotations(reduceAnnotations(object.GetAnnotations()))
	if template := PodTemplateOf(object); template != nil {
		template.Annotations = reduceAnnotations(template.Annotations)
		template.Spec = reduceSpec(&template.Spec)
	}
	switch o := object.(type) {
	case *corev1.Pod:
		o.Spec = reduceSpec(&o.Spec)
		o.Status = reduceStatus(&o.Status)
	case *corev1.Node:
		o.Status.Images, o.Status.Addresses = nil, nil
	case *corev1.Service:
		o.Spec = corev1.ServiceSpec{Selector: o.Spec.Selector}
		o.Status = corev1.ServiceStatus{}
	case *corev1.PersistentVolume:
		o.Spec.MountOptions, o.Spec.FlexVolume = nil, nil
		if o.Spec.CSI != nil {
			o.Spec.CSI.VolumeAttributes = nil
		}
	case *storagev1.StorageClass:
		o.Parameters, o.MountOptions = nil, nil
	case *storagev1.VolumeAttachment:
		o.Spec.Source.InlineVolumeSpec = nil
		o.Status = storagev1.VolumeAttachmentStatus{Attached: o.Status.Attached}
	case *resourcev1.DeviceClass:
		o.Spec.Config = nil
	case *resourcev1.ResourceClaimTemplate:
		o.Spec.Annotations = nil
		o.Spec.Spec.Devices.Config = nil
	case *resourcev1.ResourceClaim:
		o.Spec.Devices.Config, o.Status.Devices = nil, nil
		if o.Status.Allocation != nil {
			o.Status.Allocation.Devices.Config = nil
		}
	}
}

func reduceAnnotations(annotations map[string]string) map[string]string {
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return !slices.ContainsFunc(keptAnnotations, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	return annotations
}

// NamesGang reports whether the pod ties itself to a gang that is bought for as a whole.
func NamesGang(pod *corev1.Pod) bool {
	return slices.ContainsFunc(gangs.LinksOf(pod), func(link gangs.Link) bool {
		return !slices.Contains([]gangs.Source{gangs.JobSet, gangs.Kubeflow, gangs.RayReplica}, link.Source)
	})
}

// PodTemplateOf returns that of a controller or a PodTemplate, or nil.
func PodTemplateOf(object metav1.Object) *corev1.PodTemplateSpec {
	switch o := object.(type) {
	case *appsv1.Deployment:
		return &o.Spec.Template
	case *appsv1.ReplicaSet:
		return &o.Spec.Template
	case *appsv1.StatefulSet:
		return &o.Spec.Template
	case *appsv1.DaemonSet:
		return &o.Spec.Template
	case *batchv1.Job:
		return &o.Spec.Template
	case *corev1.PodTemplate:
		return &o.Template
	case *corev1.ReplicationController:
		return o.Spec.Template
	}
	return nil
}

func reduceSpec(full *corev1.PodSpec) corev1.PodSpec {
	for _, container := range slices.Concat(full.InitContainers, full.Containers) {
		for i := range container.Ports {
			if full.HostNetwork {
				container.Ports[i].HostPort = container.Ports[i].ContainerPort // a default that a manifest has yet to get
			}
		}
	}
	spec := podkind.SchedulingSpec(full)
	spec.NodeName = full.NodeName
	spec.SchedulerName = full.SchedulerName
	spec.SchedulingGates = full.SchedulingGates
	spec.SchedulingGroup = full.SchedulingGroup
	spec.PriorityClassName = full.PriorityClassName
	spec.RuntimeClassName = full.RuntimeClassName
	spec.RestartPolicy = full.RestartPolicy
	spec.TerminationGracePeriodSeconds = full.TerminationGracePeriodSeconds
	for _, volume := range full.Volumes {
		kept := corev1.VolumeSource{
			PersistentVolumeClaim: volume.PersistentVolumeClaim,
			Ephemeral:             volume.Ephemeral,
			EmptyDir:              volume.EmptyDir,
			HostPath:              volume.HostPath,
			AWSElasticBlockStore:  volume.AWSElasticBlockStore,
			GCEPersistentDisk:     volume.GCEPersistentDisk,
			AzureDisk:             volume.AzureDisk,
			Cinder:                volume.Cinder,
			PortworxVolume:        volume.PortworxVolume,
			ISCSI:                 volume.ISCSI,
			RBD:                   volume.RBD,
		}
		if volume.CSI != nil {
			kept.CSI = &corev1.CSIVolumeSource{Driver: volume.CSI.Driver}
		}
		if kept.Ephemeral != nil && kept.Ephemeral.VolumeClaimTemplate != nil {
			kept.Ephemeral.VolumeClaimTemplate.Annotations = nil
		}
		if kept != (corev1.VolumeSource{}) {
			spec.Volumes = append(spec.Volumes, corev1.Volume{Name: volume.Name, VolumeSource: kept})
		}
	}
	return spec
}

func reduceStatus(full *corev1.PodStatus) corev1.PodStatus {
	// A container's status has its present resources, which count during a resize, and its termination message.
	resources := func(all []corev1.ContainerStatus) (kept []corev1.ContainerStatus) {
		for _, s := range all {
			kept = append(kept, corev1.ContainerStatus{Name: s.Name, Resources: s.Resources, AllocatedResources: s.AllocatedResources})
		}
		return kept
	}
	status := corev1.PodStatus{
		Phase:                       full.Phase,
		StartTime:                   full.StartTime,
		NominatedNodeName:           full.NominatedNodeName,
		Resources:                   full.Resources,
		AllocatedResources:          full.AllocatedResources,
		ResourceClaimStatuses:       full.ResourceClaimStatuses,
		ExtendedResourceClaimStatus: full.ExtendedResourceClaimStatus,
		InitContainerStatuses:       resources(full.InitContainerStatuses),
		ContainerStatuses:           resources(full.ContainerStatuses),
	}
	for _, condition := range full.Conditions {
		condition.Message = ""
		if condition.Type == corev1.PodScheduled || condition.Type == corev1.PodResizePending || podkind.IsNotReady(condition) {
			status.Conditions = append(status.Conditions, condition)
		}
	}
	return status
}
