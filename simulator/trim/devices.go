package trim

import (
	"sync"

	resourcev1 "k8s.io/api/resource/v1"
)

// mostSizes covers a cluster's kinds of node. One with dynamic MIG has some 200, since each GPU has counters of its own.
const mostSizes = 4096

// devices remembers the parts of recent slices and claims, by their wire form.
type devices struct {
	mu                sync.Mutex
	sizes, attributes recent[resourcev1.Device]
	specs             recent[resourcev1.ResourceClaimSpec]
}

func (d *devices) trimSlice(slice *resourcev1.ResourceSlice) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := range slice.Spec.Devices {
		device := &slice.Spec.Devices[i]
		size := &resourcev1.Device{Capacity: device.Capacity, ConsumesCounters: device.ConsumesCounters}
		size = d.sizes.shareAmong(mostSizes, size, size.Marshal)
		device.Capacity = size.Capacity
		device.ConsumesCounters = size.ConsumesCounters
		// The partitions of one profile on one GPU differ in their names and counters alone.
		described := &resourcev1.Device{Attributes: device.Attributes}
		device.Attributes = d.attributes.share(described, described.Marshal).Attributes
	}
}

func (d *devices) trimClaim(claim *resourcev1.ResourceClaim) {
	d.mu.Lock()
	defer d.mu.Unlock()
	claim.Spec = *d.specs.share(&claim.Spec, claim.Spec.Marshal)
}
