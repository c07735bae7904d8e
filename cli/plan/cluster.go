package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/cli/plan/workload"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/dump"
	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
)

// Cluster is the objects of some files.
type Cluster struct {
	// byKind is keyed by the kind's name, which for a custom workload ends in its API group.
	byKind         map[string]map[types.NamespacedName]*entry
	header         *dump.Header
	skipped        map[string]int
	groupResources []GroupResource
	// podLists counts those of the kind PodList.
	podLists int
	// trimPod lets replicas share memory, as in the informers.
	trimPod func(*corev1.Pod)

	mu    sync.Mutex
	notes []string
}

type entry struct {
	metav1.TypeMeta
	Value metav1.Object
	place place
	// written means that the object is a manifest, and has not come from a cluster.
	written bool
	// replaced is the cluster's version of the same object, or nil.
	replaced metav1.Object
}

func keyOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// add takes in one object of the input. Of two versions of an object, a manifest wins over a dump, and otherwise the later one.
func (c *Cluster) add(raw rawObject, object metav1.Object) error {
	switch o := object.(type) {
	case nil:
		c.skipped[raw.Kind+" ("+raw.APIVersion+")"]++
		return nil
	case *dump.Header:
		if c.header != nil {
			return errors.New("this is a second snapshot; give only one")
		}
		c.header = o
		return nil
	case *corev1.Pod:
		if o.UID != "" {
			c.trimPod(o)
		}
	case *workload.Object:
		raw.Kind = o.GroupKind().String()
	}
	if object.GetName() == "" {
		if object.GetGenerateName() == "" {
			return fmt.Errorf("the %s has no metadata.name", raw.Kind)
		}
		object.SetName(c.freeName(raw.Kind, object.GetNamespace(), object.GetGenerateName()))
	}
	c.merge(&entry{TypeMeta: raw.TypeMeta, Value: object, place: raw.place, written: object.GetUID() == ""})
	return nil
}

func (c *Cluster) merge(next *entry) {
	if earlier := c.byKind[next.Kind][keyOf(next.Value)]; earlier != nil {
		if earlier.written && !next.written {
			earlier, next = next, earlier
		}
		next.replaced = earlier.replaced
		if !earlier.written {
			next.replaced = earlier.Value
		}
		if next.Kind == "Pod" && next.written && !earlier.written {
			next = earlier // a pod cannot be changed
		} else if next.written && next.replaced != nil {
			// Owner references, and the labels of a NodePool's nodes, go by the UID.
			next.Value.SetUID(next.replaced.GetUID())
			keepStatus(next.Value, next.replaced)
		}
	}
	c.put(next)
}

// keepStatus does what applying a manifest does.
func keepStatus(next, earlier metav1.Object) {
	if status := reflect.ValueOf(next).Elem().FieldByName("Status"); status.IsValid() && status.IsZero() {
		status.Set(reflect.ValueOf(earlier).Elem().FieldByName("Status"))
	}
}

func (c *Cluster) put(e *entry) {
	if e.Value.GetUID() == "" {
		e.Value.SetUID(types.UID(strings.ToLower(e.Kind) + "-" + digest.Bytes([]byte(keyOf(e.Value).String()))))
	}
	if c.byKind[e.Kind] == nil {
		c.byKind[e.Kind] = map[types.NamespacedName]*entry{}
	}
	c.byKind[e.Kind][keyOf(e.Value)] = e
}

// create adds what a controller would.
func (c *Cluster) create(object metav1.Object) {
	setDefaults(object)
	c.put(&entry{TypeMeta: metav1.TypeMeta{Kind: reflect.TypeOf(object).Elem().Name()}, Value: object})
}

// freeName counts on from the number of objects, so that it seldom has to try twice.
func (c *Cluster) freeName(kind, namespace, prefix string) string {
	for i := len(c.byKind[kind]); ; i++ {
		if name := fmt.Sprint(prefix, i); c.find(kind, namespace, name) == nil {
			return name
		}
	}
}

// find returns nil for an object that the input lacks.
func (c *Cluster) find(kind, namespace, name string) metav1.Object {
	if e := c.byKind[kind][types.NamespacedName{Namespace: namespace, Name: name}]; e != nil {
		return e.Value
	}
	return nil
}

// entries are in order of namespace and name.
func (c *Cluster) entries(kind string) []*entry {
	return slices.SortedFunc(maps.Values(c.byKind[kind]), func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.Value.GetNamespace(), b.Value.GetNamespace()), cmp.Compare(a.Value.GetName(), b.Value.GetName()))
	})
}

func all[T any](c *Cluster, kind string) (objects []T) {
	for _, e := range c.entries(kind) {
		objects = append(objects, e.Value.(T))
	}
	return objects
}

// Flags returns those that a snapshot's autoscaler had.
func (c *Cluster) Flags() []string {
	if c.header == nil {
		return nil
	}
	return c.header.Flags
}

// now goes by the input rather than the clock, so that a file gives the same plan on any day.
func (c *Cluster) now() (latest time.Time) {
	// The loop lets brand-new pods gather for a while.
	const gathered = 5 * time.Second
	see := func(t time.Time) {
		if t.After(latest) {
			latest = t
		}
	}
	if c.header != nil {
		see(c.header.CreationTimestamp.Time)
	}
	for _, e := range c.byKind["Pod"] {
		see(e.Value.GetCreationTimestamp().Time)
	}
	for _, node := range all[*corev1.Node](c, "Node") {
		see(observed.Since(node))
		for _, condition := range node.Status.Conditions {
			see(condition.LastHeartbeatTime.Time)
		}
	}
	if latest.IsZero() {
		return time.Now()
	}
	return latest.Add(gathered)
}

// dateNodes gives a creation time to each node without one, since templates are learned from nodes by their age.
func (c *Cluster) dateNodes(now time.Time) {
	for _, e := range c.byKind["Node"] {
		if node := e.Value.(*corev1.Node); node.CreationTimestamp.IsZero() {
			node.CreationTimestamp.Time = observed.Since(node)
			if node.CreationTimestamp.IsZero() {
				node.CreationTimestamp.Time = now.AddDate(-1, 0, 0)
			}
		}
	}
}
