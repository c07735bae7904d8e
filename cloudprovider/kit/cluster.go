package kit

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// ClusterUID is the UID of the namespace kube-system, which no two clusters share. It lists, since the role has no get.
func ClusterUID(ctx context.Context, kube kubernetes.Interface) (string, error) {
	list, err := kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + metav1.NamespaceSystem})
	if err != nil || len(list.Items) != 1 || list.Items[0].UID == "" {
		return "", fmt.Errorf("reading the UID of the namespace kube-system, which marks this cluster's machines: %w",
			cmp.Or(err, errors.New("it has none")))
	}
	return string(list.Items[0].UID), nil
}
