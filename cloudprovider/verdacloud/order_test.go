package verdacloud

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/fakeverda"
)

func TestDecreaseNeverDeletesAVM(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		w.order(70) // the rate limit holds the last 10 back
		if w.g.DecreaseTargetSize(w.Ctx, -11) == nil {
			w.Error("an order that has a VM was withdrawn")
		}
		w.wantTarget(70)
		w.Must(w.g.DecreaseTargetSize(w.Ctx, -10))
		w.loopFor(3 * time.Minute)
		w.wantTarget(60)
		w.wantCalls(postInstances, 60)
		w.wantCalls(putInstances, 0)
		w.Equal("scripts", len(w.Scripts()), 60)
	})
}

func TestWithdrawnOrderLeavesNoScript(t *testing.T) {
	run(t, func(w *world) {
		w.Set(func(s *fakeverda.Switches) { s.Latency = time.Second })
		w.start()
		w.order(1) // its script is on the way
		w.Must(w.g.DecreaseTargetSize(w.Ctx, -1))
		w.loopFor(time.Minute)
		w.wantCalls("POST /scripts", 1)
		w.wantNothingLeft()
	})
}

func TestHostnamesAreChecked(t *testing.T) {
	run(t, func(w *world) {
		w.AddInstance(fakeverda.Instance{Hostname: "train-vm-fin-03-0000000a", Tags: []fakeverda.Tag{{Key: clusterTag, Value: "other"}}})
		w.start()
		suffixes := []string{"0000000a", "0000000b", "0000000b", "0000000c"}
		w.p.suffix = func() (next string) {
			next = suffixes[0]
			suffixes = suffixes[1:]
			return next
		}
		w.order(1)
		w.order(1)
		w.Equal("hostnames", []string{w.Instances()[1].Hostname, w.Instances()[2].Hostname},
			[]string{"train-vm-fin-03-0000000b", "train-vm-fin-03-0000000c"})
	})
}

func TestOrderWithAnUnknownOutcomeIsNeverRepeated(t *testing.T) {
	for name, fault := range map[string]fakeverda.Fault{
		"reset": {}, "500": {Status: 500}, "gateway 503": {Status: 503, Body: "<html>busy</html>"},
		"unreadable id": {Status: 202, Body: "<html>ok</html>"}, "empty id": {Status: 202},
	} {
		for outcome, made := range map[string]int{"made": 1, "not made": 0} {
			t.Run(name+", "+outcome, func(t *testing.T) {
				run(t, func(w *world) {
					w.Set(func(s *fakeverda.Switches) { s.ListLag = 4 * time.Minute })
					w.start()
					fault.Endpoints = []string{postInstances}
					fault.Times = 1
					fault.TakesEffect = made == 1
					w.Inject(fault)
					w.order(1)
					w.loopFor(3 * time.Minute)
					w.wantStates("creating")
					w.Equal("scripts", len(w.Scripts()), 1)
					w.loopFor(3 * time.Minute)
					w.wantTarget(made)
					w.loopFor(orphanAge + sweepInterval)
					w.Equal("scripts", len(w.Scripts()), made)
					w.wantCalls(postInstances, 1)
				})
			})
		}
	}
}

func TestTimedOutOrderCounts(t *testing.T) {
	run(t, func(w *world) {
		w.Set(func(s *fakeverda.Switches) {
			s.Latency = time.Second
			s.ListLag = 4 * time.Minute
		})
		w.start()
		w.order(1)
		w.Set(func(s *fakeverda.Switches) { s.Latency = time.Hour }) // from the request after the script's
		time.Sleep(2 * time.Second)
		w.Set(func(s *fakeverda.Switches) { s.Latency = 0 })
		w.loopFor(2 * time.Minute)
		w.wantStates("creating")
		w.loopFor(8 * time.Minute)
		w.wantTarget(1)
		w.wantCalls(postInstances, 1)
	})
}

func TestRestartCountsOrdersThatAreNotListedYet(t *testing.T) {
	run(t, func(w *world) {
		w.Set(func(s *fakeverda.Switches) {
			s.ListLag = 2 * time.Minute
			s.ReadScriptAtBoot = true
		})
		w.start()
		w.order(3)
		w.start()
		w.wantTarget(3)
		w.loopFor(3 * time.Minute)
		w.Settle()
		w.loopAfter(time.Second)
		w.wantStates("running", "running", "running")
		w.Equal("scripts", len(w.Scripts()), 0)
	})
}

func TestSpotGroupAsksForSpotStock(t *testing.T) {
	run(t, func(w *world) {
		w.own(object{"billingConfig": object{"contract": "spot"}})
		w.Set(func(s *fakeverda.Switches) { s.OutOfStock = append(offers(true, "FIN-03"), offers(false, "FIN-01")...) })
		w.start()
		w.order(1)
		w.wantCalls(postInstances, 1)
		w.Equal("offer", fakeverda.Offer{Location: w.Instances()[0].Location, Spot: w.Instances()[0].Spot}, offers(true, "FIN-01")[0])
	})
}

func TestEachVMFallsBackWithinFiveSeconds(t *testing.T) {
	run(t, func(w *world) {
		w.Set(func(s *fakeverda.Switches) {
			s.Latency = 500 * time.Millisecond
			s.SoldOut = offers(false, "FIN-03")
		})
		w.start()
		began := time.Now()
		w.order(10)
		w.loopFor(time.Minute)
		instances := w.Instances()
		w.Equal("VMs", len(instances), 10)
		took := instances[len(instances)-1].Created.Sub(began)
		if w.Logf("the last VM was ordered after %v of virtual time", took); took > 5*time.Second {
			w.Error("that is too late")
		}
		w.Equal("scripts", len(w.Scripts()), 10)
		w.Settle()
		for _, node := range w.AllNodes() {
			if !strings.HasPrefix(node.Spec.ProviderID, "verdacloud://FIN-01/train-vm-fin-01-") {
				w.Errorf("a node has the ID %s", node.Spec.ProviderID)
			}
		}
	})
}

func TestStockErrorsAreKeptApart(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		w.Set(func(s *fakeverda.Switches) { s.OutOfStock = offers(false, "FIN-03", "FIN-01") })
		w.Equal("failure without stock", failureCode(w.g.IncreaseSize(w.Ctx, 1)), "OutOfResource.no_capacity")
		w.Inject(fakeverda.Fault{Endpoints: []string{"GET /instance-availability"}, Status: 503, Body: `{"code":"service_unavailable"}`})
		if err := w.g.IncreaseSize(w.Ctx, 1); err == nil || failureCode(err) != "" {
			w.Errorf("an outage gave %v", err)
		}
		w.wantTarget(0)
	})
}

func TestRefusedOrderStaysUntilTheCoreDeletesIt(t *testing.T) {
	for want, spoil := range map[string]func(*world){
		"OutOfResource.no_capacity": func(w *world) {
			w.Set(func(s *fakeverda.Switches) { s.SoldOut = offers(false, "FIN-03", "FIN-01") })
		},
		"OutOfResource.insufficient_funds": func(w *world) { w.Set(func(s *fakeverda.Switches) { s.NoFunds = true }) },
		"OutOfResource.quota_exceeded": func(w *world) {
			w.Inject(fakeverda.Fault{Endpoints: []string{"POST /scripts"}, Status: 403, Body: `{"message":["Quota exceeded"]}`})
		},
		"Other.create_failed": func(w *world) {
			w.Inject(fakeverda.Fault{Endpoints: []string{postInstances}, Status: 404, Body: `{"error":"no such image"}`})
		},
	} {
		t.Run(want, func(t *testing.T) {
			run(t, func(w *world) {
				w.specs = []string{"1:5:" + fakeverda.H100 + ":train"}
				w.start()
				spoil(w)
				w.order(1)
				w.loopFor(20 * time.Minute)
				w.wantStates("placeholder " + want)
				w.wantTarget(1)
				w.wantNothingLeft()
				w.Must(w.g.DeleteNodes(w.Ctx, []*corev1.Node{w.instances()[0].Node()}))
				w.wantStates()
			})
		})
	}
}

func TestEveryFormOfID(t *testing.T) {
	for _, form := range []fakeverda.IDForm{fakeverda.BareID, fakeverda.QuotedID, fakeverda.ObjectID} {
		run(t, func(w *world) {
			w.Set(func(s *fakeverda.Switches) {
				s.IDForm = form
				s.ListLag = time.Hour
			})
			w.start()
			w.order(1)
			w.Must(w.g.DeleteNodes(w.Ctx, []*corev1.Node{w.instances()[0].Node()}))
			w.Equal("status", w.Instances()[0].Status, "deleting")
		})
	}
}

func TestHundredVMsKeepToTheRateLimits(t *testing.T) {
	run(t, func(w *world) {
		w.Set(func(s *fakeverda.Switches) {
			s.Latency = 200 * time.Millisecond
			s.ReadScriptAtBoot = true
		})
		w.start()
		began := time.Now()
		w.order(100)
		w.Logf("IncreaseSize took %v of virtual time", time.Since(began))
		w.wantTarget(100)
		for range 90 {
			w.loopAfter(time.Second)
		}
		w.wantCalls(postInstances, 100)
		w.Logf("the last VM was ordered after %v", w.Instances()[99].Created.Sub(began))
		w.Settle()
		w.loopAfter(time.Second)

		began = time.Now()
		w.Must(w.g.DeleteNodes(w.Ctx, w.AllNodes()))
		if w.Logf("DeleteNodes took %v", time.Since(began)); time.Since(began) > stepTimeout {
			w.Error("the loop was held up")
		}
		w.wantTarget(0)
		w.loopFor(2 * time.Minute)
		w.Settle()
		w.loopFor(time.Minute)
		w.wantCalls(putInstances, 100)
		w.wantStates()
		w.wantNothingLeft()
		w.Equal("throttled requests", w.Throttled(), 0)
	})
}

func TestOrdersYieldToAnotherClientOfTheProject(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		w.Spend(postInstances, 58)
		for range 5 {
			w.order(1)
		}
		w.wantCalls(postInstances, 2)
		w.loopFor(2 * time.Minute)
		w.wantCalls(postInstances, 5)
		w.Equal("throttled requests", w.Throttled(), 0)
	})
}

func TestCloseSendsNoMoreOrders(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		w.Spend(postInstances, 59)
		w.order(1)
		w.order(15) // ten of these have stored their script
		w.Must(w.p.Close(w.Ctx))
		time.Sleep(5 * time.Minute)
		w.wantCalls(postInstances, 1)
		w.start()
		w.wantTarget(1)
		w.Equal("scripts", len(w.Scripts()), 1)
	})
}

func TestStaleListUndoesNothing(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		old := w.grow(1)
		time.Sleep(idleListInterval)
		w.Set(func(s *fakeverda.Switches) { s.Latency = 10 * time.Second })
		done := make(chan error)
		go func() { done <- w.p.Refresh(w.Ctx) }()
		time.Sleep(time.Second)
		w.Set(func(s *fakeverda.Switches) { s.Latency = 0 })
		w.Must(w.g.DeleteNodes(w.Ctx, old))
		w.order(2)
		w.Must(<-done)
		w.wantStates("creating", "creating", "deleting")

		w.Settle()
		w.loopAfter(time.Second)
		w.setStatus(old[0].Name, "running") // a replica that lags
		w.loopAfter(idleListInterval)
		w.wantStates(slices.Repeat([]string{"running"}, 2)...)
	})
}

func TestOrdersInTheBackgroundStopAtAClosedFence(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		w.order(70) // the rate limit holds the last 10 back
		w.fenced.Store(new(errors.New("the lease was lost")))
		time.Sleep(3 * time.Minute)
		w.wantCalls(postInstances, 60)
	})
}
