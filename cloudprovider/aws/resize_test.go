package aws

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/aws/fakeaws"
)

const launching = "Launching a new EC2 instance"

func (w *world) activity(description string, status types.ScalingActivityStatusCode, age time.Duration) types.Activity {
	return types.Activity{
		Description: &description, StatusCode: status, StartTime: new(w.Now().Add(-age)),
		StatusMessage: new("because " + string(status)),
	}
}

func (w *world) failures(name string) (messages []string) {
	for _, instance := range w.instances(name) {
		if instance.Failure != nil {
			messages = append(messages, instance.Failure.Error())
		}
	}
	return messages
}

func TestWithdrawalWaitsForUnfinishedLaunches(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 1)
		g.SetDesired(3)
		g.Activities = []types.Activity{w.activity(launching, "InProgress", 0)}
		w.start()
		w.WantError(w.group("a").DeleteNodes(w.Ctx, w.placeholders("a")), "unfinished")
		w.WantError(w.group("a").DecreaseTargetSize(w.Ctx, -1), "unfinished")
		want(w, "sizes while launching", g.History, []int{1, 3})
		w.refreshAfter(5 * time.Minute)
		g.Activities[0].StatusCode = "Failed"
		g.Activities[0].EndTime = new(w.Now())
		w.Must(w.group("a").DeleteNodes(w.Ctx, w.placeholders("a")))
		want(w, "sizes", g.History, []int{1, 3, 1})
	})
}

func TestWithdrawalSparesLateArrivals(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 1)
		g.SetDesired(4)
		w.start()
		id := w.Launch(g, "Pending:Wait")
		g.Activities = []types.Activity{w.activity(launching+": "+id, "MidLifecycleAction", 0), w.activity(launching, "Failed", 0)}
		w.on(setDesired, func(fakeaws.Call) fakeaws.Fault {
			w.Launch(g, "Pending")
			w.Intercept = nil
			return fakeaws.Fault{}
		})
		w.Must(w.group("a").DeleteNodes(w.Ctx, w.placeholders("a")))
		w.refreshAfter(time.Second)
		want(w, "sizes", g.History, []int{1, 4, 2, 3})
		want(w, "target", w.target("a"), 3)
	})
}

func TestWithdrawalTakesOnlyWhatIsNamedAndNeverRaises(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a/b-1", 2, 9, 0)
		g.SetDesired(4)
		for range 6 {
			w.Launch(g, "Terminating:Wait")
		}
		w.start()
		owner, err := w.provider.NodeGroupForNode(w.Ctx, w.placeholders("a/b-1")[0])
		w.Must(err)
		w.Must(owner.DeleteNodes(w.Ctx, w.placeholders("a/b-1")[3:]))
		w.Must(owner.DeleteNodes(w.Ctx, w.placeholders("a/b-1")))
		want(w, "sizes", g.History, []int{0, 4, 3, 2})
	})
}

func TestWithdrawalNeedsActivitiesUnlessThePolicyDeniesThem(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 1)
		g.SetDesired(4)
		g.Protect()
		w.start()
		w.fail(listActivities, 9, fakeaws.Fault{Code: "InternalFailure", Status: http.StatusInternalServerError})
		w.WantError(w.group("a").DecreaseTargetSize(w.Ctx, -1), "InternalFailure")
		w.fail(listActivities, 9, fakeaws.Fault{Code: "AccessDenied", Status: http.StatusForbidden})
		w.Must(w.group("a").DecreaseTargetSize(w.Ctx, -2))
		w.Must(w.group("a").DecreaseTargetSize(w.Ctx, -2))
		w.WantError(w.group("a").DecreaseTargetSize(w.Ctx, -1), "1 machines exist")
		want(w, "sizes", g.History, []int{1, 4, 2, 1})
	})
}

func TestIncreaseAddsToTheCurrentSize(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 1)
		w.start()
		g.SetDesired(5)
		w.Must(w.group("a").IncreaseSize(w.Ctx, 1))
		want(w, "sizes", g.History, []int{1, 5, 6})
	})
}

func TestStaleReadsDoNotUndoAWrite(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 1)
		w.start()
		w.Must(w.group("a").IncreaseSize(w.Ctx, 2))
		g.DesiredCapacity = new(int32(1))
		w.refreshAfter(time.Second)
		want(w, "target", w.target("a"), 3)
		w.Must(w.group("a").IncreaseSize(w.Ctx, 1))
		want(w, "sizes", g.History, []int{1, 3, 4})
		w.refreshAfter(time.Second)
		g.SetDesired(1)
		w.refreshAfter(staleTime)
		want(w, "target after someone else's change", w.target("a"), 1)
	})
}

func TestASlowListingDoesNotUndoAWrite(t *testing.T) {
	run(t, func(w *world) {
		w.add("a", 0, 9, 1)
		w.start()
		time.Sleep(listInterval)
		w.fail(listGroups, 1, fakeaws.Fault{Delay: staleTime + 5*time.Second})
		done := make(chan error)
		go func() { done <- w.provider.Refresh(w.Ctx) }()
		synctest.Wait()
		w.Must(w.group("a").IncreaseSize(w.Ctx, 2))
		w.Must(<-done)
		want(w, "target", w.target("a"), 3)
	})
}

func TestOnlyFailuresOfThePresentShortfallCount(t *testing.T) {
	for _, skew := range []time.Duration{0, 3 * time.Minute, -3 * time.Minute} {
		run(t, func(w *world) {
			w.Skew = skew
			g := w.add("a", 0, 9, 0)
			g.SetDesired(1)
			g.Activities = []types.Activity{w.activity(launching, "Failed", time.Minute)}
			w.start()
			want(w, "failures after a restart", w.failures("a"), nil)
			g.SoldOut = true
			w.Settle(g)
			w.refreshAfter(0)
			want(w, "failures", w.failures("a"), []string{"OutOfResource.placeholder-cannot-be-fulfilled: InsufficientInstanceCapacity"})
			w.Must(w.group("a").DeleteNodes(w.Ctx, w.placeholders("a")))
			time.Sleep(time.Millisecond)
			w.Must(w.group("a").IncreaseSize(w.Ctx, 1))
			w.refreshAfter(time.Second)
			want(w, "failures of the next order", w.failures("a"), nil)
		})
	}
}

func TestFailuresAreFinishedLaunchesOnAnyPage(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 0)
		w.start()
		w.Must(w.group("a").IncreaseSize(w.Ctx, 1))
		g.Activities = append(slices.Repeat([]types.Activity{w.activity("Terminating EC2 instance: i-1", "InProgress", time.Hour)}, 120),
			w.activity("Terminating EC2 instance: i-2", "Failed", 0), w.activity(launching+" into warm pool", "Failed", 0))
		w.refreshAfter(time.Second)
		want(w, "failures of other activities", w.failures("a"), nil)
		g.Activities = append(g.Activities, w.activity(launching, "Cancelled", 0))
		g.Activities = append(g.Activities, slices.Repeat([]types.Activity{w.activity(launching, "Failed", time.Hour)}, 500)...)
		w.takeCalls()
		w.refreshAfter(time.Second)
		want(w, "failures", w.failures("a"), []string{"OutOfResource.placeholder-cannot-be-fulfilled: because Cancelled"})
		want(w, "pages read", w.takeCalls()[listActivities], 2)
	})
}

func TestAFailureSparesLaunchesUnderWay(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 0)
		w.start()
		w.Must(w.group("a").IncreaseSize(w.Ctx, 3))
		g.Activities = []types.Activity{
			w.activity(launching, "InProgress", 0), w.activity(launching, "PreInService", 0), w.activity(launching, "Failed", 0),
		}
		w.refreshAfter(time.Second)
		want(w, "failures", len(w.failures("a")), 1)
		w.WantError(w.group("a").DeleteNodes(w.Ctx, w.placeholders("a")[2:]), "unfinished")
		want(w, "sizes", g.History, []int{0, 3})
	})
}

func TestDeletionChecksTheBatchAndOutlastsAVanishedInstance(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 2, 9, 4)
		nodes := nodesOf(g)
		w.start()
		w.WantError(w.group("a").DeleteNodes(w.Ctx, nodes[:3]), "minimum")
		want(w, "terminations", w.takeCalls()[terminate], 0)
		w.on(terminate, func(fakeaws.Call) fakeaws.Fault {
			g.Instances = g.Instances[1:]
			w.Intercept = nil
			return fakeaws.Fault{}
		})
		w.Must(w.group("a").DeleteNodes(w.Ctx, nodes[:2]))
		g.Instances[0].LifecycleState = "InService" // a stale read
		w.Must(w.group("a").DeleteNodes(w.Ctx, nodes[:2]))
		want(w, "terminations", w.takeCalls()[terminate], 2)
		want(w, "sizes", g.History, []int{4, 3})
		want(w, "target", w.target("a"), 3)
	})
}

func TestWritesAreResentOnlyIfAWSWasBusy(t *testing.T) {
	for _, action := range []string{setDesired, terminate} {
		for _, c := range []struct {
			fault         fakeaws.Fault
			calls         int
			done, unknown bool
		}{
			{fault: fakeaws.Fault{Code: "Throttling"}, calls: 2, done: true},
			{fault: fakeaws.Fault{Code: "ScalingActivityInProgress"}, calls: 2, done: true},
			{fault: fakeaws.Fault{Code: "ResourceContention", Status: http.StatusInternalServerError}, calls: 2, done: true},
			{fault: fakeaws.Fault{LoseReply: true}, calls: 1, done: true},
			{fault: fakeaws.Fault{Code: "AccessDenied", Status: http.StatusForbidden}, calls: 1},
			{fault: fakeaws.Fault{Code: "InternalFailure", Status: http.StatusInternalServerError}, calls: 1, unknown: true},
			{fault: fakeaws.Fault{Hang: true}, calls: 1, unknown: true},
		} {
			run(t, func(w *world) {
				g := w.add("a", 0, 9, 2)
				w.start()
				w.fail(action, 1, c.fault)
				var err error
				if action == terminate {
					err = w.group("a").DeleteNodes(w.Ctx, nodesOf(g)[:1])
				} else {
					err = w.group("a").IncreaseSize(w.Ctx, 1)
				}
				calls := w.takeCalls()[action]
				if calls != c.calls || (err == nil) != c.done || errors.Is(err, cloudprovider.ErrUnknownOutcome) != c.unknown {
					w.Errorf("%s with %+v: %d calls and the error %v", action, c, calls, err)
				}
				size := int(*g.DesiredCapacity)
				if c.unknown { // it counts as done while it may still land
					size = map[string]int{setDesired: 3, terminate: 1}[action]
				}
				g.DesiredCapacity = new(int32(2)) // a stale read
				w.refreshAfter(time.Second)
				want(w, "target", w.target("a"), size)
			})
		}
	}
}

func TestAGroupDeletedBeforeAWriteFailsAlone(t *testing.T) {
	run(t, func(w *world) {
		w.add("a", 0, 9, 0).SetDesired(1)
		w.add("b", 0, 9, 0)
		w.start()
		delete(w.Groups, "a")
		w.WantError(w.group("a").DeleteNodes(w.Ctx, w.placeholders("a")), "group a: the group does not exist")
		w.refreshAfter(time.Second)
		want(w, "groups", w.names(), []string{"b"})
	})
}

func TestNothingIsSentThroughAClosedFence(t *testing.T) {
	run(t, func(w *world) {
		var fenced error
		w.options.Fence = func() error { return fenced }
		w.add("a", 0, 9, 1)
		w.start()
		w.takeCalls()
		fenced = errors.New("the lease was lost")
		w.WantError(w.group("a").IncreaseSize(w.Ctx, 1), "the lease was lost")
		want(w, "calls", len(w.takeCalls()), 0)
	})
}

func TestALaunchThatFinishesDuringAWithdrawalIsCounted(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 0, 9, 1)
		g.SetDesired(3)
		g.Activities = []types.Activity{w.activity(launching, "Failed", 0)}
		w.start()
		w.on(listActivities, func(fakeaws.Call) fakeaws.Fault {
			w.Launch(g, "InService")
			w.Intercept = nil
			return fakeaws.Fault{}
		})
		w.Must(w.group("a").DeleteNodes(w.Ctx, w.placeholders("a")))
		want(w, "sizes", g.History, []int{1, 3, 2})
	})
}

func TestForcedDeletionPassesOurMinimumAndHasAWSReplaceAtItsOwn(t *testing.T) {
	run(t, func(w *world) {
		g := w.add("a", 1, 9, 2)
		w.options.NodeGroupSpecs = []string{"2:9:a"}
		w.start()
		w.Must(w.group("a").(cloudprovider.ForceDeleter).ForceDeleteNodes(w.Ctx, nodesOf(g)))
		want(w, "terminations", w.takeCalls()[terminate], 2)
		want(w, "sizes", g.History, []int{2, 1})
	})
}
