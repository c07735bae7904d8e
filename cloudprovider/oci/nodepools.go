package oci

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	oke "github.com/oracle/oci-go-sdk/v65/containerengine"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// nodePools is the service for OKE's managed nodes.
type nodePools struct{ *client }

func isDeleted(state oke.NodePoolLifecycleStateEnum) bool {
	return state == oke.NodePoolLifecycleStateDeleting || state == oke.NodePoolLifecycleStateDeleted
}

func (s nodePools) list(ctx context.Context, d discovery) ([]summary, error) {
	return allPages(func(page *string) (pools []summary, next *string, err error) {
		reply, err := read(ctx, s.oke.ListNodePools,
			oke.ListNodePoolsRequest{CompartmentId: &d.compartment, ClusterId: &d.cluster, Limit: new(pageSize), Page: page})
		for _, pool := range reply.Items {
			if !isDeleted(pool.LifecycleState) {
				pools = append(pools, summary{orZero(pool.Id), pool.FreeformTags, pool.DefinedTags})
			}
		}
		return pools, reply.OpcNextPage, err
	})
}

func (s nodePools) describe(ctx context.Context, id string) (*description, error) {
	pool, err := read(ctx, s.oke.GetNodePool, oke.GetNodePoolRequest{NodePoolId: &id})
	if err != nil {
		return nil, err
	} else if orZero(pool.NodeConfigDetails).Size == nil {
		return nil, errors.New("the node pool has no nodeConfigDetails.size; one that counts its nodes by subnet cannot be scaled")
	}
	d := &description{
		id: id, name: orZero(pool.Name), compartment: orZero(pool.CompartmentId), etag: pool.Etag,
		size: *pool.NodeConfigDetails.Size, settings: settingsOf(pool.NodePool), failed: map[failedNode]*cloudprovider.Failure{},
	}
	if isDeleted(pool.LifecycleState) {
		d.frozen = fmt.Errorf("the node pool is %s", pool.LifecycleState)
	}
	for _, node := range pool.Nodes {
		d.addNode(node)
	}
	return d, nil
}

func (d *description) addNode(node oke.Node) {
	// OKE names a Node after its private address.
	m := kit.Machine{Key: strings.ToLower(orZero(node.Id)), NodeName: orZero(node.PrivateIp)}
	if cause := node.NodeError; cause != nil {
		m.Failure = newFailure(orZero(cause.Code), orZero(cause.Message))
	}
	switch node.LifecycleState {
	case oke.NodeLifecycleStateCreating, oke.NodeLifecycleStateUpdating:
		m.State = cloudprovider.InstanceCreating
	case oke.NodeLifecycleStateDeleting, oke.NodeLifecycleStateDeleted:
		m.State = cloudprovider.InstanceDeleting
	}
	switch {
	case m.Key == "" && m.Failure != nil:
		d.failed[failedNode{orZero(node.Name), orZero(node.NodeError.OpcRequestId)}] = m.Failure
	case m.Key == "" && m.State == cloudprovider.InstanceCreating:
		d.launching++
	case m.Key != "" && node.LifecycleState != oke.NodeLifecycleStateDeleted:
		d.machines = append(d.machines, m)
	}
}

func settingsOf(pool oke.NodePool) launchSettings {
	size := orZero(pool.NodeShapeConfig)
	s := launchSettings{
		compartment: orZero(pool.CompartmentId), shape: orZero(pool.NodeShape),
		ocpus: orZero(size.Ocpus), memoryGB: orZero(size.MemoryInGBs),
		storageTag: pool.FreeformTags[storageTag], kubeletArgs: pool.NodeMetadata["kubelet-extra-args"],
		labels: map[string]string{}, gpuTaintValue: "present",
		pods: []*corev1.Pod{cloudprovider.KubeProxy(), systemPod("proxymux-client", "50m")},
	}
	for _, label := range pool.InitialNodeLabels {
		s.labels[orZero(label.Key)] = orZero(label.Value)
	}
	if placements := pool.NodeConfigDetails.PlacementConfigs; len(placements) > 0 {
		s.availabilityDomain = orZero(placements[0].AvailabilityDomain)
		s.faultDomains = placements[0].FaultDomains
	}
	if image, ok := pool.NodeSourceDetails.(oke.NodeSourceViaImageDetails); ok {
		s.bootVolumeGB = orZero(image.BootVolumeSizeInGBs)
	}
	if network, ok := pool.NodeConfigDetails.NodePoolPodNetworkOptionDetails.(oke.OciVcnIpNativeNodePoolPodNetworkOptionDetails); ok {
		s.maxPods = orZero(network.MaxPodsPerNode)
	} else {
		s.pods = append(s.pods, systemPod("kube-flannel-ds", "100m"))
	}
	return s
}

func (nodePools) launchSettings(_ context.Context, d *description) (launchSettings, error) {
	return d.settings, nil
}

func (s nodePools) setSize(ctx context.Context, d *description, size int) error {
	_, err := write(ctx, s.oke.UpdateNodePool, oke.UpdateNodePoolRequest{
		NodePoolId: &d.id, IfMatch: d.etag,
		UpdateNodePoolDetails: oke.UpdateNodePoolDetails{NodeConfigDetails: &oke.UpdateNodePoolNodeConfigDetails{Size: &size}},
	})
	return err
}

// deleteInstance keeps OKE from draining the node again, which could take an hour.
func (s nodePools) deleteInstance(ctx context.Context, pool, instance string, lowerSize bool) (*string, error) {
	reply, err := write(ctx, s.oke.DeleteNode, oke.DeleteNodeRequest{
		NodePoolId: &pool, NodeId: &instance, IsDecrementSize: &lowerSize,
		OverrideEvictionGraceDuration: new("PT0M"), IsForceDeletionAfterOverrideGraceDuration: new(true),
	})
	return reply.OpcWorkRequestId, err
}

func (s nodePools) workRequest(ctx context.Context, id string) (workRequest, error) {
	reply, err := read(ctx, s.oke.GetWorkRequest, oke.GetWorkRequestRequest{WorkRequestId: &id})
	return workRequest{id: id, status: string(reply.Status)}, err
}

// launches reads only the newest page. Any of a node pool's work requests may add nodes.
func (s nodePools) launches(ctx context.Context, d *description) (launches []workRequest, now time.Time, err error) {
	reply, err := read(ctx, s.oke.ListWorkRequests, oke.ListWorkRequestsRequest{
		CompartmentId: &d.compartment, ResourceId: &d.id, ResourceType: oke.ListWorkRequestsResourceTypeNodepool,
		SortBy: oke.ListWorkRequestsSortByTimeAccepted, SortOrder: oke.ListWorkRequestsSortOrderDesc, Limit: new(pageSize),
	})
	if err != nil {
		return nil, now, err
	}
	for _, request := range reply.Items {
		launches = append(launches, workRequest{orZero(request.Id), string(request.Status), orZero(request.TimeFinished).Time})
	}
	return launches, serverTime(reply.RawResponse), nil
}

func (s nodePools) workErrors(ctx context.Context, d *description, request string) (causes []workError, err error) {
	reply, err := read(ctx, s.oke.ListWorkRequestErrors,
		oke.ListWorkRequestErrorsRequest{CompartmentId: &d.compartment, WorkRequestId: &request})
	for _, cause := range reply.Items {
		causes = append(causes, workError{orZero(cause.Code), orZero(cause.Message), orZero(cause.Timestamp).Time})
	}
	return causes, err
}
