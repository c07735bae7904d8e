package core

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8stesting "k8s.io/client-go/testing"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

var errOutage = errors.New("outage")

func safeToEvict(value string) fixture.PodOption {
	return fixture.Annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", value)
}

// draining runs a test with a node to empty, cpu-0, and one that stays, cpu-1.
func draining(t *testing.T, test func(w *world, cpu *pool)) {
	t.Helper()
	cpu := cpuPool(2)
	cpu.byTaint = true
	scenario(t, func(w *world) {
		w.scaleDown()
		w.editNode("cpu-1", keep)
		test(w, cpu)
	}, cpu)
}

// untilTainted loops until the node's removal has begun, and lets no time pass afterwards.
func (w *world) untilTainted(name string) {
	w.t.Helper()
	for range 10 {
		if w.loop(); taints.Has(w.node(name), taints.Deletion) {
			return
		}
		time.Sleep(stepTime)
	}
	w.t.Fatalf("node %s was not tainted", name)
}

func (w *world) wantInService(name string) {
	w.t.Helper()
	if node := w.node(name); node == nil || taints.Has(node, taints.Deletion) || node.Spec.Unschedulable {
		w.t.Errorf("node %s is not in service: %+v", name, node)
	}
}

func (w *world) wantEvicted(want string) {
	w.t.Helper()
	defer w.lock()()
	var names []string
	for _, eviction := range w.evicted {
		names = append(names, eviction.Name)
	}
	if got := strings.Join(names, " "); got != want {
		w.t.Errorf("the evictions were %q, want %q", got, want)
	}
}

func TestDrainRules(t *testing.T) {
	type options = []fixture.PodOption
	emptyDir := fixture.Mounting(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	system := func(age time.Duration) fixture.PodOption {
		return func(p *corev1.Pod) {
			p.Namespace = metav1.NamespaceSystem
			p.CreationTimestamp = metav1.NewTime(time.Now().Add(-age))
		}
	}
	const stays, evicted, dropped = "stays", "evicted", "dropped"
	for name, c := range map[string]struct {
		pod     options
		budgets []int32
		drain   func(*config.Drain)
		want    string
	}{
		"finished": {
			pod:  options{safeToEvict("false"), func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }},
			want: dropped,
		},
		"expendable": {pod: options{safeToEvict("false"), fixture.Priority(-11)}, want: dropped},
		"CoreWeave's check of an idle node": {
			pod: options{fixture.OwnedBy("Job", "check"), fixture.Priority(-1), func(p *corev1.Pod) {
				p.Spec.PriorityClassName = "cw-hpc-verification"
			}},
			want: dropped,
		},
		"mirror": {
			pod:  options{fixture.OwnedBy("", ""), fixture.Annotated(corev1.MirrorPodAnnotationKey, "x")},
			want: dropped,
		},
		"no controller, though safe": {pod: options{fixture.OwnedBy("StatefulSet", "gone"), safeToEvict("true")}, want: stays},
		"few replicas":               {drain: func(d *config.Drain) { d.MinReplicas = 3 }, want: stays},
		"turned off": {
			pod:   options{fixture.OwnedBy("Job", "gone")},
			drain: func(d *config.Drain) { d.KeepCustomControllerPods = false },
			want:  evicted,
		},
		"a daemon, though unsafe": {
			pod:  options{fixture.Annotated("cluster-autoscaler.kubernetes.io/daemonset-pod", "true"), safeToEvict("false")},
			want: dropped,
		},
		"safe":                          {pod: options{fixture.OwnedBy("", ""), emptyDir, safeToEvict("true")}, want: evicted},
		"on completion":                 {pod: options{safeToEvict("on-completion")}, want: stays},
		"bare":                          {pod: options{fixture.OwnedBy("", "")}, want: stays},
		"a custom controller":           {pod: options{fixture.OwnedBy("PyTorchJob", "x")}, want: stays},
		"a young system pod":            {pod: options{system(time.Minute)}, want: stays},
		"an old system pod":             {pod: options{system(2 * time.Hour)}, want: evicted},
		"an old system pod, but unsafe": {pod: options{system(2 * time.Hour), safeToEvict("false")}, want: stays},
		"unsafe":                        {pod: options{safeToEvict("false")}, want: stays},
		"a host path": {
			pod:  options{fixture.Mounting(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{}})},
			want: stays,
		},
		"memory": {
			pod: options{
				fixture.Mounting(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}),
			},
			want: evicted,
		},
		"one of two volumes waived": {want: stays,
			pod: options{
				emptyDir,
				emptyDir,
				fixture.Annotated("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", "volume-0"),
			}},
		"both volumes waived": {want: evicted,
			pod: options{
				emptyDir,
				emptyDir,
				fixture.Annotated("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", "volume-0,volume-1"),
			}},
		"no budget left":    {budgets: []int32{0}, want: stays},
		"within budget":     {budgets: []int32{1}, want: evicted},
		"fits nowhere else": {pod: options{fixture.Selecting(corev1.LabelHostname + "=cpu-0")}, want: stays},
	} {
		t.Run(name, func(t *testing.T) {
			draining(t, func(w *world, _ *pool) {
				if c.drain != nil {
					c.drain(&w.options.Drain)
				}
				for _, allowed := range c.budgets {
					w.budget("work", allowed)
				}
				pod := fixture.Pod("work", "cpu=1", append(options{
					fixture.On("cpu-0"), fixture.OwnedBy("ReplicaSet", "work"), fixture.Labelled("app=work"),
				}, c.pod...)...)
				w.put(pod)
				w.put(&appsv1.ReplicaSet{
					ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "work"},
					Spec:       appsv1.ReplicaSetSpec{Replicas: new(int32(2))},
				})
				w.run(3 * time.Minute)
				got := dropped
				if w.node("cpu-0") != nil {
					got = stays
				} else if len(w.evicted) > 0 {
					got = evicted
				}
				if got != c.want {
					w.t.Errorf("the pod %s, want %s", got, c.want)
				}
				w.wantNoEvent("ScaleDownFailed")
			})
		})
	}
}

func TestLongTerminatingPodKeepsNoNode(t *testing.T) {
	draining(t, func(w *world, cpu *pool) {
		w.loop()
		w.put(fixture.Pod("stuck", "cpu=16", fixture.On("cpu-0"), func(p *corev1.Pod) {
			p.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(-time.Hour)))
			p.Finalizers = []string{"stuck"}
		}))
		w.run(2 * time.Minute)
		w.wantHistory(cpu, 2, 1)
	})
}

func TestEmptyNodesGoTogetherDownToTheMinimum(t *testing.T) {
	cpu := cpuPool(9)
	cpu.min = 3
	cpu.byTaint = true
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.ScaleDown.MaxParallelism = 4
		w.run(time.Minute)
		if node := w.node("cpu-0"); !taints.Has(node, taints.Soft) || taints.Has(node, taints.Deletion) {
			w.t.Errorf("before its time the node has taints %v", node.Spec.Taints)
		}
		w.wantStatus("status: CandidatesPresent", "candidates: 9")
		w.run(3 * time.Minute)
		w.wantHistory(cpu, 9, 5, 3)
		w.wantEvent("ScaleDownEmpty", `Scale-down: removing empty node "cpu-0"`)
		w.wantMetric("scaled_down_nodes_total    empty", 6)
		if taints.Has(w.node("cpu-8"), taints.Soft) {
			w.t.Error("a node that is needed kept its soft taint")
		}
	}, cpu)
}

func TestMovesAccumulate(t *testing.T) {
	cpu := cpuPool(4)
	scenario(t, func(w *world) {
		w.scaleDown()
		for i := range 4 {
			w.pinned(fmt.Sprint("web", i), fmt.Sprint("cpu-", i), "cpu=6")
		}
		w.run(10 * time.Minute)
		w.wantHistory(cpu, 4, 3, 2)
		for _, web := range w.apps {
			w.wantRunning(web, 1)
		}
		w.wantEvent("ScaleDown", "Scale-down: removing node cpu-0, utilization: {0.375 0 0 0 cpu 0.375}, pods to reschedule: web0-0")
	}, cpu)
}

func TestBudgetIsSharedBetweenCandidates(t *testing.T) {
	scenario(t, func(w *world) {
		w.scaleDown()
		w.editNode("cpu-2", keep)
		w.budget("web", 1)
		w.deploy("web", 2, "cpu=1")
		w.startOn["web-1"] = "cpu-1"
		w.loop()
		w.wantMetric("unneeded_nodes_count", 1)
		w.wantMetric("unremovable_nodes_count 15", 1)
	}, cpuPool(3))
}

func TestWhatKeepsAnIdleNode(t *testing.T) {
	unready := func(w *world) { w.editNode("cpu-0", notReady) }
	for name, c := range map[string]struct {
		arrange func(*world)
		// after is when the node goes, or 0 for never.
		after time.Duration
	}{
		"the unneeded time":      {func(w *world) { w.options.GroupDefaults.UnneededTime = 5 * time.Minute }, 5 * time.Minute},
		"the unready time":       {func(w *world) { unready(w); w.options.GroupDefaults.UnreadyTime = 4 * time.Minute }, 4 * time.Minute},
		"unready removal is off": {func(w *world) { unready(w); w.options.ScaleDown.UnreadyEnabled = false }, 0},
		"above the threshold":    {func(w *world) { w.pinned("web", "cpu-0", "memory=33Gi") }, 0},
		"at the threshold":       {func(w *world) { w.pinned("web", "cpu-0", "memory=32Gi") }, time.Minute},
		"DaemonSets count":       {func(w *world) { w.daemonSet("agent", "cpu=9", nil) }, 0},
		"unless they are ignored": {func(w *world) {
			w.daemonSet("agent", "cpu=9", nil)
			w.options.GroupDefaults.IgnoreDaemonSets = true
		}, time.Minute},
		"a minimum of cores": {func(w *world) { w.options.Limits.Cores.Min = 17 }, 0},
		"only a cordoned destination": {func(w *world) {
			w.pinned("web", "cpu-0", "cpu=1", fixture.Tolerating(""))
			w.editNode("cpu-1", func(n *corev1.Node) { n.Spec.Unschedulable = true })
		}, 0},
		"a pending pod that fits it": {func(w *world) {
			w.pinned("full", "cpu-1", "cpu=16")
			w.deploy("late", 1, "cpu=12", func(p *corev1.Pod) { p.Spec.SchedulerName = "slow" })
			w.options.Pods.BypassedSchedulers = []string{"slow"}
		}, 0},
		"a scale-up elsewhere, with the flag given": {func(w *world) {
			w.addPool(&pool{name: "big", max: 1, size: gpuNode})
			w.deploy("large", 1, "cpu=60")
			w.options.ScaleDown.DelayAfterAdd = 6 * time.Minute
			w.options.ScaleDown.GrowthHoldsAllGroups = true
		}, 6 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			draining(t, func(w *world, cpu *pool) {
				c.arrange(w)
				if c.after == 0 {
					w.run(30 * time.Minute)
					w.wantHistory(cpu, 2)
					return
				}
				w.run(c.after)
				w.wantHistory(cpu, 2)
				w.run(2 * time.Minute)
				w.wantHistory(cpu, 2, 1)
			})
		})
	}
}

func TestGrowthHoldsOnlyItsOwnGroupsEmptyNodes(t *testing.T) {
	for holdsAll, left := range map[bool]string{false: "big-0 big-1 cpu-0 cpu-1", true: "big-0 big-1 cpu-0 cpu-1 cpu-2"} {
		scenario(t, func(w *world) {
			w.scaleDown()
			w.options.ScaleDown.DelayAfterAdd = 10 * time.Minute
			w.options.ScaleDown.GrowthHoldsAllGroups = holdsAll
			w.pinned("busy", "cpu-0", "cpu=12")
			w.pinned("small", "cpu-1", "cpu=1")
			large := w.deploy("large", 2, "cpu=60")
			w.run(2 * stepTime)
			large.replicas = 1
			w.run(8 * time.Minute)
			w.wantNodes(left)
			w.wantAnswer("node big-1", "when the cluster's cool-down ends")
			w.run(4 * time.Minute)
			w.wantNodes("big-0 cpu-0")
		}, cpuPool(3), &pool{name: "big", max: 2, nodes: 1, size: gpuNode})
	}
}

func (w *world) preferOnly(group string) {
	w.options.ScaleUp.Expanders = []string{"priority"}
	w.put(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: w.options.Namespace, Name: "cluster-autoscaler-priority-expander"},
		Data:       map[string]string{"priorities": "{10: [.*], 50: [" + group + "]}"},
	})
}

func TestEmptyPreferredNodeDoesNotWaitForManyDrains(t *testing.T) {
	cpu := &pool{name: "cpu", max: 20, nodes: 20, size: cpuNode, labels: "kind=cpu"}
	gpu := &pool{name: "gpu", max: 1, nodes: 1, size: gpuNode}
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.ScaleDown.MaxParallelism = 2
		w.preferOnly("gpu")
		for i := range cpu.nodes {
			w.pinned(fmt.Sprint("web", i), fmt.Sprint("cpu-", i), "cpu=1", fixture.Selecting("kind=cpu"))
		}
		w.run(2 * time.Minute)
		w.wantHistory(gpu, 1, 0)
	}, cpu, gpu)
}

func TestLeastPreferredGroupShrinksFirst(t *testing.T) {
	for name, c := range map[string]struct{ preferred, reservedHas, left string }{
		"both have a pod":             {"reserved", "cpu=1", "reserved-0"},
		"the preferred node is empty": {"reserved", "", "reserved-0"},
		"the other way round":         {"ondemand", "cpu=7", "ondemand-0"},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(w *world) {
				w.scaleDown()
				w.preferOnly(c.preferred)
				w.pinned("web", "ondemand-0", "cpu=4")
				if c.reservedHas != "" {
					w.pinned("api", "reserved-0", c.reservedHas)
				}
				w.run(5 * time.Minute)
				w.wantNodes(c.left)
			}, &pool{name: "ondemand", max: 3, nodes: 1, size: cpuNode}, &pool{name: "reserved", max: 3, nodes: 1, size: cpuNode})
		})
	}
}

func TestTimerIsLostWhenTheNodeIsNeeded(t *testing.T) {
	draining(t, func(w *world, cpu *pool) {
		w.options.GroupDefaults.UnneededTime = 5 * time.Minute
		w.run(4 * time.Minute)
		burst := w.pinned("burst", "cpu-0", "cpu=16")
		w.run(stepTime)
		burst.replicas = 0
		w.run(4 * time.Minute)
		w.wantHistory(cpu, 2)
	})
}

func TestIdleTimersSurviveAShortRestartOnly(t *testing.T) {
	for name, c := range map[string]struct {
		outage, ttl time.Duration
		resumes     bool
	}{
		"a rolling update": {time.Minute, 0, true},
		"a long outage":    {11 * time.Minute, 0, false},
		"within the TTL":   {11 * time.Minute, time.Hour, true},
	} {
		t.Run(name, func(t *testing.T) {
			draining(t, func(w *world, cpu *pool) {
				w.options.GroupDefaults.UnneededTime = 10 * time.Minute
				w.options.ScaleDown.SoftTaintTTL = c.ttl
				w.run(8 * time.Minute)
				w.stop()
				time.Sleep(c.outage)
				w.run(3 * time.Minute)
				if resumed := cpu.target == 1; resumed != c.resumes {
					w.t.Errorf("the timer resumed: %v, want %v", resumed, c.resumes)
				}
			})
		})
	}
}

func TestDaemonSetPodsLeaveAfterTheOthersHaveStopped(t *testing.T) {
	draining(t, func(w *world, cpu *pool) {
		w.stopTime = time.Minute
		w.options.Removal.MaxGraceSeconds = 100
		w.daemonSet("driver", "cpu=1", nil)
		w.daemonSet("exempt", "cpu=1", nil, fixture.Annotated("cluster-autoscaler.kubernetes.io/enable-ds-eviction", "false"))
		w.pinned("train", "cpu-0", "cpu=1", func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(3600)) })
		w.untilTainted("cpu-0")
		w.run(40 * time.Second)
		w.wantEvicted("train-0")
		w.wantHistory(cpu, 2)
		w.run(time.Minute)
		w.wantEvicted("train-0 driver-cpu-0")
		w.run(time.Minute)
		w.wantHistory(cpu, 2, 1)
		if grace := *w.evicted[0].DeleteOptions.GracePeriodSeconds; grace != 100 {
			w.t.Errorf("the grace period was %d, want 100", grace)
		}
	})
}

func TestPodThatLandsOnATaintedNodeSavesIt(t *testing.T) {
	for name, c := range map[string]struct {
		drained bool
		landsAt time.Duration
		pod     fixture.PodOption
	}{
		"any pod, on an empty node":       {false, time.Second, safeToEvict("true")},
		"a protected pod, before a drain": {true, time.Second, safeToEvict("false")},
		"a protected pod, during a drain": {true, 10 * time.Second, safeToEvict("false")},
	} {
		t.Run(name, func(t *testing.T) {
			draining(t, func(w *world, cpu *pool) {
				if c.drained {
					w.pinned("web", "cpu-0", "cpu=1")
				}
				w.untilTainted("cpu-0")
				time.Sleep(c.landsAt)
				w.put(fixture.Pod("late", "cpu=9", fixture.On("cpu-0"), c.pod))
				w.run(time.Minute)
				w.wantHistory(cpu, 2)
				w.wantInService("cpu-0")
				w.wantEvent("ScaleDownFailed", "default/late")
			})
		})
	}
}

func TestFailedRemovalIsRolledBack(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*world, *pool)
		takes time.Duration
	}{
		"evicting pod default/web-0": {func(w *world, _ *pool) { w.refuseEvictions = true }, 140 * time.Second},
		"waiting for pod default/web-0": {func(w *world, _ *pool) {
			w.stopTime = time.Hour
			w.options.Removal.MaxGraceSeconds = 30
		}, 31 * time.Minute},
		"deleting at the provider: outage": {func(_ *world, p *pool) { p.deleteErr = errOutage }, 160 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			draining(t, func(w *world, cpu *pool) {
				c.fault(w, cpu)
				w.pinned("web", "cpu-0", "cpu=1")
				w.untilTainted("cpu-0")
				for end := time.Now().Add(c.takes); time.Now().Before(end); {
					w.run(stepTime)
				}
				w.wantEvent("ScaleDownFailed", name)
				w.wantHistory(cpu, 2)
				w.wantInService("cpu-0")
			})
		})
	}
}

func TestSomeoneElsesCordonStays(t *testing.T) {
	for name, interrupt := range map[string]func(*world){
		"on shutdown": (*world).stop,
		"after a crash": func(w *world) {
			w.apiErr = failing("update", "nodes")
			w.stop()
			w.apiErr = nil
			w.options.ScaleDown.Enabled = false
			w.loop()
			w.wantEvent("ClusterAutoscalerCleanup", "cpu-0")
		},
	} {
		for _, cordoned := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " cordoned ", cordoned), func(t *testing.T) {
				draining(t, func(w *world, _ *pool) {
					w.editNode("cpu-0", func(n *corev1.Node) { n.Spec.Unschedulable = cordoned })
					before := w.node("cpu-0")
					w.untilTainted("cpu-0")
					interrupt(w)
					if after := w.node("cpu-0"); after.Spec.Unschedulable != cordoned || len(after.Spec.Taints)+len(after.Annotations) > 0 {
						w.t.Errorf("the node was not restored:\n%s", cmp.Diff(before, after))
					}
				})
			})
		}
	}
}

func TestRestoredNodeIsNotBoughtAgain(t *testing.T) {
	cpu := cpuPool(1)
	scenario(t, func(w *world) {
		w.editNode("cpu-0", func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{taints.New(taints.Deletion, time.Now().Add(-time.Hour))}
			n.Spec.Unschedulable = true
		})
		web := w.deploy("web", 1, "cpu=16")
		w.settle()
		time.Sleep(time.Minute)
		w.run(time.Minute)
		w.wantHistory(cpu, 1)
		w.wantRunning(web, 1)
	}, cpu)
}

func TestAlsoCoversAGroupThatIsListedLater(t *testing.T) {
	cpu := cpuPool(1)
	scenario(t, func(w *world) {
		w.editNode("cpu-0", func(n *corev1.Node) {
			taints.AddDeletion(n, "kube-system/cluster-autoscaler", true, time.Now().Add(-time.Minute))
		})
		w.pools = nil
		w.loop()
		w.pools = []*pool{cpu}
		w.loop()
		w.wantInService("cpu-0")
	}, cpu)
}

func TestRemovalWhoseTargetIsAlreadyLoweredIsNotUndone(t *testing.T) {
	for name, lose := range map[string]func(*world, *pool){
		"a lost reply": func(_ *world, p *pool) {
			p.deleteErr = cloudprovider.ErrUnknownOutcome
			p.lostReply = true
		},
		"a restart": func(w *world, p *pool) { time.Sleep(stepTime); w.stop(); clear(p.leaving) },
	} {
		t.Run(name, func(t *testing.T) {
			draining(t, func(w *world, cpu *pool) {
				cpu.keepsNodes = true
				w.untilTainted("cpu-0")
				lose(w, cpu)
				w.run(5 * time.Minute)
				cpu.keepsNodes = false
				w.run(time.Minute)
				w.wantHistory(cpu, 2, 1)
				w.wantNodes("cpu-1")
			})
		})
	}
}

func TestNodeThatTheCloudKeepsReturnsToService(t *testing.T) {
	draining(t, func(w *world, cpu *pool) {
		cpu.keepsNodes = true
		cpu.soldOut = true
		w.untilTainted("cpu-0")
		w.run(time.Minute)
		w.editNode("cpu-0", keep)
		w.resize(cpu, 2)
		clear(cpu.leaving)
		w.run(16 * time.Minute)
		w.wantInService("cpu-0")
	})
}

// The cloud takes any tainted node, so the fake fails the test if the target drops while one is still draining.
func TestTaintSignalledGroupLowersItsTargetOnlyWhenAllDrainsHaveEnded(t *testing.T) {
	cpu := cpuPool(4)
	cpu.byTaint = true
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.ScaleDown.MaxDrainParallelism = 5
		w.editNode("cpu-3", keep)
		w.pinned("slow", "cpu-0", "cpu=1")
		w.pinned("quick", "cpu-1", "cpu=1")
		w.startOn["slow-1"] = "cpu-3"
		w.startOn["quick-1"] = "cpu-3"
		stubborn := time.Now().Add(3 * time.Minute)
		w.apiErr = func(action k8stesting.Action) error {
			if create, ok := action.(k8stesting.CreateAction); ok && create.GetObject().(metav1.Object).GetName() == "slow-0" &&
				time.Now().Before(stubborn) {
				return errOutage
			}
			return nil
		}
		w.run(5 * time.Minute)
		if diff := cmp.Diff([][]string{{"cpu-2"}, {"cpu-0", "cpu-1"}}, cpu.deletes); diff != "" {
			w.t.Errorf("deletions (-want +got):\n%s", diff)
		}
	}, cpu)
}

func TestNodeThatCannotBeTaintedHoldsNoOtherBack(t *testing.T) {
	scenario(t, func(w *world) {
		w.scaleDown()
		w.loopsFail = true
		w.apiErr = func(action k8stesting.Action) error {
			if update, ok := action.(k8stesting.UpdateAction); ok && update.GetObject().(metav1.Object).GetName() == "cpu-0" {
				return errOutage
			}
			return nil
		}
		w.run(2 * time.Minute)
		w.wantNodes("cpu-0")
		w.wantEvent("ScaleDownFailed", "tainting node cpu-0")
		w.wantMetric("scale_down_in_cooldown", 1)
	}, cpuPool(3))
}

func TestDelayAnnotationHoldsTheDeletion(t *testing.T) {
	const key = "delay-deletion.cluster-autoscaler.kubernetes.io/logs"
	for _, lifted := range []bool{true, false} {
		draining(t, func(w *world, cpu *pool) {
			w.editNode("cpu-0", func(n *corev1.Node) { n.Annotations = map[string]string{key: "x"} })
			w.untilTainted("cpu-0")
			w.run(time.Minute)
			w.wantHistory(cpu, 2)
			if lifted {
				w.editNode("cpu-0", func(n *corev1.Node) { delete(n.Annotations, key) })
			} else {
				w.run(time.Minute)
			}
			w.run(stepTime)
			w.wantHistory(cpu, 2, 1)
		})
	}
}

func TestPodsBeingDrainedKeepTheirPlaceElsewhere(t *testing.T) {
	draining(t, func(w *world, cpu *pool) {
		w.refuseEvictions = true
		w.pinned("web", "cpu-0", "cpu=8")
		w.untilTainted("cpu-0")
		w.deploy("squatter", 1, "cpu=16")
		w.run(stepTime)
		w.wantHistory(cpu, 2, 3)
	})
}

func TestNothingIsRemovedOnAPartialView(t *testing.T) {
	for cause, blind := range map[string]func(*world){
		"list poddisruptionbudgets.policy": func(w *world) { w.denied = append(w.denied, "poddisruptionbudgets") },
		"refreshing provider fake: outage": func(w *world) { w.refreshErr = errOutage },
	} {
		t.Run(cause, func(t *testing.T) {
			draining(t, func(w *world, cpu *pool) {
				w.loopsFail = true
				w.options.GroupDefaults.UnneededTime = 3 * time.Minute
				w.loop()
				denied := slices.Clone(w.denied)
				blind(w)
				w.run(5 * time.Minute)
				if w.loopErr == nil || !strings.Contains(w.loopErr.Error(), cause) {
					w.t.Errorf("the loop's error is %v", w.loopErr)
				}
				w.denied = denied
				w.refreshErr = nil
				w.run(2 * time.Minute)
				w.wantHistory(cpu, 2) // the timer has started over
			})
		})
	}
}

func TestPodThatStopsARemovalCausesNoOrder(t *testing.T) {
	cpu := cpuPool(1)
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.Removal.DelayAfterTaint = time.Minute
		for !taints.Has(w.node("cpu-0"), taints.Deletion) {
			w.run(stepTime)
		}
		w.put(fixture.Pod("late", "cpu=1", fixture.On("cpu-0"), safeToEvict("false")))
		w.run(2 * time.Minute)
		w.wantHistory(cpu, 1)
	}, cpu)
}
