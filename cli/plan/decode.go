package plan

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	drav1beta1 "k8s.io/dynamic-resource-allocation/api/v1beta1"
	drav1beta2 "k8s.io/dynamic-resource-allocation/api/v1beta2"
	corev1defaults "k8s.io/kubernetes/pkg/apis/core/v1"
	resourcev1defaults "k8s.io/kubernetes/pkg/apis/resource/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cli/plan/workload"
	"k8s.io/autoscaler/cluster-autoscaler/core/dump"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
	"k8s.io/autoscaler/cluster-autoscaler/internal/quantity"
)

var wellFormed = regexp.MustCompile(`^([a-z0-9.-]+/)?[a-z][a-z0-9-]* [A-Za-z][A-Za-z0-9-]*$`)

// decode returns nil for a kind that a plan does not read.
func (c *Cluster) decode(raw rawObject) (metav1.Object, error) {
	gvk := raw.GroupVersionKind()
	builtIn := slices.IndexFunc(dump.Known, func(k dump.Kind) bool { return k.GroupKind() == gvk.GroupKind() })
	if builtIn >= 0 && (dump.Known[builtIn].Version == gvk.Version || betaDRA().Recognizes(gvk)) {
		return decodeBuiltIn(raw, dump.Known[builtIn])
	}
	if object := workload.New(raw.TypeMeta); object != nil {
		if err := unmarshalObject(raw, object, json.MatchCaseInsensitiveNames(true)); err != nil {
			return nil, err
		}
		return object, object.Complete()
	}
	if i := slices.IndexFunc(dump.Custom, func(k apis.Kind) bool { return k.Group == gvk.Group && k.Name == gvk.Kind }); i >= 0 {
		return decodeCustom(raw, dump.Custom[i])
	}
	differsInCase := func(k dump.Kind) bool {
		return k.GroupVersion() == gvk.GroupVersion() && strings.EqualFold(k.Kind, gvk.Kind)
	}
	switch header := dump.HeaderKind.GroupVersionKind(); {
	case slices.ContainsFunc(c.groupResources, func(r GroupResource) bool { return r.TypeMeta == raw.TypeMeta }):
		object := &groupObject{TypeMeta: raw.TypeMeta}
		return object, unmarshalObject(raw, object)
	case gvk == header:
		object := &dump.Header{}
		return object, unmarshal(raw, object, json.WithUnmarshalers(quantity.Bounded))
	case gvk.GroupKind() == header.GroupKind():
		return nil, fmt.Errorf("the snapshot has version %s, and this release reads only %s", gvk.Version, header.Version)
	case !wellFormed.MatchString(raw.APIVersion+" "+raw.Kind) || slices.ContainsFunc(dump.Known, differsInCase):
		return nil, fmt.Errorf("apiVersion %q or kind %q is misspelt", raw.APIVersion, raw.Kind)
	case metadataOf(raw).UID != "":
		return nil, nil
	case builtIn >= 0:
		return nil, fmt.Errorf("plan reads no %s of %s; write it as %s", raw.Kind, raw.APIVersion, dump.Known[builtIn].GroupVersion())
	}
	return nil, refuseUnknownWorkload(raw)
}

// betaDRA converts from the versions that Kubernetes served before 1.34, and many manifests still have.
var betaDRA = sync.OnceValue(func() *runtime.Scheme {
	versions := runtime.NewScheme()
	utilruntime.Must(errors.Join(drav1beta1.AddToScheme(versions), drav1beta2.AddToScheme(versions)))
	return versions
})

func decodeBuiltIn(raw rawObject, kind dump.Kind) (metav1.Object, error) {
	empty, _ := scheme.Scheme.New(raw.GroupVersionKind()) // it has all built-in kinds
	object := empty.(metav1.Object)
	if err := unmarshalObject(raw, object); err != nil {
		return nil, err
	}
	if raw.GroupVersionKind() != kind.GroupVersionKind {
		current, _ := scheme.Scheme.New(kind.GroupVersionKind)
		if err := betaDRA().Convert(object, current, nil); err != nil {
			return nil, err
		}
		object = current.(metav1.Object)
	}
	if !kind.Namespaced {
		object.SetNamespace("")
	} else if object.GetNamespace() == "" {
		object.SetNamespace(metav1.NamespaceDefault)
	}
	dump.Reduce(object)
	setDefaults(object)
	return object, nil
}

// unmarshalObject allows unknown fields in an object from a cluster, whose Kubernetes may be newer. In one that was
// written by hand, and so has no UID, such a field is a typing error that would change the plan unnoticed.
func unmarshalObject(raw rawObject, object metav1.Object, more ...json.Options) error {
	options := skipUnread
	if len(raw.data) > 2*maxEntries {
		options = allLimits // these cost a quarter more time, and a smaller object is within them
	}
	if err := unmarshal(raw, object, append(more, options)...); err != nil || object.GetUID() != "" {
		return err
	}
	return unmarshal(raw, object, append(more, allLimits, json.RejectUnknownMembers(true))...)
}

func skip[T any]() *json.Unmarshalers {
	return json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, _ *T) error { return decoder.SkipValue() })
}

var (
	allLimits = json.WithUnmarshalers(json.JoinUnmarshalers(boundedLists, quantity.Bounded))
	// skipUnread passes over the bulkiest of the parts that dump.Reduce drops.
	skipUnread = json.WithUnmarshalers(json.JoinUnmarshalers(quantity.Bounded, directTimes,
		skip[[]metav1.ManagedFieldsEntry](), skip[[]corev1.EnvVar](), skip[corev1.Probe](), skip[corev1.ProjectedVolumeSource](),
		skip[corev1.ContainerState](), skip[[]corev1.ContainerImage]()))

	// directTimes saves the second JSON decoder that metav1.Time starts for each value.
	directTimes = json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, t *metav1.Time) error {
		err := json.UnmarshalDecode(decoder, &t.Time)
		t.Time = t.Local()
		return err
	})

	// boundedLists sees each value before the usual decoding does. Three bytes of JSON make a container of 400.
	boundedLists = json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, _ any) error {
		if kind, length := decoder.StackIndex(decoder.StackDepth()); kind == '[' && length >= maxEntries {
			return errTooManyEntries
		}
		return errors.ErrUnsupported
	})
)

// unmarshal's error names the object and the field.
func unmarshal(raw rawObject, object metav1.Object, options ...json.Options) error {
	err := json.Unmarshal(raw.data, object, append(options, lenientSyntax)...)
	fault, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	cause := fault.Err
	if errors.Is(cause, json.ErrUnknownName) {
		cause = errors.New("there is no such field")
	} else if cause == nil || errors.Is(cause, strconv.ErrSyntax) {
		cause = fmt.Errorf("want %s", describeType(fault.GoType))
	}
	field := strings.Join(slices.Collect(fault.JSONPointer.Tokens()), ".")
	return fmt.Errorf("%s %.253q, field %.253q: %w", raw.Kind, metadataOf(raw).Name, field, cause)
}

// metadataOf is for an object that is not decoded, or not to its end.
func metadataOf(raw rawObject) struct{ Name, UID string } {
	var object struct{ Metadata struct{ Name, UID string } }
	_ = json.Unmarshal(raw.data, &object, lenientSyntax, json.MatchCaseInsensitiveNames(true)) // what is not there stays empty
	return object.Metadata
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string, in quotes"
	case reflect.Struct, reflect.Map:
		return "a map"
	case reflect.Slice:
		return "a list"
	case reflect.Bool:
		return "true or false"
	}
	return "a whole number"
}

// setDefaults does what the API server would, where the simulation depends on it.
func setDefaults(object metav1.Object) {
	switch o := object.(type) {
	case *corev1.Pod:
		for i := range o.Spec.Containers {
			o.Spec.Containers[i].ImagePullPolicy = corev1.PullIfNotPresent // its default is slow to work out, and unread
		}
		corev1defaults.SetObjectDefaults_Pod(o)
	case *corev1.Node:
		corev1defaults.SetObjectDefaults_Node(o)
	case *resourcev1.ResourceClaim:
		resourcev1defaults.SetObjectDefaults_ResourceClaim(o)
	case *resourcev1.ResourceClaimTemplate:
		resourcev1defaults.SetObjectDefaults_ResourceClaimTemplate(o)
	case *storagev1.StorageClass:
		o.VolumeBindingMode = cmp.Or(o.VolumeBindingMode, new(storagev1.VolumeBindingImmediate))
	}
}
