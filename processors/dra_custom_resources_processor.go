package processors

import (
	"context"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/internal/devices"
	"k8s.io/autoscaler/cluster-autoscaler/internal/observed"
)

// DraCustomResourcesProcessor tells which DRA devices a node has yet to publish. A node is often Ready well before
// its driver; were it taken for finished, its pods would stay pending and the group would grow again.
type DraCustomResourcesProcessor struct{}

// NewDraCustomResourcesProcessor returns a processor that asks the provider.
func NewDraCustomResourcesProcessor(*cacontext.AutoscalingContext) *DraCustomResourcesProcessor {
	return &DraCustomResourcesProcessor{}
}

// MissingDevices returns the devices of the group's template that are neither published nor held.
func (p *DraCustomResourcesProcessor) MissingDevices(group *observed.Group, published devices.Inventory, held []devices.Allocation) devices.Inventory {
	template, err := group.TemplateNodeInfo(context.Background())
	if err != nil {
		return nil
	}
	var missing devices.Inventory
	for _, want := range devices.FromSlices(template.Slices) {
		have := published.Driver(want.Name)
		missing = missing.With(want.Missing(have, have.Hidden(held)))
	}
	return missing
}
