package core

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8stesting "k8s.io/client-go/testing"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

func (w *world) wantTainted(name string) {
	w.t.Helper()
	if node := w.node(name); node == nil || !taints.Has(node, taints.Deletion) {
		w.t.Errorf("node %s has no deletion taint", name)
	}
}

// refuseEvictionsIf fails the evictions, dry runs included, for which refuse is true.
func (w *world) refuseEvictionsIf(refuse func(*policyv1.Eviction) bool) {
	w.apiErr = func(action k8stesting.Action) error {
		if action.GetSubresource() == "eviction" && refuse(action.(k8stesting.CreateAction).GetObject().(*policyv1.Eviction)) {
			return errOutage
		}
		return nil
	}
}

// The end-to-end tests hold the same rules against a real API server.
func TestBudgetsAreReadAsTheEvictionAPIReadsThem(t *testing.T) {
	type budget = policyv1.PodDisruptionBudget
	ready := func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	crashing := func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
	}
	alwaysAllow := func(b *budget) { b.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow) }
	justHealthy := func(b *budget) {
		b.Status.CurrentHealthy = 2
		b.Status.DesiredHealthy = 2
	}
	allowing := func(b *budget) { b.Status.DisruptionsAllowed = 1 }
	for name, c := range map[string]struct {
		pod     fixture.PodOption
		budgets []func(*budget)
		why     string
	}{
		"crashing under AlwaysAllow":     {crashing, []func(*budget){alwaysAllow}, ""},
		"ready under AlwaysAllow":        {ready, []func(*budget){alwaysAllow}, "allows no disruption"},
		"crashing beside enough healthy": {crashing, []func(*budget){justHealthy}, ""},
		"ready among just enough":        {ready, []func(*budget){justHealthy}, "allows no disruption"},
		"still pending": {
			func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending },
			[]func(*budget){justHealthy, alwaysAllow},
			"",
		},
		"two budgets":                      {ready, []func(*budget){allowing, allowing}, "more than one PodDisruptionBudget"},
		"a budget whose status is old":     {ready, []func(*budget){func(b *budget) { allowing(b); b.Generation = 1 }}, "not up to date"},
		"safe to evict, but out of budget": {safeToEvict("true"), []func(*budget){func(*budget) {}}, "allows no disruption"},
	} {
		t.Run(name, func(t *testing.T) {
			draining(t, func(w *world, cpu *pool) {
				for i, edit := range c.budgets {
					b := &budget{ObjectMeta: controllerMeta(fmt.Sprint("budget", i))}
					b.Spec.Selector = &metav1.LabelSelector{}
					edit(b)
					w.put(b)
				}
				w.put(&appsv1.ReplicaSet{ObjectMeta: controllerMeta("web")})
				w.put(fixture.Pod("web", "cpu=1", fixture.On("cpu-0"), fixture.OwnedBy("ReplicaSet", "web"), c.pod))
				w.run(3 * time.Minute)
				if c.why == "" {
					w.wantHistory(cpu, 2, 1)
					return
				}
				w.wantNoEvent("ScaleDown")
				w.wantAnswer("node cpu-0", c.why)
			})
		})
	}
}

func TestDrainThatHasCostAPodWaitsForTheBudget(t *testing.T) {
	cpu := cpuPool(3)
	scenario(t, func(w *world) {
		w.scaleDown()
		w.editNode("cpu-2", keep)
		w.deploy("model", 2, "cpu=1")
		w.pinned("web", "cpu-1", "cpu=4")
		w.startOn["model-2"] = "cpu-2"
		w.startOn["model-3"] = "cpu-2"
		var loading atomic.Bool
		loading.Store(true)
		w.refuseEvictionsIf(func(e *policyv1.Eviction) bool {
			return loading.Load() && e.Name == "model-1" && e.DeleteOptions.DryRun == nil
		})
		w.untilTainted("cpu-0")
		w.run(10 * time.Minute)
		w.wantTainted("cpu-0")
		w.wantNodes("cpu-0 cpu-2") // the wait has held no other drain up

		loading.Store(false)
		w.run(time.Minute)
		w.wantNodes("cpu-2")
		w.wantNoEvent("ScaleDownFailed")
	}, cpu)
}

func TestDrainThatWouldBeRefusedCostsNoPod(t *testing.T) {
	draining(t, func(w *world, _ *pool) {
		w.pinned("guarded", "cpu-0", "cpu=1")
		w.pinned("web", "cpu-0", "cpu=1")
		w.refuseEvictionsIf(func(e *policyv1.Eviction) bool { return e.Name == "guarded-0" })
		w.untilTainted("cpu-0")
		w.run(140 * time.Second)
		w.wantEvicted("")
		w.wantInService("cpu-0")
	})
}

func TestBudgetThatCannotRecoverStartsNoDrain(t *testing.T) {
	draining(t, func(w *world, _ *pool) {
		w.budget("bare", 1)
		for _, name := range []string{"a", "b"} {
			w.put(fixture.Pod(name, "cpu=1", fixture.On("cpu-0"), fixture.Labelled("app=bare"), safeToEvict("true")))
		}
		w.run(3 * time.Minute)
		w.wantEvicted("")
		w.wantAnswer("node cpu-0", "no controller would replace")
	})
}

func TestDrainThatHasCostAPodOutlastsSetbacks(t *testing.T) {
	for name, setback := range map[string]func(*world, *pool) (end func()){
		"a pod that stops slowly": func(w *world, _ *pool) func() {
			w.stopTime = 3 * time.Minute
			return func() {}
		},
		"a pod that may move lands": func(w *world, _ *pool) func() {
			unlock := w.lock()
			w.stopTime = 10 * time.Second
			unlock()
			time.Sleep(8 * time.Second)
			w.put(fixture.Pod("late", "cpu=1", fixture.On("cpu-0"), safeToEvict("true")))
			return func() {}
		},
		"a busy cloud": func(_ *world, p *pool) func() {
			p.failDeletions(errOutage)
			return func() { p.failDeletions(nil) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			draining(t, func(w *world, cpu *pool) {
				w.options.Removal.MaxGraceSeconds = 30
				w.pinned("web", "cpu-0", "cpu=1")
				w.untilTainted("cpu-0")
				end := setback(w, cpu)
				w.run(40 * time.Second)
				end()
				w.run(4 * time.Minute)
				w.wantHistory(cpu, 2, 1)
				w.wantNoEvent("ScaleDownFailed")
			})
		})
	}
}

func TestPodThatWouldComeBackIsNotEvicted(t *testing.T) {
	for name, arrange := range map[string]func(*world){
		"it tolerates every taint": func(w *world) { w.pinned("web", "cpu-0", "cpu=1", fixture.Tolerating("")) },
		"it tolerates the taint, and there is no cordon": func(w *world) {
			w.options.Removal.Cordon = false
			w.pinned("web", "cpu-0", "cpu=1", fixture.Tolerating(taints.Deletion))
		},
		"its template names the node": func(w *world) {
			w.pinned("web", "cpu-0", "cpu=1")
			set := get[appsv1.ReplicaSet](w, fixture.Namespace, "web")
			set.Spec.Template.Spec.NodeName = "cpu-0"
			w.put(set)
		},
	} {
		t.Run(name, func(t *testing.T) {
			draining(t, func(w *world, _ *pool) {
				arrange(w)
				w.run(5 * time.Minute)
				w.wantEvicted("")
				w.wantAnswer("node cpu-0", "default/web-0", "its replacement", "To release")
			})
		})
	}
}

func TestTolerantPodThatIsSafeToEvictIsEvictedOnce(t *testing.T) {
	draining(t, func(w *world, cpu *pool) {
		w.pinned("web", "cpu-0", "cpu=1", fixture.Tolerating(""), safeToEvict("true"))
		w.run(5 * time.Minute)
		w.wantEvicted("web-0")
		w.wantHistory(cpu, 2, 1)
	})
}

func TestDaemonSetPodGetsItsGracePeriodAndNoMore(t *testing.T) {
	draining(t, func(w *world, cpu *pool) {
		w.stopTime = time.Hour
		w.options.Removal.EvictDaemonsFromEmpty = true
		w.daemonSet("logs", "cpu=1", nil, func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(120)) })
		w.untilTainted("cpu-0")
		w.run(2 * time.Minute)
		w.wantEvicted("logs-cpu-0")
		w.wantHistory(cpu, 2)
		w.run(time.Minute)
		w.wantHistory(cpu, 2, 1)
	})
}

func TestNodeIsNotExplainedByAnotherNodesPod(t *testing.T) {
	t.Run("one that the simulation has moved here", func(t *testing.T) {
		scenario(t, func(w *world) {
			w.scaleDown()
			w.options.GroupDefaults.UnneededTime = time.Hour
			w.budget("small", 1)
			w.pinned("small", "cpu-0", "cpu=1")
			w.pinned("large", "cpu-1", "cpu=2")
			w.run(time.Minute)
			if text := w.get("/api/v1/node?name=cpu-1"); strings.Contains(text, "PodDisruptionBudget") {
				w.t.Errorf("a budget that covers no pod of the node is blamed:\n%s", text)
			}
		}, cpuPool(2))
	})
	t.Run("one that has left", func(t *testing.T) {
		draining(t, func(w *world, _ *pool) {
			w.options.ScaleDown.RecheckTimeout = time.Hour
			w.pinned("db", "cpu-0", "cpu=1", safeToEvict("false"))
			w.run(time.Minute)
			w.startOn["db-1"] = "cpu-1"
			w.removePod(w.podsOn("cpu-0")[0])
			w.run(stepTime)
			w.wantAnswer("node cpu-0", "It is not needed")
		})
	})
}

func TestIdleTimersOutlastPassingErrors(t *testing.T) {
	for name, fail := range map[string]func(*world, *pool, error){
		"a refresh":        func(w *world, _ *pool, err error) { w.refreshErr = err },
		"a group's target": func(_ *world, p *pool, err error) { p.readErr = err },
		"an access review": func(w *world, _ *pool, err error) {
			w.apiErr = func(action k8stesting.Action) error {
				if action.Matches("create", "selfsubjectaccessreviews") {
					return err
				}
				return nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			draining(t, func(w *world, cpu *pool) {
				w.loopsFail = true
				w.options.GroupDefaults.UnneededTime = 10 * time.Minute
				for range 3 {
					w.run(4 * time.Minute)
					fail(w, cpu, errOutage)
					w.run(80 * time.Second)
					fail(w, cpu, nil)
				}
				w.wantHistory(cpu, 2, 1)
			})
		})
	}
}

func TestGroupThatCannotShrinkSafelyKeepsItsNodes(t *testing.T) {
	for why, arrange := range map[string]func(*pool){
		"threshold is 50":   func(p *pool) { p.own = func(g *config.Group) { g.UtilizationThreshold = 50 } },
		"threshold is 1.01": func(p *pool) { p.own = func(g *config.Group) { g.GPUUtilizationThreshold = 1.01 } },
		"the cloud picks":   func(p *pool) { p.checkRemoval = func([]*corev1.Node) error { return errors.New("the cloud picks") } },
	} {
		t.Run(why, func(t *testing.T) {
			odd := &pool{name: "odd", max: 9, nodes: 1, size: cpuNode}
			arrange(odd)
			scenario(t, func(w *world) {
				w.scaleDown()
				w.run(5 * time.Minute)
				w.wantNodes("odd-0")
				w.wantAnswer("node odd-0", why)
				if events := w.matching("ScaleDownRefused", "odd", why); len(events) != 1 {
					w.t.Errorf("the warnings are %q, want one", events)
				}
			}, odd, cpuPool(1))
		})
	}
}

func TestGroupIsAskedAboutAllNodesThatGoTogether(t *testing.T) {
	cpu := cpuPool(4)
	cpu.checkRemoval = func(nodes []*corev1.Node) error {
		if len(nodes)+len(cpu.deletes) > 2 {
			return errors.New("the zones would be uneven")
		}
		return nil
	}
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.Removal.DelayAfterTaint = time.Minute
		w.run(10 * time.Minute)
		w.wantHistory(cpu, 4, 3, 2)
	}, cpu)
}

func TestAnotherAutoscalersTaintStaysWhileItMayBeAtWork(t *testing.T) {
	for _, byTaint := range []bool{false, true} {
		cpu := cpuPool(2)
		cpu.byTaint = byTaint
		scenario(t, func(w *world) {
			w.scaleDown()
			w.foreignTaints = 1
			w.editNode("cpu-0", func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{taints.New(taints.Deletion, time.Now())} })
			time.Sleep(time.Minute)
			w.run(3 * time.Minute)
			w.wantTainted("cpu-0")
			if byTaint {
				w.wantHistory(cpu, 2) // the cloud could take the node that the other is draining
			}
			w.editNode("cpu-0", keep)
			w.run(10 * time.Minute)
			w.wantInService("cpu-0")
			w.wantHistory(cpu, 2, 1)
		}, cpu)
	}
}

func TestFailedAtomicGroupLosesRegisteredNodesOnlyByScaleDown(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*world)
		nodes   string
	}{
		"scale-down is on":  {func(*world) {}, ""},
		"scale-down is off": {func(w *world) { w.options.ScaleDown.Enabled = false }, "slice-0 slice-1"},
		"a node is kept":    {func(w *world) { w.editNode("slice-0", keep) }, "slice-0 slice-1"},
		"a pod lands meanwhile": {func(w *world) {
			w.loop()
			w.put(fixture.Pod("late", "cpu=1", fixture.On("slice-0")))
		}, "slice-0 slice-1"},
	} {
		t.Run(name, func(t *testing.T) {
			slice := atomicPool(2)
			slice.soldOut = true
			slice.failure = soldOut
			scenario(t, func(w *world) {
				w.options.ScaleDown.Enabled = true
				w.resize(slice, 4)
				c.arrange(w)
				w.run(2 * time.Minute)
				w.wantNodes(c.nodes)
			}, slice)
		})
	}
}

func TestRaisedMinimumIsEnforcedWithNoPodPending(t *testing.T) {
	cpu := cpuPool(1)
	cpu.min = 3
	scenario(t, func(w *world) {
		w.options.ScaleUp.EnforceMinSize = true
		w.run(3 * time.Minute)
		w.wantHistory(cpu, 1, 3)
	}, cpu)
}

func TestNodeThatGoesByItselfFailsNoLoopAndStartsNoCoolDown(t *testing.T) {
	draining(t, func(w *world, _ *pool) {
		w.apiErr = func(action k8stesting.Action) error {
			if action.Matches("get", "nodes") {
				return apierrors.NewNotFound(corev1.Resource("nodes"), "cpu-0")
			}
			return nil
		}
		w.run(2 * time.Minute)
		w.wantEvent("ScaleDownFailed", "the node is gone")
		w.wantMetric("scale_down_in_cooldown", 0)
	})
}
