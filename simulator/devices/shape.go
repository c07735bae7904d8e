package devices

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
)

// kindAttributes say what sort of device something is. All others, such as versions and bus addresses, differ
// between healthy nodes of one group, and comparing them would hold good nodes back.
var kindAttributes = []string{"type", "kind", "model", "productname", "profile", "partitionprofile", "architecture", "family", "rdma"}

// capacityTolerance absorbs the difference between a nominal size and what a driver version reports.
const capacityTolerance = 0.1

// shape is the kind and size of one device.
type shape struct {
	kind     map[string]string
	capacity map[string]float64
}

func shapeOf(device *resourcev1.Device) shape {
	s := shape{kind: map[string]string{}, capacity: capacityOf(device)}
	for name, value := range device.Attributes {
		if base := baseName(name); slices.Contains(kindAttributes, base) {
			s.kind[base] = text(value)
		}
	}
	return s
}

func capacityOf(device *resourcev1.Device) map[string]float64 {
	amounts := map[string]float64{}
	for name, capacity := range device.Capacity {
		amounts[baseName(name)] = capacity.Value.AsApproximateFloat64()
	}
	return amounts
}

func memoryOf(device *resourcev1.Device) float64 {
	if capacity, found := device.Capacity["memory"]; found {
		return capacity.Value.AsApproximateFloat64()
	}
	for name, capacity := range device.Capacity {
		if baseName(name) == "memory" {
			return capacity.Value.AsApproximateFloat64()
		}
	}
	return 0
}

func (s shape) key() string { return fmt.Sprint(s.kind, s.capacity) }

// matches compares only what both sides state, since an override or a provider describes a device in part.
// The other device may be larger.
func (s shape) matches(other shape) bool {
	for name, value := range s.kind {
		if got, ok := other.kind[name]; ok && got != value {
			return false
		}
	}
	for name, value := range s.capacity {
		if got, ok := other.capacity[name]; ok && got < (1-capacityTolerance)*value {
			return false
		}
	}
	return true
}

// Missing returns the devices of d that have no counterpart in have. Each of the hidden devices, which are in
// use and no longer published, stands for any one of them.
func (d Driver) Missing(have Driver, hidden int) Driver {
	if d.Shape == have.Shape {
		return Driver{Name: d.Name}
	}
	shapes, spare := map[string]shape{}, map[string]int{}
	for _, device := range have.All {
		s := shapeOf(device)
		shapes[s.key()] = s
		spare[s.key()]++
	}
	keys := slices.Sorted(maps.Keys(shapes))
	take := func(want shape) bool {
		for _, key := range append([]string{want.key()}, keys...) {
			if spare[key] > 0 && want.matches(shapes[key]) {
				spare[key]--
				return true
			}
		}
		hidden--
		return hidden >= 0
	}
	var pools []Pool
	for _, pool := range d.Pools {
		pool.Devices = slices.DeleteFunc(slices.Clone(pool.Devices), func(device resourcev1.Device) bool { return take(shapeOf(&device)) })
		if len(pool.Devices) > 0 {
			pools = append(pools, pool)
		}
	}
	return NewDriver(d.Name, pools)
}

// Common returns the devices of d with only what those of the other driver have too: the attributes that say what they are,
// where one of the others has the same value, and no more than the others' largest capacity.
func Common(d, other Driver) Driver {
	values, most := map[string]bool{}, map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{}
	for _, device := range other.All {
		for name, value := range device.Attributes {
			values[string(name)+"="+text(value)] = true
		}
		for name, capacity := range device.Capacity {
			if capacity.Value.Cmp(most[name].Value) > 0 {
				most[name] = capacity
			}
		}
	}
	return NewDriver(d.Name, d.rewrite(func(int) string { return "" }, func(device *resourcev1.Device) {
		device.Attributes = maps.Clone(device.Attributes)
		maps.DeleteFunc(device.Attributes, func(name resourcev1.QualifiedName, value resourcev1.DeviceAttribute) bool {
			// Identities and bus addresses differ anyway, and claims match devices by them.
			says := slices.Contains(kindAttributes, baseName(name)) || value.VersionValue != nil
			return says && !values[string(name)+"="+text(value)]
		})
		device.Capacity = maps.Clone(device.Capacity)
		for name, capacity := range device.Capacity {
			if limit, ok := most[name]; ok && capacity.Value.Cmp(limit.Value) > 0 {
				device.Capacity[name] = limit
			}
		}
	}).Pools)
}

// Attribute returns the text of the attribute with this lower-case name, in whatever domain.
func Attribute(device *resourcev1.Device, base string) string {
	for name, value := range device.Attributes {
		if baseName(name) == base {
			return text(value)
		}
	}
	return ""
}

func baseName(name resourcev1.QualifiedName) string {
	return strings.ToLower(string(name[strings.LastIndexByte(string(name), '/')+1:]))
}

func text(value resourcev1.DeviceAttribute) string {
	switch {
	case value.StringValue != nil:
		return *value.StringValue
	case value.VersionValue != nil:
		return *value.VersionValue
	case value.IntValue != nil:
		return strconv.FormatInt(*value.IntValue, 10)
	case value.BoolValue != nil:
		return strconv.FormatBool(*value.BoolValue)
	}
	return fmt.Sprint(value.StringValues, value.VersionValues, value.IntValues, value.BoolValues)
}
