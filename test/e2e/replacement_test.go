//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

func runsOn(c *rig.Cluster, app, node string) bool {
	return slices.ContainsFunc(c.Running(app), func(pod corev1.Pod) bool { return pod.Spec.NodeName == node })
}

func TestMoveToACheaperPoolSurvivesAKill(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "dear", Machine: rig.H100, Max: 5, Nodes: 1, Devices: 8})
	c.AddPool(rig.Pool{Name: "cheap", Machine: rig.H100, Max: 5, Devices: 8, DriverLag: 8 * time.Second})
	c.SetPrices(map[string]float64{"dear": 49, "cheap": 20})
	c.Deploy(rig.App{Name: "serve", Replicas: 2, Devices: 4})
	c.WaitRunning("serve", 2)
	flags := rig.QuickScaleDown("--enable-node-replacement", "--node-replacement-min-age=0s", "--leader-elect=false")
	first := c.Autoscale(flags...)
	c.Eventually(45*time.Second, "a cheap node is ordered", func() bool { return c.Target("cheap") == 1 })
	first.Kill()
	c.Autoscale(flags...)
	c.Eventually(90*time.Second, "the dear node goes", func() bool { return len(c.Nodes("dear")) == 0 })
	c.WaitRunning("serve", 2)
	c.WantHistory("cheap", 0, 1)
	c.WantHistory("dear", 1, 0)
}

func TestRepairEvictsOnlyOnceTheNewNodeHasItsDevices(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 5, Nodes: 2, Devices: 8, DriverLag: 10 * time.Second})
	c.Deploy(rig.App{Name: "serve", Replicas: 2, Devices: 6})
	c.WaitRunning("serve", 2)
	c.Autoscale("--enable-node-repair", "--node-repair-delay=2s", "--node-delete-delay-after-taint=1s")
	broken := rig.NodeName("gpu", 1)
	c.SetCondition(broken, "SysLogsGPUFallenOff", corev1.ConditionTrue)
	c.Eventually(45*time.Second, "a node is ordered", func() bool { return c.Target("gpu") == 3 })
	c.Holds(5*time.Second, "the pod stays while the driver starts", func() bool { return runsOn(c, "serve", broken) })
	c.Eventually(60*time.Second, "the pod runs on the new node", func() bool { return runsOn(c, "serve", rig.NodeName("gpu", 2)) })
	c.Eventually(30*time.Second, "the broken node goes", func() bool { return len(c.Nodes("gpu")) == 2 })
	c.WantHistory("gpu", 2, 3, 2)
}
