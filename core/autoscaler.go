// Package core is the autoscaler's loop: observe, plan, act, report.
// It imports every layer below it, and no concrete provider.
package core

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/core/access"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/actuator"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/checkpoint"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/cost"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/explain"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/replacement"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/report"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaledown/drain"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup/expander"
	"k8s.io/autoscaler/cluster-autoscaler/core/metrics"
	"k8s.io/autoscaler/cluster-autoscaler/core/snapshotz"
	"k8s.io/autoscaler/cluster-autoscaler/internal/configmap"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/events"
	"k8s.io/autoscaler/cluster-autoscaler/processors"
	"k8s.io/autoscaler/cluster-autoscaler/processors/templates"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// Dependencies are the outside systems that an autoscaler works with.
type Dependencies struct {
	Provider cloudprovider.CloudProvider
	// Kube changes nodes and evicts pods. Housekeeping checks permissions and keeps the ConfigMaps; give it a
	// rate limit of its own, so that a large drain does not hold the loop up.
	Kube, Housekeeping kubernetes.Interface
	// Informers is started by New. Watcher is the client behind it, which has no request time-out.
	Informers informers.SharedInformerFactory
	Watcher   kubernetes.Interface
	// Dynamic reaches PodGroups, ProvisioningRequests, CapacityBuffers and CapacityQuotas. Without it they are left out.
	Dynamic  dynamic.Interface
	Recorder record.EventRecorder
	Metrics  prometheus.Registerer
	// Snapshots may be nil.
	Snapshots *snapshotz.Endpoint
}

// Autoscaler runs loops. One goroutine drives it.
type Autoscaler struct {
	*cacontext.AutoscalingContext
	metrics   *metrics.Metrics
	watches   *watches
	snapshot  *simulator.Snapshot
	snapshots *snapshotz.Endpoint
	// debugging is set during a loop that a request to /snapshotz waits for.
	debugging *snapshotz.Snapshot

	learner     *templates.Learner
	readiness   *processors.ReadinessProcessor
	pods        processors.PodListProcessor
	tracker     *clusterstate.Tracker
	ranks       expander.Ranks
	scaleUp     *scaleup.Planner
	scaleDown   *scaledown.Planner
	replacement *replacement.Planner
	actuator    actuator.Actuator
	checkpoints *checkpoint.Store
	meter       *cost.Meter
	reporter    *report.Reporter
	board       *explain.Board
	history     *checkpoint.Store
	batch

	// informers and storage are what a snapshot is saved from.
	informers informers.SharedInformerFactory
	storage   storage
}

// Validate checks the options that only the core understands, before anything is started.
func Validate(options config.Options) error {
	if err := expander.Validate(options.ScaleUp.Expanders); err != nil {
		return fmt.Errorf("--expander: %w", err)
	}
	if err := simulator.ValidateConfigFile(options.SchedulerConfigFile); err != nil {
		return fmt.Errorf("--scheduler-config-file: %w", err)
	}
	return replacement.Validate(options)
}

// ValidateExpanders checks what the expanders need of files, so that a standby fails as a leader would.
func ValidateExpanders(ctx context.Context, options config.Options, provider cloudprovider.CloudProvider) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := expander.New(ctx, expander.Sources{Options: options.ScaleUp, Provider: provider})
	return err
}

// New starts watching the cluster, until ctx ends, and returns once it has seen all of it.
func New(ctx context.Context, options config.Options, deps Dependencies) (*Autoscaler, error) {
	options = withoutUnservable(ctx, options, deps)
	grants, err := access.Survey(ctx, deps.Housekeeping, options)
	if err != nil {
		return nil, err
	}
	options.DynamicResourceAllocation = grants.DRA
	options.Buffers = grants.Buffers
	if balancer, ok := deps.Provider.(cloudprovider.Balancer); ok {
		options.ScaleUp.Balancing.IgnoredLabels = slices.Concat(options.ScaleUp.Balancing.IgnoredLabels, balancer.BalancingIgnoredLabels())
	}
	listers := cacontext.NewListers(deps.Informers)
	a := &Autoscaler{
		metrics: metrics.New(deps.Metrics), snapshots: deps.Snapshots, informers: deps.Informers, storage: storageOf(deps, options, grants),
		pods: processors.PodListProcessor{Options: options.Pods, Listers: listers}, tracker: clusterstate.NewTracker(options),
	}
	guard := contain.NewGuard(klog.FromContext(ctx), a.metrics.Panics)
	a.snapshot, err = simulator.New(ctx, simulator.Sources{
		Informers: deps.Informers, DRA: grants.DRA, DeviceTaintRules: grants.DeviceTaintRules,
		ConfigFile: options.SchedulerConfigFile, OccupiedNode: a.pods.OccupiedNode, Guard: guard,
		WithoutVolumeAttachments: !grants.VolumeAttachments,
	})
	if err != nil {
		return nil, err
	}
	if a.watches, err = newWatches(deps, options, grants, a.pods, guard); err != nil {
		return nil, err
	}
	chain, err := expander.New(ctx, expander.Sources{
		Options:    options.ScaleUp,
		Provider:   deps.Provider,
		Priorities: a.watches.priorities,
		Recorder:   deps.Recorder,
	})
	if err != nil {
		return nil, err
	}

	recorder := events.Recorder{EventRecorder: deps.Recorder}
	statusMap, lastLeaderAt := openStatus(ctx, deps, options, grants)
	if statusMap != nil && statusMap.Object != nil {
		recorder.Status = statusMap.Object
	}
	store := templates.NewStore(a.storage.configMaps, recorder, a.storage.names...)
	a.learner = templates.NewLearner(options, a.snapshot, listers, store, templates.NewOverrides(a.watches.overrides, deps.Recorder),
		templates.NewPrices(deps.Provider, guard))
	a.AutoscalingContext = &cacontext.AutoscalingContext{
		Options: options, CloudProvider: deps.Provider, Kube: deps.Kube, Listers: listers, Recorder: recorder, Guard: guard,
		TemplateNodeInfoRegistry: cacontext.NewTemplateNodeInfoRegistry(guardedSource{a.learner, guard}),
	}

	a.podGroups = gangs.NewPodGroups(ctx, deps.Housekeeping, deps.Dynamic)
	members, err := gangs.NewIndex(deps.Informers.Core().V1().Pods().Informer(), a.podGroups)
	if err != nil {
		return nil, err
	}
	a.gangs = gangs.NewTracker(options, a.snapshot, a.pods, members)
	rules := drain.NewRules(options, deps.Informers, members)
	a.readiness = processors.NewReadinessProcessor(a.AutoscalingContext, a.snapshot)
	a.scaleUp = scaleup.NewPlanner(options, a.snapshot, chain, a.metrics)
	a.scaleDown = scaledown.NewPlanner(rules, a.snapshot, guard, lastLeaderAt)
	a.replacement = replacement.NewPlanner(rules, a.snapshot, members, guard)
	a.checkpoints = checkpoint.NewStore(a.storage.configMaps, a.storage.names, a.scaleUp.Checkpoint(),
		a.scaleUp.ProbeCheckpoint(), a.scaleUp.FailureCheckpoint(), a.gangs.Checkpoint(),
		a.replacement.GroupCheckpoint(), a.replacement.NodeCheckpoint(),
		checkpoint.List("initialized.v1.json", a.readiness.Initialized, a.readiness.RestoreInitialized))
	a.actuator = actuator.NewLive(a.AutoscalingContext, a.metrics, rules, a.save)
	if options.DryRun {
		a.actuator = &actuator.DryRun{Save: a.save}
	}
	a.meter = cost.NewMeter(a.snapshot, options.GPUDrivers)
	a.reporter = report.NewReporter(options, a.metrics, recorder, statusMap)
	a.board, a.history = a.newBoard(deps.Informers)
	if err := a.watchBatch(ctx, deps, grants); err != nil {
		return nil, err
	}
	if err := a.watches.start(ctx); err != nil {
		return nil, err
	}
	if !a.snapshot.WaitForFeed(ctx) {
		return nil, ctx.Err()
	}
	if a.controller != nil {
		go a.controller.Run(ctx)
	}
	return a, nil
}

func openStatus(
	ctx context.Context, deps Dependencies, options config.Options, grants access.Grants,
) (status *report.Status, lastLeaderAt time.Time) {
	if !grants.StatusConfigMap {
		return nil, time.Time{}
	}
	status, err := report.OpenStatus(ctx, deps.Housekeeping.CoreV1().ConfigMaps(options.Namespace), options.Status.ConfigMap, time.Now())
	if err != nil {
		klog.FromContext(ctx).Error(err, "The status ConfigMap was not written, so events about the whole cluster are only logged")
	}
	return status, status.LastLeaderAt
}

// storage is where learnt templates may be.
type storage struct {
	configMaps typedcorev1.ConfigMapInterface
	// names has the best place first.
	names []string
}

// storageOf lets a dry run start from what is stored, and keep what it learns to itself.
func storageOf(deps Dependencies, options config.Options, grants access.Grants) storage {
	s := storage{configMaps: deps.Housekeeping.CoreV1().ConfigMaps(options.Namespace)}
	if options.DryRun {
		s.configMaps = configmap.Scratch(s.configMaps, options.Namespace)
	}
	if grants.TemplateConfigMap || options.DryRun && options.Templates.ConfigMap != "" {
		s.names = append(s.names, options.Templates.ConfigMap)
	}
	if grants.StatusConfigMap || options.DryRun && options.Status.ConfigMap != "" {
		s.names = append(s.names, options.Status.ConfigMap)
	}
	return s
}
