package simulator

import (
	"cmp"
	"maps"
	"math"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// LocalStorage is what a node without volumes can provision of one StorageClass, in bytes.
type LocalStorage struct {
	Total         int64 `json:"total"`
	LargestVolume int64 `json:"largestVolume"`
}

// Storage holds a node's own storage by StorageClass. A new node is taken to have enough of a class that is not listed,
// if it has the driver and no CSIStorageCapacity of the class covers it.
type Storage map[string]LocalStorage

// capacityState holds the CSIStorageCapacity objects.
type capacityState struct {
	capacities    map[types.NamespacedName]*capacity
	capacityIndex topologyIndex[*capacity]
	// provisioned is the size of the volumes that exist, and used that of the volumes that placed pods will get.
	provisioned map[segment]int64
	used        map[capacityID]int64
	// reach counts the nodes that each capacity covers. It is derived on first use after a Sync.
	reach map[*capacity]int
}

// segment is one StorageClass in one part of the topology.
type segment struct{ class, labels string }

// capacityID names a CSIStorageCapacity, or the one that a node is expected to get for a class.
type capacityID struct {
	object      types.NamespacedName
	node, class string
}

// capacity is what is free, in bytes.
type capacity struct {
	id            capacityID
	free, largest int64
	required      labels.Set
	selector      labels.Selector
}

func newCapacityState() capacityState {
	return capacityState{
		capacities: map[types.NamespacedName]*capacity{}, provisioned: map[segment]int64{}, used: map[capacityID]int64{},
	}
}

func (c *capacityState) syncCapacity(key types.NamespacedName, object *storagev1.CSIStorageCapacity) {
	byName := func(a, b *capacity) int { return cmp.Compare(a.id.object.String(), b.id.object.String()) }
	if old := c.capacities[key]; old != nil {
		c.capacityIndex.set(old.required, old, false, byName)
		delete(c.capacities, key)
	}
	if object == nil || object.NodeTopology == nil {
		return
	}
	selector, err := metav1.LabelSelectorAsSelector(object.NodeTopology)
	if err != nil {
		return // it covers no node for the scheduler either
	}
	entry := &capacity{
		id: capacityID{object: key, class: object.StorageClassName}, required: object.NodeTopology.MatchLabels, selector: selector,
	}
	if limit := cmp.Or(object.MaximumVolumeSize, object.Capacity); limit != nil {
		entry.largest = limit.Value()
		entry.free = max(entry.largest, cmp.Or(object.Capacity, limit).Value())
	}
	if object.Capacity == nil && entry.largest > 0 {
		entry.free = unlimited
	}
	c.capacities[key] = entry
	c.capacityIndex.set(entry.required, entry, true, byName)
}

// unlimited leaves room for sums.
const unlimited = math.MaxInt64 / 4

// covering returns the published capacities of every class that the node can draw on.
func (c *capacityState) covering(node *Node) []*capacity {
	return slices.DeleteFunc(c.capacityIndex.near(node.Object().Labels), func(entry *capacity) bool {
		return !entry.selector.Matches(labels.Set(node.Object().Labels))
	})
}

func (v *volumeState) tracksCapacity(className string) bool {
	class := v.classes[className]
	return class != nil && v.drivers[class.Provisioner] != nil && ptr.Deref(v.drivers[class.Provisioner].Spec.StorageCapacity, false)
}

// capacitiesOf returns what the node can still provision of the class.
func (v *volumeState) capacitiesOf(node *Node, class string) (left []capacity) {
	if !v.tracksCapacity(class) {
		return nil
	}
	for _, entry := range v.covering(node) {
		if entry.id.class == class {
			left = append(left, *entry)
		}
	}
	hasDriver := func(d storagev1.CSINodeDriver) bool { return d.Name == v.classes[class].Provisioner }
	if len(left) == 0 && node.expectedStorage != nil && slices.ContainsFunc(node.CSIDrivers(), hasDriver) {
		own, known := (*node.expectedStorage)[class]
		if !known {
			own = LocalStorage{Total: unlimited, LargestVolume: unlimited}
		}
		left = []capacity{{id: capacityID{node: node.name, class: class}, free: own.Total, largest: own.LargestVolume}}
	}
	for i := range left {
		left[i].free -= v.used[left[i].id]
		left[i].largest = min(left[i].largest, left[i].free)
	}
	return left
}

// ExpectStorage lets a node provision volumes of the classes for which it has no capacity yet, until the next rollback.
func (s *Snapshot) ExpectStorage(node *Node, storage Storage) {
	old := node.expectedStorage
	node.expectedStorage = &storage
	s.onRollback(func() { node.expectedStorage = old })
}

// MissingStorage lists the classes of which the node should have storage, and for which no capacity covers it.
func (s *Snapshot) MissingStorage(node *Node, want Storage) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(class string) bool {
		return want[class].Total == 0 || !s.volumes.tracksCapacity(class) ||
			slices.ContainsFunc(s.volumes.covering(node), func(entry *capacity) bool { return entry.id.class == class })
	})
}

// StorageOf returns what the node would have without its volumes, for each class whose capacity is tracked.
// It leaves out a class whose storage the node shares with others.
func (s *Snapshot) StorageOf(node *Node) Storage {
	v, storage := s.volumes, Storage{}
	for class := range v.classes {
		if v.tracksCapacity(class) {
			storage[class] = LocalStorage{}
		}
	}
	if len(storage) == 0 {
		return nil
	}
	if v.reach == nil {
		v.reach = map[*capacity]int{}
		for _, other := range s.nodes {
			for _, entry := range v.covering(other) {
				v.reach[entry]++
			}
		}
	}
	for _, entry := range v.covering(node) {
		own, listed := storage[entry.id.class]
		total := entry.free + v.provisioned[segment{entry.id.class, entry.required.String()}]
		switch {
		case v.reach[entry] > 1:
			delete(storage, entry.id.class)
		case !listed || total <= own.Total:
		case entry.largest < entry.free: // a limit of its own, and not just what is left
			storage[entry.id.class] = LocalStorage{Total: total, LargestVolume: entry.largest}
		default:
			storage[entry.id.class] = LocalStorage{Total: total, LargestVolume: total}
		}
	}
	return storage
}
