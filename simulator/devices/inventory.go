// Package devices describes a node's DRA devices apart from how a driver happens to name, order and slice them.
package devices

import (
	"cmp"
	"maps"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
)

// Pool is a complete resource pool, with devices and counter sets sorted by name.
type Pool struct {
	Name     string
	Devices  []resourcev1.Device
	Counters []resourcev1.CounterSet
}

// Driver holds one driver's pools on one node. It is immutable.
type Driver struct {
	Name  string
	Pools []Pool
	// Count is the number of devices.
	Count int
	// Shape is equal for two sets of the same kinds of device in the same numbers.
	Shape string
	// Content is equal when, beyond that, all attributes agree that do not identify a single device.
	Content string
	// Form is equal for the same kinds of device in any number, passthrough twins aside.
	Form string
	// Detail counts the attributes of all devices, and Faulty the devices that are tainted against use.
	Detail, Faulty int

	physical    int
	passthrough bool
}

// Inventory holds the drivers that publish at least one device, sorted by name.
type Inventory []Driver

// NewDriver summarises pools.
func NewDriver(name string, pools []Pool) Driver { return Reader{}.newDriver(name, pools) }

func (r Reader) newDriver(name string, pools []Pool) Driver {
	d := Driver{Name: name, Pools: pools}
	var shapes, contents []string
	forms := map[string]bool{}
	for _, device := range d.All {
		summary := r.summaryOf(device)
		shapes = append(shapes, summary.shape)
		contents = append(contents, summary.content)
		d.Detail += len(device.Attributes)
		if summary.passthrough {
			d.passthrough = true
		} else {
			forms[summary.form] = true
		}
		if slices.ContainsFunc(device.Taints, func(t resourcev1.DeviceTaint) bool {
			return t.Effect == resourcev1.DeviceTaintEffectNoSchedule || t.Effect == resourcev1.DeviceTaintEffectNoExecute
		}) {
			d.Faulty++
		}
	}
	slices.Sort(shapes)
	slices.Sort(contents)
	d.Count = len(shapes)
	d.Shape = digest.Of(shapes)
	d.Content = digest.Of(contents)
	d.Form = digest.Of(forms)
	d.physical = d.countPhysical()
	return d
}

// FromSlices reads one node's slices. Only complete pools of the newest generation count, as for the scheduler.
func FromSlices(published []*resourcev1.ResourceSlice) Inventory { return Reader{}.Read(published) }

// Read is FromSlices.
func (r Reader) Read(published []*resourcev1.ResourceSlice) Inventory {
	byDriver := map[string]map[string][]*resourcev1.ResourceSlice{}
	for _, slice := range published {
		if byDriver[slice.Spec.Driver] == nil {
			byDriver[slice.Spec.Driver] = map[string][]*resourcev1.ResourceSlice{}
		}
		pools := byDriver[slice.Spec.Driver]
		pools[slice.Spec.Pool.Name] = append(pools[slice.Spec.Pool.Name], slice)
	}
	var inventory Inventory
	for _, driver := range slices.Sorted(maps.Keys(byDriver)) {
		var pools []Pool
		for _, name := range slices.Sorted(maps.Keys(byDriver[driver])) {
			if pool := completePool(byDriver[driver][name]); len(pool.Devices) > 0 {
				pools = append(pools, pool)
			}
		}
		if len(pools) > 0 {
			inventory = append(inventory, r.newDriver(driver, pools))
		}
	}
	return inventory
}

func completePool(parts []*resourcev1.ResourceSlice) Pool {
	newest := slices.MaxFunc(parts, func(a, b *resourcev1.ResourceSlice) int {
		return cmp.Or(cmp.Compare(a.Spec.Pool.Generation, b.Spec.Pool.Generation),
			cmp.Compare(a.Spec.Pool.ResourceSliceCount, b.Spec.Pool.ResourceSliceCount))
	}).Spec.Pool
	var devices [][]resourcev1.Device
	pool := Pool{Name: newest.Name}
	for _, part := range parts {
		if part.Spec.Pool.Generation == newest.Generation {
			devices = append(devices, part.Spec.Devices)
			pool.Counters = append(pool.Counters, part.Spec.SharedCounters...)
		}
	}
	if int64(len(devices)) < newest.ResourceSliceCount {
		return Pool{}
	}
	pool.Devices = slices.Concat(devices...)
	slices.SortFunc(pool.Devices, func(a, b resourcev1.Device) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(pool.Counters, func(a, b resourcev1.CounterSet) int { return cmp.Compare(a.Name, b.Name) })
	return pool
}

// Driver returns the named driver, which is empty if it publishes nothing.
func (inv Inventory) Driver(name string) Driver {
	if i, ok := inv.find(name); ok {
		return inv[i]
	}
	return Driver{Name: name}
}

// With returns a copy in which the driver replaces the one of its name. An empty driver removes it.
func (inv Inventory) With(driver Driver) Inventory {
	i, found := inv.find(driver.Name)
	result := slices.Clone(inv)
	if found {
		result = slices.Delete(result, i, i+1)
	}
	if driver.Count > 0 {
		result = slices.Insert(result, i, driver)
	}
	return result
}

func (inv Inventory) find(name string) (int, bool) {
	return slices.BinarySearchFunc(inv, name, func(d Driver, name string) int { return cmp.Compare(d.Name, name) })
}

// Slices publishes the inventory on a node.
func (inv Inventory) Slices(node string) []*resourcev1.ResourceSlice {
	var result []*resourcev1.ResourceSlice
	for _, driver := range inv {
		for _, pool := range driver.Pools {
			// A slice holds either devices or counters.
			specs := []resourcev1.ResourceSliceSpec{{Devices: pool.Devices}}
			if len(pool.Counters) > 0 {
				specs = append(specs, resourcev1.ResourceSliceSpec{SharedCounters: pool.Counters})
			}
			for i, spec := range specs {
				spec.Driver = driver.Name
				spec.NodeName = &node
				spec.Pool = resourcev1.ResourcePool{Name: pool.Name, Generation: 1, ResourceSliceCount: int64(len(specs))}
				name := pool.Name + "-" + driver.Name + []string{"-devices", "-counters"}[i]
				result = append(result, &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec})
			}
		}
	}
	return result
}

// Device finds a device by pool and name. It returns nil for one that is not published.
func (d Driver) Device(pool, name string) *resourcev1.Device {
	for _, p := range d.Pools {
		if p.Name != pool {
			continue
		}
		i, ok := slices.BinarySearchFunc(p.Devices, name, func(d resourcev1.Device, name string) int { return cmp.Compare(d.Name, name) })
		if ok {
			return &p.Devices[i]
		}
	}
	return nil
}

// All yields every device with its pool.
func (d Driver) All(yield func(*Pool, *resourcev1.Device) bool) {
	for p := range d.Pools {
		for i := range d.Pools[p].Devices {
			if !yield(&d.Pools[p], &d.Pools[p].Devices[i]) {
				return
			}
		}
	}
}
