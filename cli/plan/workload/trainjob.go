package workload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	clusterRuntime = "ClusterTrainingRuntime"
	trainerStep    = "trainer.kubeflow.org/trainjob-ancestor-step"
	// trainerNode names the trainer's container, and the replicated job of MPI's workers.
	trainerNode = "node"
)

type runtimeSpec struct {
	MLPolicy struct {
		NumNodes *int32
		MPI      *struct {
			RunLauncherAsNode bool

			NumProcPerNode, MPIImplementation, SSHAuthMountPath unread
		}

		Torch, Flux, JAX, XGBoost unread
	}
	PodGroupPolicy struct{ Coscheduling, Volcano *unread }
	Template       jobSetTemplate
}

type jobSetTemplate struct {
	Metadata metav1.ObjectMeta
	Spec     jobSetSpec
}

// expand has nothing to do: only a TrainJob makes pods of a runtime.
func (*runtimeSpec) expand(*expansion) {}

type trainJobSpec struct {
	RuntimeRef struct{ Name, Kind, APIGroup string }
	Suspend    bool
	Trainer    struct {
		NumNodes         *int32
		ResourcesPerNode corev1.ResourceRequirements

		Image, Command, Args, Env, NumProcPerNode unread
	}
	// RuntimePatches took the place of the rest in Kubeflow Trainer 2.2, as PodTemplateOverrides did of PodSpecOverrides in 2.1.
	RuntimePatches []struct {
		TrainingRuntimeSpec struct{ Template jobSetTemplate }
		Manager, Time       unread
	}
	PodTemplateOverrides []struct {
		TargetJobs []targetJob
		corev1.PodTemplateSpec
	}
	PodSpecOverrides []struct {
		TargetJobs []targetJob
		corev1.PodSpec
	}
	Annotations labels.Set

	Labels, Initializer, ActiveDeadlineSeconds, ManagedBy unread
}

type targetJob struct{ Name string }

// expand makes the JobSet of the runtime.
func (s *trainJobSpec) expand(e *expansion) {
	kind := schema.GroupKind{Group: cmp.Or(s.RuntimeRef.APIGroup, trainerGroup), Kind: cmp.Or(s.RuntimeRef.Kind, clusterRuntime)}
	namespace := e.Namespace
	if kind.Kind == clusterRuntime {
		namespace = ""
	}
	object := e.find(kind, namespace, s.RuntimeRef.Name)
	if object == nil || MakesPods(kind) {
		e.fail(fmt.Errorf("the input lacks %s %s; add it with kubectl get -o yaml", kind.Kind, s.RuntimeRef.Name))
		return
	}
	runtime := object.Spec.(*runtimeSpec)
	e.Annotations = labels.Merge(runtime.Template.Metadata.Annotations, s.Annotations)
	for _, patch := range s.RuntimePatches {
		maps.Copy(e.Annotations, patch.TrainingRuntimeSpec.Template.Metadata.Annotations)
	}
	set := runtime.Template.Spec
	set.Suspend = s.Suspend
	set.ReplicatedJobs = slices.Clone(set.ReplicatedJobs)
	for i := range set.ReplicatedJobs {
		job := &set.ReplicatedJobs[i]
		job.Template = *job.Template.DeepCopy()
		s.patch(job)
		s.size(job, runtime)
	}
	set.expand(e)
	if runtime.PodGroupPolicy.Coscheduling != nil {
		e.gang.scheduler = coscheduling
	} else if runtime.PodGroupPolicy.Volcano != nil {
		e.gang.scheduler = volcano
	}
}

// size gives a job its number of nodes and their resources. With MPI the trainer is the launcher, and may count as a node.
func (s *trainJobSpec) size(job *replicatedJob, runtime *runtimeSpec) {
	spec, mpi, nodes := &job.Template.Spec, runtime.MLPolicy.MPI, s.Trainer.NumNodes
	isTrainer := job.Template.Labels[trainerStep] == "trainer"
	isWorker := mpi != nil && job.Name == trainerNode
	if isTrainer {
		job.Replicas = nil
		spec.Parallelism = runtime.MLPolicy.NumNodes
	}
	if nodes != nil && (isWorker || isTrainer && mpi == nil) {
		spec.Parallelism = nodes
		if isWorker && mpi.RunLauncherAsNode {
			spec.Parallelism = new(max(*nodes-1, 1))
		}
	}
	spec.Completions = nil
	for i := range spec.Template.Spec.Containers {
		if c := &spec.Template.Spec.Containers[i]; c.Name == trainerNode && (isTrainer || isWorker && mpi.RunLauncherAsNode) {
			c.Resources.Requests = merged(c.Resources.Requests, s.Trainer.ResourcesPerNode.Requests)
			c.Resources.Limits = merged(c.Resources.Limits, s.Trainer.ResourcesPerNode.Limits)
		}
	}
}

func merged(base, patch corev1.ResourceList) corev1.ResourceList {
	all := corev1.ResourceList{}
	maps.Copy(all, base)
	maps.Copy(all, patch)
	return all
}

func (s *trainJobSpec) patch(job *replicatedJob) {
	pod := &job.Template.Spec.Template
	for _, override := range s.PodSpecOverrides {
		if slices.Contains(override.TargetJobs, targetJob{job.Name}) {
			patchPod(pod, &corev1.PodTemplateSpec{Spec: override.PodSpec})
		}
	}
	for _, override := range s.PodTemplateOverrides {
		if slices.Contains(override.TargetJobs, targetJob{job.Name}) {
			patchPod(pod, &override.PodTemplateSpec)
		}
	}
	for _, patch := range s.RuntimePatches {
		for _, patched := range patch.TrainingRuntimeSpec.Template.Spec.ReplicatedJobs {
			if patched.Name == job.Name {
				job.Template.Annotations = labels.Merge(job.Template.Annotations, patched.Template.Annotations)
				patchPod(pod, &patched.Template.Spec.Template)
			}
		}
	}
}

// patchPod is a strategic merge of those fields that a TrainJob may patch and scheduling depends on.
func patchPod(pod, patch *corev1.PodTemplateSpec) {
	pod.Labels = labels.Merge(pod.Labels, patch.Labels)
	pod.Annotations = labels.Merge(pod.Annotations, patch.Annotations)
	spec := &pod.Spec
	spec.NodeSelector = labels.Merge(spec.NodeSelector, patch.Spec.NodeSelector)
	if len(patch.Spec.Tolerations) > 0 {
		spec.Tolerations = patch.Spec.Tolerations
	}
	if next := patch.Spec.Affinity; next != nil {
		earlier := cmp.Or(spec.Affinity, next)
		spec.Affinity = &corev1.Affinity{
			NodeAffinity:    cmp.Or(next.NodeAffinity, earlier.NodeAffinity),
			PodAffinity:     cmp.Or(next.PodAffinity, earlier.PodAffinity),
			PodAntiAffinity: cmp.Or(next.PodAntiAffinity, earlier.PodAntiAffinity),
		}
	}
	for _, volume := range patch.Spec.Volumes {
		spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume.Name })
		spec.Volumes = append(spec.Volumes, volume)
	}
}
