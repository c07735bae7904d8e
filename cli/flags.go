package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cliflag "k8s.io/component-base/cli/flag"
	componentconfig "k8s.io/component-base/config"
	componentoptions "k8s.io/component-base/config/options"
	logsapi "k8s.io/component-base/logs/api/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// settings are the flags, parsed and validated.
type settings struct {
	options config.Options

	provider string
	// cloud is completed once there are clients.
	cloud cloudprovider.Options
	// provisionTimeChosen overrules the provider's own default.
	provisionTimeChosen bool

	scanInterval    time.Duration
	frequentLoops   bool
	address         string
	duplicateEvents bool
	health          healthLimits
	client          clientSettings
	election        componentconfig.LeaderElectionConfiguration
	logging         *logsapi.LoggingConfiguration

	statusAddress       string
	statusAddressChosen bool
	// constructors has one for each value of --cloud-provider.
	constructors map[string]cloudprovider.Constructor
	// savedFlags go into snapshots.
	savedFlags []string

	profiling, snapshots, printVersion bool
	logFile                            string
	// notes are logged once logging is set up.
	notes []string
}

func parseFlags(args []string, help io.Writer) (*settings, error) {
	s, flags := newFlags()
	describe(flags, help, commandHelp)
	if err := flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		if text := "--" + flag.Name + "=" + value; isSaved(text) {
			s.savedFlags = append(s.savedFlags, text)
		}
		return flags.Set(flag.Name, value)
	}); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; the commands are explain, plan and snapshot, "+
			"and a boolean flag takes its value as --name=false", flags.Arg(0))
	}
	if s.printVersion {
		return s, nil
	}
	if s.constructors[s.provider] == nil {
		return nil, fmt.Errorf("--cloud-provider: there is no provider %q; there are %s. "+
			"Any other cloud can be reached through externalgrpc",
			s.provider, s.providerNames())
	}
	return s, s.validate(flags)
}

func newFlags() (*settings, *pflag.FlagSet) {
	s := &settings{options: config.Default(), logging: logsapi.NewLoggingConfiguration()}
	f := pflag.NewFlagSet("cluster-autoscaler", pflag.ContinueOnError)
	f.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	s.addProcessFlags(f)
	s.addLoggingFlags(f)
	addDecisionFlags(f, &s.options)
	addCompatibilityFlags(f)
	return s, f
}

func addDecisionFlags(f *pflag.FlagSet, o *config.Options) {
	addScaleUpFlags(f, o)
	addTemplateFlags(f, o)
	addHealthFlags(f, o)
	addScaleDownFlags(f, o)
	addRemovalFlags(f, o)
	addReplacementFlags(f, o)
	addBalancingFlags(f, &o.ScaleUp.Balancing)
	addBatchFlags(f, o)
}

func (s *settings) addProcessFlags(f *pflag.FlagSet) {
	o := &s.options
	s.addProviderFlags(f)
	f.StringArrayVar(&s.cloud.NodeGroupSpecs, "nodes", nil, "A static node group, as min:max:name, for providers that take them.")
	f.StringArrayVar(&s.cloud.AutoDiscoverySpecs, "node-group-auto-discovery", nil,
		"A rule for finding node groups, for providers that take them.")
	f.StringVar(&s.cloud.CloudConfig, "cloud-config", "", "Path of the provider's configuration file.")
	f.StringVar(&s.cloud.ClusterName, "cluster-name", "", "The cluster's name, for providers that need it.")
	f.StringVar(&s.cloud.UserAgent, "user-agent", "cluster-autoscaler", "User-Agent of calls to the cloud.")
	f.DurationVar(&s.scanInterval, "scan-interval", 10*time.Second, "Longest pause between two loops.")
	f.BoolVar(&s.frequentLoops, "frequent-loops-enabled", true,
		"Start a loop early after scaling, or when a pod has just become unschedulable.")

	f.StringVar(&s.client.kubeconfig, "kubeconfig", "",
		"Kubeconfig of the cluster to scale. Without it, the pod's own credentials are used.")
	f.StringVar(&s.client.server, "kubernetes", "",
		"URL of the API server, with the optional query keys inClusterConfig, auth and useServiceAccount.")
	f.StringVar(&s.client.contentType, "kube-api-content-type", "application/vnd.kubernetes.protobuf",
		"Encoding of requests to the API server.")
	f.Float64Var(&s.client.qps, "kube-client-qps", 5, "Sustained request rate of each Kubernetes client.")
	f.IntVar(&s.client.burst, "kube-client-burst", 10, "Request burst of each Kubernetes client.")

	f.StringVar(&s.address, "address", ":8085", "Address of the HTTP endpoints.")
	f.StringVar(&s.statusAddress, "status-address", defaultStatusAddress,
		"Address of the status page, explain and snapshot, which have no login. Empty turns them off.")
	f.BoolVar(&o.DryRun, "dry-run", false, "Show what would be done, and change nothing. Needs only read access, and takes no lease.")
	f.BoolVar(&s.profiling, "profiling", false, "Serve /debug/pprof/.")
	f.BoolVar(&s.snapshots, "debugging-snapshot-enabled", false, "Serve /snapshotz.")
	f.BoolVar(&s.printVersion, "version", false, "Print the version and exit.")
	f.BoolVar(&o.Status.RemovalLatency, "node-removal-latency-tracking-enabled", false, "Feed the metric node_removal_latency_seconds.")
	f.BoolVar(&o.Status.SkippedTime, "max-node-skip-eval-time-tracker-enabled", false,
		"Feed the metric max_node_skip_eval_duration_seconds.")
	f.StringVar(&o.Namespace, "namespace", o.Namespace, "Namespace of the lease and the autoscaler's ConfigMaps.")
	f.BoolVar(&o.Status.WriteConfigMap, "write-status-configmap", o.Status.WriteConfigMap, "Write the status ConfigMap.")
	f.StringVar(&o.Status.ConfigMap, "status-config-map-name", o.Status.ConfigMap, "Name of the status ConfigMap.")
	f.BoolVar(&o.Status.PerGroupMetrics, "emit-per-nodegroup-metrics", false, "Export each group's bounds, target, health and back-off.")
	f.BoolVar(&s.duplicateEvents, "record-duplicated-events", false, "Lift the limit of one event per object and reason in five minutes.")
	f.DurationVar(&s.health.inactivity, "max-inactivity", 10*time.Minute, "The health check fails when no loop has started for this long.")
	f.DurationVar(&s.health.failing, "max-failing-time", 15*time.Minute, "The health check fails when no loop has succeeded for this long.")
	f.DurationVar(&s.health.startup, "max-startup-time", 20*time.Minute,
		"Replaces --max-inactivity and --max-failing-time until the first loop succeeds.")

	s.election = componentconfig.LeaderElectionConfiguration{
		LeaderElect: true, ResourceLock: "leases", ResourceName: "cluster-autoscaler",
		LeaseDuration: metav1.Duration{Duration: 15 * time.Second},
		RenewDeadline: metav1.Duration{Duration: 10 * time.Second},
		RetryPeriod:   metav1.Duration{Duration: 2 * time.Second},
	}
	componentoptions.BindLeaderElectionFlags(&s.election, f)
	f.Lookup("leader-elect-resource-namespace").Usage = "No effect: the lease is in --namespace."
}

func addScaleUpFlags(f *pflag.FlagSet, o *config.Options) {
	pods, up := &o.Pods, &o.ScaleUp
	f.IntVar(&pods.ExpendableBelow, "expendable-pods-priority-cutoff", pods.ExpendableBelow,
		"Pods below this priority neither cause growth nor keep a node.")
	f.DurationVar(&pods.NewPodDelay, "new-pod-scale-up-delay", 0, "A pending pod must be older than this to cause growth.")
	f.DurationVar(&pods.NewGPUPodDelay, "new-gpu-pod-scale-up-delay", 0,
		"Like --new-pod-scale-up-delay, for pods that ask for GPUs or have resource claims.")
	f.StringSliceVar(&pods.BypassedSchedulers, "bypassed-scheduler-names", nil,
		"Pods of these schedulers are pending before the scheduler has judged them.")
	f.StringSliceVar(&pods.AllowedSchedulers, "allowed-scheduler-names", nil, "If set, only pods of these schedulers cause growth.")
	f.BoolVar(&pods.Anticipate, "enable-proactive-scaleup", false, "Count replicas that controllers have yet to create as pending.")
	f.IntVar(&pods.AnticipateUpTo, "pod-injection-limit", pods.AnticipateUpTo,
		"--enable-proactive-scaleup adds replicas only up to this many pending pods.")
	f.StringVar(&o.SchedulerConfigFile, "scheduler-config-file", "",
		"KubeSchedulerConfiguration with one profile, whose filters decide whether a pod fits.")

	f.Var(listValue{&up.Expanders}, "expander",
		"How to pick the group to grow: one or more of least-waste, least-nodes, most-pods, price, priority, grpc and random.")
	f.StringVar(&up.GRPCTarget, "grpc-expander-url", "", "Dial target of the grpc expander.")
	f.StringVar(&up.GRPCCertFile, "grpc-expander-cert", "", "PEM file against which the grpc expander is verified.")
	f.BoolVar(&up.EnforceMinSize, "enforce-node-group-min-size", false, "Grow a group that is below its minimum, even with no pod pending.")
	f.BoolVar(&up.Parallel, "parallel-scale-up", false, "Send one plan's orders at the same time.")
	f.BoolVar(&up.JudgeSkippedGroups, "scaleup-simulation-for-skipped-node-groups-enabled", false,
		"Also try pods on groups that may not grow, and report a limit or back-off only to pods that would fit.")
	f.BoolVar(&up.AllGroupsAtOnce, "salvo-scale-up", up.AllGroupsAtOnce,
		"Grow every group that is needed in one loop; false grows one per loop.")
	f.DurationVar(&up.PlanBudget, "salvo-scale-up-budget", up.PlanBudget, "Time after which a plan takes no further group.")
	f.IntVar(&up.MaxNodesPerEstimate, "max-nodes-per-scaleup", up.MaxNodesPerEstimate,
		"Most nodes that one group gets in one loop; 0 means no limit.")
	f.DurationVar(&up.EstimateBudget, "max-nodegroup-binpacking-duration", up.EstimateBudget,
		"Time after which one group's estimate adds no more nodes; 0 means no limit.")
	f.DurationVar(&up.GangHoldTime, "gang-hold-time", 0,
		"How long a gang keeps the nodes that have come while its group is out of stock. At 0 they are released at once.")
	f.DurationVar(&up.RoundBudget, "max-binpacking-time", up.RoundBudget, "Time after which no further group is estimated.")

	f.IntVar(&o.Limits.MaxNodes, "max-nodes-total", 0, "Node count that the cluster is not grown past; 0 means no limit.")
	f.Var(rangeValue{&o.Limits.Cores, 1}, "cores-total", "min:max CPU cores of the whole cluster.")
	f.Var(rangeValue{&o.Limits.MemoryBytes, config.GiB}, "memory-total", "min:max memory of the whole cluster, in GiB.")
	f.Var(gpuLimitsValue{&o.Limits.GPUs}, "gpu-total",
		"type:min:max physical GPUs whose nodes have this value of the provider's GPU label.")
}

func addBalancingFlags(f *pflag.FlagSet, b *config.Balancing) {
	f.BoolVar(&b.Enabled, "balance-similar-node-groups", false, "Spread each scale-up over similar groups.")
	f.StringArrayVar(&b.Labels, "balancing-label", nil, "If given, groups are similar exactly when they have equal values of these labels.")
	f.StringArrayVar(&b.IgnoredLabels, "balancing-ignore-label", nil, "A label in which similar groups may differ.")
	f.Float64Var(&b.MemoryRatio, "memory-difference-ratio", b.MemoryRatio,
		"Gap in memory capacity between similar groups, as a share of the larger.")
	f.Float64Var(&b.AllocatableRatio, "max-allocatable-difference-ratio", b.AllocatableRatio,
		"Largest gap in any allocatable resource between similar groups, as a share.")
	f.Float64Var(&b.FreeRatio, "max-free-difference-ratio", b.FreeRatio,
		"Largest gap between similar groups in what DaemonSet and static pods leave free, as a share.")
}

func addTemplateFlags(f *pflag.FlagSet, o *config.Options) {
	t := &o.Templates
	f.BoolVar(&o.DynamicResourceAllocation, "enable-dynamic-resource-allocation", o.DynamicResourceAllocation,
		"Simulate DRA claims and devices.")
	f.StringSliceVar(&o.GPUDrivers, "gpu-dra-drivers", nil,
		`DRA drivers whose devices are GPUs, besides those whose name starts with "gpu.".`)
	f.StringVar(&t.ConfigMap, "template-config-map-name", t.ConfigMap,
		"ConfigMap for learned templates. If it may not be updated, the status ConfigMap holds them.")
	f.StringVar(&t.OverrideConfigMap, "template-override-config-map-name", t.OverrideConfigMap,
		"ConfigMap with the operator's template overrides.")
	f.DurationVar(&t.Expiry, "node-info-cache-expire-time", t.Expiry, "How long a learned template outlives its group's last node.")
	f.StringArrayVar(&o.Taints.Startup, "startup-taint", nil, "Key of a taint that marks a node as still starting.")
	f.StringArray("ignore-taint", nil, "Older name of --startup-taint.")
	f.StringArrayVar(&o.Taints.StartupPrefixes, "startup-taint-prefix", nil, "Key prefix with the effect of --startup-taint.")
	f.StringArrayVar(&o.Taints.Status, "status-taint", nil, "Key of a taint that is left out of templates and does not make a node unready.")
}

func addHealthFlags(f *pflag.FlagSet, o *config.Options) {
	h, g := &o.Health, &o.GroupDefaults
	f.BoolVar(&h.ScaleUpFromZero, "scale-up-from-zero", h.ScaleUpFromZero, "Keep working while the cluster has no ready node.")
	f.IntVar(&h.ToleratedUnready, "ok-total-unready-count", h.ToleratedUnready, "This many unready nodes are always tolerated.")
	f.Float64Var(&h.MaxUnreadyPercentage, "max-total-unready-percentage", h.MaxUnreadyPercentage,
		"Share of unready nodes beyond which the cluster or a group is unhealthy.")
	f.DurationVar(&g.ProvisionTime, "max-node-provision-time", g.ProvisionTime,
		"Time within which an ordered node must be Ready. If unset, 45m on coreweave.")
	f.DurationVar(&g.StartupTime, "max-node-startup-time", g.StartupTime,
		"How long a new node may wait for its drivers, labels and start-up taints before it is used as it is.")
	f.DurationVar(&h.Backoff.Initial, "initial-node-group-backoff-duration", h.Backoff.Initial, "Length of a group's first back-off.")
	f.DurationVar(&h.Backoff.Max, "max-node-group-backoff-duration", h.Backoff.Max, "Ceiling of the doubling back-off.")
	f.DurationVar(&h.Backoff.Reset, "node-group-backoff-reset-timeout", h.Backoff.Reset,
		"Time without a failure after which back-off starts over.")
	f.BoolVar(&h.ForceDeleteUnregistered, "force-delete-unregistered-nodes", false,
		"Delete instances that never joined, even below the group's minimum.")
	f.BoolVar(&h.ForceDeleteFailed, "force-delete-failed-nodes", false,
		"Delete instances that failed to start, even below the group's minimum.")
}

func addScaleDownFlags(f *pflag.FlagSet, o *config.Options) {
	d, g := &o.ScaleDown, &o.GroupDefaults
	f.BoolVar(&d.Enabled, "scale-down-enabled", d.Enabled, "Remove nodes that are not needed.")
	f.BoolVar(&d.UnreadyEnabled, "scale-down-unready-enabled", d.UnreadyEnabled, "Also remove nodes that are not ready.")
	f.Float64Var(&g.UtilizationThreshold, "scale-down-utilization-threshold", g.UtilizationThreshold,
		"A node without GPUs is a candidate at or below this requested share.")
	f.Float64Var(&g.GPUUtilizationThreshold, "scale-down-gpu-utilization-threshold", g.GPUUtilizationThreshold,
		"A GPU node is a candidate at or below this share of its GPUs.")
	f.BoolVar(&g.IgnoreDaemonSets, "ignore-daemonsets-utilization", false, "Leave DaemonSet pods out of utilisation.")
	f.BoolVar(&d.IgnoreMirrorPods, "ignore-mirror-pods-utilization", false, "Leave static pods out of utilisation.")
	f.DurationVar(&g.UnneededTime, "scale-down-unneeded-time", g.UnneededTime, "Time for which a ready node must be unneeded.")
	f.DurationVar(&g.UnreadyTime, "scale-down-unready-time", g.UnreadyTime, "Time for which a node that is not ready must be unneeded.")
	f.DurationVar(&d.DelayAfterAdd, "scale-down-delay-after-add", d.DelayAfterAdd,
		"After a scale-up, no node is drained and that group keeps its empty nodes for this long. If given, all groups keep theirs.")
	f.DurationVar(&d.DelayAfterDelete, "scale-down-delay-after-delete", d.DelayAfterDelete,
		"No removal starts for this long after another has.")
	f.DurationVar(&d.DelayAfterFailure, "scale-down-delay-after-failure", d.DelayAfterFailure,
		"No removal starts for this long after a node could not be tainted.")
	f.BoolVar(&d.DelaysPerGroup, "scale-down-delay-type-local", false,
		"Apply the --scale-down-delay-after-* flags to each group separately.")
	f.DurationVar(&d.SimulationTimeout, "scale-down-simulation-timeout", d.SimulationTimeout,
		"Time per loop after which further candidates are not simulated.")
	f.DurationVar(&d.RecheckTimeout, "unremovable-node-recheck-timeout", d.RecheckTimeout,
		"How long a node that could not be emptied is left alone.")
	f.IntVar(&d.MaxParallelism, "max-scale-down-parallelism", d.MaxParallelism, "Most nodes in removal at once.")
	f.IntVar(&d.MaxDrainParallelism, "max-drain-parallelism", d.MaxDrainParallelism, "Most nodes being drained at once.")
	f.BoolVar(&d.Steer, "enable-pod-steering", d.Steer, "Draw new pods to the GPU nodes that long jobs keep, with soft taints.")
	f.IntVar(&d.SoftTaintLimit, "max-bulk-soft-taint-count", d.SoftTaintLimit, "Most soft-taint updates per loop; 0 turns soft taints off.")
	f.DurationVar(&d.SoftTaintBudget, "max-bulk-soft-taint-time", d.SoftTaintBudget, "Time per loop for soft-taint updates.")
	f.DurationVar(&d.SoftTaintTTL, "node-deletion-candidate-ttl", 0,
		"Timers resume from soft taints younger than this, however long no autoscaler has run.")
}

func addRemovalFlags(f *pflag.FlagSet, o *config.Options) {
	d, r := &o.Drain, &o.Removal
	f.BoolVar(&d.KeepSystemPods, "skip-nodes-with-system-pods", d.KeepSystemPods,
		"Young kube-system pods without a PodDisruptionBudget keep their node.")
	f.DurationVar(&d.SystemPodTimeout, "blocking-system-pod-distruption-timeout", d.SystemPodTimeout,
		"Age after which --skip-nodes-with-system-pods no longer protects a pod.")
	f.BoolVar(&d.KeepRunningWork, "skip-nodes-with-running-work", d.KeepRunningWork,
		"GPU Jobs, members of gangs, and what is marked karpenter.sh/do-not-disrupt keep their node. False restores upstream's rule.")
	f.BoolVar(&d.KeepLocalStorage, "skip-nodes-with-local-storage", d.KeepLocalStorage,
		"Pods with a hostPath or an emptyDir on disk keep their node.")
	f.BoolVar(&d.KeepCustomControllerPods, "skip-nodes-with-custom-controller-pods", d.KeepCustomControllerPods,
		"Pods of custom or missing controllers keep their node.")
	f.IntVar(&d.MinReplicas, "min-replica-count", 0, "Pods of a ReplicaSet or ReplicationController with fewer replicas keep their node.")
	f.BoolVar(&r.Cordon, "cordon-node-before-terminating", r.Cordon, "Cordon a node along with its deletion taint.")
	f.DurationVar(&r.DelayAfterTaint, "node-delete-delay-after-taint", r.DelayAfterTaint, "Wait between tainting a node and emptying it.")
	f.BoolVar(&r.MeasureDelayAfterTaint, "dynamic-node-delete-delay-after-taint-enabled", false,
		"Replace --node-delete-delay-after-taint by twice the time that the past hour's slowest taint took to be seen.")
	f.Var(bandsValue{&r.Bands}, "drain-priority-config",
		"priority:seconds pairs, joined by commas. Lower priorities are evicted first, each with its own limit on grace periods.")
	f.DurationVar(&r.BatchInterval, "node-deletion-batcher-interval", 0,
		"How long a drained node waits for others of its group, to be deleted in one call.")
	f.IntVar(&r.MaxGraceSeconds, "max-graceful-termination-sec", r.MaxGraceSeconds, "Cap on an evicted pod's grace period, in seconds.")
	f.DurationVar(&r.MaxEvictionTime, "max-pod-eviction-time", r.MaxEvictionTime,
		"How long a drain retries refused evictions before it has evicted any pod.")
	f.BoolVar(&r.EvictDaemonsFromEmpty, "daemonset-eviction-for-empty-nodes", false, "Evict DaemonSet pods from an empty node.")
	f.BoolVar(&r.EvictDaemonsFromOccupied, "daemonset-eviction-for-occupied-nodes", r.EvictDaemonsFromOccupied,
		"Evict DaemonSet pods at the end of a drain.")
	f.DurationVar(&r.DelayAnnotationTimeout, "node-deletion-delay-timeout", r.DelayAnnotationTimeout,
		"Longest wait for delay-deletion annotations to leave a node.")
}

func addBatchFlags(f *pflag.FlagSet, o *config.Options) {
	r := &o.Requests
	f.BoolVar(&r.Enabled, "enable-provisioning-requests", false, "Answer ProvisioningRequests.")
	f.BoolVar(&r.WaitForNodes, "provisioning-request-wait-for-nodes", r.WaitForNodes,
		"An atomic request is Provisioned once its nodes are ready with their devices. If false, once they are ordered.")
	f.DurationVar(&r.InitialBackoff, "provisioning-request-initial-backoff-time", r.InitialBackoff,
		"Wait before a request's refusal is renewed. It is tried in every loop.")
	f.DurationVar(&r.MaxBackoff, "provisioning-request-max-backoff-time", r.MaxBackoff,
		"Longest wait before a request's refusal is renewed.")
	f.BoolVar(&r.Batch, "check-capacity-batch-processing", false, "Answer several check-capacity requests in one loop.")
	f.IntVar(&r.BatchSize, "check-capacity-provisioning-request-max-batch-size", r.BatchSize,
		"Most check-capacity requests answered in one loop.")
	f.DurationVar(&r.BatchTimebox, "check-capacity-provisioning-request-batch-timebox", r.BatchTimebox,
		"Time after which a batch takes no further request.")
	f.StringVar(&r.Instance, "check-capacity-processor-instance", "",
		"Answer only the check-capacity requests that are addressed to this name.")
	f.BoolVar(&o.Buffers.Controller, "capacity-buffer-controller-enabled", false, "Resolve each CapacityBuffer's spec into its status.")
	f.BoolVar(&o.Buffers.Injection, "capacity-buffer-pod-injection-enabled", false,
		"Keep spare room for the CapacityBuffers whose status is ready.")
	f.BoolVar(&o.Buffers.Admit, "capacity-buffer-pod-dry-run-enabled", o.Buffers.Admit,
		"Pass a buffer's template through a dry-run pod creation, so that webhooks and LimitRanges apply.")
	f.BoolVar(&o.Quotas, "capacity-quotas-enabled", false, "Obey CapacityQuotas, and report their use.")
}
