package externalgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	nodeutil "k8s.io/kubernetes/pkg/util/node"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	pb "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/externalgrpc/externalgrpcpb"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const outOfResourcesClass = 1

// group is one entry of the server's list, with the Nodes that the server said were its own.
type group struct {
	*pb.NodeGroup
	provider *provider
	nodes    []*corev1.Node
	// target is that of the last Read.
	target int
}

var _ kit.Sized = (*group)(nil)

func (g *group) askTarget(ctx context.Context) (int, error) {
	reply, err := g.provider.server.NodeGroupTargetSize(ctx, &pb.NodeGroupTargetSizeRequest{Id: g.GetId()})
	if target := reply.GetTargetSize(); target < 0 {
		return 0, fmt.Errorf("NodeGroupTargetSize: the server answered %d", target)
	}
	return int(reply.GetTargetSize()), err
}

func (g *group) Read(ctx context.Context) (state kit.State, err error) {
	if g.target, err = g.askTarget(ctx); err != nil {
		return state, err
	}
	reply, err := g.provider.server.NodeGroupNodes(ctx, &pb.NodeGroupNodesRequest{Id: g.GetId()})
	state = kit.State{Min: int(g.GetMinSize()), Max: int(g.GetMaxSize()), Target: g.target}
	ids, names := sets.New[string](), sets.New[string]()
	for _, instance := range reply.GetInstances() {
		if id := instance.GetId(); id == "" || ids.Has(id) {
			g.provider.Warn(ctx, "Skipping an instance", g.GetId(), fmt.Errorf("the id %q is empty or repeated", id))
			continue
		}
		m := g.decodeInstance(ctx, instance)
		ids.Insert(m.Key)
		names.Insert(m.NodeName)
		state.Machines = append(state.Machines, m)
	}
	// Some servers do not list their instances. A Node that is not Ready and has no room in the target has outlived its own.
	for _, node := range g.nodes {
		id := node.Spec.ProviderID
		listed := ids.Has(id) || id == "" && names.Has(node.Name)
		if !listed && (ids.Len() < g.target || nodeutil.IsNodeReady(node)) {
			state.Machines = append(state.Machines, kit.Machine{Key: cmp.Or(id, node.Name), Node: node})
		}
	}
	return state, err
}

// decodeInstance reads an unknown state as running, which the core takes to mean nothing but "should have a Node".
func (g *group) decodeInstance(ctx context.Context, instance *pb.Instance) kit.Machine {
	m := kit.Machine{Key: instance.GetId(), NodeName: path.Base(instance.GetId())}
	switch instance.GetStatus().GetInstanceState() {
	case pb.InstanceStatus_instanceCreating:
		m.State = cloudprovider.InstanceCreating
	case pb.InstanceStatus_instanceDeleting:
		m.State = cloudprovider.InstanceDeleting
	}
	info := instance.GetStatus().GetErrorInfo()
	failure := &cloudprovider.Failure{Class: cloudprovider.OtherFailure, Code: info.GetErrorCode(), Message: info.GetErrorMessage()}
	if info.GetInstanceErrorClass() == outOfResourcesClass {
		failure.Class = cloudprovider.OutOfResources
	}
	if failure.Code != "" && m.State == cloudprovider.InstanceCreating {
		m.Failure = failure
	} else if failure.Code != "" {
		g.provider.Warn(ctx, "An instance that is not being created has an error", g.GetId(), fmt.Errorf("%s: %w", m.Key, failure))
	}
	return m
}

func (g *group) SetSize(ctx context.Context, change kit.Resize) (_ kit.Operation, err error) {
	delta := int32(change.To - change.From)
	if delta < 0 {
		_, err = g.provider.server.NodeGroupDecreaseTargetSize(ctx, &pb.NodeGroupDecreaseTargetSizeRequest{Id: g.GetId(), Delta: delta})
		return nil, g.classify(ctx, err)
	}
	_, err = g.provider.server.NodeGroupIncreaseSize(ctx, &pb.NodeGroupIncreaseSizeRequest{Id: g.GetId(), Delta: delta})
	if code := status.Code(err); code == codes.ResourceExhausted {
		return nil, &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: code.String(), Message: err.Error()}
	}
	return nil, g.classify(ctx, err)
}

func (g *group) DeleteMachines(ctx context.Context, deletion kit.Deletion) (kit.Operation, error) {
	request := &pb.NodeGroupDeleteNodesRequest{Id: g.GetId()}
	for _, m := range deletion.Machines {
		request.Nodes = append(request.Nodes, encodeNode(cmp.Or(m.Node, cloudprovider.Instance{ID: m.Key, Failure: m.Failure}.Node())))
	}
	_, err := g.provider.server.NodeGroupDeleteNodes(ctx, request)
	return nil, g.classify(ctx, err)
}

// classify takes a server's own error for a refusal only if the target has not moved, since it may have failed halfway.
func (g *group) classify(ctx context.Context, err error) error {
	if errors.Is(err, errNotSent) {
		return kit.Refused(err)
	}
	switch status.Code(err) {
	case codes.OK, codes.DeadlineExceeded, codes.Canceled, codes.Unavailable, codes.Internal:
		return err
	}
	if target, readErr := g.askTarget(ctx); readErr != nil || target != g.target {
		return err
	}
	return kit.Refused(err)
}

func (g *group) TemplateNodeInfo(ctx context.Context) (*cloudprovider.Template, error) {
	return g.provider.templates.Get(ctx, g.GetId(), func() (*cloudprovider.Template, error) {
		reply, err := g.provider.server.NodeGroupTemplateNodeInfo(ctx, &pb.NodeGroupTemplateNodeInfoRequest{Id: g.GetId()})
		data := cmp.Or(string(reply.GetNodeBytes()), string(reply.GetNodeInfo()))
		if isUnimplemented(err) {
			return nil, nil
		} else if data == "" {
			return nil, err
		}
		node := &corev1.Node{}
		if err := node.Unmarshal([]byte(data)); err != nil {
			return nil, fmt.Errorf("NodeGroupTemplateNodeInfo: the reply is no Node in bare protobuf: %w", err)
		}
		return &cloudprovider.Template{Node: node}, nil
	})
}
