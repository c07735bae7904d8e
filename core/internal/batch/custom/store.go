// Package custom holds what ProvisioningRequests, CapacityBuffers, CapacityQuotas and PodGroups share: watching them, writing
// their status, and making their placeholder pods.
package custom

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/quantity"
)

// Object is immutable.
type Object[Spec, Status any] struct {
	metav1.PartialObjectMetadata
	Spec   Spec
	Status Status
	// Err says why the spec could not be read.
	Err error

	// raw keeps the fields that another release's CRD has and these types lack.
	raw *unstructured.Unstructured
}

// Ref names the object to a guard.
func (o *Object[Spec, Status]) Ref() contain.Object {
	return contain.Object{Kind: o.Kind, Namespace: o.Namespace, Name: o.Name}
}

// Store holds the objects of one kind, with this process's own writes before the watch brings them.
type Store[Spec, Status any] struct {
	kind   apis.Kind
	client dynamic.Interface
	// deleteFrom is a while after the last refusal to delete an object, which most roles do not allow. It belongs to the loop.
	deleteFrom time.Time

	mu      sync.Mutex
	objects map[types.NamespacedName]*Object[Spec, Status]
}

// NewStore returns an empty store.
func NewStore[Spec, Status any](client dynamic.Interface, kind apis.Kind) *Store[Spec, Status] {
	return &Store[Spec, Status]{kind: kind, client: client, objects: map[types.NamespacedName]*Object[Spec, Status]{}}
}

// inServedVersion makes a call in the kind's version, or else in its older one. It remembers nothing, so the CRD may change at any time.
func inServedVersion[T any](
	client dynamic.Interface, kind apis.Kind, call func(dynamic.NamespaceableResourceInterface) (T, error),
) (T, error) {
	result, err := call(client.Resource(kind.GroupVersionResource))
	if apierrors.IsNotFound(err) && kind.OlderVersion != "" {
		return call(client.Resource(kind.GroupResource().WithVersion(kind.OlderVersion)))
	}
	return result, err
}

func newInformer(client dynamic.Interface, kind apis.Kind) cache.SharedIndexInformer {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return inServedVersion(client, kind, func(api dynamic.NamespaceableResourceInterface) (runtime.Object, error) {
				return api.List(ctx, options)
			})
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return inServedVersion(client, kind, func(api dynamic.NamespaceableResourceInterface) (watch.Interface, error) {
				return api.Watch(ctx, options)
			})
		},
	}
	return cache.NewSharedIndexInformerWithOptions(cache.ToListWatcherWithWatchListSemantics(source, client), &unstructured.Unstructured{},
		cache.SharedIndexInformerOptions{ObjectDescription: kind.GroupResource().String()})
}

// Watch fills the store, and keeps it current until ctx ends. It calls changed for a new object or spec.
// Without the CRD there are no objects, so it says so and goes on until the CRD comes.
func (s *Store[Spec, Status]) Watch(ctx context.Context, client dynamic.Interface, changed func(namespace string)) error {
	informer := newInformer(client, s.kind)
	filling, filled := context.WithCancel(ctx)
	defer filled()
	missing := sync.OnceFunc(func() {
		klog.FromContext(ctx).Error(nil, "A CRD is not installed; its feature starts when it is", "crd",
			s.kind.GroupResource().String(), "version", s.kind.Version)
		filled()
	})
	if err := informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		if apierrors.IsNotFound(err) {
			missing()
		} else {
			cache.DefaultWatchErrorHandler(ctx, r, err)
		}
	}); err != nil {
		return err
	}
	put := func(object any) {
		raw := object.(*unstructured.Unstructured)
		o := decode[Spec, Status](raw)
		old := s.put(o, true)
		if old != nil && old.UID == o.UID && old.Generation == o.Generation {
			return
		}
		if o.Err != nil {
			klog.FromContext(ctx).Error(o.Err, "A "+s.kind.Name+" is malformed", "object", klog.KObj(o))
		}
		changed(o.Namespace)
	}
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: put, UpdateFunc: func(_, object any) { put(object) },
		DeleteFunc: func(object any) {
			name, _ := cache.DeletionHandlingObjectToName(object) // every object has metadata
			s.mu.Lock()
			delete(s.objects, name.AsNamespacedName())
			s.mu.Unlock()
			changed(name.Namespace)
		},
	})
	if err != nil {
		return err
	}
	go informer.RunWithContext(ctx)
	cache.WaitFor(filling, "", handler.HasSyncedChecker())
	return ctx.Err()
}

func decode[Spec, Status any](raw *unstructured.Unstructured) *Object[Spec, Status] {
	o := &Object[Spec, Status]{raw: raw}
	o.APIVersion = raw.GetAPIVersion()
	o.Kind = raw.GetKind()
	o.ObjectMeta = metav1.ObjectMeta{
		Namespace: raw.GetNamespace(), Name: raw.GetName(), UID: raw.GetUID(), ResourceVersion: raw.GetResourceVersion(),
		Generation: raw.GetGeneration(), CreationTimestamp: raw.GetCreationTimestamp(), DeletionTimestamp: raw.GetDeletionTimestamp(),
	}
	// Through JSON, since its errors name the field, and it refuses a number that overflows. Field by field, so that a request
	// with a bad count still has its class.
	read := func(part string, into any) (err error) {
		fields, _ := raw.Object[part].(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			data, _ := json.Marshal(map[string]any{name: fields[name]}, json.Deterministic(true)) // it came from JSON
			err = cmp.Or(err, json.Unmarshal(data, into, json.WithUnmarshalers(quantity.Bounded)))
		}
		return err
	}
	if err := read("spec", &o.Spec); err != nil {
		o.Err = fmt.Errorf("the spec cannot be read: %w", err)
	}
	_ = read("status", &o.Status) // the next write replaces what could not be read
	return o
}

// put keeps the newer of two versions, and returns what was there.
func (s *Store[Spec, Status]) put(o *Object[Spec, Status], watched bool) (old *Object[Spec, Status]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := types.NamespacedName{Namespace: o.Namespace, Name: o.Name}
	old = s.objects[key]
	if old == nil || old.UID != o.UID {
		if watched {
			s.objects[key] = o
		}
	} else if order, err := resourceversion.CompareResourceVersion(o.ResourceVersion, old.ResourceVersion); err != nil || order >= 0 {
		s.objects[key] = o
	}
	return old
}

// Get returns nil for an object that does not exist.
func (s *Store[Spec, Status]) Get(namespace, name string) *Object[Spec, Status] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[types.NamespacedName{Namespace: namespace, Name: name}]
}

// Export returns the objects with only the fields that are read. A nil store has none.
func (s *Store[Spec, Status]) Export() (objects []*unstructured.Unstructured) {
	if s == nil {
		return nil
	}
	for _, o := range s.List() {
		object := &unstructured.Unstructured{}
		fields := map[string]any{"apiVersion": o.APIVersion, "kind": o.Kind, "metadata": o.ObjectMeta, "spec": o.Spec, "status": o.Status}
		if data, err := utiljson.Marshal(fields); err == nil && o.Err == nil && object.UnmarshalJSON(data) == nil {
			objects = append(objects, object)
		}
	}
	return objects
}

// List returns the objects, oldest first and then by name.
func (s *Store[Spec, Status]) List() []*Object[Spec, Status] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.objects), func(a, b *Object[Spec, Status]) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Name, b.Name))
	})
}
