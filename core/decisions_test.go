package core

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	resourcev1 "k8s.io/api/resource/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

type gpuSize struct{ gpus, cores, gib int }

func (s gpuSize) String() string {
	return fmt.Sprintf("cpu=%d memory=%dGi nvidia.com/gpu=%d", s.cores, s.gib, s.gpus)
}

// fewestGPUs tries every way to divide the pods among nodes.
func fewestGPUs(pods, machines []gpuSize) int {
	onOneNode, best := make([]int, 1<<len(pods)), make([]int, 1<<len(pods))
	for set := 1; set < len(best); set++ {
		var sum gpuSize
		for i, pod := range pods {
			if set&(1<<i) != 0 {
				sum = gpuSize{sum.gpus + pod.gpus, sum.cores + pod.cores, sum.gib + pod.gib}
			}
		}
		onOneNode[set] = math.MaxInt32
		for _, m := range machines {
			if sum.gpus <= m.gpus && sum.cores <= m.cores && sum.gib <= m.gib {
				onOneNode[set] = min(onOneNode[set], m.gpus)
			}
		}
		best[set] = math.MaxInt32
		for part := set; part > set/2; part = (part - 1) & set {
			best[set] = min(best[set], onOneNode[part]+best[set&^part])
		}
	}
	return best[len(best)-1]
}

func TestSmallBatchesOfOddSizesGetNearlyTheFewestGPUs(t *testing.T) {
	machines := []gpuSize{{1, 16, 128}, {4, 48, 512}, {8, 128, 1024}}
	const seeds = 20
	var excess float64
	for seed := range uint64(seeds) {
		r := rand.New(rand.NewPCG(seed, 2))
		var pods []gpuSize
		for range 8 + seed%10 {
			n := []int{1, 1, 1, 1, 2, 2, 3, 4, 5, 6, 8}[r.IntN(11)]
			pods = append(pods, gpuSize{n, min(4*(1+r.IntN(6))*n, 128), min(32*(1+r.IntN(5))*n, 1024)})
		}
		var pools []*pool
		for _, m := range machines {
			pools = append(pools, &pool{name: fmt.Sprint("gpu", m.gpus), max: 50, size: m.String()})
		}
		scenario(t, func(w *world) {
			for i, pod := range pods {
				w.deploy(fmt.Sprint("job", i), 1, pod.String())
			}
			w.settle()
			time.Sleep(stepTime)
			w.loop()
			w.stop() // a successor must find the same places on the nodes that are on their way
			w.loop()
		}, pools...)
		ordered, fewest := 0, fewestGPUs(pods, machines)
		for i, p := range pools {
			ordered += p.target * machines[i].gpus
			if len(p.history) > 2 {
				t.Errorf("seed %d: pool %s was ordered from twice: %v", seed, p.name, p.history)
			}
		}
		if ordered < fewest {
			t.Errorf("seed %d: %d GPUs cannot hold the pods, which need %d", seed, ordered, fewest)
		}
		excess += float64(ordered-fewest) / float64(fewest) / seeds
	}
	t.Logf("orders are %.1f%% above the optimum", 100*excess)
	if excess > 0.02 {
		t.Fail()
	}
}

func TestScaleDownSavesMostForEachEviction(t *testing.T) {
	t.Run("one large pod moves rather than three small ones", func(t *testing.T) {
		gpu := &pool{name: "gpu", max: 9, nodes: 2, size: gpuNode + " " + eightGPUs}
		scenario(t, func(w *world) {
			w.scaleDown()
			for i := range 3 {
				w.pinned(fmt.Sprint("small", i), "gpu-0", "nvidia.com/gpu=1")
			}
			w.pinned("large", "gpu-1", "nvidia.com/gpu=4")
			w.run(5 * time.Minute)
			w.wantNodes("gpu-0")
		}, gpu)
	})
	for name, c := range map[string]struct {
		small    int
		requests string
		left     string
	}{
		"a large node goes when a small one holds all": {1, "cpu=3", "small-0"},
		"small nodes go when they fill a large one":    {6, "cpu=7", "large-0"},
	} {
		t.Run(name, func(t *testing.T) {
			small := &pool{name: "small", max: 9, nodes: c.small, size: cpuNode}
			large := &pool{name: "large", max: 9, nodes: 1, size: "cpu=64 memory=256Gi"}
			scenario(t, func(w *world) {
				w.scaleDown()
				for i := range c.small {
					w.pinned(fmt.Sprint("web", i), fmt.Sprint("small-", i), c.requests)
				}
				w.pinned("first", "large-0", c.requests)
				w.pinned("second", "large-0", c.requests)
				w.run(10 * time.Minute)
				w.wantNodes(c.left)
			}, small, large)
		})
	}
}

// Two roomy nodes and a fast one have the CPU and memory of 32 pods together, and yet hold only 22.
func TestScaleDownKeepsTheNodesThatHoldMost(t *testing.T) {
	roomy := &pool{name: "roomy", max: 20, nodes: 12, size: "cpu=32 memory=256Gi"}
	fast := &pool{name: "fast", max: 20, nodes: 12, size: "cpu=64 memory=128Gi"}
	scenario(t, func(w *world) {
		w.scaleDown()
		for i := range 72 {
			w.pinned(fmt.Sprint("web", i), fmt.Sprint([]string{"roomy-", "fast-"}[i%2], i/6), "cpu=4 memory=20Gi")
		}
		w.run(3 * stepTime)
		w.wantMetric("unneeded_nodes_count", 24-72/8)
	}, roomy, fast)
}

func TestClaimThatIsTooHardToAnswerNeverFitsAndHoldsUpNobody(t *testing.T) {
	// Each GPU offers two such partitions beside seven small ones, but has room for only one set: no count shows that.
	hard := fixture.Want(fixture.NVIDIA, 16, "profile=3g.30gb")
	small := fixture.Want(fixture.NVIDIA, 9, "profile=1g.10gb").Devices.Requests[0]
	small.Name = "small"
	hard.Devices.Requests = []resourcev1.DeviceRequest{small, hard.Devices.Requests[0]}
	gpu, cpu := draPool(1), cpuPool(0)
	gpu.devices = func(_ int, node string) published { return fixture.DynamicMIG(node, 8) }
	scenario(t, func(w *world) {
		pod := fixture.Pod("hard", "cpu=1", unschedulable)
		w.put(fixture.ClaimFor(pod, "gpu", hard))
		w.put(pod)
		w.deploy("web", 1, "cpu=1", fixture.Selecting(poolLabel+"=cpu"))
		w.run(time.Minute)
		w.wantHistory(cpu, 0, 1)
		w.wantHistory(gpu, 1)
		w.wantEvent("NotTriggerScaleUp", "given up as too long")
	}, gpu, cpu)
}
