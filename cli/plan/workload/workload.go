// Package workload knows what pods the controllers of JobSets, Ray clusters and their like make of a manifest.
//
// Its types name each field of those kinds, so that a misspelt one is an error, but give a type only to those that bear on
// scheduling. They have no JSON tags, and must be decoded without regard to case.
package workload

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"

	"github.com/go-json-experiment/json/jsontext"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Object is a workload, or a runtime that one refers to.
type Object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              spec
	Status            unread
}

// spec points to one kind's spec.
type spec interface {
	expand(*expansion)
}

// unread is a field that has no bearing on scheduling.
type unread struct{}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (*unread) UnmarshalJSONFrom(decoder *jsontext.Decoder) error { return decoder.SkipValue() }

type kind struct {
	newSpec func() spec
	// ownerOf returns the name of the workload that a pod would belong to. It is nil for a runtime.
	ownerOf func(*corev1.Pod) string
}

const trainerGroup = "trainer.kubeflow.org"

// kinds holds for all versions of each, which agree in what is read.
var kinds = map[schema.GroupKind]kind{
	{Group: "batch", Kind: "CronJob"}:                            {newSpec[cronJobSpec], labelUpTo(batchv1.JobNameLabel, scheduledTime)},
	{Group: "jobset.x-k8s.io", Kind: "JobSet"}:                   {newSpec[jobSetSpec], label(jobSetName)},
	{Group: "leaderworkerset.x-k8s.io", Kind: "LeaderWorkerSet"}: {newSpec[leaderWorkerSetSpec], label(lwsName)},
	{Group: "ray.io", Kind: "RayCluster"}:                        {newSpec[rayClusterSpec], label(rayCluster)},
	{Group: "ray.io", Kind: "RayService"}:                        {newSpec[rayServiceSpec], labelUpTo(rayCluster, raySuffix)},
	{Group: "ray.io", Kind: "RayJob"}:                            {newSpec[rayJobSpec], rayJobOf},
	{Group: "ray.io", Kind: "RayCronJob"}:                        {newSpec[rayCronJobSpec], rayCronJobOf},
	{Group: "kubeflow.org", Kind: "PyTorchJob"}:                  kubeflowKind("PyTorchJob"),
	{Group: "kubeflow.org", Kind: "TFJob"}:                       kubeflowKind("TFJob"),
	{Group: "kubeflow.org", Kind: "JAXJob"}:                      kubeflowKind("JAXJob"),
	{Group: "kubeflow.org", Kind: "XGBoostJob"}:                  kubeflowKind("XGBoostJob"),
	{Group: "kubeflow.org", Kind: "PaddleJob"}:                   kubeflowKind("PaddleJob"),
	{Group: "kubeflow.org", Kind: "MPIJob"}:                      kubeflowKind("MPIJob"),
	{Group: trainerGroup, Kind: "TrainJob"}:                      {newSpec[trainJobSpec], label(jobSetName)},
	{Group: trainerGroup, Kind: "TrainingRuntime"}:               {newSpec[runtimeSpec], nil},
	{Group: trainerGroup, Kind: clusterRuntime}:                  {newSpec[runtimeSpec], nil},
	{Group: "batch.volcano.sh", Kind: "Job"}:                     {newSpec[volcanoJobSpec], label(volcanoJobName)},
	{Group: "batch.volcano.sh", Kind: "CronJob"}:                 {newSpec[volcanoCronJobSpec], labelUpTo(volcanoJobName, scheduledTime)},
}

func newSpec[T any, P interface {
	*T
	spec
}]() spec {
	return P(new(T))
}

func label(key string) func(*corev1.Pod) string {
	return func(pod *corev1.Pod) string { return pod.Labels[key] }
}

// labelUpTo is for a label that names an object in between, whose name is the workload's with a suffix.
func labelUpTo(key string, suffix *regexp.Regexp) func(*corev1.Pod) string {
	return func(pod *corev1.Pod) string { return before(suffix, pod.Labels[key]) }
}

// before returns "" for a name without the suffix.
func before(suffix *regexp.Regexp, name string) string {
	if match := suffix.FindStringIndex(name); match != nil {
		return name[:match[0]]
	}
	return ""
}

// New returns an object to decode into, or nil for a kind that is not known.
func New(meta metav1.TypeMeta) *Object {
	if k, known := kinds[meta.GroupVersionKind().GroupKind()]; known {
		return &Object{TypeMeta: meta, Spec: k.newSpec()}
	}
	return nil
}

// Complete checks a decoded object, and gives it its namespace.
func (o *Object) Complete() error {
	if o.Spec == nil {
		return errors.New("the " + o.Kind + " has no spec")
	}
	o.Namespace = cmp.Or(o.Namespace, metav1.NamespaceDefault)
	if o.Kind == clusterRuntime {
		o.Namespace = ""
	}
	return nil
}

// GroupKind returns the object's.
func (o *Object) GroupKind() schema.GroupKind { return o.GroupVersionKind().GroupKind() }

// MakesPods is false for a runtime, and for a kind that is not known.
func MakesPods(kind schema.GroupKind) bool { return kinds[kind].ownerOf != nil }

// OwnerOf returns the name of the workload of this kind that a pod would belong to, or "".
func OwnerOf(kind schema.GroupKind, pod *corev1.Pod) string { return kinds[kind].ownerOf(pod) }

func (o *Object) String() string { return fmt.Sprintf("%s %s/%s", o.Kind, o.Namespace, o.Name) }
