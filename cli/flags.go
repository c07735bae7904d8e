package cli

import (
	"flag"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	cliflag "k8s.io/component-base/cli/flag"
	componentconfig "k8s.io/component-base/config"
	componentoptions "k8s.io/component-base/config/options"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// settings are the flags, parsed and validated.
type settings struct {
	options config.Options

	provider string
	// cloud is completed once there are clients.
	cloud cloudprovider.Options

	scanInterval    time.Duration
	frequentLoops   bool
	address         string
	duplicateEvents bool
	health          healthLimits
	client          clientSettings
	election        componentconfig.LeaderElectionConfiguration
	logging         *logsapi.LoggingConfiguration
}

func parseFlags(args []string, help io.Writer) (*settings, error) {
	s, flags := newFlags()
	flags.SetOutput(io.Discard)
	flags.Usage = func() {
		_, _ = fmt.Fprintf(help, "Usage: cluster-autoscaler [flags]\n\n%s", flags.FlagUsagesWrapped(120))
	}
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; a boolean flag takes its value as --name=false", flags.Arg(0))
	}
	return s, s.validate(flags)
}

func newFlags() (*settings, *pflag.FlagSet) {
	s := &settings{options: config.Default(), logging: logsapi.NewLoggingConfiguration()}
	f := pflag.NewFlagSet("cluster-autoscaler", pflag.ContinueOnError)
	f.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	s.addProcessFlags(f)
	s.addLoggingFlags(f)
	addScaleUpFlags(f, &s.options)
	addTemplateFlags(f, &s.options)
	addHealthFlags(f, &s.options)
	addScaleDownFlags(f, &s.options)
	addRemovalFlags(f, &s.options)
	return s, f
}

func (s *settings) addProcessFlags(f *pflag.FlagSet) {
	o := &s.options
	f.StringVar(&s.provider, "cloud-provider", "gce", "The provider to drive: "+providerNames()+".")
	f.StringArrayVar(&s.cloud.NodeGroupSpecs, "nodes", nil, "A static node group, as min:max:name, for providers that take them.")
	f.StringArrayVar(&s.cloud.AutoDiscoverySpecs, "node-group-auto-discovery", nil, "A rule for finding node groups, for providers that take them.")
	f.StringVar(&s.cloud.CloudConfig, "cloud-config", "", "Path of the provider's configuration file.")
	f.StringVar(&s.cloud.ClusterName, "cluster-name", "", "The cluster's name, for providers that need it.")
	f.StringVar(&s.cloud.UserAgent, "user-agent", "cluster-autoscaler", "User-Agent of calls to the cloud.")
	f.DurationVar(&s.scanInterval, "scan-interval", 10*time.Second, "Longest pause between two loops.")
	f.BoolVar(&s.frequentLoops, "frequent-loops-enabled", true, "Start a loop early after scaling, or when a pod has just become unschedulable.")

	f.StringVar(&s.client.kubeconfig, "kubeconfig", "", "Kubeconfig of the cluster to scale. Without it, the pod's own credentials are used.")
	f.StringVar(&s.client.contentType, "kube-api-content-type", "application/vnd.kubernetes.protobuf", "Encoding of requests to the API server.")
	f.Float64Var(&s.client.qps, "kube-client-qps", 5, "Sustained request rate of each Kubernetes client.")
	f.IntVar(&s.client.burst, "kube-client-burst", 10, "Request burst of each Kubernetes client.")

	f.StringVar(&s.address, "address", ":8085", "Address of /metrics and /health-check.")
	f.StringVar(&o.Namespace, "namespace", o.Namespace, "Namespace of the lease and the autoscaler's ConfigMaps.")
	f.BoolVar(&o.Status.WriteConfigMap, "write-status-configmap", o.Status.WriteConfigMap, "Keep the status ConfigMap.")
	f.StringVar(&o.Status.ConfigMap, "status-config-map-name", o.Status.ConfigMap, "Name of the status ConfigMap.")
	f.BoolVar(&o.Status.PerGroupMetrics, "emit-per-nodegroup-metrics", false, "Export each group's bounds, target, health and back-off.")
	f.BoolVar(&s.duplicateEvents, "record-duplicated-events", false, "Lift the limit of one event per object and reason in five minutes.")
	f.DurationVar(&s.health.inactivity, "max-inactivity", 10*time.Minute, "The health check fails when no loop has started for this long.")
	f.DurationVar(&s.health.failing, "max-failing-time", 15*time.Minute, "The health check fails when no loop has succeeded for this long.")
	f.DurationVar(&s.health.startup, "max-startup-time", 20*time.Minute, "Stands in for both health limits until the first loop succeeds.")

	s.election = componentconfig.LeaderElectionConfiguration{
		LeaderElect: true, ResourceLock: "leases", ResourceName: "cluster-autoscaler",
		LeaseDuration: metav1.Duration{Duration: 15 * time.Second},
		RenewDeadline: metav1.Duration{Duration: 10 * time.Second},
		RetryPeriod:   metav1.Duration{Duration: 2 * time.Second},
	}
	componentoptions.BindLeaderElectionFlags(&s.election, f)
	f.Lookup("leader-elect-resource-namespace").Usage = "No effect: the lease is in --namespace."
}

func (s *settings) addLoggingFlags(f *pflag.FlagSet) {
	utilruntime.Must(logsapi.AddFeatureGates(utilfeature.DefaultMutableFeatureGate))
	logsapi.AddFlags(s.logging, f)
	utilfeature.DefaultMutableFeatureGate.AddFlag(f)
	f.Lookup("feature-gates").Usage = "Name=bool pairs for the Kubernetes feature gates of the embedded scheduler and of logging."
	legacy := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(legacy)
	legacy.VisitAll(func(klogFlag *flag.Flag) {
		if f.Lookup(klogFlag.Name) == nil {
			f.AddGoFlag(klogFlag)
		}
	})
}

func addScaleUpFlags(f *pflag.FlagSet, o *config.Options) {
	pods, up := &o.Pods, &o.ScaleUp
	f.IntVar(&pods.ExpendableBelow, "expendable-pods-priority-cutoff", pods.ExpendableBelow, "Pods below this priority neither cause growth nor keep a node.")
	f.DurationVar(&pods.NewPodDelay, "new-pod-scale-up-delay", 0, "A pending pod must be older than this to cause growth.")
	f.DurationVar(&pods.NewGPUPodDelay, "new-gpu-pod-scale-up-delay", 0, "The same, for pods that ask for GPUs or have resource claims.")
	f.StringSliceVar(&pods.BypassedSchedulers, "bypassed-scheduler-names", nil, "Pods of these schedulers are pending before the scheduler has judged them.")
	f.StringSliceVar(&pods.AllowedSchedulers, "allowed-scheduler-names", nil, "If set, only pods of these schedulers cause growth.")

	f.Var(listValue{&up.Expanders}, "expander", "Chain that picks the group to grow, of least-waste, least-nodes, most-pods and random.")
	f.BoolVar(&up.AllGroupsAtOnce, "salvo-scale-up", up.AllGroupsAtOnce, "Grow every group that is needed in one loop; false grows one per loop.")
	f.DurationVar(&up.PlanBudget, "salvo-scale-up-budget", up.PlanBudget, "Time after which a plan takes no further group.")
	f.IntVar(&up.MaxNodesPerEstimate, "max-nodes-per-scaleup", up.MaxNodesPerEstimate, "Most nodes that one group gets in one loop; 0 lifts the cap.")
	f.DurationVar(&up.EstimateBudget, "max-nodegroup-binpacking-duration", up.EstimateBudget, "Time after which one group's estimate adds no more nodes; 0 lifts the cap.")
	f.DurationVar(&up.RoundBudget, "max-binpacking-time", up.RoundBudget, "Time after which no further group is estimated.")

	f.IntVar(&o.Limits.MaxNodes, "max-nodes-total", 0, "Node count that the cluster is not grown past; 0 means no limit.")
	f.Var(rangeValue{&o.Limits.Cores, 1}, "cores-total", "min:max CPU cores of the whole cluster.")
	f.Var(rangeValue{&o.Limits.MemoryBytes, config.GiB}, "memory-total", "min:max memory of the whole cluster, in GiB.")
	f.Var(gpuLimitsValue{&o.Limits.GPUs}, "gpu-total", "type:min:max physical GPUs whose nodes have this value of the provider's GPU label.")
}

func addTemplateFlags(f *pflag.FlagSet, o *config.Options) {
	t := &o.Templates
	f.BoolVar(&o.DynamicResourceAllocation, "enable-dynamic-resource-allocation", o.DynamicResourceAllocation, "Simulate DRA claims and devices.")
	f.StringSliceVar(&o.GPUDrivers, "gpu-dra-drivers", nil, `DRA drivers whose devices are GPUs, besides those whose name starts with "gpu.".`)
	f.StringVar(&t.ConfigMap, "template-config-map-name", t.ConfigMap, "ConfigMap for learnt templates. If it may not be updated, the status ConfigMap holds them.")
	f.StringVar(&t.OverrideConfigMap, "template-override-config-map-name", t.OverrideConfigMap, "ConfigMap with the operator's template overrides.")
	f.DurationVar(&t.Expiry, "node-info-cache-expire-time", t.Expiry, "How long a learnt template outlives its group's last node.")
	f.StringArrayVar(&o.Taints.Startup, "startup-taint", nil, "Key of a taint that marks a node as still starting.")
	f.StringArray("ignore-taint", nil, "Older name of --startup-taint.")
	f.StringArrayVar(&o.Taints.StartupPrefixes, "startup-taint-prefix", nil, "Key prefix with the effect of --startup-taint.")
	f.StringArrayVar(&o.Taints.Status, "status-taint", nil, "Key of a taint that is never learnt and leaves readiness alone.")
}

func addHealthFlags(f *pflag.FlagSet, o *config.Options) {
	h, g := &o.Health, &o.GroupDefaults
	f.BoolVar(&h.ScaleUpFromZero, "scale-up-from-zero", h.ScaleUpFromZero, "Keep working while the cluster has no ready node.")
	f.IntVar(&h.ToleratedUnready, "ok-total-unready-count", h.ToleratedUnready, "This many unready nodes are always tolerated.")
	f.Float64Var(&h.MaxUnreadyPercentage, "max-total-unready-percentage", h.MaxUnreadyPercentage, "Share of unready nodes beyond which the cluster or a group is unhealthy.")
	f.DurationVar(&g.ProvisionTime, "max-node-provision-time", g.ProvisionTime, "Time within which an ordered node must be Ready.")
	f.DurationVar(&g.StartupTime, "max-node-startup-time", g.StartupTime, "Age up to which a node that is not whole counts as starting.")
	f.DurationVar(&h.Backoff.Initial, "initial-node-group-backoff-duration", h.Backoff.Initial, "Length of a group's first back-off.")
	f.DurationVar(&h.Backoff.Max, "max-node-group-backoff-duration", h.Backoff.Max, "Ceiling of the doubling back-off.")
	f.DurationVar(&h.Backoff.Reset, "node-group-backoff-reset-timeout", h.Backoff.Reset, "Time without a failure after which back-off starts over.")
}

func addScaleDownFlags(f *pflag.FlagSet, o *config.Options) {
	d, g := &o.ScaleDown, &o.GroupDefaults
	f.BoolVar(&d.Enabled, "scale-down-enabled", d.Enabled, "Remove nodes that are not needed.")
	f.BoolVar(&d.UnreadyEnabled, "scale-down-unready-enabled", d.UnreadyEnabled, "Also remove nodes that are not ready.")
	f.Float64Var(&g.UtilizationThreshold, "scale-down-utilization-threshold", g.UtilizationThreshold, "A node without GPUs is a candidate at or below this requested share.")
	f.Float64Var(&g.GPUUtilizationThreshold, "scale-down-gpu-utilization-threshold", g.GPUUtilizationThreshold, "A GPU node is a candidate at or below this share of its GPUs.")
	f.BoolVar(&g.IgnoreDaemonSets, "ignore-daemonsets-utilization", false, "Leave DaemonSet pods out of utilisation.")
	f.BoolVar(&d.IgnoreMirrorPods, "ignore-mirror-pods-utilization", false, "Leave static pods out of utilisation.")
	f.DurationVar(&g.UnneededTime, "scale-down-unneeded-time", g.UnneededTime, "Time for which a ready node must be unneeded.")
	f.DurationVar(&g.UnreadyTime, "scale-down-unready-time", g.UnreadyTime, "Time for which a node that is not ready must be unneeded.")
	f.DurationVar(&d.DelayAfterAdd, "scale-down-delay-after-add", d.DelayAfterAdd, "No removal starts for this long after a scale-up.")
	f.DurationVar(&d.DelayAfterDelete, "scale-down-delay-after-delete", d.DelayAfterDelete, "No removal starts for this long after another has.")
	f.DurationVar(&d.DelayAfterFailure, "scale-down-delay-after-failure", d.DelayAfterFailure, "No removal starts for this long after a node could not be tainted.")
	f.DurationVar(&d.SimulationTimeout, "scale-down-simulation-timeout", d.SimulationTimeout, "Time per loop after which further candidates are not simulated.")
	f.DurationVar(&d.RecheckTimeout, "unremovable-node-recheck-timeout", d.RecheckTimeout, "How long a node that could not be emptied is left alone.")
	f.IntVar(&d.MaxParallelism, "max-scale-down-parallelism", d.MaxParallelism, "Most nodes in removal at once.")
	f.IntVar(&d.MaxDrainParallelism, "max-drain-parallelism", d.MaxDrainParallelism, "Most nodes being drained at once.")
	f.IntVar(&d.SoftTaintLimit, "max-bulk-soft-taint-count", d.SoftTaintLimit, "Most soft-taint updates per loop; 0 turns soft taints off.")
	f.DurationVar(&d.SoftTaintBudget, "max-bulk-soft-taint-time", d.SoftTaintBudget, "Time per loop for soft-taint updates.")
	f.DurationVar(&d.SoftTaintTTL, "node-deletion-candidate-ttl", 0, "Timers resume from soft taints younger than this, however long no autoscaler has run.")
}

func addRemovalFlags(f *pflag.FlagSet, o *config.Options) {
	d, r := &o.Drain, &o.Removal
	f.BoolVar(&d.KeepSystemPods, "skip-nodes-with-system-pods", d.KeepSystemPods, "Young kube-system pods without a PodDisruptionBudget keep their node.")
	f.DurationVar(&d.SystemPodTimeout, "blocking-system-pod-distruption-timeout", d.SystemPodTimeout, "Age after which such a pod no longer does.")
	f.BoolVar(&d.KeepLocalStorage, "skip-nodes-with-local-storage", d.KeepLocalStorage, "Pods with a hostPath or an emptyDir on disk keep their node.")
	f.BoolVar(&d.KeepCustomControllerPods, "skip-nodes-with-custom-controller-pods", d.KeepCustomControllerPods, "Pods of custom or missing controllers keep their node.")
	f.IntVar(&d.MinReplicas, "min-replica-count", 0, "Pods of a ReplicaSet or ReplicationController with fewer replicas keep their node.")
	f.BoolVar(&r.Cordon, "cordon-node-before-terminating", r.Cordon, "Cordon a node along with its deletion taint.")
	f.DurationVar(&r.DelayAfterTaint, "node-delete-delay-after-taint", r.DelayAfterTaint, "Wait between tainting a node and emptying it.")
	f.IntVar(&r.MaxGraceSeconds, "max-graceful-termination-sec", r.MaxGraceSeconds, "Cap on an evicted pod's grace period, in seconds.")
	f.DurationVar(&r.MaxEvictionTime, "max-pod-eviction-time", r.MaxEvictionTime, "How long a refused eviction is retried.")
	f.BoolVar(&r.EvictDaemonsFromEmpty, "daemonset-eviction-for-empty-nodes", false, "Evict DaemonSet pods from an empty node.")
	f.BoolVar(&r.EvictDaemonsFromOccupied, "daemonset-eviction-for-occupied-nodes", r.EvictDaemonsFromOccupied, "Evict DaemonSet pods at the end of a drain.")
	f.DurationVar(&r.DelayAnnotationTimeout, "node-deletion-delay-timeout", r.DelayAnnotationTimeout, "Longest wait for delay-deletion annotations to leave a node.")
}
