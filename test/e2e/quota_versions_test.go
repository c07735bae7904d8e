//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// serveQuotasOnlyAs changes the CRD, and returns the client for the version that is left.
func serveQuotasOnlyAs(t *testing.T, c *rig.Cluster, version string) dynamic.ResourceInterface {
	t.Helper()
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/spec/versions/0/served","value":%t},
		{"op":"add","path":"/spec/versions/1/served","value":%t}]`, version == "v1alpha1", version == "v1beta1")
	crds := c.Resource(schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"})
	_, err := crds.Patch(t.Context(), "capacityquotas.autoscaling.x-k8s.io", types.JSONPatchType, patch, metav1.PatchOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return c.Resource(schema.GroupVersionKind{Group: "autoscaling.x-k8s.io", Version: version, Kind: "CapacityQuota"})
}

// One process sees the CRD change from one version to the other.
func TestQuotaHoldsInWhicheverVersionIsServed(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "cpu", Max: 20, Boot: time.Second})
	c.InstallCRD("CapacityQuota")
	c.Create("CapacityQuota", "all", "{limits: {resources: {nodes: 0}}}")
	var a *rig.Autoscaler
	for i, version := range []string{"v1alpha1", "v1beta1"} {
		quotas, nodes := serveQuotasOnlyAs(t, c, version), i+1
		if a == nil {
			a = c.Autoscale("--capacity-quotas-enabled")
			c.Deploy(rig.App{Name: "web", Replicas: 4, CPU: "40"})
		}
		patch := fmt.Appendf(nil, `{"spec":{"limits":{"resources":{"nodes":%d}}}}`, nodes)
		if _, err := quotas.Patch(t.Context(), "all", types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			t.Fatal(err)
		}
		c.WaitRunning("web", nodes)
		c.Eventually(30*time.Second, "the quota reports its use in "+version, func() bool {
			quota, err := quotas.Get(t.Context(), "all", metav1.GetOptions{})
			if err != nil {
				t.Fatal(err)
			}
			used, _, _ := unstructured.NestedString(quota.Object, "status", "used", "resources", "nodes")
			return used == fmt.Sprint(nodes)
		})
		if planned := plannedTargets(t, a.Ask("snapshot"))["cpu"]; planned != nodes {
			t.Errorf("a snapshot with the quota in %s plans %d nodes, want %d", version, planned, nodes)
		}
	}
	c.WantHistory("cpu", 0, 1, 2)
}
