//go:build e2e

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

const driverLag = 10 * time.Second

// A node is Ready well before a driver that the provider does not know publishes its devices.
func TestDevicesLateDriverCausesOneScaleUp(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Nodes: 1, Devices: 8, Boot: time.Second, DriverLag: driverLag})
	c.Autoscale()
	c.Deploy(rig.App{Name: "train", Replicas: 3, Devices: 8})
	c.WaitRunning("train", 3)
	c.WantHistory("gpu", 1, 3)
	// The stop on broken promises would also hold the pool at 3, were the new nodes taken for finished.
	if broken := c.Events("ScaleUpPromiseBroken"); len(broken) > 0 {
		t.Errorf("the nodes were judged before their driver had started: %q", broken)
	}
}

// The driver first publishes a complete pool with no devices in it.
func TestDevicesEmptyPoolComesFirst(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Nodes: 1, Boot: time.Second, Publish: func(i int, node *corev1.Node) {
		if i > 0 {
			_ = c.PutSlice(rig.Slice(node, rig.Driver, 0))
			time.Sleep(driverLag)
		}
		full := rig.Slice(node, rig.Driver, 8)
		full.Spec.Pool.Generation = 2
		_ = c.PutSlice(full)
	}})
	c.Autoscale()
	c.Deploy(rig.App{Name: "train", Replicas: 3, Devices: 8})
	c.WaitRunning("train", 3)
	c.WantHistory("gpu", 1, 3)
}

// The same race with a device plugin instead of DRA, starting from an empty pool.
func TestDevicesLatePluginCausesOneScaleUp(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, PluginGPUs: 8, Boot: time.Second, DriverLag: driverLag})
	c.Autoscale()
	c.Deploy(rig.App{Name: "train", Replicas: 2, PluginGPUs: 8})
	c.WaitRunning("train", 2)
	c.WantHistory("gpu", 0, 2)
}

// What was learnt from a real node outlives both the node and the process.
func TestDevicesScaleFromZeroAfterRestart(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "system", Min: 1, Max: 1, Nodes: 1})
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Nodes: 1, Devices: 8, Boot: time.Second, DriverLag: 4 * time.Second})
	first := c.Autoscale(rig.QuickScaleDown()...)
	c.Eventually(30*time.Second, "the idle GPU node is removed", func() bool { return len(c.Nodes("gpu")) == 0 })
	first.Stop(15 * time.Second)
	c.Autoscale()
	c.Deploy(rig.App{Name: "train", Replicas: 2, Devices: 8})
	c.Eventually(15*time.Second, "the pool is scaled from zero", func() bool { return c.Target("gpu") > 0 })
	c.WaitRunning("train", 2)
	c.WantHistory("gpu", 1, 0, 2)
}

// Two of three nodes have lost a GPU. A new node would still have all eight.
func TestDevicesDegradedNodesDoNotShapeTheTemplate(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Nodes: 3, Boot: time.Second, Publish: func(i int, node *corev1.Node) {
		devices := 8
		if i == 0 || i == 2 {
			devices = 7
		}
		_ = c.PutSlice(rig.Slice(node, rig.Driver, devices))
	}})
	c.Autoscale()
	c.Deploy(rig.App{Name: "train", Replicas: 3, Devices: 8})
	c.Eventually(8*time.Second, "two nodes are ordered", func() bool { return c.Target("gpu") == 5 })
	c.WaitRunning("train", 3)
	c.WantHistory("gpu", 3, 5)
	if reasons := c.Events("NotTriggerScaleUp"); len(reasons) > 0 {
		t.Errorf("pods were told that no pool fits: %q", reasons)
	}
}

// A driver upgrade withdraws every slice for a while. The cluster is not broken, and no work is lost.
func TestDevicesDriverRestartIsHarmless(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "cpu", Max: 5, Boot: time.Second})
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Nodes: 6, Devices: 8})
	c.Deploy(rig.App{Name: "train", Replicas: 6, Devices: 8})
	c.WaitRunning("train", 6)
	c.Autoscale(rig.QuickScaleDown("--max-node-startup-time=1s")...)
	time.Sleep(3 * time.Second)
	if err := c.Kube.ResourceV1().ResourceSlices().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
		t.Fatal(err)
	}
	time.Sleep(2 * time.Second)
	c.Deploy(rig.App{Name: "web", Replicas: 1, CPU: "40", Pool: "cpu"})
	c.Eventually(12*time.Second, "other pools still scale", func() bool { return c.Target("cpu") == 1 })
	c.Holds(8*time.Second, "training pods keep running", func() bool { return len(c.Running("train")) == 6 })
	c.WantHistory("gpu", 6)
}

// A device that a DaemonSet holds on every node does not make a node busy.
func TestDevicesDaemonClaimDoesNotPinAnIdleNode(t *testing.T) {
	const nic = "nic.example.com"
	c := start(t)
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Min: 1, Max: 5, Nodes: 3, Publish: func(_ int, node *corev1.Node) {
		_ = c.PutSlice(rig.Slice(node, rig.Driver, 8))
		_ = c.PutSlice(rig.Slice(node, nic, 1))
	}})
	c.DeployDaemon(rig.App{Name: "agent"}, new(rig.ClaimFrom(nic, 1)))
	c.WaitRunning("agent", 3)
	c.Autoscale(rig.QuickScaleDown("--ignore-daemonsets-utilization=true")...)
	c.Eventually(20*time.Second, "the idle nodes go", func() bool { return len(c.Nodes("gpu")) == 1 })
}

func TestDevicesCountTowardsGPULimit(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Nodes: 1, Devices: 8, Boot: time.Second,
		Labels: map[string]string{"gpu.nvidia.com/class": "H100"}})
	c.Autoscale("--gpu-total=H100:0:24")
	c.Deploy(rig.App{Name: "train", Replicas: 6, Devices: 8})
	c.Eventually(20*time.Second, "three pods run", func() bool { return len(c.Running("train")) >= 3 })
	time.Sleep(4 * time.Second)
	c.WantPeak("gpu", 3)
}

// Pods ask for an extended resource, and a DeviceClass serves it from DRA devices. Needs Kubernetes 1.36 or later.
func TestDevicesBackAnExtendedResource(t *testing.T) {
	c := start(t)
	c.AddDeviceClass(rig.Driver)
	class, err := c.Kube.ResourceV1().DeviceClasses().Patch(t.Context(), rig.Driver, types.MergePatchType,
		[]byte(`{"spec":{"extendedResourceName":"example.com/gpu"}}`), metav1.PatchOptions{})
	if err != nil {
		t.Fatal(err)
	}
	if class.Spec.ExtendedResourceName == nil {
		t.Skip("this API server has DRAExtendedResource off")
	}
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Nodes: 1, Devices: 8, Boot: 3 * time.Second})
	c.Deploy(rig.App{Name: "infer", Replicas: 16, Edit: func(p *corev1.PodTemplateSpec) {
		p.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"example.com/gpu": resource.MustParse("2")}
	}})
	c.WaitRunning("infer", 4)
	time.Sleep(3 * time.Second)
	c.Autoscale()
	c.WaitRunning("infer", 16)
	c.WantHistory("gpu", 1, 4)
}
