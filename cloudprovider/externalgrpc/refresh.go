package externalgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	pb "k8s.io/autoscaler/cluster-autoscaler/cloudprovider/externalgrpc/externalgrpcpb"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

func (p *provider) list(ctx context.Context) ([]kit.Group, error) {
	// The protocol leaves a server free to change things in this call.
	if !p.opts.DryRun {
		if _, err := p.server.Refresh(ctx, &pb.RefreshRequest{}); err != nil {
			return nil, err
		}
	}
	reply, err := p.server.NodeGroups(ctx, &pb.NodeGroupsRequest{})
	if err != nil {
		return nil, err
	}
	p.readGPULabel(ctx)
	members, err := p.readMembers(ctx)
	if err != nil {
		return nil, err
	}
	var groups []kit.Group
	for _, g := range p.usableGroups(ctx, reply.GetNodeGroups()) {
		groups = append(groups, kit.Group{ID: g.GetId(), Driver: &group{NodeGroup: g, provider: p, nodes: members[g.GetId()]}})
		delete(members, g.GetId())
	}
	for id := range members {
		p.Warn(ctx, "Nodes are not autoscaled", id, errors.New("the server does not list their group"))
	}
	return groups, p.inParallel(ctx, len(groups), func(i int) {
		state, err := groups[i].Driver.(*group).Read(ctx)
		groups[i].State = &state
		groups[i].Err = err
	})
}

// readMembers returns the Nodes by group. The core meets any error when it asks for that Node's group.
func (p *provider) readMembers(ctx context.Context) (map[string][]*corev1.Node, error) {
	nodes, err := p.opts.Nodes.List(labels.Everything())
	if err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	p.memberships.Clear()
	err = p.inParallel(ctx, len(nodes), func(i int) { _, _ = p.NodeGroupForNode(ctx, nodes[i]) })
	members := map[string][]*corev1.Node{}
	for _, node := range nodes {
		if id := p.knownGroupOf(node); id != "" {
			members[id] = append(members[id], node)
		}
	}
	return members, err
}

// inParallel fails only if the server stops answering, or a read panics.
func (p *provider) inParallel(ctx context.Context, n int, read func(i int)) error {
	panics := kit.Each(ctx, n, p.connection.concurrency, func(i int) error {
		read(i)
		return nil
	})
	return cmp.Or(cmp.Or(panics...), ctx.Err(), p.connection.checkAnswering())
}

// usableGroups sorts by id, since many servers list their groups from a map.
func (p *provider) usableGroups(ctx context.Context, all []*pb.NodeGroup) (usable []*pb.NodeGroup) {
	slices.SortStableFunc(all, func(a, b *pb.NodeGroup) int { return cmp.Compare(a.GetId(), b.GetId()) })
	for _, g := range all {
		switch {
		case g.GetId() == "" || len(usable) > 0 && usable[len(usable)-1].GetId() == g.GetId():
			p.Warn(ctx, "Skipping a group", g.GetId(), errors.New("its id is empty or repeated"))
		case g.GetMinSize() < 0 || g.GetMinSize() > g.GetMaxSize():
			p.Warn(ctx, "Skipping a group", g.GetId(), fmt.Errorf("minSize is %d and maxSize is %d", g.GetMinSize(), g.GetMaxSize()))
		default:
			usable = append(usable, g)
		}
	}
	return usable
}

func (p *provider) readGPULabel(ctx context.Context) {
	if p.gpuLabel.Load() != nil {
		return
	}
	if reply, err := p.server.GPULabel(ctx, &pb.GPULabelRequest{}); err != nil {
		p.Warn(ctx, "The server gives no GPU label", "", err)
	} else {
		p.gpuLabel.Store(new(reply.GetLabel()))
	}
}
