package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"k8s.io/autoscaler/cluster-autoscaler/cli/plan"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/core/document"
)

const planHelp = `Usage: cluster-autoscaler plan -f FILE... [flags]

The files are kubectl's -o yaml or -o json, a snapshot, and new manifests. The autoscaler's own flags, such as
--expander and --max-nodes-total, apply too.
`

type planSettings struct {
	*settings
	files      []string
	groupLabel string
	format     document.Format
}

func parsePlanFlags(args []string, help io.Writer) (*planSettings, error) {
	s, flags := newFlags()
	p := &planSettings{settings: s, format: document.Table}
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = f.Name != "nodes" })
	flags.Lookup("nodes").Usage = "A group, as min:max:name. Its nodes are those whose --group-label has that name as its value."
	flags.StringArrayVarP(&p.files, "filename", "f", nil, "A file, a folder of .yaml, .yml and .json files, or - for standard input.")
	flags.StringVar(&p.groupLabel, "group-label", "",
		"The node label that names the groups of --nodes. Without it, groups come from NodePools or a snapshot.")
	flags.VarP(&p.format, "output", "o", "table, json or yaml.")
	describe(flags, help, planHelp)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	// A shell turns -f *.yaml into one flag and further arguments.
	p.files = append(p.files, flags.Args()...)
	if len(p.files) == 0 {
		return nil, errors.New("plan needs -f FILE, or -f - for standard input")
	}
	return p, s.validate(flags)
}

func runPlan(ctx context.Context, args []string, std streams) error {
	p, err := parsePlanFlags(args, std.out)
	if err != nil {
		return usageError{err}
	}
	progress := newProgressLine(std.err)
	defer progress.clear()
	cluster, err := readCluster(plan.Input{Files: p.files, Stdin: std.in, GroupResources: groupResources(), Progress: progress.reading})
	if err != nil {
		return err
	}
	if saved := capThresholds(cluster.Flags()); len(saved) > 0 {
		if i := slices.IndexFunc(saved, func(flag string) bool { return !isSaved(flag) }); i >= 0 {
			return fmt.Errorf("the snapshot has the flag %q, which this release does not take from one", saved[i])
		}
		p, err = parsePlanFlags(slices.Concat(saved, args), std.out)
		if err != nil {
			return fmt.Errorf("with the snapshot's flags: %w", err)
		}
	}
	progress.show("Planning")
	forecast, err := cluster.Plan(ctx, p.options, plan.Grouping{Label: p.groupLabel, Specs: p.cloud.NodeGroupSpecs})
	if err != nil {
		return err
	}
	progress.clear()
	return p.format.Write(std.out, forecast)
}

// readCluster collects garbage less often than usual. Reading makes much of it, and planning needs more memory anyway.
func readCluster(input plan.Input) (*plan.Cluster, error) {
	const gcPercent = 200
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(gcPercent))
	}
	return plan.Read(input)
}

// capThresholds lets a snapshot open whose autoscaler took a utilization threshold above 1, to the same effect as 1.
func capThresholds(saved []string) []string {
	capped := slices.Clone(saved)
	for i, flag := range saved {
		name, value, _ := strings.Cut(flag, "=")
		share, err := strconv.ParseFloat(value, 64)
		if strings.HasSuffix(name, "-utilization-threshold") && err == nil && config.CheckThreshold(share) != nil {
			capped[i] = name + "=1"
		}
	}
	return capped
}

// isSaved reports whether a snapshot records a flag, given as --name=value. Those that name a file or a server of
// the running autoscaler's would mean nothing elsewhere.
func isSaved(flag string) bool {
	name, _, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
	decisive := pflag.NewFlagSet("", pflag.ContinueOnError)
	addDecisionFlags(decisive, &config.Options{})
	return strings.HasPrefix(flag, "--"+name+"=") && name != "scheduler-config-file" && !strings.HasPrefix(name, "grpc-") &&
		(decisive.Lookup(name) != nil || slices.Contains([]string{"namespace", "status-config-map-name", "feature-gates"}, name))
}
