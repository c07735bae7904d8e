package devices

import (
	"math/rand/v2"
	"reflect"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestSharedReaderSummarisesAsAFreshOneDoes(t *testing.T) {
	r, shared := rand.New(rand.NewPCG(1, 1)), Reader{}
	capacities := []map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{
		nil, {"memory": {Value: resource.MustParse("10Gi")}}, {"memory": {Value: resource.MustParse("80Gi")}},
	}
	counters := [][]resourcev1.DeviceCounterConsumption{nil, {{CounterSet: "a"}}, {{CounterSet: "b"}}}
	names := []resourcev1.QualifiedName{"type", "example.com/type", "uuid", "firmware"}
	values := []resourcev1.DeviceAttribute{
		{StringValue: new("1")}, {IntValue: new(int64(1))}, {StringValue: new("vfio")},
		{StringValue: new("00:11:22:33:44:55")}, {StringValue: new("00:11:22:33:44:66")},
	}
	const devices = 5000
	for range devices {
		device := resourcev1.Device{
			Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{}, AllowMultipleAllocations: new(r.IntN(4) == 0),
			Capacity: capacities[r.IntN(3)], ConsumesCounters: counters[r.IntN(3)],
		}
		for _, name := range []resourcev1.QualifiedName{names[r.IntN(2)], names[2+r.IntN(2)]} {
			device.Attributes[name] = values[r.IntN(len(values))]
		}
		pools := []Pool{{Devices: []resourcev1.Device{device}}}
		if got, want := shared.newDriver("gpu", pools), NewDriver("gpu", pools); !reflect.DeepEqual(got, want) {
			t.Fatalf("the summary is %+v, want %+v", got, want)
		}
	}
	if len(shared) > devices/4 {
		t.Errorf("%d of %d devices were summarised afresh", len(shared), devices)
	}
}
