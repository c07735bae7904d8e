package simulator

import (
	"context"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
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

// tooFewDevices reports whether counting shows that the request cannot be met. The allocator would find that out only
// by trying every combination.
func (s *Snapshot) tooFewDevices(ctx context.Context, r *deviceRequest, l *deviceLayout) bool {
	type need struct {
		free  sets.Set[int]
		count int64
	}
	var needs []need
	seen, left := l.seenBy(r), s.dra.countersLeft(l)
	for _, choices := range r.needs {
		n, bounded := need{free: sets.New[int](), count: -1}, true
		for _, choice := range choices {
			picked := s.selectedBy(ctx, choice, l, seen)
			free := slices.DeleteFunc(slices.Clone(picked.devices), func(i int) bool {
				return s.dra.isHeld(l.devices[i]) || left.lacksRoomFor(l.devices[i])
			})
			bounded = bounded && !picked.unbounded
			if int64(len(free)) >= choice.count && (n.count < 0 || choice.count < n.count) {
				n.count = choice.count
			}
			n.free.Insert(free...)
		}
		if bounded && n.count < 0 {
			return true
		} else if bounded {
			needs = append(needs, n)
		}
	}
	// Requests that can use only some of another's devices compete with it.
	return slices.ContainsFunc(needs, func(n need) bool {
		var sum int64
		for _, other := range needs {
			if n.free.IsSuperset(other.free) {
				sum += other.count
			}
		}
		return sum > int64(n.free.Len())
	})
}

// putSelectedFirst moves the devices that the request does not select to the end of the trial's slices. The allocator
// then makes the same choice without running the selectors on them again.
func (s *Snapshot) putSelectedFirst(ctx context.Context, r *deviceRequest, l *deviceLayout) {
	if len(r.served) > 0 {
		return
	}
	selected := sets.New[string]()
	for _, choice := range slices.Concat(r.needs...) {
		picked := s.selectedBy(ctx, choice, l, l.seenBy(r))
		if picked.unbounded {
			return
		}
		for _, i := range picked.devices {
			selected.Insert(l.devices[i].Name)
		}
	}
	for i, slice := range s.dra.trial.slices {
		sorted := *slice
		sorted.Spec.Devices = make([]resourcev1.Device, 0, len(slice.Spec.Devices))
		for _, first := range []bool{true, false} {
			for j := range slice.Spec.Devices {
				if selected.Has(slice.Spec.Devices[j].Name) == first {
					sorted.Spec.Devices = append(sorted.Spec.Devices, slice.Spec.Devices[j])
				}
			}
		}
		s.dra.trial.slices[i] = &sorted
	}
}

func (d *draState) isHeld(device layoutDevice) bool {
	return d.allocated.AllocatedDevices.Has(structured.MakeDeviceID(device.slice.Spec.Driver, device.slice.Spec.Pool.Name, device.Name))
}

type counterID struct {
	pool      poolID
	set, name string
}

// counterAmounts holds amounts of shared counters, rounded.
type counterAmounts map[counterID]float64

// countersLeft returns at least what is left of each counter. It is empty while a pool has slices of two generations.
func (d *draState) countersLeft(l *deviceLayout) counterAmounts {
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
	for _, device := range l.devices {
		if len(device.ConsumesCounters) == 0 || !d.isHeld(device) {
			continue
		}
		for _, draw := range device.ConsumesCounters {
			for name, counter := range draw.Counters {
				left[counterID{poolOf(device.slice), draw.CounterSet, name}] -= counter.Value.AsApproximateFloat64()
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
