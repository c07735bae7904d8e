//go:build e2e

// Package bench runs autoscaler binaries one after another on the same large cluster, and prints what each costs.
// Run it with "make bench". It reads /proc, and so needs Linux.
package bench

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

var (
	peer   = flag.String("peer", "", "another autoscaler binary, followed by its flags")
	chosen = flag.String("workloads", "steady,burst,spread,dra,mig,volumes,shrink", "workloads to run")
	nodes  = flag.Int("nodes", 1000, "cluster size; pending work grows with it")
	limit  = flag.Duration("limit", 5*time.Minute, "longest wait for each phase of a run")
)

const loopSeconds = `function_duration_seconds_sum{function="main"}`

// commonFlags keep the cluster still and lift the limits that would hide work.
var commonFlags = []string{
	"--scale-down-unneeded-time=1h", "--scale-down-delay-after-add=0s", "--max-node-provision-time=1h",
	"--max-bulk-soft-taint-count=0", "--unremovable-node-recheck-timeout=1s", "--max-scale-down-parallelism=5000",
	"--cores-total=0:100000000", "--memory-total=0:1000000000",
}

func BenchmarkSideBySide(b *testing.B) {
	commands := [][]string{{os.Getenv("AUTOSCALER")}}
	if *peer != "" {
		commands = append(commands, strings.Fields(*peer))
	}
	names := strings.Split(*chosen, ",")
	for _, name := range names {
		if !slices.ContainsFunc(clusters, func(c cluster) bool { return c.workloads[name] != nil }) {
			b.Fatalf("there is no workload %q", name)
		}
	}
	fmt.Println("workload\tsettled\tenough\tcover_wall_s\tcover_cpu_s\tcover_loop_s\tordered\tleast\t" +
		"unneeded\tcpu_ms_per_loop\treact_s\tpeak_mib\tbinary")
	for _, c := range clusters {
		own := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return c.workloads[name] == nil })
		if len(own) == 0 {
			continue
		}
		b.Run(c.name, func(b *testing.B) {
			f := &fixture{Cluster: rig.StartStill(b), b: b, nodes: *nodes}
			f.claim = func(app rig.App) resourcev1.ResourceClaimSpec { return rig.Claim(app.Devices) }
			c.populate(f)
			for _, name := range own {
				f.need = map[string]float64{}
				c.workloads[name](f)
				for _, command := range commands {
					fmt.Printf("%s\t%s\t%s\n", name, f.measure(command), filepath.Base(command[0]))
				}
				f.dropPending()
			}
		})
	}
}

// measure returns one row of figures for one binary, and leaves the cluster as it found it.
func (f *fixture) measure(command []string) string {
	start := f.Targets()
	defer f.SetTargets(start)
	defer func() {
		f.must(f.Kube.CoreV1().ConfigMaps(rig.SystemNamespace).DeleteCollection(f.b.Context(), metav1.DeleteOptions{},
			metav1.ListOptions{FieldSelector: "metadata.name=" + rig.StatusConfigMap}))
	}()
	a := rig.LaunchBinary(f.b, command[0], f.AutoscalerKubeconfig, slices.Concat(commonFlags, command[1:])...)
	defer a.Kill()

	wall, cpu, inLoops, settled := f.cover(a, total(start))
	ordered := f.Targets()
	for pool := range ordered {
		ordered[pool] -= start[pool]
	}
	row := fmt.Sprintf("%v\t%v\t%.1f\t%.1f\t%.2f\t%d\t%.0f", settled, f.enough(ordered), wall.Seconds(), cpu.Seconds(), inLoops,
		total(ordered), f.need[anywhere])
	if !settled {
		return row + fmt.Sprintf("\t-\t-\t-\t%.0f", a.PeakMiB())
	}
	perLoop, unneeded := f.cpuPerLoop(a), a.Metrics()["unneeded_nodes_count"]
	return row + fmt.Sprintf("\t%.0f\t%.0f\t%.1f\t%.0f", unneeded, perLoop.Seconds()*1000, f.react().Seconds(), a.PeakMiB())
}

// cover waits until three loops in a row have ordered nothing, and says when the last order came.
func (f *fixture) cover(a *rig.Autoscaler, size int) (wall, cpu time.Duration, inLoops float64, settled bool) {
	began, loops, loopsAtOrder, awaitLoopEnd := time.Now(), 0, 0, false
	settled = rig.Poll(f.b.Context(), *limit, func() bool {
		if a.Exited() {
			f.b.Fatalf("the binary exited")
		}
		if now := total(f.Targets()); now != size {
			size = now
			loopsAtOrder = loops
			wall = time.Since(began)
			cpu = a.CPU()
			awaitLoopEnd = true
		}
		metrics := a.Metrics()
		loops = int(metrics[`function_duration_seconds_count{function="main"}`])
		if awaitLoopEnd && loops > loopsAtOrder {
			inLoops = metrics[loopSeconds]
			awaitLoopEnd = false
		}
		return loops > loopsAtOrder+3
	})
	if !settled {
		return *limit, a.CPU(), a.Metrics()[loopSeconds], false
	}
	return wall, cpu, inLoops, true
}

// cpuPerLoop charges the process's CPU to its loops, of which at most one per scan interval counts.
func (f *fixture) cpuPerLoop(a *rig.Autoscaler) time.Duration {
	defer f.churn()()
	firstLoop, firstCPU := nextLoop(a)
	began := time.Now()
	time.Sleep(15 * time.Second)
	lastLoop, lastCPU := nextLoop(a)
	return (lastCPU - firstCPU) / time.Duration(max(1, min(lastLoop-firstLoop, int(time.Since(began).Seconds()))))
}

// nextLoop waits for a loop to end. It asks seldom, since each scrape costs the binary CPU.
func nextLoop(a *rig.Autoscaler) (int, time.Duration) {
	for after, end := a.Loops(), time.Now().Add(*limit); ; time.Sleep(300 * time.Millisecond) {
		if loops := a.Loops(); loops > after || time.Now().After(end) {
			return loops, a.CPU()
		}
	}
}

// react returns how long one more pod, which needs a node to itself, waits for its order.
func (f *fixture) react() time.Duration {
	before := total(f.Targets())
	app := f.deploy(rig.App{Name: fmt.Sprint("late-", time.Now().Unix()), Replicas: 1, CPU: fmt.Sprint(f.machine.CPU - 1)})
	f.must(f.createPod(app, 0, ""))
	began := time.Now()
	rig.Poll(f.b.Context(), *limit, func() bool { return total(f.Targets()) != before })
	waited := time.Since(began)
	f.must(f.deletePod(app, 0))
	return waited
}

func total(targets map[string]int) (sum int) {
	for _, n := range targets {
		sum += n
	}
	return sum
}
