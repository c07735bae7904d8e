package simulator

import (
	"context"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"
)

// scheduler is one scheduler profile, with the DRA plugin taken out so that it can run node by node.
type scheduler struct {
	filters framework.Framework
	// devices is nil if the profile has no DRA plugin.
	devices devicePlugin
	// resources is the profile's NodeResourcesFit plugin, if any.
	resources filterPlugin
	// spreadsByDefault means that a pod's controller decides how it must be spread.
	spreadsByDefault bool
	// These say that the profile is plain enough for each shortcut.
	checksRoom, checksSelectors, checksVolumes, countsDomains bool
	comparesTolerations                                       bool
	reusesAllocations                                         bool
	// checksSizeAlone means that only the check of room reads a pod's CPU and memory.
	checksSizeAlone bool
	// programs holds compiled device selectors.
	programs func() *cel.Cache
	// counted tells the spread and affinity plugins to pass over the pod that is being prepared.
	counted bool
	// silent serves the calls that are too frequent to derive a context for, none of which blocks.
	silent context.Context
}

type filterPlugin interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
}

type devicePlugin interface {
	filterPlugin
	fwk.ReservePlugin
}

// The framework needs its metrics to exist. They stay unregistered, so none is exported.
var initSchedulerMetrics = sync.OnceFunc(schedulermetrics.InitMetrics)

func newScheduler(ctx context.Context, s *Snapshot, sources Sources) (*scheduler, error) {
	initSchedulerMetrics()
	profile, err := loadProfile(sources.ConfigFile)
	if err != nil {
		return nil, err
	}
	result := &scheduler{spreadsByDefault: trimProfile(profile), silent: quiet(context.WithoutCancel(ctx))}
	registry := plugins.NewInTreeRegistry()
	wrap := func(name string, around func(filterPlugin) fwk.Plugin) {
		newPlugin := registry[name]
		registry[name] = func(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
			plugin, err := newPlugin(ctx, args, handle)
			if err != nil {
				return nil, err
			}
			return around(plugin.(filterPlugin)), nil
		}
	}
	for _, name := range []string{names.PodTopologySpread, names.InterPodAffinity} {
		wrap(name, func(p filterPlugin) fwk.Plugin { return skippablePlugin{p, &result.counted} })
	}
	wrap(names.NodeResourcesFit, func(p filterPlugin) fwk.Plugin {
		result.resources = p
		return p
	})
	wrap(names.VolumeBinding, func(p filterPlugin) fwk.Plugin { return narrowedVolumeBinding{p, s} })
	wrap(names.NodeVolumeLimits, func(p filterPlugin) fwk.Plugin { return narrowedVolumeLimits{p, s} })
	newDevicePlugin := registry[names.DynamicResources]
	registry[names.DynamicResources] = func(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		if own, ok := args.DeepCopyObject().(*schedulerconfig.DynamicResourcesArgs); ok {
			own.FilterTimeout = nil // the request's budget takes its place
			args = own
		}
		plugin, err := newDevicePlugin(ctx, args, handle)
		result.devices, _ = plugin.(devicePlugin)
		return noopPlugin(names.DynamicResources), err
	}
	registry[names.DefaultPreemption] = func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) {
		return noopPlugin(names.DefaultPreemption), nil
	}
	// The framework flushes metrics that nobody reads, once a second for as long as its context lasts. Only the
	// plugins get one that does.
	for name, newPlugin := range registry {
		registry[name] = func(_ context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
			return newPlugin(quiet(ctx), args, handle)
		}
	}
	ended, end := context.WithCancel(quiet(ctx))
	end()
	result.filters, err = frameworkruntime.NewFramework(ended, registry, profile,
		frameworkruntime.WithInformerFactory(volumeInformers{sources.Informers, s.volumes, sources.WithoutVolumeAttachments}),
		frameworkruntime.WithSnapshotSharedLister(clusterView{s}),
		frameworkruntime.WithSharedDRAManager(draView{s.dra}),
		frameworkruntime.WithSharedCSIManager(csiView{s}),
		frameworkruntime.WithParallelism(1))
	if err != nil {
		return nil, err
	}
	result.allowShortcuts(profile)
	return result, nil
}

// allowShortcuts leaves everything to the plugins where the operator has changed what they do.
func (s *scheduler) allowShortcuts(profile *schedulerconfig.KubeSchedulerProfile) {
	runs := func(name string) bool {
		named := func(p schedulerconfig.Plugin) bool { return p.Name == name }
		return slices.ContainsFunc(s.filters.ListPlugins().PreFilter.Enabled, named) &&
			slices.ContainsFunc(s.filters.ListPlugins().Filter.Enabled, named)
	}
	s.checksRoom = runs(names.NodeResourcesFit) && !slices.ContainsFunc(profile.PluginConfig, func(c schedulerconfig.PluginConfig) bool {
		args, ok := c.Args.(*schedulerconfig.NodeResourcesFitArgs)
		return ok && len(args.IgnoredResources)+len(args.IgnoredResourceGroups) > 0
	})
	s.checksSelectors = runs(names.NodeAffinity)
	s.checksVolumes = runs(names.VolumeBinding)
	gates := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
	s.countsDomains = runs(names.PodTopologySpread) && runs(names.InterPodAffinity) && !s.spreadsByDefault &&
		gates.EnableMatchLabelKeysInPodTopologySpread && gates.EnableNodeInclusionPolicyInPodTopologySpread &&
		!gates.EnableInterPodAffinityHostnameFastPath
	s.reusesAllocations = !gates.EnableDRANodeAllocatableResources
	s.checksSizeAlone = s.checksRoom && !gates.EnableDRANodeAllocatableResources
	s.programs = sync.OnceValue(func() *cel.Cache {
		return cel.NewCache(1000, cel.Features{
			EnableConsumableCapacity: gates.EnableDRAConsumableCapacity, EnableListTypeAttributes: gates.EnableDRAListTypeAttributes,
		})
	})
	s.comparesTolerations = gates.EnableTaintTolerationComparisonOperators
}

// skippablePlugin is a plugin that runs only for the pods that counters do not cover.
type skippablePlugin struct {
	filterPlugin
	counted *bool
}

func (p skippablePlugin) PreFilter(
	ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	if *p.counted {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return p.filterPlugin.PreFilter(ctx, state, pod, nodes)
}

// noopPlugin takes a plugin's place in the profile and does nothing.
type noopPlugin string

func (a noopPlugin) Name() string { return string(a) }

func (noopPlugin) PreFilter(context.Context, fwk.CycleState, *corev1.Pod, []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	return nil, fwk.NewStatus(fwk.Skip)
}

func (noopPlugin) Filter(context.Context, fwk.CycleState, *corev1.Pod, fwk.NodeInfo) *fwk.Status {
	return nil
}

func (noopPlugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// quiet keeps the plugins from logging about pods and nodes that do not exist, which is also slow at high verbosity.
func quiet(ctx context.Context) context.Context { return klog.NewContext(ctx, logr.Discard()) }
