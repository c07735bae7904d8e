package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
)

// Flags of upstream's that do nothing here carry one of these annotations.
const (
	// noEffect flags are accepted with one log line.
	noEffect = "no-effect"
	// refused flags stop the process unless they have their default, since ignoring them would change decisions.
	refused = "refused"
)

// addCompatibilityFlags lets a command line written for upstream parse.
func addCompatibilityFlags(f *pflag.FlagSet) {
	group := func(annotation, usage string, define func(g *pflag.FlagSet)) {
		g := pflag.NewFlagSet("", pflag.ContinueOnError)
		define(g)
		g.VisitAll(func(flag *pflag.Flag) { flag.Usage, flag.Annotations = usage, map[string][]string{annotation: nil} })
		f.AddFlagSet(g)
	}
	group(noEffect, "No effect: it tunes upstream's internals.", func(g *pflag.FlagSet) {
		g.Int("predicate-parallelism", 4, "")
		g.Int("cluster-snapshot-parallelism", 16, "")
		g.String("estimator", "binpacking", "")
		g.Bool("fastpath-binpacking-enabled", false, "")
		g.Bool("enable-graceful-degradation", false, "")
		g.Duration("pending-pods-batching-timeout", 4*time.Minute, "")
		g.Bool("enable-inter-pod-affinity-hostname-fast-path", false, "")
		g.Int("scheduler-verbosity", 0, "")
	})
	group(noEffect, "No effect, here or upstream.", func(g *pflag.FlagSet) {
		g.Int("scale-down-non-empty-candidates-count", 30, "")
		g.Float64("scale-down-candidates-pool-ratio", 0.1, "")
		g.Int("scale-down-candidates-pool-min-count", 50, "")
	})
	group(noEffect, "No effect: this is always on.", func(g *pflag.FlagSet) {
		g.Bool("enable-csi-node-aware-scheduling", false, "")
		g.Bool("force-ds", false, "")
		g.Bool("scale-from-unschedulable", false, "")
	})
	group(noEffect, "No effect: it is for a provider that this autoscaler lacks.", func(g *pflag.FlagSet) {
		g.Bool("async-node-groups", false, "")
		g.Bool("regional", false, "")
		g.Int("gce-concurrent-refreshes", 1, "")
		g.Duration("gce-mig-instances-min-refresh-wait-time", 5*time.Second, "")
		g.Bool("bulk-mig-instances-listing-enabled", false, "")
		g.Var(new(cidrsValue("130.211.0.0/22,209.85.152.0/22,209.85.204.0/22,35.191.0.0/16")), "cloud-provider-gce-lb-src-cidrs", "")
		g.Var(new(cidrsValue("130.211.0.0/22,35.191.0.0/16")), "cloud-provider-gce-l7lb-src-cidrs", "")
	})
	group(noEffect, "No effect: it tunes a feature that this autoscaler lacks.", func(g *pflag.FlagSet) {
		g.Duration("provisioning-request-initial-backoff-time", time.Minute, "")
		g.Duration("provisioning-request-max-backoff-time", 10*time.Minute, "")
		g.Int("provisioning-request-max-backoff-cache-size", 1000, "")
		g.Bool("check-capacity-batch-processing", false, "")
		g.Int("check-capacity-provisioning-request-max-batch-size", 10, "")
		g.Duration("check-capacity-provisioning-request-batch-timebox", 10*time.Second, "")
		g.String("check-capacity-processor-instance", "", "")
		g.Bool("capacity-buffer-pod-dry-run-enabled", true, "")
	})
	group(refused, "Must stay false: this autoscaler lacks ProvisioningRequests, CapacityBuffers and CapacityQuotas.", func(g *pflag.FlagSet) {
		g.Bool("enable-provisioning-requests", false, "")
		g.Bool("capacity-buffer-controller-enabled", false, "")
		g.Bool("capacity-buffer-pod-injection-enabled", false, "")
		g.Bool("capacity-quotas-enabled", false, "")
	})
	f.Lookup("leader-elect-resource-namespace").Annotations = map[string][]string{noEffect: nil}
}

// checkCompatibility is called for each flag that was given.
func (s *settings) checkCompatibility(flag *pflag.Flag) error {
	value := flag.Value.String()
	_, isRefused := flag.Annotations[refused]
	switch {
	case isRefused && value != flag.DefValue:
		return fmt.Errorf("--%s=%s: %s", flag.Name, value, flag.Usage)
	case flag.Name == "estimator" && value != flag.DefValue:
		return fmt.Errorf("--estimator: there is no estimator %q; the only one is %s", value, flag.DefValue)
	case flag.Name == "predicate-parallelism" && value == "0":
		return errors.New("--predicate-parallelism must be at least 1")
	}
	if _, ignored := flag.Annotations[noEffect]; ignored {
		s.notes = append(s.notes, fmt.Sprintf("--%s is accepted. %s", flag.Name, flag.Usage))
	}
	return nil
}
