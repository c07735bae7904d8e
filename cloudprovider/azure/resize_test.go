package azure

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/azure/fakeazure"
)

const soldOut = "OutOfResource.ZonalAllocationFailed: Azure's words on ZonalAllocationFailed"

func TestAnIncreaseAddsToTheCurrentCapacity(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 1)
		w.start()
		w.grow(set, 4)
		w.before(fakeazure.Update, func() { set.Resize(6) })
		w.Must(w.increase(1))
		w.wantHistory(set, 0, 1, 4, 6, 7)
		want(w, "the request", w.Calls[len(w.Calls)-1].Body, `{"sku":{"capacity":7}}`)
	})
}

func TestNothingIsWrittenWithoutARead(t *testing.T) {
	for _, call := range []string{fakeazure.GetSet, fakeazure.ListVMs} {
		runNamed(t, call, func(w *world) {
			set := w.add("a", 1)
			w.start()
			w.fail(call, -1, fakeazure.Fault{Status: http.StatusInternalServerError, Code: "InternalExecutionError"})
			w.WantError(w.increase(1), "InternalExecutionError")
			w.WantError(w.remove(w.node(set, 0)), "InternalExecutionError")
			w.wantHistory(set, 0, 1)
		})
	}
}

func TestAStaleReadIsNoBaseForAWrite(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 1)
		w.start()
		set.Stale = set.Snapshot()
		w.grow(set, 5)
		w.WantError(w.increase(1), "PreconditionFailed")
		set.Stale = nil
		w.Must(w.increase(1))
		w.wantHistory(set, 0, 1, 5, 6)
	})
}

func TestACapacityBelowTheVMsIsDistrusted(t *testing.T) {
	inBothModes(t, 3, func(w *world, set *fakeazure.Set) {
		set.Stale = set.Snapshot()
		set.Stale.SKU.Capacity = new(int64(0))
		w.start()
		w.wantTarget(3)
		want(w, "the maximum", w.group("a").MaxSize(), 3)
		w.WantError(w.increase(1), "a capacity of 0, but 3 VMs")
		w.wantCalls(fakeazure.Update, 0)
		set.Stale = nil
		w.loop()
		want(w, "the maximum in the next loop", w.group("a").MaxSize(), 9)
	})
}

func TestAnOrderIsNeverAddedTwice(t *testing.T) {
	for name, fault := range map[string]fakeazure.Fault{
		"lost reply":        {Handle: func(apply func()) { apply() }},
		"gateway time-out":  {Status: http.StatusGatewayTimeout, Applied: true},
		"repeat on the way": {Status: http.StatusPreconditionFailed, Applied: true},
	} {
		runNamed(t, name, func(w *world) {
			set := w.add("a", 1)
			w.start()
			w.fail(fakeazure.Update, 1, fault)
			w.Must(w.increase(2))
			w.loop()
			w.wantTarget(3)
			w.wantHistory(set, 0, 1, 3)
			w.wantCalls(fakeazure.Update, 1)
		})
	}
}

func TestRefusalsAreClassified(t *testing.T) {
	for _, test := range []struct {
		fault fakeazure.Fault
		want  cloudprovider.FailureClass
	}{
		{fakeazure.Fault{Status: 409, Code: "OperationNotAllowed", Message: "exceeds Cores Quota"}, cloudprovider.OutOfResources},
		{fakeazure.Fault{Status: 409, Code: "QuotaExceeded"}, cloudprovider.OutOfResources},
		{fakeazure.Fault{Status: 409, Code: "SkuNotAvailable"}, cloudprovider.OutOfResources},
		{fakeazure.Fault{Status: 400, Body: `{"error": {"details": [{"code": "AllocationFailed"}]}}`}, cloudprovider.OutOfResources},
		{fakeazure.Fault{Status: 409, Code: "OperationNotAllowed", Message: "locked"}, cloudprovider.OtherFailure},
		{fakeazure.Fault{Status: 403, Code: "LinkedAuthorizationFailed"}, cloudprovider.OtherFailure},
		{fakeazure.Fault{Status: 429, Code: "OperationNotAllowed", Message: "call quota", RetryAfter: "60"}, ""},
	} {
		run(t, func(w *world) {
			w.add("a", 1)
			w.start()
			w.fail(fakeazure.Update, -1, test.fault)
			err := w.increase(1)
			w.WantError(err, test.fault.Message)
			failure, _ := errors.AsType[*cloudprovider.Failure](err)
			want(w, "the class of "+test.fault.Code, orZero(failure).Class, test.want)
			w.wantTarget(1)
			w.wantCalls(fakeazure.Update, 1)
		})
	}
}

func TestFailedVMsShowInTheNextLoopAndAreDeletedByName(t *testing.T) {
	inBothModes(t, 1, func(w *world, set *fakeazure.Set) {
		set.Failure = "ZonalAllocationFailed"
		w.start()
		w.Must(w.increase(2))
		w.settle(set)
		w.loop()
		w.Must(w.remove(w.wantFailures(soldOut, soldOut)...))
		w.settle(set)
		w.loop()
		w.wantFailures()
		w.wantTarget(1)
		w.wantHistory(set, 0, 1, 3, 1)
		w.wantCalls(fakeazure.Update, 1)
	})
}

func TestAFailedOperationIsPutOnTheShortfall(t *testing.T) {
	for _, restart := range []bool{false, true} {
		run(t, func(w *world) {
			set := w.add("a", 1)
			set.Failure = "ZonalAllocationFailed"
			set.LateVMs = true
			w.start()
			w.Must(w.increase(2))
			w.settle(set)
			if restart {
				w.start()
				w.loop()
			} else {
				w.after(time.Second)
			}
			w.Must(w.remove(w.wantFailures(soldOut, soldOut)...))
			w.wantTarget(1)
			w.wantHistory(set, 0, 1, 3, 1)
		})
	}
}

func TestOnlyTheOperationsOwnErrorIsAFailure(t *testing.T) {
	for name, end := range map[string]func(*world, *fakeazure.Set){
		"preempted": func(_ *world, set *fakeazure.Set) { set.EndOperations(preempted) },
		"failed poll": func(w *world, _ *fakeazure.Set) {
			w.fail(fakeazure.Poll, -1, fakeazure.Fault{Status: http.StatusNotFound, Code: "NotFound"})
		},
		"failed read of the result": func(w *world, set *fakeazure.Set) {
			set.EndOperations("")
			w.fail(fakeazure.GetSet, -1, fakeazure.Fault{Status: http.StatusForbidden, Code: "AuthorizationFailed"})
		},
	} {
		runNamed(t, name, func(w *world) {
			set := w.add("a", 0)
			w.start()
			w.Must(w.increase(1))
			end(w, set)
			w.loop()
			w.wantCalls(fakeazure.Poll, 1)
			w.wantFailures()
			w.wantTarget(1)
		})
	}
}

func TestCreatingVMsAreWithdrawnOnlyByName(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 1)
		w.start()
		w.Must(w.increase(1))
		w.loop()
		w.WantError(w.group("a").DecreaseTargetSize(w.Ctx, -1), "2 machines exist")
		creating := w.instances()[1]
		want(w, "the new instance", creating, cloudprovider.Instance{ID: set.VMs[1].ProviderID(), State: cloudprovider.InstanceCreating})
		w.Must(w.remove(creating.Node()))
		w.wantHistory(set, 0, 1, 2, 1)
		want(w, "the deletion", w.calls(fakeazure.Delete)[0].Body, `{"instanceIds":["1"]}`)
	})
}

func TestAWithdrawalNeverCostsAVM(t *testing.T) {
	for reason, prepare := range map[string]func(*world, *fakeazure.Set){
		"is still running": func(*world, *fakeazure.Set) {},
		"Spot restore": func(_ *world, set *fakeazure.Set) {
			set.EndOperations("")
			set.Properties.SpotRestorePolicy = &armcompute.SpotRestorePolicy{Enabled: new(true)}
		},
		"no ETag": func(_ *world, set *fakeazure.Set) {
			set.EndOperations("")
			set.Etag = nil
		},
		"3 machines exist": func(w *world, set *fakeazure.Set) { // the list of VMs is behind the scale set for a while
			set.Settle()
			set.Stale = set.Snapshot()
			set.Stale.VMs = set.Stale.VMs[:1]
			time.AfterFunc(5*time.Second, func() { w.server.Edit(func(*fakeazure.State) { set.Stale = nil }) })
		},
		"machines exist": func(w *world, set *fakeazure.Set) { // they appear between the read and the write
			set.EndOperations("")
			w.before(fakeazure.Update, func() {
				set.Resize(4)
				set.Settle()
			})
		},
	} {
		runNamed(t, reason, func(w *world) {
			set := w.add("a", 1)
			set.LateVMs = true
			w.start()
			w.Must(w.increase(2))
			w.loop()
			prepare(w, set)
			w.WantError(w.group("a").DecreaseTargetSize(w.Ctx, -2), reason)
			want(w, "the VMs that Azure ended", set.Ended, nil)
			want(w, "that the order stands", set.Capacity() >= 3, true)
		})
	}
}
