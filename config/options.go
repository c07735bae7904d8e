// Package config holds the autoscaler's options as plain values. It imports no other layer.
package config

import (
	"fmt"
	"time"
)

// Options is everything that an operator can set about the autoscaler's decisions.
type Options struct {
	// DryRun makes every plan and carries none out.
	DryRun bool
	// Namespace holds the autoscaler's ConfigMaps.
	Namespace string
	// Lease names the lease in Namespace, which tells this autoscaler from any other in the cluster.
	Lease string
	// DynamicResourceAllocation is false where DRA is turned off or may not be read.
	DynamicResourceAllocation bool
	// GPUDrivers are DRA drivers whose devices are GPUs, besides those whose name starts with "gpu.".
	GPUDrivers []string

	// SchedulerConfigFile names a KubeSchedulerConfiguration with one profile, or is empty.
	SchedulerConfigFile string

	Pods      Pods
	Taints    Taints
	Health    Health
	Templates Templates
	Limits    Limits
	ScaleUp   ScaleUp
	ScaleDown ScaleDown
	Drain     Drain
	Removal   Removal
	Moves     Moves
	Repair    Repair
	Status    Status
	Requests  Requests
	Buffers   Buffers
	// Quotas enforces CapacityQuotas.
	Quotas bool
	// GroupDefaults apply to every node group.
	GroupDefaults Group
}

// Identity names this autoscaler in what it leaves on nodes.
func (o *Options) Identity() string { return o.Namespace + "/" + o.Lease }

// Pods decides which pods count as pending.
type Pods struct {
	// ExpendableBelow is the priority under which a pod neither causes growth nor keeps a node.
	ExpendableBelow    int
	NewPodDelay        time.Duration
	NewGPUPodDelay     time.Duration
	BypassedSchedulers []string
	AllowedSchedulers  []string
	// Anticipate makes replicas that controllers have yet to create count, until AnticipateUpTo pods are pending.
	Anticipate     bool
	AnticipateUpTo int
}

// Taints names the operator's own start-up and status taints.
type Taints struct {
	Startup, StartupPrefixes, Status []string
}

// Health decides when the cluster or a group stops being scaled.
type Health struct {
	// ScaleUpFromZero keeps the loop working while no node is ready.
	ScaleUpFromZero      bool
	ToleratedUnready     int
	MaxUnreadyPercentage float64
	Backoff              Backoff
	// ForceDeleteUnregistered and ForceDeleteFailed let such instances go even below the group's minimum.
	ForceDeleteUnregistered, ForceDeleteFailed bool
}

// Backoff is a wait that doubles from Initial to Max, and starts over after Reset without a failure.
type Backoff struct {
	Initial, Max, Reset time.Duration
}

// Templates says where templates are kept and for how long.
type Templates struct {
	ConfigMap         string
	OverrideConfigMap string
	// Expiry is how long a learned template outlives the last node of its group.
	Expiry time.Duration
}

// Limits bound the whole cluster.
type Limits struct {
	// MaxNodes of 0 means no limit.
	MaxNodes    int
	Cores       Range
	MemoryBytes Range
	// GPUs is keyed by the value of the provider's GPU label.
	GPUs map[string]Range
}

// Range is an inclusive pair of bounds.
type Range struct {
	Min, Max int64
}

// ScaleUp tunes the plan for pending pods.
type ScaleUp struct {
	Expanders []string
	// AllGroupsAtOnce lets one loop grow every group that is needed, rather than one.
	AllGroupsAtOnce bool
	// PlanBudget is the time after which a plan takes no further group.
	PlanBudget time.Duration
	// MaxNodesPerEstimate and EstimateBudget cap one group's estimate; 0 lifts the cap.
	MaxNodesPerEstimate int
	EstimateBudget      time.Duration
	// RoundBudget is the time after which no further group is estimated.
	RoundBudget time.Duration
	// GRPCTarget and GRPCCertFile reach the grpc expander.
	GRPCTarget, GRPCCertFile string
	Balancing                Balancing
	EnforceMinSize           bool
	// GangHoldTime, if set, is how long a gang keeps the nodes that have come while its group cannot deliver the rest.
	GangHoldTime time.Duration
	// Parallel sends one plan's orders at the same time.
	Parallel bool
	// JudgeSkippedGroups tries pods on groups that may not grow, for the sake of events.
	JudgeSkippedGroups bool
}

// Balancing decides which groups are alike, and so share an order.
type Balancing struct {
	Enabled bool
	// Labels, if any, replace the comparison of templates.
	Labels, IgnoredLabels                    []string
	MemoryRatio, AllocatableRatio, FreeRatio float64
}

// ScaleDown tunes the choice of nodes to remove.
type ScaleDown struct {
	Enabled                                            bool
	UnreadyEnabled                                     bool
	IgnoreMirrorPods                                   bool
	DelayAfterAdd, DelayAfterDelete, DelayAfterFailure time.Duration
	SimulationTimeout                                  time.Duration
	RecheckTimeout                                     time.Duration
	MaxParallelism, MaxDrainParallelism                int
	// SoftTaintLimit and SoftTaintBudget cap one loop's soft-taint updates; a limit of 0 turns soft taints off.
	SoftTaintLimit  int
	SoftTaintBudget time.Duration
	// SoftTaintTTL is the age up to which a soft taint resumes its node's timer at start-up.
	SoftTaintTTL time.Duration
	// DelaysPerGroup keeps the three delays for each group apart.
	DelaysPerGroup bool
	// GrowthHoldsAllGroups makes DelayAfterAdd also keep the empty nodes of groups that have not grown.
	GrowthHoldsAllGroups bool
	// Steer draws new pods to the GPU nodes that long jobs keep, with soft taints.
	Steer bool
}

// Drain decides which pods keep their node.
type Drain struct {
	KeepSystemPods           bool
	SystemPodTimeout         time.Duration
	KeepLocalStorage         bool
	KeepCustomControllerPods bool
	// KeepRunningWork protects GPU Jobs, gangs, and what is marked for other autoscalers.
	KeepRunningWork bool
	MinReplicas     int
}

// Removal tunes how a chosen node is emptied and deleted.
type Removal struct {
	Cordon                                          bool
	DelayAfterTaint                                 time.Duration
	MaxGraceSeconds                                 int
	MaxEvictionTime                                 time.Duration
	EvictDaemonsFromEmpty, EvictDaemonsFromOccupied bool
	// DelayAnnotationTimeout is the longest wait for delay-deletion annotations to leave a node.
	DelayAnnotationTimeout time.Duration
	// MeasureDelayAfterTaint replaces DelayAfterTaint by twice the slowest taint of the past hour.
	MeasureDelayAfterTaint bool
	// Bands, in rising order of priority, replace MaxGraceSeconds.
	Bands []Band
	// BatchInterval is how long a drained node waits for others of its group.
	BatchInterval time.Duration
}

// Band holds the pods from one priority up to the next band's, which are evicted together.
type Band struct {
	Priority        int32
	MaxGraceSeconds int
}

// Requests tunes the answers to ProvisioningRequests.
type Requests struct {
	Enabled bool
	// WaitForNodes keeps an atomic request from being Provisioned until its nodes are ready with their devices.
	WaitForNodes               bool
	InitialBackoff, MaxBackoff time.Duration
	// Batch lets one loop answer up to BatchSize check-capacity requests, within BatchTimebox.
	Batch        bool
	BatchSize    int
	BatchTimebox time.Duration
	// Instance, if set, limits the process to the check-capacity requests that are addressed to it.
	Instance string
}

// Buffers turns on the two halves of CapacityBuffers.
type Buffers struct {
	Controller, Injection bool
	// Admit passes a buffer's template through a dry-run pod creation.
	Admit bool
}

// Status controls what the autoscaler reports.
type Status struct {
	WriteConfigMap  bool
	ConfigMap       string
	PerGroupMetrics bool
	// RemovalLatency and SkippedTime feed the metrics of those names.
	RemovalLatency, SkippedTime bool
}

// Group holds the options that are read per node group.
type Group struct {
	UtilizationThreshold, GPUUtilizationThreshold float64
	IgnoreDaemonSets                              bool
	UnneededTime, UnreadyTime                     time.Duration
	ProvisionTime, StartupTime                    time.Duration
	// ZeroOrMax makes the group atomic: it is at 0 or at its maximum, and never between.
	ZeroOrMax bool
	// KeepPartial lets an atomic group keep the instances that arrived when others fail.
	KeepPartial bool
}

// CheckThreshold refuses a utilization threshold that would make every node a candidate, such as 50 for 50%.
func CheckThreshold(share float64) error {
	if share <= 1 {
		return nil
	}
	return fmt.Errorf("a utilization threshold is %v, and may be at most 1; write half as 0.5", share)
}
