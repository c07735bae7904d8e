package core

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/explain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

func eightGPUPool(nodes int) *pool {
	return &pool{name: "gpu", max: 9, nodes: nodes, size: gpuNode + " " + eightGPUs}
}

// groupSeries returns the values of a group's series by metric, and then by cause or "".
func (w *world) groupSeries(p *pool) map[string]map[string]float64 {
	families, err := w.registry.Gather()
	w.must(err)
	all := map[string]map[string]float64{}
	for _, family := range families {
		for _, sample := range family.GetMetric() {
			name, labels := strings.TrimPrefix(family.GetName(), "cluster_autoscaler_"), map[string]string{}
			for _, label := range sample.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			if labels["node_group"] != p.ID() {
				continue
			}
			if all[name] == nil {
				all[name] = map[string]float64{}
			}
			all[name][labels["cause"]] = sample.GetGauge().GetValue() + sample.GetCounter().GetValue()
		}
	}
	return all
}

// wantGPUs takes the gauges as in "paid=16 requested=3 kept_by_pod=13". It also asserts that the counters add up.
func (w *world) wantGPUs(p *pool, want string) {
	w.t.Helper()
	series := w.groupSeries(p)
	var idle []string
	for cause, gpus := range series["idle_gpus_count"] {
		if gpus > 0 {
			idle = append(idle, fmt.Sprintf(" %s=%.3g", cause, gpus))
		}
	}
	slices.Sort(idle)
	got := fmt.Sprintf("paid=%v requested=%.3g", series["paid_gpus_count"][""], series["requested_gpus_count"][""]) + strings.Join(idle, "")
	if got != want {
		w.t.Errorf("the GPUs of %s are %s, want %s", p.name, got, want)
	}
	rest := series["paid_gpu_seconds_total"][""] - series["requested_gpu_seconds_total"][""]
	for _, seconds := range series["idle_gpu_seconds_total"] {
		rest -= seconds
	}
	if math.Abs(rest) > 1e-6 {
		w.t.Errorf("%v GPU-seconds of %s have no cause", rest, p.name)
	}
}

func TestIdleGPUsFollowANodeFromItsOrderToItsRemoval(t *testing.T) {
	gpu := eightGPUPool(0)
	gpu.size = gpuNode
	gpu.declares = eightGPUs
	gpu.lag = 2 * time.Minute
	gpu.equip = plugin(eightGPUs)
	scenario(t, func(w *world) {
		w.scaleDown()
		train := w.deploy("train", 1, "nvidia.com/gpu=6")
		w.run(2 * stepTime)
		w.wantGPUs(gpu, "paid=0 requested=0")
		w.run(stepTime)
		w.wantNodes("")
		w.wantGPUs(gpu, "paid=8 requested=0 starting=8")
		w.run(2 * time.Minute)
		w.wantGPUs(gpu, "paid=8 requested=0 starting=8")
		w.wantAnswer("cost", "gpu-0 8 - starting It waits for 8 of nvidia.com/gpu.")
		w.run(2 * time.Minute)
		w.wantGPUs(gpu, "paid=8 requested=6 above_threshold=2")
		w.wantMetric("idle_gpu_seconds_total starting id-gpu", 8*(bootTime+gpu.lag).Seconds())

		train.replicas = 0
		w.run(2 * stepTime)
		w.wantGPUs(gpu, "paid=8 requested=0 waiting_for_timer=8")
		gpu.keepsNodes = true
		w.run(2 * time.Minute)
		w.wantGPUs(gpu, "paid=8 requested=0 being_removed=8")
		w.editNode("gpu-0", func(node *corev1.Node) { node.Status.Conditions[0].Status = corev1.ConditionUnknown })
		w.loop()
		w.wantGPUs(gpu, "paid=0 requested=0")
	}, gpu)
}

func TestCausesOfIdleGPUs(t *testing.T) {
	for want, arrange := range map[string]func(*world, *pool){
		"requested=1 kept_by_pod=7":         func(w *world, _ *pool) { w.deploy("job", 1, "nvidia.com/gpu=1", safeToEvict("false")) },
		"requested=0 at_minimum=8":          func(_ *world, p *pool) { p.min = 1 },
		"requested=0 scale_down_disabled=8": func(w *world, _ *pool) { w.options.ScaleDown.Enabled = false },
		"requested=0 other=8":               func(_ *world, p *pool) { p.readErr = errOutage },
		"requested=0 unready=8": func(w *world, _ *pool) {
			w.editNode("gpu-0", func(node *corev1.Node) { node.Status.Conditions[0].Status = corev1.ConditionFalse })
		},
		"requested=7 degraded=1": func(w *world, _ *pool) {
			w.editNode("gpu-0", func(node *corev1.Node) { node.Status.Allocatable["nvidia.com/gpu"] = fixture.Resources("n=7")["n"] })
			w.deploy("job", 1, "nvidia.com/gpu=7")
		},
		"requested=0 held_for_gang=8": func(w *world, p *pool) {
			p.soldOut = true
			w.gang("train", 6)
		},
		"requested=0 held_for_buffer=8": func(w *world, _ *pool) {
			w.podTemplate("worker", eightGPUs, 0)
			w.apply(apis.CapacityBuffer, "spare", "{podTemplateRef: {name: worker}, replicas: 1}")
		},
		// An expendable pod takes no room in the simulation, and holds its GPUs all the same.
		"requested=5 waiting_for_timer=3": func(w *world, _ *pool) {
			w.put(fixture.Pod("filler", "nvidia.com/gpu=5", fixture.On("gpu-0"), fixture.Priority(-100)))
		},
	} {
		t.Run(want, func(t *testing.T) {
			gpu := eightGPUPool(1)
			batchScenario(t, func(w *world) {
				w.slowScaleDown()
				arrange(w, gpu)
				w.run(2 * time.Minute)
				w.wantGPUs(gpu, "paid=8 "+want)
			}, gpu)
		})
	}
}

func TestRequestedGPUsArePhysicalInEveryForm(t *testing.T) {
	sharing := func(resources, labels string) *pool {
		return &pool{name: "gpu", max: 1, nodes: 1, size: gpuNode, declares: "nvidia.com/gpu=2", equip: func(_ int, node *corev1.Node) {
			offer(node, resources)
			for key, value := range fixture.Labels(labels) {
				node.Labels[key] = value
			}
		}}
	}
	for name, c := range map[string]struct {
		pool           *pool
		requests, want string
	}{
		"time slices":               {sharing("nvidia.com/gpu=8", "nvidia.com/gpu.replicas=4"), "nvidia.com/gpu=3", "requested=0.75"},
		"time slices without label": {sharing("nvidia.com/gpu=8", ""), "nvidia.com/gpu=3", "requested=0.75"},
		"MIG":                       {sharing("nvidia.com/mig-1g.10gb=14", ""), "nvidia.com/mig-1g.10gb=7", "requested=1"},
		"MIG that leaves a slice":   {sharing("nvidia.com/mig-3g.40gb=4", ""), "nvidia.com/mig-3g.40gb=3", "requested=1.5"},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(w *world) {
				w.deploy("serve", 1, c.requests)
				w.run(time.Minute)
				series := w.groupSeries(c.pool)
				got := fmt.Sprintf("paid=%v requested=%.3g", series["paid_gpus_count"][""], series["requested_gpus_count"][""])
				if got != "paid=2 "+c.want {
					t.Errorf("the GPUs are %s, want paid=2 %s", got, c.want)
				}
			}, c.pool)
		})
	}
}

func TestClaimedGPUsFollowClaimsAndOutlastTheirDriver(t *testing.T) {
	gpu := draPool(2)
	scenario(t, func(w *world) {
		w.startOn["train-0"] = "gpu-0"
		w.claiming("train", 1, gpus(3))
		w.run(time.Minute)
		w.wantGPUs(gpu, "paid=16 requested=3 scale_down_disabled=13")
		w.startOn["tune-0"] = "gpu-0"
		tune := w.claiming("tune", 1, gpus(2))
		w.run(time.Minute)
		w.wantGPUs(gpu, "paid=16 requested=5 scale_down_disabled=11")
		w.publish("gpu-0")
		w.run(stepTime)
		w.wantGPUs(gpu, "paid=16 requested=5 scale_down_disabled=8 starting=3")
		w.run(3 * time.Minute)
		w.wantGPUs(gpu, "paid=16 requested=5 degraded=3 scale_down_disabled=8")
		tune.replicas = 0
		w.run(time.Minute)
		w.wantGPUs(gpu, "paid=16 requested=3 degraded=5 scale_down_disabled=8")
	}, gpu)
}

func TestMoneyIsCountedWhereThereIsAPrice(t *testing.T) {
	gpu, cpu, unpriced := eightGPUPool(2), cpuPool(1), pluginPool(1)
	unpriced.name = "old"
	scenario(t, func(w *world) {
		w.slowScaleDown()
		w.override("gpu", "hourlyPrice: 36", "cpu", "hourlyPrice: 0.05")
		w.pinned("job", "gpu-0", "nvidia.com/gpu=2", safeToEvict("false"))
		w.loop()
		time.Sleep(30 * time.Minute)
		w.loop()
		w.wantMetric("node_hourly_price id-gpu", 36)
		w.wantMetric("hourly_cost id-gpu", 72)
		w.wantMetric("idle_hourly_cost kept_by_pod id-gpu", 27)
		w.wantMetric("idle_hourly_cost waiting_for_timer id-cpu", 0.05)
		w.wantMetric("cost_total id-gpu", 36)
		w.wantMetric("idle_cost_total waiting_for_timer id-gpu", 18)
		w.wantMetric("paid_gpu_seconds_total id-gpu", 16*1800)
		if series := w.groupSeries(unpriced); len(series["hourly_cost"])+len(series["cost_total"])+len(series["idle_hourly_cost"]) > 0 {
			t.Errorf("a group without a price has money: %v", series)
		}

		w.wantAnswer("cost", "Per hour: 72.05", "Of that, idle: 63.05", "2 of 24", "Without a price: old;", "waiting for timer 16 36.05",
			"gpu-0 6 27.00 kept by pod It stays: pod default/job-0", "To release it", "cpu-0 0 0.0500", "old-0 8 - waiting for timer")
		w.wantAnswer("status", "Dearest idle nodes", "gpu-1 8 36.00")
		var order []string
		for _, node := range ask[explain.Cost](w, "cost").IdleNodes.Items {
			order = append(order, node.Name)
		}
		if got := strings.Join(order, " "); got != "gpu-1 gpu-0 cpu-0 old-0" {
			t.Errorf("the dearest idle nodes are %s", got)
		}

		w.pools = w.pools[1:]
		w.loop()
		w.loop()
		if series := w.groupSeries(gpu); len(series) > 0 {
			t.Errorf("a deleted group keeps its series: %v", series)
		}
	}, gpu, cpu, unpriced)
}

func TestSnapshotHasTheProvidersPrices(t *testing.T) {
	cpu := cpuPool(1)
	cpu.price = 1.25
	scenario(t, func(w *world) {
		w.run(time.Minute)
		if saved := w.get("/api/v1/snapshot"); !strings.Contains(saved, `"hourlyPrice":1.25`) {
			t.Errorf("the snapshot has no price:\n%s", saved)
		}
	}, cpu)
}
