package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// lacksPods reports whether the input seems to have the pods of only some namespaces, which no dump says of itself.
// It must precede the making of new pods.
func (c *Cluster) lacksPods() bool {
	nodes := all[*corev1.Node](c, "Node")
	if c.header != nil || len(nodes) == 0 {
		return false
	}
	withPods := sets.New[string]()
	for key, e := range c.byKind["Pod"] {
		if !e.written || e.Value.(*corev1.Pod).Spec.NodeName != "" {
			withPods.Insert(key.Namespace)
		}
	}
	// kubectl get covers one namespace or all. kubectl cluster-info dump writes a PodList for each that it covers, and every
	// cluster has four, of which two have no pods.
	listByList := c.podLists > 1
	if listByList && c.podLists >= max(4, withPods.Len()+2) || !listByList && withPods.Len() > 1 {
		return false
	}
	// Where there is a real kubelet, there are system pods.
	hasKubelet := slices.ContainsFunc(nodes, func(n *corev1.Node) bool { return n.Status.NodeInfo.BootID != "" })
	if hasKubelet && !listByList && !withPods.Has(metav1.NamespaceSystem) {
		return true
	}
	namespaces := slices.DeleteFunc(c.entries("Namespace"), func(e *entry) bool { return e.written && e.replaced == nil })
	if len(namespaces) > 0 {
		return slices.ContainsFunc(namespaces, func(e *entry) bool {
			name := e.Value.GetName()
			return !withPods.Has(name) && name != metav1.NamespaceDefault && !strings.HasPrefix(name, "kube-")
		})
	}
	// Without Namespaces to go by, only a cluster that somebody typed, with its workloads, is taken to be whole.
	typed := !slices.ContainsFunc(nodes, func(n *corev1.Node) bool { return n.ResourceVersion != "" })
	return listByList || !typed || withPods.Delete(metav1.NamespaceSystem).Len() == 0
}
