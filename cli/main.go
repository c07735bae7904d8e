// Package cli is the process around the loop: flags, logging, clients, HTTP endpoints, leader election and exit.
// It is the only importer of concrete providers.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/record"
	"k8s.io/component-base/logs"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/core"
	"k8s.io/autoscaler/cluster-autoscaler/core/access"
	"k8s.io/autoscaler/cluster-autoscaler/core/snapshotz"
	"k8s.io/autoscaler/cluster-autoscaler/internal/events"
	"k8s.io/autoscaler/cluster-autoscaler/internal/version"
)

// loopGCPercent is below Go's 100: the heap is mostly a cache of the cluster, and a loop makes little garbage beside it.
const loopGCPercent = 30

// Main runs a subcommand, or the autoscaler until it is told to stop, and returns the exit code.
func Main(args []string) int {
	if len(args) > 0 && commands[args[0]] != nil {
		return commands[args[0]].exitCode(args[1:], os.Stdin, os.Stdout, os.Stderr)
	}
	s, err := parseFlags(args, os.Stdout)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		return 0
	case err == nil && s.printVersion:
		fmt.Println("cluster-autoscaler", version.String())
		return 0
	case err == nil:
		err = s.startLogging()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cluster-autoscaler:", err)
		return 2
	}
	defer logs.FlushLogs()
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(loopGCPercent)
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT)
	defer stop()
	if err := run(ctx, s); err != nil && ctx.Err() == nil {
		klog.Background().Error(err, "Exiting")
		return 1
	}
	klog.Background().Info("Stopped")
	return 0
}

func run(ctx context.Context, s *settings) error {
	registry, health := prometheus.NewRegistry(), &health{limits: s.health}
	klog.FromContext(ctx).Info("Starting", "version", version.String())
	var snapshots *snapshotz.Endpoint
	if s.snapshots {
		snapshots = snapshotz.NewEndpoint()
	}
	closeServer, err := serve(s.address, endpoints(registry, health, snapshots, s.profiling))
	if err != nil {
		return err
	}
	defer closeServer()
	page := &statusPage{}
	closePage, err := page.serve(ctx, s.statusAddress, s.statusAddressChosen)
	if err != nil {
		return err
	}
	defer closePage()

	fence := newFence(s.election.RenewDeadline.Duration, s.election.LeaseDuration.Duration)
	s.cloud.Fence = fence.check
	clients, err := connect(ctx, s.client, fence)
	if err != nil {
		return err
	}
	if err := awaitPermissions(ctx, clients, s, health); err != nil {
		return err
	}
	s.cloud.RESTConfig = clients.config
	s.cloud.Kube = clients.kube
	s.cloud.Nodes = clients.informers.Core().V1().Nodes().Lister()
	provider, err := s.newProvider(ctx)
	if err != nil {
		return err
	}
	if calls, ok := provider.(prometheus.Collector); ok {
		registry.MustRegister(calls)
	}
	if err := core.ValidateExpanders(ctx, s.options, provider); err != nil {
		return err
	}

	// Events outlive the signal, so that those about undone work are still sent.
	eventsCtx, stopEvents := context.WithCancel(context.WithoutCancel(ctx))
	defer stopEvents()
	var recorder record.EventRecorder = &record.FakeRecorder{} // it drops them
	if !s.options.DryRun {
		recorder = events.Broadcast(eventsCtx, clients.events.CoreV1(), s.duplicateEvents)
	}
	work := func(ctx context.Context) error {
		autoscaler, err := core.New(ctx, s.options, core.Dependencies{
			Provider: provider, Kube: clients.kube, Housekeeping: clients.housekeeping, Dynamic: clients.dynamic,
			Informers: clients.informers, Watcher: clients.watcher, Recorder: recorder, Metrics: registry, Snapshots: snapshots,
		})
		if err != nil {
			return err
		}
		page.handler.Store(new(autoscaler.StatusHandler(s.savedFlags)))
		klog.FromContext(ctx).Info("Caches are synced; starting the loop", "provider", s.provider)
		// Undoing drains and closing the provider share Kubernetes' default grace period of 30 s.
		closing, giveUp := context.WithCancel(context.WithoutCancel(ctx))
		defer giveUp()
		context.AfterFunc(ctx, func() { time.AfterFunc(25*time.Second, giveUp) })
		autoscaler.Run(ctx, core.Schedule{
			Interval: s.scanInterval,
			Frequent: s.frequentLoops,
			Began:    health.loopBegan,
			Ended:    health.loopEnded,
		})
		if !s.options.DryRun {
			closeProvider(closing, provider)
		}
		return nil
	}
	if !s.election.LeaderElect {
		return work(ctx)
	}
	return lead(ctx, clients.election, s, fence, recorder, work)
}

// awaitPermissions stays up, failing the health check, until every required permission is granted.
func awaitPermissions(ctx context.Context, clients *clients, s *settings, health *health) error {
	const retry = 5 * time.Second
	rules := access.Required(s.options)
	if s.election.LeaderElect {
		rules = append(rules, access.Rule{
			Group:     "coordination.k8s.io",
			Resources: "leases",
			Verbs:     "get update",
			Namespace: s.options.Namespace,
			Name:      s.election.ResourceName,
		})
	}
	for {
		err := access.Require(ctx, clients.housekeeping, rules...)
		if !health.notePermissions(err) {
			return err
		}
		klog.FromContext(ctx).Error(err, "Waiting for permissions")
		select {
		case <-time.After(retry):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func closeProvider(ctx context.Context, provider cloudprovider.CloudProvider) {
	if closer, ok := provider.(cloudprovider.Closer); ok {
		if err := closer.Close(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "The provider did not close cleanly")
		}
	}
}
