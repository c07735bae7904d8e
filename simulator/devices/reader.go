package devices

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
)

// Reader summarises equal devices once, on whichever node they are. It keeps them alive until it is cleared.
type Reader map[deviceKey]*summary

// deviceKey holds the addresses of a device's capacities and counters, which the informer lets equal devices share.
type deviceKey struct {
	capacity, counters uintptr
	rest               string
}

// summary is what one device adds to the fields of a Driver. It keeps the device, so that no address is reused.
type summary struct {
	device               *resourcev1.Device
	shape, content, form string
	passthrough          bool
}

func (r Reader) summaryOf(device *resourcev1.Device) *summary {
	key := keyOf(device)
	if known := r[key]; known != nil {
		return known
	}
	content, shape := *device, shapeOf(device)
	content.Name = ""
	content.Taints = nil
	content.Attributes = maps.Clone(device.Attributes)
	maps.DeleteFunc(content.Attributes, looksUnique)
	r[key] = &summary{
		device: device, shape: shape.key(), content: digest.Of(content), passthrough: isPassthrough(device),
		form: fmt.Sprint(shape.kind, len(device.ConsumesCounters) > 0, ptr.Deref(device.AllowMultipleAllocations, false)),
	}
	return r[key]
}

func keyOf(device *resourcev1.Device) deviceKey {
	rest := *device
	rest.Name = ""
	rest.Taints = nil
	rest.Attributes = nil
	rest.Capacity = nil
	rest.ConsumesCounters = nil
	data := appendProto(make([]byte, 0, 256), rest.Size(), rest.MarshalToSizedBuffer)
	names := make([]resourcev1.QualifiedName, 0, resourcev1.ResourceSliceMaxAttributesAndCapacitiesPerDevice)
	for name, value := range device.Attributes {
		if !looksUnique(name, value) || slices.Contains(kindAttributes, baseName(name)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		value := device.Attributes[name]
		data = appendProto(append(append(data, 0), name...), value.Size(), value.MarshalToSizedBuffer)
	}
	return deviceKey{reflect.ValueOf(device.Capacity).Pointer(), reflect.ValueOf(&device.ConsumesCounters).Elem().Pointer(), string(data)}
}

func appendProto(data []byte, size int, marshal func([]byte) (int, error)) []byte {
	data = append(data, make([]byte, size)...)
	_, _ = marshal(data) // generated code that cannot fail, and fills the end of its buffer
	return data
}
