package simulator

import (
	"cmp"
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"
)

var seed = maphash.MakeSeed()

func hashOf[T comparable](value T) uint64 { return maphash.Comparable(seed, value) }

func hashProto(object interface{ Marshal() ([]byte, error) }) uint64 {
	data, _ := object.Marshal() // generated code that cannot fail
	return maphash.Bytes(seed, data)
}

// mix combines two hashes in order. It is called for each node that a pod is tried on.
func mix(a, b uint64) uint64 {
	const odd1, odd2 = 0x9e3779b97f4a7c15, 0xd6e8feb86659fd93
	sum := (a + odd2) * odd1
	sum = (sum ^ sum>>32 + b) * odd2
	return sum ^ sum>>29
}

// deviceLayout is a node's own devices, apart from their order and the names of their pools and slices.
type deviceLayout struct {
	// shape stands for all that the allocator reads. Of string attributes it has only which values are equal.
	shape uint64
	// values stands for the values of each string attribute in names.
	names  []string
	values []uint64
	pools  []poolID
	slices []*resourcev1.ResourceSlice
	// devices are in the same order in all layouts of one shape.
	devices []layoutDevice
	// ids has the allocator's name for each of them, from the first search on.
	ids []structured.DeviceID
	// version is that of the taint rules and the pools that span nodes. spansNodes means that one of these pools does.
	version    int
	spansNodes bool
}

type layoutDevice struct {
	*resourcev1.Device
	slice *resourcev1.ResourceSlice
	// header stands for the rest of its slice.
	header uint64
}

// devicePartKey holds the addresses of a device's capacities and counters, which the informer lets equal devices share.
type devicePartKey struct{ capacity, counters uintptr }

// devicePart keeps its device alive, so that no address is reused.
type devicePart struct {
	device *resourcev1.Device
	hash   uint64
}

func (d *draState) layoutOf(node *Node) *deviceLayout {
	if node.layout != nil && node.layout.version == d.version {
		return node.layout
	}
	l := &deviceLayout{version: d.version, slices: d.withTaintRules(slices.Clone(node.slices))}
	slices.SortStableFunc(l.slices, func(a, b *resourcev1.ResourceSlice) int {
		return cmp.Or(cmp.Compare(a.Spec.Driver, b.Spec.Driver), cmp.Compare(a.Spec.Pool.Name, b.Spec.Pool.Name),
			cmp.Compare(b.Spec.Pool.Generation, a.Spec.Pool.Generation))
	})
	count := 0
	for _, slice := range l.slices {
		count += len(slice.Spec.Devices)
	}
	l.devices = make([]layoutDevice, 0, count)
	attributes := attributeHasher{firstSeen: map[[2]string]uint64{}, values: map[string]uint64{}, sums: map[uintptr]uint64{}}
	isElsewhere := func(slice *resourcev1.ResourceSlice) bool { return nodeOf(slice) != node.name }
	var newest int64
	for _, slice := range l.slices {
		if id := poolOf(slice); !slices.Contains(l.pools, id) {
			l.pools = append(l.pools, id)
			l.spansNodes = l.spansNodes || slices.ContainsFunc(d.pools[id], isElsewhere)
			newest = slice.Spec.Pool.Generation
		}
		spec := slice.Spec
		spec.NodeName = nil
		spec.Devices = nil
		spec.SharedCounters = nil
		spec.Pool.Name = ""
		spec.Pool.Generation -= newest
		// Sums leave out the order, which drivers take from maps.
		header := mix(uint64(len(l.pools)), hashProto(&spec))
		l.shape += header
		for i := range slice.Spec.SharedCounters {
			l.shape += mix(header, hashProto(&slice.Spec.SharedCounters[i]))
		}
		if len(slice.Spec.SharedCounters) > 0 {
			header++ // the allocator ignores the devices of such a slice
		}
		for i := range slice.Spec.Devices {
			l.devices = append(l.devices, layoutDevice{&slice.Spec.Devices[i], slice, header})
		}
	}
	slices.SortFunc(l.devices, func(a, b layoutDevice) int {
		return cmp.Or(cmp.Compare(a.header, b.header), cmp.Compare(a.Name, b.Name))
	})
	for _, device := range l.devices {
		l.shape = mix(l.shape+device.header, d.hashDevice(device.Device)+attributes.add(device.Device))
	}
	l.names = slices.Sorted(maps.Keys(attributes.values))
	for _, name := range l.names {
		l.values = append(l.values, attributes.values[name])
	}
	node.layout = l
	return l
}

// hashDevice leaves out the attributes.
func (d *draState) hashDevice(device *resourcev1.Device) uint64 {
	key := devicePartKey{reflect.ValueOf(device.Capacity).Pointer(), reflect.ValueOf(&device.ConsumesCounters).Elem().Pointer()}
	part, known := d.deviceParts[key]
	if !known {
		part = devicePart{device, hashProto(&resourcev1.Device{Capacity: device.Capacity, ConsumesCounters: device.ConsumesCounters})}
		d.deviceParts[key] = part
	}
	rest := *device
	rest.Attributes = nil
	rest.Capacity = nil
	rest.ConsumesCounters = nil
	data := append(make([]byte, 0, 128), make([]byte, rest.Size())...)
	_, _ = rest.MarshalToSizedBuffer(data) // generated code that cannot fail; hashProto would move the copy to the heap
	return mix(part.hash, maphash.Bytes(seed, data))
}

// attributeHasher takes in one node's devices, in order.
type attributeHasher struct {
	devices uint64
	// firstSeen names each value of an attribute after the first device that has it.
	firstSeen map[[2]string]uint64
	values    map[string]uint64
	// sums is keyed by the address of attributes, which the informer lets equal ones share.
	sums map[uintptr]uint64
}

func (h *attributeHasher) add(device *resourcev1.Device) (sum uint64) {
	h.devices++
	address := reflect.ValueOf(device.Attributes).Pointer()
	if known, seen := h.sums[address]; seen {
		return known
	}
	for qualified, attribute := range device.Attributes {
		if attribute.StringValue == nil {
			sum += mix(hashOf(qualified), hashProto(new(attribute)))
			continue
		}
		name := string(qualified[strings.LastIndexByte(string(qualified), '/')+1:])
		value := [2]string{name, *attribute.StringValue}
		first := h.firstSeen[value]
		if first == 0 {
			first = mix(h.devices, hashOf(qualified))
			h.firstSeen[value] = first
			h.values[name] += mix(first, hashOf(value[1]))
		}
		sum += mix(hashOf(qualified), first)
	}
	h.sums[address] = sum
	return sum
}

// seenBy is equal for layouts that the request cannot tell apart.
func (l *deviceLayout) seenBy(r *deviceRequest) uint64 {
	read, known := r.attributes[l.shape]
	if !known {
		for i, name := range l.names {
			if r.mayRead(name) {
				read = append(read, i)
			}
		}
		r.attributes[l.shape] = read
	}
	sum := l.shape
	for _, i := range read {
		sum = mix(sum, l.values[i])
	}
	return sum
}
