package simulator

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// topologyIndex finds the objects that a node may reach or a pod may match, by the label values that each requires of it.
type topologyIndex[T comparable] struct {
	// keySets has each combination of keys that an object has required, in order.
	keySets  [][]string
	byLabels map[string][]T
}

// set adds an object, or removes it. Those that require the same labels stay in order.
func (x *topologyIndex[T]) set(required labels.Set, object T, present bool, compare func(a, b T) int) {
	keys := slices.Sorted(maps.Keys(required))
	if i, known := slices.BinarySearchFunc(x.keySets, keys, slices.Compare); !known {
		x.keySets = slices.Insert(x.keySets, i, keys)
	}
	if x.byLabels == nil {
		x.byLabels = map[string][]T{}
	}
	id := labelsID(keys, required)
	list := x.byLabels[id]
	i, found := slices.BinarySearchFunc(list, object, compare)
	switch {
	case present:
		x.byLabels[id] = slices.Insert(list, i, object)
	case found && len(list) == 1:
		delete(x.byLabels, id)
	case found:
		x.byLabels[id] = slices.Delete(list, i, i+1)
	}
}

// near returns the objects whose required labels are among these.
func (x *topologyIndex[T]) near(has labels.Set) (objects []T) {
	for _, keys := range x.keySets {
		objects = append(objects, x.byLabels[labelsID(keys, has)]...)
	}
	return objects
}

func labelsID(keys []string, values map[string]string) string {
	var id strings.Builder
	for _, key := range keys {
		id.WriteString(key + "=" + values[key] + ",")
	}
	return id.String()
}
