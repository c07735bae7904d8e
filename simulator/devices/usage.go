package devices

import (
	"cmp"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
)

// Allocation is one device, or a share of one, that a claim holds.
type Allocation = resourcev1.DeviceRequestAllocationResult

// Hidden counts the driver's devices that are allocated but not published. Some drivers withdraw a device in use.
func (d Driver) Hidden(held []Allocation) int {
	var seen [][2]string
	for _, a := range held {
		if id := [2]string{a.Pool, a.Device}; a.Driver == d.Name && d.Device(a.Pool, a.Device) == nil && !slices.Contains(seen, id) {
			seen = append(seen, id)
		}
	}
	return len(seen)
}

// unit is a piece of hardware: a plain device, or a counter set with the partitions that draw on it.
type unit struct {
	size float64
	// counters are those of a counter set, and capacity is a plain device's.
	counters map[string]resourcev1.Counter
	capacity map[string]float64
	used     map[string]float64
}

func (u *unit) total(name string) float64 {
	if counter, found := u.counters[name]; found {
		return counter.Value.AsApproximateFloat64()
	}
	return u.capacity[name]
}

type unitID struct {
	pool, name string
	counterSet bool
}

// Share returns the part of the driver's hardware that the allocations hold, from 0 to 1, weighed by size.
// A hidden device counts as one of average size that is fully in use.
func (d Driver) Share(held []Allocation) float64 {
	if len(held) == 0 {
		return 0
	}
	units, order := d.units()
	for _, a := range held {
		if device := d.Device(a.Pool, a.Device); a.Driver == d.Name && device != nil {
			charge(units, a, device)
		}
	}
	var used, total float64
	for _, id := range order {
		u, busiest := units[id], 0.0
		for name, amount := range u.used {
			if total := u.total(name); total > 0 {
				busiest = max(busiest, amount/total)
			}
		}
		used += u.size * min(busiest, 1)
		total += u.size
	}
	hidden := float64(d.Hidden(held))
	if total == 0 {
		return min(hidden, 1)
	}
	hidden *= total / float64(len(order))
	return (used + hidden) / (total + hidden)
}

// exclusiveUse is the pseudo-capacity that an exclusive allocation uses up.
const exclusiveUse = ""

func charge(units map[unitID]*unit, a Allocation, device *resourcev1.Device) {
	for _, draw := range device.ConsumesCounters {
		if u := units[unitID{a.Pool, draw.CounterSet, true}]; u != nil {
			if u.used == nil {
				u.used = make(map[string]float64, len(draw.Counters))
			}
			for name, counter := range draw.Counters {
				u.used[name] += counter.Value.AsApproximateFloat64()
			}
		}
	}
	u := units[unitID{a.Pool, a.Device, false}]
	if u == nil {
		return
	}
	if u.used == nil {
		u.used = map[string]float64{}
		u.capacity = capacityOf(device)
		u.capacity[exclusiveUse] = 1
	}
	if len(a.ConsumedCapacity) == 0 {
		u.used[exclusiveUse] = 1
	}
	for name, amount := range a.ConsumedCapacity {
		u.used[baseName(name)] += amount.AsApproximateFloat64()
	}
}

func (d Driver) units() (map[unitID]*unit, []unitID) {
	units, sized := map[unitID]*unit{}, true
	var order []unitID
	add := func(pool *Pool, id unitID, size float64) {
		if u := units[id]; u != nil {
			u.size = max(u.size, size)
			return
		}
		units[id] = &unit{size: size}
		if id.counterSet {
			units[id].counters = pool.counters(id.name)
		}
		order = append(order, id)
	}
	twins := d.twins()
	for pool, device := range d.All {
		if len(twins) > 0 && isPassthrough(device) && twins[busID(device)] {
			continue
		}
		memory := memoryOf(device)
		sized = sized && memory > 0
		if len(device.ConsumesCounters) == 0 {
			add(pool, unitID{pool.Name, device.Name, false}, memory)
		}
		for _, draw := range device.ConsumesCounters {
			add(pool, unitID{pool.Name, draw.CounterSet, true}, memory)
		}
	}
	for _, u := range units {
		if !sized {
			u.size = 1
		}
	}
	return units, order
}

func (p *Pool) counters(set string) map[string]resourcev1.Counter {
	for _, counters := range p.Counters {
		if counters.Name == set {
			return counters.Counters
		}
	}
	return nil
}

// Physical counts pieces of hardware: partitions and passthrough twins count once per parent or counter set.
func (d Driver) Physical() int { return d.physical }

// First returns the devices of the first n pieces of hardware.
func (d Driver) First(n int) Driver {
	kept := map[unitID]bool{}
	var pools []Pool
	for _, pool := range d.Pools {
		pool.Devices = slices.DeleteFunc(slices.Clone(pool.Devices), func(device resourcev1.Device) bool {
			id := hardwareOf(&pool, &device)
			if len(kept) < n {
				kept[id] = true
			}
			return !kept[id]
		})
		if len(pool.Devices) > 0 {
			pools = append(pools, pool)
		}
	}
	return NewDriver(d.Name, pools)
}

func (d Driver) countPhysical() int {
	seen, twins := map[unitID]bool{}, d.twins()
	for pool, device := range d.All {
		if !isPassthrough(device) || !twins[busID(device)] {
			seen[hardwareOf(pool, device)] = true
		}
	}
	return len(seen)
}

func hardwareOf(pool *Pool, device *resourcev1.Device) unitID {
	if len(device.ConsumesCounters) > 0 {
		return unitID{pool.Name, device.ConsumesCounters[0].CounterSet, true}
	} else if name := cmp.Or(Attribute(device, "parentuuid"), Attribute(device, "uuid"), busID(device)); name != "" {
		return unitID{name: name}
	}
	return unitID{pool: pool.Name, name: device.Name}
}
