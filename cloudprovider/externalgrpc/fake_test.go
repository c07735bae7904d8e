package externalgrpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	pb "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/externalgrpc/externalgrpcpb"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
)

// server is as careless as the protocol allows: it checks no maximum, deletes as it goes, counts a repeated
// deletion again, and lists a deleted instance as running until it is gone.
type server struct {
	pb.UnimplementedCloudProviderServer

	mu    sync.Mutex
	pools map[string]*pool
	// hooks replace a method, or under "" all of them.
	hooks    map[string]hook
	requests map[string][]proto.Message
}

type pool struct {
	min, max, target int32
	nodes            []*corev1.Node
	deleted          []string
	soldOut          bool
}

// hook answers a call. Calling serve lets the call take effect.
type hook func(ctx context.Context, serve func() (any, error)) (any, error)

func reply(message proto.Message) hook {
	return func(context.Context, func() (any, error)) (any, error) { return message, nil }
}

func refuse(code codes.Code) hook {
	return func(context.Context, func() (any, error)) (any, error) { return nil, status.Error(code, "refused") }
}

// fail answers with a plain error, which gRPC sends with the code Unknown.
func fail(text string) hook {
	return func(context.Context, func() (any, error)) (any, error) { return nil, errors.New(text) }
}

func hang(ctx context.Context, _ func() (any, error)) (any, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func loseReply(ctx context.Context, serve func() (any, error)) (any, error) {
	_, _ = serve()
	return hang(ctx, nil)
}

func (s *server) on(method string, h hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hooks[method] = h
}

func (s *server) received(method string) []proto.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests[method])
}

func (s *server) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	serve := func() (any, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return handler(ctx, request)
	}
	method := path.Base(info.FullMethod)
	s.mu.Lock()
	s.requests[method] = append(s.requests[method], request.(proto.Message))
	hooks := []hook{s.hooks[method], s.hooks[""]}
	s.mu.Unlock()
	for _, h := range hooks {
		if h != nil {
			return h(ctx, serve)
		}
	}
	return serve()
}

func (s *server) Refresh(context.Context, *pb.RefreshRequest) (*pb.RefreshResponse, error) {
	return &pb.RefreshResponse{}, nil
}

func (s *server) GPULabel(context.Context, *pb.GPULabelRequest) (*pb.GPULabelResponse, error) {
	return &pb.GPULabelResponse{Label: "example.com/gpu"}, nil
}

func (s *server) NodeGroups(context.Context, *pb.NodeGroupsRequest) (*pb.NodeGroupsResponse, error) {
	var groups []*pb.NodeGroup
	for id, p := range s.pools {
		groups = append(groups, &pb.NodeGroup{Id: id, MinSize: p.min, MaxSize: p.max})
	}
	return &pb.NodeGroupsResponse{NodeGroups: groups}, nil
}

func (s *server) NodeGroupForNode(_ context.Context, r *pb.NodeGroupForNodeRequest) (*pb.NodeGroupForNodeResponse, error) {
	return &pb.NodeGroupForNodeResponse{NodeGroup: &pb.NodeGroup{Id: r.GetNode().GetLabels()["pool"]}}, nil
}

func (s *server) NodeGroupTargetSize(_ context.Context, r *pb.NodeGroupTargetSizeRequest) (*pb.NodeGroupTargetSizeResponse, error) {
	return &pb.NodeGroupTargetSizeResponse{TargetSize: s.pools[r.GetId()].target}, nil
}

const failedID = "fake://failed"

func (s *server) NodeGroupNodes(_ context.Context, r *pb.NodeGroupNodesRequest) (*pb.NodeGroupNodesResponse, error) {
	p := s.pools[r.GetId()]
	var instances []*pb.Instance
	for _, node := range p.nodes {
		instances = append(instances, instance(node.Spec.ProviderID, pb.InstanceStatus_instanceRunning, "", 0))
	}
	if p.soldOut && int(p.target) > len(p.nodes) {
		instances = append(instances, instance(failedID, pb.InstanceStatus_instanceCreating, "SoldOut", 1))
	}
	return &pb.NodeGroupNodesResponse{Instances: instances}, nil
}

func instance(id string, state pb.InstanceStatus_InstanceState, code string, class int32) *pb.Instance {
	return &pb.Instance{Id: id, Status: &pb.InstanceStatus{
		InstanceState: state, ErrorInfo: &pb.InstanceErrorInfo{ErrorCode: code, ErrorMessage: "why", InstanceErrorClass: class},
	}}
}

func (s *server) NodeGroupIncreaseSize(_ context.Context, r *pb.NodeGroupIncreaseSizeRequest) (*pb.NodeGroupIncreaseSizeResponse, error) {
	s.pools[r.GetId()].target += r.GetDelta()
	return &pb.NodeGroupIncreaseSizeResponse{}, nil
}

func (s *server) NodeGroupDecreaseTargetSize(
	_ context.Context, r *pb.NodeGroupDecreaseTargetSizeRequest,
) (*pb.NodeGroupDecreaseTargetSizeResponse, error) {
	s.pools[r.GetId()].target += r.GetDelta()
	return &pb.NodeGroupDecreaseTargetSizeResponse{}, nil
}

func (s *server) NodeGroupDeleteNodes(_ context.Context, r *pb.NodeGroupDeleteNodesRequest) (*pb.NodeGroupDeleteNodesResponse, error) {
	p := s.pools[r.GetId()]
	if int(p.target)-len(r.GetNodes()) < int(p.min) && r.GetNodes()[0].GetProviderID() != failedID {
		return nil, status.Error(codes.FailedPrecondition, "below the minimum")
	}
	for _, node := range r.GetNodes() {
		id := node.GetProviderID()
		if id != failedID && !slices.ContainsFunc(p.nodes, func(n *corev1.Node) bool { return n.Spec.ProviderID == id }) {
			return nil, status.Error(codes.NotFound, id)
		}
		p.target--
		p.deleted = append(p.deleted, id)
	}
	return &pb.NodeGroupDeleteNodesResponse{}, nil
}

func (s *server) NodeGroupTemplateNodeInfo(
	context.Context, *pb.NodeGroupTemplateNodeInfoRequest,
) (*pb.NodeGroupTemplateNodeInfoResponse, error) {
	size := corev1.ResourceList{"cpu": resource.MustParse("8"), "memory": resource.MustParse("32Gi"), "pods": resource.MustParse("110")}
	data, err := (&corev1.Node{Status: corev1.NodeStatus{Capacity: size, Allocatable: size}}).Marshal()
	return &pb.NodeGroupTemplateNodeInfoResponse{NodeBytes: data}, err
}

// world joins a provider to a server. Unless a test says otherwise, they talk through memory, so that time can be virtual.
type world struct {
	*providertest.Case
	*server
	// These take effect at the next start.
	dryRun        bool
	configuration string

	booted   int
	dial     func(context.Context) (net.Conn, error)
	provider cloudprovider.CloudProvider
	// fenced is what the fence answers.
	fenced error
}

func newWorld(t testing.TB) *world {
	w := &world{
		server: &server{pools: map[string]*pool{}, hooks: map[string]hook{}, requests: map[string][]proto.Message{}},
		Case:   providertest.New(t, 0, cmpopts.EquateEmpty()),
	}
	listener := bufconn.Listen(1 << 16)
	w.serve(listener)
	w.dial = listener.DialContext
	return w
}

// simulate runs a scenario in virtual time, with a group "a" of two nodes and a provider that has not refreshed yet.
func simulate(t *testing.T, name string, scenario func(w *world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t)
			w.addPool("a", 0, 10, 2)
			w.start()
			scenario(w)
		})
	})
}

func (w *world) serve(listener net.Listener, options ...grpc.ServerOption) (stop func()) {
	s := grpc.NewServer(append(options, grpc.UnaryInterceptor(w.intercept), grpc.WaitForHandlers(true))...)
	pb.RegisterCloudProviderServer(s, w.server)
	go func() { _ = s.Serve(listener) }()
	w.TB.Cleanup(s.Stop)
	return s.Stop
}

func (w *world) writeFile(name, content string) string {
	file := filepath.Join(w.TempDir(), name)
	w.Must(os.WriteFile(file, []byte(content), 0o600))
	return file
}

func (w *world) build(configuration string, options ...grpc.DialOption) (cloudprovider.CloudProvider, error) {
	p, err := newProvider(w.Ctx, cloudprovider.Options{
		CloudConfig: w.writeFile("cloud.yaml", configuration), Nodes: w.Lister(),
		DryRun: w.dryRun, Fence: func() error { return w.fenced },
	}, options...)
	if err == nil {
		w.provider = p
		w.TB.Cleanup(func() { _ = p.(*provider).connection.channel.Load().Close() })
	}
	return p, err
}

func (w *world) start(options ...grpc.DialOption) {
	w.Helper()
	dialer := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return w.dial(ctx) })
	_, err := w.build("address: 127.0.0.1:1\n"+w.configuration, append(options, dialer)...)
	w.Must(err)
}

func (w *world) addPool(id string, least, most, nodes int) {
	w.pools[id] = &pool{min: int32(least), max: int32(most), target: int32(nodes)}
	w.Settle(id)
}

func (w *world) Settle(id string) []*corev1.Node {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.pools[id]
	var kept []*corev1.Node
	for _, node := range p.nodes {
		if len(kept) < int(p.target) && !slices.Contains(p.deleted, node.Spec.ProviderID) {
			kept = append(kept, node)
		} else {
			w.Must(w.Store.Delete(node))
		}
	}
	for len(kept) < int(p.target) && !p.soldOut {
		kept = append(kept, w.addNode(id))
	}
	p.nodes = kept
	return slices.Clone(kept)
}

func (w *world) addNode(pool string) *corev1.Node {
	w.booted++
	name := fmt.Sprint("node-", w.booted)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": pool}},
		Spec:       corev1.NodeSpec{ProviderID: "fake://" + name},
	}
	w.Must(w.Store.Add(node))
	return node
}

// refresh returns the first group.
func (w *world) refresh() cloudprovider.ConfigurableGroup {
	w.Helper()
	w.Must(w.provider.Refresh(w.Ctx))
	return w.group().(cloudprovider.ConfigurableGroup)
}

func (w *world) group() cloudprovider.NodeGroup { return w.provider.NodeGroups()[0] }

func (w *world) target() int { return w.TargetOf(w.group()) }

func (w *world) instances() []cloudprovider.Instance { return w.InstancesOf(w.group()) }

func (w *world) wantCalls(method string, want int) {
	w.Helper()
	w.Equal("calls of "+method, len(w.received(method)), want)
}
