package externalgrpc

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func TestWritesAreSettledAndNeverResent(t *testing.T) {
	writes := map[string]struct {
		send   func(*world) error
		target int
	}{
		"NodeGroupIncreaseSize":       {func(w *world) error { return w.group().IncreaseSize(w.Ctx, 2) }, 6},
		"NodeGroupDecreaseTargetSize": {func(w *world) error { return w.group().DecreaseTargetSize(w.Ctx, -1) }, 3},
		"NodeGroupDeleteNodes":        {func(w *world) error { return w.group().DeleteNodes(w.Ctx, w.pools["a"].nodes) }, 2},
	}
	thenRefuse := func(code codes.Code) hook {
		return func(ctx context.Context, serve func() (any, error)) (any, error) {
			_, _ = serve()
			return refuse(code)(ctx, nil)
		}
	}
	for name, c := range map[string]struct {
		hook                     hook
		applied, failed, unknown bool
	}{
		"reply lost":             {hook: loseReply, applied: true},
		"connection reset":       {hook: thenRefuse(codes.Unavailable), applied: true},
		"applied a little late":  {hook: after(defaultTimeout + time.Second), applied: true, failed: true, unknown: true},
		"request lost":           {hook: hang, failed: true, unknown: true},
		"refused":                {hook: refuse(codes.Unknown), failed: true},
		"refused though applied": {hook: thenRefuse(codes.Unknown), applied: true},
	} {
		for method, write := range writes {
			simulate(t, name+"/"+method, func(w *world) {
				w.pools["a"].target = 4
				w.refresh()
				w.on(method, c.hook)
				err := write.send(w)
				if (err != nil) != c.failed || errors.Is(err, cloudprovider.ErrUnknownOutcome) != c.unknown {
					w.Errorf("got %v; want failed=%v, unknown=%v", err, c.failed, c.unknown)
				}
				time.Sleep(11 * time.Minute) // until then an unknown outcome counts as applied
				w.refresh()
				w.wantCalls(method, 1)
				if c.applied {
					w.Equal("target", w.target(), write.target)
				} else {
					w.Equal("target", w.target(), 4)
				}
			})
		}
	}
	simulate(t, "the server fails halfway through a deletion", func(w *world) {
		w.refresh()
		nodes := w.Settle("a")
		w.on("NodeGroupDeleteNodes", func(ctx context.Context, _ func() (any, error)) (any, error) {
			w.pools["a"].target--
			return fail("the cloud is busy")(ctx, nil)
		})
		w.Equal("unknown", errors.Is(w.group().DeleteNodes(w.Ctx, nodes), cloudprovider.ErrUnknownOutcome), true)
	})
	simulate(t, "the server goes away", func(w *world) {
		w.refresh()
		w.on("NodeGroupIncreaseSize", func(ctx context.Context, serve func() (any, error)) (any, error) {
			w.on("", refuse(codes.Unavailable))
			return loseReply(ctx, serve)
		})
		w.Equal("unknown", errors.Is(w.group().IncreaseSize(w.Ctx, 1), cloudprovider.ErrUnknownOutcome), true)
	})
}

func TestSlowDeletionGoesOnCounting(t *testing.T) {
	for _, needed := range []time.Duration{20 * time.Second, 5 * time.Minute} {
		for _, restart := range []bool{false, true} {
			simulate(t, fmt.Sprint(needed, ", restart ", restart), func(w *world) {
				w.refresh()
				w.on("NodeGroupDeleteNodes", after(needed))
				drained := w.Settle("a")[:1]
				drained[0].Annotations = map[string]string{cloudprovider.DeletionRequestedAnnotation: time.Now().Format(time.RFC3339)}
				end := time.Now().Add(needed + time.Minute)
				w.Equal("unknown", errors.Is(w.group().DeleteNodes(w.Ctx, drained), cloudprovider.ErrUnknownOutcome), true)
				if restart {
					w.start()
				}
				for ; time.Now().Before(end); time.Sleep(10 * time.Second) {
					w.refresh()
					if resumer, ok := w.group().(cloudprovider.DeletionResumer); ok && restart {
						w.Equal("resumed", len(resumer.ResumeDeletions(w.Ctx, drained)), 1)
					}
					w.Equal("state", w.instances()[0].State, cloudprovider.InstanceDeleting)
					w.Equal("target", w.target(), 1)
					w.Must(w.group().DeleteNodes(w.Ctx, drained))
				}
				w.wantCalls("NodeGroupDeleteNodes", 1)
			})
		}
	}
}

func TestSlowWithdrawalIsNotRepeated(t *testing.T) {
	simulate(t, "the pods get one order", func(w *world) {
		w.pools["a"].target = 4
		w.refresh()
		w.on("NodeGroupDecreaseTargetSize", after(time.Minute))
		for range 12 {
			if missing := w.target() - 2; missing > 0 {
				_ = w.group().DecreaseTargetSize(w.Ctx, -missing) // it times out
			}
			time.Sleep(10 * time.Second)
			w.refresh()
		}
		w.wantCalls("NodeGroupDecreaseTargetSize", 1)
		w.Must(w.group().IncreaseSize(w.Ctx, 2))
		w.Equal("nodes", len(w.Settle("a")), 4)
	})
}

func TestForcedDeletionLeavesTheMinimumToTheServer(t *testing.T) {
	simulate(t, "at the minimum", func(w *world) {
		w.pools["a"].min = 2
		w.refresh()
		w.on("NodeGroupDeleteNodes", raw(""))
		forcer, ok := w.group().(cloudprovider.ForceDeleter)
		if !ok {
			w.Fatal("the group is no ForceDeleter")
		}
		w.Must(forcer.ForceDeleteNodes(w.Ctx, w.Settle("a")[:1]))
		w.wantCalls("NodeGroupDeleteNodes", 1)
	})
}

func TestResourceExhaustedIsALackOfCapacity(t *testing.T) {
	simulate(t, "increase", func(w *world) {
		w.refresh()
		w.on("NodeGroupIncreaseSize", refuse(codes.ResourceExhausted))
		failure, typed := errors.AsType[*cloudprovider.Failure](w.group().IncreaseSize(w.Ctx, 1))
		w.Equal("out of resources", typed && failure.Class == cloudprovider.OutOfResources, true)
	})
}

func TestDeletionsAreRemembered(t *testing.T) {
	simulate(t, "a node that outlives its instance is not deleted again, but a new instance of that id is", func(w *world) {
		w.refresh()
		nodes := w.Settle("a")[:1]
		w.Must(w.group().DeleteNodes(w.Ctx, nodes))
		w.pools["a"].nodes = w.pools["a"].nodes[1:]
		w.refresh()
		w.Must(w.group().DeleteNodes(w.Ctx, nodes))
		w.wantCalls("NodeGroupDeleteNodes", 1)

		w.pools["a"].nodes = append(w.pools["a"].nodes, nodes...)
		w.pools["a"].target++
		w.Must(w.group().DeleteNodes(w.Ctx, nodes))
		w.wantCalls("NodeGroupDeleteNodes", 2)
	})
	simulate(t, "nodes without a provider ID are told apart", func(w *world) {
		w.on("NodeGroupDeleteNodes", raw(""))
		for _, node := range w.Settle("a") {
			node = node.DeepCopy()
			node.Spec.ProviderID = ""
			w.Must(w.Store.Update(node))
			w.refresh()
			w.Must(w.group().DeleteNodes(w.Ctx, []*corev1.Node{node}))
		}
		w.wantCalls("NodeGroupDeleteNodes", 2)
	})
	simulate(t, "a server that lists no instances has each node deleted once", func(w *world) {
		w.on("NodeGroupNodes", raw(""))
		nodes := w.Settle("a")
		for _, node := range []*corev1.Node{nodes[0], nodes[0], nodes[1], nodes[1]} {
			w.refresh()
			w.Must(w.group().DeleteNodes(w.Ctx, []*corev1.Node{node}))
		}
		w.wantCalls("NodeGroupDeleteNodes", 2)
		w.Equal("target", w.target(), 0)
	})
	simulate(t, "an instance that stays listed counts as deleting for a while", func(w *world) {
		w.refresh()
		w.Must(w.group().DeleteNodes(w.Ctx, w.Settle("a")[:1]))
		w.Equal("state", w.instances()[0].State, cloudprovider.InstanceDeleting)
		time.Sleep(11 * time.Minute)
		w.refresh()
		w.Equal("state", w.instances()[0].State, cloudprovider.InstanceRunning)
	})
}

func TestNothingIsSentThroughAClosedFence(t *testing.T) {
	simulate(t, "order", func(w *world) {
		w.refresh()
		w.fenced = errors.New("the lease was lost")
		err := w.group().IncreaseSize(w.Ctx, 1)
		if err == nil || errors.Is(err, cloudprovider.ErrUnknownOutcome) || len(w.received("NodeGroupIncreaseSize")) > 0 {
			w.Errorf("the order gave %v, and the server got %v", err, w.received("NodeGroupIncreaseSize"))
		}
	})
}
