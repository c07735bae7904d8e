package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/access"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/quotas"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

// providerError marks a loop's error as the provider's.
type providerError struct{ error }

func (e providerError) Unwrap() error { return e.error }

// observe brings the view of the cluster up to date, and judges it. It writes nothing.
func (a *Autoscaler) observe(ctx context.Context, now time.Time) (seen iteration.Observation, err error) {
	defer a.metrics.Time("updateClusterState")()
	if err := a.watches.check(ctx); err != nil {
		return seen, err
	}
	if err := a.refresh(ctx); err != nil {
		return seen, err
	}
	a.snapshot.Sync()
	a.gangs.Observe(ctx, now)
	seen.Cluster, seen.Underway = a.read(ctx, now)
	if err := errors.Join(a.learner.Prepare(ctx, seen.Cluster.Groups), a.checkpoints.Load(ctx), a.history.Load(ctx)); err != nil {
		return seen, err
	}
	seen.Templates = a.classify(ctx, seen.Cluster)
	seen.State = a.tracker.Update(seen.Cluster)
	seen.Quotas = quotas.Read(a.quotas)
	seen.Cluster.Quotas = seen.Quotas.Valid
	a.readiness.SimulateInitialized(ctx, seen.Cluster.Nodes)
	seen.Usage = a.meter.Measure(seen.Cluster, seen.Templates)
	return seen, nil
}

func (a *Autoscaler) refresh(ctx context.Context) error {
	defer a.metrics.Time("cloudProviderRefresh")()
	err := a.CloudProvider.Refresh(ctx)
	if apierrors.IsForbidden(err) {
		err = &access.MissingError{Permissions: []string{err.Error()}}
	}
	if err != nil {
		return providerError{fmt.Errorf("refreshing provider %s: %w", a.CloudProvider.Name(), err)}
	}
	return nil
}

// classify sorts the nodes by readiness and recomputes the templates. Each needs the other: a template says when a
// node has started, and only from those that have is a template learned.
func (a *Autoscaler) classify(ctx context.Context, cluster *observed.Cluster) map[string]*cacontext.TemplateNodeInfo {
	registry := a.TemplateNodeInfoRegistry
	before := registry.GetNodeInfos()
	// A group that is new to this process gets its template first. Until then only a node's age settles it.
	if slices.ContainsFunc(cluster.Groups, func(g *observed.Group) bool { return before[g.ID()] == nil }) {
		a.readiness.ClassifyBeforeTemplates(cluster)
		_ = registry.Recompute(ctx, cluster.Groups, cluster.Now) // the next call meets the same errors
		before = registry.GetNodeInfos()
	}
	a.readiness.ClassifyAll(cluster)
	if err := registry.Recompute(ctx, cluster.Groups, cluster.Now); err != nil {
		klog.FromContext(ctx).Error(err, "Some groups keep their last template")
	}
	templates := registry.GetNodeInfos()
	for _, group := range cluster.Groups {
		if was, is := before[group.ID()], templates[group.ID()]; was == nil || is == nil || was.Expected.Version != is.Expected.Version {
			a.readiness.Classify(group.Nodes, cluster.Now)
		}
	}
	return templates
}

// guardedSource turns a panic over one group's template into that group's error.
type guardedSource struct {
	source cacontext.TemplateSource
	guard  *contain.Guard
}

func (s guardedSource) ComputeTemplate(
	ctx context.Context, group *observed.Group, now time.Time,
) (_ *cacontext.TemplateNodeInfo, err error) {
	defer s.guard.Recover(contain.Group(group.Name()), func() { err = contain.ErrPanic })
	return s.source.ComputeTemplate(ctx, group, now)
}
