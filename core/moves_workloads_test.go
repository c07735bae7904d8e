package core

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// fourSlowReplicas has one on each on-demand node, and prefers spot. Their successors are not ready until start is called.
func fourSlowReplicas(t *testing.T, test func(w *world, onDemand *pool, start func())) {
	t.Helper()
	spot, onDemand := namedPool("spot", 0, 9, ""), namedPool("ondemand", 4, 9, "")
	scenario(t, func(w *world) {
		w.moving()
		w.prefer(spot, onDemand)
		test(w, onDemand, w.startSlowly(w.deploy("web", 4, "cpu=12")))
	}, spot, onDemand)
}

func TestNextMoveWaitsUntilTheEvictedPodsAreReadyAgain(t *testing.T) {
	fourSlowReplicas(t, func(w *world, onDemand *pool, start func()) {
		w.runServed(12 * time.Minute)
		w.wantEvicted("web-0")
		w.wantAnswer("replacements", "The pods that were evicted are not ready again")
		start()
		w.runServed(10 * time.Minute)
		w.wantTarget(onDemand, 0)
	})
}

func TestNextLeaderWaitsForThePodsThatTheLastMoveEvicted(t *testing.T) {
	for _, recovers := range []bool{true, false} {
		fourSlowReplicas(t, func(w *world, onDemand *pool, start func()) {
			w.runServed(8 * time.Minute)
			w.wantTarget(onDemand, 3)
			w.stop()
			w.runServed(10 * time.Minute)
			w.wantEvicted("web-0")
			if recovers {
				start()
				w.runServed(10 * time.Minute)
				w.wantTarget(onDemand, 0)
			} else {
				w.runServed(20 * time.Minute)
				w.wantTarget(onDemand, 2)
			}
		})
	}
}

func TestDryRunThatIsAheadOfTheLeaderReportsNoFailedMove(t *testing.T) {
	dearAndCheap(t, func(w *world, _, small *pool) {
		w.deploy("web", 2, "cpu=7")
		w.until("the source is closed", func() bool {
			return slices.ContainsFunc(get[corev1.Node](w, "", "large-0").Spec.Taints, func(taint corev1.Taint) bool {
				return taint.Key == taints.Replacing && taint.Effect == corev1.TaintEffectNoSchedule
			})
		})
		w.stop()
		w.dryRun()
		w.run(time.Minute)
		if decisions := w.answer("decisions"); strings.Contains(decisions, "failed") {
			t.Errorf("the dry run reports a failure: %s", decisions)
		}
		w.wantAnswer("replacements", "large-0")
		w.wantHistory(small, 0, 1)
	})
}

func TestMoveIsGivenUpWhenTheEvictedPodsNeverGetReady(t *testing.T) {
	threeIntoOne(t, func(w *world, _, _ *pool, web *app) {
		w.startSlowly(web)
		w.runServed(5 * time.Minute)
		w.run(35 * time.Minute)
		w.wantEvicted("web-0")
		w.wantMarked()
		w.wantEvent("NodeMoveFailed", "its time ran out while the pods that were evicted are not ready again")
	})
}

func TestMoveDoesNotWaitForPodsThatWereNeverReady(t *testing.T) {
	threeIntoOne(t, func(w *world, _, _ *pool, web *app) {
		web.options = append(web.options, func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending })
		w.runServed(8 * time.Minute)
		w.wantNodes("large-0 small-0 small-2")
	})
}

// twoMovesAtOnce has one replica in each of two groups, and both are moved together.
func twoMovesAtOnce(t *testing.T, test func(w *world, spot *pool, web *app)) {
	t.Helper()
	spot, a, b := namedPool("spot", 0, 9, ""), namedPool("a", 1, 1, ""), namedPool("b", 1, 1, "")
	scenario(t, func(w *world) {
		w.moving()
		w.options.Moves.MaxAtOnce = 2
		w.options.ScaleDown.MaxDrainParallelism = 2
		w.options.Removal.DelayAfterTaint = time.Minute
		w.prefer(spot, a, b)
		test(w, spot, w.deploy("web", 2, "cpu=12"))
	}, spot, a, b)
}

func TestMovesAtOnceLeaveAReadyReplicaAndWaitTheirTurn(t *testing.T) {
	for _, replicas := range []int{2, 4} {
		twoMovesAtOnce(t, func(w *world, spot *pool, web *app) {
			web.replicas = replicas
			web.requests = fmt.Sprint("cpu=", 24/replicas)
			start := w.startSlowly(web)
			// Both new nodes come at the same moment.
			spot.soldOut = true
			w.runServed(3 * time.Minute)
			spot.soldOut = false
			w.runServed(7 * time.Minute)
			if len(w.evicted) == 0 || len(w.evicted) == replicas {
				t.Errorf("%d of %d replicas were evicted before another was ready", len(w.evicted), replicas)
			}
			start()
			w.runServed(3 * time.Minute)
			w.wantNodes("spot-0 spot-1")
			w.wantHistory(spot, 0, 1, 2)
		})
	}
}

func TestEachOfTheNodesThatMovesBuyAtOnceRests(t *testing.T) {
	twoMovesAtOnce(t, func(w *world, _ *pool, _ *app) {
		w.runServed(10 * time.Minute)
		w.prefer(w.pools[1], w.pools[0])
		w.run(time.Minute)
		for _, name := range []string{"spot-0", "spot-1"} {
			w.wantAnswer("node "+name, "a move bought it")
		}
	})
}

func TestMoveKeepsItsNodeWhileABudgetRecovers(t *testing.T) {
	dearAndCheap(t, func(w *world, _, small *pool) {
		w.deploy("web", 2, "cpu=7")
		w.until("a node is ordered", func() bool { return small.target == 1 })
		w.budget("web", 0)
		w.runServed(6 * time.Minute)
		w.wantEvicted("")
		w.budget("web", 2)
		w.runServed(2 * time.Minute)
		w.wantNodes("small-0")
	})
}

func TestReplicasThatMustShareANodeAreNotSplit(t *testing.T) {
	volume := func(mode corev1.PersistentVolumeAccessMode) func(*world) fixture.PodOption {
		return func(w *world) fixture.PodOption {
			claim := volumeClaim("data", "1Gi")
			claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{mode}
			w.bindOn("", claim)
			anywhere := get[corev1.PersistentVolume](w, "", "data")
			anywhere.Spec.NodeAffinity = nil
			w.put(anywhere)
			return fixture.Mounting(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}})
		}
	}
	for name, c := range map[string]struct {
		tie   func(*world) fixture.PodOption
		moves bool
	}{
		"a GPU claim": {tie: func(w *world) fixture.PodOption {
			w.put(fixture.Claim("shared", gpus(2)))
			return fixture.Sharing("shared")
		}},
		"an affinity":             {tie: func(*world) fixture.PodOption { return fixture.Joining(corev1.LabelHostname, "app=serve") }},
		"a volume for one node":   {tie: volume(corev1.ReadWriteOnce)},
		"a volume for many nodes": {tie: volume(corev1.ReadWriteMany), moves: true},
	} {
		t.Run(name, func(t *testing.T) {
			dear, cheap := draPool(1), draPool(1)
			dear.name = "dear"
			cheap.name = "cheap"
			cheap.min = 1
			scenario(t, func(w *world) {
				w.moving()
				w.options.Repair.Enabled = true
				w.options.Repair.Delay = time.Minute
				w.options.GroupDefaults.GPUUtilizationThreshold = 0
				w.prefer(cheap, dear)
				w.startOn["serve-0"], w.startOn["serve-1"] = "dear-0", "dear-0"
				w.startSlowly(w.claiming("serve", 2, gpus(1), c.tie(w)))
				w.run(5 * time.Minute)
				if c.moves {
					w.wantEvicted("serve-0")
					return
				}
				w.wantEvicted("")
				w.wantAnswer("node dear-0", "can leave only together with")
				// A repair cannot keep one of them ready, and does not try.
				w.editNode("dear-0", failGPU)
				w.run(5 * time.Minute)
				w.wantNodes("cheap-0")
			}, dear, cheap)
		})
	}
}

func TestGroupWhoseNewNodeDoesNotTakeThePodsGetsNoFurtherMove(t *testing.T) {
	onDemand := &pool{name: "ondemand", max: 9, nodes: 4, size: gpuNode + " " + eightGPUs}
	driverless := &pool{name: "driverless", max: 9, size: gpuNode, declares: eightGPUs}
	scenario(t, func(w *world) {
		w.moving()
		w.options.GroupDefaults.StartupTime = 2 * time.Minute
		w.prefer(driverless, onDemand)
		w.deploy("serve", 4, eightGPUs)
		w.runServed(25 * time.Minute)
		w.wantHistory(driverless, 0, 1, 0)
		w.wantEvent("NodeMoveFailed", "the new node driverless-0 does not take pod")
	}, onDemand, driverless)
}

func TestIdleNodeIsNotHeldForAMoveThatNeverStarts(t *testing.T) {
	reserved, onDemand := namedPool("reserved", 1, 9, ""), namedPool("ondemand", 2, 9, "")
	scenario(t, func(w *world) {
		w.moving()
		w.prefer(reserved, onDemand)
		w.pinned("web", "ondemand-0", "cpu=12")
		w.editNode("ondemand-1", keep)
		w.editNode("ondemand-1", withCondition("Ready", "False", ""))
		w.run(45 * time.Minute)
		w.wantEvicted("")
		w.wantHistory(reserved, 1, 0)
	}, reserved, onDemand)
}

func TestNodeThatOnlyARejectedMoveCountedOnIsStillMoved(t *testing.T) {
	a, b := namedPool("a", 1, 1, "old=yes"), namedPool("b", 1, 1, "old=yes")
	cheap := namedPool("cheap", 0, 9, "")
	scenario(t, func(w *world) {
		w.moving()
		w.options.GroupDefaults.UtilizationThreshold = 0
		w.prefer(cheap)
		// Emptying a-0 would put this pod on b-0, and leave a new node nearly empty.
		w.pinned("picky", "a-0", "cpu=9", fixture.Selecting("old=yes"))
		w.pinned("web", "a-0", "cpu=1")
		for _, name := range []string{"x", "y", "z"} {
			w.pinned(name, "b-0", "cpu=2")
		}
		w.runServed(6 * time.Minute)
		w.wantHistory(b, 1, 0)
	}, a, b, cheap)
}

func TestMovesThatCannotStartDoNotStarveTheSearch(t *testing.T) {
	const nodes = 30
	stuck := &pool{name: "stuck", max: 99, nodes: nodes, size: gpuNode}
	free, cheap := &pool{name: "free", max: 9, nodes: 1, size: gpuNode}, &pool{name: "cheap", max: 99, size: gpuNode}
	scenario(t, func(w *world) {
		w.moving()
		w.override("stuck", "hourlyPrice: 20", "free", "hourlyPrice: 10", "cheap", "hourlyPrice: 8")
		stuck.own = func(options *config.Group) { options.UnneededTime = time.Hour }
		w.put(&appsv1.ReplicaSet{ObjectMeta: controllerMeta("web")})
		for _, node := range list[corev1.Node](w, nil) {
			for i := range 100 {
				w.put(fixture.Pod(fmt.Sprint(node.Name, "-", i), "cpu=600m", fixture.On(node.Name), fixture.OwnedBy("ReplicaSet", "web")))
			}
			synctest.Wait()
		}
		w.run(3 * time.Minute)
		w.wantHistory(cheap, 0, 1)
	}, stuck, free, cheap)
}
