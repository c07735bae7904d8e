package core

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/core/access"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/buffers"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/custom"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/quotas"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/requests"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
	apiv1 "k8s.io/autoscaler/cluster-autoscaler/internal/apis/v1"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis/v1beta1"
)

// batch serves gangs and the kinds of autoscaling.x-k8s.io. A part whose flag is off is nil.
type batch struct {
	podGroups  *gangs.PodGroups
	gangs      *gangs.Tracker
	requests   *requests.Processor
	buffers    *buffers.Injector
	controller *buffers.Controller
	quotas     *quotas.Store
	// exports return the objects of each kind, for a snapshot.
	exports []func() []*unstructured.Unstructured
}

// withoutUnservable turns the batch kinds off where there is no client for them.
func withoutUnservable(ctx context.Context, options config.Options, deps Dependencies) config.Options {
	if deps.Dynamic == nil && (options.Requests.Enabled || options.Buffers.Controller || options.Buffers.Injection || options.Quotas) {
		klog.FromContext(ctx).Info("ProvisioningRequests, CapacityBuffers and CapacityQuotas are left out")
		options.Requests.Enabled = false
		options.Buffers = config.Buffers{}
		options.Quotas = false
	}
	return options
}

// watchBatch must precede the start of the informers.
func (a *Autoscaler) watchBatch(ctx context.Context, deps Dependencies, grants access.Grants) (err error) {
	options, wake := a.Options, func(string) { a.watches.wake() }
	shapes := custom.Shapes{Guard: a.Guard}
	if access.UsesPodTemplates(options) {
		shapes.PodTemplates = deps.Informers.Core().V1().PodTemplates().Lister()
	}
	if grants.ClaimTemplates {
		shapes.ClaimTemplates = deps.Informers.Resource().V1().ResourceClaimTemplates().Lister()
	}
	a.exports = append(a.exports, a.podGroups.Export)
	var errs []error
	if options.Requests.Enabled {
		store := custom.NewStore[apiv1.ProvisioningRequestSpec, apiv1.ProvisioningRequestStatus](deps.Dynamic, apis.ProvisioningRequest)
		a.requests = requests.NewProcessor(options, store, shapes, a.snapshot, a.pods)
		a.exports = append(a.exports, store.Export)
		errs = append(errs, store.Watch(ctx, deps.Dynamic, wake))
	}
	if options.Buffers.Controller || options.Buffers.Injection {
		store := custom.NewStore[v1beta1.CapacityBufferSpec, v1beta1.CapacityBufferStatus](deps.Dynamic, apis.CapacityBuffer)
		a.buffers = &buffers.Injector{
			Store:           store,
			Shapes:          shapes,
			Snapshot:        a.snapshot,
			Enabled:         options.Buffers.Injection,
			ExpendableBelow: options.Pods.ExpendableBelow,
		}
		a.exports = append(a.exports, store.Export)
		changed := func(string) {}
		if access.ControlsBuffers(options) {
			if a.controller, err = buffers.NewController(ctx, buffers.Sources{
				Store:     store,
				Shapes:    shapes,
				Kube:      deps.Housekeeping,
				Dynamic:   deps.Dynamic,
				Informers: deps.Informers,
				Admit:     options.Buffers.Admit,
				Quotas:    grants.ResourceQuotas,
			}); err != nil {
				return err
			}
			changed = a.controller.Enqueue
		}
		errs = append(errs, store.Watch(ctx, deps.Dynamic, changed))
	}
	if options.Quotas {
		a.quotas = custom.NewStore[v1beta1.CapacityQuotaSpec, v1beta1.CapacityQuotaStatus](deps.Dynamic, apis.CapacityQuota)
		a.exports = append(a.exports, a.quotas.Export)
		errs = append(errs, a.quotas.Watch(ctx, deps.Dynamic, wake))
	}
	return errors.Join(errs...)
}
