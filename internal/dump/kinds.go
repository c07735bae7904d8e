package dump

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	corev1defaults "k8s.io/kubernetes/pkg/apis/core/v1"
	resourcev1defaults "k8s.io/kubernetes/pkg/apis/resource/v1"
	kjson "sigs.k8s.io/json"
)

// kind is a built-in kind that bears on a decision.
type kind struct {
	schema.GroupVersionKind
	namespaced bool
}

// watched are the kinds that the loop reads, and a snapshot holds.
var watched = slices.Concat(
	kindsOf(corev1.SchemeGroupVersion, "Node Namespace PersistentVolume", "Pod PersistentVolumeClaim ReplicationController Service"),
	kindsOf(appsv1.SchemeGroupVersion, "", "DaemonSet ReplicaSet StatefulSet"),
	kindsOf(batchv1.SchemeGroupVersion, "", "Job"),
	kindsOf(policyv1.SchemeGroupVersion, "", "PodDisruptionBudget"),
	kindsOf(storagev1.SchemeGroupVersion, "StorageClass CSINode CSIDriver VolumeAttachment", "CSIStorageCapacity"),
	kindsOf(resourcev1.SchemeGroupVersion, "DeviceClass ResourceSlice DeviceTaintRule", "ResourceClaim"),
)

// known adds the autoscaler's ConfigMaps, and what new pods are made from.
var known = slices.Concat(watched,
	kindsOf(corev1.SchemeGroupVersion, "", "ConfigMap"),
	kindsOf(appsv1.SchemeGroupVersion, "", "Deployment"),
	kindsOf(resourcev1.SchemeGroupVersion, "", "ResourceClaimTemplate"),
	kindsOf(schedulingv1.SchemeGroupVersion, "PriorityClass", ""),
	kindsOf(nodev1.SchemeGroupVersion, "RuntimeClass", ""),
)

func kindsOf(version schema.GroupVersion, clusterWide, namespaced string) (kinds []kind) {
	for i, names := range []string{clusterWide, namespaced} {
		for name := range strings.FieldsSeq(names) {
			kinds = append(kinds, kind{version.WithKind(name), i == 1})
		}
	}
	return kinds
}

func (k kind) resource() schema.GroupVersionResource {
	plural, _ := meta.UnsafeGuessKindToResource(k.GroupVersionKind)
	return plural
}

// nodePool is CoreWeave's, whose provider reads the fields.
type nodePool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec,omitempty"`
	Status            json.RawMessage `json:"status,omitempty"`
}

var nodePoolKind = metav1.TypeMeta{APIVersion: "compute.coreweave.com/v1alpha1", Kind: "NodePool"}

var wellFormed = regexp.MustCompile(`^([a-z0-9.-]+/)?[a-z][a-z0-9-]* [A-Za-z][A-Za-z0-9-]*$`)

// decode is a manifest.Decoder. An object from a cluster may have fields of a newer Kubernetes. In one that was
// written by hand, and so has no UID, an unknown field is a typing error that would change the plan unnoticed.
func decode(typed metav1.TypeMeta, data []byte) (metav1.Object, error) {
	var object metav1.Object
	gvk := typed.GroupVersionKind()
	i := slices.IndexFunc(known, func(k kind) bool { return k.GroupVersionKind == gvk })
	switch {
	case i >= 0:
		empty, _ := scheme.Scheme.New(gvk) // it has all built-in kinds
		object = empty.(metav1.Object)
	case typed == nodePoolKind:
		object = &nodePool{TypeMeta: typed}
	case typed == headerKind:
		object = &header{}
	case gvk.GroupKind() == headerKind.GroupVersionKind().GroupKind():
		return nil, fmt.Errorf("the snapshot has version %s, and this release reads only %s", gvk.Version, headerKind.GroupVersionKind().Version)
	case !wellFormed.MatchString(typed.APIVersion+" "+typed.Kind) || slices.ContainsFunc(known, func(k kind) bool {
		return k.GroupVersion() == gvk.GroupVersion() && strings.EqualFold(k.Kind, gvk.Kind)
	}):
		return nil, fmt.Errorf("apiVersion %q or kind %q is misspelt", typed.APIVersion, typed.Kind)
	default:
		return nil, nil
	}
	unknown, err := kjson.UnmarshalStrict(data, object, kjson.DisallowUnknownFields)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("want %s, not %s", describeType(wrong.Type), wrong.Value)
	} else if err != nil {
		return nil, err
	} else if len(unknown) > 0 && object.GetUID() == "" && typed != headerKind {
		return nil, errors.New("there is no such field")
	}
	if i >= 0 {
		if !known[i].namespaced {
			object.SetNamespace("")
		} else if object.GetNamespace() == "" {
			object.SetNamespace(metav1.NamespaceDefault)
		}
		reduce(object)
		setDefaults(object)
	}
	return object, nil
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
		corev1defaults.SetObjectDefaults_Pod(o)
	case *corev1.Node:
		corev1defaults.SetObjectDefaults_Node(o)
	case *resourcev1.ResourceClaim:
		resourcev1defaults.SetObjectDefaults_ResourceClaim(o)
	case *storagev1.StorageClass:
		o.VolumeBindingMode = cmp.Or(o.VolumeBindingMode, new(storagev1.VolumeBindingImmediate))
	}
}
