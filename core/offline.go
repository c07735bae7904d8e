package core

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/core/document"
)

// OfflineCluster is a cluster that exists only in memory.
type OfflineCluster struct {
	Kube      kubernetes.Interface
	Informers informers.SharedInformerFactory
	Dynamic   dynamic.Interface
	Provider  cloudprovider.CloudProvider
	Now       time.Time
	// Notes is called after the loop, for what the plan should say besides.
	Notes func() []string
}

// PlanOffline runs one loop on a cluster from files, as a dry run, and returns its decision.
// What only spreads work over time is turned off, so that the one loop shows where many would lead.
func PlanOffline(ctx context.Context, options config.Options, cluster OfflineCluster) (document.Document, error) {
	const unlimited = 1 << 20
	options.DryRun = true
	options.Pods.NewPodDelay = 0
	options.Pods.NewGPUPodDelay = 0
	options.GroupDefaults.UnneededTime = 0
	options.GroupDefaults.UnreadyTime = 0
	options.ScaleDown.DelayAfterAdd = 0
	options.Moves.MinAge = 0
	options.Moves.SearchAll = true
	options.Requests.Batch = true
	options.Requests.BatchSize = unlimited
	options.ScaleDown.MaxParallelism = unlimited
	options.ScaleDown.MaxDrainParallelism = unlimited

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	kube := cluster.Kube
	a, err := New(ctx, options, Dependencies{
		Provider: cluster.Provider, Kube: kube, Housekeeping: kube, Watcher: kube, Informers: cluster.Informers,
		Dynamic: cluster.Dynamic, Recorder: &record.FakeRecorder{}, Metrics: prometheus.NewRegistry(),
	})
	if err != nil {
		return nil, err
	}
	if _, err := a.RunOnce(ctx, cluster.Now); err != nil {
		return nil, err
	}
	return a.board.Forecast(cluster.Notes()), nil
}
