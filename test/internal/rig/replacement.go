package rig

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SetPrices gives pools their hourly prices through the template overrides.
func (c *Cluster) SetPrices(prices map[string]float64) {
	c.t.Helper()
	overrides := &corev1.ConfigMap{Data: map[string]string{}}
	overrides.Name = "cluster-autoscaler-template-overrides"
	for pool, price := range prices {
		overrides.Data[pool] = fmt.Sprint("hourlyPrice: ", price)
	}
	_, err := c.Kube.CoreV1().ConfigMaps(SystemNamespace).Create(c.t.Context(), overrides, metav1.CreateOptions{})
	must(c.t, err)
}

// SetCondition reports on a node as a health agent would.
func (c *Cluster) SetCondition(node, kind string, status corev1.ConditionStatus) {
	c.t.Helper()
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"status":%q,"lastTransitionTime":%q}]}}`,
		kind, status, time.Now().UTC().Format(time.RFC3339))
	_, err := c.Kube.CoreV1().Nodes().PatchStatus(c.t.Context(), node, patch)
	must(c.t, err)
}
