package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"k8s.io/autoscaler/cluster-autoscaler/cli/plan/workload"
	"k8s.io/autoscaler/cluster-autoscaler/core/dump"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// applier brings new and changed workloads to where their controllers would.
type applier struct {
	*Cluster
	// pods and sets are keyed by their controller, which for a pod of a Deployment is that.
	pods map[ownerKey][]*corev1.Pod
	sets map[ownerKey][]*appsv1.ReplicaSet
	// live has the pods that have not ended, and runningOf those of each custom kind that has been needed.
	live      []*corev1.Pod
	runningOf map[schema.GroupKind]map[types.NamespacedName][]*corev1.Pod
	budget    workload.Budget
}

type ownerKey struct{ kind, namespace, name string }

func ownerOf(object metav1.Object) ownerKey {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return ownerKey{owner.Kind, object.GetNamespace(), owner.Name}
	}
	return ownerKey{}
}

func (c *Cluster) applyWorkloads() error {
	a := &applier{
		Cluster:   c,
		pods:      map[ownerKey][]*corev1.Pod{},
		sets:      map[ownerKey][]*appsv1.ReplicaSet{},
		runningOf: map[schema.GroupKind]map[types.NamespacedName][]*corev1.Pod{},
	}
	for _, set := range all[*appsv1.ReplicaSet](c, "ReplicaSet") {
		a.sets[ownerOf(set)] = append(a.sets[ownerOf(set)], set)
	}
	for _, e := range c.entries("Pod") {
		pod := e.Value.(*corev1.Pod)
		if e.written && pod.Spec.NodeName == "" && len(pod.Status.Conditions) == 0 && !podkind.Finished(pod) {
			if err := a.admit(pod); err != nil {
				return fmt.Errorf("%s: Pod %s: %w", e.place, keyOf(pod), err)
			}
		}
		if owner := ownerOf(pod); !podkind.Finished(pod) && pod.DeletionTimestamp == nil {
			// The name tells a pod's Deployment even where the dump lacks the ReplicaSet.
			name, ok := strings.CutSuffix(owner.name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
			if ok && owner.kind == "ReplicaSet" {
				owner = ownerKey{"Deployment", pod.Namespace, name}
			}
			a.pods[owner] = append(a.pods[owner], pod)
			a.live = append(a.live, pod)
		}
	}
	// ReplicaSets come before Deployments, which add some.
	for _, kind := range []string{"ReplicaSet", "ReplicationController", "StatefulSet", "Job", "Deployment"} {
		for _, e := range c.entries(kind) {
			if !a.isChange(e) {
				continue
			}
			if err := a.apply(e); err != nil {
				return fmt.Errorf("%s: %s %s: %w", e.place, kind, keyOf(e.Value), err)
			}
		}
	}
	return a.applyCustomWorkloads()
}

func replicasOf(object metav1.Object) int {
	var replicas *int32
	switch o := object.(type) {
	case *appsv1.Deployment:
		replicas = o.Spec.Replicas
	case *appsv1.ReplicaSet:
		replicas = o.Spec.Replicas
	case *appsv1.StatefulSet:
		replicas = o.Spec.Replicas
	case *corev1.ReplicationController:
		replicas = o.Spec.Replicas
	case *batchv1.Job:
		return workload.Parallelism(&o.Spec, o.Status.Succeeded)
	}
	return int(ptr.Deref(replicas, 1))
}

// sameShape compares two templates as far as scheduling goes, whichever of them has been given its defaults.
func sameShape(a, b *corev1.PodTemplateSpec) bool {
	if a == nil || b == nil {
		return true
	}
	x, y := &corev1.Pod{Spec: *a.Spec.DeepCopy()}, &corev1.Pod{Spec: *b.Spec.DeepCopy()}
	setDefaults(x)
	setDefaults(y)
	return equality.Semantic.DeepEqual(x.Spec, y.Spec)
}

// isChange is false for a workload as the cluster has it: the pods that it lacks are not pending there either.
func (a *applier) isChange(e *entry) bool {
	template, replicas := dump.PodTemplateOf(e.Value), replicasOf(e.Value)
	switch {
	case ownerOf(e.Value) != ownerKey{} && (!e.written || e.Kind == "ReplicaSet"):
		return false
	case e.written:
		return true
	case e.replaced != nil && (replicas != replicasOf(e.replaced) || !sameShape(template, dump.PodTemplateOf(e.replaced))):
		return true
	}
	// A Deployment that was edited after it was saved differs from its ReplicaSets.
	sets := a.sets[ownerKey{e.Kind, e.Value.GetNamespace(), e.Value.GetName()}]
	return e.Kind == "Deployment" && !slices.ContainsFunc(sets, func(set *appsv1.ReplicaSet) bool {
		desired := set.Annotations[dump.DesiredReplicasAnnotation] == strconv.Itoa(replicas) || replicasOf(set) == replicas
		return desired && sameShape(template, &set.Spec.Template)
	})
}

// apply keeps the workload's pods that are as it wants them, up to its number, and adds the rest.
func (a *applier) apply(e *entry) error {
	template, wanted := dump.PodTemplateOf(e.Value), replicasOf(e.Value)
	pods := a.pods[ownerKey{e.Kind, e.Value.GetNamespace(), e.Value.GetName()}]
	switch {
	case wanted < 0:
		return workload.ErrNegative
	case template == nil || len(template.Spec.Containers) == 0:
		return errors.New("spec.template.spec.containers is empty")
	}
	if e.replaced != nil && wanted == 1 && omitsReplicas(e.Value) {
		wanted = replicasOf(e.replaced) // as under a HorizontalPodAutoscaler
	}
	sortBoundFirst(pods)
	kept := 0
	current := map[ownerKey]bool{}
	for _, pod := range pods {
		owner := ownerOf(pod)
		if _, compared := current[owner]; !compared {
			controller := cmp.Or(e.replacedIf(owner), a.find(owner.kind, owner.namespace, owner.name))
			current[owner] = sameShape(template, dump.PodTemplateOf(controller))
		}
		if kept < wanted && current[owner] {
			kept++
		} else {
			a.deletePod(pod)
		}
	}
	if err := a.budget.Spend(wanted-kept, template); err != nil {
		return err
	}
	return a.addReplicas(e, wanted-kept, kept)
}

// sortBoundFirst puts pods in the order in which a controller keeps them.
func sortBoundFirst(pods []*corev1.Pod) {
	slices.SortStableFunc(pods, func(x, y *corev1.Pod) int {
		return cmp.Compare(min(len(y.Spec.NodeName), 1), min(len(x.Spec.NodeName), 1))
	})
}

func omitsReplicas(object metav1.Object) bool {
	deployment, isDeployment := object.(*appsv1.Deployment)
	set, isSet := object.(*appsv1.StatefulSet)
	return isDeployment && deployment.Spec.Replicas == nil || isSet && set.Spec.Replicas == nil
}

// replacedIf returns the cluster's version of the workload, if it is this owner.
func (e *entry) replacedIf(owner ownerKey) metav1.Object {
	if owner.kind == e.Kind {
		return e.replaced
	}
	return nil
}

func (a *applier) addReplicas(e *entry, n, kept int) error {
	if n == 0 {
		return nil
	}
	owner := e.Value
	kind := e.GroupVersionKind()
	pods := &workload.PodSet{Prefix: owner.GetName() + "-", Count: n, Template: dump.PodTemplateOf(owner)}
	change := workload.Change{Add: []*workload.PodSet{pods}}
	switch o := owner.(type) {
	case *appsv1.Deployment:
		set := &appsv1.ReplicaSet{}
		set.Spec = appsv1.ReplicaSetSpec{Replicas: new(int32(n)), Selector: o.Spec.Selector, Template: o.Spec.Template}
		set.Namespace = o.Namespace
		set.Name = pods.Prefix + "planned"
		pods.Labels = map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "planned"}
		a.create(set)
		owner = set
		kind.Kind = "ReplicaSet"
	case *appsv1.StatefulSet:
		pods.OwnClaims = o.Spec.VolumeClaimTemplates
	case *batchv1.Job:
		change = workload.JobChange(o, pods, kept)
	}
	return a.carryOut(change, owner, kind)
}
