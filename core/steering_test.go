package core

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	k8stesting "k8s.io/client-go/testing"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

func runsToAnEnd(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }

// withJob runs a test with a new job on gpu-0, and full nodes gpu-1, other-0 and cpu-0. A job is long after three minutes.
func withJob(t *testing.T, test func(w *world, job *app, gpu *pool)) {
	t.Helper()
	gpu := &pool{name: "gpu", max: 30, nodes: 2, size: gpuNode + " " + eightGPUs}
	scenario(t, func(w *world) {
		w.scaleDown()
		w.put(&batchv1.Job{ObjectMeta: controllerMeta("train")})
		w.pinned("api", "gpu-1", eightGPUs)
		w.pinned("chat", "other-0", eightGPUs)
		w.pinned("web", "cpu-0", "cpu=15", safeToEvict("false"))
		test(w, w.pinned("train", "gpu-0", "nvidia.com/gpu=1", fixture.OwnedBy("Job", "train")), gpu)
	}, gpu, &pool{name: "other", max: 1, nodes: 1, size: gpuNode + " " + eightGPUs}, cpuPool(1))
}

const steeredToTheJob = "gpu-0=first gpu-1=last other-0=last"

func (w *world) wantSteering(want string) {
	w.t.Helper()
	var steered []string
	for _, node := range list[corev1.Node](w, nil) {
		if way := taints.SteeringOf(node); way != taints.Unsteered {
			steered = append(steered, node.Name+map[taints.Steering]string{taints.FillFirst: "=first", taints.FillLast: "=last"}[way])
		}
	}
	if got := strings.Join(steered, " "); got != want {
		w.t.Errorf("the steering is %q, want %q", got, want)
	}
}

// countNodeUpdates refuses those of the named nodes.
func (w *world) countNodeUpdates(refused ...string) (count *int) {
	count = new(0)
	w.apiErr = func(action k8stesting.Action) error {
		if !action.Matches("update", "nodes") {
			return nil
		}
		*count++
		if slices.Contains(refused, action.(k8stesting.UpdateAction).GetObject().(*corev1.Node).Name) {
			return errors.New("a webhook has denied the request")
		}
		return nil
	}
	return count
}

func TestPodsAreSteeredToNodesThatALongJobKeeps(t *testing.T) {
	withJob(t, func(w *world, job *app, gpu *pool) {
		w.run(2 * time.Minute)
		w.wantSteering("")
		w.run(2 * time.Minute)
		w.wantSteering(steeredToTheJob)
		if taints.Has(w.node("gpu-0"), taints.Soft) {
			t.Error("the job's node has the soft taint, which cancels the steering")
		}

		updates := w.countNodeUpdates()
		w.run(30 * time.Minute)
		if *updates > 0 {
			t.Errorf("%d updates of nodes while nothing changed", *updates)
		}
		w.wantTaint(gpu, cloudprovider.SteeringTaint, false)

		// The node's timer has been running, and steering outlasts the job.
		job.replicas = 0
		w.run(3 * stepTime)
		w.wantSteering("gpu-1=last other-0=last")
		w.run(3 * time.Minute)
		w.wantSteering("")
	})
}

func TestSteeringNeedsALongGPUJobAndANodeThatCouldGo(t *testing.T) {
	for name, arrange := range map[string]func(w *world, job *app, gpu *pool){
		"the flag is off":        func(w *world, _ *app, _ *pool) { w.options.ScaleDown.Steer = false },
		"soft taints are off":    func(w *world, _ *app, _ *pool) { w.options.ScaleDown.SoftTaintLimit = 0 },
		"scale-down is off":      func(w *world, _ *app, _ *pool) { w.options.ScaleDown.Enabled = false },
		"a dry run":              func(w *world, _ *app, _ *pool) { w.dryRun() },
		"the job has no GPU":     func(_ *world, job *app, _ *pool) { job.requests = "cpu=1" },
		"the job may be evicted": func(_ *world, job *app, _ *pool) { job.options = append(job.options, safeToEvict("true")) },
		"it is a service":        func(_ *world, job *app, _ *pool) { job.options = []fixture.PodOption{safeToEvict("false")} },
		"no node can go": func(w *world, _ *app, gpu *pool) {
			gpu.min = 2
			w.editNode("other-0", keep)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withJob(t, func(w *world, job *app, gpu *pool) {
				arrange(w, job, gpu)
				w.run(5 * time.Minute)
				w.wantSteering("")
			})
		})
	}
}

func TestNodesThatNeverGoAreFilledFirst(t *testing.T) {
	withJob(t, func(w *world, _ *app, _ *pool) {
		w.addPool(&pool{name: "fixed", min: 1, max: 1, nodes: 1, size: gpuNode + " nvidia.com/gpu=4"})
		w.editNode("gpu-1", keep)
		w.run(4 * time.Minute)
		w.wantSteering("fixed-0=first gpu-0=first gpu-1=first other-0=last")
	})
}

func TestSteeringEndsWithTheProcess(t *testing.T) {
	for name, c := range map[string]struct {
		next func(w *world)
		want string
	}{
		"nothing changes":   {func(*world) {}, steeredToTheJob},
		"the flag is off":   {func(w *world) { w.options.ScaleDown.Steer = false }, ""},
		"scale-down is off": {func(w *world) { w.options.ScaleDown.Enabled = false }, ""},
		"another lease":     {func(w *world) { w.options.Lease = "renamed" }, steeredToTheJob},
		"a group is dropped": {func(w *world) {
			w.pools = slices.DeleteFunc(w.pools, func(p *pool) bool { return p.name == "other" })
		}, "gpu-0=first gpu-1=last"},
	} {
		t.Run(name, func(t *testing.T) {
			withJob(t, func(w *world, _ *app, _ *pool) {
				w.run(4 * time.Minute)
				w.countNodeUpdates("gpu-0", "gpu-1", "other-0") // as in a crash
				w.stop()
				w.wantSteering(steeredToTheJob)

				w.apiErr = nil
				c.next(w)
				w.loop()
				w.wantSteering(c.want)
				w.stop()
				w.wantSteering("")
			})
		})
	}
}

func TestAnotherAutoscalersSteeringIsLeft(t *testing.T) {
	withJob(t, func(w *world, _ *app, _ *pool) {
		theirs := &corev1.Node{}
		theirs.Name = "theirs"
		taints.FillLast.Apply(theirs, "elsewhere/lease")
		w.put(theirs)
		w.run(4 * time.Minute)
		w.stop()
		w.wantSteering("theirs=last")
	})
}

func TestSteeringWritesAreBounded(t *testing.T) {
	withJob(t, func(w *world, _ *app, _ *pool) {
		many := &pool{name: "many", min: 25, max: 26, nodes: 25, size: gpuNode + " nvidia.com/gpu=4"}
		w.addPool(many)
		var refusing []string
		for i := range 12 {
			refusing = append(refusing, fmt.Sprint("many-", 10+i))
		}
		updates := w.countNodeUpdates(refusing...)
		for range 13 {
			*updates = 0
			w.run(stepTime)
			if *updates > w.options.ScaleDown.SoftTaintLimit {
				t.Errorf("%d updates of nodes in one loop", *updates)
			}
		}
		if got := taints.SteeringOf(w.node("gpu-0")); got != taints.FillFirst {
			t.Errorf("behind the nodes that refuse taints, the job's node has %d", got)
		}
	})
}

func TestSteeringDoesNotFightAControllerThatResetsTaints(t *testing.T) {
	withJob(t, func(w *world, _ *app, _ *pool) {
		w.run(4 * time.Minute)
		updates := w.countNodeUpdates()
		for range 9 {
			w.editNode("gpu-1", func(node *corev1.Node) { node.Spec.Taints = nil })
			w.run(stepTime)
		}
		if *updates != 3 {
			t.Errorf("%d updates in three unneeded times, want one in each", *updates)
		}
	})
}

// checkSteering asserts that steering keeps no pod off a node, touches only GPU nodes, and is not learned.
func (s *simulation) checkSteering() {
	defer s.lock()()
	for _, p := range s.stocks {
		for name := range p.machines {
			node := s.node(name)
			if node == nil || taints.SteeringOf(node) == taints.Unsteered {
				continue
			}
			isHard := func(t corev1.Taint) bool {
				return strings.HasPrefix(t.Key, "status-taint.") && t.Effect != corev1.TaintEffectPreferNoSchedule
			}
			if p.hardware == cpuOnly || !s.options.ScaleDown.Steer || slices.ContainsFunc(node.Spec.Taints, isHard) {
				s.t.Errorf("%s has the taints %v", name, node.Spec.Taints)
			}
		}
		if s.autoscaler != nil && s.template(p.pool) != nil && taints.SteeringOf(s.template(p.pool).Node) != taints.Unsteered {
			s.t.Errorf("the template of %s has a steering taint", p.name)
		}
	}
}

// checkShutdown ends a story in which the faults have stopped.
func (s *simulation) checkShutdown() {
	if len(s.transcript.violations) == 0 && s.autoscaler != nil && !s.dead.Load() {
		s.settle()
		s.stop()
		s.wantSteering("")
	}
}
