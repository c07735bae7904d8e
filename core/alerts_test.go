package core

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// These tests cover the series that the chart's alerts read, under default flags.

func TestFailedScaleUpsAndBackOffsAreCountedByGroup(t *testing.T) {
	cpu := cpuPool(0)
	cpu.increaseErr = errOutage
	scenario(t, func(w *world) {
		w.ordersFail = true
		w.loop()
		series := w.groupSeries(cpu)
		if len(series["node_group_failed_scale_ups_total"])+len(series["node_group_failed_removals_total"]) != 2 {
			t.Errorf("the counters do not start at 0: %v", series)
		}
		web := w.deploy("web", 1, "cpu=1")
		w.run(2 * time.Minute)
		w.wantMetric("node_group_failed_scale_ups_total id-cpu", 1)
		w.wantMetric("node_group_backed_off id-cpu", 1)
		web.replicas = 0
		w.run(5 * time.Minute)
		w.wantMetric("node_group_backed_off id-cpu", 0)
	}, cpu)
}

func TestFailedRemovalsAreCountedByGroup(t *testing.T) {
	draining(t, func(w *world, cpu *pool) {
		cpu.failDeletions(errOutage)
		w.run(3 * time.Minute)
		w.wantMetric("node_group_failed_removals_total id-cpu", 1)
	})
}

func TestLongestWaitOfAPodLeavesOutItsQueueAndOutlastsARestart(t *testing.T) {
	scenario(t, func(w *world) {
		waitingSince := func(since time.Time) fixture.PodOption {
			return func(pod *corev1.Pod) {
				unschedulable(pod)
				pod.Status.Conditions[0].LastTransitionTime = metav1.NewTime(since)
			}
		}
		w.loop()
		// A gate leaves its own time on the condition.
		admitted := fixture.Pod("admitted", "cpu=100", waitingSince(time.Now().Add(-5*time.Hour)))
		w.put(admitted)
		w.run(time.Minute)
		w.wantMetric("longest_pod_wait_seconds", 40)
		w.remove(admitted)
		w.loop()
		w.wantMetric("longest_pod_wait_seconds", 0)

		w.stop()
		w.start()
		w.put(fixture.Pod("huge", "cpu=100", waitingSince(time.Now().Add(-time.Hour))))
		w.loop()
		w.wantMetric("longest_pod_wait_seconds", 3600)
	}, cpuPool(1))
}

func TestLongestWaitOfAGang(t *testing.T) {
	cpu := namedPool("cpu", 0, 2, "")
	scenario(t, func(w *world) {
		w.loop()
		train := w.gang("train", 3)
		w.run(10 * time.Minute)
		if waited := w.metric("longest_gang_wait_seconds"); waited < 500 || waited > 600 {
			t.Errorf("a gang that was refused for ten minutes has waited %v s", waited)
		}
		w.wantMetric("longest_pod_wait_seconds", 0)
		train.replicas = 2
		w.run(time.Minute)
		w.wantMetric("longest_gang_wait_seconds", 0)
	}, cpu)
}
