package kit_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/conformance"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

var allWays = []way{sized, marked, counted}

// world is a cloud with one group, "a", which starts with three nodes.
type world struct {
	*providertest.Case
	*cloud
	provider *kit.Provider
	group    cloudprovider.NodeGroup
	first    []*corev1.Node
}

func inEach(t *testing.T, ways []way, test func(*world)) {
	for _, way := range ways {
		t.Run(string(way), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := &world{Case: providertest.New(t, 0), cloud: newCloud(t, way, conformance.Group{Name: "a", Max: 20, Nodes: 3})}
				w.first = w.Settle("a")
				w.start()
				test(w)
			})
		})
	}
}

func (w *world) start() {
	w.provider = kit.New(w.Context(), w.options, w.config)
	w.loop(0)
	w.group = w.provider.NodeGroup("a")
}

func (w *world) loop(after time.Duration) {
	w.Helper()
	time.Sleep(after)
	w.Must(w.provider.Refresh(w.Context()))
	synctest.Wait()
}

func (w *world) increase(n int) error { return w.group.IncreaseSize(w.Context(), n) }

func (w *world) remove(nodes ...*corev1.Node) error { return w.group.DeleteNodes(w.Context(), nodes) }

func (w *world) instances() []cloudprovider.Instance { return w.InstancesOf(w.group) }

// want takes the target and a letter for each instance: running, creating, deleting, placeholder or failed.
func (w *world) want(want string) {
	w.Helper()
	got := fmt.Sprint(w.TargetOf(w.group), " ")
	for _, instance := range w.instances() {
		switch {
		case instance.Failure != nil:
			got += "f"
		case instance.Placeholder:
			got += "p"
		default:
			got += string("rcd"[instance.State])
		}
	}
	if got != want {
		w.Fatalf("the group is %q, want %q", got, want)
	}
}

// boot gives n of the missing machines a start, without listing them.
func (w *world) boot(n int) {
	w.pool("a").change(func(s *kit.State) { s.Booting = n })
	w.loop(time.Second)
}

func (w *world) dropNextWrites(n int) {
	for range n {
		w.refuseNext(errLost)
	}
}

func TestAnOrderThatNeverLandsCountsUntilItsLagEnds(t *testing.T) {
	inEach(t, allWays, func(w *world) {
		w.dropNextWrites(map[way]int{sized: 1, marked: 3, counted: 1}[w.way])
		if err := w.increase(1); !errors.Is(err, cloudprovider.ErrUnknownOutcome) {
			w.Fatalf("got error %v", err)
		}
		w.loop(110 * time.Second)
		w.want(map[way]string{sized: "4 rrrp", marked: "4 rrrp", counted: "4 rrrc"}[w.way])
		w.loop(10 * time.Second)
		w.want("3 rrr")
	})
}

func TestAnOrderThatMayNotLandDoesNotCountTowardsTheMinimum(t *testing.T) {
	inEach(t, []way{sized, counted}, func(w *world) {
		w.pool("a").change(func(s *kit.State) { s.Min = 3 })
		w.dropNextWrites(1)
		w.WantError(w.increase(1), "unknown")
		w.loop(time.Second)
		w.WantError(w.group.(cloudprovider.RemovalChecker).CheckRemoval(w.first[:1]), "minimum")
		w.WantError(w.remove(w.first[0]), "minimum")
	})
}

func TestAnUnknownWithdrawalHoldsOtherResizesButNoDeletion(t *testing.T) {
	inEach(t, []way{sized, marked}, func(w *world) {
		w.Must(w.increase(2))
		w.boot(2)
		w.dropNextWrites(map[way]int{sized: 1, marked: 3}[w.way])
		w.WantError(w.group.DecreaseTargetSize(w.Context(), -1), "unknown")
		w.WantError(w.group.DecreaseTargetSize(w.Context(), -1), "earlier write")
		w.WantError(w.increase(1), "earlier write")
		w.Must(w.remove(w.first[0]))
		w.loop(time.Second)
		w.want("3 drrp")
		w.loop(2 * time.Minute)
		w.want("4 drrpp")
		w.Must(w.increase(1))
	})
}

func TestNoWithdrawalRestsOnADeletionThatOnlyTheSizeShows(t *testing.T) {
	inEach(t, []way{sized, marked}, func(w *world) {
		w.dropNextWrites(map[way]int{sized: 1, marked: 3}[w.way])
		w.WantError(w.remove(w.first[0]), "unknown")
		// An operator deletes another machine, which lowers the size just as the lost request would have.
		w.pool("a").change(func(s *kit.State) {
			s.Machines = s.Machines[:2]
			s.Target = 2
		})
		w.loop(time.Second)
		w.WantError(w.group.DecreaseTargetSize(w.Context(), -1), "earlier write")
		w.loop(10 * time.Minute)
		w.want("2 rr")
	})
}

func TestAWithdrawalGoesAsFarAsItMay(t *testing.T) {
	inEach(t, []way{sized, marked}, func(w *world) {
		w.Must(w.increase(2))
		w.Must(w.group.DecreaseTargetSize(w.Context(), -3))
		w.want("3 rrr")
		w.WantError(w.group.DecreaseTargetSize(w.Context(), -1), "3 machines exist")
	})
}

func TestEachUnknownDeletionEndsOnItsOwn(t *testing.T) {
	inEach(t, []way{sized, counted}, func(w *world) {
		var land func()
		w.dropNextWrites(1)
		w.InterceptNextWrite(func(apply func()) { land = apply })
		w.WantError(w.remove(w.first[0]), "unknown")
		w.WantError(w.remove(w.first[1]), "unknown")
		land()
		w.loop(9 * time.Minute)
		w.want("1 ddr")
		w.loop(time.Minute)
		w.want("2 rdr")
	})
}

// Whatever the listings show, and whichever replies go missing, the target is what was asked for.
func TestStaleListingsAndLostRepliesNeverMoveTheTarget(t *testing.T) {
	for seed := range uint64(40) {
		inEach(t, allWays, func(w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			w.config.Lag.Stale = 15 * time.Second
			w.loop(time.Minute)
			w.start()
			want, nodes := 3, w.first
			deleted := map[string]bool{}
			for step := range 60 {
				w.intercepts = nil
				if random.IntN(4) == 0 {
					w.LoseNextReply()
				}
				delta, err := 0, error(nil)
				switch random.IntN(5) {
				case 0:
					delta = 1 + random.IntN(2)
					err = w.increase(delta)
				case 1:
					delta = -1
					err = w.group.DecreaseTargetSize(w.Context(), delta)
				case 2:
					i := slices.IndexFunc(nodes, func(n *corev1.Node) bool { return !deleted[n.Name] })
					// A cloud that goes by marks may drop a missing machine in place of the marked one.
					if i >= 0 && (w.way != marked || len(w.pool("a").state.Machines) >= w.pool("a").state.Target) {
						delta = -1
						err = w.remove(nodes[i])
						deleted[nodes[i].Name] = err == nil || errors.Is(err, cloudprovider.ErrUnknownOutcome)
					}
				case 3:
					nodes = w.Settle("a")
				}
				if err == nil || errors.Is(err, cloudprovider.ErrUnknownOutcome) {
					want += delta
				}
				w.trail = time.Duration(random.IntN(15)) * time.Second
				w.loop(time.Duration(1+random.IntN(8)) * time.Second)
				if got, _ := w.group.TargetSize(w.Context()); got != want {
					w.Fatalf("seed %d, step %d: the target is %d, want %d", seed, step, got, want)
				}
			}
			if got := len(w.Settle("a")); got != want {
				w.Fatalf("seed %d: the cloud has %d nodes, want %d", seed, got, want)
			}
		})
	}
}

func TestSomeoneElsesResizeIsBelieved(t *testing.T) {
	inEach(t, []way{sized, marked}, func(w *world) {
		w.Must(w.increase(2))
		w.pool("a").change(func(s *kit.State) { s.Target = 4 })
		w.loop(time.Second)
		w.want("4 rrrp")
	})
}

func TestAListingFromBeforeAWriteIsIgnored(t *testing.T) {
	inEach(t, allWays, func(w *world) {
		var meanwhile func()
		w.config.List = func(ctx context.Context) ([]kit.Group, error) {
			groups, err := w.list(ctx)
			if meanwhile != nil {
				meanwhile()
			}
			return groups, err
		}
		w.start()
		meanwhile = func() { w.Must(w.remove(w.first[0])) }
		w.loop(time.Second)
		w.want("2 drr")
	})
}

func TestAWriteOutlivesAGapInTheListings(t *testing.T) {
	inEach(t, []way{sized}, func(w *world) {
		w.dropNextWrites(1)
		w.WantError(w.remove(w.first[0]), "unknown")
		pools := w.pools
		w.pools = nil
		w.loop(time.Second)
		w.WantError(w.increase(1), "no longer autoscaled")
		w.pools = pools
		w.loop(time.Second)
		w.group = w.provider.NodeGroup("a")
		w.want("2 drr")
	})
}

func TestARunningOperationOutlastsTheLagAndItsFailureEndsIt(t *testing.T) {
	inEach(t, []way{sized, counted}, func(w *world) {
		var failure error
		w.operation = func(context.Context) (bool, error) { return failure != nil, failure }
		w.refuseNext(nil) // accepted, with no effect so far
		w.Must(w.remove(w.first[0]))
		for range 30 {
			w.loop(time.Minute)
			w.want("2 drr")
		}
		failure = errors.New("the machine is locked")
		w.loop(time.Second)
		w.loop(time.Second)
		w.want("3 rrr")
	})
}

func TestAnOrderWhoseOperationFailsShowsUntilItIsDeleted(t *testing.T) {
	for _, takesEffect := range []bool{false, true} {
		inEach(t, allWays, func(w *world) {
			w.operation = func(context.Context) (bool, error) { return true, errSoldOut }
			if !takesEffect {
				w.refuseNext(nil)
			}
			w.Must(w.increase(1))
			w.operation = nil
			w.loop(time.Second)
			w.loop(time.Hour)
			w.want("4 rrrf")
			w.Must(w.remove(w.instances()[3].Node()))
			w.Settle("a")
			w.loop(time.Second)
			w.want("3 rrr")
		})
	}
}

func TestAnOrderWhoseOperationFailsSparesAnEarlierOneThatIsLaunching(t *testing.T) {
	inEach(t, []way{sized, marked}, func(w *world) {
		w.launching = 2
		w.Must(w.increase(2))
		w.loop(time.Second)
		w.operation = func(context.Context) (bool, error) { return true, errSoldOut }
		w.refuseNext(nil)
		w.Must(w.increase(1))
		w.operation = nil
		w.loop(time.Second)
		w.loop(time.Minute)
		w.want("6 rrrppf")
		w.Must(w.remove(w.instances()[5].Node()))
		w.loop(time.Second)
		w.want("5 rrrpp")
	})
}

func TestAHungOperationDoesNotHoldUpTheLoop(t *testing.T) {
	inEach(t, []way{sized}, func(w *world) {
		polls := 0
		w.operation = func(ctx context.Context) (bool, error) {
			polls++
			<-ctx.Done()
			panic("and it ends badly")
		}
		w.Must(w.increase(1))
		start := time.Now()
		w.loop(0)
		w.loop(0)
		if polls != 1 || time.Since(start) > 0 {
			w.Errorf("%d polls took %v", polls, time.Since(start))
		}
		w.Must(w.provider.Close(w.Context()))
	})
}

func TestAFailureAtTheFloorIsDismissedUntilTheNextOrder(t *testing.T) {
	inEach(t, []way{sized, marked}, func(w *world) {
		w.SellOut("a")
		w.pool("a").change(func(s *kit.State) {
			s.Target = 5
			s.Min = 4
			s.Floor = 4
		})
		w.loop(time.Second)
		w.want("5 rrrff")
		w.Must(w.group.(cloudprovider.ForceDeleter).ForceDeleteNodes(w.Context(),
			[]*corev1.Node{w.instances()[3].Node(), w.instances()[4].Node()}))
		w.loop(time.Hour)
		w.want("4 rrrp")
		w.Must(w.increase(1))
		w.loop(time.Second)
		w.want("5 rrrff")
	})
}

func TestAForcedDeletionPassesTheMinimum(t *testing.T) {
	inEach(t, allWays, func(w *world) {
		w.pool("a").change(func(s *kit.State) { s.Min = 3 })
		w.loop(time.Second)
		w.WantError(w.remove(w.first[0]), "minimum")
		w.Must(w.group.(cloudprovider.ForceDeleter).ForceDeleteNodes(w.Context(), w.first[:2]))
		w.want("1 ddr")
	})
}

func TestABatchThatIsHalfDeletedHasAnUnknownOutcome(t *testing.T) {
	inEach(t, []way{sized, counted}, func(w *world) {
		w.config.DeleteBatch = 1
		w.start()
		w.intercept(func(apply func() error) error { return apply() })
		w.refuseNext(kit.Refused(errors.New("forbidden")))
		w.WantError(w.remove(w.first[:2]...), "unknown")
		w.want("2 drr")
	})
}

func TestAMachineNamedLikeANodeIsNotRemovedAsUnregistered(t *testing.T) {
	inEach(t, allWays, func(w *world) {
		node := w.first[0].DeepCopy()
		node.Spec.ProviderID = "k3s://" + node.Name
		w.Must(w.nodes.Update(node))
		w.loop(time.Second)
		w.WantError(w.remove(w.instances()[0].Node()), "may be node "+node.Name)
	})
}

func TestAFailureIsNeverReportedForAMachineWithANode(t *testing.T) {
	inEach(t, allWays, func(w *world) {
		w.pool("a").change(func(s *kit.State) { s.Machines[0].Failure = errSoldOut })
		w.loop(time.Second)
		w.want("3 rrr")
	})
}

func TestAMachineThatMerelyLeavesIsNotCalledDeleted(t *testing.T) {
	inEach(t, []way{sized}, func(w *world) {
		w.Must(w.remove(w.first[0]))
		w.pool("a").change(func(s *kit.State) { s.Machines = s.Machines[2:] })
		w.loop(time.Second)
		w.loop(time.Hour)
		if has, err := w.provider.HasInstance(w.Context(), w.first[0]); has || err != nil {
			w.Errorf("for the deleted machine HasInstance is %v, %v", has, err)
		}
		if _, err := w.provider.HasInstance(w.Context(), w.first[1]); !errors.Is(err, cloudprovider.ErrNotImplemented) {
			w.Errorf("for the detached machine the error is %v", err)
		}
	})
}

func TestADriversRefusalIsAskedAgainBeforeADeletion(t *testing.T) {
	inEach(t, allWays, func(w *world) {
		checker := w.group.(cloudprovider.RemovalChecker)
		w.Must(checker.CheckRemoval(w.first[:1]))
		w.pool("a").veto = errors.New("the zones would drift apart")
		w.WantError(checker.CheckRemoval(w.first[:1]), "zones")
		w.WantError(w.remove(w.first[0]), "zones")
		w.want("3 rrr")
	})
}

func TestNothingIsWrittenInADryRunOrWithoutTheLease(t *testing.T) {
	inEach(t, allWays, func(w *world) {
		for cause, options := range map[string]cloudprovider.Options{
			"dry run": {Nodes: w.options.Nodes, DryRun: true},
			"lease":   {Nodes: w.options.Nodes, Fence: func() error { return errors.New("the lease is lost") }},
		} {
			w.options = options
			w.start()
			w.WantError(w.increase(1), cause)
			w.WantError(w.remove(w.first[0]), cause)
			w.want("3 rrr")
		}
		if w.writes > 0 {
			w.Errorf("%d writes were sent", w.writes)
		}
	})
}

func TestOnlyAGroupThatGoesByTheTaintSaysSo(t *testing.T) {
	inEach(t, []way{marked}, func(w *world) {
		for _, byTaint := range []bool{false, true} {
			w.config.ByTaint = byTaint
			w.start()
			group, _ := w.provider.NodeGroupForNode(w.Context(), w.first[0])
			if _, is := group.(cloudprovider.TaintSignalledGroup); is != byTaint {
				w.Errorf("with ByTaint %v, being a TaintSignalledGroup is %v", byTaint, is)
			}
		}
		if _, is := any(w.provider).(cloudprovider.Pricer); is {
			w.Error("a provider without prices is a Pricer")
		}
	})
}

func TestAMarkedGroupKeepsItsNodesWhileAnOrderIsUnfilled(t *testing.T) {
	for _, byTaint := range []bool{false, true} {
		inEach(t, []way{marked}, func(w *world) {
			w.config.ByTaint = byTaint
			w.start()
			check := func() error { return w.group.(cloudprovider.RemovalChecker).CheckRemoval(w.first[:2]) }
			w.Must(check())
			w.Must(w.increase(2)) // during the drain
			w.WantError(w.remove(w.first[:2]...), "would only cancel")
			w.launching = 2
			w.boot(1)
			w.WantError(check(), "would only cancel")
			w.WantError(w.remove(w.first[:2]...), "would only cancel")
			w.want("5 rrrpp")

			w.dropNextWrites(3)
			w.WantError(w.group.DecreaseTargetSize(w.Context(), -1), "unknown")
			w.WantError(w.remove(w.first[:2]...), "would only cancel")
			w.loop(2 * time.Minute)
			w.Must(w.group.DecreaseTargetSize(w.Context(), -1))
			w.Must(check())
			w.Must(w.remove(w.first[:2]...))
			w.want("2 ddrp")
		})
	}
}

func TestAnOrderLetsTheCloudTakeAMarkedMachineFirst(t *testing.T) {
	inEach(t, []way{marked}, func(w *world) {
		w.Must(w.remove(w.first[0]))
		time.AfterFunc(2*time.Second, func() { w.Settle("a") })
		w.Must(w.increase(1))
		if nodes := w.Settle("a"); len(nodes) != 3 || slices.Contains(nodes, w.first[0]) {
			w.Errorf("%d nodes are left, starting with %s; want a new one in place of %s", len(nodes), nodes[0].Name, w.first[0].Name)
		}
	})
}

func TestMarksSurviveAConflictButNotARefusal(t *testing.T) {
	inEach(t, []way{marked}, func(w *world) {
		start := time.Now()
		w.refuseNext(kit.KubernetesError(apierrors.NewTooManyRequests("busy", 7)))
		w.Must(w.remove(w.first[1]))
		if waited := time.Since(start); waited != 7*time.Second {
			w.Errorf("the second try came after %v", waited)
		}
		w.refuseNext(kit.ErrConflict)
		w.refuseNext(kit.Refused(errors.New("forbidden")))
		w.WantError(w.remove(w.first[0]), "forbidden")
		if marks := w.pool("a").marks; marks[w.first[0].Spec.ProviderID] || !marks[w.first[1].Spec.ProviderID] {
			w.Errorf("the marks are %v", marks)
		}
		w.loop(time.Hour) // the cloud still owes the removal
		w.want("2 rdr")
	})
}

func TestADeletionThatIsPutOffIsSentAgain(t *testing.T) {
	inEach(t, []way{counted}, func(w *world) {
		w.refuseNext(kit.ErrLater)
		w.refuseNext(kit.ErrLater)
		w.Must(w.remove(w.first[0]))
		w.loop(time.Second)
		w.want("2 drr")
		w.Must(w.provider.Close(w.Context()))
		if left := w.Settle("a"); len(left) != 2 {
			w.Errorf("%d nodes are left", len(left))
		}
	})
}

func TestADeletionThatWasPutOffSparesAMachineThatHasRegistered(t *testing.T) {
	inEach(t, []way{counted}, func(w *world) {
		w.Must(w.increase(1))
		w.refuseNext(kit.ErrLater)
		w.Must(w.remove(w.instances()[3].Node()))
		w.Settle("a")
		w.loop(time.Second)
		w.want("4 rrrr")
	})
}

func TestOnlyUnsentOrdersAreWithdrawn(t *testing.T) {
	inEach(t, []way{counted}, func(w *world) {
		w.config.OrderWait = 0
		w.start()
		release := make(chan struct{})
		w.intercept(func(apply func() error) error {
			<-release
			return apply()
		})
		w.Must(w.increase(4))
		synctest.Wait()
		w.want("7 rrrcppp")
		w.WantError(w.group.DecreaseTargetSize(w.Context(), -4), "only 3")
		w.Must(w.group.DecreaseTargetSize(w.Context(), -2))
		// Close drops the last unsent one, and waits for the one in flight.
		time.AfterFunc(time.Second, func() { close(release) })
		w.Must(w.provider.Close(w.Context()))
		if got := len(w.Settle("a")); got != 4 {
			w.Errorf("the cloud has %d nodes, want 4", got)
		}
	})
}

func TestARefusalStopsTheRestOfAnOrder(t *testing.T) {
	inEach(t, []way{counted}, func(w *world) {
		w.config.OrderWait = 0
		w.start()
		w.refuseNext(errSoldOut)
		w.Must(w.increase(3))
		w.loop(time.Hour)
		w.want("6 rrrfff")
		if w.writes != 1 {
			w.Errorf("%d orders were sent", w.writes)
		}
	})
}

func TestCacheKeepsTheLastGoodAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := kit.Cache[string, int]{Lifetime: time.Hour, Retry: time.Minute}
		var got []string
		for _, step := range []struct {
			after time.Duration
			value int
			err   error
		}{
			{0, 0, errLost},
			{0, 1, nil},
			{time.Minute, 2, nil},
			{time.Minute, 3, nil},
			{time.Hour, 0, errLost},
			{0, 4, nil},
			{time.Minute, 5, nil},
		} {
			time.Sleep(step.after)
			got = append(got, fmt.Sprint(cache.Get(t.Context(), "key", func() (int, error) { return step.value, step.err })))
		}
		if want := []string{
			"0 unexpected EOF",
			"0 unexpected EOF",
			"2 <nil>",
			"2 <nil>",
			"2 <nil>",
			"2 <nil>",
			"5 <nil>",
		}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestParseNodeSpec(t *testing.T) {
	if got, err := kit.ParseNodeSpec("0:3:https://a/b", "<url>"); err != nil || got != (kit.NodeSpec{Max: 3, Rest: "https://a/b"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	for spec, want := range map[string]string{
		"0:3":    "<min>:<max>:<url>",
		"0:3:":   "<url>",
		"4:3:a":  "min <= max",
		"-1:3:a": "0 <= min",
		"0:x:a":  "whole",
	} {
		if _, err := kit.ParseNodeSpec(spec, "<url>"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want one with %q", spec, err, want)
		}
	}
}

func TestParseAmount(t *testing.T) {
	for text, want := range map[string]bool{
		"0": true, "16Gi": true, "1e3": true, "-1": false, "8 GB": false, "2Ei": false, "1e-999999999": false, "0E+999999999": false,
	} {
		if _, valid := kit.ParseAmount(text); valid != want {
			t.Errorf("for %s being valid is %t", text, valid)
		}
	}
}
