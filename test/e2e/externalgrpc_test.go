//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/grpccloud"
	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// The protocol carries no devices. The first nodes are ordered from the override, and the next from the learned template.
func TestExternalGRPCScalesDevicesFromZeroAndBack(t *testing.T) {
	c := start(t)
	flags := rig.QuickScaleDown(grpccloud.Serve(t, c,
		rig.Pool{Name: "system", Machine: rig.CPU64, Min: 1, Max: 1, Nodes: 1},
		rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Devices: 8, Boot: time.Second, DriverLag: 12 * time.Second},
	)...)
	configMaps := c.Kube.CoreV1().ConfigMaps(rig.SystemNamespace)
	if _, err := configMaps.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: rig.OverridesConfigMap},
		Data:       map[string]string{"gpu": "devices: [{driver: gpu.example.com, count: 8, attributes: {model: h100}}]"},
	}, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	hasNodes := func(n int) func() bool { return func() bool { return len(c.Nodes("gpu")) == n } }

	c.Deploy(rig.App{Name: "train", Replicas: 2, Devices: 8})
	proposeOnly(t, c, flags, "Would grow group gpu from 0 to 2")
	c.WantHistory("gpu", 0)
	first := c.Autoscale(flags...)
	c.Eventually(30*time.Second, "two nodes register", hasNodes(2))
	first.Kill()
	if running := c.Running("train"); len(running) > 0 {
		t.Fatal("the driver was not late: pods ran before the restart")
	}
	second := c.Autoscale(flags...)
	c.WaitRunning("train", 2)
	c.WantHistory("gpu", 0, 2)

	c.Eventually(10*time.Second, "the devices are stored", func() bool {
		return strings.Contains(c.StoredTemplates(rig.StatusConfigMap), rig.Driver)
	})
	c.Scale("train", 0)
	c.Eventually(30*time.Second, "the idle nodes are removed", hasNodes(0))
	second.Kill()

	if err := configMaps.Delete(t.Context(), rig.OverridesConfigMap, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	c.Scale("train", 1)
	c.Autoscale(flags...)
	c.WaitRunning("train", 1)
	// The two nodes may have gone in one call or in two.
	if got := c.History("gpu"); !slices.Equal(got, []int{0, 2, 0, 1}) {
		c.WantHistory("gpu", 0, 2, 1, 0, 1)
	}
}
