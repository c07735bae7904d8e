package azure

import (
	"net/http"
	"testing"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/azure/fakeazure"
)

func TestAnIncreaseDoesNotWaitForADeletion(t *testing.T) {
	for _, late := range []bool{false, true} {
		inBothModes(t, 5, func(w *world, set *fakeazure.Set) {
			set.LateCapacity = late
			set.LateVMs = true
			w.start()
			w.Must(w.remove(w.node(set, 0), w.node(set, 1), w.node(set, 2)))
			w.after(time.Hour)
			w.wantTarget(2)
			w.start()
			w.wantTarget(2)
			w.Must(w.remove(w.node(set, 0)))
			w.wantCalls(fakeazure.Delete, 1)

			began := time.Now()
			w.Must(w.increase(2))
			want(w, "the wait", time.Since(began), 0)
			w.after(time.Hour)
			w.wantTarget(4)
			w.Must(w.increase(1))
			want(w, "the nodes", len(w.settle(set)), 5)
			want(w, "the VMs that Azure ended", set.Ended, nil)
		})
	}
}

func TestADeletionDoesNotHideAnOrderWhoseVMsAreNotListedYet(t *testing.T) {
	for _, late := range []bool{false, true} {
		inBothModes(t, 3, func(w *world, set *fakeazure.Set) {
			set.LateCapacity = late
			w.start()
			w.Must(w.increase(2))
			unlist := func() {
				set.Stale = set.Snapshot()
				set.Stale.VMs = set.Stale.VMs[:3]
			}
			unlist()
			w.Must(w.remove(w.node(set, 0), w.node(set, 1)))
			unlist()
			w.after(5 * time.Second)
			w.wantTarget(3)
			w.Must(w.increase(1))
			set.Stale = nil
			want(w, "the nodes", len(w.settle(set)), 4)
			want(w, "the VMs that Azure ended", set.Ended, nil)
			w.loop()
			w.wantTarget(4)
		})
	}
}

func TestARestartDuringADeletionDoesNotLoseAnOrderWhoseVMsAreNotListedYet(t *testing.T) {
	for _, late := range []bool{false, true} {
		inBothModes(t, 3, func(w *world, set *fakeazure.Set) {
			set.LateCapacity = late
			w.start()
			w.Must(w.increase(2))
			w.Must(w.remove(w.node(set, 0), w.node(set, 1)))
			set.Stale = set.Snapshot()
			set.Stale.VMs = set.Stale.VMs[:3]
			time.AfterFunc(staleTime-time.Second, func() { w.server.Edit(func(*fakeazure.State) { set.Stale = nil }) })
			w.start()
			w.wantTarget(3)
			w.Must(w.increase(1))
			want(w, "the nodes", len(w.settle(set)), 4)
			want(w, "the VMs that Azure ended", set.Ended, nil)
		})
	}
}

func TestNoCapacityIsWrittenBelowVMsWhoseDeletionDoesNotShow(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 4)
		w.start()
		set.Stale = set.Snapshot()
		w.Must(w.remove(w.node(set, 0), w.node(set, 1)))
		time.AfterFunc(3*time.Second, func() {
			w.server.Edit(func(*fakeazure.State) {
				w.wantCalls(fakeazure.Update, 0)
				set.Stale = nil
			})
		})
		w.Must(w.increase(1))
		w.wantHistory(set, 0, 4, 2, 3)
	})
}

func TestADeletionThatFailsLaterCountsAgain(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 3)
		w.start()
		w.Must(w.remove(w.node(set, 0)))
		w.loop()
		w.wantTarget(2)
		set.VMs[0].State = "Failed"
		set.SKU.Capacity = new(int64(3))
		set.EndOperations("InternalExecutionError")
		w.loop()
		w.loop()
		w.wantTarget(3)
		w.wantFailures()
	})
}

func TestFailedVMsThatTheCapacityLeavesOut(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 2)
		set.Failure = "ZonalAllocationFailed"
		w.grow(set, 3)
		set.SKU.Capacity = new(int64(2))
		w.start()
		w.wantTarget(3)
		want(w, "the maximum", w.group("a").MaxSize(), 9)
		w.Must(w.remove(w.wantFailures(soldOut)...))
		w.loop()
		w.wantTarget(2)
	})
}

func TestABatchMayNotPassTheMinimum(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 3)
		set.Tag("min", "2")
		w.start()
		w.WantError(w.remove(w.node(set, 0), w.node(set, 1)), "minimum of 2")
		w.wantCalls(fakeazure.Delete, 0)
	})
}

func TestAVMThatGoesFirstDoesNotFailTheBatch(t *testing.T) {
	inBothModes(t, 3, func(w *world, set *fakeazure.Set) {
		w.start()
		survivor := w.node(set, 2)
		w.before(fakeazure.Delete, func() { set.Evict(set.VMs[0]) })
		w.Must(w.remove(w.node(set, 0), w.node(set, 1)))
		w.wantTarget(1)
		want(w, "the node that stays", w.settle(set)[0], survivor)
		w.wantHistory(set, 0, 3, 2, 1)
	})
}

func TestAPreemptedDeletionIsSentOnceMore(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 2)
		w.start()
		w.Must(w.remove(w.node(set, 0)))
		for range 3 {
			set.EndOperations(preempted)
			w.loop()
		}
		w.wantCalls(fakeazure.Delete, 2)
		w.wantHistory(set, 0, 2, 1)
	})
}

func TestForceIsDroppedWhereAzureRefusesIt(t *testing.T) {
	run(t, func(w *world) {
		w.Setenv("AZURE_ENABLE_FORCE_DELETE", "true")
		set := w.add("a", 2)
		w.start()
		w.Must(w.remove(w.node(set, 0)))
		w.fail(fakeazure.Delete, 1, fakeazure.Fault{Status: http.StatusConflict, Code: "OperationNotAllowed"})
		w.Must(w.remove(w.node(set, 1)))
		var forced []string
		for _, call := range w.calls(fakeazure.Delete) {
			forced = append(forced, call.URL.Query().Get("forceDeletion"))
		}
		want(w, "forceDeletion", forced, []string{"true", "true", ""})
	})
}

func TestAScaleSetThatLosesItsTagsIsLeftAlone(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 1)
		w.start()
		set.Tag("scaled", "no")
		w.WantError(w.remove(w.node(set, 0)), "lacks the tags")
		w.wantHistory(set, 0, 1)
	})
}

func TestANodeWithoutProviderIDIsNamedAndSpared(t *testing.T) {
	inBothModes(t, 11, func(w *world, set *fakeazure.Set) {
		w.node(set, 10).Spec.ProviderID = "" // its computer name has a capital
		w.start()
		w.after(time.Minute)
		w.after(time.Minute)
		w.WantLogged(1, "node a00000a has no provider ID")
		w.WantError(w.remove(cloudprovider.Instance{ID: set.VMs[10].ProviderID()}.Node()), "may be node a00000a")
	})
}

func TestAVMWithoutAnOSProfileIsSparedByItsHostName(t *testing.T) {
	inBothModes(t, 1, func(w *world, set *fakeazure.Set) {
		set.VMs[0].Specialized = true
		w.node(set, 0).Spec.ProviderID = ""
		w.start()
		w.WantError(w.remove(cloudprovider.Instance{ID: set.VMs[0].ProviderID()}.Node()), "may be node a000000")
		w.wantHistory(set, 0, 1)
	})
}

func TestADeallocatedVMWithoutANodeCanBeRemoved(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 1)
		set.Properties.Overprovision = new(true)
		set.VMs[0].Power = "deallocated"
		w.Must(w.Store.Delete(w.node(set, 0)))
		w.start()
		w.loop()
		w.WantLogged(1, "deallocated VMs")
		w.WantLogged(1, "overprovision is on")
		w.Must(w.remove(w.instances()[0].Node()))
		w.wantHistory(set, 0, 1, 0)
	})
}
