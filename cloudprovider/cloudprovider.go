// Package cloudprovider is the contract between the autoscaler's core and a cloud.
// Each provider lives in a folder below it. Of the autoscaler it imports only the options.
package cloudprovider

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
)

// CloudProvider is one cloud. Its methods, and those of its groups, may be called from several goroutines.
type CloudProvider interface {
	// Name is the value of --cloud-provider that selects this provider.
	Name() string
	// Refresh is called at the start of each loop. After an error the previous groups remain.
	Refresh(ctx context.Context) error
	// NodeGroups returns the groups of the last refresh, in a stable order.
	NodeGroups() []NodeGroup
	// NodeGroupForNode returns nil for a node of no autoscaled group. It is called for every node in every loop.
	NodeGroupForNode(ctx context.Context, node *corev1.Node) (NodeGroup, error)
	// HasInstance is false once the node's machine is gone or on its way out.
	// It returns ErrNotImplemented where the provider cannot tell.
	HasInstance(ctx context.Context, node *corev1.Node) (bool, error)
	// GPULabel is the node label whose value names the GPU type, or empty.
	GPULabel() string
}

// NodeGroup is a set of like machines with a target size.
type NodeGroup interface {
	// ID identifies the group in events, metrics and stored templates.
	ID() string
	// Name is what people call the group. It may equal the ID.
	Name() string
	MinSize() int
	MaxSize() int
	// TargetSize reflects every change that this process has made or may have made, also before the next refresh.
	TargetSize(ctx context.Context) (int, error)
	// IncreaseSize raises the target by a positive delta, at most once whatever happens to the reply.
	IncreaseSize(ctx context.Context, delta int) error
	// DecreaseTargetSize withdraws nodes that have not arrived. The delta is negative. It never costs a live node.
	DecreaseTargetSize(ctx context.Context, delta int) error
	// DeleteNodes removes these nodes and lowers the target by their number.
	// An instance without a Node is passed as Instance.Node builds it.
	DeleteNodes(ctx context.Context, nodes []*corev1.Node) error
	// Instances lists the group's machines, registered or not. It is called in every loop.
	Instances(ctx context.Context) ([]Instance, error)
	// TemplateNodeInfo declares what a new node will look like, or returns ErrNoTemplate.
	// It is called in every loop, and the caller does not modify the result.
	TemplateNodeInfo(ctx context.Context) (*Template, error)
}

// TaintSignalledGroup is a group whose cloud cannot be told which node to remove: when the target drops, it takes
// nodes that carry DeletionTaint. The core therefore lowers the target only when every tainted node is drained.
type TaintSignalledGroup interface {
	NodeGroup
	// ResumeRemovals is offered drained, tainted nodes that no removal of this process accounts for, as after a
	// restart. It returns those that the target has, or may have, been lowered for. The core lifts the taint from
	// the others, and offers the returned ones again in each loop for as long as they have an instance.
	ResumeRemovals(ctx context.Context, drained []*corev1.Node) []*corev1.Node
}

// DeletionResumer is any other group that can take over the deletions that an earlier process asked for.
type DeletionResumer interface {
	// ResumeDeletions is used as ResumeRemovals is, and returns the nodes whose deletion may still take effect.
	// Both are called after Refresh and before TargetSize.
	ResumeDeletions(ctx context.Context, drained []*corev1.Node) []*corev1.Node
}

// DeletionRequestedAnnotation is written on a Node just before it is passed to DeleteNodes. Its value is an RFC 3339 time.
const DeletionRequestedAnnotation = "cluster-autoscaler.kubernetes.io/deletion-requested-at"

// DeletionTaint is the key of the NoSchedule taint on a node whose removal has begun. Its value is in Unix seconds.
const DeletionTaint = "ToBeDeletedByClusterAutoscaler"

// The keys of the PreferNoSchedule taints that steer pods among GPU nodes. The prefix keeps them out of the templates of
// any autoscaler that finds them left behind.
const (
	SteeringTaint = "status-taint.cluster-autoscaler.kubernetes.io/steering"
	FillLastTaint = "status-taint.cluster-autoscaler.kubernetes.io/fill-last"
)

// Constructor builds a provider. It changes nothing in the cloud, since the process may not be the leader.
type Constructor = func(context.Context, Options) (CloudProvider, error)

// Options is what a provider is built from.
type Options struct {
	// RESTConfig and Kube reach the cluster that is being scaled.
	RESTConfig *rest.Config
	Kube       kubernetes.Interface
	// Nodes is synced before the first refresh.
	Nodes corelisters.NodeLister
	// DryRun forbids the constructor and Refresh to change anything. No method that writes is called then, nor Close.
	DryRun bool
	// Fence, if set, fails once this process may have lost the lease. Ask it just before each request that does
	// not go through RESTConfig or Kube, and send none if it fails.
	Fence func() error
	// NodeGroupSpecs and AutoDiscoverySpecs are the values of --nodes and --node-group-auto-discovery.
	NodeGroupSpecs     []string
	AutoDiscoverySpecs []string
	// CloudConfig, ClusterName and UserAgent are the values of --cloud-config, --cluster-name and --user-agent.
	CloudConfig, ClusterName, UserAgent string
}
