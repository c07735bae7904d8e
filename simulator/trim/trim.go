// Package trim shrinks the objects that informers keep. It drops what no decision reads, and lets like pods share
// the rest, which is safe since cached objects are never modified.
package trim

import (
	"errors"
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/utils/ptr"

	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

// Install must precede the factory's start. With dra, it covers slices and claims too.
// With emptySets, ReplicaSets without pods keep their template.
func Install(factory informers.SharedInformerFactory, guard *contain.Guard, dra, emptySets bool) error {
	var errDRA, errSets error
	if dra {
		resources, shared := factory.Resource().V1(), new(devices)
		errDRA = errors.Join(resources.ResourceSlices().Informer().SetTransform(transform(guard, shared.trimSlice)),
			resources.ResourceClaims().Informer().SetTransform(transform(guard, shared.trimClaim)))
	}
	if !emptySets {
		errSets = factory.Apps().V1().ReplicaSets().Informer().SetTransform(transform(guard, trimReplicaSet))
	}
	return errors.Join(errDRA, errSets,
		factory.Core().V1().Pods().Informer().SetTransform(transform(guard, Pods())),
		factory.Core().V1().Nodes().Informer().SetTransform(transform(guard, new(nodes).trim)))
}

// Pods returns a function that trims pods as the informer does.
func Pods() func(*corev1.Pod) { return new(pods).trim }

// trimReplicaSet empties the old revisions of a Deployment. A saved snapshot needs the template of one with pods.
func trimReplicaSet(set *appsv1.ReplicaSet) {
	if ptr.Deref(set.Spec.Replicas, 1) == 0 && set.Status.Replicas == 0 {
		set.Annotations = nil
		set.Spec.Template = corev1.PodTemplateSpec{}
	}
}

func transform[T metav1.Object](guard *contain.Guard, trim func(T)) func(any) (any, error) {
	kind := reflect.TypeFor[T]().Elem().Name()
	return func(object any) (kept any, _ error) {
		if typed, ok := object.(T); ok {
			subject := contain.Object{Kind: kind, Namespace: typed.GetNamespace(), Name: typed.GetName()}
			defer guard.Recover(subject, func() { kept = object })
			typed.SetManagedFields(nil)
			trim(typed)
		}
		return object, nil
	}
}

type recent[T any] map[string]*T

// share returns an earlier value that is equal to this one, if it knows of any.
func (r *recent[T]) share(value *T, marshal func() ([]byte, error)) *T {
	// A list brings a controller's pods one after another, so forgetting costs few copies. Remembering keeps parts of deleted pods.
	return r.shareAmong(128, value, marshal)
}

// shareAmong forgets all values once it has this many.
func (r *recent[T]) shareAmong(capacity int, value *T, marshal func() ([]byte, error)) *T {
	data, _ := marshal() // generated code that cannot fail
	if earlier := (*r)[string(data)]; earlier != nil {
		return earlier
	}
	if len(*r)%capacity == 0 {
		*r = recent[T]{}
	}
	(*r)[string(data)] = new(*value)
	return value
}
