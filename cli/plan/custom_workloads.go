package plan

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/cli/plan/workload"
)

// applyCustomWorkloads applies those of the kinds that package workload knows.
func (a *applier) applyCustomWorkloads() error {
	for _, kind := range slices.Sorted(maps.Keys(a.byKind)) {
		if !workload.MakesPods(schema.ParseGroupKind(kind)) {
			continue
		}
		for _, e := range a.entries(kind) {
			if err := a.applyCustom(e); err != nil {
				return fmt.Errorf("%s: %s: %w", e.place, e.Value, err)
			}
		}
	}
	return nil
}

func (a *applier) applyCustom(e *entry) error {
	object := e.Value.(*workload.Object)
	earlier, twice := e.replaced.(*workload.Object)
	if !e.written && (!twice || equality.Semantic.DeepEqual(object.Spec, earlier.Spec)) {
		a.note("A dumped %s has only the pods of the dump. To plan one that you edited, remove its metadata.uid.", object.Kind)
		return nil
	}
	change, err := object.Change(a.running(object), a.findWorkload, &a.budget)
	if err != nil {
		return err
	}
	return a.carryOut(change, object, object.GroupVersionKind())
}

func (a *applier) findWorkload(kind schema.GroupKind, namespace, name string) *workload.Object {
	object, _ := a.find(kind.String(), namespace, name).(*workload.Object)
	return object
}

func (a *applier) running(object *workload.Object) []*corev1.Pod {
	kind := object.GroupKind()
	if a.runningOf[kind] == nil {
		byOwner := map[types.NamespacedName][]*corev1.Pod{}
		for _, pod := range a.live {
			if name := workload.OwnerOf(kind, pod); name != "" {
				owner := types.NamespacedName{Namespace: pod.Namespace, Name: name}
				byOwner[owner] = append(byOwner[owner], pod)
			}
		}
		a.runningOf[kind] = byOwner
	}
	pods := a.runningOf[kind][keyOf(object)]
	sortBoundFirst(pods)
	return pods
}
