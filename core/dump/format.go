// Package dump is the stored format of a snapshot, as GET /api/v1/snapshot serves it and plan reads it, and its writer.
// It does not import the loop.
package dump

import (
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

// A snapshot is a List whose first item is a header. The types below are version 1 of that stored format: a released
// field keeps its name and meaning for good, and any other change takes a new version.

// HeaderKind is the type of a Header.
var HeaderKind = metav1.TypeMeta{APIVersion: "cluster-autoscaler.kubernetes.io/v1", Kind: "Snapshot"}

// Header holds all of a snapshot that is no Kubernetes object.
type Header struct {
	metav1.TypeMeta `json:",inline"`
	// ObjectMeta's creation time is the snapshot's.
	metav1.ObjectMeta `json:"metadata"`
	// Flags are those of the autoscaler's that bear on decisions.
	Flags []string `json:"flags,omitempty"`
	Cloud
}

// Cloud is what a provider said at one moment.
type Cloud struct {
	GPULabel      string   `json:"gpuLabel,omitempty"`
	IgnoredLabels []string `json:"balancingIgnoredLabels,omitempty"`
	Groups        []*Group `json:"groups"`
	// Leaving names the nodes whose machines are gone or on their way out.
	Leaving []string `json:"leaving,omitempty"`
}

// Group is a node group.
type Group struct {
	ID        string        `json:"id"`
	Name      string        `json:"name"`
	Min       int           `json:"min"`
	Max       int           `json:"max"`
	Target    int           `json:"target"`
	Nodes     []string      `json:"nodes,omitempty"`
	Instances []Instance    `json:"instances,omitempty"`
	Template  *Template     `json:"template,omitempty"`
	Options   *GroupOptions `json:"options,omitempty"`
	// Error says why the group could not be read.
	Error string `json:"error,omitempty"`
}

// Instance is a cloudprovider.Instance.
type Instance struct {
	ID          string   `json:"id"`
	Creating    bool     `json:"creating,omitempty"`
	Deleting    bool     `json:"deleting,omitempty"`
	Placeholder bool     `json:"placeholder,omitempty"`
	Failure     *Failure `json:"failure,omitempty"`
}

// Failure is a cloudprovider.Failure.
type Failure struct {
	Class   cloudprovider.FailureClass `json:"class"`
	Code    string                     `json:"code"`
	Message string                     `json:"message"`
}

// Template is a cloudprovider.Template.
type Template struct {
	Node           *corev1.Node                `json:"node"`
	Slices         []*resourcev1.ResourceSlice `json:"slices,omitempty"`
	StaticPods     []*corev1.Pod               `json:"staticPods,omitempty"`
	CSIDrivers     []storagev1.CSINodeDriver   `json:"csiDrivers,omitempty"`
	Borrowed       Borrowed                    `json:"borrowed,omitzero"`
	PassingTaints  []string                    `json:"passingTaints,omitempty"`
	HarmlessTaints []string                    `json:"harmlessTaints,omitempty"`
	HourlyPrice    float64                     `json:"hourlyPrice,omitempty"`
}

// Borrowed is a cloudprovider.Borrowed.
type Borrowed struct {
	Labels      map[string]string   `json:"labels,omitempty"`
	Capacity    corev1.ResourceList `json:"capacity,omitempty"`
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
}

// GroupOptions are those that one plan depends on. They are stored only where they differ from the flags'.
type GroupOptions struct {
	UtilizationThreshold    float64         `json:"utilizationThreshold"`
	GPUUtilizationThreshold float64         `json:"gpuUtilizationThreshold"`
	IgnoreDaemonSets        bool            `json:"ignoreDaemonSets,omitempty"`
	StartupTime             metav1.Duration `json:"startupTime"`
	ZeroOrMax               bool            `json:"zeroOrMax,omitempty"`
}
