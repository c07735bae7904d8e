package simulator

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/dynamic-resource-allocation/structured"

	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
)

func keyOf(claim *resourcev1.ResourceClaim) types.NamespacedName {
	return types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}
}

// storeClaim replaces a claim, or removes it, and keeps the indexes true.
func (s *Snapshot) storeClaim(key types.NamespacedName, claim *resourcev1.ResourceClaim) {
	if old := s.dra.claims[key]; old != nil {
		s.indexClaim(old, nil)
	}
	store(s.dra.claims, key, claim)
	if claim != nil {
		s.indexClaim(claim, claim)
	}
}

// indexClaim adds a claim to the indexes, or takes it out if entry is nil.
func (s *Snapshot) indexClaim(claim, entry *resourcev1.ResourceClaim) {
	if owner := metav1.GetControllerOfNoCopy(claim); owner != nil && isExtended(claim) {
		store(s.dra.extendedClaims, owner.UID, entry)
	}
	for _, allocation := range exclusive(claim) {
		s.dra.account(allocation, entry != nil)
	}
	if name := allocatedNode(claim); name != "" {
		node := s.entry(name)
		if node.claims == nil {
			node.claims = map[types.NamespacedName]*resourcev1.ResourceClaim{}
		}
		store(node.claims, keyOf(claim), entry)
		node.spare = nil
		node.held = nil
		s.reindex(node)
	}
}

func (d *draState) account(a devices.Allocation, held bool) {
	id, pool, use := structured.MakeDeviceID(a.Driver, a.Pool, a.Device), poolID{a.Driver, a.Pool}, hashOf(a.Device)
	if a.ShareID != nil {
		use = mix(use, hashProto(&devices.Allocation{ConsumedCapacity: a.ConsumedCapacity}))
	}
	if !held {
		use = -use
	}
	d.inUse[pool] += use
	if d.inUse[pool] == 0 {
		delete(d.inUse, pool)
	}
	switch {
	case a.ShareID == nil && held:
		addCount(d.holders, id, 1)
		d.allocated.AllocatedDevices.Insert(id)
	case a.ShareID == nil:
		addCount(d.holders, id, -1)
		if d.holders[id] == 0 {
			d.allocated.AllocatedDevices.Delete(id)
		}
	case held:
		d.allocated.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, a.ShareID))
		d.allocated.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, a.ConsumedCapacity))
	default:
		d.allocated.AllocatedSharedDeviceIDs.Delete(structured.MakeSharedDeviceID(id, a.ShareID))
		d.allocated.AggregatedCapacity.Remove(structured.NewDeviceConsumedCapacity(id, a.ConsumedCapacity))
	}
}

func isExtended(claim *resourcev1.ResourceClaim) bool {
	return claim.Annotations[resourcev1.ExtendedResourceClaimAnnotation] == "true"
}

// exclusive returns the allocations that keep others from a device, which admin access does not.
func exclusive(claim *resourcev1.ResourceClaim) []devices.Allocation {
	if claim.Status.Allocation == nil {
		return nil
	}
	return without(claim.Status.Allocation.Devices.Results, func(a devices.Allocation) bool {
		return a.AdminAccess != nil && *a.AdminAccess
	})
}

// without copies the list only if it has something to drop.
func without(all []devices.Allocation, drop func(devices.Allocation) bool) []devices.Allocation {
	if !slices.ContainsFunc(all, drop) {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), drop)
}

// allocatedNode names the one node that an allocation is tied to, or is empty.
func allocatedNode(claim *resourcev1.ResourceClaim) string {
	allocation := claim.Status.Allocation
	if allocation == nil || allocation.NodeSelector == nil || len(allocation.NodeSelector.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, field := range allocation.NodeSelector.NodeSelectorTerms[0].MatchFields {
		if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
			return field.Values[0]
		}
	}
	return ""
}

// setClaim is storeClaim until the next rollback.
func (s *Snapshot) setClaim(key types.NamespacedName, claim *resourcev1.ResourceClaim) {
	old := s.dra.claims[key]
	s.storeClaim(key, claim)
	s.onRollback(func() { s.storeClaim(key, old) })
}

// Claim returns the claim behind one entry of a pod's spec.resourceClaims, or nil.
func (s *Snapshot) Claim(pod *Pod, entry *corev1.PodResourceClaim) *resourcev1.ResourceClaim {
	name, _, err := resourceclaim.Name(pod.Pod, entry)
	if err != nil || name == nil {
		return nil
	}
	return s.dra.claims[types.NamespacedName{Namespace: pod.Namespace, Name: *name}]
}

// claimsOf returns the pod's claims, and whether all that it names exist.
func (s *Snapshot) claimsOf(pod *Pod) (claims []*resourcev1.ResourceClaim, complete bool) {
	if !pod.hasClaims && len(pod.requests.Extended) == 0 {
		return nil, true
	}
	for i := range pod.Spec.ResourceClaims {
		if claim := s.Claim(pod, &pod.Spec.ResourceClaims[i]); claim != nil {
			claims = append(claims, claim)
		}
	}
	complete = len(claims) == len(pod.Spec.ResourceClaims)
	if claim := s.dra.extendedClaims[pod.UID]; claim != nil {
		claims = append(claims, claim)
	}
	return claims, complete
}

func (s *Snapshot) usesDevices(pod *Pod) bool {
	if s.scheduler.devices == nil {
		return false
	}
	for name := range pod.requests.Extended {
		if s.dra.classByResource.GetDeviceClass(name) != nil {
			return true
		}
	}
	return pod.hasClaims
}

// reserveClaims records fresh allocations, and the pod as a consumer of all its claims.
func (s *Snapshot) reserveClaims(pod *Pod, allocated []*resourcev1.ResourceClaim) {
	consumer := resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID}
	for _, claim := range allocated {
		if isExtended(claim) {
			claim.Name = "extended-resources/" + string(pod.UID) // the plugin gives them all one name
		}
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, consumer)
		s.setClaim(keyOf(claim), claim)
	}
	claims, _ := s.claimsOf(pod)
	for _, claim := range claims {
		if !slices.ContainsFunc(claim.Status.ReservedFor, is(pod)) {
			reserved := *claim
			reserved.Status.ReservedFor = append(slices.Clip(claim.Status.ReservedFor), consumer)
			s.setClaim(keyOf(claim), &reserved)
		}
	}
}

// releaseClaims does what the claim controller does once a pod is gone.
func (s *Snapshot) releaseClaims(pod *Pod) {
	claims, _ := s.claimsOf(pod)
	for _, claim := range claims {
		if isExtended(claim) {
			s.setClaim(keyOf(claim), nil)
			continue
		}
		released := *claim
		released.Status.ReservedFor = slices.DeleteFunc(slices.Clone(claim.Status.ReservedFor), is(pod))
		if len(released.Status.ReservedFor) == 0 {
			released.Status = resourcev1.ResourceClaimStatus{}
		}
		s.setClaim(keyOf(claim), &released)
	}
}

func is(pod *Pod) func(resourcev1.ResourceClaimConsumerReference) bool {
	return func(consumer resourcev1.ResourceClaimConsumerReference) bool { return consumer.UID == pod.UID }
}

// Held returns the allocations of the node's own devices, whoever holds them. The list must not be modified.
func (s *Snapshot) Held(node *Node) []devices.Allocation {
	if len(node.claims) > 0 && (node.held == nil || node.heldAt != s.dra.sharedVersion) {
		lists := make([][]devices.Allocation, 0, len(node.claims))
		for _, claim := range node.claims {
			lists = append(lists, s.local(claim))
		}
		node.held = slices.Clip(slices.Concat(lists...))
		node.heldAt = s.dra.sharedVersion
	}
	return node.held
}

// AllocationHash changes when the allocations in the driver's pools do.
func (s *Snapshot) AllocationHash(driver devices.Driver) (hash uint64) {
	for _, pool := range driver.Pools {
		hash += s.dra.inUse[poolID{driver.Name, pool.Name}]
	}
	return hash
}

// HeldBy returns the node-local devices that these pods hold. A claim that several of them share counts once.
func (s *Snapshot) HeldBy(pods ...*Pod) []devices.Allocation {
	var held []devices.Allocation
	var seen []*resourcev1.ResourceClaim
	for _, pod := range pods {
		claims, _ := s.claimsOf(pod)
		for _, claim := range claims {
			if !slices.Contains(seen, claim) {
				seen = append(seen, claim)
				held = append(held, s.local(claim)...)
			}
		}
	}
	return held
}

func (s *Snapshot) local(claim *resourcev1.ResourceClaim) []devices.Allocation {
	return without(exclusive(claim), func(a devices.Allocation) bool {
		return slices.ContainsFunc(s.dra.pools[poolID{a.Driver, a.Pool}], func(slice *resourcev1.ResourceSlice) bool {
			return nodeOf(slice) == ""
		})
	})
}

// DeviceCount returns how many devices the pod's claims ask for at least.
func (s *Snapshot) DeviceCount(pod *Pod) (count int64) {
	claims, _ := s.claimsOf(pod)
	for _, claim := range claims {
		for _, request := range claim.Spec.Devices.Requests {
			if request.Exactly != nil {
				count += max(request.Exactly.Count, 1)
			} else {
				count++
			}
		}
	}
	return count
}

// addClaim creates a claim of a simulated pod's own, until the next rollback.
func (s *Snapshot) addClaim(pod *corev1.Pod, entry string, spec resourcev1.ResourceClaimSpec) *resourcev1.ResourceClaim {
	claim := &resourcev1.ResourceClaim{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name + "/" + entry, UID: pod.UID + types.UID("/"+entry),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))},
	}}
	s.setClaim(keyOf(claim), claim)
	return claim
}
