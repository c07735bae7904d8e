package simulator

import (
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"k8s.io/kubernetes/pkg/scheduler/framework"

	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Pod is a pod with what the scheduler derives from it. The object must not be modified.
type Pod struct {
	*corev1.Pod
	info *framework.PodInfo
	// These are kept beside the pointer, since every loop reads them of every pod.
	requests                       Requests
	daemon, terminating, hasClaims bool
	// attachable counts the volumes that the plugins read, which may come under a limit.
	attachable int
	// antiAffinityIDs holds the id of each anti-affinity term.
	antiAffinityIDs []string
	// malformed means that some affinity term does not parse. Placing the pod reports it; until then it takes room.
	malformed bool
	// absurd names a resource whose request the scheduler's arithmetic would take for a small one.
	absurd corev1.ResourceName

	// The rest is derived on first use. keyedAt is the number of anti-affinity labels that specKey was made with.
	monotone bool
	specKey  string
	keyedAt  int
	unbound  *Pod
}

// NewPod prepares a pod for the simulation. It needs a UID of its own.
func NewPod(object *corev1.Pod) *Pod {
	info, err := framework.NewPodInfo(object)
	var antiAffinityIDs []string
	for i := range info.RequiredAntiAffinityTerms {
		antiAffinityIDs = append(antiAffinityIDs, termID(object, &fwk.GetPodAntiAffinityTerms(object.Spec.Affinity)[i]))
	}
	pod := wrap(object, info, antiAffinityIDs, err != nil)
	pod.absurd = absurdRequest(&object.Spec)
	return pod
}

func absurdRequest(spec *corev1.PodSpec) (absurd corev1.ResourceName) {
	// No sum below this overflows in thousandths.
	const most = 9e15
	var total float64
	add := func(requests corev1.ResourceList) {
		for name, quantity := range requests {
			amount := quantity.AsApproximateFloat64()
			if amount <= most {
				total += amount
			}
			if (quantity.Sign() < 0 || amount > most || total > most) && (absurd == "" || name < absurd) {
				absurd = name
			}
		}
	}
	add(spec.Overhead)
	if spec.Resources != nil {
		add(spec.Resources.Requests)
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			add(containers[i].Resources.Requests)
		}
	}
	return absurd
}

func wrap(object *corev1.Pod, info *framework.PodInfo, antiAffinityIDs []string, malformed bool) *Pod {
	r := info.CalculateResource().Resource
	return &Pod{
		Pod: object, info: info, antiAffinityIDs: antiAffinityIDs, malformed: malformed,
		requests:    Requests{MilliCPU: r.GetMilliCPU(), Memory: r.GetMemory(), Extended: r.GetScalarResources()},
		daemon:      podkind.DaemonSetOrStatic(object),
		terminating: object.DeletionTimestamp != nil,
		attachable:  attachable(object),
		hasClaims:   len(object.Spec.ResourceClaims) > 0,
	}
}

// Requests are a pod's effective requests as the scheduler counts them.
type Requests struct {
	MilliCPU, Memory int64
	// Extended must not be modified.
	Extended map[corev1.ResourceName]int64
}

// Requests includes init containers, overhead, pod-level requests and resizes under way.
func (p *Pod) Requests() Requests { return p.requests }

// DaemonSetOrStatic reports whether the pod comes and goes with its node.
func (p *Pod) DaemonSetOrStatic() bool { return p.daemon }

// Terminating reports whether the pod is being deleted.
func (p *Pod) Terminating() bool { return p.terminating }

// ComparePods orders pods by namespace and name.
func ComparePods(a, b *Pod) int {
	if a.Namespace != b.Namespace {
		return strings.Compare(a.Namespace, b.Namespace)
	}
	return strings.Compare(a.Name, b.Name)
}

// Unschedule takes a pod off its node and frees the devices that it alone holds.
// It returns the pod as its replacement would be: bound to no node, and with new ephemeral volumes.
func (s *Snapshot) Unschedule(node *Node, pod *Pod) *Pod {
	place := s.detach(node, pod)
	s.onRollback(func() { s.attach(node, pod, place) })
	s.releaseClaims(pod)
	s.releaseVolumes(pod)
	if pod.Spec.NodeName == "" {
		return pod
	}
	s.renewEphemeralVolumes(pod.Pod)
	if pod.unbound == nil {
		object := *pod.Pod
		object.Spec.NodeName = ""
		object.Status = corev1.PodStatus{ResourceClaimStatuses: slices.Clone(pod.Status.ResourceClaimStatuses)}
		pod.unbound = s.newPod(&object)
	}
	return pod.unbound
}

// Replica returns another pod of the same controller, on no node. Its claims last until the next rollback.
func (s *Snapshot) Replica(pod *Pod, name string, annotations map[string]string) *Pod {
	object := *pod.Pod
	object.Name = name
	object.UID = types.UID(pod.Namespace + "/" + name)
	object.Annotations = merged(pod.Annotations, annotations)
	object.DeletionTimestamp = nil
	object.Spec.NodeName = ""
	object.Status = corev1.PodStatus{}
	claims := map[string]resourcev1.ResourceClaimSpec{}
	for i, entry := range pod.Spec.ResourceClaims {
		if original := s.Claim(pod, &pod.Spec.ResourceClaims[i]); original != nil && entry.ResourceClaimTemplateName != nil {
			claims[entry.Name] = original.Spec
		}
	}
	return s.NewPlaceholder(&object, claims)
}

// NewPlaceholder takes over a pod that exists only in the simulation, and gives it claims of its own, by their name in its
// spec. They and its ephemeral volumes last until the next rollback.
func (s *Snapshot) NewPlaceholder(object *corev1.Pod, claims map[string]resourcev1.ResourceClaimSpec) *Pod {
	for _, entry := range object.Spec.ResourceClaims {
		if spec, own := claims[entry.Name]; own {
			claim := s.addClaim(object, entry.Name, spec)
			object.Status.ResourceClaimStatuses = append(object.Status.ResourceClaimStatuses, corev1.PodResourceClaimStatus{
				Name: entry.Name, ResourceClaimName: &claim.Name,
			})
		}
	}
	s.renewEphemeralVolumes(object)
	s.volumes.countUser(object, 1)
	s.onRollback(func() { s.volumes.countUser(object, -1) })
	return s.newPod(object)
}

// Objects yields the pods' API objects.
func Objects(pods []*Pod) iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for _, pod := range pods {
			if !yield(pod.Pod) {
				return
			}
		}
	}
}

// forcePlace puts a pod on a node without asking whether it fits.
func (s *Snapshot) forcePlace(node *Node, pod *Pod) {
	s.attach(node, pod, len(node.pods))
	s.onRollback(func() {
		if node.addedAt > s.rollingBackTo {
			s.unlist(node, pod) // the rest goes with the node
		} else {
			s.detach(node, pod)
		}
	})
}
