package verdacloud

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/fakeverda"
)

func TestEveryNodeIsTried(t *testing.T) {
	for _, multiStatus := range []bool{false, true} {
		run(t, func(w *world) {
			w.Set(func(s *fakeverda.Switches) { s.MultiStatus = multiStatus })
			w.start()
			nodes := w.grow(4)
			w.Edit(nodes[0].Name, func(i *fakeverda.Instance) { i.Locked = true })
			w.setStatus(nodes[1].Name, "offline")
			w.Evict(nodes[2].Name)
			err := w.g.DeleteNodes(w.Ctx, nodes)
			if err == nil || strings.Count(err.Error(), "deleting ") != 1 || !strings.Contains(err.Error(), nodes[0].Name) {
				w.Errorf("got %v, want the refusal for %s alone", err, nodes[0].Name)
			}
			w.wantStates("deleting", "deleting", "deleting", "running")
			if err := w.g.DeleteNodes(w.Ctx, nodes[:1]); err == nil || errors.Is(err, cloudprovider.ErrUnknownOutcome) {
				w.Errorf("got %v, want a sure refusal", err)
			}
		})
	}
}

func TestProvisioningVMIsDeletedLater(t *testing.T) {
	for _, multiStatus := range []bool{false, true} {
		run(t, func(w *world) {
			w.Set(func(s *fakeverda.Switches) {
				s.RefuseWhileProvisioning = true
				s.MultiStatus = multiStatus
			})
			w.start()
			w.order(1)
			w.Must(w.g.DeleteNodes(w.Ctx, []*corev1.Node{w.instances()[0].Node()}))
			w.loopFor(time.Minute)
			w.wantStates("deleting")
			w.setStatus(w.Instances()[0].Hostname, "running") // its kubelet has yet to register
			w.loopAfter(time.Second)
			for range 2 {
				w.Settle()
				w.loopAfter(time.Second)
			}
			w.wantStates()
			w.wantNothingLeft()
		})
	}
}

func TestOrderWithAnUnknownOutcomeIsDeletedWhenItShows(t *testing.T) {
	run(t, func(w *world) {
		w.Set(func(s *fakeverda.Switches) { s.ListLag = time.Minute })
		w.start()
		w.Inject(fakeverda.Fault{Endpoints: []string{postInstances}, Times: 1, TakesEffect: true})
		w.order(1)
		w.Must(w.g.DeleteNodes(w.Ctx, []*corev1.Node{w.instances()[0].Node()}))
		w.wantTarget(0)
		w.loopFor(2 * time.Minute)
		w.Equal("status", w.Instances()[0].Status, "deleting")
	})
}

func TestUnsettledDeletionIsAnUnknownOutcome(t *testing.T) {
	for _, tookEffect := range []bool{false, true} {
		run(t, func(w *world) {
			w.start()
			nodes := w.grow(1)
			w.Inject(fakeverda.Fault{Endpoints: []string{putInstances}, Status: 502, TakesEffect: tookEffect})
			if err := w.g.DeleteNodes(w.Ctx, nodes); !errors.Is(err, cloudprovider.ErrUnknownOutcome) {
				w.Errorf("got %v", err)
			}
			w.loopAfter(0)
			w.wantStates("deleting")
			w.loopFor(11 * time.Minute)
			w.wantStates(map[bool]string{false: "running", true: "deleting"}[tookEffect])
		})
	}
}

func TestDeletionThatVerdaForgetsCanBeSentAgain(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		nodes := w.grow(1)
		w.Inject(fakeverda.Fault{Endpoints: []string{putInstances}, Times: 1, Status: 202})
		w.Must(w.g.DeleteNodes(w.Ctx, nodes))
		w.loopFor(11 * time.Minute)
		w.wantStates("running")
		w.Must(w.g.DeleteNodes(w.Ctx, nodes))
		w.Equal("status", w.Instances()[0].Status, "deleting")
	})
}

func TestRestartRemembersAnAcceptedDeletion(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		drained := w.grow(1)
		drained[0].Annotations = map[string]string{cloudprovider.DeletionRequestedAnnotation: time.Now().Format(time.RFC3339)}
		w.Must(w.g.DeleteNodes(w.Ctx, drained))
		w.setStatus(drained[0].Name, "running") // a list that lags

		w.start()
		w.Equal("resumed", len(w.g.(cloudprovider.DeletionResumer).ResumeDeletions(w.Ctx, drained)), 1)
		w.loopFor(listLag)
		w.wantStates("deleting")
		w.wantTarget(0)
	})
}

func TestCloseSendsADeletionThatWasPutOff(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		w.Inject(fakeverda.Fault{Endpoints: []string{putInstances}, Times: 1, Status: 429, RetryAfter: 30})
		w.Must(w.g.DeleteNodes(w.Ctx, w.grow(1)))
		time.Sleep(30 * time.Second)
		w.Must(w.p.Close(w.Ctx))
		w.Equal("status", w.Instances()[0].Status, "deleting")
	})
}

func TestForcedDeletionPassesTheMinimum(t *testing.T) {
	run(t, func(w *world) {
		w.specs = []string{"1:5:" + fakeverda.H100 + ":train"}
		w.start()
		w.order(1)
		forcer, ok := w.g.(cloudprovider.ForceDeleter)
		if !ok {
			w.Fatal("the group is no ForceDeleter")
		}
		w.Must(forcer.ForceDeleteNodes(w.Ctx, []*corev1.Node{w.instances()[0].Node()}))
		w.Equal("status", w.Instances()[0].Status, "deleting")
	})
}

func TestScriptLastsUntilItsVMHasStarted(t *testing.T) {
	run(t, func(w *world) {
		w.Set(func(s *fakeverda.Switches) { s.ReadScriptAtBoot = true })
		w.start()
		w.order(1)
		w.loopFor(time.Hour)
		w.start()
		w.Inject(fakeverda.Fault{Endpoints: []string{"DELETE /scripts"}, Status: 500})
		w.Settle()
		w.loopFor(time.Minute)
		w.Equal("nodes and scripts", []int{len(w.AllNodes()), len(w.Scripts())}, []int{1, 1})
		w.ClearFaults()
		w.loopFor(time.Minute)
		w.Equal("scripts", len(w.Scripts()), 0)
	})
}

func TestSweepFindsOrphansOnEveryPage(t *testing.T) {
	run(t, func(w *world) {
		for i := range 130 {
			w.AddScript(fmt.Sprintf("as-train-vm-fin-03-%08x", i), time.Hour)
		}
		for _, name := range []string{"as-train", "as-serve-vm-fin-03-01", "as-train-vm-fin-03-01-copy", "as-train-vm-b-vm-fin-03-01"} {
			w.AddScript(name, time.Hour)
		}
		w.AddScript("as-train-vm-fin-03-99", 10*time.Minute)
		w.start()
		w.Equal("scripts", len(w.Scripts()), 5)
		w.loopFor(orphanAge)
		w.Equal("scripts", len(w.Scripts()), 4)
	})
}

func TestDryRunSweepsNothing(t *testing.T) {
	run(t, func(w *world) {
		w.AddScript("as-train-vm-fin-03-01", time.Hour)
		w.dryRun = true
		w.start()
		w.loopFor(sweepInterval)
		w.Equal("scripts", len(w.Scripts()), 1)
		w.dryRun = false
		w.start()
		w.Equal("scripts after a real run", len(w.Scripts()), 0)
	})
}

func TestFullScriptQuotaDelaysOrdersAndCostsNoBootingVMItsScript(t *testing.T) {
	run(t, func(w *world) {
		for i := range 97 {
			w.AddScript(fmt.Sprint("theirs-", i), time.Hour)
		}
		w.Set(func(s *fakeverda.Switches) {
			s.Latency = 100 * time.Millisecond
			s.ReadScriptAtBoot = true
		})
		w.start()
		w.order(12)
		for range 4 {
			w.loopFor(time.Minute)
			w.Settle()
		}
		w.loopFor(time.Minute)
		w.Equal("nodes and scripts", []int{len(w.AllNodes()), len(w.Scripts())}, []int{12, 97})
	})
}

func TestScriptWithALostReplyIsFound(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		w.Inject(fakeverda.Fault{Endpoints: []string{"POST /scripts"}, Times: 1, TakesEffect: true})
		w.Equal("nodes and scripts", []int{len(w.grow(1)), len(w.Scripts())}, []int{1, 0})
	})
}
