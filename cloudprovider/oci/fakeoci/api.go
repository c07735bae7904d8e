package fakeoci

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/common"
	oke "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/workrequests"
)

type handler = func(*State, Call) reply

type route struct {
	operation, pattern string
	handle             handler
}

func routes() []route {
	return []route{
		{"ListNodePools", "GET /20180222/nodePools", listNodePools},
		{"GetNodePool", "GET /20180222/nodePools/{id}", onPool(NodePool, getNodePool)},
		{"UpdateNodePool", "PUT /20180222/nodePools/{id}", onPool(NodePool, updateNodePool)},
		{"DeleteNode", "DELETE /20180222/nodePools/{id}/node/{instance}", onPool(NodePool, deleteNode)},
		{"ListWorkRequests", "GET /20180222/workRequests", listWorkRequests(NodePool)},
		{"GetWorkRequest", "GET /20180222/workRequests/{id}", onWorkRequest(NodePool, getWorkRequest)},
		{"ListWorkRequestErrors", "GET /20180222/workRequests/{id}/errors", onWorkRequest(NodePool, listWorkRequestErrors)},

		{"ListInstancePools", "GET /20160918/instancePools", listInstancePools},
		{"GetInstancePool", "GET /20160918/instancePools/{id}", onPool(InstancePool, getInstancePool)},
		{"UpdateInstancePool", "PUT /20160918/instancePools/{id}", onPool(InstancePool, updateInstancePool)},
		{"ListInstancePoolInstances", "GET /20160918/instancePools/{id}/instances", onPool(InstancePool, listMembers)},
		{"DetachInstancePoolInstance", "POST /20160918/instancePools/{id}/actions/detachInstance", onPool(InstancePool, detach)},
		{"GetInstanceConfiguration", "GET /20160918/instanceConfigurations/{id}", getConfiguration},
		{"ListWorkRequests", "GET /20160918/workRequests", listWorkRequests(InstancePool)},
		{"GetWorkRequest", "GET /20160918/workRequests/{id}", onWorkRequest(InstancePool, getWorkRequest)},
		{"ListWorkRequestErrors", "GET /20160918/workRequests/{id}/errors", onWorkRequest(InstancePool, listWorkRequestErrors)},
		{"ListShapes", "GET /20160918/shapes", func(s *State, c Call) reply { return page(s, c, s.Shapes) }},
		{"ListVnicAttachments", "GET /20160918/vnicAttachments", listVnicAttachments},
		{"GetVnic", "GET /20160918/vnics/{id}", getVnic},
	}
}

func onPool(kind Kind, handle func(*State, Call, *Pool) reply) handler {
	return func(s *State, c Call) reply {
		i := slices.IndexFunc(s.Pools, func(p *Pool) bool { return p.Kind == kind && p.ID == c.ID })
		if i < 0 {
			return notFound()
		}
		p := s.Pools[i]
		if !c.IsWrite() {
			return handle(s, c, p.visible())
		}
		if etag := c.Header.Get("if-match"); etag != "" && etag != p.etag() {
			return failure(http.StatusPreconditionFailed, "NoEtagMatch", "The etag does not match.")
		}
		p.beforeWrite()
		return handle(s, c, p)
	}
}

func (p *Pool) etag() string { return strconv.Itoa(p.version) }

func (p *Pool) lifecycleState() string {
	if len(p.Instances) == p.Size {
		return cmp.Or(p.LifecycleState, p.spell("ACTIVE", "RUNNING"))
	}
	return cmp.Or(p.LifecycleState, p.spell("UPDATING", "SCALING"))
}

func (s *State) poolsIn(kind Kind, c Call) []*Pool {
	return slices.DeleteFunc(slices.Clone(s.Pools), func(p *Pool) bool {
		return p.Kind != kind || p.Compartment != c.Query.Get("compartmentId")
	})
}

func invalid() reply {
	return failure(http.StatusBadRequest, "InvalidParameter", "The body is not valid.")
}

func listNodePools(s *State, c Call) reply {
	var pools []oke.NodePoolSummary
	for _, p := range s.poolsIn(NodePool, c) {
		if cmp.Or(c.Query.Get("clusterId"), p.Cluster) == p.Cluster {
			pools = append(pools, oke.NodePoolSummary{
				Id: &p.ID, Name: &p.Name, FreeformTags: p.Tags, DefinedTags: p.DefinedTags,
				LifecycleState: oke.NodePoolLifecycleStateEnum(p.lifecycleState()),
			})
		}
	}
	return page(s, c, pools)
}

func getNodePool(_ *State, _ Call, p *Pool) reply {
	pool := p.OKE
	pool.Id = &p.ID
	pool.Name = &p.Name
	pool.CompartmentId = &p.Compartment
	pool.FreeformTags = p.Tags
	pool.LifecycleState = oke.NodePoolLifecycleStateEnum(p.lifecycleState())
	if pool.QuantityPerSubnet == nil {
		pool.NodeConfigDetails = &oke.NodePoolNodeConfigDetails{
			Size: &p.Size, NodePoolPodNetworkOptionDetails: p.Network,
			PlacementConfigs: []oke.NodePoolPlacementConfigDetails{
				{AvailabilityDomain: new(AvailabilityDomain), FaultDomains: p.FaultDomains},
			},
		}
	}
	pool.Nodes = slices.Clone(p.Unlaunched)
	for _, i := range p.Instances {
		pool.Nodes = append(pool.Nodes, oke.Node{
			Id: &i.ID, Name: &i.Name, PrivateIp: &i.Address, NodeError: i.Error, LifecycleState: oke.NodeLifecycleStateEnum(i.State),
		})
	}
	return reply{body: pool, etag: p.etag()}
}

func updateNodePool(_ *State, c Call, p *Pool) reply {
	var details oke.UpdateNodePoolDetails
	if decode(c, &details) != nil || details.NodeConfigDetails == nil || details.NodeConfigDetails.Size == nil {
		return invalid()
	}
	p.Resize(*details.NodeConfigDetails.Size)
	return reply{status: http.StatusAccepted}
}

func deleteNode(_ *State, c Call, p *Pool) reply {
	return p.remove(c.instance, c.Query.Get("isDecrementSize") != "false", true)
}

func (p *Pool) remove(id string, lowerSize, terminate bool) reply {
	n := slices.IndexFunc(p.Instances, func(i *Instance) bool { return i.ID == id })
	if n < 0 {
		return notFound()
	}
	instance := p.Instances[n]
	if !slices.Contains(p.Live(), instance) {
		return failure(http.StatusConflict, "IncorrectState", "The instance is already being deleted.")
	}
	w := &WorkRequest{ID: "ocid1.workrequest.oc1.phx.deletion" + strconv.Itoa(len(p.Deletions)) + p.ID, Status: "IN_PROGRESS"}
	p.Deletions = append(p.Deletions, w)
	finish := func() {
		if w.Status == "FAILED" {
			return
		}
		w.Status = "SUCCEEDED"
		instance.State = p.spell("DELETING", "Terminating")
		if lowerSize {
			p.Resize(p.Size - 1)
		}
		if !terminate {
			p.Leaked = append(p.Leaked, id)
		}
	}
	if p.SlowDeletions {
		p.deferred = append(p.deferred, finish)
	} else {
		finish()
	}
	return reply{status: http.StatusAccepted, workRequest: w.ID}
}

func listInstancePools(s *State, c Call) reply {
	var pools []core.InstancePoolSummary
	for _, p := range s.poolsIn(InstancePool, c) {
		pools = append(pools, core.InstancePoolSummary{
			Id: &p.ID, DisplayName: &p.Name, FreeformTags: p.Tags, DefinedTags: p.DefinedTags,
			LifecycleState: core.InstancePoolSummaryLifecycleStateEnum(p.lifecycleState()),
		})
	}
	return page(s, c, pools)
}

func (p *Pool) configurationID() string {
	return strings.Replace(p.ID, "instancepool", "instanceconfiguration", 1)
}

func getInstancePool(_ *State, _ Call, p *Pool) reply {
	var running int
	for _, instance := range p.Instances {
		if strings.EqualFold(instance.State, "Running") {
			running++
		}
	}
	pool := core.InstancePool{
		Id: &p.ID, DisplayName: &p.Name, CompartmentId: &p.Compartment, Size: &p.Size, CurrentSize: &running,
		InstanceConfigurationId: new(p.configurationID()), LifecycleState: core.InstancePoolLifecycleStateEnum(p.lifecycleState()),
		PlacementConfigurations: []core.InstancePoolPlacementConfiguration{
			{AvailabilityDomain: new(AvailabilityDomain), FaultDomains: p.FaultDomains},
		},
	}
	if p.GMC {
		pool.PoolType = core.InstancePoolPoolTypeGmc
	}
	return reply{body: pool, etag: p.etag()}
}

func updateInstancePool(s *State, c Call, p *Pool) reply {
	var details core.UpdateInstancePoolDetails
	if decode(c, &details) != nil || details.Size == nil ||
		details.InstanceConfigurationId != nil && *details.InstanceConfigurationId != p.configurationID() {
		return invalid()
	}
	p.Resize(*details.Size)
	return getInstancePool(s, c, p)
}

func listMembers(s *State, c Call, p *Pool) reply {
	var members []core.InstanceSummary
	for _, i := range p.Instances {
		if i.Compartment == c.Query.Get("compartmentId") {
			members = append(members, core.InstanceSummary{
				Id: &i.ID, DisplayName: &i.Name, CompartmentId: &i.Compartment, State: &i.State, Shape: p.Launch.Shape,
				AvailabilityDomain: new(AvailabilityDomain), TimeCreated: &common.SDKTime{Time: i.Created},
			})
		}
	}
	return page(s, c, members)
}

func detach(_ *State, c Call, p *Pool) reply {
	details := core.DetachInstancePoolInstanceDetails{InstanceId: new(""), IsDecrementSize: new(true), IsAutoTerminate: new(false)}
	if decode(c, &details) != nil {
		return invalid()
	}
	return p.remove(*details.InstanceId, *details.IsDecrementSize, *details.IsAutoTerminate)
}

func getConfiguration(s *State, c Call) reply {
	for _, p := range s.Pools {
		if p.configurationID() == c.ID {
			details := core.ComputeInstanceDetails{LaunchDetails: &p.Launch}
			return reply{body: core.InstanceConfiguration{Id: &c.ID, CompartmentId: &p.Compartment, InstanceDetails: details}}
		}
	}
	return notFound()
}

func listWorkRequests(kind Kind) handler {
	return func(s *State, c Call) reply {
		var requests []any
		for _, p := range s.poolsIn(kind, c) {
			for _, w := range p.WorkRequests {
				switch {
				case cmp.Or(c.Query.Get("resourceId"), p.ID) != p.ID:
				case kind == NodePool:
					requests = append(requests, oke.WorkRequestSummary{
						Id: &w.ID, OperationType: oke.WorkRequestOperationTypeNodepoolReconcile,
						Status: oke.WorkRequestStatusEnum(w.Status), TimeFinished: w.Finished,
					})
				default:
					requests = append(requests, workrequests.WorkRequestSummary{
						Id: &w.ID, OperationType: new("LaunchInstancesInPool"),
						Status: workrequests.WorkRequestSummaryStatusEnum(w.Status), TimeFinished: w.Finished,
					})
				}
			}
		}
		if c.Query.Get("sortBy") == "TIME_ACCEPTED" && c.Query.Get("sortOrder") == "DESC" {
			slices.Reverse(requests)
		}
		return page(s, c, requests)
	}
}

func onWorkRequest(kind Kind, handle func(Kind, *WorkRequest) reply) handler {
	return func(s *State, c Call) reply {
		for _, p := range s.Pools {
			for _, w := range slices.Concat(p.WorkRequests, p.Deletions) {
				if w.ID == c.ID && p.Kind == kind {
					return handle(kind, w)
				}
			}
		}
		return notFound()
	}
}

func getWorkRequest(kind Kind, w *WorkRequest) reply {
	if kind == NodePool {
		return reply{body: oke.WorkRequest{Id: &w.ID, Status: oke.WorkRequestStatusEnum(w.Status)}}
	}
	return reply{body: workrequests.WorkRequest{Id: &w.ID, Status: workrequests.WorkRequestStatusEnum(w.Status)}}
}

func listWorkRequestErrors(kind Kind, w *WorkRequest) reply {
	causes := []any{}
	for _, cause := range w.Errors {
		if kind == NodePool {
			causes = append(causes, cause)
		} else {
			causes = append(causes, workrequests.WorkRequestError(cause))
		}
	}
	return reply{body: causes}
}

// A VNIC's ID is its instance's, after this.
const vnicPrefix = "vnic."

func listVnicAttachments(s *State, c Call) reply {
	id := c.Query.Get("instanceId")
	return page(s, c, []core.VnicAttachment{
		{InstanceId: &id, LifecycleState: core.VnicAttachmentLifecycleStateAttaching},
		{InstanceId: &id, LifecycleState: core.VnicAttachmentLifecycleStateAttached, VnicId: new(vnicPrefix + id)},
	})
}

func getVnic(s *State, c Call) reply {
	for _, p := range s.Pools {
		for _, i := range p.Instances {
			if vnicPrefix+i.ID == c.ID {
				return reply{body: core.Vnic{Id: &c.ID, PrivateIp: &i.Address}}
			}
		}
	}
	return notFound()
}
