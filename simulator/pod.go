package simulator

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Pod is a pod with what the scheduler derives from it. The object must not be modified.
type Pod struct {
	*corev1.Pod
	info *framework.PodInfo
	// specKey and unbound are derived on first use.
	specKey string
	unbound *Pod
}

// NewPod prepares a pod for the simulation. It needs a UID of its own.
func NewPod(object *corev1.Pod) *Pod {
	// An affinity term that does not parse is reported when the pod is placed. Until then the pod still takes room.
	info, _ := framework.NewPodInfo(object)
	return &Pod{Pod: object, info: info}
}

// Requests are a pod's effective requests as the scheduler counts them.
type Requests struct {
	MilliCPU, Memory int64
	// Extended must not be modified.
	Extended map[corev1.ResourceName]int64
}

// Requests includes init containers, overhead, pod-level requests and resizes under way.
func (p *Pod) Requests() Requests {
	r := p.info.CalculateResource().Resource
	return Requests{MilliCPU: r.GetMilliCPU(), Memory: r.GetMemory(), Extended: r.GetScalarResources()}
}

// ComparePods orders pods by namespace and name.
func ComparePods(a, b *Pod) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// Displace takes a pod off its node and frees the devices that it alone holds.
// It returns the pod as its replacement would be: bound to no node.
func (s *Snapshot) Displace(node *Node, pod *Pod) *Pod {
	s.detach(node, pod)
	s.onRollback(func() { s.attach(node, pod) })
	s.releaseClaims(pod)
	if pod.Spec.NodeName == "" {
		return pod
	}
	if pod.unbound == nil {
		object := *pod.Pod
		object.Spec.NodeName = ""
		object.Status = corev1.PodStatus{ResourceClaimStatuses: slices.Clone(pod.Status.ResourceClaimStatuses)}
		pod.unbound = NewPod(&object)
	}
	return pod.unbound
}

// Replica returns another pod of the same controller, on no node. Its claims last until the next rollback.
func (s *Snapshot) Replica(pod *Pod, name string, annotations map[string]string) *Pod {
	object := *pod.Pod
	object.Name, object.UID, object.Annotations = name, types.UID(pod.Namespace+"/"+name), merged(pod.Annotations, annotations)
	object.DeletionTimestamp, object.Spec.NodeName, object.Status = nil, "", corev1.PodStatus{}
	for i, entry := range pod.Spec.ResourceClaims {
		original := s.Claim(pod, &pod.Spec.ResourceClaims[i])
		if original == nil || entry.ResourceClaimTemplateName == nil {
			continue
		}
		claim := s.addClaim(&object, entry.Name, original.Spec)
		object.Status.ResourceClaimStatuses = append(object.Status.ResourceClaimStatuses, corev1.PodResourceClaimStatus{Name: entry.Name, ResourceClaimName: &claim.Name})
	}
	return NewPod(&object)
}

// occupy puts a pod on a node without asking whether it fits.
func (s *Snapshot) occupy(node *Node, pod *Pod) {
	s.attach(node, pod)
	s.onRollback(func() { s.detach(node, pod) })
}
