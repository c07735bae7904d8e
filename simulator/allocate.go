package simulator

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// allocationKey is equal where the allocator is asked the same question, on whichever node.
type allocationKey struct {
	request *deviceRequest
	// devices stands for the node's layout, and what is in use of it.
	devices uint64
}

// allocation is the allocator's answer: a refusal, or claims that were allocated from these pools.
type allocation struct {
	refusal *fwk.Status
	claims  []*resourcev1.ResourceClaim
	pools   []poolID
}

var cannotAllocate = fwk.NewStatus(fwk.Unschedulable, "cannot allocate all claims")

// allocationKeyOf returns false if the answer may depend on more than the claims' specs and the node's own devices.
func (s *Snapshot) allocationKeyOf(wants *podDevices, node *Node) (allocationKey, bool) {
	if !wants.fresh || !wants.ownOnly {
		return allocationKey{}, false
	}
	l := s.dra.layoutOf(node)
	key := allocationKey{wants.deviceRequest, l.seenBy(wants.deviceRequest)}
	for _, pool := range l.pools {
		key.devices = mix(key.devices, s.dra.inUse[pool])
	}
	for _, name := range wants.served {
		key.devices = mix(key.devices, uint64(min(node.info.Allocatable.ScalarResources[name], 1)))
	}
	return key, !l.spansNodes
}

// knownToRefuse is far cheaper than the plugins.
func (s *Snapshot) knownToRefuse(wants *podDevices, node *Node) bool {
	if wants.tiedTo != "" {
		return wants.tiedTo != node.name
	}
	key, reusable := s.allocationKeyOf(wants, node)
	return reusable && s.dra.allocations[key].refusal != nil
}

// allocate gives the pod its devices on the node. It asks the allocator no question twice.
func (s *Snapshot) allocate(ctx context.Context, pod *Pod, wants *podDevices, node *Node) *fwk.Status {
	if wants.isSetAside() {
		return setAside
	}
	key, reusable := s.allocationKeyOf(wants, node)
	answer, known := s.dra.allocations[key]
	if !reusable || !known {
		answer = s.search(quiet(ctx), pod, wants, node)
	}
	if answer.refusal == nil && reusable {
		pools := s.dra.layoutOf(node).pools
		if !known {
			answer.pools = pools
		}
		s.reserveClaims(pod, answer.copyFor(pod, wants.claims, node, pools))
	} else if answer.refusal == nil {
		s.reserveClaims(pod, answer.claims)
	}
	if reusable && !known && answer.refusal != setAside && ctx.Err() == nil {
		s.dra.allocations[key] = answer
	}
	return answer.refusal
}

// search keeps to the request's budget.
func (s *Snapshot) search(ctx context.Context, pod *Pod, wants *podDevices, node *Node) allocation {
	began, effort, devices := time.Now(), searchEffort, 1
	if s.dra.wasted > loopBudget {
		effort = smallEffort
	}
	s.dra.trial = trial{pod: pod, slices: s.dra.slicesFor(node)}
	for _, slice := range s.dra.trial.slices {
		devices += len(slice.Spec.Devices)
	}
	timed, cancel := context.WithTimeout(ctx, requestBudget-wants.wasted)
	defer cancel()
	// A search that never goes back takes a step for each device and request.
	limited := &stepLimit{Context: timed, steps: effort/devices + 4*resourcev1.AllocationResultsMaxSize}
	status := cannotAllocate
	if l := s.dra.layoutOf(node); !wants.ownOnly || l.spansNodes {
		status = s.runDevicePlugin(limited, pod, node)
	} else if usable, tooFew := s.usableDevices(timed, wants.deviceRequest, l); !tooFew {
		if usable != nil && wants.fresh {
			s.dra.narrowTrial(l, usable)
		}
		status = s.runDevicePlugin(limited, pod, node)
	}
	if status.IsSuccess() {
		return allocation{claims: s.dra.trial.allocated}
	}
	// What is refused at once costs no more than any other check, however many nodes there are.
	if spent := time.Since(began); spent > 5*time.Millisecond {
		wants.wasted += spent
		s.dra.wasted += spent
	}
	switch {
	case ctx.Err() != nil:
	case wants.wasted >= requestBudget || timed.Err() != nil || limited.steps < 0 && effort == smallEffort:
		wants.backOff()
		status = setAside
	case limited.steps < 0:
		status = gaveUp
	case status.Code() == fwk.Error:
		// Other pods will get this answer too.
		message := status.Message()
		for _, claim := range wants.claims {
			message = strings.ReplaceAll(message, "claim "+keyOf(claim).String(), "its claim")
		}
		status = fwk.NewStatus(fwk.Error, message)
	}
	return allocation{refusal: status}
}

// runDevicePlugin shows the DRA plugin only the trial's slices, so that its cost does not grow with the cluster.
func (s *Snapshot) runDevicePlugin(ctx context.Context, pod *Pod, node *Node) *fwk.Status {
	plugin, state := s.scheduler.devices, framework.NewCycleState()
	if _, status := plugin.PreFilter(s.scheduler.silent, state, pod.Pod, nil); status.IsSkip() {
		return nil
	} else if !status.IsSuccess() {
		return status
	}
	if status := plugin.Filter(ctx, state, pod.Pod, node.info); !status.IsSuccess() {
		return status
	}
	return plugin.Reserve(s.scheduler.silent, state, pod.Pod, node.name)
}

// copyFor returns the pod's claims with the same devices of this node's pools.
func (a allocation) copyFor(pod *Pod, own []*resourcev1.ResourceClaim, node *Node, pools []poolID) (claims []*resourcev1.ResourceClaim) {
	onNode := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
		{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node.name}},
	}}}}
	for i, model := range a.claims {
		claim, result := *model, *model.Status.Allocation
		// The claim for extended resources comes after the pod's own.
		if i < len(own) {
			claim = *own[i]
		} else {
			claim.Namespace = pod.Namespace
			claim.UID = pod.UID + "/extended-resources"
			claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))}
		}
		result.Devices.Results = slices.Clone(result.Devices.Results)
		for j := range result.Devices.Results {
			device := &result.Devices.Results[j]
			device.Pool = pools[slices.Index(a.pools, poolID{device.Driver, device.Pool})].name
			if device.ShareID != nil {
				device.ShareID = new(uuid.NewUUID())
			}
		}
		if result.NodeSelector != nil {
			result.NodeSelector = onNode
		}
		claim.Status.Allocation = &result
		claim.Status.ReservedFor = slices.Clip(claim.Status.ReservedFor)
		claims = append(claims, &claim)
	}
	return claims
}

// forgetAllocations drops all that was derived from the DeviceClasses.
func (d *draState) forgetAllocations() {
	d.requests = map[string]*deviceRequest{}
	d.allocations = map[allocationKey]allocation{}
	d.selections = map[selectionKey]selectedDevices{}
	d.plainLayouts = map[uint64]bool{}
}

// beginLoop renews the budgets, and bounds the memory of earlier answers.
func (d *draState) beginLoop() {
	const mostAnswers = 20_000
	if len(d.requests)+len(d.allocations)+len(d.selections) > mostAnswers {
		d.forgetAllocations()
	}
	d.wasted = 0
	d.sharedClasses = map[string]bool{}
	d.deviceParts = map[devicePartKey]devicePart{}
	clear(d.reader)
	now := time.Now()
	for _, r := range d.requests {
		r.renew(now)
	}
}
