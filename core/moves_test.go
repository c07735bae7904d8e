package core

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/access"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/replacement"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// moving turns moves on, with timers of a minute and no minimum age.
func (w *world) moving() {
	w.scaleDown()
	w.options.Moves.Enabled = true
	w.options.Moves.MinAge = 0
}

// prefer ranks the pools, the most preferred first.
func (w *world) prefer(pools ...*pool) {
	w.options.ScaleUp.Expanders = []string{"priority", "least-waste"}
	object := &corev1.ConfigMap{Data: map[string]string{}}
	object.Namespace = w.options.Namespace
	object.Name = access.PriorityConfigMap
	for i, p := range pools {
		object.Data["priorities"] += fmt.Sprintf("%d: ['^%s$']\n", len(pools)-i, p.ID())
	}
	w.put(object)
}

// runServed is run, and asserts that no pod ever waits for a node.
func (w *world) runServed(d time.Duration) {
	w.t.Helper()
	for range d / stepTime {
		w.run(stepTime)
		if waiting := w.podsOn(""); len(waiting) > 0 {
			w.t.Fatalf("pod %s has no room at %s", waiting[0].Name, time.Now().Format(time.TimeOnly))
		}
	}
}

func (w *world) until(what string, holds func() bool) {
	w.t.Helper()
	for range 200 {
		if w.loop(); holds() {
			return
		}
		time.Sleep(stepTime)
	}
	w.t.Fatalf("it never happened that %s", what)
}

func (w *world) marked() (names []string) {
	for _, node := range list[corev1.Node](w, nil) {
		if taints.Has(node, taints.Replacing) || node.Annotations[replacement.Annotation] != "" {
			names = append(names, node.Name)
		}
	}
	return names
}

func (w *world) wantMarked(want ...string) {
	w.t.Helper()
	if got := w.marked(); !slices.Equal(got, want) {
		w.t.Errorf("the nodes with a replacement's mark are %v, want %v", got, want)
	}
}

// dearAndCheap has one node at 9 an hour, and none yet of a pool of half its size at 3.5.
func dearAndCheap(t *testing.T, test func(w *world, large, small *pool)) {
	t.Helper()
	large := &pool{name: "large", max: 9, nodes: 1, size: "cpu=32 memory=128Gi", price: 9}
	small := &pool{name: "small", max: 9, size: cpuNode, price: 3.5}
	scenario(t, func(w *world) { w.moving(); test(w, large, small) }, large, small)
}

// onDemandAndSpot has a GPU service on two on-demand nodes. The preferred spot pool borrows their devices.
func onDemandAndSpot(t *testing.T, test func(w *world, onDemand, spot *pool)) {
	t.Helper()
	onDemand, spot := draPool(2), draPool(0)
	onDemand.name = "ondemand"
	spot.name = "spot"
	onDemand.labels = corev1.LabelInstanceTypeStable + "=h100"
	spot.labels = onDemand.labels
	scenario(t, func(w *world) {
		w.moving()
		w.prefer(spot, onDemand)
		w.claiming("serve", 2, gpus(8))
		test(w, onDemand, spot)
	}, onDemand, spot)
}

func TestWorkReturnsToThePreferredGroupOneNodeAtATime(t *testing.T) {
	for _, byTaint := range []bool{false, true} {
		onDemandAndSpot(t, func(w *world, onDemand, spot *pool) {
			onDemand.byTaint = byTaint
			w.options.ScaleDown.DelayAfterAdd = time.Hour
			w.runServed(7 * time.Minute)
			w.wantHistory(spot, 0, 1)
			w.wantEvicted("")
			w.wantMarked("ondemand-0")
			w.wantMetric("node_replacements_count preferred", 1)
			w.wantMetric("scale_down_in_cooldown", 0)
			w.runServed(15 * time.Minute)
			w.wantHistory(spot, 0, 1, 2)
			w.wantHistory(onDemand, 2, 1, 0)
			w.wantEvicted("serve-0 serve-1")
			w.wantMarked()
			w.wantMetric("node_replacements_total completed preferred", 2)
			w.wantEvent("NodeMoveStarting", "ondemand-0", "1 new node of the preferred group spot")
		})
	}
}

func TestCPUPodsLeaveAGPUNodeForAPoolAtZero(t *testing.T) {
	gpu, cpu := draPool(1), cpuPool(0)
	scenario(t, func(w *world) {
		w.moving()
		w.override("gpu", "hourlyPrice: 49", "cpu", "hourlyPrice: 0.8")
		for _, name := range []string{"a", "b", "c"} {
			w.deploy(name, 1, "cpu=2")
		}
		w.runServed(6 * time.Minute)
		w.wantNodes("cpu-0")
		w.wantEvent("NodeMoveCompleted", "saving 48.20 an hour")
	}, gpu, cpu)
}

func TestMoveNeedsAWorthwhileSaving(t *testing.T) {
	for name, c := range map[string]struct {
		price, pod string
		grace      int64
		nodes      int
	}{
		"a small saving":               {price: "7.7", pod: "cpu=7"},
		"just enough":                  {price: "7.65", pod: "cpu=7", nodes: 1},
		"the same price":               {price: "9", pod: "cpu=7"},
		"an unknown price":             {pod: "cpu=7"},
		"a prepaid group":              {price: "0", pod: "cpu=7", nodes: 1},
		"two new nodes":                {price: "3.5", pod: "cpu=12", nodes: 2},
		"two new nodes that cost more": {price: "4", pod: "cpu=12"},
		"a drain that eats the saving": {price: "7.65", pod: "cpu=7", grace: 3600},
	} {
		t.Run(name, func(t *testing.T) {
			dearAndCheap(t, func(w *world, large, small *pool) {
				w.options.Removal.MaxGraceSeconds = 3600
				if small.price = 0; c.price != "" {
					w.override("small", "hourlyPrice: "+c.price)
				}
				w.deploy("web", 2, c.pod, func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = &c.grace })
				w.runServed(8 * time.Minute)
				w.wantTarget(small, c.nodes)
				w.wantTarget(large, 1-min(c.nodes, 1))
			})
		})
	}
}

func TestMovesEndUnderSteadyDemand(t *testing.T) {
	// The cheapest group ranks lowest, and two others are twins.
	pools := []*pool{namedPool("a", 2, 9, ""), namedPool("b", 0, 9, ""), namedPool("c", 0, 9, "")}
	scenario(t, func(w *world) {
		w.moving()
		w.override("a", "hourlyPrice: 1", "b", "hourlyPrice: 5", "c", "hourlyPrice: 5")
		w.prefer(pools[0])
		priorities := w.configMap(access.PriorityConfigMap)
		priorities.Data["priorities"] += "7: [id-b, id-c]\n"
		w.put(priorities)
		w.deploy("web", 2, "cpu=12")
		w.runServed(15 * time.Minute)
		w.wantEvicted("web-0 web-1")
		w.run(12 * time.Hour)
		w.wantEvicted("web-0 web-1")
		w.wantHistory(pools[0], 2, 1, 0)
	}, pools...)
}

func TestNodeThatAMoveBoughtRestsThroughARestart(t *testing.T) {
	dearAndCheap(t, func(w *world, large, small *pool) {
		w.deploy("web", 2, "cpu=7")
		w.runServed(6 * time.Minute)
		w.wantNodes("small-0")
		w.stop()
		w.override("large", "hourlyPrice: 1")
		w.run(110 * time.Minute)
		w.wantHistory(large, 1, 0)
		w.runServed(20 * time.Minute)
		w.wantHistory(large, 1, 0, 1)
		w.wantHistory(small, 0, 1, 0)
	})
}

func TestFullNodesAreNotDrainedOntoANearlyEmptyOne(t *testing.T) {
	for nodes, want := range map[int]int{2: 0, 8: 1} {
		single := &pool{name: "single", max: 9, nodes: nodes, size: cpuNode + " nvidia.com/gpu=1"}
		reserved := &pool{name: "reserved", max: 9, size: gpuNode + " " + eightGPUs}
		scenario(t, func(w *world) {
			w.moving()
			w.prefer(reserved, single)
			w.deploy("serve", nodes, "nvidia.com/gpu=1")
			w.runServed(25 * time.Minute)
			w.wantTarget(reserved, want)
			w.wantTarget(single, nodes*(1-want))
		}, single, reserved)
	}
}

func TestMoveWaitsForTheYoungestPodAndForTheTimer(t *testing.T) {
	dearAndCheap(t, func(w *world, _, small *pool) {
		w.options.Moves.MinAge = 30 * time.Minute
		w.options.GroupDefaults.UnneededTime = 10 * time.Minute
		web := w.deploy("web", 2, "cpu=3")
		for _, replicas := range []int{3, 4, 5} {
			w.run(14 * time.Minute)
			web.replicas = replicas
		}
		w.run(29 * time.Minute)
		w.wantHistory(small, 0)
		// The move is not worthwhile for a moment, so its timer starts over.
		w.override("small", "hourlyPrice: 9")
		w.run(stepTime)
		w.override()
		w.run(9 * time.Minute)
		w.wantHistory(small, 0)
		w.run(2 * time.Minute)
		w.wantHistory(small, 0, 1)
	})
}

func TestMoveLeavesProtectedWorkAlone(t *testing.T) {
	type options = []fixture.PodOption
	job := fixture.OwnedBy("Job", "work")
	for name, c := range map[string]struct {
		requests string
		replicas int
		pod      options
		moves    bool
	}{
		"a Job without a GPU":         {pod: options{job}},
		"a Job that is safe to evict": {pod: options{job, safeToEvict("true")}, moves: true},
		"a pod that is not restarted": {pod: options{func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }}},
		"a gang":                      {replicas: 2, pod: options{fixture.Labelled("kueue.x-k8s.io/pod-group-name=train")}},
		"do-not-disrupt, though safe": {pod: options{fixture.Annotated(doNotDisrupt, "true"), safeToEvict("true")}},
		"an only replica with a GPU":  {requests: " nvidia.com/gpu=1"},
		"the same, safe to evict":     {requests: " nvidia.com/gpu=1", pod: options{safeToEvict("true")}, moves: true},
		"two replicas with a GPU":     {requests: " nvidia.com/gpu=1", replicas: 2, moves: true},
		"an only replica without one": {moves: true},
	} {
		t.Run(name, func(t *testing.T) {
			dear := &pool{name: "dear", max: 9, nodes: 1, size: gpuNode + " " + eightGPUs, price: 9}
			cheap := &pool{name: "cheap", max: 9, size: dear.size, price: 2}
			scenario(t, func(w *world) {
				w.moving()
				w.options.Drain.KeepRunningWork = false
				w.put(&batchv1.Job{ObjectMeta: controllerMeta("work")})
				w.deploy("work", max(c.replicas, 1), "cpu=1"+c.requests, c.pod...)
				w.runServed(6 * time.Minute)
				w.wantNodes(map[bool]string{false: "dear-0", true: "cheap-0"}[c.moves])
			}, dear, cheap)
		})
	}
}

func TestPodThatLandsAfterTheLastPlanStopsTheDrain(t *testing.T) {
	dearAndCheap(t, func(w *world, _, _ *pool) {
		w.deploy("web", 2, "cpu=7")
		w.until("the drain begins", func() bool { return taints.Has(w.node("large-0"), taints.Deletion) })
		w.put(fixture.Pod("late", "cpu=15", fixture.On("large-0"), fixture.OwnedBy("ReplicaSet", "web")))
		w.run(2 * time.Minute)
		w.wantEvicted("")
		w.wantEvent("NodeMoveFailed", "pod default/late has landed")
	})
}

func TestProtectedPodThatLandsEndsTheMove(t *testing.T) {
	for _, late := range []bool{false, true} {
		dearAndCheap(t, func(w *world, large, small *pool) {
			w.deploy("web", 2, "cpu=7")
			w.until("a node is ordered", func() bool { return small.target == 1 })
			if late {
				w.untilTainted("large-0")
			}
			w.put(fixture.Pod("train", "cpu=1", fixture.On("large-0"), fixture.OwnedBy("ReplicaSet", "web"), safeToEvict("false")))
			w.run(10 * time.Minute)
			w.wantEvicted("")
			w.wantInService("large-0")
			w.wantMarked()
			w.wantHistory(large, 1)
			w.wantHistory(small, 0, 1, 0)
		})
	}
}

// startSlowly makes the app's next pods wait for start.
func (w *world) startSlowly(a *app) (start func()) {
	w.settle()
	a.options = append(a.options, func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending })
	return func() {
		a.options = a.options[:len(a.options)-1]
		for _, pod := range w.podsOf(a) {
			pod.Status.Phase = corev1.PodRunning
			w.put(pod)
		}
	}
}

func TestMoveKeepsAReadyReplicaOfEachWorkload(t *testing.T) {
	dearAndCheap(t, func(w *world, _, _ *pool) {
		start := w.startSlowly(w.deploy("web", 4, "cpu=3"))
		w.runServed(10 * time.Minute)
		if len(w.evicted) != 2 {
			t.Errorf("%d of 4 replicas were evicted before another was ready", len(w.evicted))
		}
		start()
		w.runServed(2 * time.Minute)
		w.wantNodes("small-0")
	})
}

// threeIntoOne has three full nodes that only pay when they move together, and two that cannot move.
func threeIntoOne(t *testing.T, test func(w *world, small, large *pool, web *app)) {
	t.Helper()
	small := &pool{name: "small", max: 9, nodes: 5, size: cpuNode, price: 4, byTaint: true}
	large := &pool{name: "large", max: 9, size: gpuNode, price: 9}
	scenario(t, func(w *world) {
		w.moving()
		w.pinned("kept", "small-0", "cpu=12", safeToEvict("false"))
		w.pinned("picky", "small-2", "cpu=12", fixture.Selecting(poolLabel+"=small"))
		w.settle()
		test(w, small, large, w.deploy("web", 3, "cpu=12"))
	}, small, large)
}

func TestSeveralNodesMoveIntoOneAndAreDrainedInTurn(t *testing.T) {
	threeIntoOne(t, func(w *world, small, large *pool, web *app) {
		start := w.startSlowly(web)
		w.runServed(10 * time.Minute)
		w.wantEvicted("web-0")
		w.wantMarked("small-3", "small-4")
		start()
		w.runServed(5 * time.Minute)
		w.wantNodes("large-0 small-0 small-2")
		w.wantHistory(small, 5, 4, 3, 2)
		w.wantHistory(large, 0, 1)
	})
}

func TestMoveSurvivesARestartAtEveryStep(t *testing.T) {
	for loops := 1; loops < 22; loops++ {
		threeIntoOne(t, func(w *world, small, large *pool, _ *app) {
			w.runServed(time.Duration(loops-1) * stepTime)
			w.loop()
			w.stop()
			w.runServed(10 * time.Minute)
			w.wantHistory(large, 0, 1)
			w.wantTarget(small, 2)
			w.wantMarked()
		})
	}
}

func TestMoveIsRecordedBeforeItsOrderAndNeverOrderedByASuccessor(t *testing.T) {
	dearAndCheap(t, func(w *world, _, small *pool) {
		w.deploy("web", 2, "cpu=7")
		w.apiErr = func(action k8stesting.Action) error {
			if update, ok := action.(interface{ GetObject() runtime.Object }); ok && action.Matches("update", "nodes") &&
				replacement.IsSource(update.GetObject().(*corev1.Node)) {
				return errors.New("refused")
			}
			return nil
		}
		w.run(3 * time.Minute)
		w.wantHistory(small, 0)

		w.apiErr = nil
		small.increaseErr = cloudprovider.ErrUnknownOutcome
		w.loop()
		w.stop()
		small.increaseErr = nil
		w.run(time.Minute)
		w.wantMarked("large-0")
		w.run(5 * time.Minute)
		w.wantMarked()
		w.wantHistory(small, 0)
	})
}

func TestMarksAreCleanedUpWithMovesOff(t *testing.T) {
	dearAndCheap(t, func(w *world, _, small *pool) {
		w.deploy("web", 2, "cpu=7")
		small.soldOut = true
		w.until("a node is ordered", func() bool { return small.target == 1 })
		w.stop()
		w.options.Moves.Enabled = false
		w.run(stepTime)
		w.wantMarked()
		w.wantHistory(small, 0, 1, 0)
	})
}

func TestRecordsThatCannotBeReadAreCleanedUp(t *testing.T) {
	for _, text := range []string{"{", `{"replacement": {}}`, `{"replacement": {"id": "x", "target": "id-small", "to": -4}}`} {
		dearAndCheap(t, func(w *world, large, _ *pool) {
			w.deploy("web", 2, "cpu=15")
			w.options.Moves.MaxAtOnce = 0
			w.editNode("large-0", func(n *corev1.Node) { n.Annotations = map[string]string{replacement.Annotation: text} })
			w.run(time.Minute)
			w.wantMarked()
			w.wantHistory(large, 1)
		})
	}
}

func TestStoredMoveOfTheFirstFormatResumes(t *testing.T) {
	dearAndCheap(t, func(w *world, large, small *pool) {
		w.deploy("web", 2, "cpu=7")
		w.options.Moves.MaxAtOnce = 0
		w.editNode("large-0", func(n *corev1.Node) {
			n.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/replacement.v1": `{"owner":"kube-system/cluster-autoscaler",` +
				`"replacement":{"id":"1a2b3c4d","reason":"cheaper","target":"id-small","from":0,"to":1,` +
				`"started":"2000-01-01T00:00:00Z","deadline":"2000-01-01T00:30:00Z","hourlySaving":5.5}}`}
		})
		w.resize(small, 1)
		w.runServed(5 * time.Minute)
		w.wantHistory(large, 1, 0)
		w.wantEvent("NodeMoveCompleted", "saving 5.50")
	})
}

func TestPendingPodsMayTakeAMovesNodes(t *testing.T) {
	dearAndCheap(t, func(w *world, large, small *pool) {
		w.deploy("web", 2, "cpu=7")
		w.until("a node is ordered", func() bool { return small.target == 1 })
		urgent := w.deploy("urgent", 1, "cpu=15", fixture.Selecting(poolLabel+"=small"))
		w.run(10 * time.Minute)
		w.wantRunning(urgent, 1)
		w.wantHistory(small, 0, 1)
		w.wantHistory(large, 1)
		w.wantMarked()
		w.wantMetric("node_replacements_total cancelled cheaper", 1)
	})
}

func TestSoldOutGroupIsTriedLessAndLessOftenAndStarvesNoOther(t *testing.T) {
	spot, reserved, onDemand := namedPool("spot", 0, 9, ""), namedPool("reserved", 0, 1, ""), namedPool("ondemand", 2, 9, "")
	spot.soldOut = true
	spot.failure = &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: "soldOut"}
	scenario(t, func(w *world) {
		w.moving()
		w.prefer(spot, reserved, onDemand)
		w.deploy("web", 2, "cpu=12")
		w.runServed(10 * time.Minute)
		w.wantHistory(reserved, 0, 1)
		w.stop()
		w.runServed(20 * time.Minute)
		w.wantHistory(spot, 0, 1, 0)
		w.runServed(60 * time.Minute)
		w.wantHistory(spot, 0, 1, 0, 1, 0)
		spot.soldOut = false
		spot.failure = nil
		w.runServed(10 * time.Minute)
		w.wantTarget(onDemand, 0)
	}, spot, reserved, onDemand)
}

func TestWorkDoesNotSwingBackAfterASpotNodeIsLost(t *testing.T) {
	spot, onDemand := namedPool("spot", 1, 9, ""), namedPool("ondemand", 1, 9, "")
	scenario(t, func(w *world) {
		w.moving()
		w.prefer(spot, onDemand)
		w.deploy("web", 1, "cpu=12")
		w.loop()
		w.resize(spot, 0)
		w.runServed(29 * time.Minute)
		w.wantHistory(spot, 1, 0)
		w.runServed(8 * time.Minute)
		w.wantNodes("spot-1")
	}, spot, onDemand)
}

func TestIdlePreferredNodeIsUsedAndNotBoughtBack(t *testing.T) {
	reserved, onDemand := namedPool("reserved", 1, 9, ""), namedPool("ondemand", 1, 9, "")
	scenario(t, func(w *world) {
		w.moving()
		w.prefer(reserved, onDemand)
		w.deploy("web", 1, "cpu=12")
		w.runServed(10 * time.Minute)
		w.wantHistory(reserved, 1)
		w.wantHistory(onDemand, 1, 0)
	}, reserved, onDemand)
}

func refuseRemoval([]*corev1.Node) error { return errors.New("an order is unfilled") }

func TestMoveKeepsTheClustersMinimum(t *testing.T) {
	dearAndCheap(t, func(w *world, _, small *pool) {
		w.options.Limits.Cores.Min = 20
		w.deploy("web", 2, "cpu=7")
		w.run(3 * time.Minute)
		w.wantHistory(small, 0)
		w.wantAnswer("node large-0", "the cluster is at a minimum")
	})
}

func TestMoveEvictsNothingUntilItsSourcesAreClosed(t *testing.T) {
	threeIntoOne(t, func(w *world, _, large *pool, _ *app) {
		w.until("a node is ordered", func() bool { return large.target == 1 })
		w.apiErr = func(action k8stesting.Action) error {
			if update, ok := action.(k8stesting.UpdateAction); ok && action.Matches("update", "nodes") &&
				update.GetObject().(*corev1.Node).Name == "small-4" {
				return errors.New("refused")
			}
			return nil
		}
		w.runServed(4 * time.Minute)
		w.wantEvicted("")
	})
}

func TestMoveKeepsBoundsAndBudgets(t *testing.T) {
	for name, c := range map[string]struct {
		set  func(w *world, onDemand, spot *pool)
		want int
	}{
		"nothing in the way":   {func(*world, *pool, *pool) {}, 1},
		"the source's minimum": {func(_ *world, onDemand, _ *pool) { onDemand.min = 2 }, 0},
		"the target's maximum": {func(_ *world, _, spot *pool) { spot.max = 0 }, 0},
		"the cluster's limit":  {func(w *world, _, _ *pool) { w.options.Limits.MaxNodes = 2 }, 0},
		"a budget of zero":     {func(w *world, _, _ *pool) { w.options.Moves.MaxAtOnce = 0 }, 0},
		"a tenth of the group": {func(w *world, _, _ *pool) { w.options.Moves.MaxAtOnce = 5 }, 1},
		"a closed schedule":    {func(w *world, _, _ *pool) { w.options.Moves.Schedule = "CRON_TZ=UTC * 1-5 * * *" }, 0},
		"an open schedule":     {func(w *world, _, _ *pool) { w.options.Moves.Schedule = "CRON_TZ=Europe/Paris * 1-5 * * *" }, 1},
		"a group that refuses": {func(_ *world, onDemand, _ *pool) { onDemand.checkRemoval = refuseRemoval }, 0},
		"a spent budget":       {func(w *world, _, _ *pool) { w.budget("serve", 0) }, 0},
		"scale-down off":       {func(w *world, _, _ *pool) { w.options.ScaleDown.Enabled = false }, 0},
		"a dry run":            {func(w *world, _, _ *pool) { w.dryRun() }, 0},
		"an unready node":      {func(w *world, _, _ *pool) { w.editNode("ondemand-1", withCondition("Ready", "False", "")) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onDemandAndSpot(t, func(w *world, onDemand, spot *pool) {
				c.set(w, onDemand, spot)
				w.run(5 * time.Minute)
				w.wantTarget(spot, c.want)
			})
		})
	}
}

func TestRefusedDrainIsNotTriedAgainAtOnce(t *testing.T) {
	dearAndCheap(t, func(w *world, _, small *pool) {
		w.deploy("web", 2, "cpu=7")
		w.refuseEvictions = true
		w.runServed(30 * time.Minute)
		w.wantHistory(small, 0, 1, 0)
		w.wantMarked()
		w.wantEvent("NodeMoveFailed", "the removal of large-0 failed")
	})
}

func TestSavingsShowWithMovesOff(t *testing.T) {
	dearAndCheap(t, func(w *world, large, _ *pool) {
		w.options.Moves.Enabled = false
		w.resize(large, 3)
		w.deploy("web", 3, "cpu=10", fixture.Avoiding(corev1.LabelHostname, "app=web"))
		w.pinned("kept", "large-2", "cpu=1", safeToEvict("false"))
		w.run(5 * time.Minute)
		w.wantAnswer("cost", "Together they would save 11.00 an hour", "large-0 small 1 1 cheaper 5.50 Moves are off.")
		w.wantAnswer("node large-2", "It is not moved: pod default/kept-0 is annotated")
		w.wantMetric("node_replacement_hourly_savings", 11)
		w.wantMarked()
	})
}

func TestMoveIsInTheHistoryWithItsOutcome(t *testing.T) {
	dearAndCheap(t, func(w *world, _, small *pool) {
		w.deploy("web", 2, "cpu=7")
		w.until("a node is ordered", func() bool { return small.target == 1 })
		w.run(stepTime)
		w.wantAnswer("replacements", "large-0 small 1 2 cheaper 5.50 The new nodes of group small are not usable yet.")
		w.stop()
		w.run(5 * time.Minute)
		w.wantAnswer("decisions", "Done small large-0 Decided to start a move from large-0 to 1 new node of the cheaper group small",
			"Done large large-0 Decided to remove node large-0 and move its 2 pods")
	})
}
