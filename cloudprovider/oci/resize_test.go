package oci

import (
	"errors"
	"net/http"
	"testing"
	"time"

	oke "github.com/oracle/oci-go-sdk/v65/containerengine"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/oci/fakeoci"
)

var (
	denied    = fakeoci.Fault{Status: http.StatusNotFound, Code: "NotAuthorizedOrNotFound"}
	busy      = fakeoci.Fault{Status: http.StatusConflict, Code: "IncorrectState"}
	throttled = fakeoci.Fault{Status: http.StatusTooManyRequests, Code: "TooManyRequests"}
	broken    = fakeoci.Fault{Status: http.StatusInternalServerError, Code: "InternalServerError"}
)

// order starts the provider with a pool of two nodes, and orders n more.
func (w *world) order(n int) *fakeoci.Pool {
	w.Helper()
	pool := w.add("a", 2)
	w.start()
	w.Must(w.group(pool).IncreaseSize(w.Ctx, n))
	return pool
}

func (w *world) wantFailed(pool *fakeoci.Pool, n int, class cloudprovider.FailureClass, code string) []cloudprovider.Instance {
	w.Helper()
	failed := w.failed(pool)
	if len(failed) != n || failed[0].Failure.Class != class || failed[0].Failure.Code != code {
		w.Fatalf("the failed instances are %v, want %d with %s.%s", failed, n, class, code)
	}
	return failed
}

func (w *world) wantNoneFailed(pool *fakeoci.Pool) {
	w.Helper()
	if failed := w.failed(pool); len(failed) > 0 {
		w.Errorf("instance %s has failed: %v", failed[0].ID, failed[0].Failure)
	}
}

func TestFailedLaunchShowsInTheNextLoopAndIsWithdrawn(t *testing.T) {
	for _, test := range []struct {
		code, message, want string
		class               cloudprovider.FailureClass
	}{
		{"InternalError", "Out of host capacity.", "OutOfCapacity", cloudprovider.OutOfResources},
		{"LaunchFailed", "launch: OUTOFCAPACITY in AD-1", "OutOfCapacity", cloudprovider.OutOfResources},
		{"LimitExceeded", "gpu-a10-count", "LimitExceeded", cloudprovider.OutOfResources},
		{"400", "(400, QuotaExceeded, false) gpu-a10-count", "QuotaExceeded", cloudprovider.OutOfResources},
		{"NotAuthorizedOrNotFound", "no such image", "NotAuthorizedOrNotFound", cloudprovider.OtherFailure},
	} {
		runBoth(t, func(w *world) {
			pool := w.order(2)
			pool.Refusal = &oke.NodeError{Code: &test.code, Message: &test.message}
			w.Settle(pool)
			w.loop()
			failed := w.wantFailed(pool, 2, test.class, test.want)
			if failed[0].ID == failed[1].ID || failed[0].Failure.Message != test.message {
				w.Errorf("the failed instances are %v, with %v", failed, failed[0].Failure)
			}
			w.Must(w.remove(pool, failed[0]))
			w.Must(w.drain(pool, pool.Instances[1]))
			w.Settle(pool)
			w.Must(w.remove(pool, failed[0]))
			w.wantHistory(pool, 2, 4, 3, 2, 1)
		})
	}
}

func TestFailedNodeIsReportedWithoutWorkRequests(t *testing.T) {
	run(t, fakeoci.NodePool, func(w *world) {
		pool := w.order(3)
		w.fail("ListWorkRequest", denied)
		pool.Unlaunched = []oke.Node{{Name: new("a-2"), NodeError: fakeoci.OutOfCapacity()}}
		w.loop()
		failed := w.wantFailed(pool, 1, cloudprovider.OutOfResources, "OutOfCapacity")

		// The other two get their instances before the core withdraws what it takes for three missing nodes.
		w.AddInstance(pool).State = "CREATING"
		w.AddInstance(pool).State = "CREATING"
		w.Must(w.group(pool).DecreaseTargetSize(w.Ctx, -3))
		w.Must(w.remove(pool, failed...))
		w.wantHistory(pool, 2, 5, 4)
	})
}

func TestFailedReconcileWithoutAFailedNode(t *testing.T) {
	run(t, fakeoci.NodePool, func(w *world) {
		pool := w.order(2)
		pool.Refusal = fakeoci.OutOfCapacity()
		pool.HideFailedNodes = true
		w.Settle(pool)
		w.loop()
		w.wantFailed(pool, 2, cloudprovider.OutOfResources, "OutOfCapacity")

		w.fail("ListWorkRequest", denied)
		w.loop()
		w.wantNoneFailed(pool)
		if instances := w.instances(pool); len(instances) != 4 || !instances[3].Placeholder {
			w.Errorf("the instances are %v, want two placeholders", instances)
		}
		w.Must(w.group(pool).DecreaseTargetSize(w.Ctx, -2))
		w.wantHistory(pool, 2, 4, 2)
	})
}

func TestEarlierFailureDoesNotFailANewOrder(t *testing.T) {
	for _, skew := range []time.Duration{-4 * time.Minute, 4 * time.Minute} {
		runBoth(t, func(w *world) {
			w.Skew = skew
			pool := w.order(1)
			pool.Refusal = fakeoci.OutOfCapacity()
			pool.HideFailedNodes = skew < 0
			w.Settle(pool)
			w.loop()
			w.Must(w.remove(pool, w.wantFailed(pool, 1, cloudprovider.OutOfResources, "OutOfCapacity")...))
			w.loopAfter(time.Minute)

			w.Must(w.group(pool).IncreaseSize(w.Ctx, 1))
			w.loop()
			w.wantNoneFailed(pool)
			w.Settle(pool)
			w.loop()
			w.wantFailed(pool, 1, cloudprovider.OutOfResources, "OutOfCapacity")
		})
	}
}

func TestRunningLaunchFailsOnlyForAShortageAndIsNotWithdrawn(t *testing.T) {
	runBoth(t, func(w *world) {
		w.PageSize = 1
		began := time.Now()
		pool := w.order(2)
		if waited := time.Since(began); waited > 0 {
			w.Errorf("the order took %v", waited)
		}
		old := w.BeginLaunch(pool)
		old.Status = "CANCELED"
		launch := w.BeginLaunch(pool)
		w.AddError(launch, &oke.NodeError{Code: new("TooManyRequests"), Message: new("RateLimitExceeded")})
		w.loop()
		w.wantNoneFailed(pool)
		w.AddError(launch, fakeoci.OutOfCapacity())
		w.loop()
		failed := w.wantFailed(pool, 2, cloudprovider.OutOfResources, "OutOfCapacity")
		w.WantError(w.remove(pool, failed...), "launch is under way")
		w.WantError(w.group(pool).DecreaseTargetSize(w.Ctx, -2), "launch is under way")
		w.wantHistory(pool, 2, 4)
	})
}

func TestWithdrawalNeedsProofThatNothingIsLaunching(t *testing.T) {
	for name, test := range map[string]struct {
		kind    fakeoci.Kind
		prepare func(*world, *fakeoci.Pool)
		want    string
	}{
		"a node without an instance yet": {fakeoci.NodePool, func(_ *world, pool *fakeoci.Pool) {
			pool.Unlaunched = []oke.Node{{LifecycleState: oke.NodeLifecycleStateCreating}}
		}, "launch is under way"},
		"a deletion that the size may not show": {fakeoci.InstancePool, func(_ *world, pool *fakeoci.Pool) {
			pool.Instances[1].State = "Terminating"
		}, "being deleted"},
		"work requests fail": {fakeoci.NodePool, func(w *world, _ *fakeoci.Pool) { w.fail("ListWorkRequests", broken) }, "cannot be read"},
		"work requests are denied": {
			fakeoci.InstancePool, func(w *world, _ *fakeoci.Pool) { w.fail("ListWorkRequests", denied) }, "cannot be read",
		},
		"members in another compartment": {fakeoci.InstancePool, func(w *world, pool *fakeoci.Pool) {
			w.AddInstance(pool).Compartment = "elsewhere"
		}, "OCI_COMPARTMENT_ID"},
		"a finished launch that reads do not show": {fakeoci.NodePool, func(w *world, pool *fakeoci.Pool) {
			w.Settle(pool)
			pool.Instances = pool.Instances[:2]
		}, "launch is under way"},
		"an instance appears during the check": {fakeoci.InstancePool, func(w *world, pool *fakeoci.Pool) {
			w.Intercept = func(call fakeoci.Call) fakeoci.Fault {
				if call.Operation == "ListWorkRequests" {
					w.AddInstance(pool)
				}
				return fakeoci.Fault{}
			}
		}, "nothing can be withdrawn"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, test.kind, func(w *world) {
				pool := w.order(1)
				test.prepare(w, pool)
				w.WantError(w.group(pool).DecreaseTargetSize(w.Ctx, -1), test.want)
				w.wantHistory(pool, 2, 3)
			})
		})
	}
}

func TestMemberThatIsNotRunningDoesNotHideOneInAnotherCompartment(t *testing.T) {
	for _, state := range []string{"Stopped", "Provisioning"} {
		run(t, fakeoci.InstancePool, func(w *world) {
			pool := w.add("a", 3)
			pool.Instances[0].Compartment = "elsewhere"
			pool.Instances[1].State = state
			w.start()
			w.WantError(w.group(pool).DecreaseTargetSize(w.Ctx, -1), "OCI_COMPARTMENT_ID")
			w.wantHistory(pool, 3)
		})
	}
}

func TestEmptyPoolGivesUpARunningLaunch(t *testing.T) {
	runBoth(t, func(w *world) {
		pool := w.add("a", 0)
		w.start()
		w.Must(w.group(pool).IncreaseSize(w.Ctx, 2))
		w.BeginLaunch(pool)
		w.Must(w.group(pool).DecreaseTargetSize(w.Ctx, -2))
		w.wantHistory(pool, 0, 2, 0)
	})
}

func TestInstanceThatArrivesAfterAWithdrawalIsCovered(t *testing.T) {
	runBoth(t, func(w *world) {
		pool := w.order(2)
		w.Must(w.group(pool).DecreaseTargetSize(w.Ctx, -2))
		for range 4 {
			w.loop()
		}
		w.AddInstance(pool)
		w.loop()
		w.loop()
		w.wantHistory(pool, 2, 4, 2, 3)
	})
}

func TestResizeStartsFromTheCurrentSize(t *testing.T) {
	runBoth(t, func(w *world) {
		pool := w.add("a", 2)
		w.start()
		pool.Resize(3)
		w.onWrites(func(n int) fakeoci.Fault {
			switch n {
			case 1: // someone else writes between our read and our write
				pool.Resize(5)
			case 3: // and then sets the very size that we send
				pool.Resize(7)
			}
			return fakeoci.Fault{}
		})
		w.Must(w.group(pool).IncreaseSize(w.Ctx, 1))
		w.Must(w.group(pool).IncreaseSize(w.Ctx, 1))
		w.wantHistory(pool, 2, 3, 5, 6, 7)
	})
}

func TestWritesAddUpThroughStaleReads(t *testing.T) {
	runBoth(t, func(w *world) {
		pool := w.add("a", 2)
		pool.StaleFor = 10 * time.Second
		w.start()
		w.Must(w.group(pool).IncreaseSize(w.Ctx, 1))
		w.Must(w.group(pool).IncreaseSize(w.Ctx, 2))
		w.Must(w.group(pool).DecreaseTargetSize(w.Ctx, -1))
		w.Must(w.drain(pool, pool.Instances[1]))
		w.wantHistory(pool, 2, 3, 5, 4, 3)
	})
}

func TestResizeBesideASlowDeletionCostsNoOtherNode(t *testing.T) {
	runBoth(t, func(w *world) {
		pool := w.order(2)
		pool.SlowDeletions = true
		w.Must(w.drain(pool, pool.Instances[1]))
		w.WantError(w.group(pool).DecreaseTargetSize(w.Ctx, -2), "does not show an earlier write")
		w.Must(w.group(pool).IncreaseSize(w.Ctx, 1))
		w.wantHistory(pool, 2, 4, 5, 4)
	})
}

func TestASlowDeletionCountsUntilItsWorkRequestEnds(t *testing.T) {
	for _, fails := range []bool{false, true} {
		runBoth(t, func(w *world) {
			pool := w.add("a", 2)
			pool.SlowDeletions = true
			w.start()
			w.Must(w.drain(pool, pool.Instances[0]))
			for range 30 {
				w.loopAfter(time.Minute)
			}
			if state := w.instances(pool)[0].State; state != cloudprovider.InstanceDeleting {
				w.Errorf("the instance has the state %v while its work request runs", state)
			}
			if !fails {
				w.wantHistory(pool, 2, 1)
				return
			}
			pool.Deletions[0].Status = "FAILED"
			w.AddError(pool.Deletions[0], &oke.NodeError{Code: new("Conflict"), Message: new("The instance is locked.")})
			w.loop()
			w.loop()
			if state := w.instances(pool)[0].State; state != cloudprovider.InstanceRunning {
				w.Errorf("the instance has the state %v after its work request has failed", state)
			}
			w.WantLogged(1, pool.Instances[0].ID, "The instance is locked.")
		})
	}
}

func TestADeletionWhoseWorkRequestMayNotBeReadIsNoError(t *testing.T) {
	runBoth(t, func(w *world) {
		pool := w.add("a", 2)
		w.fail("GetWorkRequest", denied)
		w.start()
		w.Must(w.drain(pool, pool.Instances[0]))
		for range 3 {
			w.loop()
		}
		w.Equal("the polls", len(w.calls("GetWorkRequest")), 1)
		w.WantLogged(0, "followed up")
	})
}

func TestOnlyAThrottledWriteIsResent(t *testing.T) {
	runBoth(t, func(w *world) {
		pool := w.add("a", 0)
		w.start()
		quota := fakeoci.Fault{Status: http.StatusBadRequest, Code: "QuotaExceeded"}
		w.onWrites(func(n int) fakeoci.Fault {
			return []fakeoci.Fault{throttled, throttled, {}, denied, quota, broken, {}}[n-1]
		})
		w.Must(w.group(pool).IncreaseSize(w.Ctx, 1))
		if err := w.group(pool).IncreaseSize(w.Ctx, 1); err == nil || errors.Is(err, cloudprovider.ErrUnknownOutcome) {
			w.Errorf("a denied write gave %v", err)
		}
		failure, _ := errors.AsType[*cloudprovider.Failure](w.group(pool).IncreaseSize(w.Ctx, 1))
		if orZero(failure).Code != "QuotaExceeded" {
			w.Errorf("a write past the quota gave %v", failure)
		}
		if err := w.group(pool).IncreaseSize(w.Ctx, 1); !errors.Is(err, cloudprovider.ErrUnknownOutcome) {
			w.Errorf("a server error gave %v", err)
		}
		w.wantHistory(pool, 0, 1)
	})
}

func TestRefusedDeletionSucceedsOnlyOnceTheInstanceIsGoing(t *testing.T) {
	for _, fault := range []fakeoci.Fault{busy, denied} {
		runBoth(t, func(w *world) {
			pool := w.add("a", 3)
			w.start()
			w.onWrites(func(int) fakeoci.Fault { return fault })
			if err := w.drain(pool, pool.Instances[0]); err == nil || errors.Is(err, cloudprovider.ErrUnknownOutcome) {
				w.Errorf("a deletion that is always refused gave %v", err)
			}
			w.onWrites(func(n int) fakeoci.Fault { return []fakeoci.Fault{fault, fault, {}}[n-1] })
			w.Must(w.drain(pool, pool.Instances[1]))

			// Someone else deletes it first.
			w.onWrites(func(int) fakeoci.Fault {
				pool.Instances = pool.Instances[:2]
				pool.Resize(1)
				return fault
			})
			w.Must(w.drain(pool, pool.Instances[2]))
			w.wantHistory(pool, 3, 2, 1)
		})
	}
}

func TestNodeIsDeletedWithoutASecondDrain(t *testing.T) {
	run(t, fakeoci.NodePool, func(w *world) {
		pool := w.add("a", 1)
		w.start()
		w.Must(w.drain(pool, pool.Instances[0]))
		const want = "isDecrementSize=true&isForceDeletionAfterOverrideGraceDuration=true&overrideEvictionGraceDuration=PT0M"
		if got := w.calls("DeleteNode")[0].Query.Encode(); got != want {
			w.Errorf("the query is %s", got)
		}
	})
}

func TestStoppedPoolIsLeftAlone(t *testing.T) {
	run(t, fakeoci.InstancePool, func(w *world) {
		pool := w.add("a", 1)
		pool.LifecycleState = "STOPPED"
		w.start()
		w.WantError(w.group(pool).IncreaseSize(w.Ctx, 1), "STOPPED")
		w.WantError(w.drain(pool, pool.Instances[0]), "STOPPED")
		w.wantHistory(pool, 1)
	})
}

func TestNothingIsSentPastTheFence(t *testing.T) {
	runBoth(t, func(w *world) {
		var lost error
		w.options.Fence = func() error { return lost }
		pool := w.add("a", 1)
		w.start()
		w.onWrites(func(n int) fakeoci.Fault {
			lost = errors.New("the lease is lost")
			return []fakeoci.Fault{throttled, {}}[n-1]
		})
		w.WantError(w.group(pool).IncreaseSize(w.Ctx, 1), "the lease is lost")
		w.wantHistory(pool, 1)
	})
}
