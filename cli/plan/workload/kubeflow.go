package workload

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const kubeflowJobName = "training.kubeflow.org/job-name"

// kubeflowKind tells namesakes of different kinds apart by the pod's owner. An MPIJob's launcher belongs to a Job.
func kubeflowKind(name string) kind {
	return kind{newSpec[kubeflowSpec], func(pod *corev1.Pod) string {
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && (owner.Kind == name || owner.Kind == "Job" && name == "MPIJob") {
			return pod.Labels[kubeflowJobName]
		}
		return ""
	}}
}

// kubeflowSpec serves the Training Operator's jobs and the MPI Operator's. Each kind has one of the maps.
type kubeflowSpec struct {
	PyTorchReplicaSpecs, TFReplicaSpecs, JAXReplicaSpecs, XGBReplicaSpecs, PaddleReplicaSpecs, MPIReplicaSpecs map[string]*replicaSpec

	RunPolicy struct {
		Suspend          bool
		SchedulingPolicy *struct {
			MinAvailable *int32
			Queue        string

			MinResources, PriorityClass, ScheduleTimeoutSeconds unread
		}

		CleanPodPolicy, TTLSecondsAfterFinished, ActiveDeadlineSeconds, BackoffLimit, ManagedBy unread
	}

	ElasticPolicy, NprocPerNode, SuccessPolicy, EnableDynamicWorker, CleanPodPolicy, MainContainer   unread
	SlotsPerWorker, RunLauncherAsWorker, SSHAuthMountPath, LauncherCreationPolicy, MPIImplementation unread
}

type replicaSpec struct {
	Replicas      *int32
	Template      corev1.PodTemplateSpec
	RestartPolicy unread
}

func (s *kubeflowSpec) expand(e *expansion) {
	e.resume(s.RunPolicy.Suspend)
	specs := map[string]map[string]*replicaSpec{
		"PyTorchJob": s.PyTorchReplicaSpecs, "TFJob": s.TFReplicaSpecs, "JAXJob": s.JAXReplicaSpecs,
		"XGBoostJob": s.XGBReplicaSpecs, "PaddleJob": s.PaddleReplicaSpecs, "MPIJob": s.MPIReplicaSpecs,
	}[e.Kind]
	if len(specs) == 0 {
		e.fail(errNoTemplate)
	}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		spec := cmp.Or(specs[name], &replicaSpec{})
		role := strings.ToLower(name)
		own := labels.Set{kubeflowJobName: e.Name, "training.kubeflow.org/replica-type": role}
		byDefault := 1
		if e.Kind == "MPIJob" && role == "worker" {
			own["training.kubeflow.org/job-role"] = role
			byDefault = 0
		}
		e.add(&PodSet{Prefix: e.Name + "-" + role + "-", Count: e.count(spec.Replicas, byDefault), Template: &spec.Template, Labels: own})
	}
	e.gang.scheduler = e.namedScheduler()
	if policy := s.RunPolicy.SchedulingPolicy; policy != nil {
		e.gang.minimum = e.count(policy.MinAvailable, 0)
		// Only Volcano has queues.
		if policy.Queue != "" {
			e.gang.scheduler = cmp.Or(e.gang.scheduler, volcano)
		}
		e.gang.scheduler = cmp.Or(e.gang.scheduler, coscheduling)
	}
}
