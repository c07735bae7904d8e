package simulator

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"
	fwk "k8s.io/kube-scheduler/framework"
)

// The types in this file show a snapshot to the scheduler's plugins.

type clusterView struct{ s *Snapshot }

func (v clusterView) NodeInfos() fwk.NodeInfoLister       { return v }
func (v clusterView) StorageInfos() fwk.StorageInfoLister { return v }
func (v clusterView) List() ([]fwk.NodeInfo, error)       { return v.s.infos, nil }
func (v clusterView) IsPVCUsedByPods(key string) bool     { return v.s.volumeClaims[key] > 0 }

// Pod groups are behind feature gates that stay off.
func (clusterView) PodGroupStates() fwk.PodGroupStateLister                   { return nil }
func (clusterView) PodGroups() fwk.PodGroupLister                             { return nil }
func (clusterView) CompositePodGroupStates() fwk.CompositePodGroupStateLister { return nil }
func (clusterView) CompositePodGroups() fwk.CompositePodGroupLister           { return nil }

// A superset of the nodes is a correct answer for these lists; only its cost differs.
func (v clusterView) HavePodsWithAffinityList() ([]fwk.NodeInfo, error) { return v.s.infos, nil }
func (v clusterView) HavePodsWithRequiredAntiAffinityList() ([]fwk.NodeInfo, error) {
	return v.s.infos, nil
}
func (v clusterView) HavePodsWithRequiredNonHostScopedAntiAffinityList() ([]fwk.NodeInfo, error) {
	return v.s.infos, nil
}

func (v clusterView) Get(name string) (fwk.NodeInfo, error) {
	if node := v.s.Node(name); node != nil {
		return node.info, nil
	}
	return nil, fmt.Errorf("node %q is not in the simulation", name)
}

type csiView struct{ s *Snapshot }

func (v csiView) CSINodes() fwk.CSINodeLister { return v }

func (v csiView) List() ([]*storagev1.CSINode, error) {
	var all []*storagev1.CSINode
	for _, node := range v.s.nodes {
		if node.csi != nil {
			all = append(all, node.csi)
		}
	}
	return all, nil
}

func (v csiView) Get(name string) (*storagev1.CSINode, error) {
	if node := v.s.Node(name); node != nil && node.csi != nil {
		if v.s.volumes.belowLimits {
			return withoutLimits(node.csi), nil
		}
		return node.csi, nil
	}
	return nil, apierrors.NewNotFound(storagev1.Resource("csinodes"), name)
}

type draView struct{ d *draState }

func (v draView) ResourceClaims() fwk.ResourceClaimTracker     { return claimView(v) }
func (v draView) ResourceSlices() fwk.ResourceSliceLister      { return v }
func (v draView) DeviceClasses() fwk.DeviceClassLister         { return v }
func (v draView) DeviceClassResolver() fwk.DeviceClassResolver { return v }

func (v draView) ListWithDeviceTaintRules() ([]*resourcev1.ResourceSlice, error) {
	return v.d.trial.slices, nil
}

func (v draView) GetDeviceClass(name corev1.ResourceName) *resourcev1.DeviceClass {
	return v.d.classByResource.GetDeviceClass(name)
}

func (v draView) List() ([]*resourcev1.DeviceClass, error) {
	return slices.Collect(maps.Values(v.d.classes)), nil
}

func (v draView) Get(name string) (*resourcev1.DeviceClass, error) {
	if class := v.d.classes[name]; class != nil {
		return class, nil
	}
	return nil, apierrors.NewNotFound(resourcev1.Resource("deviceclasses"), name)
}

type claimView struct{ d *draState }

// List is only used to find the claim that serves the pod's extended resources.
func (v claimView) List() ([]*resourcev1.ResourceClaim, error) {
	if claim := v.d.extendedClaims[v.d.trial.pod.UID]; claim != nil {
		return []*resourcev1.ResourceClaim{claim}, nil
	}
	return nil, nil
}

func (v claimView) Get(namespace, name string) (*resourcev1.ResourceClaim, error) {
	if claim := v.d.claims[types.NamespacedName{Namespace: namespace, Name: name}]; claim != nil {
		return claim, nil
	}
	return nil, apierrors.NewNotFound(resourcev1.Resource("resourceclaims"), name)
}

// The allocator only reads the allocated state, so it gets no copy.
func (v claimView) GatherAllocatedState() (*structured.AllocatedState, error) {
	return &v.d.allocated, nil
}
func (v claimView) ListAllAllocatedDevices() (sets.Set[structured.DeviceID], error) {
	return v.d.allocated.AllocatedDevices, nil
}

func (v claimView) SignalClaimPendingAllocation(_ types.UID, claim *resourcev1.ResourceClaim) error {
	v.d.trial.allocated = append(v.d.trial.allocated, claim)
	return nil
}

// The rest serves binding, which the simulation never does.
func (claimView) GetPendingAllocation(types.UID) *resourcev1.AllocationResult { return nil }
func (claimView) MaybeRemoveClaimPendingAllocation(types.UID, bool) bool      { return false }
func (claimView) AssumeClaimAfterAPICall(*resourcev1.ResourceClaim) error {
	return errors.ErrUnsupported
}
func (claimView) AssumedClaimRestore(string, string) {}
