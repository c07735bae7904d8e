package oci

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/workrequests"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// instancePools is the service for self-managed nodes.
type instancePools struct {
	*client
	// compartment, if set, is searched for members as well as those of each pool and its instance configuration.
	compartment    string
	nodes          corelisters.NodeLister
	configurations kit.Cache[string, core.InstanceConfiguration]
	addresses      kit.Cache[string, []string]
}

func newInstancePools(client *client, compartment string, nodes corelisters.NodeLister) *instancePools {
	return &instancePools{
		client: client, compartment: compartment, nodes: nodes,
		configurations: kit.Cache[string, core.InstanceConfiguration]{Lifetime: 24 * time.Hour, Retry: retryTime},
		addresses:      kit.Cache[string, []string]{Lifetime: 10 * time.Minute, Retry: staleTime},
	}
}

func (s *instancePools) list(ctx context.Context, d discovery) ([]summary, error) {
	return allPages(func(page *string) (pools []summary, next *string, err error) {
		reply, err := read(ctx, s.pools.ListInstancePools,
			core.ListInstancePoolsRequest{CompartmentId: &d.compartment, Limit: new(pageSize), Page: page})
		for _, pool := range reply.Items {
			if state := pool.LifecycleState; state != "TERMINATING" && state != "TERMINATED" {
				pools = append(pools, summary{orZero(pool.Id), pool.FreeformTags, pool.DefinedTags})
			}
		}
		return pools, reply.OpcNextPage, err
	})
}

func (s *instancePools) describe(ctx context.Context, id string) (*description, error) {
	pool, err := read(ctx, s.pools.GetInstancePool, core.GetInstancePoolRequest{InstancePoolId: &id})
	if err != nil {
		return nil, err
	} else if pool.Size == nil || pool.PoolType == core.InstancePoolPoolTypeGmc {
		return nil, errors.New("the pool has no size in instances; GPU memory clusters cannot be scaled")
	}
	d := &description{
		id: id, name: orZero(pool.DisplayName), compartment: orZero(pool.CompartmentId), etag: pool.Etag,
		size: *pool.Size, running: orZero(pool.CurrentSize), configuration: orZero(pool.InstanceConfigurationId),
	}
	switch pool.LifecycleState {
	case core.InstancePoolLifecycleStateRunning:
	case core.InstancePoolLifecycleStateScaling, core.InstancePoolLifecycleStateProvisioning:
		d.scaling = true
	default:
		d.frozen = fmt.Errorf("the instance pool is %s", pool.LifecycleState)
	}
	if placements := pool.PlacementConfigurations; len(placements) > 0 {
		d.settings = launchSettings{availabilityDomain: orZero(placements[0].AvailabilityDomain), faultDomains: placements[0].FaultDomains}
	}
	if d.members, err = s.listMembers(ctx, d); err != nil {
		return nil, fmt.Errorf("listing the pool's instances: %w", err)
	}
	for _, key := range slices.Sorted(maps.Keys(d.members)) {
		m := kit.Machine{Key: key}
		// An instance that is stopping or stopped still counts in the size.
		switch state := strings.ToUpper(orZero(d.members[key].State)); {
		case state == "TERMINATED":
			continue
		case strings.HasPrefix(state, "TERMINAT"):
			m.State = cloudprovider.InstanceDeleting
		case state == "PROVISIONING", state == "STARTING":
			m.State = cloudprovider.InstanceCreating
		case state == "RUNNING":
			d.listedRunning++
		}
		d.machines = append(d.machines, m)
	}
	return d, s.findNodes(ctx, d)
}

func (s *instancePools) listMembers(ctx context.Context, d *description) (map[string]core.InstanceSummary, error) {
	members := map[string]core.InstanceSummary{}
	_, details, _ := s.launchDetails(ctx, d) // the template reports the error
	required := sets.New(d.compartment, orZero(details.CompartmentId))
	for _, compartment := range sets.List(required.Clone().Insert(s.compartment).Delete("")) {
		listed, err := allPages(func(page *string) ([]core.InstanceSummary, *string, error) {
			reply, err := read(ctx, s.pools.ListInstancePoolInstances,
				core.ListInstancePoolInstancesRequest{InstancePoolId: &d.id, CompartmentId: &compartment, Limit: new(pageSize), Page: page})
			return reply.Items, reply.OpcNextPage, err
		})
		// The policy need not cover a compartment that is set for another purpose.
		if err != nil && (required.Has(compartment) || statusOf(err) != http.StatusNotFound) {
			return nil, err
		}
		for _, member := range listed {
			members[strings.ToLower(orZero(member.Id))] = member
		}
	}
	return members, nil
}

// launchDetails returns the instance configuration's compartment and contents.
func (s *instancePools) launchDetails(
	ctx context.Context, d *description,
) (compartment string, details core.InstanceConfigurationLaunchInstanceDetails, err error) {
	configuration, err := s.configurations.Get(ctx, d.configuration, func() (core.InstanceConfiguration, error) {
		reply, err := read(ctx, s.pools.GetInstanceConfiguration,
			core.GetInstanceConfigurationRequest{InstanceConfigurationId: &d.configuration})
		return reply.InstanceConfiguration, err
	})
	if err != nil {
		return "", details, fmt.Errorf("reading the instance configuration: %w", err)
	}
	compute, _ := configuration.InstanceDetails.(core.ComputeInstanceDetails)
	if compute.LaunchDetails == nil {
		return "", details, errors.New("the instance configuration has no launch details of the type compute")
	}
	return orZero(configuration.CompartmentId), *compute.LaunchDetails, nil
}

func (s *instancePools) launchSettings(ctx context.Context, d *description) (launchSettings, error) {
	compartment, details, err := s.launchDetails(ctx, d)
	settings, size := d.settings, orZero(details.ShapeConfig)
	settings.compartment = compartment
	settings.shape = orZero(details.Shape)
	settings.ocpus = orZero(size.Ocpus)
	settings.vcpus = orZero(size.Vcpus)
	settings.memoryGB = orZero(size.MemoryInGBs)
	settings.pods = []*corev1.Pod{cloudprovider.KubeProxy(), systemPod("csi-oci-node", "0")}
	if image, ok := details.SourceDetails.(core.InstanceConfigurationInstanceSourceViaImageDetails); ok {
		settings.bootVolumeGB = orZero(image.BootVolumeSizeInGBs)
	}
	return settings, err
}

func (s *instancePools) setSize(ctx context.Context, d *description, size int) error {
	_, err := write(ctx, s.pools.UpdateInstancePool, core.UpdateInstancePoolRequest{
		InstancePoolId: &d.id, IfMatch: d.etag,
		UpdateInstancePoolDetails: core.UpdateInstancePoolDetails{Size: &size, InstanceConfigurationId: &d.configuration},
	})
	return err
}

// deleteInstance sets IsAutoTerminate, without which the instance would run on outside the pool.
func (s *instancePools) deleteInstance(ctx context.Context, pool, instance string, lowerSize bool) (*string, error) {
	details := core.DetachInstancePoolInstanceDetails{InstanceId: &instance, IsDecrementSize: &lowerSize, IsAutoTerminate: new(true)}
	reply, err := write(ctx, s.pools.DetachInstancePoolInstance,
		core.DetachInstancePoolInstanceRequest{InstancePoolId: &pool, DetachInstancePoolInstanceDetails: details})
	return reply.OpcWorkRequestId, err
}

func (s *instancePools) workRequest(ctx context.Context, id string) (workRequest, error) {
	reply, err := read(ctx, s.work.GetWorkRequest, workrequests.GetWorkRequestRequest{WorkRequestId: &id})
	return workRequest{id: id, status: string(reply.Status)}, err
}

// launches reads all pages, since the API promises no order.
func (s *instancePools) launches(ctx context.Context, d *description) (launches []workRequest, now time.Time, err error) {
	launches, err = allPages(func(page *string) (found []workRequest, next *string, err error) {
		reply, err := read(ctx, s.work.ListWorkRequests,
			workrequests.ListWorkRequestsRequest{CompartmentId: &d.compartment, ResourceId: &d.id, Limit: new(pageSize), Page: page})
		if err != nil {
			return nil, nil, err
		}
		now = serverTime(reply.RawResponse)
		for _, request := range reply.Items {
			if orZero(request.OperationType) == "LaunchInstancesInPool" {
				found = append(found, workRequest{orZero(request.Id), string(request.Status), orZero(request.TimeFinished).Time})
			}
		}
		return found, reply.OpcNextPage, nil
	})
	return launches, now, err
}

func (s *instancePools) workErrors(ctx context.Context, _ *description, request string) (causes []workError, err error) {
	reply, err := read(ctx, s.work.ListWorkRequestErrors, workrequests.ListWorkRequestErrorsRequest{
		WorkRequestId: &request, SortOrder: workrequests.ListWorkRequestErrorsSortOrderDesc, Limit: new(pageSize),
	})
	for _, cause := range reply.Items {
		causes = append(causes, workError{orZero(cause.Code), orZero(cause.Message), orZero(cause.Timestamp).Time})
	}
	return causes, err
}
