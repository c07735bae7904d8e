package simulator

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"
)

// scheduler is one scheduler profile, with the DRA plugin taken out so that it can run node by node.
type scheduler struct {
	filters framework.Framework
	// devices is nil if the profile has no DRA plugin.
	devices devicePlugin
	// spreadsByDefault means that a pod's controller decides how it must be spread.
	spreadsByDefault bool
}

type devicePlugin interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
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
	result := &scheduler{spreadsByDefault: trimProfile(profile)}
	registry := plugins.NewInTreeRegistry()
	newDevicePlugin := registry[names.DynamicResources]
	registry[names.DynamicResources] = func(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		plugin, err := newDevicePlugin(ctx, args, handle)
		result.devices, _ = plugin.(devicePlugin)
		return absent(names.DynamicResources), err
	}
	registry[names.DefaultPreemption] = func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) {
		return absent(names.DefaultPreemption), nil
	}
	// The framework would otherwise flush its unexported metrics once a second.
	stopped := make(chan struct{})
	close(stopped)
	result.filters, err = frameworkruntime.NewFramework(quiet(ctx), registry, profile,
		frameworkruntime.WithInformerFactory(sources.Informers),
		frameworkruntime.WithSnapshotSharedLister(clusterView{s}),
		frameworkruntime.WithSharedDRAManager(draView{s.dra}),
		frameworkruntime.WithSharedCSIManager(csiView{s}),
		frameworkruntime.WithMetricsRecorder(schedulermetrics.NewMetricsAsyncRecorder(1, time.Second, stopped)),
		frameworkruntime.WithParallelism(1))
	return result, err
}

// absent takes a plugin's place in the profile and does nothing.
type absent string

func (a absent) Name() string { return string(a) }

func (absent) PreFilter(context.Context, fwk.CycleState, *corev1.Pod, []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	return nil, nil
}

func (absent) Filter(context.Context, fwk.CycleState, *corev1.Pod, fwk.NodeInfo) *fwk.Status {
	return nil
}

func (absent) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// quiet keeps the plugins from logging about pods and nodes that do not exist, which is also slow at high verbosity.
func quiet(ctx context.Context) context.Context { return klog.NewContext(ctx, logr.Discard()) }
