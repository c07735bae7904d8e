package core

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// repairing runs a test on a pool whose nodes each serve with six of their eight GPUs. A GPU fault must last a minute.
func repairing(t *testing.T, nodes int, test func(w *world, gpu *pool)) {
	t.Helper()
	gpu := draPool(nodes)
	gpu.max = 40
	gpu.lag = time.Minute
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.Repair.Enabled = true
		w.options.Repair.Delay = time.Minute
		w.put(&batchv1.Job{ObjectMeta: controllerMeta("work")})
		w.claiming("serve", nodes, gpus(6))
		w.settle()
		test(w, gpu)
	}, gpu)
}

func withCondition(kind string, status corev1.ConditionStatus, reason string) func(*corev1.Node) {
	return func(node *corev1.Node) {
		condition := corev1.NodeCondition{Type: corev1.NodeConditionType(kind), Status: status, Reason: reason, LastTransitionTime: metav1.Now()}
		for i := range node.Status.Conditions {
			if node.Status.Conditions[i].Type == condition.Type {
				node.Status.Conditions[i] = condition
				return
			}
		}
		node.Status.Conditions = append(node.Status.Conditions, condition)
	}
}

func failGPU(node *corev1.Node) { withCondition("GpuMemWatch", corev1.ConditionTrue, "")(node) }
func healGPU(node *corev1.Node) { withCondition("GpuMemWatch", corev1.ConditionFalse, "")(node) }

// editGPU republishes the GPUs of gpu-1 with a change to one that the pod holds, or for "" to one that no pod holds.
func (w *world) editGPU(pod string, edit func(devices []resourcev1.Device, i int) []resourcev1.Device) {
	const node = "gpu-1"
	holders := map[string]string{}
	for _, claim := range list(w, func(c *resourcev1.ResourceClaim) bool { return c.Status.Allocation != nil }) {
		for _, result := range claim.Status.Allocation.Devices.Results {
			holders[result.Pool+"/"+result.Device] = claim.OwnerReferences[0].Name
		}
	}
	published := fixture.GPUs(node, 8)
	spec := &published[0].Spec
	i := slices.IndexFunc(spec.Devices, func(d resourcev1.Device) bool { return holders[node+"/"+d.Name] == pod })
	spec.Devices = edit(spec.Devices, i)
	w.publish(node, published)
}

func (w *world) taintGPU(pod, key string, effect resourcev1.DeviceTaintEffect) {
	w.editGPU(pod, func(devices []resourcev1.Device, i int) []resourcev1.Device {
		devices[i].Taints = []resourcev1.DeviceTaint{{Key: key, Effect: effect}}
		return devices
	})
}

func (w *world) loseGPU(pod string) {
	w.editGPU(pod, func(devices []resourcev1.Device, i int) []resourcev1.Device { return slices.Delete(devices, i, i+1) })
}

func (w *world) reportHealth(name string, status corev1.ResourceHealthStatus) {
	pod := get[corev1.Pod](w, fixture.Namespace, name)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", AllocatedResourcesStatus: []corev1.ResourceStatus{
		{Name: "claim:serve", Resources: []corev1.ResourceHealth{{ResourceID: "a", Health: status}}},
	}}}
	w.put(pod)
}

func (w *world) wantClosed(want bool) {
	const name = "gpu-1"
	w.t.Helper()
	if got := taints.Has(w.node(name), taints.Replacing); got != want {
		w.t.Errorf("node %s has a replacement's taint: %v, want %v", name, got, want)
	}
}

func TestRepairBuysFirstAndSurvivesARestartAtEveryStep(t *testing.T) {
	for loops := 1; loops < 16; loops++ {
		repairing(t, 3, func(w *world, gpu *pool) {
			gpu.byTaint = loops%2 == 0
			w.editNode("gpu-1", failGPU)
			w.runServed(time.Duration(loops-1) * stepTime)
			w.loop()
			w.stop()
			w.runServed(6 * time.Minute)
			w.wantNodes("gpu-0 gpu-2 gpu-3")
			w.wantHistory(gpu, 3, 4, 3)
			w.wantMarked()
		})
	}
}

func TestWhatCountsAsAFault(t *testing.T) {
	const never, gpuFault, otherFault = 0, 10 * time.Minute, 30 * time.Minute
	condition := func(kind string, status corev1.ConditionStatus, reason string) func(*world) {
		return func(w *world) { w.editNode("gpu-1", withCondition(kind, status, reason)) }
	}
	health := func(status corev1.ResourceHealthStatus) func(*world) {
		return func(w *world) { w.reportHealth("serve-1", status) }
	}
	for name, c := range map[string]struct {
		befall func(*world)
		wait   time.Duration
	}{
		"NVSentinel":                {condition("SysLogsXIDError", "True", ""), gpuFault},
		"NVSentinel's own health":   {condition("GpuDcgmConnectivityFailure", "True", ""), never},
		"an unknown status":         {condition("GpuMemWatch", "Unknown", ""), never},
		"EKS":                       {condition("AcceleratedHardwareReady", "False", "NvidiaDoubleBitError"), gpuFault},
		"EKS when well":             {condition("AcceleratedHardwareReady", "True", ""), never},
		"EKS without DCGM":          {condition("AcceleratedHardwareReady", "False", "DCGMError"), never},
		"EKS's kernel":              {condition("KernelReady", "False", ""), otherFault},
		"AKS":                       {condition("NVLinkDown", "True", ""), gpuFault},
		"AKS on an application":     {condition("XIDErrors", "True", ""), never},
		"node-problem-detector":     {condition("KernelDeadlock", "True", ""), otherFault},
		"a silent kubelet":          {condition("Ready", "Unknown", ""), otherFault},
		"a lost GPU":                {func(w *world) { w.loseGPU("") }, gpuFault},
		"a GPU hidden while in use": {func(w *world) { w.loseGPU("serve-1") }, never},
		"a new MIG layout":          {func(w *world) { w.publish("gpu-1", fixture.StaticMIG("gpu-1", 8, 3, 3)) }, never},
		"an XID taint":              {func(w *world) { w.taintGPU("", "gpu.nvidia.com/xid", "NoSchedule") }, gpuFault},
		"an application's XID":      {func(w *world) { w.taintGPU("", "gpu.nvidia.com/xid", "None") }, never},
		"an administrator's taint":  {func(w *world) { w.taintGPU("", "example.com/reserved", "NoSchedule") }, never},
		"a pod's unhealthy device":  {health("Unhealthy"), gpuFault},
		"a pod's unknown health":    {health("Unknown"), never},
		"a plugin's unhealthy GPU": {func(w *world) {
			w.editNode("gpu-1", func(n *corev1.Node) {
				offer(n, "nvidia.com/gpu=7")
				n.Status.Capacity["nvidia.com/gpu"] = fixture.Resources(eightGPUs)["nvidia.com/gpu"]
			})
		}, gpuFault},
		"the operator's own": {func(w *world) {
			w.options.Repair.Signals = []config.Signal{{Kind: config.TaintSignal, Name: "example.com/bad", Wait: 20 * time.Minute}}
			w.editNode("gpu-1", func(n *corev1.Node) { n.Spec.Taints = append(n.Spec.Taints, fixture.Taint("example.com/bad")) })
		}, 20 * time.Minute},
		"one that is ignored": {func(w *world) {
			w.options.Repair.Ignored = []string{"GpuMemWatch"}
			w.editNode("gpu-1", failGPU)
		}, never},
	} {
		t.Run(name, func(t *testing.T) {
			repairing(t, 3, func(w *world, gpu *pool) {
				w.options.Repair.Delay = gpuFault
				c.befall(w)
				if c.wait == never {
					w.run(time.Hour)
					w.wantHistory(gpu, 3)
					return
				}
				// The count goes on through a restart.
				w.run(5 * time.Minute)
				w.stop()
				w.run(c.wait - 6*time.Minute)
				w.wantHistory(gpu, 3)
				w.run(2 * time.Minute)
				w.wantHistory(gpu, 3, 4)
			})
		})
	}
}

func TestSignalThatClearsStartsOverAndCancelsTheRepair(t *testing.T) {
	repairing(t, 3, func(w *world, gpu *pool) {
		w.options.Repair.Delay = 5 * time.Minute
		for range 3 {
			w.loseGPU("")
			w.run(4 * time.Minute)
			w.publish("gpu-1", fixture.GPUs("gpu-1", 8))
			w.run(stepTime)
		}
		w.wantHistory(gpu, 3)
		w.wantMarked()

		// Even the last moment before the first eviction is early enough.
		w.options.Removal.DelayAfterTaint = time.Minute
		w.stop()
		w.editNode("gpu-1", failGPU)
		w.until("the drain begins", func() bool { return taints.Has(w.node("gpu-1"), taints.Deletion) })
		w.editNode("gpu-1", healGPU)
		w.run(10 * time.Minute)
		w.wantEvicted("")
		w.wantNodes("gpu-0 gpu-1 gpu-2")
		w.wantMarked()
		w.wantMetric("node_replacements_total cancelled repair", 1)
	})
}

func TestUnhealthyDeviceOutlastsThePodThatReportedIt(t *testing.T) {
	for _, heals := range []bool{false, true} {
		repairing(t, 3, func(w *world, gpu *pool) {
			work := w.claiming("work", 1, gpus(1), fixture.OwnedBy("Job", "work"))
			w.startOn["work-0"] = "gpu-1"
			w.settle()
			w.reportHealth("serve-1", "Unhealthy")
			if w.until("a node is ordered", func() bool { return gpu.target == 4 }); heals {
				w.reportHealth("serve-1", "Healthy")
				w.run(time.Minute)
				w.wantMarked()
				return
			}
			w.runServed(4 * time.Minute)
			w.stop()
			w.runServed(time.Minute)
			w.wantEvicted("serve-1")
			w.wantClosed(true)
			w.slowScaleDown()
			w.stop()
			work.replicas = 0
			w.runServed(2 * time.Minute)
			w.wantNodes("gpu-0 gpu-2 gpu-3")
		})
	}
}

func TestRebootThatClearsTheFaultCancelsTheRepair(t *testing.T) {
	repairing(t, 3, func(w *world, gpu *pool) {
		w.options.Repair.Delay = 5 * time.Minute
		w.loseGPU("")
		w.until("a node is ordered", func() bool { return gpu.target == 4 })
		w.editNode("gpu-1", withCondition("Ready", "Unknown", ""))
		w.run(4 * time.Minute)
		w.wantEvicted("")
		w.wantEvent("NodeRepairCancelled", "the fault has cleared")
	})
}

func TestNewNodesMayShowASignalWhileTheyStart(t *testing.T) {
	repairing(t, 3, func(w *world, gpu *pool) {
		gpu.register = func(_ int, node *corev1.Node) { withCondition("NetworkingReady", "False", "IPAMDNotReady")(node) }
		gpu.equip = func(_ int, node *corev1.Node) { withCondition("NetworkingReady", "True", "")(node) }
		for _, name := range []string{"gpu-0", "gpu-1", "gpu-2"} {
			w.editNode(name, failGPU)
			w.runServed(5 * time.Minute)
		}
		w.wantNodes("gpu-3 gpu-4 gpu-5")
		w.wantNoEvent("NodeRepairFailed")
	})
}

func TestFlappingBudgetDoesNotMakeARepairOrderOverAndOver(t *testing.T) {
	repairing(t, 3, func(w *world, gpu *pool) {
		gpu.soldOut = true
		w.editNode("gpu-1", failGPU)
		for i := range 8 {
			w.budget("serve", int32(i%2))
			w.run(2 * stepTime)
		}
		w.wantHistory(gpu, 3, 4, 3)
	})
}

func TestRepairHonoursDoNotDisruptWhereScaleDownIsToldNotTo(t *testing.T) {
	repairing(t, 3, func(w *world, gpu *pool) {
		w.options.Drain.KeepRunningWork = false
		w.editNode("gpu-1", failGPU)
		w.editNode("gpu-1", func(n *corev1.Node) { n.Annotations = map[string]string{doNotDisrupt: "true"} })
		w.run(3 * time.Minute)
		w.wantHistory(gpu, 3)
	})
}

func TestStoredHistoryOfTheFirstFormatOpens(t *testing.T) {
	spot, onDemand := namedPool("spot", 0, 9, ""), namedPool("ondemand", 4, 9, "")
	scenario(t, func(w *world) {
		w.moving()
		w.options.Repair.Enabled = true
		w.prefer(spot, onDemand)
		w.deploy("web", 4, "cpu=12")
		w.editNode("ondemand-0", func(n *corev1.Node) { n.CreationTimestamp = metav1.Now() })
		w.editNode("ondemand-3", failGPU)
		const wait = `{"failedAt":"2000-01-01T00:00:00Z","nanoseconds":3600000000000}`
		stored := &corev1.ConfigMap{BinaryData: map[string][]byte{
			"replacement-groups.v1.json": []byte(`[{"id":"id-ondemand","signal":"GpuMemWatch","repeats":2,"stopped":` + wait + `,` +
				`"unreplacedSince":"2000-01-01T00:00:01Z"},` +
				`{"id":"id-spot","unavailable":` + wait + `,"startNanoseconds":60000000000}]`),
			"replacement-nodes.v1.json": fmt.Appendf(nil, `[{"uid":%q,"boughtFor":"cheaper","boughtBy":"1a2b3c4d","counted":true},`+
				`{"uid":%q,"retry":`+wait+`,"soldOut":true}]`, w.node("ondemand-0").UID, w.node("ondemand-1").UID),
		}}
		stored.Namespace = w.options.Namespace
		stored.Name = statusConfigMap
		w.put(stored)
		w.run(time.Minute)
		w.wantAnswer("node ondemand-0", "a move bought it, so it stays until 02:00")
		w.wantAnswer("node ondemand-1", "its last move was given up, and the next try is at 01:00")
		w.wantAnswer("node ondemand-2", "group spot has failed an order or lost a node, and the next try is at 01:00")
		w.wantEvent("NodeRepairStopped", "2 new nodes of group ondemand in a row showed GpuMemWatch")
	}, spot, onDemand)
}

func TestNodeHasOneRepairer(t *testing.T) {
	label := func(text string) func(*world) {
		return func(w *world) {
			w.editNode("gpu-1", func(n *corev1.Node) {
				for key, value := range fixture.Labels(text) {
					n.Labels[key] = value
				}
				n.Spec.Unschedulable = true
			})
		}
	}
	for name, c := range map[string]struct {
		mark func(*world)
		why  string
	}{
		"NVSentinel":              {label("dgxc.nvidia.com/nvsentinel-state=draining"), "NVSentinel is at work"},
		"NVSentinel has given up": {label("dgxc.nvidia.com/nvsentinel-state=remediation-failed"), ""},
		"CoreWeave's cordon":      {label("node.coreweave.cloud/state=triage"), "CoreWeave is at work"},
		"scale-down-disabled":     {func(w *world) { w.editNode("gpu-1", keep) }, "scale-down-disabled"},
		"do-not-repair": {func(w *world) {
			w.editNode("gpu-1", func(n *corev1.Node) { n.Annotations = map[string]string{"karpenter.sh/do-not-repair": "true"} })
		}, "do-not-repair"},
		"an override": {func(w *world) { w.override("gpu", "repair: false") }, "override turns repair off"},
		"repair off":  {func(w *world) { w.options.Repair.Enabled = false }, "repair is off"},
	} {
		t.Run(name, func(t *testing.T) {
			repairing(t, 3, func(w *world, gpu *pool) {
				w.editNode("gpu-1", failGPU)
				c.mark(w)
				w.run(8 * time.Minute)
				if c.why == "" {
					w.wantHistory(gpu, 3, 4, 3)
					return
				}
				w.wantHistory(gpu, 3)
				w.wantClosed(false)
				w.wantEvent("NodeFault", "gpu-1", "GpuMemWatch", c.why)
				w.wantMetric("broken_nodes_count id-gpu GpuMemWatch left_alone", 1)
			})
		})
	}
}

func TestRepairBuysOnlyWhatPodsOrTheMinimumNeed(t *testing.T) {
	for name, c := range map[string]struct {
		min, max, replicas int
		deleteFirst        bool
		want               []int
		closed             bool
	}{
		"room elsewhere":               {max: 9, replicas: 2, want: []int{3, 2}},
		"the minimum":                  {min: 3, max: 9, replicas: 1, want: []int{3, 4, 3}},
		"the maximum, with room":       {max: 3, replicas: 2, want: []int{3, 2}},
		"the maximum, without":         {max: 3, replicas: 3, want: []int{3}, closed: true},
		"the maximum, deleting first":  {max: 3, replicas: 3, deleteFirst: true, want: []int{3, 2, 3}},
		"a size that can never change": {min: 3, max: 3, replicas: 1, deleteFirst: true, want: []int{3}},
	} {
		t.Run(name, func(t *testing.T) {
			repairing(t, 3, func(w *world, gpu *pool) {
				w.slowScaleDown()
				w.options.Repair.DeleteFirst = c.deleteFirst
				gpu.min = c.min
				gpu.max = c.max
				w.apps[0].replicas = c.replicas
				w.editNode("gpu-1", failGPU)
				w.run(10 * time.Minute)
				w.wantHistory(gpu, c.want...)
				w.wantRunning(w.apps[0], c.replicas)
				if len(c.want) == 1 {
					w.wantClosed(c.closed)
				} else if w.node("gpu-1") != nil {
					t.Error("the broken node is still there")
				}
			})
		})
	}
}

func TestEmptyBrokenNodeStaysUntilTheMinimumHasItsSuccessor(t *testing.T) {
	repairing(t, 3, func(w *world, gpu *pool) {
		gpu.min = 3
		gpu.soldOut = true
		w.apps[0].replicas = 1
		w.editNode("gpu-1", failGPU)
		w.run(5 * time.Minute)
		w.wantHistory(gpu, 3, 4)
	})
}

func TestRepairsAtOnceAreDrainedInTurnWhereTheCloudGoesByTheTaint(t *testing.T) {
	repairing(t, 20, func(w *world, gpu *pool) {
		gpu.byTaint = true
		w.stopTime = time.Minute
		w.options.ScaleDown.MaxDrainParallelism = 2
		w.editNode("gpu-1", failGPU)
		w.editNode("gpu-2", failGPU)
		w.until("both have gone", func() bool {
			if tainted := list(w, func(n *corev1.Node) bool { return taints.Has(n, taints.Deletion) }); len(tainted) > 1 {
				t.Fatal("two nodes have the deletion taint")
			}
			return w.node("gpu-1") == nil && w.node("gpu-2") == nil
		})
		w.wantHistory(gpu, 20, 21, 22, 21, 20)
	})
}

func TestPodThatComesBackToABrokenNodeIsNotEvictedAgain(t *testing.T) {
	repairing(t, 3, func(w *world, _ *pool) {
		w.pinned("kept", "gpu-1", "cpu=1", safeToEvict("false"))
		w.pinned("agent", "gpu-1", "cpu=1", safeToEvict("true"), fixture.Tolerating(taints.Replacing))
		w.startOn["agent-1"] = "gpu-1"
		w.settle()
		w.editNode("gpu-1", failGPU)
		w.run(8 * time.Minute)
		if len(w.evicted) != 2 {
			t.Errorf("%d pods were evicted, want the service's and the agent's", len(w.evicted))
		}
	})
}

func TestScarceNodeThatPartlyWorksIsKept(t *testing.T) {
	for _, deleteFirst := range []bool{false, true} {
		repairing(t, 3, func(w *world, gpu *pool) {
			w.options.Repair.DeleteFirst = deleteFirst
			w.ordersFail = true
			gpu.stock = 3
			gpu.failure = &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: "soldOut"}
			w.loseGPU("")
			w.run(4 * time.Minute)
			if deleteFirst {
				w.wantNodes("gpu-0 gpu-2")
				return
			}
			w.wantClosed(false)
			w.wantEvent("NodeFault", "it has 7 of 8 GPUs", "stays in use")
			w.runServed(30 * time.Minute)
			w.wantEvicted("")
			gpu.stock = 0
			gpu.failure = nil
			w.runServed(30 * time.Minute)
			w.wantNodes("gpu-0 gpu-2 gpu-3")
		})
	}
}

func TestRepairEvictsWhatMayMoveAndLetsOtherWorkFinish(t *testing.T) {
	job := fixture.OwnedBy("Job", "work")
	for name, c := range map[string]struct {
		pod      []fixture.PodOption
		holder   string
		deadline time.Duration
		budget   bool
		evicted  string
	}{
		"a Job on sound GPUs":         {pod: []fixture.PodOption{job}, evicted: "serve-1"},
		"a Job on the failed GPU":     {pod: []fixture.PodOption{job}, holder: "work-0", evicted: "serve-1 work-0"},
		"the same, with a protection": {pod: []fixture.PodOption{job, safeToEvict("false")}, holder: "work-0", evicted: "serve-1"},
		"past the deadline": {
			pod: []fixture.PodOption{safeToEvict("false")}, deadline: 8 * time.Minute, evicted: "serve-1 work-0",
		},
		"past it, with a budget": {holder: "work-0", deadline: time.Minute, budget: true, evicted: "serve-1"},
	} {
		t.Run(name, func(t *testing.T) {
			repairing(t, 3, func(w *world, gpu *pool) {
				w.options.Repair.DrainDeadline = c.deadline
				work := w.claiming("work", 1, gpus(1), c.pod...)
				w.startOn["work-0"] = "gpu-1"
				if w.settle(); c.budget {
					w.budget("work", 0)
				}
				w.taintGPU(c.holder, "gpu.nvidia.com/xid", "NoSchedule")
				w.runServed(12 * time.Minute)
				slices.SortFunc(w.evicted, func(a, b policyv1.Eviction) int { return strings.Compare(a.Name, b.Name) })
				w.wantEvicted(c.evicted)
				if c.evicted == "serve-1" {
					w.wantClosed(true)
					w.wantEvent("NodeFault", "pod default/work-0")
					// A blocked repair uses no budget.
					w.editNode("gpu-2", failGPU)
					w.runServed(6 * time.Minute)
					w.wantNodes("gpu-0 gpu-1 gpu-3 gpu-4")
					work.replicas = 0
					w.runServed(2 * time.Minute)
				}
				w.wantTarget(gpu, 3)
				w.wantMarked()
			})
		})
	}
}

func TestRepairFindsAGangsMemberRoomInItsDomain(t *testing.T) {
	a, b := namedPool("a", 2, 9, rackLabel+"=a"), namedPool("b", 1, 9, rackLabel+"=b")
	b.min = 1
	scenario(t, func(w *world) {
		w.options.Repair = config.Repair{Enabled: true, Delay: time.Minute, DrainDeadline: time.Second}
		train := w.rackGang("train", 2)
		w.run(time.Minute)
		w.editNode("a-1", failGPU)
		w.runServed(6 * time.Minute)
		w.wantHistory(a, 2, 3, 2)
		w.wantRunning(train, 2)
		if len(w.evicted) != 1 {
			t.Errorf("the gang lost %d members to one broken node", len(w.evicted))
		}
	}, a, b)
}

func TestBreakerHoldsRepairsWhileManyNodesFail(t *testing.T) {
	repairing(t, 10, func(w *world, gpu *pool) {
		for i := range 3 {
			w.editNode(fmt.Sprint("gpu-", i), failGPU)
		}
		w.run(5 * time.Minute)
		w.wantHistory(gpu, 10)
		w.wantMarked()
		w.wantMetric("node_repair_breaker_open id-gpu", 1)
		w.wantEvent("NodeRepairStopped", "3 of the 10 nodes")

		w.apps[0].replicas++
		w.run(4 * time.Minute)
		w.wantHistory(gpu, 10, 11)

		w.editNode("gpu-0", healGPU)
		w.runServed(10 * time.Minute)
		w.wantMetric("node_repair_breaker_open id-gpu", 0)
		w.wantHistory(gpu, 10, 11, 12, 11, 12, 11)
	})
}

func TestBreakerCountsAllGPUGroupsTogetherAndSparesSmallOnes(t *testing.T) {
	for groups, want := range map[int][]int{2: {1, 2, 1}, 3: {1}} {
		var pools []*pool
		for i := range groups {
			pools = append(pools, &pool{name: fmt.Sprint("g", i), min: 1, max: 3, nodes: 1, size: gpuNode + " " + eightGPUs})
		}
		scenario(t, func(w *world) {
			w.options.Repair = config.Repair{Enabled: true, Delay: time.Minute}
			for _, p := range pools {
				w.editNode(p.name+"-0", failGPU)
			}
			w.run(8 * time.Minute)
			for _, p := range pools {
				w.wantHistory(p, want...)
			}
		}, pools...)
	}
}

func TestRepairsStopWhenNewNodesShowTheSameFault(t *testing.T) {
	repairing(t, 20, func(w *world, gpu *pool) {
		gpu.equip = func(_ int, node *corev1.Node) { failGPU(node) }
		w.editNode("gpu-1", failGPU)
		w.run(10 * time.Minute)
		w.run(10 * time.Minute)
		w.stop()
		w.run(45 * time.Minute)
		if gpu.serial != 22 {
			t.Errorf("%d nodes were bought, want 2", gpu.serial-20)
		}
		w.wantEvicted("")
		w.wantEvent("NodeRepairStopped", "2 new nodes of group gpu in a row showed GpuMemWatch")
		gpu.equip = nil
		w.runServed(20 * time.Minute)
		w.wantEvicted("serve-1")
	})
}

func TestRepairsThatDeleteFirstAlsoStopWhenNewNodesShowTheSameFault(t *testing.T) {
	repairing(t, 3, func(w *world, gpu *pool) {
		w.options.Repair.DeleteFirst = true
		gpu.max = 3
		gpu.equip = func(_ int, node *corev1.Node) { failGPU(node) }
		w.editNode("gpu-1", failGPU)
		w.run(10 * time.Minute)
		w.run(10 * time.Minute)
		w.wantHistory(gpu, 3, 2, 3, 2, 3)
		w.wantEvent("NodeRepairStopped", "2 new nodes of group gpu in a row showed GpuMemWatch")
	})
}

func TestBrokenNodeTakesNoEvictedPodsAndTeachesNothingWithRepairOff(t *testing.T) {
	cpu := cpuPool(3)
	scenario(t, func(w *world) {
		w.scaleDown()
		w.pinned("web", "cpu-0", "cpu=1")
		for _, name := range []string{"cpu-1", "cpu-2"} {
			w.editNode(name, keep)
			w.editNode(name, failGPU)
			w.editNode(name, func(n *corev1.Node) { n.Labels["quarantined"] = "yes" })
		}
		w.run(5 * time.Minute)
		w.wantEvicted("")
		w.wantLabel(cpu, "quarantined", "")
	}, cpu)
}

func TestRepairIsExplainedAndShowsInADryRun(t *testing.T) {
	repairing(t, 3, func(w *world, gpu *pool) {
		w.dryRun()
		w.editNode("gpu-1", failGPU)
		w.loop()
		w.wantAnswer("node gpu-1", "Condition GpuMemWatch is True. It is repaired if the fault lasts until 00:01:00")
		w.wantAnswer("troubles", "1 node has a fault: gpu-1")
		w.wantMetric("node_repair_due_seconds gpu-1", 60)
		w.run(100 * time.Second)
		w.wantDecisions("NodeRepair: Would start a repair of gpu-1 with 1 new node of group gpu, since condition GpuMemWatch is True")
		w.wantHistory(gpu, 3)
		w.wantMarked()
	})
}
