package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/core"
)

// validate finishes what parsing began, and returns the first thing that is wrong.
func (s *settings) validate(flags *pflag.FlagSet) error {
	// A chart can render an empty list as an empty value. As a prefix, that would match every taint.
	flags.Visit(func(f *pflag.Flag) {
		if list, ok := f.Value.(pflag.SliceValue); ok {
			_ = list.Replace(slices.DeleteFunc(list.GetSlice(), func(v string) bool { return v == "" || v == "[]" })) // strings cannot fail
		}
	})
	older, _ := flags.GetStringArray("ignore-taint") // the flag exists
	s.options.Taints.Startup = append(s.options.Taints.Startup, older...)
	s.logFile = flags.Lookup("log-file").Value.String()
	if len(older) > 0 {
		s.notes = append(s.notes, "--ignore-taint is deprecated; use --startup-taint")
	}
	if !s.options.ScaleDown.Enabled {
		s.notes = append(s.notes, "Scale-down is off. Upstream has deprecated --scale-down-enabled")
	}
	for _, name := range []string{"scale-down-utilization-threshold", "scale-down-gpu-utilization-threshold"} {
		share, _ := flags.GetFloat64(name) // the flags exist
		if err := config.CheckThreshold(share); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
	}
	s.options.Lease = s.election.ResourceName

	if s.options.DryRun {
		s.election.LeaderElect = false
		s.cloud.DryRun = true
		s.client.readOnly = true
		s.notes = append(s.notes, "This is a dry run: it takes no lease, and changes nothing")
	}
	s.statusAddressChosen = flags.Changed("status-address")
	s.options.ScaleDown.GrowthHoldsAllGroups = flags.Changed("scale-down-delay-after-add") || flags.Changed("scale-down-delay-type-local")
	s.provisionTimeChosen = flags.Changed("max-node-provision-time")
	s.client.local = s.provider == "kwok" && os.Getenv("KWOK_PROVIDER_MODE") == "local"

	if err := core.Validate(s.options); err != nil {
		return err
	}
	for _, name := range s.options.Pods.BypassedSchedulers {
		if allowed := s.options.Pods.AllowedSchedulers; len(allowed) > 0 && !slices.Contains(allowed, name) {
			return fmt.Errorf("--bypassed-scheduler-names has %q, which --allowed-scheduler-names lacks", name)
		}
	}
	if len(s.options.Removal.Bands) > 0 && flags.Changed("max-graceful-termination-sec") {
		return errors.New("--drain-priority-config and --max-graceful-termination-sec cannot both be given")
	}
	if s.scanInterval <= 0 {
		return errors.New("--scan-interval must be above 0")
	}
	if s.election.LeaderElect && s.election.ResourceLock != "leases" {
		return errors.New("--leader-elect-resource-lock must be leases")
	}
	var err error
	flags.Visit(func(f *pflag.Flag) {
		err = cmp.Or(err, s.checkCompatibility(f))
		numeric := slices.Contains([]string{"duration", "int", "float64"}, f.Value.Type())
		if numeric && strings.HasPrefix(f.Value.String(), "-") && !slices.Contains(mayBeNegative, f.Name) {
			err = cmp.Or(err, fmt.Errorf("--%s must not be negative", f.Name))
		}
	})
	return err
}

// mayBeNegative are the numeric flags for which a negative value has a meaning.
var mayBeNegative = []string{"expendable-pods-priority-cutoff", "kube-client-qps", "max-graceful-termination-sec", "max-nodes-total",
	"max-nodes-per-scaleup", "scale-down-non-empty-candidates-count", "scale-down-unready-time", "scale-down-unneeded-time"}
