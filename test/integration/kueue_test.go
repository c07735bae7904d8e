//go:build e2e

package integration

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

const queueLabel = "kueue.x-k8s.io/queue-name"

// queue has quota for 64 of the device plugin's GPUs. Kueue evicts a Workload whose request has failed only once the back-off
// is over, so that is short. The number of retries is left open.
const queue = `
apiVersion: kueue.x-k8s.io/v1beta2
kind: ProvisioningRequestConfig
metadata: {name: atomic}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  retryStrategy: {backoffBaseSeconds: 5, backoffLimitCount: %d}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: atomic}
spec:
  controllerName: kueue.x-k8s.io/provisioning-request
  parameters: {apiGroup: kueue.x-k8s.io, kind: ProvisioningRequestConfig, name: atomic}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: any-node}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: gpus}
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks: [{name: atomic}]
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: any-node
          resources: [{name: cpu, nominalQuota: 1024}, {name: memory, nominalQuota: 16Ti}, {name: nvidia.com/gpu, nominalQuota: 64}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: gpus, namespace: default}
spec: {clusterQueue: gpus}
`

func startWithQueue(t *testing.T, groups ...group) *cluster {
	t.Helper()
	c := start(t, "", groups...)
	c.runKueue()
	c.Apply(fmt.Sprintf(queue, 10)) // more retries than a case has time for
	return c
}

func queuedJob(name string, pods int32, gpus int64) *batchv1.Job {
	job := newJob(name, pods, gpus)
	job.Labels = map[string]string{queueLabel: "gpus"}
	return job
}

// workload is the part of Kueue's Workload that the cases read.
type workload struct {
	Spec struct {
		Active bool `json:"active"`
	} `json:"spec"`
	Status struct {
		Conditions      []metav1.Condition `json:"conditions"`
		AdmissionChecks []struct {
			Message string `json:"message"`
		} `json:"admissionChecks"`
		SchedulingStats struct {
			Evictions []struct {
				Reason string `json:"reason"`
			} `json:"evictions"`
		} `json:"schedulingStats"`
	} `json:"status"`
}

func (w workload) is(condition string) bool {
	return meta.IsStatusConditionTrue(w.Status.Conditions, condition)
}

// checkSays reports whether Kueue has passed on this text from the ProvisioningRequest.
func (w workload) checkSays(text string) bool {
	return len(w.Status.AdmissionChecks) == 1 && strings.Contains(w.Status.AdmissionChecks[0].Message, text)
}

// awaitWorkload waits until the Job's Workload is as described, and returns it.
func (c *cluster) awaitWorkload(job, what string, ok func(workload) bool) workload {
	c.t.Helper()
	api := c.Resource(schema.GroupVersionKind{Group: "kueue.x-k8s.io", Version: "v1beta2", Kind: "Workload"})
	ofJob := metav1.ListOptions{LabelSelector: "kueue.x-k8s.io/job-uid=" + string(c.job(job).UID)}
	var last workload
	defer func() {
		if c.t.Failed() {
			c.t.Logf("the Workload of %s: %+v", job, last)
		}
	}()
	c.await("the Workload of "+job+" "+what, func() bool {
		list, err := api.List(c.t.Context(), ofJob)
		c.must(err)
		if len(list.Items) == 0 {
			return false
		}
		last = workload{}
		c.must(runtime.DefaultUnstructuredConverter.FromUnstructured(list.Items[0].Object, &last))
		return ok(last)
	})
	return last
}

// awaitRequeued waits until Kueue has evicted the Job because of its request. The Job must get another turn.
func (c *cluster) awaitRequeued(job string) {
	c.t.Helper()
	w := c.awaitWorkload(job, "is evicted", func(w workload) bool { return len(w.Status.SchedulingStats.Evictions) > 0 })
	if reason := w.Status.SchedulingStats.Evictions[0].Reason; reason != "AdmissionCheck" || !w.Spec.Active {
		c.t.Fatalf("%s was evicted for the reason %s, and is active: %t", job, reason, w.Spec.Active)
	}
}

func TestKueueRunsTheManualsJobFromQueueToScaleDown(t *testing.T) {
	c := start(t, "", group{name: "gpu", max: 10, devices: 8})
	c.runKueue()
	c.AddDeviceClass(gpuDriver)
	c.autoscale(quickScaleDown()...)
	c.Apply(c.readManifests("../../docs/recipes", "kueue.yaml"))

	c.awaitNodes("gpu", 4)
	nodes := c.nodes("gpu")
	for _, node := range nodes[:3] {
		c.must(c.PutSlice(rig.Slice(&node, gpuDriver, 8)))
	}
	c.awaitWorkload("pretrain", "waits for the last node's GPUs", func(w workload) bool { return w.checkSays("3 of 4") })
	c.autoscaler.Kill()
	c.autoscale(quickScaleDown()...)
	c.awaitLoops()
	if !*c.job("pretrain").Spec.Suspend {
		t.Fatal("the Job started with 24 of its 32 GPUs")
	}

	c.must(c.PutSlice(rig.Slice(&nodes[3], gpuDriver, 8)))
	c.awaitRunning("pretrain", 4)
	c.finish("pretrain")
	c.awaitWorkload("pretrain", "is finished", func(w workload) bool { return w.is("Finished") })
	c.awaitNodes("gpu", 0)
	c.wantNodesEver("gpu", 4)
}

func TestKueueJobGetsALostNodeBack(t *testing.T) {
	c := startWithQueue(t, group{name: "gpu", max: 10, gpus: 8})
	c.autoscale()
	c.submit(queuedJob("train", 4, 8))
	c.loseNode(c.awaitRunning("train", 4)[0])
	c.awaitRunning("train", 4)
	c.wantNodesEver("gpu", 5)
}

func TestKueueJobGetsBackRoomThatAnotherIsSpreadOver(t *testing.T) {
	c := startWithQueue(t, group{name: "gpu", max: 10, gpus: 8})
	c.autoscale()
	// The gate decides the race: the scheduler sees the small pods first.
	large := queuedJob("large", 2, 8)
	large.Spec.Template.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/later"}}
	c.submit(large)
	c.await("the large Job is admitted", func() bool { return len(c.Pods("large")) == 2 })
	c.submit(queuedJob("small", 4, 4))
	taken := len(nodesOf(c.awaitRunning("small", 4)))
	if taken <= 2 {
		t.Fatalf("the scheduler packed the small Job on %d nodes, so it took no room of the other", taken)
	}

	for _, pod := range c.Pods("large") {
		c.patchPod(pod, `{"spec": {"schedulingGates": null}}`)
	}
	c.awaitRunning("large", 2)
	c.wantNodesEver("gpu", taken+2)
}

func TestKueueRequeuesAJobWhoseRoomCannotBeReplaced(t *testing.T) {
	c := startWithQueue(t, group{name: "gpu", max: 4, gpus: 8})
	c.autoscale()
	c.submit(queuedJob("train", 4, 8))
	victim := c.awaitRunning("train", 4)[0]
	// A cordoned node still counts towards the group's maximum.
	_, err := c.Kube.CoreV1().Nodes().Patch(t.Context(), victim.Spec.NodeName, types.MergePatchType,
		[]byte(`{"spec": {"unschedulable": true}}`), metav1.PatchOptions{})
	c.must(err)
	c.deletePod(victim)

	c.awaitRequeued("train")
	c.awaitRunning("train", 0)
	c.wantNodesEver("gpu", 4)
}

func TestKueueJobTakesOverTheNodesThatAnotherFrees(t *testing.T) {
	c := startWithQueue(t, group{name: "gpu", max: 4, gpus: 8})
	c.autoscale(quickScaleDown("--provisioning-request-initial-backoff-time=10m")...)
	c.submit(queuedJob("first", 4, 8))
	c.awaitRunning("first", 4)
	c.submit(queuedJob("second", 4, 8))
	c.awaitWorkload("second", "is told that the group is full", func(w workload) bool { return w.checkSays("gpu") })

	c.finish("first")
	c.awaitRunning("second", 4)
	c.wantNodesEver("gpu", 4)
}

// A requeued Job takes the quota again at once, so the queue moves on only when its retries are used up.
func TestKueueMovesOnFromAJobThatNoGroupCouldHold(t *testing.T) {
	c := start(t, "", group{name: "gpu", max: 5, gpus: 8})
	c.runKueue()
	c.Apply(fmt.Sprintf(queue, 1))
	c.submit(queuedJob("huge", 8, 8))
	c.awaitWorkload("huge", "has all the quota", func(w workload) bool { return w.is("QuotaReserved") })
	c.submit(queuedJob("next", 2, 8))
	c.autoscale()

	c.awaitWorkload("huge", "is given up", func(w workload) bool { return !w.Spec.Active })
	c.await("Kueue passes on the nodes needed and allowed", func() bool {
		return slices.ContainsFunc(c.Events("AdmissionCheckUpdated"), regexp.MustCompile(`needs 8 nodes .* may add 5`).MatchString)
	})
	c.awaitRunning("next", 2)
	c.wantNodesEver("gpu", 2)
}

func TestKueueRequeuesAJobThatHasWaitedForAsLongAsItAsked(t *testing.T) {
	c := startWithQueue(t, group{name: "gpu", max: 2, gpus: 8})
	c.autoscale()
	c.submit(queuedJob("first", 2, 8))
	c.awaitRunning("first", 2)
	c.submit(queuedJob("patient", 2, 8))
	hurried := queuedJob("hurried", 2, 8)
	hurried.Annotations = map[string]string{"provreq.kueue.x-k8s.io/ValidUntilSeconds": "5"}
	c.submit(hurried)

	c.awaitRequeued("hurried")
	c.awaitWorkload("patient", "has never been evicted", func(w workload) bool { return len(w.Status.SchedulingStats.Evictions) == 0 })
	c.finish("first")
	c.awaitRunning("patient", 2)
	c.wantNodesEver("gpu", 2)
}

// submitHeadAndWorkers queues a group of plain pods, for which Kueue makes a request with two pod sets.
func (c *cluster) submitHeadAndWorkers(name string, workers int) {
	c.t.Helper()
	for i := range workers + 1 {
		template := rig.App{Name: name, PluginGPUs: 8}.PodTemplate()
		if i == 0 {
			template = rig.App{Name: name}.PodTemplate()
			template.Spec.NodeSelector = map[string]string{groupLabel: "cpu"}
		}
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pod.Name = fmt.Sprint(name, "-", i)
		pod.Labels[queueLabel] = "gpus"
		pod.Labels["kueue.x-k8s.io/pod-group-name"] = name
		pod.Annotations = map[string]string{"kueue.x-k8s.io/pod-group-total-count": fmt.Sprint(workers + 1)}
		_, err := c.Kube.CoreV1().Pods(rig.Namespace).Create(c.t.Context(), pod, metav1.CreateOptions{})
		c.must(err)
	}
}

func TestKueuePodGroupGetsItsHeadAndWorkersOrNeither(t *testing.T) {
	c := startWithQueue(t, group{name: "cpu", max: 5}, group{name: "gpu", max: 3, gpus: 8})
	c.autoscale()
	c.submitHeadAndWorkers("too-large", 4)
	requests := c.Resource(schema.GroupVersionKind{Group: "autoscaling.x-k8s.io", Version: "v1", Kind: "ProvisioningRequest"})
	c.await("Kueue asks for room", func() bool {
		list, err := requests.List(t.Context(), metav1.ListOptions{})
		c.must(err)
		return len(list.Items) > 0
	})
	c.wantNodesEver("cpu", 0)

	c.submitHeadAndWorkers("ray", 3)
	c.awaitRunning("ray", 4)
	c.wantNodesEver("cpu", 1)
	c.wantNodesEver("gpu", 3)
}
