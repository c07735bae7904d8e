package simulator

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"
)

// selectionKey names the devices of a layout that some selectors pick.
type selectionKey struct {
	selectors string
	layout    uint64
}

type selectedDevices struct {
	// devices are places in the layout's list.
	devices []int
	// unbounded means that a device can be allocated many times, or that a selector has failed.
	unbounded bool
}

func (s *Snapshot) selectedBy(ctx context.Context, choice deviceChoice, l *deviceLayout, seen uint64) selectedDevices {
	key := selectionKey{choice.id, seen}
	picked, known := s.dra.selections[key]
	if known {
		return picked
	}
	for i := 0; i < len(l.devices) && !picked.unbounded && ctx.Err() == nil; i++ {
		device := l.devices[i]
		selected, err := s.Selects(ctx, choice.selectors, device.slice.Spec.Driver, device.Device)
		picked.unbounded = err != nil || selected && ptr.Deref(device.AllowMultipleAllocations, false)
		if selected {
			picked.devices = append(picked.devices, i)
		}
	}
	if ctx.Err() != nil {
		return selectedDevices{unbounded: true}
	}
	s.dra.selections[key] = picked
	return picked
}

// usableDevices returns the places in the layout of the devices that matter to the request, or nil if all may.
// It reports too few if counting shows that the request cannot be met, which the allocator would find out only by trying
// every combination.
func (s *Snapshot) usableDevices(ctx context.Context, r *deviceRequest, l *deviceLayout) (usable sets.Set[int], tooFew bool) {
	type need struct {
		free  sets.Set[int]
		count int64
	}
	var needs []need
	held := s.dra.heldIn(l)
	seen, left := l.seenBy(r), countersLeft(l, held)
	for _, choices := range r.needs {
		n, bounded := need{free: sets.New[int](), count: -1}, true
		for _, choice := range choices {
			picked := s.selectedBy(ctx, choice, l, seen)
			free := slices.DeleteFunc(slices.Clone(picked.devices), func(i int) bool { return held.Has(i) || left.lacksRoomFor(l.devices[i]) })
			bounded = bounded && !picked.unbounded
			if int64(len(free)) >= choice.count && (n.count < 0 || choice.count < n.count) {
				n.count = choice.count
			}
			n.free.Insert(free...)
		}
		if bounded && n.count < 0 {
			return nil, true
		} else if bounded {
			needs = append(needs, n)
		}
	}
	if len(needs) == len(r.needs) && len(r.served) == 0 && !r.asksForAll && !r.asksForAdmin && s.dra.isPlain(l, left) {
		// The allocator charges the counters of those that are held.
		usable = held
		for _, n := range needs {
			usable = usable.Union(n.free)
		}
	}
	// Requests that can use only some of another's devices compete with it.
	return usable, slices.ContainsFunc(needs, func(n need) bool {
		var sum int64
		for _, other := range needs {
			if n.free.IsSuperset(other.free) {
				sum += other.count
			}
		}
		return sum > int64(n.free.Len())
	})
}

// isPlain is false if a device can matter that is neither held nor of use, as by making its pool invalid.
func (d *draState) isPlain(l *deviceLayout, counters counterAmounts) bool {
	if plain, known := d.plainLayouts[l.shape]; known {
		return plain
	}
	names, plain := sets.New[structured.DeviceID](), true
	for i, device := range l.devices {
		plain = plain && !names.Has(l.ids[i]) && device.BindingConditions == nil && !ptr.Deref(device.AllowMultipleAllocations, false)
		names.Insert(l.ids[i])
		for _, draw := range device.ConsumesCounters {
			plain = plain && len(draw.Counters) > 0 && len(draw.CompatibilityGroups) == 0
			for name := range draw.Counters {
				_, exists := counters[counterID{poolOf(device.slice), draw.CounterSet, name}]
				plain = plain && exists
			}
		}
	}
	d.plainLayouts[l.shape] = plain
	return plain
}

// narrowTrial hides the node's other devices from the allocator, which would run the selectors on each of them.
func (d *draState) narrowTrial(l *deviceLayout, usable sets.Set[int]) {
	names := make(sets.Set[string], usable.Len())
	for i := range usable {
		names.Insert(l.devices[i].Name)
	}
	for i, slice := range d.trial.slices {
		if nodeOf(slice) == "" {
			continue
		}
		narrow := *slice
		narrow.Spec.Devices = nil
		for j := range slice.Spec.Devices {
			if names.Has(slice.Spec.Devices[j].Name) {
				narrow.Spec.Devices = append(narrow.Spec.Devices, slice.Spec.Devices[j])
			}
		}
		d.trial.slices[i] = &narrow
	}
}

// heldIn returns the places of the layout's devices that are allocated whole.
func (d *draState) heldIn(l *deviceLayout) sets.Set[int] {
	for _, device := range l.devices[len(l.ids):] {
		l.ids = append(l.ids, structured.MakeDeviceID(device.slice.Spec.Driver, device.slice.Spec.Pool.Name, device.Name))
	}
	held := sets.New[int]()
	for i, id := range l.ids {
		if d.allocated.AllocatedDevices.Has(id) {
			held.Insert(i)
		}
	}
	return held
}

type counterID struct {
	pool      poolID
	set, name string
}

// counterAmounts holds amounts of shared counters, rounded.
type counterAmounts map[counterID]float64

// countersLeft returns at least what is left of each counter. It is empty while a pool has slices of two generations.
func countersLeft(l *deviceLayout, held sets.Set[int]) counterAmounts {
	const rounding = 1 + 1e-9
	left := counterAmounts{}
	for i, slice := range l.slices {
		if i > 0 && poolOf(slice) == poolOf(l.slices[i-1]) && slice.Spec.Pool.Generation != l.slices[i-1].Spec.Pool.Generation {
			return nil
		}
		for _, set := range slice.Spec.SharedCounters {
			for name, counter := range set.Counters {
				left[counterID{poolOf(slice), set.Name, name}] += counter.Value.AsApproximateFloat64() * rounding
			}
		}
	}
	for i := range held {
		for _, draw := range l.devices[i].ConsumesCounters {
			for name, counter := range draw.Counters {
				id := counterID{poolOf(l.devices[i].slice), draw.CounterSet, name}
				if _, exists := left[id]; exists {
					left[id] -= counter.Value.AsApproximateFloat64()
				}
			}
		}
	}
	return left
}

func (left counterAmounts) lacksRoomFor(device layoutDevice) bool {
	pool := poolOf(device.slice)
	for _, draw := range device.ConsumesCounters {
		for name, counter := range draw.Counters {
			if amount, known := left[counterID{pool, draw.CounterSet, name}]; known && amount < counter.Value.AsApproximateFloat64() {
				return true
			}
		}
	}
	return false
}
