package plan

import (
	"context"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	k8stesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"k8s.io/autoscaler/cluster-autoscaler/core/dump"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
)

// client serves the objects from memory, and grants every permission.
func (c *Cluster) client() kubernetes.Interface {
	kube := fake.NewSimpleClientset(all[runtime.Object](c, "ConfigMap")...)
	kube.Resources = []*metav1.APIResourceList{{
		GroupVersion: resourcev1.SchemeGroupVersion.String(),
		APIResources: []metav1.APIResource{{Name: "resourceslices"}, {Name: "devicetaintrules"}},
	}}
	for _, kind := range dump.Custom {
		if kind.Group != apis.Group && len(c.objectsOf(kind)) > 0 {
			kube.Resources = append(kube.Resources, &metav1.APIResourceList{
				GroupVersion: kind.GroupVersion().String(), APIResources: []metav1.APIResource{{Name: kind.Resource}},
			})
		}
	}
	kube.PrependReactor("create", "selfsubjectaccessreviews", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, &authorizationv1.SelfSubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{Allowed: true}}, nil
	})
	for _, k := range dump.Watched {
		// The client's own store would copy each object twice.
		kube.PrependReactor("list", k.Resource().Resource, func(k8stesting.Action) (bool, runtime.Object, error) {
			list, err := scheme.Scheme.New(k.GroupVersion().WithKind(k.Kind + "List"))
			if err == nil {
				err = meta.SetList(list, all[runtime.Object](c, k.Kind))
			}
			return true, list, err
		})
	}
	return kube
}

// informers take the pods as they are. Through a PodList they would be copied twice, which doubles a large dump's memory.
func (c *Cluster) informers(kube kubernetes.Interface) informers.SharedInformerFactory {
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			return &internalversion.List{Items: all[runtime.Object](c, "Pod")}, nil
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watch.NewFake(), nil },
	}, kube)
	factory := informers.NewSharedInformerFactory(kube, 0)
	factory.InformerFor(&corev1.Pod{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	})
	return factory
}
