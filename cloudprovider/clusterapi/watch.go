package clusterapi

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

const relistPause, retryPause = time.Second, 10 * time.Second

// watched is a reflector's store for one resource in one namespace, or in all. Unlike an informer's, it takes
// our own writes ahead of the watch, and says why it is out of date.
type watched struct {
	kind, namespace string
	resource        schema.GroupVersionResource
	// tried is closed once the watch has started, or has failed to.
	tried     chan struct{}
	triedOnce sync.Once

	mu      sync.Mutex
	objects map[types.NamespacedName]*object
	err     error
}

func (c *client) watch(ctx context.Context, kind string, resource schema.GroupVersionResource, namespace string) *watched {
	w := &watched{
		kind: kind, namespace: namespace, resource: resource, tried: make(chan struct{}),
		objects: map[types.NamespacedName]*object{},
		err:     fmt.Errorf("the management cluster has not yet answered a list of %s", resource.GroupResource()),
	}
	api := c.dynamic.Resource(resource).Namespace(namespace)
	source := listThenWatch{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := api.List(ctx, options)
			if err != nil {
				w.note("list", err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			stream, err := api.Watch(ctx, options)
			w.note("watch", err)
			return stream, err
		},
	}}
	reflector := cache.NewReflectorWithOptions(source, &unstructured.Unstructured{}, w, cache.ReflectorOptions{Name: resource.String()})
	// The reflector's own loop would log each failure, which Refresh already reports.
	go func() {
		for ctx.Err() == nil {
			pause := relistPause
			if reflector.ListAndWatchWithContext(ctx) != nil {
				pause = retryPause
			}
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
	}()
	return w
}

// listThenWatch turns streamed lists off, so that a watch that has started implies a filled store.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (w *watched) note(verb string, err error) {
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return // the reflector lists again
	}
	if err != nil {
		err = fmt.Errorf("%s %s in the management cluster: %w", verb, w.resource.GroupResource(), err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = err
	w.triedOnce.Do(func() { close(w.tried) })
}

// await returns nil if the store is being kept current.
func (w *watched) await(ctx context.Context) error {
	select {
	case <-w.tried:
	case <-ctx.Done():
	}
	return w.problem()
}

func (w *watched) problem() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

func (w *watched) all() []*object {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.objects))
}

func (w *watched) get(key types.NamespacedName) *object {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.objects[key]
}

// advance records a live reading. It never brings back an object that the watch has seen go.
func (w *watched) advance(o *object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if held := w.objects[o.key()]; held != nil && held.UID == o.UID && isNewer(o, held) {
		w.objects[o.key()] = o
	}
}

func isNewer(a, b *object) bool {
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return err == nil && order > 0
}

// newest returns what to keep of an object that the reflector delivers.
func (w *watched) newest(o *object) *object {
	if held := w.objects[o.key()]; held != nil && held.UID == o.UID && isNewer(held, o) {
		return held
	}
	return o
}

func (w *watched) Add(item any) error { return w.Update(item) }

func (w *watched) Update(item any) error {
	o := decode(item.(*unstructured.Unstructured))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.objects[o.key()] = w.newest(o)
	return nil
}

func (w *watched) Delete(item any) error {
	key := decode(item.(*unstructured.Unstructured)).key()
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.objects, key)
	return nil
}

func (w *watched) Replace(list []any, _ string) error {
	objects := make(map[types.NamespacedName]*object, len(list))
	for _, item := range list {
		o := decode(item.(*unstructured.Unstructured))
		objects[o.key()] = o
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for key, o := range objects {
		objects[key] = w.newest(o)
	}
	w.objects = objects
	return nil
}

func (w *watched) Resync() error { return nil }

// startWatches finds the four resources and watches them, unless that has been done.
func (p *provider) startWatches(ctx context.Context) error {
	if p.watches != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	versions, err := p.api.versions(ctx, schema.GroupVersion{Group: string(p.keys), Version: p.version})
	if err != nil {
		return err
	}
	resources, err := p.api.resources(ctx, versions[0])
	if err != nil {
		return err
	}
	for _, kind := range []string{kindMachine, kindSet} {
		if _, served := resources[kind]; !served {
			return fmt.Errorf("kind %s of %s: %w", kind, versions[0], errNotServed)
		}
	}
	for _, kind := range []string{kindMachine, kindSet, kindDeployment, kindPool} {
		for _, namespace := range p.filters.namespaces() {
			if resource, served := resources[kind]; served {
				p.watches = append(p.watches, p.api.watch(p.life, kind, resource, namespace))
			}
		}
	}
	return nil
}

func (p *provider) watchOf(kind, namespace string) *watched {
	return p.watches[slices.IndexFunc(p.watches, func(w *watched) bool {
		return w.kind == kind && (w.namespace == namespace || w.namespace == metav1.NamespaceAll)
	})]
}
