package core

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

const benchNodes = 1000

// bench is a world of 1,000 nodes in which nothing but the autoscaler runs.
type bench struct {
	*world
	b *testing.B
}

func newBench(b *testing.B, groups int, model pool) bench {
	w := &world{t: b, options: config.Default(), ordered: map[string]bool{}, ordersFail: true}
	w.options.ScaleDown.DelayAfterAdd = 0
	w.options.ScaleDown.SoftTaintLimit = 0
	w.options.ScaleDown.MaxParallelism = benchNodes
	w.options.GroupDefaults.UnneededTime = time.Hour
	w.kube = w.newAPIServer()
	w.put(fixture.Class(fixture.NVIDIA))
	for i := range groups {
		p := model
		p.name = fmt.Sprint("pool", i)
		p.nodes = benchNodes / groups
		p.max = benchNodes * 2
		p.labels = fmt.Sprint("zone=", i%3)
		w.addPool(&p)
	}
	return bench{w, b}
}

// cpuBench has nodes of 64 cores with this many pods of 2 cores each.
func cpuBench(b *testing.B, groups, podsPerNode int) bench {
	c := newBench(b, groups, pool{size: "cpu=64 memory=512Gi"})
	for n := range podsPerNode {
		app := fmt.Sprint("base-", n)
		c.put(&appsv1.ReplicaSet{ObjectMeta: controllerMeta(app)})
		for i := range benchNodes {
			c.put(fixture.Pod(fmt.Sprint(app, "-", i), "cpu=2 memory=1Gi", fixture.Labelled("app="+app), fixture.OwnedBy("ReplicaSet", app),
				fixture.On(fmt.Sprintf("pool%d-%d", i%groups, i/groups))))
		}
	}
	return c
}

func unschedulable(pod *corev1.Pod) {
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable},
	}
}

// pending adds bare pods.
func (c bench) pending(count int, describe func(i int) (requests string, options []fixture.PodOption)) bench {
	for i := range count {
		requests, options := describe(i)
		c.put(fixture.Pod(fmt.Sprint("pending-", count, "-", i), requests, append(options, unschedulable)...))
	}
	return c
}

func (c bench) runOnce() (ordered int) {
	_, err := c.autoscaler.RunOnce(c.ctx, time.Now())
	c.must(err)
	c.kube.ClearActions()
	c.events = nil
	for _, p := range c.pools {
		ordered += p.target - p.nodes
	}
	return ordered
}

// run times the phases. plan is a loop that orders for all pending pods. wait is one after that, with the nodes on their way.
func (c bench) run(phases ...string) {
	c.start()
	defer c.stop()
	c.runOnce()
	for _, phase := range phases {
		c.b.Run(phase, func(b *testing.B) {
			var ordered int
			for b.Loop() {
				for _, p := range c.pools {
					if phase == plan {
						p.target = p.nodes
					}
				}
				ordered = c.runOnce()
			}
			b.ReportMetric(float64(ordered), "nodes")
		})
	}
}

const plan, wait = "plan", "wait"

func BenchmarkSteady(b *testing.B) { cpuBench(b, 10, 30).run(wait) }

func BenchmarkShrink(b *testing.B) { cpuBench(b, 10, 10).run(wait) }

func burstOf(groups int) func(int) (string, []fixture.PodOption) {
	return func(i int) (string, []fixture.PodOption) {
		requests := fmt.Sprintf("cpu=%dm memory=1Gi", 4500+150*(i/100))
		if i/100%2 == 1 {
			return requests, nil
		}
		return requests, []fixture.PodOption{fixture.Selecting(fmt.Sprint(poolLabel, "=pool", (i/200+i%100/5*10)%groups))}
	}
}

// Half of the pods name a group, and every group is named.
func BenchmarkBurst(b *testing.B) {
	for _, groups := range []int{10, 200} {
		b.Run(fmt.Sprint(groups, " groups"), func(b *testing.B) { cpuBench(b, groups, 30).pending(5000, burstOf(groups)).run(plan, wait) })
	}
}

func BenchmarkPodsThatAllDiffer(b *testing.B) {
	b.Run("in labels", func(b *testing.B) {
		cpuBench(b, 10, 30).pending(5000, func(i int) (string, []fixture.PodOption) {
			requests, options := burstOf(10)(i)
			return requests, append(options, fixture.Labelled(fmt.Sprint("index=", i)))
		}).run(plan, wait)
	})
	b.Run("in requests", func(b *testing.B) {
		cpuBench(b, 10, 30).pending(5000, func(i int) (string, []fixture.PodOption) {
			return fmt.Sprintf("cpu=%dm", 5000+i), nil
		}).run(plan, wait)
	})
}

// One pod needs a node, beside 8,000 that fit nowhere.
func BenchmarkCrowd(b *testing.B) {
	for name, describe := range map[string]func(int) (string, []fixture.PodOption){
		"alike":        func(int) (string, []fixture.PodOption) { return "cpu=100", nil },
		"own requests": func(i int) (string, []fixture.PodOption) { return fmt.Sprint("cpu=", 100+i), nil },
		"own pool choice": func(i int) (string, []fixture.PodOption) {
			return "cpu=1", []fixture.PodOption{fixture.Selecting(fmt.Sprint("pool=", i))}
		},
	} {
		b.Run(name, func(b *testing.B) {
			cpuBench(b, 10, 30).pending(8000, describe).pending(1, func(int) (string, []fixture.PodOption) {
				return "cpu=60", nil
			}).run(plan)
		})
	}
}

func BenchmarkSpread(b *testing.B) {
	cpuBench(b, 10, 30).pending(1000, func(i int) (string, []fixture.PodOption) {
		app := fmt.Sprint("app=spread-", i%20)
		return "cpu=12", []fixture.PodOption{
			fixture.Labelled(app),
			fixture.Avoiding(corev1.LabelHostname, app),
			fixture.Spreading("zone", app),
		}
	}).run(plan, wait)
}

func BenchmarkDevices(b *testing.B) {
	c := newBench(b, 10, pool{size: gpuNode, devices: draGPUs(8)})
	for i := range benchNodes {
		node := fmt.Sprintf("pool%d-%d", i%10, i/10)
		running := fixture.Pod("train-"+node, "cpu=48", fixture.On(node))
		claim := fixture.ClaimFor(running, "gpus", gpus(8))
		claim.Status.Allocation = &resourcev1.AllocationResult{
			NodeSelector: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchFields: []corev1.NodeSelectorRequirement{
					{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
				},
			}}},
		}
		for device := range 8 {
			claim.Status.Allocation.Devices.Results = append(claim.Status.Allocation.Devices.Results,
				resourcev1.DeviceRequestAllocationResult{Driver: fixture.NVIDIA, Pool: node, Device: fmt.Sprint("gpu-", device)})
		}
		waiting := fixture.Pod(fmt.Sprint("claim-", i), "cpu=4", unschedulable)
		c.put(fixture.ClaimFor(waiting, "gpus", gpus(1<<(i%4))))
		c.put(claim)
		c.put(running)
		c.put(waiting)
	}
	c.run(plan, wait)
}

// BenchmarkMoves has 50 groups whose prices differ by a step from one to the next. A step of 0 has no prices. The small
// one makes only moves of several nodes pay, and the large one most single ones.
func BenchmarkMoves(b *testing.B) {
	for _, step := range []float64{0, 0.002, 0.1} {
		b.Run(fmt.Sprint("step=", step), func(b *testing.B) {
			c := cpuBench(b, 50, 20)
			c.options.Moves = config.Moves{Enabled: step > 0, MaxAtOnce: 1}
			var prices []string
			for i := 0; step > 0 && i < len(c.pools); i++ {
				prices = append(prices, c.pools[i].name, fmt.Sprint("hourlyPrice: ", 1+step*float64(i)))
			}
			c.override(prices...)
			c.run(wait)
		})
	}
}
