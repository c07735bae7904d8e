package core

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/requests"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

func namedPool(name string, nodes, most int, labels string) *pool {
	return &pool{name: name, nodes: nodes, max: most, size: cpuNode, labels: labels}
}

// slowScaleDown turns scale-down on with waits that only a release cuts short.
func (w *world) slowScaleDown() {
	w.options.ScaleDown.Enabled = true
	w.options.GroupDefaults.UnneededTime = 5 * time.Hour
}

func (w *world) wantTarget(p *pool, want int) {
	w.t.Helper()
	defer w.lock()()
	if p.target != want {
		w.t.Errorf("pool %s: targets were %v, want them to end at %d", p.name, p.history, want)
	}
}

func TestGangOfAnySourceGetsAllItsNodesOrNone(t *testing.T) {
	withObject := func(group, spec string) func(*world) fixture.PodOption {
		return func(w *world) fixture.PodOption {
			w.podGroup(group, "train", "%s", spec)
			return inPodGroup(group, "train")
		}
	}
	without := func(options ...fixture.PodOption) func(*world) fixture.PodOption {
		return func(*world) fixture.PodOption {
			return func(pod *corev1.Pod) {
				for _, option := range options {
					option(pod)
				}
			}
		}
	}
	for source, link := range map[string]func(*world) fixture.PodOption{
		"PodGroup":              withObject(nativeAPI, "schedulingPolicy: {gang: {minCount: 8}}"),
		"coscheduling PodGroup": withObject(coschedulingAPI, "minMember: 8"),
		"Volcano PodGroup":      withObject(volcanoAPI, "{minMember: 1, subGroupPolicy: [{subGroupSize: 4, minSubGroups: 2}]}"),
		"KAI PodGroup":          withObject(kaiAPI, "minMember: 8"),
		"YuniKorn application": without(annotated("yunikorn.apache.org/app-id", "train", "yunikorn.apache.org/task-group-name", "a",
			"yunikorn.apache.org/task-groups", `[{"minMember": 8}]`, "internal.yunikorn.apache.org/placeholder", "true")),
		"Kueue pod group": without(annotated("kueue.x-k8s.io/pod-group-name", "train", "kueue.x-k8s.io/pod-group-total-count", "8")),
		"LeaderWorkerSet group": without(fixture.Labelled("leaderworkerset.sigs.k8s.io/group-key=train"),
			annotated("leaderworkerset.sigs.k8s.io/size", "8")),
	} {
		t.Run(source, func(t *testing.T) {
			cpu := namedPool("cpu", 0, 5, "")
			scenario(t, func(w *world) {
				w.loop() // the kind comes after the start
				train := w.deploy("train", 8, "cpu=12", link(w), w.scheduledAs("train", gangRule{minimum: 8}))
				w.run(time.Minute)
				w.wantHistory(cpu, 0)
				const refusal = "Gang default/train needs 8 nodes of cpu, which may add 5"
				if events := w.matching("GangRefused", refusal); len(events) != 1 {
					t.Errorf("the refusals were %q", w.matching("GangRefused"))
				}
				w.wantEvent("NotTriggerScaleUp", "train-7", refusal)
				w.wantAnswer("gang train", "Source: "+source, "Minimum: 8", refusal)
				w.wantAnswer("pod train-0", refusal)
				w.wantAnswer("status", "Gangs that wait", refusal)
				w.wantMetric("gangs_count Refused", 1)

				cpu.max = 10
				w.run(3 * time.Minute)
				w.wantHistory(cpu, 0, 8)
				w.wantRunning(train, 8)
				w.wantEvent("TriggeredScaleUp", "train-7")
				w.wantMetric("gangs_count Refused", 0)
			}, cpu)
		})
	}
}

func TestMembersThatWouldFitStillNeedTheirRoom(t *testing.T) {
	for name, hide := range map[string]func(*world){
		"with the PodGroup": func(*world) {},
		"without the right": func(w *world) { w.denied = append(w.denied, "podgroups") },
		"with a bad one":    func(w *world) { w.podGroup(volcanoAPI, "train", "minMember: four") },
	} {
		t.Run(name, func(t *testing.T) {
			cpu := cpuPool(2)
			scenario(t, func(w *world) {
				train := w.gang("train", 4)
				hide(w)
				w.run(3 * time.Minute)
				w.wantHistory(cpu, 2, 4)
				w.wantRunning(train, 4)
			}, cpu)
		})
	}
}

func TestNothingIsBoughtForAGangThatNodesWouldNotHelp(t *testing.T) {
	cpu := cpuPool(0)
	scenario(t, func(w *world) {
		few := w.gang("few", 3)
		few.replicas = 2
		w.rackGang("quota", 2)
		refused := w.podGroup(kaiAPI, "quota", "minMember: 2")
		refused.set(refused.get(), "status", "schedulingConditions: [{reasons: [{reason: OverLimit}]}]")
		empty := w.podGroup(volcanoAPI, "empty", "minMember: 2")
		empty.set(empty.get(), "status", "phase: Pending")
		w.run(time.Minute)
		w.wantHistory(cpu, 0)
		w.wantEvent("GangIncomplete", "few", "lacks 1 of its 3 members")
		w.wantEvent("GangBlocked", "quota", "OverLimit")
		w.wantEvent("GangBlocked", "empty", "overcommit")
		few.replicas = 3
		w.run(time.Minute)
		w.wantHistory(cpu, 0, 3)
	}, cpu)
}

func TestLeaderThatComesFirstIsBoughtForAlone(t *testing.T) {
	cpu := cpuPool(0)
	scenario(t, func(w *world) {
		w.deploy("leader", 1, "cpu=12", annotated("leaderworkerset.sigs.k8s.io/size", "4"),
			fixture.Labelled("leaderworkerset.sigs.k8s.io/group-key=a leaderworkerset.sigs.k8s.io/worker-index=0"))
		w.run(time.Minute)
		w.wantHistory(cpu, 0, 1)
	}, cpu)
}

func TestMembersBeyondTheMinimumAreOrdinaryOnceEachRoleHasRoom(t *testing.T) {
	for most, want := range map[int][]int{2: {0}, 4: {0, 4}, 9: {0, 6}} {
		cpu := namedPool("cpu", 0, most, "")
		scenario(t, func(w *world) {
			w.podGroup(volcanoAPI, "train", "{minMember: 3, minTaskMember: {worker: 2, zmaster: 1}}")
			options := []fixture.PodOption{inPodGroup(volcanoAPI, "train"), w.scheduledAs("train", gangRule{minimum: 3})}
			w.deploy("worker", 5, "cpu=12", append(options, annotated("volcano.sh/task-spec", "worker"))...)
			w.deploy("zmaster", 1, "cpu=12", append(options, annotated("volcano.sh/task-spec", "zmaster"))...)
			w.run(time.Minute)
			w.wantHistory(cpu, want...)
			if most > 2 {
				w.wantEvent("TriggeredScaleUp", "zmaster-0")
			}
		}, cpu)
	}
}

func TestGangsAreServedByPriorityAndARefusedOneTakesNoRoom(t *testing.T) {
	cpu := namedPool("cpu", 2, 5, "")
	scenario(t, func(w *world) {
		w.gang("huge", 9, fixture.Priority(9))
		w.gang("a-low", 4)
		w.settle()
		time.Sleep(time.Minute)
		w.gang("b-high", 3, fixture.Priority(5))
		w.settle()
		time.Sleep(stepTime)
		w.loop()
		w.wantHistory(cpu, 2, 3)
		w.wantAnswer("gang b-high", "State: Provisioning", "Held nodes", "cpu-1")
		w.wantAnswer("gang a-low", "needs 4 nodes of cpu, which may add 2")
	}, cpu)
	cpu = namedPool("cpu", 2, 5, "")
	scenario(t, func(w *world) {
		w.scaleDown()
		w.gang("huge", 9)
		w.run(5 * time.Minute)
		w.wantTarget(cpu, 0)
	}, cpu)
}

func TestGangStaysInOneZoneIfItCan(t *testing.T) {
	for size, want := range map[int][]int{4: {0, 4}, 8: {4, 4}} {
		a, b := namedPool("a", 0, 5, corev1.LabelTopologyZone+"=a"), namedPool("b", 0, 5, corev1.LabelTopologyZone+"=b")
		scenario(t, func(w *world) {
			w.options.ScaleUp.Balancing.Enabled = true
			w.options.ScaleUp.Balancing.IgnoredLabels = []string{poolLabel}
			w.gang("train", size)
			w.run(time.Minute)
			if got := []int{min(a.target, b.target), max(a.target, b.target)}; !slices.Equal(got, want) {
				t.Errorf("a gang of %d got %v, want %v", size, got, want)
			}
		}, a, b)
	}
}

func TestGangCompletesTheRackThatNeedsTheFewestNodes(t *testing.T) {
	a, b, plain := namedPool("a", 1, 9, rackLabel+"=a"), namedPool("b", 3, 9, rackLabel+"=b"), namedPool("plain", 4, 9, "")
	scenario(t, func(w *world) {
		w.ordersFail = true // a member is replaced
		train := w.rackGang("train", 4)
		w.run(3 * time.Minute)
		w.wantHistory(b, 3, 4)
		w.wantRunning(train, 4)

		// The free nodes elsewhere are no use to a member that has lost its node.
		w.resize(b, 3)
		w.run(3 * time.Minute)
		w.wantHistory(b, 3, 4, 3, 4)
		w.wantHistory(a, 1)
		w.wantHistory(plain, 4)
		w.wantRunning(train, 4)
	}, a, b, plain)
}

func TestSubgroupsEachGetARack(t *testing.T) {
	a, b := namedPool("a", 1, 3, rackLabel+"=a"), namedPool("b", 1, 3, rackLabel+"=b")
	scenario(t, func(w *world) {
		w.podGroup(kaiAPI, "serve", `subGroups: [{name: p, minMember: 2, topologyConstraint: {requiredTopologyLevel: %[1]s}},
  {name: q, minMember: 3, topologyConstraint: {requiredTopologyLevel: %[1]s}}, {name: loop, parent: loop}]`, rackLabel)
		for name, size := range map[string]int{"p": 2, "q": 3} {
			w.deploy(name, size, "cpu=12", inPodGroup(kaiAPI, "serve"), fixture.Labelled("kai.scheduler/subgroup-name="+name),
				w.scheduledAs("serve", gangRule{minimum: 5}))
		}
		w.run(time.Minute)
		if a.target*b.target != 6 {
			t.Errorf("the racks got %v and %v", a.history, b.history)
		}
	}, a, b)
}

func TestGangOrdersOnceFromAGroupWhoseRackIsUnknown(t *testing.T) {
	for racks, running := range map[int]int{1: 4, 2: 0} {
		cpu := cpuPool(0)
		cpu.register = func(i int, node *corev1.Node) { node.Labels[rackLabel] = fmt.Sprint("r", i%racks) }
		scenario(t, func(w *world) {
			w.slowScaleDown()
			train := w.rackGang("train", 4)
			w.run(5 * time.Minute)
			w.wantRunning(train, running)
			w.wantTarget(cpu, running)
			if slices.Max(cpu.history) != 4 {
				t.Errorf("the targets were %v", cpu.history)
			}
			if running == 0 {
				w.wantEvent("GangReleased", "several topology domains")
			}
		}, cpu)
	}
}

func TestGangWaitsForARackLabelThatComesLate(t *testing.T) {
	cpu := cpuPool(2)
	cpu.lag = 3 * time.Minute
	cpu.equip = func(_ int, node *corev1.Node) { node.Labels[rackLabel] = "a" }
	scenario(t, func(w *world) {
		train := w.rackGang("train", 4)
		w.run(6 * time.Minute)
		w.wantHistory(cpu, 2, 4)
		w.wantRunning(train, 4)
	}, cpu)
}

// A new leader takes over every few minutes.
func TestPartOfAGangIsReleasedAndItsGroupBackedOff(t *testing.T) {
	cpu := cpuPool(0)
	cpu.stock = 6
	cpu.failure = &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: "soldOut"}
	scenario(t, func(w *world) {
		w.slowScaleDown()
		w.ordersFail = true
		w.options.Health.Backoff.Initial = 4 * time.Minute
		w.gang("train", 8)
		var orders []time.Time
		for i, seen := 0, 0; i < 60; i++ {
			w.run(stepTime)
			if count := len(w.matching("TriggeredScaleUp", "train-0")); count > seen {
				seen = count
				orders = append(orders, time.Now().Truncate(stepTime))
			}
			if i == 9 || i == 30 {
				w.wantTarget(cpu, 0)
				w.stop()
			}
		}
		w.wantEvent("GangReleased", "of 8 pods", "soldOut", "tried again from")
		if len(orders) != 3 || orders[2].Sub(orders[1])-orders[1].Sub(orders[0]) != 4*time.Minute {
			t.Errorf("the orders were at %v, want three with a wait that doubles", orders)
		}
	}, cpu)
}

func TestBalancedGroupMakesUpForMachinesThatNeverCome(t *testing.T) {
	a, b := namedPool("a", 0, 9, ""), namedPool("b", 0, 0, "")
	a.stock = 3
	scenario(t, func(w *world) {
		w.slowScaleDown()
		w.ordersFail = true
		w.options.ScaleUp.Balancing.Enabled = true
		w.options.ScaleUp.Balancing.IgnoredLabels = []string{poolLabel}
		train := w.gang("train", 4)
		w.run(time.Minute)
		b.max = 9
		w.run(20 * time.Minute)
		w.wantHistory(a, 0, 4, 3)
		w.wantHistory(b, 0, 1)
		w.wantRunning(train, 4)
	}, a, b)
}

func TestGangHoldsScarceNodesForAsLongAsTheFlagSays(t *testing.T) {
	gpu := &pool{name: "gpu", max: 9, size: gpuNode + " " + eightGPUs, stock: 3}
	scenario(t, func(w *world) {
		w.scaleDown()
		w.ordersFail = true
		w.options.ScaleUp.GangHoldTime = time.Hour
		w.gang("train", 4).requests = eightGPUs
		w.run(55 * time.Minute)
		w.wantNodes("gpu-0 gpu-1 gpu-2")
		w.wantAnswer("node gpu-0", "holds room for gang default/train")
		w.wantMetric("gang_held_idle_gpus_count", 24)
		w.run(8 * time.Minute)
		w.wantTarget(gpu, 0)
	}, gpu)
}

func TestGangThatItsSchedulerNeverBindsIsReleased(t *testing.T) {
	cpu, other := cpuPool(0), namedPool("other", 0, 0, "")
	scenario(t, func(w *world) {
		w.slowScaleDown()
		w.gang("train", 3)
		w.scheduledAs("train", gangRule{minimum: 3, overQuota: true})
		w.run(29 * time.Minute)
		w.wantHistory(cpu, 0, 3)
		other.max = 9
		w.stop()
		w.run(5 * time.Minute)
		w.wantTarget(cpu, 0)
		w.wantHistory(other, 0)
		w.wantEvent("GangReleased", "did not bind it")
		w.wantAnswer("gang train", "BackedOff", "The next try is at")
	}, cpu, other)
}

func TestHeldNodeTakesNoEvictedPodAndServesNoBuffer(t *testing.T) {
	cpu := cpuPool(3)
	batchScenario(t, func(w *world) {
		w.scaleDown()
		w.pinned("web", "cpu-2", "cpu=2")
		w.gang("train", 2)
		w.scheduledAs("train", gangRule{minimum: 2, overQuota: true})
		w.run(5 * time.Minute)
		w.wantHistory(cpu, 3)
		w.podTemplate("spare", "cpu=4", 0)
		w.apply(apis.CapacityBuffer, "spare", "{podTemplateRef: {name: spare}, replicas: 4}")
		w.run(5 * time.Minute)
		w.wantHistory(cpu, 3, 4)
	}, cpu)
}

func TestGangKeepsItsNodesWhileItsOwnerRestartsIt(t *testing.T) {
	cpu := cpuPool(3)
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.GroupDefaults.UnneededTime = time.Second
		train := w.gang("train", 3)
		w.loop()
		cpu.soldOut = true
		w.resize(cpu, 2)
		w.run(time.Minute)
		train.replicas = 0
		w.run(90 * time.Second)
		w.wantHistory(cpu, 3, 2, 3)
		w.run(2 * time.Minute)
		w.wantNodes("")
	}, cpu)
}

func TestOnlyAMinimumAboveOneKeepsNodes(t *testing.T) {
	for minimum, want := range map[int]int{1: 1, 2: 2} {
		cpu := cpuPool(2)
		scenario(t, func(w *world) {
			w.scaleDown()
			w.podGroup(volcanoAPI, "web", "minMember: %d", minimum)
			w.pinned("a", "cpu-0", "cpu=1", inPodGroup(volcanoAPI, "web"))
			w.pinned("b", "cpu-1", "cpu=1", inPodGroup(volcanoAPI, "web"))
			w.run(5 * time.Minute)
			w.wantTarget(cpu, want)
		}, cpu)
	}
}

func TestPlaceholdersOfARefusedGangKeepNoNode(t *testing.T) {
	cpu := namedPool("cpu", 2, 2, "")
	scenario(t, func(w *world) {
		w.scaleDown()
		w.deploy("tg", 3, "cpu=12", annotated("yunikorn.apache.org/app-id", "train", "yunikorn.apache.org/task-group-name", "a",
			"yunikorn.apache.org/task-groups", `[{"minMember": 3}]`, "yunikorn.apache.org/placeholder", "true"))
		w.run(5 * time.Minute)
		w.wantTarget(cpu, 0)
	}, cpu)
}

func TestGangWakesAClusterWithoutNodes(t *testing.T) {
	cpu := cpuPool(0)
	scenario(t, func(w *world) {
		w.podGroup(nativeAPI, "train", "schedulingPolicy: {gang: {minCount: 2}}")
		w.deploy("train", 2, "cpu=12", inPodGroup(nativeAPI, "train"), func(pod *corev1.Pod) {
			pod.Spec.SchedulerName = "absent"
			pod.Status.Conditions = []corev1.PodCondition{
				{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonSchedulerError},
			}
		})
		w.run(time.Minute)
		w.wantHistory(cpu, 0, 2)
	}, cpu)
}

// slowPrices makes the price expander take longer than a gang's time budget.
type slowPrices struct{ cloud }

func (s slowPrices) PodPrice(ctx context.Context, pod *corev1.Pod, from, to time.Time) (float64, error) {
	time.Sleep(s.w.options.ScaleUp.EstimateBudget + time.Second)
	return s.cloud.PodPrice(ctx, pod, from, to)
}

func TestGangThatIsTooSlowToSimulateIsSetAside(t *testing.T) {
	cpu := cpuPool(0)
	cpu.price = 1
	scenario(t, func(w *world) {
		w.options.ScaleUp.Expanders = []string{"price"}
		w.gang("train", 2)
		w.must(w.launch(func(deps *Dependencies) { deps.Provider = slowPrices{cloud{w}} }))
		w.run(time.Minute)
		w.wantHistory(cpu, 0)
		w.wantAnswer("gang train", "took longer to simulate", "set aside until")
	}, cpu)
}

func TestSnapshotHasWhatIsReadOfGangs(t *testing.T) {
	batchScenario(t, func(w *world) {
		w.gang("train", 2)
		w.podGroup(volcanoAPI, "train", "{minMember: 2, queue: unread}")
		w.podTemplate("big", "cpu=12", 0)
		w.request("job", requests.Atomic, "big", 1)
		w.loop()
		saved := w.get("/api/v1/snapshot")
		for part, want := range map[string]bool{
			`"spec":{"minMember":2}`: true, `"kind":"PodTemplate"`: true, `"kind":"ProvisioningRequest"`: true, "unread": false,
		} {
			if strings.Contains(saved, part) != want {
				t.Errorf("the snapshot has %s: %v\n%s", part, !want, saved)
			}
		}
	}, cpuPool(0))
}

func TestDryRunSaysWhatAGangWouldGet(t *testing.T) {
	cpu := cpuPool(1)
	scenario(t, func(w *world) {
		w.options.DryRun = true
		w.gang("train", 3)
		w.run(40 * time.Minute)
		w.wantHistory(cpu, 1)
		w.wantAnswer("gang train", "would get 2 new nodes of group cpu")
		w.wantAnswer("decisions", "Would grow group cpu from 1 to 3", "default/train")
	}, cpu)
}

// The stored gang has given up group a, and is overdue in b.
func TestStoredGangsOfVersion1Open(t *testing.T) {
	a, b, c := namedPool("a", 2, 9, ""), namedPool("b", 2, 9, ""), namedPool("c", 0, 9, "")
	scenario(t, func(w *world) {
		stored, err := os.ReadFile("testdata/gangs.v1.json")
		w.must(err)
		w.put(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: w.options.Namespace, Name: w.options.Status.ConfigMap},
			BinaryData: map[string][]byte{"gangs.v1.json": stored},
		})
		w.slowScaleDown()
		w.gang("train", 6)
		w.run(3 * time.Minute)
		w.wantHistory(c, 0, 6)
		w.wantTarget(a, 1)
		w.wantTarget(b, 0)
	}, a, b, c)
}

func TestSchedulerConfigurationMayNameTheCoschedulingPlugin(t *testing.T) {
	path := filepath.Join(t.TempDir(), "scheduler.yaml")
	const text = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- plugins:
    multiPoint: {enabled: [{name: Coscheduling}]}
    queueSort: {enabled: [{name: Coscheduling}], disabled: [{name: "*"}]}
  pluginConfig: [{name: Coscheduling, args: {permitWaitingTimeSeconds: 10}}]
`
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cpu := cpuPool(0)
	scenario(t, func(w *world) {
		w.options.SchedulerConfigFile = path
		w.gang("train", 2)
		w.run(time.Minute)
		w.wantHistory(cpu, 0, 2)
	}, cpu)
}
