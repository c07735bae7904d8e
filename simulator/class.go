package simulator

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"

	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Class is equal for pods that fit exactly the same nodes, whichever controller they belong to.
type Class struct {
	// key stands for the constraints: all that matters but the size.
	key  string
	size size
	// monotone means that a node which refuses the class goes on refusing it while pods and nodes are only added.
	monotone bool
	// local means that the class has no terms or claims that reach beyond its node.
	local bool
	// contested means that a pod on any node may hold a volume that the class needs for itself.
	contested bool
	// sharesClaims means that a pod on any node may allocate or free one of the class's device claims.
	sharesClaims bool
	// competes means that pods on other nodes can take devices or storage that the class needs.
	competes bool
	// boundVolumes means that the pods mount claims, each of them bound and a pod's own.
	boundVolumes bool
}

// String is the same in every process that sees the same cluster.
func (c Class) String() string { return digest.Bytes(fmt.Append(nil, c.key, c.size)) }

// AnySize is equal for classes that differ only in CPU and memory. A node gives the same answer to those of them
// for which it lacks the same of the two.
func (c Class) AnySize() Class {
	c.size = size{}
	return c
}

// Monotone is false where adding pods or nodes elsewhere can turn a refusal into a fit.
func (c Class) Monotone() bool { return c.monotone }

// Local means that pods on other nodes do not matter to the class, unless their own anti-affinity selects it.
func (c Class) Local() bool { return c.local }

// ClassOf classifies a pod that is on no node. Pods that the informers do not know must all be passed to
// NoteAntiAffinity first.
func (s *Snapshot) ClassOf(pod *Pod) (class Class) {
	defer s.guard.Recover(contain.Pod(pod.Namespace, pod.Name), func() { class = Class{key: string(pod.UID)} })
	volumes := s.volumeNeedsOf(pod)
	class = Class{key: s.specKey(pod) + volumes.key, size: pod.size(), contested: volumes.contested, boundVolumes: volumes.bound}
	class.monotone = pod.monotone && !s.scheduler.spreadsByDefault
	class.competes = volumes.contested || volumes.scarce
	class.local = class.monotone && !HasCrossNodeAntiAffinity(pod.Pod) && !class.competes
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
			parts = append(parts, string(claim.UID))
			class.monotone = false
			class.sharesClaims = true
			continue
		}
		parts = append(parts, fingerprint(&claim.Spec))
	}
	class.key = strings.Join(parts, "/")
	class.competes = class.competes || class.sharesClaims || len(s.dra.shared) > 0 && !s.devicesOf(pod).ownOnly
	class.local = class.local && !class.competes
	return class
}

// HasCrossNodeAntiAffinity reports whether the pod can keep another off a node besides its own.
func HasCrossNodeAntiAffinity(pod *corev1.Pod) bool {
	return slices.ContainsFunc(fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity), func(term corev1.PodAffinityTerm) bool {
		return term.TopologyKey != corev1.LabelHostname
	})
}

// NoteAntiAffinity notes the labels that the pod's anti-affinity reads, which from then on tell other pods apart.
func (s *Snapshot) NoteAntiAffinity(pod *corev1.Pod) {
	for _, term := range fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity) {
		if keys := keysOf(term.LabelSelector); !s.antiAffinityLabels.HasAll(keys...) {
			s.antiAffinityLabels.Insert(keys...)
			clear(s.prepared)
		}
	}
}

func keysOf(selector *metav1.LabelSelector) []string {
	if selector == nil {
		return nil
	}
	keys := slices.Collect(maps.Keys(selector.MatchLabels))
	for _, expression := range selector.MatchExpressions {
		keys = append(keys, expression.Key)
	}
	return keys
}

// specKey stands for all that the plugins read of a pod, apart from its size and its claims of devices and volumes.
func (s *Snapshot) specKey(pod *Pod) string {
	if pod.specKey != "" && pod.keyedAt == len(s.antiAffinityLabels) {
		return pod.specKey
	}
	s.NoteAntiAffinity(pod.Pod)
	essence := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Labels: s.readLabels(pod.Pod)},
		Spec:       podkind.SchedulingSpec(&pod.Spec),
	}
	// All that the pod's own affinity reads of its labels is whether they match every term.
	if !slices.ContainsFunc(pod.info.RequiredAffinityTerms, func(t fwk.AffinityTerm) bool {
		return !t.Selector.Matches(labels.Set(pod.Labels))
	}) {
		essence.Name = "matches itself"
	}
	essence.Spec.NodeName = pod.Spec.NodeName
	essence.Spec.ResourceClaims = nil
	if s.scheduler.checksSizeAlone && pod.absurd == "" {
		dropSizes(essence.Spec.InitContainers)
		dropSizes(essence.Spec.Containers)
	}
	if owner := metav1.GetControllerOfNoCopy(pod); s.scheduler.spreadsByDefault && owner != nil {
		essence.UID = owner.UID
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil {
			essence.Spec.Volumes = append(essence.Spec.Volumes, corev1.Volume{})
		} else if !isNodeLocal(&volume) {
			essence.Spec.Volumes = append(essence.Spec.Volumes, volume)
		}
	}
	pod.specKey = fingerprint(&essence)
	pod.keyedAt = len(s.antiAffinityLabels)
	pod.monotone = !dependsOnNeighbours(pod.Pod)
	return pod.specKey
}

func dropSizes(containers []corev1.Container) {
	rest := func(list corev1.ResourceList) (kept corev1.ResourceList) {
		for name, amount := range list {
			if name != corev1.ResourceCPU && name != corev1.ResourceMemory {
				kept = merged(kept, corev1.ResourceList{name: amount})
			}
		}
		return kept
	}
	for i := range containers {
		resources := &containers[i].Resources
		resources.Requests = rest(resources.Requests)
		resources.Limits = rest(resources.Limits)
	}
}

// readLabels leaves out the labels that no selector reads when the pod is placed, such as its own name or index.
func (s *Snapshot) readLabels(pod *corev1.Pod) map[string]string {
	if s.scheduler.spreadsByDefault {
		return pod.Labels
	}
	var own []string
	for _, constraint := range strictConstraints(pod) {
		own = slices.Concat(own, keysOf(constraint.LabelSelector), constraint.MatchLabelKeys)
	}
	read := maps.Clone(pod.Labels)
	maps.DeleteFunc(read, func(key, _ string) bool { return !s.antiAffinityLabels.Has(key) && !slices.Contains(own, key) })
	return read
}

func fingerprint(object interface{ Marshal() ([]byte, error) }) string {
	data, _ := object.Marshal() // generated code that cannot fail
	return digest.Bytes(data)
}

// isNodeLocal reports whether no Filter plugin reads the volume.
func isNodeLocal(v *corev1.Volume) bool {
	return v.Projected != nil || v.Secret != nil || v.ConfigMap != nil || v.DownwardAPI != nil || v.EmptyDir != nil || v.HostPath != nil
}

func dependsOnNeighbours(pod *corev1.Pod) bool {
	return len(fwk.GetPodAffinityTerms(pod.Spec.Affinity))+len(strictConstraints(pod)) > 0
}
