package core

import (
	"testing"
	"time"
)

func TestRemovalLatencyNamesWhatDelayedTheNode(t *testing.T) {
	cpu := cpuPool(3)
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.Status.RemovalLatency = true
		w.options.Limits.Cores.Min = 32
		w.run(5 * time.Minute)
		w.wantHistory(cpu, 3, 2)
		w.wantMetric("node_removal_latency_seconds none true", 1)

		w.deploy("web", 1, "cpu=12")
		w.run(time.Minute)
		w.wantMetric("node_removal_latency_seconds MinimalResourceLimitExceeded false", 1)

		w.addPool(&pool{name: "fixed", min: 1, max: 1, nodes: 1, size: cpuNode})
		w.run(time.Minute)
		w.wantHistory(cpu, 3, 2, 1)
		w.wantMetric("node_removal_latency_seconds MinimalResourceLimitExceeded true", 1)
	}, cpu)
}

func TestPodsThatALoopHadNoTimeForCountAsSkipped(t *testing.T) {
	const skipped = "skipped_pods_count filter-out-pod-list-processor"
	scenario(t, func(w *world) {
		w.options.ScaleUp.RoundBudget = -1 // virtual time stands still while the loop computes
		w.deploy("large", 2, "cpu=12")
		w.deploy("small", 3, "cpu=9")
		w.settle()
		time.Sleep(stepTime)
		w.loop()
		w.wantMetric(skipped, 3)
		w.run(3 * time.Minute)
		w.wantMetric(skipped, 0)
	}, cpuPool(0))
}
