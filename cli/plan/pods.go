package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"k8s.io/autoscaler/cluster-autoscaler/cli/plan/workload"
)

// carryOut deletes and creates a workload's pods.
func (a *applier) carryOut(change workload.Change, owner metav1.Object, kind schema.GroupVersionKind) error {
	for _, text := range change.Notes {
		a.note("%s", text)
	}
	for _, pod := range change.Delete {
		a.deletePod(pod)
	}
	if group := change.PodGroup; group != nil {
		a.put(&entry{TypeMeta: metav1.TypeMeta{Kind: group.GetKind()}, Value: group})
	}
	for _, set := range change.Add {
		model := set.Pod()
		model.Namespace = owner.GetNamespace()
		model.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, kind)}
		if err := a.addPods(set, model); err != nil {
			return err
		}
	}
	return nil
}

func (a *applier) addPods(set *workload.PodSet, model *corev1.Pod) error {
	for ordinal, left := set.First, set.Count; left > 0; ordinal++ {
		name := fmt.Sprint(set.Prefix, ordinal)
		if a.find("Pod", model.Namespace, name) != nil {
			continue
		}
		left--
		// Replicas share all but their volumes, which admission edits.
		pod := new(*model)
		pod.Name = name
		pod.Spec.Volumes = slices.Clone(model.Spec.Volumes)
		for _, claim := range set.OwnClaims {
			pod.Spec.Volumes = append(pod.Spec.Volumes, a.claimVolume(pod, claim.Name, claim.Name+"-"+name, claim.Spec))
		}
		for _, claim := range set.SharedClaims {
			pod.Spec.Volumes = append(pod.Spec.Volumes, a.claimVolume(pod, claim.Name, claim.Name, claim.Spec))
		}
		a.create(pod)
		if err := a.admit(pod); err != nil {
			return err
		}
	}
	return nil
}

// deletePod also frees the pod's devices.
func (a *applier) deletePod(pod *corev1.Pod) {
	delete(a.byKind["Pod"], keyOf(pod))
	var names []string
	for _, status := range pod.Status.ResourceClaimStatuses {
		names = append(names, ptr.Deref(status.ResourceClaimName, ""))
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		names = append(names, status.ResourceClaimName)
	}
	for _, name := range names {
		delete(a.byKind["ResourceClaim"], types.NamespacedName{Namespace: pod.Namespace, Name: name})
	}
}
