package configmap

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Scratch returns a client whose Create and Update, and so Edit, change only a copy in memory.
// To it, a ConfigMap that may not be read does not exist.
func Scratch(client typedcorev1.ConfigMapInterface, namespace string) typedcorev1.ConfigMapInterface {
	return &scratch{ConfigMapInterface: client, namespace: namespace, written: map[string]*corev1.ConfigMap{}}
}

type scratch struct {
	typedcorev1.ConfigMapInterface
	namespace string

	mu      sync.Mutex
	written map[string]*corev1.ConfigMap
}

func (s *scratch) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.ConfigMap, error) {
	s.mu.Lock()
	object := s.written[name]
	s.mu.Unlock()
	if object != nil {
		return object.DeepCopy(), nil
	}
	object, err := s.ConfigMapInterface.Get(ctx, name, options)
	if apierrors.IsForbidden(err) {
		err = apierrors.NewNotFound(corev1.Resource("configmaps"), name)
	}
	return object, err
}

func (s *scratch) Create(ctx context.Context, object *corev1.ConfigMap, _ metav1.CreateOptions) (*corev1.ConfigMap, error) {
	return s.Update(ctx, object, metav1.UpdateOptions{})
}

func (s *scratch) Update(_ context.Context, object *corev1.ConfigMap, _ metav1.UpdateOptions) (*corev1.ConfigMap, error) {
	kept := object.DeepCopy()
	kept.Namespace = s.namespace
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written[object.Name] = kept
	return object, nil
}
