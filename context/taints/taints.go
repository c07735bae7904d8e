// Package taints knows the autoscaler's own taints and sorts all others by what they say about a node.
package taints

import (
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// The keys of the autoscaler's own taints.
const (
	Deletion = cloudprovider.DeletionTaint
	Soft     = "DeletionCandidateOfClusterAutoscaler"
	// Replacing keeps new pods off a node that is being moved from or repaired.
	Replacing = "cluster-autoscaler.kubernetes.io/replacing"
)

// Prefixes that class a taint without any flag.
const (
	IgnorePrefix  = "ignore-taint.cluster-autoscaler.kubernetes.io/"
	startupPrefix = "startup-taint.cluster-autoscaler.kubernetes.io/"
	statusPrefix  = "status-taint.cluster-autoscaler.kubernetes.io/"
)

var conditionKeys = []string{
	corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable,
	corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodeNetworkUnavailable, corev1.TaintNodePIDPressure,
	"node.cloudprovider.kubernetes.io/uninitialized", "node.cloudprovider.kubernetes.io/shutdown",
	"NodeWithImpairedVolumes",
}

// healthPrefixes start the taints of agents that keep pods off a node while it is being set up, or is unwell.
var healthPrefixes = []string{
	"node.cilium.io/agent-not-ready", "ebs.csi.aws.com/agent-not-ready", "efs.csi.aws.com/agent-not-ready",
	"disk.csi.azure.com/agent-not-ready", "node.cluster.x-k8s.io/uninitialized", "readiness.k8s.io/",
	"nvidia.com/gpu-driver-upgrade", "amd-gpu-driver-upgrade", "amd-gpu-unhealthy",
}

// terminationPrefixes start the taints of termination handlers, and of tools that reboot or remove a node.
var terminationPrefixes = []string{
	"aws-node-termination-handler/", "cloud.google.com/impending-node-termination", "karpenter.sh/disrupt",
	"remediator.kubernetes.azure.com/", "weave.works/kured", "medik8s.io/", corev1.TaintNodeOutOfService,
}

// IsTermination reports whether the taint says that its node is about to stop.
func IsTermination(taint corev1.Taint) bool {
	return slices.ContainsFunc(terminationPrefixes, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
}

// Class is what a taint says about its node. Only an Ordinary taint can belong to a group.
type Class int

// The classes of taint.
const (
	Ordinary Class = iota
	Own
	Condition
	Startup
	Status
)

// Classify sorts a taint by its key.
func Classify(key string, operator config.Taints) Class {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(key, prefix) }
	switch {
	case key == Deletion || key == Soft || key == Replacing || slices.Contains(steeringKeys, key):
		return Own
	case slices.Contains(operator.Startup, key), hasPrefix(startupPrefix), hasPrefix(IgnorePrefix),
		slices.ContainsFunc(operator.StartupPrefixes, hasPrefix):
		return Startup
	case slices.Contains(operator.Status, key), hasPrefix(statusPrefix):
		return Status
	case slices.Contains(conditionKeys, key), slices.ContainsFunc(healthPrefixes, hasPrefix),
		slices.ContainsFunc(terminationPrefixes, hasPrefix):
		return Condition
	}
	return Ordinary
}

// Has reports whether the node carries a taint with this key.
func Has(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// Contains reports whether the list holds this taint, whenever it was added.
func Contains(list []corev1.Taint, taint corev1.Taint) bool {
	return slices.ContainsFunc(list, func(t corev1.Taint) bool { return t.MatchTaint(&taint) && t.Value == taint.Value })
}

// New returns one of the autoscaler's own taints, stamped with the time.
func New(key string, now time.Time) corev1.Taint {
	effect := corev1.TaintEffectNoSchedule
	if key == Soft {
		effect = corev1.TaintEffectPreferNoSchedule
	}
	return corev1.Taint{Key: key, Value: strconv.FormatInt(now.Unix(), 10), Effect: effect}
}

// Time returns the stamp of one of the autoscaler's own taints.
func Time(node *corev1.Node, key string) (time.Time, bool) {
	for _, taint := range node.Spec.Taints {
		if taint.Key == key {
			seconds, err := strconv.ParseInt(taint.Value, 10, 64)
			return time.Unix(seconds, 0), err == nil
		}
	}
	return time.Time{}, false
}
