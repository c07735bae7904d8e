package trim

import (
	"maps"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

func TestNodesWithManyPartitionsShareTheirCounters(t *testing.T) {
	shared := new(devices)
	countersOf := func(node string) map[string]*resourcev1.DeviceCounterConsumption {
		counters := map[string]*resourcev1.DeviceCounterConsumption{}
		// These have about as many sizes as eight real GPUs.
		for _, slice := range fixture.DynamicMIG(node, 64) {
			shared.trimSlice(slice)
			for _, device := range slice.Spec.Devices {
				counters[device.Name] = &device.ConsumesCounters[0]
			}
		}
		return counters
	}
	if !maps.Equal(countersOf("a"), countersOf("b")) {
		t.Error("each node has counters of its own")
	}
}
