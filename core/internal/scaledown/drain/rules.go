package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

const (
	safeToEvictAnnotation  = podkind.AnnotationPrefix + "safe-to-evict"
	localVolumesAnnotation = podkind.AnnotationPrefix + "safe-to-evict-local-volumes"
	annotateSafe           = "annotate the pod " + safeToEvictAnnotation + "=true"
)

type outcome int

const (
	undecided outcome = iota
	ignore
	move
	goWithNode
	finish
	block
)

// verdict has texts for finish and block only, as in Hold.
type verdict struct {
	outcome         outcome
	reason, release string
	mistake         bool
}

func (v verdict) holdBy(pod *corev1.Pod) *Hold {
	return &Hold{Pod: pod, Reason: v.reason, Release: v.release, Mistake: v.mistake}
}

func blocks(reason, release string) verdict {
	return verdict{outcome: block, reason: reason, release: release}
}

func when(condition bool, v verdict) verdict {
	if condition {
		return v
	}
	return verdict{}
}

// subject is a pod with what the rules need to know about its surroundings.
type subject struct {
	*corev1.Pod
	*Rules
	owner   *metav1.OwnerReference
	budgets *Budgets
	now     time.Time
	// lastLookUp serves the next rule, and the next pod if that has the same controller.
	lastLookUp lookUp
}

type lookUp struct {
	key      controllerKey
	replicas *int32
	template *corev1.PodTemplateSpec
	err      error
}

type controllerKey struct{ apiVersion, kind, namespace, name string }

// rules are tried in order, and the first to decide wins.
var rules = []func(*subject) verdict{
	(*subject).placeholder,
	(*subject).gone,
	(*subject).mustLeave,
	(*subject).markedByOthers,
	(*subject).controllerUnfit,
	(*subject).daemon,
	(*subject).unseenClaims,
	(*subject).annotated,
	(*subject).gangMember,
	(*subject).unreplicated,
	(*subject).system,
	(*subject).localStorage,
	(*subject).gpuJob,
	(*subject).replacedJob,
	(*subject).tolerant,
}

func (s *subject) decide() verdict {
	for _, rule := range rules {
		if v := rule(s); v.outcome != undecided {
			return v
		}
	}
	return verdict{}
}

// LongTerminating reports whether the pod should have been gone for a while.
func LongTerminating(pod *corev1.Pod, now time.Time) bool {
	const slack = 30 * time.Second
	seconds := cmp.Or(pod.DeletionGracePeriodSeconds, pod.Spec.TerminationGracePeriodSeconds)
	grace := time.Duration(ptr.Deref(seconds, corev1.DefaultTerminationGracePeriodSeconds)) * time.Second
	return pod.DeletionTimestamp != nil && now.After(pod.DeletionTimestamp.Add(grace+slack))
}

// SafeToEvict reports whether the pod's owner has said that it may be disrupted.
func SafeToEvict(pod *corev1.Pod) bool { return pod.Annotations[safeToEvictAnnotation] == "true" }

// placeholder keeps booked room where it is. Spare room may be found elsewhere.
func (s *subject) placeholder() verdict {
	switch owner := podkind.PlaceholderOwner(s.Pod); {
	case owner == nil:
		return verdict{}
	case owner.Kind == apis.CapacityBuffer.Name:
		return verdict{outcome: move}
	default:
		return blocks("holds room for "+owner.Kind+" "+owner.Name, "")
	}
}

func (s *subject) gone() verdict {
	return when(podkind.Finished(s.Pod) || podkind.Expendable(s.Pod, s.Options.Pods.ExpendableBelow) ||
		podkind.Mirror(s.Pod) || LongTerminating(s.Pod, s.now) || gangs.IsPlaceholder(s.Pod), verdict{outcome: ignore})
}

func (s *subject) controllerUnfit() verdict {
	if s.owner == nil || !s.Options.Drain.KeepCustomControllerPods {
		return verdict{}
	}
	replicas, _, err := s.controller()
	if err != nil {
		return blocks(fmt.Sprintf("belongs to %s %s, which does not exist", s.owner.Kind, s.owner.Name), "delete the pod")
	}
	if replicas != nil && int(*replicas) < s.Options.Drain.MinReplicas {
		return blocks(fmt.Sprintf("belongs to %s %s, which has fewer replicas than --min-replica-count", s.owner.Kind, s.owner.Name), "")
	}
	return verdict{}
}

// pinnedByTemplate holds for a pod that would move otherwise. No annotation lifts it.
func (s *subject) pinnedByTemplate() *Hold {
	if s.owner == nil || s.Spec.NodeName == "" || s.DeletionTimestamp != nil {
		return nil
	}
	if _, template, _ := s.controller(); template == nil || template.Spec.NodeName != s.Spec.NodeName {
		return nil
	}
	const reason = "has a template that names the node, so its replacement would land here again"
	return &Hold{Pod: s.Pod, Reason: reason, Release: "take nodeName out of the template"}
}

// controller looks a built-in controller up. The count is nil for kinds that --min-replica-count does not cover.
func (s *subject) controller() (replicas *int32, template *corev1.PodTemplateSpec, err error) {
	last := &s.lastLookUp
	if key := (controllerKey{s.owner.APIVersion, s.owner.Kind, s.Namespace, s.owner.Name}); key != last.key {
		last.key = key
		last.replicas, last.template, last.err = s.readController()
	}
	return last.replicas, last.template, last.err
}

func (s *subject) readController() (replicas *int32, template *corev1.PodTemplateSpec, err error) {
	inApps := strings.HasPrefix(s.owner.APIVersion, "apps/")
	switch kind, name := s.owner.Kind, s.owner.Name; {
	case kind == "ReplicationController":
		controller, err := s.Listers.ReplicationControllers.ReplicationControllers(s.Namespace).Get(name)
		if err != nil {
			return nil, nil, err
		}
		return controller.Spec.Replicas, controller.Spec.Template, nil
	case kind == "ReplicaSet":
		set, err := s.Listers.ReplicaSets.ReplicaSets(s.Namespace).Get(name)
		if err != nil {
			return nil, nil, err
		}
		return set.Spec.Replicas, &set.Spec.Template, nil
	case kind == "Job":
		job, err := s.Listers.Jobs.Jobs(s.Namespace).Get(name)
		if err != nil {
			return nil, nil, err
		}
		return nil, &job.Spec.Template, nil
	case kind == "StatefulSet" && inApps:
		set, err := s.Listers.StatefulSets.StatefulSets(s.Namespace).Get(name)
		if err != nil {
			return nil, nil, err
		}
		return nil, &set.Spec.Template, nil
	case kind == "DaemonSet" && inApps:
		_, err = s.Listers.DaemonSets.DaemonSets(s.Namespace).Get(name)
	}
	return nil, nil, err
}

func (s *subject) daemon() verdict {
	return when(podkind.DaemonSet(s.Pod), verdict{outcome: goWithNode})
}

// unseenClaims keeps a pod whose devices cannot be simulated: nothing is removed on a partial view.
func (s *subject) unseenClaims() verdict {
	hasClaims := len(s.Spec.ResourceClaims) > 0 || s.Status.ExtendedResourceClaimStatus != nil
	return when(hasClaims && !s.Options.DynamicResourceAllocation, blocks("has resource claims, and DRA is off", ""))
}

func (s *subject) annotated() verdict {
	switch s.Annotations[safeToEvictAnnotation] {
	case "true":
		return verdict{outcome: move}
	case "on-completion":
		return verdict{outcome: finish, reason: "is to run to completion", release: annotateSafe}
	case "false":
		return blocks("is annotated "+safeToEvictAnnotation+"=false", "remove the annotation")
	}
	return verdict{}
}

func (s *subject) unreplicated() verdict {
	if s.owner == nil {
		return blocks("has no controller", annotateSafe)
	}
	builtIn := slices.Contains([]string{"ReplicationController", "ReplicaSet", "Job", "StatefulSet"}, s.owner.Kind)
	return when(!builtIn && s.Options.Drain.KeepCustomControllerPods, blocks("has a custom controller", annotateSafe))
}

// system leaves a pod past the timeout to the rules that follow.
func (s *subject) system() verdict {
	return when(s.Options.Drain.KeepSystemPods && s.Namespace == metav1.NamespaceSystem &&
		s.now.Sub(s.CreationTimestamp.Time) <= s.Options.Drain.SystemPodTimeout && len(s.budgets.matching(s.Pod)) == 0,
		blocks("is a system pod without a PodDisruptionBudget", "give the pod a budget"))
}

func (s *subject) localStorage() verdict {
	for i := range s.Spec.Volumes {
		volume := &s.Spec.Volumes[i]
		onDisk := volume.HostPath != nil || volume.EmptyDir != nil && volume.EmptyDir.Medium != corev1.StorageMediumMemory
		if onDisk && s.Options.Drain.KeepLocalStorage &&
			!slices.Contains(strings.Split(s.Annotations[localVolumesAnnotation], ","), volume.Name) {
			return blocks("has local storage in volume "+volume.Name, "list the volume in the pod's annotation "+localVolumesAnnotation)
		}
	}
	return verdict{}
}

// tolerant keeps a pod that no taint can send away: the scheduler favours the node that is being emptied.
func (s *subject) tolerant() verdict {
	if s.DeletionTimestamp != nil || len(s.Spec.Tolerations) == 0 {
		return verdict{}
	}
	tolerates := func(key string) bool {
		taint := &corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
		return schedulinghelpers.TolerationsTolerateTaint(klog.Background(), s.Spec.Tolerations, taint, false)
	}
	return when(tolerates(taints.Deletion) && (!s.Options.Removal.Cordon || tolerates(corev1.TaintNodeUnschedulable)),
		blocks("tolerates the deletion taint, so its replacement could land here again", "narrow the pod's tolerations, or "+annotateSafe))
}
