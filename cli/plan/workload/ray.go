package workload

import (
	"cmp"
	"errors"
	"math"
	"regexp"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	rayCluster = "ray.io/cluster"
	rayGroup   = "ray.io/group"
)

// raySuffix is what a RayJob or a RayService adds to the name of its cluster. Random names have no vowels.
var raySuffix = regexp.MustCompile(`(-raycluster)?-[bcdfghj-np-tv-xz24-9]{5}$`)

// rayJobOf also finds the submitter, whose Job has the RayJob's name.
func rayJobOf(pod *corev1.Pod) string {
	if job := pod.Labels[batchv1.JobNameLabel]; job != "" {
		return job
	}
	return before(raySuffix, pod.Labels[rayCluster])
}

func rayCronJobOf(pod *corev1.Pod) string { return before(scheduledTime, rayJobOf(pod)) }

type rayClusterSpec struct {
	Suspend                 bool
	EnableInTreeAutoscaling bool
	AutoscalerOptions       struct {
		Resources *corev1.ResourceRequirements

		Image, ImagePullPolicy, SecurityContext, IdleTimeoutSeconds, UpscalingMode unread
		Version, Env, EnvFrom, VolumeMounts, Command, Args                         unread
	}
	HeadGroupSpec struct {
		Template corev1.PodTemplateSpec
		Labels   labels.Set

		HeadService, EnableIngress, IngressOptions, Resources, RayStartParams, ServiceType, Replicas unread
	}
	WorkerGroupSpecs []struct {
		GroupName                                      string
		Replicas, MinReplicas, MaxReplicas, NumOfHosts *int32
		Suspend                                        bool
		Template                                       corev1.PodTemplateSpec
		Labels                                         labels.Set

		IdleTimeoutSeconds, Priority, Resources, RayStartParams, ScaleStrategy unread
	}

	RayVersion, UpgradeStrategy, AuthOptions, ManagedBy, HeadServiceAnnotations unread
	GcsFaultToleranceOptions, HistoryServerOptions, NetworkPolicy, TLSOptions   unread
}

func (s *rayClusterSpec) expand(e *expansion) {
	e.resume(s.Suspend)
	add := func(group, nodeType string, count int, template *corev1.PodTemplateSpec, own labels.Set) {
		template = template.DeepCopy()
		// The cluster of a RayJob or a RayService has a random name, which running pods must not be matched by.
		template.Labels = labels.Merge(labels.Merge(template.Labels, own), labels.Set{rayCluster: e.Name})
		e.add(&PodSet{
			Prefix:   e.Name + "-" + group + "-",
			Count:    count,
			Template: template,
			Labels:   labels.Set{rayGroup: group, "ray.io/node-type": nodeType},
		})
	}
	head := s.HeadGroupSpec.Template.DeepCopy()
	if s.EnableInTreeAutoscaling && len(head.Spec.Containers) > 0 {
		resources := cmp.Or(s.AutoscalerOptions.Resources, requests("500m", "512Mi"))
		head.Spec.Containers = append(head.Spec.Containers, corev1.Container{Name: "autoscaler", Resources: *resources})
	}
	add("headgroup", "head", 1, head, s.HeadGroupSpec.Labels)

	running := map[string]int{}
	for _, pod := range e.running {
		running[pod.Labels[rayGroup]]++
	}
	minimum := 1
	for _, group := range s.WorkerGroupSpecs {
		if group.Suspend {
			continue
		}
		hosts := max(e.count(group.NumOfHosts, 1), 1)
		least := e.count(group.MinReplicas, 0)
		// Without replicas, a manifest leaves what Ray's autoscaler has set.
		replicas := max(min(e.count(group.Replicas, running[group.GroupName]/hosts), e.count(group.MaxReplicas, math.MaxInt32)), least)
		add(group.GroupName, "worker", replicas*hosts, &group.Template, group.Labels)
		minimum += least * hosts
	}
	e.gang.scheduler = cmp.Or(raySchedulerOf(e.Labels), e.namedScheduler())
	if s.EnableInTreeAutoscaling {
		e.gang.minimum = minimum
	}
}

func raySchedulerOf(own labels.Set) scheduler {
	switch {
	case own.Has("volcano.sh/queue-name"), own["ray.io/scheduler-name"] == "volcano":
		return volcano
	case own.Has("kai.scheduler/queue"):
		return kai
	case own.Has("ray.io/gang-scheduling-enabled"):
		return coscheduling // or YuniKorn, to the same effect
	}
	return ""
}

func requests(cpu, memory string) *corev1.ResourceRequirements {
	return &corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)},
	}
}

type rayServiceSpec struct {
	RayClusterConfig rayClusterSpec
	Suspend          bool

	ServeConfig, ServeConfigV2, ServeService, ExcludeHeadPodFromServeSvc, UpgradeStrategy, ManagedBy    unread
	RayClusterDeletionDelaySeconds, ServiceUnhealthySecondThreshold, DeploymentUnhealthySecondThreshold unread
}

func (s *rayServiceSpec) expand(e *expansion) {
	e.resume(s.Suspend)
	s.RayClusterConfig.expand(e)
}

type rayJobSpec struct {
	RayClusterSpec       *rayClusterSpec
	ClusterSelector      map[string]string
	SubmissionMode       string
	SubmitterPodTemplate *corev1.PodTemplateSpec
	Suspend              bool

	Entrypoint, EntrypointResources, EntrypointNumCpus, EntrypointNumGpus, RuntimeEnv, RuntimeEnvYAML, JobID, Metadata unread
	ActiveDeadlineSeconds, PreRunningDeadlineSeconds, BackoffLimit, SubmitterConfig, ManagedBy                         unread
	ShutdownAfterJobFinishes, TTLSecondsAfterFinished, DeletionPolicy, DeletionStrategy                                unread
}

func (s *rayJobSpec) expand(e *expansion) {
	e.resume(s.Suspend)
	submitter := corev1.Container{Name: "ray-job-submitter", Resources: *requests("500m", "200Mi")}
	switch {
	case len(s.ClusterSelector) > 0:
	case s.RayClusterSpec == nil:
		e.fail(errors.New("it has neither a rayClusterSpec nor a clusterSelector"))
	default:
		s.RayClusterSpec.expand(e)
	}
	switch cmp.Or(s.SubmissionMode, "K8sJobMode") {
	case "K8sJobMode":
		template := cmp.Or(s.SubmitterPodTemplate, &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{submitter}}})
		e.add(&PodSet{Prefix: e.Name + "-submitter-", Count: 1, Template: template, outsideGang: true})
	case "SidecarMode":
		if len(e.change.Add) > 0 {
			head := &e.change.Add[0].Template.Spec
			head.Containers = append(head.Containers, submitter)
		}
	}
}

type rayCronJobSpec struct {
	JobTemplate        rayJobSpec
	Suspend            bool
	Schedule, TimeZone unread
}

func (s *rayCronJobSpec) expand(e *expansion) {
	e.resume(s.Suspend)
	s.JobTemplate.expand(e)
}
