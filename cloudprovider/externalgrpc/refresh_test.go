package externalgrpc

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	pb "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/externalgrpc/externalgrpcpb"
)

// readAll asks what the core asks in one loop.
func (w *world) readAll() {
	w.Helper()
	for _, g := range w.provider.NodeGroups() {
		_, err := g.TargetSize(w.Ctx)
		w.Must(err)
		_, err = g.Instances(w.Ctx)
		w.Must(err)
		_, err = g.TemplateNodeInfo(w.Ctx)
		w.Must(err)
	}
	for _, node := range w.Store.List() {
		_, err := w.provider.NodeGroupForNode(w.Ctx, node.(*corev1.Node))
		w.Must(err)
	}
}

func after(d time.Duration) hook {
	return func(_ context.Context, serve func() (any, error)) (any, error) {
		time.Sleep(d)
		return serve()
	}
}

func TestFailedRefreshKeepsTheGroups(t *testing.T) {
	for _, method := range []string{"Refresh", "NodeGroups"} {
		simulate(t, method, func(w *world) {
			before := w.refresh()
			w.on(method, refuse(codes.Unknown))
			w.WantError(w.provider.Refresh(w.Ctx), method+": ")
			w.Equal("groups", len(w.provider.NodeGroups()), 1)
			w.on(method, nil)
			w.Equal("same group", w.refresh() == before, true)
		})
	}
}

func TestDryRunSendsNoRefresh(t *testing.T) {
	simulate(t, "the groups are still listed", func(w *world) {
		w.dryRun = true
		w.start()
		w.refresh()
		w.wantCalls("Refresh", 0)
		w.wantCalls("NodeGroups", 1)
	})
}

func TestCaching(t *testing.T) {
	simulate(t, "each question is asked once per loop", func(w *world) {
		w.addNode("")
		for loop := 1; loop <= 2; loop++ {
			_, err := w.refresh().Options(w.Ctx, defaults)
			w.Must(err)
			w.readAll()
			w.readAll()
			for _, method := range []string{"Refresh", "NodeGroups", "NodeGroupTargetSize", "NodeGroupNodes", "NodeGroupGetOptions"} {
				w.wantCalls(method, loop)
			}
			w.wantCalls("NodeGroupForNode", 3*loop)
		}
		w.wantCalls("GPULabel", 1)
		w.Equal("GPU label", w.provider.GPULabel(), "example.com/gpu")
	})
	simulate(t, "a template is asked for once in its lifetime", func(w *world) {
		for range 60 {
			w.refresh()
			w.readAll()
			time.Sleep(10 * time.Second)
		}
		w.wantCalls("NodeGroupTemplateNodeInfo", 2)
	})
	simulate(t, "by default the server gets one call at a time", func(w *world) {
		w.addPool("b", 0, 10, 2)
		w.refresh()
		var underWay atomic.Int32
		w.on("", func(_ context.Context, serve func() (any, error)) (any, error) {
			w.Equal("calls under way", underWay.Add(1), int32(1))
			defer underWay.Add(-1)
			time.Sleep(defaultTimeout - time.Second) // so waiting for a turn must not count against the deadline
			return serve()
		})
		var deletions sync.WaitGroup
		for _, g := range w.provider.NodeGroups() {
			nodes := w.Settle(g.ID())
			deletions.Go(func() { w.Equal("error", g.DeleteNodes(w.Ctx, nodes), nil) })
		}
		w.refresh()
		w.readAll()
		deletions.Wait()
	})
	simulate(t, "a refresh asks ahead, as many at a time as configured", func(w *world) {
		w.configuration = "max_concurrent_calls: 16"
		w.start()
		w.addPool("b", 0, 200, 150)
		w.refresh()
		w.readAll()
		w.on("", after(time.Second))
		start := time.Now()
		w.refresh()
		w.readAll()
		const first, nodes, eachGroup = 2, 152, 2
		w.Equal("virtual time", time.Since(start), (first+(nodes+15)/16+eachGroup)*time.Second)
	})
	simulate(t, "a slow look-up holds up no answer that is known", func(w *world) {
		w.refresh()
		w.on("NodeGroupForNode", hang)
		late := w.addNode("a")
		go func() { _, _ = w.provider.NodeGroupForNode(w.Ctx, late) }()
		synctest.Wait()
		start := time.Now()
		_, err := w.provider.NodeGroupForNode(w.Ctx, w.Settle("a")[0])
		w.Must(err)
		w.Equal("virtual time", time.Since(start), time.Duration(0))
	})
	simulate(t, "an error lasts for one loop, and spares the rest", func(w *world) {
		w.on("NodeGroupTargetSize", hang)
		w.refresh()
		w.on("NodeGroupTargetSize", nil)
		_, err := w.group().TargetSize(w.Ctx)
		w.WantError(err, "DeadlineExceeded")
		w.refresh()
		w.Equal("target", w.target(), 2)
	})
	simulate(t, "a reading from before a write is not kept", func(w *world) {
		w.configuration = "max_concurrent_calls: 2"
		w.start()
		w.refresh()
		w.Must(w.group().IncreaseSize(w.Ctx, 1))
		w.on("NodeGroupTargetSize", func(_ context.Context, serve func() (any, error)) (any, error) {
			w.on("NodeGroupTargetSize", nil)
			defer time.Sleep(time.Second)
			return serve()
		})
		go func() { _ = w.provider.Refresh(w.Ctx) }()
		synctest.Wait()
		w.Must(w.group().IncreaseSize(w.Ctx, 1))
		time.Sleep(2 * time.Second)
		w.Equal("target", w.target(), 4)
	})
	simulate(t, "one group that never answers spares the others", func(w *world) {
		w.addPool("b", 0, 10, 1)
		w.on("NodeGroupTargetSize", func(ctx context.Context, serve func() (any, error)) (any, error) {
			w.on("NodeGroupTargetSize", nil)
			return hang(ctx, serve)
		})
		w.refresh()
		w.Must(w.provider.NodeGroups()[1].IncreaseSize(w.Ctx, 1))
	})
	simulate(t, "a server that falls silent ends the refresh", func(w *world) {
		w.addPool("b", 0, 1000, 1000)
		w.on("NodeGroupForNode", hang)
		start := time.Now()
		w.WantError(w.provider.Refresh(w.Ctx), "stopped answering")
		w.Equal("ended within eight time-outs of virtual time", time.Since(start) <= 8*defaultTimeout, true)
		time.Sleep(defaultTimeout)
		w.on("NodeGroupForNode", nil)
		w.refresh()
	})
	simulate(t, "a server that refuses many nodes does not", func(w *world) {
		w.addPool("b", 0, 100, 100)
		w.on("NodeGroupForNode", refuse(codes.Internal))
		w.refresh()
		_, err := w.provider.NodeGroupForNode(w.Ctx, w.Settle("b")[0])
		w.WantError(err, "refused")
	})
	simulate(t, "the GPU label is asked for until it is known", func(w *world) {
		w.on("GPULabel", refuse(codes.Unimplemented))
		w.refresh()
		w.Equal("GPU label", w.provider.GPULabel(), "")
		w.on("GPULabel", nil)
		w.refresh()
		w.Equal("GPU label", w.provider.GPULabel(), "example.com/gpu")
	})
}

func TestRepliesAreChecked(t *testing.T) {
	simulate(t, "groups", func(w *world) {
		w.addPool("b", 0, 1, 0)
		w.on("NodeGroups", reply(&pb.NodeGroupsResponse{NodeGroups: []*pb.NodeGroup{
			{Id: "b", MaxSize: 2}, {MaxSize: 1}, {Id: "a", MinSize: 1, MaxSize: 3}, {Id: "a", MaxSize: 9},
			{Id: "inverted", MinSize: 2, MaxSize: 1}, {Id: "negative", MinSize: -1},
		}}))
		w.refresh()
		w.refresh()
		var got []string
		for _, g := range w.provider.NodeGroups() {
			got = append(got, fmt.Sprint(g.MinSize(), ":", g.MaxSize(), ":", g.ID()))
		}
		w.Equal("groups", got, []string{"1:3:a", "0:2:b"})
		w.WantLogged(4, "Skipping a group")
	})
	simulate(t, "membership", func(w *world) {
		w.refresh()
		g, err := w.provider.NodeGroupForNode(w.Ctx, w.Settle("a")[0])
		w.Equal("the listed object", err == nil && g == w.group(), true)
		for range 2 {
			node := w.addNode("unlisted")
			w.refresh()
			g, err = w.provider.NodeGroupForNode(w.Ctx, node)
			w.Equal("no group", err == nil && g == nil, true)
		}
		w.WantLogged(1, "does not list")
	})
	simulate(t, "target", func(w *world) {
		w.on("NodeGroupTargetSize", raw(integer(1, -1)))
		w.refresh()
		_, err := w.group().TargetSize(w.Ctx)
		w.WantError(err, "answered -1")
	})
	simulate(t, "instances", func(w *world) {
		failed := func(id string, class cloudprovider.FailureClass, code string) cloudprovider.Instance {
			failure := &cloudprovider.Failure{Class: class, Code: code, Message: "why"}
			return cloudprovider.Instance{ID: id, State: cloudprovider.InstanceCreating, Failure: failure}
		}
		const creating = pb.InstanceStatus_instanceCreating
		w.on("NodeGroupNodes", reply(&pb.NodeGroupNodesResponse{Instances: []*pb.Instance{
			{}, {Id: "bare"}, {Id: "bare"}, instance("odd state", 7, "", 0), instance("going", pb.InstanceStatus_instanceDeleting, "", 0),
			instance("no code", creating, "", 1), instance("sold out", creating, "Quota", 1), instance("odd class", creating, "Odd", 5),
		}}))
		w.refresh()
		w.Equal("instances", w.instances(), []cloudprovider.Instance{
			{ID: "bare"},
			{ID: "going", State: cloudprovider.InstanceDeleting},
			{ID: "no code", State: cloudprovider.InstanceCreating},
			failed("odd class", cloudprovider.OtherFailure, "Odd"),
			{ID: "odd state"},
			failed("sold out", cloudprovider.OutOfResources, "Quota"),
		})
	})
}

func TestErrorWithoutStateIsOnlyLogged(t *testing.T) {
	simulate(t, "unspecified", func(w *world) {
		w.pools["a"].target = 1
		odd := instance("i", pb.InstanceStatus_unspecified, "Quota", 1)
		w.on("NodeGroupNodes", reply(&pb.NodeGroupNodesResponse{Instances: []*pb.Instance{odd}}))
		w.refresh()
		w.refresh()
		w.Equal("instances", w.instances(), []cloudprovider.Instance{{ID: "i"}})
		w.WantLogged(1, "OutOfResource.Quota: why")
	})
}

func TestPanicInAReadEndsOnlyThatLoop(t *testing.T) {
	simulate(t, "in the client", func(w *world) {
		broken := true
		w.start(grpc.WithUnaryInterceptor(func(
			ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
			invoke grpc.UnaryInvoker, options ...grpc.CallOption,
		) error {
			if broken && strings.HasSuffix(method, "/NodeGroupNodes") {
				panic("a bug")
			}
			return invoke(ctx, method, request, reply, conn, options...)
		}))
		w.WantError(w.provider.Refresh(w.Ctx), "internal error")
		broken = false
		w.refresh()
		w.Equal("instances", len(w.instances()), 2)
	})
}

func TestCloseSendsCleanup(t *testing.T) {
	simulate(t, "once", func(w *world) {
		w.on("Cleanup", raw(""))
		w.Must(w.provider.(cloudprovider.Closer).Close(w.Ctx))
		w.wantCalls("Cleanup", 1)
		w.WantError(w.provider.Refresh(w.Ctx), "closing")
	})
}

// BenchmarkLoop is one loop's reading of 5,000 nodes in 50 groups over loopback, from a server that takes 1 ms a call.
func BenchmarkLoop(b *testing.B) {
	w := newWorld(b)
	for i := range 50 {
		w.addPool(fmt.Sprint(i), 0, 100, 100)
	}
	w.on("", after(time.Millisecond))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.Must(err)
	w.serve(listener)
	for _, calls := range []string{"1", "16"} {
		_, err = w.build("address: " + listener.Addr().String() + "\nmax_concurrent_calls: " + calls)
		w.Must(err)
		b.Run("calls="+calls, func(b *testing.B) {
			for b.Loop() {
				w.refresh()
				w.readAll()
			}
		})
	}
}
