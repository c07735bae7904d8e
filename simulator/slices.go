package simulator

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/deviceclass/extendedresourcecache"
	"k8s.io/dynamic-resource-allocation/structured"

	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
)

// draState holds the DRA objects that belong to no single node, and indexes of those that do.
type draState struct {
	classes         map[string]*resourcev1.DeviceClass
	classByResource *extendedresourcecache.ExtendedResourceCache
	taintRules      map[string]*resourcev1.DeviceTaintRule

	slices map[string]*resourcev1.ResourceSlice
	pools  map[poolID][]*resourcev1.ResourceSlice
	// shared are the slices that more than one node can reach.
	shared        []*resourcev1.ResourceSlice
	sharedVersion int

	claims map[types.NamespacedName]*resourcev1.ResourceClaim
	// extendedClaims serve extended resources, and are keyed by their pod.
	extendedClaims map[types.UID]*resourcev1.ResourceClaim
	allocated      structured.AllocatedState
	// holders counts claims per device, since a lagging watch can show two for a moment.
	holders map[structured.DeviceID]int

	// inUse stands for the allocations in each pool.
	inUse map[poolID]uint64
	// version changes with the taint rules, and with any pool whose slices are on more than one node.
	version int

	// These hold earlier answers. requests is keyed by the claims' specs.
	requests     map[string]*deviceRequest
	allocations  map[allocationKey]allocation
	selections   map[selectionKey]selectedDevices
	plainLayouts map[uint64]bool
	// These start afresh at each Sync. sharedClasses says whether a class may select a shared device.
	sharedClasses map[string]bool
	deviceParts   map[devicePartKey]devicePart
	reader        devices.Reader
	wasted        time.Duration

	trial trial
}

// trial is the allocation that the DRA plugin is working on.
type trial struct {
	pod       *Pod
	slices    []*resourcev1.ResourceSlice
	allocated []*resourcev1.ResourceClaim
}

type poolID struct{ driver, name string }

func poolOf(slice *resourcev1.ResourceSlice) poolID {
	return poolID{slice.Spec.Driver, slice.Spec.Pool.Name}
}

func newDRAState() *draState {
	d := &draState{
		reader:          devices.Reader{},
		inUse:           map[poolID]uint64{},
		classes:         map[string]*resourcev1.DeviceClass{},
		classByResource: extendedresourcecache.NewExtendedResourceCache(logr.Discard()),
		taintRules:      map[string]*resourcev1.DeviceTaintRule{},
		slices:          map[string]*resourcev1.ResourceSlice{},
		pools:           map[poolID][]*resourcev1.ResourceSlice{},
		claims:          map[types.NamespacedName]*resourcev1.ResourceClaim{},
		extendedClaims:  map[types.UID]*resourcev1.ResourceClaim{},
		holders:         map[structured.DeviceID]int{},
		allocated: structured.AllocatedState{
			AllocatedDevices:         sets.New[structured.DeviceID](),
			AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
			AggregatedCapacity:       structured.NewConsumedCapacityCollection(),
		},
	}
	d.forgetAllocations()
	return d
}

func store[K comparable, V any](objects map[K]*V, key K, object *V) {
	if object == nil {
		delete(objects, key)
	} else {
		objects[key] = object
	}
}

func (d *draState) syncClass(key types.NamespacedName, class *resourcev1.DeviceClass) {
	store(d.classes, key.Name, class)
	d.forgetAllocations()
	// Rebuilt from scratch, since the cache does not fall back to an older class when the newer one goes.
	d.classByResource = extendedresourcecache.NewExtendedResourceCache(logr.Discard())
	for _, name := range slices.Sorted(maps.Keys(d.classes)) {
		d.classByResource.OnAdd(d.classes[name], false)
	}
}

func (d *draState) syncTaintRule(key types.NamespacedName, rule *resourcev1.DeviceTaintRule) {
	store(d.taintRules, key.Name, rule)
	d.version++
}

func (s *Snapshot) syncSlice(key types.NamespacedName, slice *resourcev1.ResourceSlice) {
	if old := s.dra.slices[key.Name]; old != nil {
		s.indexSlice(old, func(list []*resourcev1.ResourceSlice) []*resourcev1.ResourceSlice {
			return slices.DeleteFunc(list, func(other *resourcev1.ResourceSlice) bool { return other == old })
		})
	}
	store(s.dra.slices, key.Name, slice)
	if slice != nil {
		s.indexSlice(slice, func(list []*resourcev1.ResourceSlice) []*resourcev1.ResourceSlice {
			i, _ := slices.BinarySearchFunc(list, slice, func(a, b *resourcev1.ResourceSlice) int { return cmp.Compare(a.Name, b.Name) })
			return slices.Insert(list, i, slice)
		})
	}
}

// indexSlice edits each list that the slice belongs in.
func (s *Snapshot) indexSlice(slice *resourcev1.ResourceSlice, edit func([]*resourcev1.ResourceSlice) []*resourcev1.ResourceSlice) {
	id := poolOf(slice)
	if slices.ContainsFunc(s.dra.pools[id], func(other *resourcev1.ResourceSlice) bool { return nodeOf(other) != nodeOf(slice) }) {
		s.dra.version++
	}
	s.dra.pools[id] = edit(s.dra.pools[id])
	if len(s.dra.pools[id]) == 0 {
		delete(s.dra.pools, id)
	}
	if nodeOf(slice) == "" {
		s.dra.shared = edit(s.dra.shared)
		s.dra.sharedVersion++
		return
	}
	node := s.entry(nodeOf(slice))
	node.setSlices(edit(node.slices), nil)
	s.reindex(node)
}

func nodeOf(slice *resourcev1.ResourceSlice) string {
	if slice.Spec.NodeName == nil {
		return ""
	}
	return *slice.Spec.NodeName
}

// slicesFor returns what the allocator needs for one node: its own slices, the shared ones, and the rest of
// their pools, without which a pool would look incomplete.
func (d *draState) slicesFor(node *Node) []*resourcev1.ResourceSlice {
	view := slices.Concat(node.slices, d.shared)
	seen := sets.New[poolID]()
	for _, slice := range view {
		if id := poolOf(slice); !seen.Has(id) {
			seen.Insert(id)
			for _, other := range d.pools[id] {
				if owner := nodeOf(other); owner != "" && owner != node.name {
					view = append(view, other)
				}
			}
		}
	}
	return d.withTaintRules(view)
}

// withTaintRules edits the list.
func (d *draState) withTaintRules(view []*resourcev1.ResourceSlice) []*resourcev1.ResourceSlice {
	rules := slices.Sorted(maps.Keys(d.taintRules))
	for i := range view {
		for _, rule := range rules {
			view[i] = tainted(view[i], d.taintRules[rule])
		}
	}
	return devices.Split(view)
}

// tainted applies a rule to a slice. Rules apply to simulated nodes too: one that covers a whole driver will
// cover the next node's devices.
func tainted(slice *resourcev1.ResourceSlice, rule *resourcev1.DeviceTaintRule) *resourcev1.ResourceSlice {
	matches := func(want *string, got string) bool { return want == nil || *want == got }
	selector := rule.Spec.DeviceSelector
	if selector == nil || !matches(selector.Driver, slice.Spec.Driver) || !matches(selector.Pool, slice.Spec.Pool.Name) {
		return slice
	}
	patched := *slice
	patched.Spec.Devices = slices.Clone(slice.Spec.Devices)
	for i := range patched.Spec.Devices {
		if device := &patched.Spec.Devices[i]; matches(selector.Device, device.Name) {
			device.Taints = append(slices.Clip(device.Taints), rule.Spec.Taint)
		}
	}
	return &patched
}
