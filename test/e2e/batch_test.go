//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

const (
	checkCapacity = "check-capacity.autoscaling.x-k8s.io"
	atomic        = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
)

// startBatch installs the chart with its batch example, and returns a function that starts the binary under its roles.
// Pools named gpu and other have their devices from an override.
func startBatch(t *testing.T, pools ...rig.Pool) (*rig.Cluster, func(flags ...string) *rig.Autoscaler) {
	t.Helper()
	c := start(t)
	for _, pool := range pools {
		c.AddPool(pool)
	}
	const devices = "{devices: [{driver: gpu.example.com, count: 8, attributes: {model: h100}}]}"
	deployment := c.InstallChart(chartNamespace, onCoreWeave, chartExample(t, "batch"),
		"{replicaCount: 0, templateOverrides: {gpu: "+devices+", other: "+devices+"}}")
	c.AddPodTemplate(rig.App{Name: "worker", Devices: 8})
	return c, func(flags ...string) *rig.Autoscaler {
		a := c.Autoscale(slices.Concat(deployment.Spec.Template.Spec.Containers[0].Command[1:], flags)...)
		t.Cleanup(func() {
			for _, line := range regexp.MustCompile(`.*(is forbidden|missingPermissions|object was not written).*`).FindAllString(a.Output(), 5) {
				t.Errorf("the chart falls short: %s", line)
			}
		})
		return a
	}
}

func request(c *rig.Cluster, name, class, template string, count int) rig.Custom {
	return c.Create("ProvisioningRequest", name,
		fmt.Sprintf("{provisioningClassName: %s, podSets: [{podTemplateRef: {name: %s}, count: %d}]}", class, template, count))
}

func TestRequestsFindRoomForClaimTemplatesAndBuyNoPartOfAGang(t *testing.T) {
	c, launch := startBatch(t, rig.Pool{Name: "gpu", Machine: rig.H100, Max: 5, Nodes: 4, Devices: 8})
	a := launch()
	request(c, "eight", atomic, "worker", 8).Await("Provisioned",
		"False CapacityIsNotFound: ProvisioningRequest eight needs 4 nodes of gpu, which may add 1: max node group size reached (5)")
	request(c, "four", checkCapacity, "worker", 4).Await("Provisioned", "True CapacityIsFound")
	request(c, "one", checkCapacity, "worker", 1).Await("Provisioned", "False CapacityIsNotFound")
	if answer := a.Ask("explain", "provreq", "default/eight"); !strings.Contains(answer, "max node group size reached (5)") {
		t.Errorf("explain says:\n%s", answer)
	}
	c.WantHistory("gpu", 4)
	for spec, complaint := range map[string]string{
		"{provisioningClassName: a, podSets: []}":                                      "at least 1",
		"{provisioningClassName: a, podSets: [{podTemplateRef: {name: a}, count: 0}]}": "greater than or equal to 1",
	} {
		if err := c.TryCreate("ProvisioningRequest", "bad", spec); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("%s: the server says %v", spec, err)
		}
	}
}

func TestRequestWakesAPoolAndWaitsForItsDevices(t *testing.T) {
	publish := make(chan struct{})
	var c *rig.Cluster
	c, launch := startBatch(t, rig.Pool{
		Name:    "gpu",
		Machine: rig.H100,
		Max:     20,
		Boot:    time.Second,
		Publish: func(_ int, node *corev1.Node) {
			select {
			case <-publish:
				_ = c.PutSlice(rig.Slice(node, rig.Driver, 8))
			case <-t.Context().Done():
			}
		},
	})
	a := launch()
	r := request(c, "gang", atomic, "late", 4)
	r.Await("Provisioned", "False WaitingForTemplate")
	c.AddPodTemplate(rig.App{Name: "late", Devices: 8})
	c.Eventually(time.Minute, "four nodes are Ready", func() bool { return len(c.Nodes("gpu")) == 4 })
	a.Kill()
	launch()
	c.Holds(4*time.Second, "the request waits for devices", func() bool {
		return strings.HasPrefix(r.Condition("Provisioned"), "False CapacityIsProvisioning: 0 of 4")
	})
	close(publish)
	r.Await("Provisioned", "True CapacityIsProvisioned")
	c.WantHistory("gpu", 0, 4)
}

func TestRequestReleasesSixOfEightAndTriesAnotherGroup(t *testing.T) {
	c, launch := startBatch(t, rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Stock: 6, Devices: 8, Boot: time.Second})
	launch("--max-node-provision-time=20s", "--node-delete-delay-after-taint=1s")
	r := request(c, "gang", atomic, "worker", 8)
	r.Await("Provisioned", "6 of 8 pods")
	c.AddPool(rig.Pool{Name: "other", Machine: rig.H100, Max: 20, Devices: 8, Boot: time.Second})
	r.Await("Provisioned", "True CapacityIsProvisioned")
	c.Eventually(time.Minute, "the six nodes are gone", func() bool { return c.Target("gpu") == 0 && len(c.Nodes("gpu")) == 0 })
	c.WantPeak("gpu", 8)
	c.WantHistory("other", 0, 8)
}

func TestRequestsFillEveryGPUWhileTheirPodsStart(t *testing.T) {
	c, launch := startBatch(t, rig.Pool{Name: "gpu", Machine: rig.H100, Max: 6, Nodes: 6, Devices: 8})
	c.AddPodTemplate(rig.App{Name: "single", Devices: 1})
	launch()
	var all []rig.Custom
	for i := range 48 {
		all = append(all, request(c, fmt.Sprintf("r%02d", i), []string{checkCapacity, atomic}[i/24], "single", 1))
	}
	for i, r := range all {
		name := fmt.Sprintf("r%02d", i)
		r.Await("Provisioned", "True CapacityIsFound")
		c.Deploy(rig.App{Name: name, Replicas: 1, Devices: 1, Edit: func(pod *corev1.PodTemplateSpec) {
			pod.Annotations = map[string]string{"autoscaling.x-k8s.io/consume-provisioning-request": name}
		}})
	}
	c.WaitRunning("r47", 1)
	request(c, "surplus", checkCapacity, "single", 1).Await("Provisioned", "False CapacityIsNotFound")
	c.WantHistory("gpu", 6)
}

func TestBufferKeepsTwoGPUNodesAndRefills(t *testing.T) {
	c, launch := startBatch(t, rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Devices: 8, Boot: time.Second, DriverLag: 2 * time.Second})
	a := launch(rig.QuickScaleDown()...)
	c.Create("CapacityBuffer", "spare", "{podTemplateRef: {name: worker}, replicas: 2}").Await("Provisioning", "True FakePodsInjected")
	ready := func(name string, replicas int) {
		t.Helper()
		c.Eventually(time.Minute, "buffer "+name+" has its room", func() bool {
			return regexp.MustCompile(fmt.Sprint(replicas,
				` +It has room on a node that is ready`)).MatchString(a.Ask("explain", "cb", name))
		})
	}
	ready("spare", 2)
	c.Holds(8*time.Second, "the spare nodes stay", func() bool { return c.Target("gpu") == 2 })
	c.Deploy(rig.App{Name: "train", Replicas: 1, Devices: 8})
	c.WaitRunning("train", 1)
	c.Eventually(time.Minute, "the buffer is refilled", func() bool { return len(c.Nodes("gpu")) == 3 })
	ready("spare", 2)
	c.WantHistory("gpu", 0, 2, 3)

	c.Create("CapacityBuffer", "share",
		"{scalableRef: {apiGroup: apps, kind: ReplicaSet, name: train}, percentage: 100}").Await("Provisioning", "True FakePodsInjected")
	ready("share", 1)
	c.WantHistory("gpu", 0, 2, 3, 4)
}

func TestQuotaOfSixteenGPUsStopsAPoolAtTwoNodes(t *testing.T) {
	c, launch := startBatch(t, rig.Pool{Name: "gpu", Machine: rig.H100, Max: 20, Devices: 8, Boot: time.Second, DriverLag: 2 * time.Second})
	quota := c.Create("CapacityQuota", "gpus", "{limits: {resources: {gpu.example.com: 16}}}")
	launch()
	c.Deploy(rig.App{Name: "train", Replicas: 4, Devices: 8})
	c.WaitRunning("train", 2)
	if !rig.Poll(t.Context(), 30*time.Second, func() bool {
		return strings.Contains(fmt.Sprint(c.Events("NotTriggerScaleUp")), "CapacityQuota/gpus") &&
			strings.Contains(quota.Status(), `gpu.example.com: "16"`)
	}) {
		t.Errorf("the quota is not named in %q, or does not report its use:\n%s", c.Events("NotTriggerScaleUp"), quota.Status())
	}
	c.WantHistory("gpu", 0, 2)
}

// This runs under upstream's roles, which do not cover claim templates.
func TestRequestsNameAMissingCRDAndPermission(t *testing.T) {
	c := start(t)
	c.AddPool(rig.Pool{Name: "gpu", Machine: rig.H100, Max: 2, Nodes: 1, Devices: 8})
	a := c.Autoscale("--enable-provisioning-requests")
	for _, name := range []string{"provisioningrequests.autoscaling.x-k8s.io", "resourceclaimtemplates.resource.k8s.io"} {
		if !strings.Contains(a.Output(), name) {
			t.Errorf("the log does not name %s", name)
		}
	}
	c.InstallCRD("ProvisioningRequest")
	c.AddPodTemplate(rig.App{Name: "worker", Devices: 8})
	c.AddPodTemplate(rig.App{Name: "plain"})
	request(c, "claiming", atomic, "worker", 1).Await("Provisioned", "permission to list and watch resourceclaimtemplates")
	request(c, "plain", atomic, "plain", 1).Await("Provisioned", "True CapacityIsFound")

	c.Revoke("autoscaling.x-k8s.io", "capacityquotas", "list")
	denied := rig.Launch(t, c.AutoscalerKubeconfig, "--capacity-quotas-enabled")
	c.Eventually(30*time.Second, "the missing permission is named", func() bool {
		return strings.Contains(denied.Output(), "list capacityquotas.autoscaling.x-k8s.io")
	})
}
