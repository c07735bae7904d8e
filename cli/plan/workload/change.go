package workload

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
)

var (
	// ErrNegative is for a count of replicas, or a factor of it.
	ErrNegative   = errors.New("its number of pods is negative")
	errNoTemplate = errors.New("it has no pod template")
)

// Budget bounds the new pods of all manifests, and their specs as protobuf.
type Budget struct{ pods, bytes int }

// Spend must precede the making of the pods.
func (b *Budget) Spend(pods int, template *corev1.PodTemplateSpec) error {
	const maxPods, maxBytes = 200_000, 256 << 20
	b.pods += pods
	b.bytes += pods * template.Spec.Size()
	if b.pods > maxPods || b.bytes > maxBytes {
		return fmt.Errorf("the manifests ask for more than the limit of %d new pods, or %d MiB of them", maxPods, maxBytes>>20)
	}
	return nil
}

// Change is what a workload's controller would do.
type Change struct {
	Add    []*PodSet
	Delete []*corev1.Pod
	// PodGroup is that of the new pods, or nil.
	PodGroup *unstructured.Unstructured
	// Notes say what was assumed.
	Notes []string
}

// Finder returns nil for an object that the input lacks.
type Finder func(kind schema.GroupKind, namespace, name string) *Object

// expansion collects what one workload asks for. It keeps its first error, and takes no pods after it.
type expansion struct {
	*Object
	running []*corev1.Pod
	find    Finder
	budget  *Budget

	change Change
	gang   gang
	err    error
}

// Change keeps those of the workload's running pods that are as it wants them, the first ones first, and adds the rest.
func (o *Object) Change(running []*corev1.Pod, find Finder, budget *Budget) (Change, error) {
	e := &expansion{Object: o, running: running, find: find, budget: budget}
	o.Spec.expand(e)
	e.checkGang()
	if e.err != nil {
		return Change{}, e.err
	}
	e.change.Delete = slices.Clone(running)
	for _, set := range e.change.Add {
		e.change.Delete = set.keep(e.change.Delete)
	}
	e.formGang()
	return e.change, nil
}

func (e *expansion) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

func (e *expansion) note(predicate string) {
	e.change.Notes = append(e.change.Notes, e.String()+" "+predicate+".")
}

func (e *expansion) resume(suspended bool) {
	if suspended {
		e.note("is suspended, and is planned as if it had been resumed")
	}
}

// count reads a number of replicas, or a factor of it.
func (e *expansion) count(n *int32, fallback int) int {
	count := int(ptr.Deref(n, int32(fallback)))
	if count < 0 {
		e.fail(ErrNegative)
	}
	return count
}

func (e *expansion) add(set *PodSet) {
	switch {
	case e.err != nil:
	case set.Count < 0:
		e.err = ErrNegative
	case len(set.Template.Spec.Containers) == 0:
		e.err = fmt.Errorf("the template of the pods %s* has no containers", set.Prefix)
	default:
		// An empty set counts too, since a manifest can ask for billions.
		e.err = e.budget.Spend(max(set.Count, 1), set.Template)
		e.change.Add = append(e.change.Add, set)
	}
}
