package context

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
)

// TemplateNodeInfo is what a group's next node will look like. It is immutable, and so is all that it points to.
type TemplateNodeInfo struct {
	simulator.NodeTemplate
	// Version changes when the NodeTemplate does.
	Version string
	// Expected is the part of the template that a new node must show before it counts as started.
	Expected Expectation
	// GPUs is the number of physical GPUs. For a group of several instance types it is the largest.
	GPUs int
	// Price has no part in Version.
	Price Price
	// NoRepair means that the operator leaves the group's broken nodes to the cloud.
	NoRepair bool
	// GPUsSeen means that a node of the group has shown GPUs. DevicesGuessed means that some were in use and hidden on every node.
	GPUsSeen, DevicesGuessed bool
	// VaryingLabels and ProvenLabels are sorted keys; see LabelVaries and LabelIsProven.
	VaryingLabels, ProvenLabels []string

	// Declared is the template without anything learned or borrowed. It is nil if nothing was, or nothing is declared.
	Declared *simulator.NodeTemplate
	Origin   Origin
	// NewestSourceNode is when the newest node that this template was learned from became Ready.
	NewestSourceNode time.Time
	// EmptySince is when the last node to learn from went away. It is zero while there is one.
	EmptySince time.Time
}

// LabelVaries reports whether the group's nodes differ in this label, so that its value on a new node is unknown.
// Each simulated node then has a value of its own, except that a zone label keeps its most common one.
func (t *TemplateNodeInfo) LabelVaries(key string) bool { return slices.Contains(t.VaryingLabels, key) }

// LabelIsProven reports whether the template's value is declared or overridden, or was seen on two or more settled nodes.
func (t *TemplateNodeInfo) LabelIsProven(key string) bool {
	return slices.Contains(t.ProvenLabels, key)
}

// IsRackLabel reports whether the key says where in a data centre a node is, which the cloud chooses anew for each.
func IsRackLabel(key string) bool {
	for word := range strings.FieldsFuncSeq(key, func(r rune) bool { return r == '-' || r == '.' || r == '/' || r == '_' }) {
		switch word {
		case "rack", "clique", "block", "subblock", "leafgroup", "nvlink", "ultraserver", "switch", "spine", "superpod":
			return true
		}
	}
	return strings.Contains(key, "network-node-layer")
}

// Origin says which layers a template was made from.
type Origin struct {
	Provider, Learned, Override bool
}

// Expectation is what a node must have to count as initialized, besides being Ready and uncordoned.
type Expectation struct {
	// Version changes when any other field does.
	Version    string
	Devices    devices.Inventory
	Resources  corev1.ResourceList
	CSIDrivers []storagev1.CSINodeDriver
	// LabelKeys, and LateResources such as huge pages, are waited for only while a pod or a DaemonSet needs them.
	LabelKeys     []string
	LateResources []corev1.ResourceName
	// OverriddenLabelKeys are those of LabelKeys that the override alone gives. Running nodes will not get them.
	OverriddenLabelKeys []string
	// ShedTaints are the keys of declared taints that a node loses once it is set up.
	ShedTaints []string
	// HarmlessTaints are keys that hold no node back although the template lacks them.
	HarmlessTaints []string
}
