package explain

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// findUnbound adds the pods that kubectl shows as pending, and for which the loop made no plan.
func (v *view) findUnbound() []*outlook {
	planned := sets.New[string]()
	for _, o := range v.outlooks() {
		planned.Insert(nameOf(o.pod))
	}
	pods, _ := v.Pods.List(labels.Everything()) // a cache does not fail
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || podkind.Finished(pod) || planned.Has(nameOf(pod))
	})
	slices.SortFunc(pods, comparePods)
	all := slices.Clone(v.outlooks())
	for _, pod := range pods {
		all = append(all, v.outlookWithoutPlan(pod))
	}
	return all
}

func (v *view) outlookOf(pod *corev1.Pod) *outlook {
	if o := v.planned(pod.Namespace, pod.Name); o != nil {
		return o
	}
	return v.outlookWithoutPlan(pod)
}

// planned returns nil for a pod that the loop did not count as pending.
func (v *view) planned(namespace, name string) *outlook {
	if i := slices.IndexFunc(v.outlooks(), func(o *outlook) bool { return o.pod.Name == name && o.pod.Namespace == namespace }); i >= 0 {
		return v.outlooks()[i]
	}
	return nil
}

func (v *view) outlookWithoutPlan(pod *corev1.Pod) *outlook {
	o := &outlook{pod: pod, state: "Ignored", node: cmp.Or(pod.Spec.NodeName, pod.Status.NominatedNodeName)}
	if n := v.node(o.node); n != nil && n.group != nil {
		o.group = n.group.name
	}
	scheduler, allowed := cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName), v.Options.Pods.AllowedSchedulers
	switch missing := v.missingClaim(pod); {
	case podkind.Finished(pod):
		o.summary = "It has finished."
	case pod.Spec.NodeName != "":
		o.state = "Bound"
		o.summary = "It is on node " + pod.Spec.NodeName + "."
	case pod.DeletionTimestamp != nil:
		o.summary = "It is being deleted."
	case pod.Status.NominatedNodeName != "":
		o.summary = "The scheduler has nominated node " + pod.Status.NominatedNodeName + " for it."
	case len(pod.Spec.SchedulingGates) > 0:
		o.summary = "It is held by scheduling gate " + pod.Spec.SchedulingGates[0].Name + "."
	case podkind.IdleCheck(pod):
		o.summary = "It only checks idle nodes."
	case podkind.Expendable(pod, v.Options.Pods.ExpendableBelow):
		o.summary = fmt.Sprintf("Its priority is below --expendable-pods-priority-cutoff=%d.", v.Options.Pods.ExpendableBelow)
	case len(allowed) > 0 && !slices.Contains(allowed, scheduler):
		o.summary = "Its scheduler, " + scheduler + ", is not in --allowed-scheduler-names."
	case missing != "":
		o.summary = missing
		o.lacksClaim = true
	case !v.Filter.IsPending(pod):
		o.summary = "No scheduler has marked it unschedulable. It waits for scheduler " + scheduler + "."
	case podkind.DaemonSet(pod):
		o.summary = "A DaemonSet's pod causes no scale-up."
	case v.leftToRequest(pod) != "":
		o.summary = v.leftToRequest(pod)
	case v.halted != "":
		o.summary = "Nothing is scaled. " + v.halted
	default:
		o.state = "Deferred"
		o.summary = "It became pending after the last loop."
	}
	return o
}

// missingClaim is empty if all of the pod's claims exist. The scheduler does not look at a pod until they do.
func (v *view) missingClaim(pod *corev1.Pod) string {
	if v.Claims == nil {
		return ""
	}
	for i, entry := range pod.Spec.ResourceClaims {
		name, _, err := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i])
		if err != nil && entry.ResourceClaimTemplateName != nil {
			return "No claim has been made for it from ResourceClaimTemplate " + *entry.ResourceClaimTemplateName + ", which may not exist."
		} else if name == nil {
			continue
		}
		if _, err := v.Claims.ResourceClaims(pod.Namespace).Get(*name); err != nil {
			return "Its ResourceClaim " + *name + " does not exist."
		}
	}
	return ""
}

func (v *view) leftToRequest(pod *corev1.Pod) string {
	if name := podkind.ConsumedRequest(pod); name != "" && v.Options.Requests.Enabled {
		return "It leaves scale-up to ProvisioningRequest " + name + "."
	}
	return ""
}
