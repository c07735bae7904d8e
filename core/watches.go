package core

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/internal/access"
	"k8s.io/autoscaler/cluster-autoscaler/processors"
)

// permissionInterval bounds how long the loop goes on after a permission is revoked. An informer that may no longer
// watch says so only in the log, and goes on serving what it had.
const permissionInterval = time.Minute

// watches runs the informers, and knows when their view has become partial.
type watches struct {
	kube      kubernetes.Interface
	factories []informers.SharedInformerFactory
	// rules are the permissions behind the view, and checkedAt is when they were last all granted.
	rules     []access.Rule
	checkedAt time.Time

	overrideLister corelisters.ConfigMapNamespaceLister
	overrideName   string
	// pending gets a value when a pod has just begun to wait.
	pending chan struct{}
}

func newWatches(deps Dependencies, options config.Options, grants access.Grants, pods processors.PodListProcessor) (*watches, error) {
	w := &watches{
		kube: deps.Housekeeping, factories: []informers.SharedInformerFactory{deps.Informers},
		rules: append(access.Required(options), grants.Rules...), pending: make(chan struct{}, 1),
	}
	if grants.Overrides {
		w.overrideName = options.Templates.OverrideConfigMap
		factory := informers.NewSharedInformerFactoryWithOptions(deps.Watcher, 0, informers.WithNamespace(options.Namespace),
			informers.WithTweakListOptions(func(o *metav1.ListOptions) {
				o.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, w.overrideName).String()
			}))
		w.overrideLister = factory.Core().V1().ConfigMaps().Lister().ConfigMaps(options.Namespace)
		w.factories = append(w.factories, factory)
	}
	signal := func(old, pod any) {
		if before, _ := old.(*corev1.Pod); pods.Waits(pod.(*corev1.Pod)) && (before == nil || !pods.Waits(before)) {
			select {
			case w.pending <- struct{}{}:
			default:
			}
		}
	}
	_, err := deps.Informers.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(pod any) { signal(nil, pod) }, UpdateFunc: signal,
	})
	return w, err
}

func (w *watches) start(ctx context.Context) error {
	for _, factory := range w.factories {
		factory.Start(ctx.Done())
	}
	for _, factory := range w.factories {
		factory.WaitForCacheSync(ctx.Done())
	}
	return ctx.Err()
}

// check fails while a permission behind the view is missing (invariant 6).
func (w *watches) check(ctx context.Context) error {
	if time.Since(w.checkedAt) < permissionInterval {
		return nil
	}
	if err := access.Require(ctx, w.kube, w.rules...); err != nil {
		return err
	}
	w.checkedAt = time.Now()
	return nil
}

// overrides returns the override ConfigMap, or nil.
func (w *watches) overrides() *corev1.ConfigMap {
	if w.overrideLister == nil {
		return nil
	}
	object, _ := w.overrideLister.Get(w.overrideName) // the only error is that it does not exist
	return object
}
