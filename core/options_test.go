package core

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/core/snapshotz"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

func TestMinimumIsEnforcedWithinTheLimitsAndServesPods(t *testing.T) {
	a, b := &pool{name: "a", min: 3, max: 9, size: cpuNode}, &pool{name: "b", min: 3, max: 9, size: cpuNode}
	scenario(t, func(w *world) {
		w.run(time.Minute)
		w.wantHistory(a, 0)
		w.stop()
		w.options.ScaleUp.EnforceMinSize = true
		w.options.Limits.MaxNodes = 5
		web := w.deploy("web", 2, "cpu=16")
		w.run(3 * time.Minute)
		w.wantHistory(a, 0, 3)
		w.wantHistory(b, 0, 2)
		w.wantRunning(web, 2)
	}, a, b)
}

func TestUnansweredWithdrawalFreesNoRoomUnderALimitAtFirst(t *testing.T) {
	spot := &pool{name: "spot", max: 2, size: cpuNode, soldOut: true, deleteErr: cloudprovider.ErrUnknownOutcome, lostReply: true}
	onDemand := &pool{name: "ondemand", size: cpuNode}
	scenario(t, func(w *world) {
		w.ordersFail = true
		w.options.Limits.MaxNodes = 2
		w.deploy("web", 2, "cpu=16")
		w.run(time.Minute)
		spot.failure = &cloudprovider.Failure{Class: cloudprovider.OtherFailure, Code: "soldOut"}
		onDemand.max = 2
		w.run(90 * time.Second)
		w.wantHistory(spot, 0, 2, 0)
		w.wantTarget(onDemand, 0)
		w.run(90 * time.Second)
		w.wantTarget(onDemand, 2)
	}, spot, onDemand)
}

func TestParallelOrders(t *testing.T) {
	for parallel, want := range map[bool]time.Duration{false: 2 * time.Second, true: time.Second} {
		a, b := &pool{
			name: "a", max: 1, size: cpuNode, callTime: time.Second,
		}, &pool{name: "b", max: 1, size: cpuNode, callTime: time.Second}
		scenario(t, func(w *world) {
			w.options.ScaleUp.Parallel = parallel
			w.deploy("web", 2, "cpu=16")
			w.run(stepTime)
			began := time.Now()
			if w.loop(); time.Since(began) != want || grown(a, b) != "a=1 b=1" {
				w.t.Errorf("parallel %v: %s grew in %v of virtual time, want both in %v", parallel, grown(a, b), time.Since(began), want)
			}
		}, a, b)
	}
}

func TestSkippedGroupsCanBeJudgedForEvents(t *testing.T) {
	for judged, want := range map[bool]string{false: "1 max node group size reached", true: "1 Insufficient cpu"} {
		scenario(t, func(w *world) {
			w.options.ScaleUp.JudgeSkippedGroups = judged
			w.deploy("huge", 1, "cpu=100")
			w.run(time.Minute)
			w.wantEvent("NotTriggerScaleUp", want)
		}, &pool{name: "full", size: cpuNode})
	}
}

func TestReplicasAreAnticipated(t *testing.T) {
	job := func(parallelism, succeeded int32, completions *int32) *batchv1.Job {
		return &batchv1.Job{ObjectMeta: controllerMeta("train"), Spec: batchv1.JobSpec{Parallelism: &parallelism, Completions: completions},
			Status: batchv1.JobStatus{Succeeded: succeeded}}
	}
	statefulSet := func(policy appsv1.PodManagementPolicyType) *appsv1.StatefulSet {
		return &appsv1.StatefulSet{
			ObjectMeta: controllerMeta("train"),
			Spec:       appsv1.StatefulSetSpec{Replicas: new(int32(4)), PodManagementPolicy: policy},
		}
	}
	for name, c := range map[string]struct {
		controller runtime.Object
		nodes      int
	}{
		"a ReplicaSet": {
			&appsv1.ReplicaSet{ObjectMeta: controllerMeta("train"), Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(4))}},
			4,
		},
		"up to the limit": {
			&appsv1.ReplicaSet{ObjectMeta: controllerMeta("train"), Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(999))}},
			6,
		},
		"a parallel StatefulSet":   {statefulSet(appsv1.ParallelPodManagement), 4},
		"an ordered StatefulSet":   {statefulSet(appsv1.OrderedReadyPodManagement), 1},
		"a Job near its end":       {job(5, 7, new(int32(10))), 3},
		"a work queue":             {job(5, 0, nil), 5},
		"a work queue that is dry": {job(5, 1, nil), 1},
	} {
		t.Run(name, func(t *testing.T) {
			gpu := draPool(1)
			scenario(t, func(w *world) {
				w.options.Pods.Anticipate = true
				w.options.Pods.AnticipateUpTo = 5
				kind, _ := kindOf(c.controller)
				w.claiming("train", 1, gpus(8), fixture.OwnedBy(kind.Kind, "train"))
				w.put(c.controller)
				w.run(3 * time.Minute)
				if gpu.target != c.nodes {
					w.t.Errorf("targets were %v, want %d", gpu.history, c.nodes)
				}
				w.wantMetric("unschedulable_pods_count injected", float64(c.nodes-1))
				w.wantNoEvent("TriggeredScaleUp")
			}, gpu)
		})
	}
}

func atomicPool(nodes int) *pool {
	return &pool{name: "slice", max: 4, nodes: nodes, size: cpuNode, own: func(o *config.Group) { o.ZeroOrMax = true }}
}

func TestAtomicGroupGrowsToItsMaximumOrNotAtAll(t *testing.T) {
	for reason, limit := range map[string]func(*config.Limits){
		"": func(*config.Limits) {},
		"atomic scale-up exceeds cluster node count limit": func(l *config.Limits) { l.MaxNodes = 3 },
		"resources: cpu": func(l *config.Limits) { l.Cores.Max = 60 },
	} {
		slice := atomicPool(0)
		scenario(t, func(w *world) {
			limit(&w.options.Limits)
			w.deploy("train", 1, "cpu=1")
			if w.run(time.Minute); reason == "" {
				w.wantHistory(slice, 0, 4)
				return
			}
			w.wantHistory(slice, 0)
			w.wantEvent("NotTriggerScaleUp", reason)
		}, slice)
	}
}

func TestAtomicGroupShrinksWholeOrNotAtAll(t *testing.T) {
	slice := atomicPool(4)
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.ScaleDown.MaxParallelism = 1
		train := w.pinned("train", "slice-0", "cpu=16")
		w.run(3 * time.Minute)
		w.wantMetric("unremovable_nodes_count 8", 3)

		train.replicas = 0
		w.refuseEvictions = true
		w.pinned("web", "slice-1", "cpu=1")
		w.untilTainted("slice-0")
		w.run(140 * time.Second)
		w.wantEvent("ScaleDownFailed", "slice-3", "atomic group")
		w.wantInService("slice-3")
		w.wantHistory(slice, 4)

		w.refuseEvictions = false
		w.stopTime = time.Minute
		w.untilTainted("slice-0")
		w.run(40 * time.Second)
		w.wantMetric("pending_node_deletions", 3)
		w.run(3 * time.Minute)
		w.wantHistory(slice, 4, 0)
	}, slice, &pool{name: "system", min: 1, max: 1, nodes: 1, size: cpuNode})
}

func TestAtomicGroupIsDeletedWholeWhenPartFails(t *testing.T) {
	for name, c := range map[string]struct {
		keepPartial, busy bool
		history           []int
	}{
		"as a rule":                      {false, false, []int{2, 4, 2, 0}},
		"unless partial groups are kept": {true, false, []int{2, 4}},
		"but never under work":           {false, true, []int{2, 4, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			slice := atomicPool(2)
			slice.own = func(o *config.Group) {
				o.ZeroOrMax = true
				o.KeepPartial = c.keepPartial
			}
			slice.soldOut = true
			slice.failure = &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: "SoldOut"}
			scenario(t, func(w *world) {
				w.options.ScaleDown.Enabled = true
				w.resize(slice, 4)
				if c.busy {
					w.deploy("train", 1, "cpu=1")
				}
				w.run(time.Minute)
				w.wantHistory(slice, c.history...)
			}, slice)
		})
	}
}

func TestForcedDeletionGoesBelowTheMinimum(t *testing.T) {
	for name, fault := range map[string]func(*pool){
		"unregistered": func(p *pool) { p.neverJoins = true },
		"failed": func(p *pool) {
			p.neverJoins = true
			p.machineFailure = &cloudprovider.Failure{Code: "Broken"}
		},
	} {
		for force, left := range map[bool]int{false: 2, true: 0} {
			cpu := cpuPool(0)
			cpu.min = 2
			fault(cpu)
			scenario(t, func(w *world) {
				w.options.Health.ForceDeleteUnregistered = force && name == "unregistered"
				w.options.Health.ForceDeleteFailed = force && name == "failed"
				w.resize(cpu, 3)
				w.run(20 * time.Minute)
				w.wantHistory(cpu, 0, 3, left)
			}, cpu)
		}
	}
}

func TestGroupOptionsReplaceTheFlags(t *testing.T) {
	patient, eager := cpuPool(1), &pool{name: "eager", max: 5, nodes: 1, size: cpuNode}
	patient.own = func(o *config.Group) { o.UnneededTime = time.Hour }
	scenario(t, func(w *world) {
		w.scaleDown()
		w.run(5 * time.Minute)
		w.wantNodes("cpu-0")
	}, patient, eager)
}

func TestDelaysCanBeKeptPerGroup(t *testing.T) {
	grows, idle := cpuPool(0), &pool{name: "idle", max: 5, nodes: 2, size: "cpu=4 memory=8Gi"}
	scenario(t, func(w *world) {
		w.scaleDown()
		options := &w.options.ScaleDown
		options.DelaysPerGroup = true
		options.DelayAfterAdd = 10 * time.Minute
		options.DelayAfterDelete = 5 * time.Minute
		options.MaxParallelism = 1
		web := w.deploy("web", 1, "cpu=16")
		w.run(3 * time.Minute)
		web.replicas = 0
		w.run(3 * time.Minute)
		w.wantNodes("cpu-0 idle-1")
		w.run(4 * time.Minute)
		w.wantNodes("cpu-0")
		w.run(3 * time.Minute)
		w.wantNodes("")
	}, grows, idle)
}

func TestPodsAreEvictedBandByBand(t *testing.T) {
	draining(t, func(w *world, cpu *pool) {
		w.options.Removal.Bands = []config.Band{{Priority: 0, MaxGraceSeconds: 20}, {Priority: 1000, MaxGraceSeconds: 10}}
		w.daemonSet("driver", "cpu=1", nil)
		w.pinned("critical", "cpu-0", "cpu=1", fixture.Priority(2000))
		w.pinned("low", "cpu-0", "cpu=1", fixture.Priority(-5))
		w.stopTime = time.Second
		w.untilTainted("cpu-0")
		w.run(2 * time.Minute)
		w.wantEvicted("low-0 critical-0 driver-cpu-0")
		w.wantHistory(cpu, 2, 1)
		for i, want := range []int64{20, 10, 20} {
			if got := *w.evicted[i].DeleteOptions.GracePeriodSeconds; got != want {
				w.t.Errorf("%s got %d s of grace, want %d", w.evicted[i].Name, got, want)
			}
		}
	})
}

func TestDeletionsCanBeBatched(t *testing.T) {
	for interval, want := range map[time.Duration]int{0: 3, 10 * time.Second: 1} {
		cpu := cpuPool(3)
		scenario(t, func(w *world) {
			w.scaleDown()
			w.options.Removal.BatchInterval = interval
			w.run(3 * time.Minute)
			if w.wantNodes(""); len(cpu.deletes) != want {
				w.t.Errorf("with an interval of %v the calls were %v", interval, cpu.deletes)
			}
		}, cpu)
	}
}

func TestMeasuredDelayAfterTaintReplacesTheFixedOne(t *testing.T) {
	draining(t, func(w *world, cpu *pool) {
		w.options.Removal.DelayAfterTaint = time.Hour
		w.options.Removal.MeasureDelayAfterTaint = true
		w.run(3 * time.Minute)
		w.wantHistory(cpu, 2, 1)
	})
}

func TestSchedulerConfiguration(t *testing.T) {
	const header = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
	const noAffinity = header + "parallelism: 4\nprofiles:\n- plugins:\n    multiPoint:\n      disabled:\n      - name: NodeAffinity\n"
	for name, c := range map[string]struct{ text, complaint string }{
		"clean":                 {text: noAffinity},
		"CRLF and a BOM":        {text: "\uFEFF" + strings.ReplaceAll(noAffinity, "\n", "\r\n")},
		"tabs":                  {strings.ReplaceAll(noAffinity, "    ", "\t"), "tab"},
		"a field's case":        {strings.Replace(noAffinity, "disabled", "Disabled", 1), "Disabled"},
		"a plugin's case":       {strings.Replace(noAffinity, "NodeAffinity", "nodeaffinity", 1), "the name is NodeAffinity"},
		"a quoted number":       {strings.Replace(noAffinity, "4", `"4"`, 1), "parallelism"},
		"two documents":         {header + "---\n" + noAffinity, "second document"},
		"two profiles":          {header + "profiles: [{schedulerName: a}, {schedulerName: b}]", "2 profiles"},
		"an out-of-tree plugin": {header + "profiles: [{plugins: {filter: {enabled: [{name: Trimaran}]}}}]", "Trimaran"},
	} {
		t.Run(name, func(t *testing.T) {
			options := config.Default()
			options.SchedulerConfigFile = filepath.Join(t.TempDir(), "scheduler.yaml")
			if err := os.WriteFile(options.SchedulerConfigFile, []byte(c.text), 0o600); err != nil {
				t.Fatal(err)
			}
			if err := Validate(options); (err != nil) != (c.complaint != "") || err != nil && !strings.Contains(err.Error(), c.complaint) {
				t.Fatalf("the error is %v, want %q", err, c.complaint)
			} else if err != nil {
				return
			}
			cpu := cpuPool(0)
			scenario(t, func(w *world) {
				w.options.SchedulerConfigFile = options.SchedulerConfigFile
				w.deploy("web", 1, "cpu=1", fixture.Selecting("no=such-label"))
				w.run(time.Minute)
				w.wantHistory(cpu, 0, 1)
			}, cpu)
		})
	}
}

func TestSnapshotzShowsTheSimulationWithoutSecrets(t *testing.T) {
	scenario(t, func(w *world) {
		w.snapshots = snapshotz.NewEndpoint()
		w.deploy("web", 2, "cpu=16", func(p *corev1.Pod) {
			p.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "TOKEN", Value: "hunter2"}}
			p.Spec.Containers[0].Args = []string{"hunter2"}
		})
		w.run(2 * stepTime)
		ask := func() *httptest.ResponseRecorder {
			reply := httptest.NewRecorder()
			go w.snapshots.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/snapshotz", nil))
			synctest.Wait()
			return reply
		}
		first, second := ask(), ask()
		w.loop()
		var got snapshotz.Snapshot
		w.must(json.Unmarshal(first.Body.Bytes(), &got))
		summary := []any{
			first.Code,
			second.Code,
			len(got.NodeList),
			got.NodeList[1].Node.Annotations,
			got.UnscheduledPodsCanBeScheduled[0].Spec.Containers[0].Env[0].Name,
			got.UnscheduledPodsCanBeScheduled[0].Name,
			got.TemplateNodes["id-cpu"].Node.Name,
			strings.Contains(first.Body.String(), "hunter2"),
		}
		want := []any{
			200,
			429,
			2,
			fixture.Labels("cluster-autoscaler.k8s.io/upcoming-node=true"),
			"TOKEN",
			"web-1",
			"template-node-for-cpu",
			false,
		}
		if diff := cmp.Diff(want, summary); diff != "" {
			w.t.Errorf("the snapshot (-want +got):\n%s", diff)
		}

		w.loopsFail = true
		w.refreshErr = errOutage
		failed := ask()
		if w.loop(); failed.Code != http.StatusInternalServerError || !strings.Contains(failed.Body.String(), `"Error"`) {
			w.t.Errorf("a failed loop answered %d: %s", failed.Code, failed.Body)
		}
	}, cpuPool(1))
}

func TestOptionalMetrics(t *testing.T) {
	gpu := draPool(2)
	gpu.increaseErr = &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: "Quota"}
	gpu.labels = gpuTypeLabel + "=H100"
	gpu.devices = func(i int, node string) published { return fixture.GPUs(node, 8-i) }
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.Status.PerGroupMetrics = true
		w.options.Status.RemovalLatency = true
		train := w.claiming("train", 2, gpus(8))
		w.run(time.Minute)
		for series, want := range map[string]float64{
			"node_group_backoff_status id-gpu Quota": 1, "node_group_target_count id-gpu": 2, "failed_node_creations_total Quota": 1,
			"failed_scale_ups_total gpu.nvidia.com H100 dra_gpu.nvidia.com Quota": 1,
			"failed_gpu_scale_ups_total H100 dra_gpu.nvidia.com Quota":            1,
			"dra_node_template_resources_mismatch gpu.nvidia.com mismatch":        1,
			"node_taints_count DeletionCandidateOfClusterAutoscaler":              1,
			"binpacking_heterogeneity 64  1":                                      1,
			"cluster_cpu_current_cores":                                           128,
			"max_nodes_count":                                                     20,
		} {
			w.wantMetric(series, want)
		}
		train.replicas = 1
		w.run(6 * time.Minute)
		w.wantMetric("node_group_backoff_status id-gpu Quota", 0)
		w.wantMetric("node_removal_latency_seconds none true", 1)
	}, gpu)
}
