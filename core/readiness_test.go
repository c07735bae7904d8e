package core

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// The provider declares no DRA device, so this fails if readiness goes by the provider's template.
func TestLateDRADriverCausesOneScaleUp(t *testing.T) {
	for _, restart := range []bool{false, true} {
		gpu := draPool(1)
		scenario(t, func(w *world) {
			train := w.claiming("train", 3, gpus(8))
			w.run(3 * time.Minute)
			w.wantMetric("waiting_nodes_count id-gpu devices", 2)
			w.wantEvent("NodeWaiting", "gpu-1", "8 devices of gpu.nvidia.com")
			w.wantStatus("notStarted: 2")
			if restart {
				w.stop()
			}
			w.run(5 * time.Minute)
			w.wantHistory(gpu, 1, 3)
			w.wantRunning(train, 3)
			w.wantMetric("waiting_nodes_count id-gpu devices", 0)
		}, gpu)
	}
}

func untaint(_ int, node *corev1.Node) { node.Spec.Taints = nil }

func tainting(key string) func(int, *corev1.Node) {
	return func(_ int, node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, fixture.Taint(key)) }
}

func TestNodeThatIsNotWholeCausesNoSecondOrder(t *testing.T) {
	csiVolume := fixture.Mounting(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}})
	for name, c := range map[string]struct {
		pool       pool
		requests   string
		pod        []fixture.PodOption
		waitingFor string
	}{
		"a declared GPU plugin, from zero": {
			pool:       pool{declares: eightGPUs, equip: plugin(eightGPUs)},
			requests:   eightGPUs,
			waitingFor: "resource",
		},
		"a plugin under any name": {
			pool:       pool{nodes: 1, equip: plugin("example.com/fpga=2")},
			requests:   "example.com/fpga=2",
			waitingFor: "resource",
		},
		"a late label": {pool: pool{nodes: 1, equip: func(_ int, n *corev1.Node) { n.Labels["cuda"] = "13" }},
			pod: []fixture.PodOption{fixture.Selecting("cuda=13")}, waitingFor: "label"},
		"a start-up taint": {
			pool:       pool{register: tainting("startup-taint.cluster-autoscaler.kubernetes.io/cni"), equip: untaint},
			waitingFor: "taint",
		},
		"a taint of set-up":   {pool: pool{register: tainting("example.com/burn-in"), equip: untaint}, waitingFor: "taint"},
		"the not-ready taint": {pool: pool{register: tainting(corev1.TaintNodeNotReady), equip: untaint}, waitingFor: "ready"},
		"a cordon of set-up": {waitingFor: "cordon", pool: pool{
			register: func(_ int, n *corev1.Node) { n.Spec.Unschedulable = true },
			equip:    func(_ int, n *corev1.Node) { n.Spec.Unschedulable = false }}},
		"a CSI driver": {pool: pool{nodes: 1}, pod: []fixture.PodOption{csiVolume}, waitingFor: "csi_driver"},
	} {
		t.Run(name, func(t *testing.T) {
			p := &c.pool
			p.name = "pool"
			p.max = 20
			p.size = cpuNode
			p.lag = 5 * time.Minute
			scenario(t, func(w *world) {
				if c.waitingFor == "csi_driver" {
					p.equip = w.requireCSIDriver("data")
					p.equip(0, w.node("pool-0"))
				}
				w.scaleDown()
				web := w.deploy("web", p.nodes+2, "cpu=16 "+c.requests, c.pod...)
				w.run(4 * time.Minute)
				w.wantMetric("waiting_nodes_count id-pool "+c.waitingFor, 2)
				w.wantRunning(web, p.nodes)
				w.run(4 * time.Minute)
				w.wantHistory(p, p.nodes, p.nodes+2)
				w.wantRunning(web, p.nodes+2)
			}, p)
		})
	}
}

// requireCSIDriver creates a volume claim that keeps pods off nodes without its driver, and returns the driver's start.
func (w *world) requireCSIDriver(claim string) func(int, *corev1.Node) {
	const driver = "csi.example.com"
	w.put(&storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: driver},
		Spec:       storagev1.CSIDriverSpec{PreventPodSchedulingIfMissing: new(true)},
	})
	w.put(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim}, Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: corev1.PersistentVolumeSource{
			CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: claim},
		}}})
	w.put(&corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   fixture.Namespace,
			Name:        claim,
			Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"},
		},
		Spec: corev1.PersistentVolumeClaimSpec{VolumeName: claim},
	})
	return func(_ int, node *corev1.Node) {
		w.put(&storagev1.CSINode{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name},
			Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver}}},
		})
	}
}

func TestGroupThatNeverHadANodeIsAssumedToGetEveryCSIDriver(t *testing.T) {
	cpu := cpuPool(0)
	scenario(t, func(w *world) {
		cpu.equip = w.requireCSIDriver("data")
		db := w.deploy("db", 1, "cpu=1", fixture.Mounting(corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"},
		}))
		w.run(3 * time.Minute)
		w.wantRunning(db, 1)
	}, cpu)
}

func TestDriversThatPublishInStagesCauseOneScaleUp(t *testing.T) {
	full := func(node string) published { return slices.Concat(fixture.DynamicMIG(node, 2), fixture.Channels(node)) }
	for name, first := range map[string]func(string) published{
		"an empty pool":           func(node string) published { return fixture.GPUs(node, 0) },
		"the second driver":       fixture.Channels,
		"slices without counters": func(node string) published { return fixture.DynamicMIG(node, 2)[:2] },
		"half of the GPUs":        func(node string) published { return fixture.DynamicMIG(node, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			gpu := draPool(1)
			gpu.devices = func(_ int, node string) published { return full(node) }
			scenario(t, func(w *world) {
				gpu.register = func(_ int, node *corev1.Node) { w.publish(node.Name, first(node.Name)) }
				train := w.claiming("train", 3, gpus(2))
				w.run(8 * time.Minute)
				w.wantHistory(gpu, 1, 3)
				w.wantRunning(train, 3)
			}, gpu)
		})
	}
}

func TestStartingNodeKeepsItsPodsAndGetsOnlyTheShortfall(t *testing.T) {
	gpu := draPool(1)
	scenario(t, func(w *world) {
		gpu.register = func(_ int, node *corev1.Node) { w.publish(node.Name, fixture.GPUs(node.Name, 4)) }
		train := w.claiming("train", 4, gpus(4))
		w.run(3 * time.Minute)
		w.wantRunning(train, 3)
		w.wantHistory(gpu, 1, 2)
		train.replicas++
		w.run(time.Minute)
		w.wantHistory(gpu, 1, 2, 3)
	}, gpu)
}

func TestStartingNodeLeavesRoomForDaemonSetsThatHaveNotArrived(t *testing.T) {
	cpu := cpuPool(0)
	cpu.lag = 10 * time.Minute
	cpu.register = func(_ int, n *corev1.Node) { n.Spec.Unschedulable = true }
	scenario(t, func(w *world) {
		w.daemonSet("agent", "cpu=4", nil)
		web := w.deploy("web", 3, "cpu=4")
		w.run(3 * time.Minute)
		web.replicas++
		w.run(time.Minute)
		w.wantHistory(cpu, 0, 1, 2)
	}, cpu)
}

func TestReadyNodeCannotTimeItsOrderOut(t *testing.T) {
	gpu := draPool(1)
	scenario(t, func(w *world) {
		w.options.GroupDefaults.ProvisionTime = 2 * time.Minute
		w.claiming("train", 2, gpus(8))
		w.run(8 * time.Minute)
		w.wantNoEvent("ScaleUpTimedOut")
		w.wantHistory(gpu, 1, 2)
	}, gpu)
}

func TestAgeCountsFromBecomingReady(t *testing.T) {
	gpu := draPool(1)
	scenario(t, func(w *world) {
		w.options.GroupDefaults.StartupTime = 6 * time.Minute
		gpu.register = func(_ int, node *corev1.Node) { node.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Hour)) }
		w.claiming("train", 2, gpus(8))
		w.run(8 * time.Minute)
		w.wantHistory(gpu, 1, 2)
		w.wantNoEvent("NodeDegraded")
	}, gpu)
}

// Nothing says that these nodes will get devices, until the first of them does.
func TestNodesAreJudgedAgainWhenASiblingShowsDevices(t *testing.T) {
	p := &pool{name: "gpu", max: 20, size: gpuNode}
	scenario(t, func(w *world) {
		w.resize(p, 3)
		w.run(2 * time.Minute)
		w.claiming("train", 3, gpus(8))
		w.run(time.Minute)
		w.publish("gpu-0", fixture.GPUs("gpu-0", 8))
		w.loop()
		w.wantMetric("waiting_nodes_count id-gpu devices", 2)
		w.run(2 * time.Minute)
		w.wantHistory(p, 0, 3)
	}, p)
}

func TestDriverRestartIsHarmless(t *testing.T) {
	gpu, cpu := draPool(6), cpuPool(0)
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.GroupDefaults.GPUUtilizationThreshold = 0.4
		w.claiming("train", 5, gpus(6))
		w.pinned("half", "gpu-5", "cpu=1").claim = new(gpus(4))
		w.run(time.Minute)
		for i := range 6 {
			w.publish(fmt.Sprint("gpu-", i))
			w.editNode(fmt.Sprint("gpu-", i), func(n *corev1.Node) {
				n.Labels["nvidia.com/gpu-driver-upgrade-state"] = "pod-restart-required"
			})
		}
		w.claiming("fits", 1, gpus(4))
		w.deploy("web", 1, "cpu=1", fixture.Selecting(poolLabel+"=cpu"))
		w.run(10 * time.Minute)
		w.wantHistory(gpu, 6)
		w.wantHistory(cpu, 0, 1)
		w.wantEvent("NodeDriverRestarting", "gpu-5", "4 devices of gpu.nvidia.com")
		w.wantMetric("nodes_count ready", 7)

		// The remembered devices have their real names, so those in use are not offered twice.
		w.claiming("more", 1, gpus(4))
		w.run(time.Minute)
		w.wantHistory(gpu, 6, 7)
	}, gpu, cpu)
}

func TestDriverThatStaysAwayLeavesDegradedNodesThatAreNotIdle(t *testing.T) {
	for name, withdraw := range map[string]func(*world){
		"DRA":    func(w *world) { w.publish("gpu-0") },
		"plugin": func(w *world) { w.editNode("gpu-0", func(n *corev1.Node) { offer(n, "nvidia.com/gpu=0") }) },
	} {
		t.Run(name, func(t *testing.T) {
			gpu := draPool(2)
			if name == "plugin" {
				gpu.devices = nil
				gpu.equip = plugin(eightGPUs)
			}
			scenario(t, func(w *world) {
				w.scaleDown()
				w.editNode("gpu-1", keep)
				if train := w.pinned("train", "gpu-0", "cpu=1"); name == "DRA" {
					train.claim = new(gpus(1))
				} else {
					train.requests = "nvidia.com/gpu=1"
				}
				w.loop()
				withdraw(w)
				w.run(time.Minute)
				w.wantMetric("degraded_nodes_count id-gpu", 0)
				w.run(18 * time.Minute)
				w.wantMetric("degraded_nodes_count id-gpu", 1)
				w.wantEvent("NodeDegraded", "gpu-0")
				w.wantMetric("cluster_safe_to_autoscale", 1)
				w.wantNodes("gpu-0 gpu-1")
			}, gpu)
		})
	}
}

func keep(node *corev1.Node) {
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, "cluster-autoscaler.kubernetes.io/scale-down-disabled", "true")
}

func TestNodeThatLosesADeviceIsUsedAsItIs(t *testing.T) {
	gpu := draPool(1)
	scenario(t, func(w *world) {
		w.loop()
		w.publish("gpu-0", fixture.GPUs("gpu-0", 7))
		w.claiming("train", 1, gpus(8))
		w.run(time.Minute)
		w.wantEvent("NodeDegraded", "1 devices of gpu.nvidia.com")
		w.wantHistory(gpu, 1, 2)
	}, gpu)
}

func TestNodesThatAreNotWholeAreNeitherRemovedNorMovedTo(t *testing.T) {
	gpu := draPool(1)
	gpu.lag = 10 * time.Minute
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.ScaleDown.RecheckTimeout = 0
		w.deploy("web", 1, "cpu=1")
		w.resize(gpu, 2)
		w.run(8 * time.Minute)
		w.wantNodes("gpu-0 gpu-1")
		if taints.Has(w.node("gpu-0"), taints.Soft) || taints.Has(w.node("gpu-1"), taints.Soft) {
			w.t.Error("a node was found unneeded")
		}
		w.run(6 * time.Minute)
		w.wantNodes("gpu-0")
	}, gpu)
}

func TestCloudsOwnTaintsAreNeverLearnt(t *testing.T) {
	cpu := cpuPool(2)
	cpu.register = func(_ int, n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{fixture.Taint("cloud/harmless"), fixture.Taint("status"), fixture.Taint("cloud/passing")}
	}
	scenario(t, func(w *world) {
		w.options.Taints.Status = []string{"status"}
		w.loop()
		if got := w.template(cpu).Node.Spec.Taints; len(got) > 0 {
			w.t.Errorf("the template has taints %v", got)
		}
		w.resize(cpu, 3)
		w.run(2 * time.Minute)
		w.wantEvent("NodeWaiting", "waits for the end of taint cloud/passing")
		w.editNode("cpu-2", func(n *corev1.Node) { n.Spec.Taints = n.Spec.Taints[:2] })
		w.loop()
		w.wantMetric("nodes_count ready", 3)
	}, cpu)
}

// hideInUse withdraws allocated network cards, as DraNet does.
func (w *world) hideInUse(node string, total int) {
	pool := fixture.NICs(node, total)
	for _, claim := range list(w, func(c *resourcev1.ResourceClaim) bool { return c.Status.Allocation != nil }) {
		for _, held := range claim.Status.Allocation.Devices.Results {
			pool[0].Spec.Devices = slices.DeleteFunc(pool[0].Spec.Devices, func(d resourcev1.Device) bool {
				return held.Pool == node && held.Device == d.Name
			})
		}
	}
	w.publish(node, pool)
}

func TestDevicesHiddenWhileInUseCountAsPresent(t *testing.T) {
	for _, inUse := range []int64{3, 4} {
		p := &pool{
			name:    "net",
			max:     20,
			nodes:   1,
			size:    cpuNode,
			lag:     2 * time.Minute,
			devices: func(_ int, node string) published { return fixture.NICs(node, 4) },
		}
		scenario(t, func(w *world) {
			w.claiming("first", 1, fixture.Want(fixture.DraNet, inUse, ""))
			w.settle()
			w.hideInUse("net-0", 4)
			second := w.claiming("second", 1, fixture.Want(fixture.DraNet, 4, ""))
			w.run(5 * time.Minute)
			w.wantHistory(p, 1, 2)
			w.wantRunning(second, 1)
			w.wantDevices(p, fixture.DraNet, 4)
			w.wantNoEvent("NodeDegraded")
		}, p)
	}
}

func TestDriverThatIsAwayAtAFailoverIsWaitedFor(t *testing.T) {
	for name, c := range map[string]struct {
		young, upgrade, plugin bool
	}{
		"a young node's restart":             {young: true},
		"a young node's plugin":              {young: true, plugin: true},
		"an old node's upgrade":              {upgrade: true},
		"an upgrade of an old node's plugin": {upgrade: true, plugin: true},
	} {
		t.Run(name, func(t *testing.T) {
			gpu := &pool{name: "gpu", max: 9, nodes: 1, size: gpuNode, declares: eightGPUs, devices: draGPUs(8)}
			if c.plugin {
				gpu.devices = nil
				gpu.equip = plugin(eightGPUs)
			}
			scenario(t, func(w *world) {
				work, away := w.claiming("work", 2, gpus(8)), "gpu-0"
				if c.plugin {
					work.claim = nil
					work.requests = eightGPUs
				}
				if c.young {
					away = "gpu-1"
				}
				w.run(3 * time.Minute)
				w.stop()
				w.removePod(w.podsOn(away)[0])
				w.publish(away)
				w.editNode(away, func(n *corev1.Node) {
					offer(n, "nvidia.com/gpu=0")
					if c.upgrade {
						n.Labels["nvidia.com/gpu-driver-upgrade-state"] = "pod-restart-required"
					}
				})
				w.run(time.Minute)
				w.wantHistory(gpu, 1, 2)
				// It is not waited for without end.
				w.ordersFail = true
				w.run(16 * time.Minute)
				w.wantHistory(gpu, 1, 2, 3)
			}, gpu)
		})
	}
}
