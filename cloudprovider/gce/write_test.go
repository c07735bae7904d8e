package gce

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/gce/fakegce"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

func TestWithdrawalNamesOnlyInstancesWithoutAVM(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 9, 2)
		w.start()
		w.Must(w.group("gpu").IncreaseSize(w.Ctx, 4))
		w.loop()
		// Since the last loop one has a VM, one has a Node that the API does not show yet, and one is queued without a URL.
		m.Instances[5].InstanceStatus = "STAGING"
		node := &corev1.Node{}
		node.Name = m.Instances[4].Name
		w.Must(w.Store.Add(node))
		m.Instances[3].Instance = ""
		w.Must(w.group("gpu").DecreaseTargetSize(w.Ctx, -4))
		var actions []string
		for _, instance := range m.Instances {
			actions = append(actions, instance.CurrentAction)
		}
		want(w, "actions", actions, []string{"NONE", "NONE", "DELETING", "DELETING", "CREATING", "CREATING"})
		want(w, "target", w.target("gpu"), 4)
	})
}

func TestAnInstanceHasLeftTheTargetBeforeItsActionSaysSo(t *testing.T) {
	for _, status := range []string{"DELETED", "ABANDONED"} {
		run(t, func(w *world) {
			m := w.add("gpu", 0, 9, 2)
			w.Grow(m, 2)
			// One that runs and one without a VM are still busy with an earlier action.
			m.Instances[1].CurrentAction = "VERIFYING"
			m.Instances[1].TargetStatus = status
			m.Instances[3].TargetStatus = status
			m.TargetSize -= 2
			w.start()
			w.Must(w.group("gpu").DecreaseTargetSize(w.Ctx, -1))
			want(w, status+": the order that still stood", m.Instances[2].CurrentAction, "DELETING")
			want(w, status+": size", m.TargetSize, 1)
		})
	}
}

func TestASizeThatNoInstanceStandsBehindIsNotLowered(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 9, 2)
		m.TargetSize = 3
		w.start()
		w.WantError(w.group("gpu").DecreaseTargetSize(w.Ctx, -1), "picks the victims")
		want(w, "deleted", m.Deleted, nil)
	})
}

func TestARepeatedWriteKeepsItsNamesAndID(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 9, 0)
		m.BaseInstanceName = "vm-###[1]"
		w.start()
		w.inject(createInstances, fakegce.Fault{Status: http.StatusTooManyRequests}, fakegce.Fault{Handle: func(apply func()) { apply() }})
		w.Must(w.group("gpu").IncreaseSize(w.Ctx, 2))
		calls := w.calls(createInstances)
		want(w, "tries", len(calls), 3)
		for _, call := range calls {
			want(w, "request", call.Request.URL.String()+string(call.Body), calls[0].Request.URL.String()+string(calls[0].Body))
		}
		want(w, "sizes", m.History, []int{0, 2})
		want(w, "the name fits", regexp.MustCompile(`^vm-[a-z0-9]{4}$`).MatchString(m.Instances[0].Name), true)
	})
}

func TestARefusalAfterALostReplyLeavesTheOutcomeUnknown(t *testing.T) {
	run(t, func(w *world) {
		w.add("gpu", 0, 9, 0)
		w.start()
		var land func()
		w.inject(createInstances, fakegce.Fault{Handle: func(apply func()) { land = apply }}, fakegce.Fault{Status: http.StatusForbidden})
		want(w, "the outcome is unknown", errors.Is(w.group("gpu").IncreaseSize(w.Ctx, 2), cloudprovider.ErrUnknownOutcome), true)
		w.loop()
		want(w, "target before", w.target("gpu"), 2)
		land()
		w.loop()
		want(w, "target after", w.target("gpu"), 2)
	})
}

func TestASlowOperationIsNeitherAFailureNorWaitedFor(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 9, 0)
		w.OperationTime = 5 * time.Minute
		w.start()
		began := time.Now()
		w.Must(w.group("gpu").IncreaseSize(w.Ctx, 2))
		want(w, "time taken", time.Since(began), operationWait)
		for range 35 {
			w.loop()
			want(w, "target", w.target("gpu"), 2)
		}
		want(w, "sizes", m.History, []int{0, 2})
	})
}

func TestAQuotaErrorIsTypedWhereverItShows(t *testing.T) {
	run(t, func(w *world) {
		w.add("gpu", 0, 9, 0)
		w.start()
		w.inject(createInstances, fakegce.Fault{Status: http.StatusForbidden, Reason: "quotaExceeded"})
		w.WantError(w.group("gpu").IncreaseSize(w.Ctx, 2), "OutOfResource.QUOTA_EXCEEDED")
		w.OperationError = "QUOTA_EXCEEDED"
		w.OperationTime = time.Second
		w.WantError(w.group("gpu").IncreaseSize(w.Ctx, 2), "OutOfResource.QUOTA_EXCEEDED")
		want(w, "target", w.target("gpu"), 0)

		w.OperationTime = 8 * time.Second
		w.Must(w.group("gpu").IncreaseSize(w.Ctx, 1))
		w.loop()
		codes, nodes := w.failed()
		want(w, "failures", codes, []string{"OutOfResource.QUOTA_EXCEEDED"})
		w.loop()
		w.Must(w.group("gpu").DeleteNodes(w.Ctx, nodes))
		want(w, "target", w.target("gpu"), 0)
	})
}

func TestADeletionThatFailsInsideTheAPIMayHaveHappened(t *testing.T) {
	for code, unknown := range map[string]bool{"INTERNAL_ERROR": true, "INVALID_USAGE": false} {
		run(t, func(w *world) {
			nodes := w.settle(w.add("gpu", 0, 9, 1))
			w.start()
			w.OperationError = code
			err := w.group("gpu").DeleteNodes(w.Ctx, nodes)
			w.WantError(err, "The operation failed")
			want(w, code+" is unknown", errors.Is(err, cloudprovider.ErrUnknownOutcome), unknown)
		})
	}
}

func TestLargeWritesAreSplit(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 1, 1100, 1)
		w.start()
		w.Must(w.group("gpu").IncreaseSize(w.Ctx, 1001))
		nodes := w.settle(m)
		w.loop()
		w.WantError(w.group("gpu").DeleteNodes(w.Ctx, nodes), "minimum")
		w.Must(w.group("gpu").DeleteNodes(w.Ctx, nodes[1:]))
		want(w, "sizes", m.History, []int{1, 1001, 1002, 2, 1})

		w.inject(createInstances, fakegce.Fault{}, fakegce.Fault{Status: http.StatusForbidden})
		want(w, "half an order is unknown", errors.Is(w.group("gpu").IncreaseSize(w.Ctx, 1001), cloudprovider.ErrUnknownOutcome), true)
	})
}

func TestStaleReadsUndoNothing(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 9, 3)
		nodes := w.settle(m)
		w.start()
		w.Stale = true
		w.Must(w.group("gpu").DeleteNodes(w.Ctx, nodes[1:2]))
		w.loop()
		w.Must(w.group("gpu").DeleteNodes(w.Ctx, nodes[1:2]))
		w.Must(w.group("gpu").IncreaseSize(w.Ctx, 2))
		for _, w.Stale = range []bool{true, true, false, false} {
			w.loop()
			want(w, "target", w.target("gpu"), 4)
		}
		want(w, "sizes", m.History, []int{3, 2, 4})
		want(w, "deleted", m.Deleted, []string{m.Instances[1].Name})

		// An answer from before a write may also follow one that showed it.
		w.loop()
		w.Must(w.group("gpu").IncreaseSize(w.Ctx, 1))
		w.loop()
		m.TargetSize--
		m.Instances = m.Instances[:len(m.Instances)-1]
		w.loop()
		want(w, "target after a step back", w.target("gpu"), 5)
	})
}

func TestAnInstanceThatGoesMeanwhileDoesNotFailItsBatch(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 9, 3)
		nodes := w.settle(m)
		w.start()
		w.Intercept = func(call fakegce.Call) fakegce.Fault {
			if call.Method == deleteInstances {
				m.Instances = m.Instances[1:]
				m.TargetSize--
			}
			return fakegce.Fault{}
		}
		w.Must(w.group("gpu").DeleteNodes(w.Ctx, nodes[:2]))
		w.loop()
		want(w, "target", w.target("gpu"), 1)
		want(w, "size", m.TargetSize, 1)
	})
}

func TestAGroupInBulkModeIsAllOrNothing(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 4, 0)
		m.TargetSizePolicy = &compute.InstanceGroupManagerTargetSizePolicy{Mode: "BULK"}
		m.SoldOut = true
		w.start()
		g := w.group("gpu")
		options, err := g.(cloudprovider.ConfigurableGroup).Options(w.Ctx, config.Group{})
		w.Must(err)
		want(w, "ZeroOrMax", options.ZeroOrMax, true)
		w.Must(g.IncreaseSize(w.Ctx, 4))
		w.settle(m)
		w.loop()
		codes, _ := w.failed()
		want(w, "failures while it waits", codes, nil)
		w.WantError(g.DecreaseTargetSize(w.Ctx, -1), "as a whole")
		w.Must(g.DecreaseTargetSize(w.Ctx, -4))

		m.SoldOut = false
		w.Must(g.IncreaseSize(w.Ctx, 4))
		m.Instances[len(m.Instances)-1].InstanceStatus = "RUNNING"
		w.WantError(g.DecreaseTargetSize(w.Ctx, -4), "as a whole")
		want(w, "sizes", m.History, []int{0, 4, 0, 4})
	})
}

func (w *world) addQueued(size int) *fakegce.MIG {
	m := w.add("gpu", 0, 20, size)
	m.SetKubeEnv("AUTOSCALER_ENV_VARS: autoscaling_options=resizerequests=true,resizerequestrunduration=24h")
	m.SoldOut = true
	return m
}

func states(m *fakegce.MIG) (states []string) {
	for _, request := range m.Requests {
		states = append(states, request.State)
	}
	return states
}

func TestAResizeRequestWaitsAcrossARestartAndIsDeletedWhenDone(t *testing.T) {
	run(t, func(w *world) {
		m := w.addQueued(1)
		w.start()
		w.Must(w.group("gpu").IncreaseSize(w.Ctx, 4))
		want(w, "run duration", m.Requests[0].RequestedRunDuration.Seconds, 86400)
		w.settle(m)
		w.start()
		codes, _ := w.failed()
		want(w, "failures while it waits", codes, nil)
		want(w, "target", w.target("gpu"), 5)

		m.SoldOut = false
		nodes := w.settle(m)
		w.options.DryRun = true
		w.start()
		w.loop()
		want(w, "requests in a dry run", states(m), []string{"SUCCEEDED"})
		w.options.DryRun = false
		w.start()
		w.loop()
		want(w, "requests", states(m), nil)
		w.Must(w.group("gpu").DeleteNodes(w.Ctx, nodes[2:3]))
		want(w, "sizes", m.History, []int{1, 5, 4})
	})
}

func TestARequestThatIsNotInTheSizeYetCountsAfterARestart(t *testing.T) {
	run(t, func(w *world) {
		m := w.addQueued(1)
		m.Requests = []*resizeRequest{{Name: requestPrefix + "a", ResizeBy: 4, State: "CREATING"}}
		w.start()
		want(w, "target", w.target("gpu"), 5)
	})
}

func TestOnlyOurQueuedRequestsAreCancelledAndOnlyWhole(t *testing.T) {
	run(t, func(w *world) {
		m := w.addQueued(1)
		w.Queue(m, &resizeRequest{Name: "theirs", ResizeBy: 2})
		w.start()
		for _, n := range []int{4, 2} {
			w.Must(w.group("gpu").IncreaseSize(w.Ctx, n))
			w.loop()
		}
		slices.Reverse(m.Requests)
		// Requests are still found once the group has opted out.
		m.SetKubeEnv("")
		w.start()
		g := w.group("gpu")
		w.WantError(g.DecreaseTargetSize(w.Ctx, -3), "only as a whole")
		w.Must(g.DecreaseTargetSize(w.Ctx, -5))
		want(w, "requests", states(m), []string{"ACCEPTED", "CANCELLED", "ACCEPTED"})
		w.loop()
		want(w, "target", w.target("gpu"), 5)
		w.Must(g.DecreaseTargetSize(w.Ctx, -2))
		w.WantError(g.DecreaseTargetSize(w.Ctx, -2), "if this autoscaler made it")
		w.loop()
		want(w, "requests", states(m), []string{"ACCEPTED"})
		want(w, "deletions", len(w.calls(deleteInstances)), 0)
	})
}

func TestACancellationThatIsTooLateEndsNothing(t *testing.T) {
	run(t, func(w *world) {
		m := w.addQueued(0)
		w.start()
		w.Must(w.group("gpu").IncreaseSize(w.Ctx, 4))
		w.Intercept = func(call fakegce.Call) fakegce.Fault {
			if call.IsWrite() {
				m.SoldOut = false
				m.Settle()
			}
			return fakegce.Fault{}
		}
		w.WantError(w.group("gpu").DecreaseTargetSize(w.Ctx, -4), "conditionNotMet")
		want(w, "target", w.target("gpu"), 4)
		want(w, "sizes", m.History, []int{0, 4})
	})
}

func TestAFailedRequestIsReportedOnceAndSparesTheQueue(t *testing.T) {
	run(t, func(w *world) {
		m := w.addQueued(1)
		w.start()
		w.Must(w.group("gpu").IncreaseSize(w.Ctx, 4))
		w.Must(w.group("gpu").IncreaseSize(w.Ctx, 1))
		w.loop()
		m.EndRequest(m.Requests[0], "QUOTA_EXCEEDED")
		w.loop()
		codes, nodes := w.failed()
		want(w, "failures", codes, []string{"OutOfResource.QUOTA_EXCEEDED"})
		w.Must(w.group("gpu").DeleteNodes(w.Ctx, nodes))
		for range 3 {
			codes, _ = w.failed()
			want(w, "failures", codes, nil)
			want(w, "target", w.target("gpu"), 2)
			w.loop()
		}
		want(w, "requests", states(m), []string{"ACCEPTED"})
	})
}
