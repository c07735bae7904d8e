// Package expander picks, among the groups that could take pending pods, the one to grow.
package expander

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// Option is what one group could do. It has at least one node and one pod.
type Option struct {
	GroupID  string
	Template *cacontext.TemplateNodeInfo
	Nodes    int
	Pods     []Pod

	// These are found when first needed, since an option may stand for many rounds.
	lot   string
	waste *float64
}

// Pod is a pod on an option's nodes.
type Pod struct {
	*simulator.Pod
	Class simulator.Class
	// GPUShare is the part of one node's GPUs that the pod takes.
	GPUShare float64
}

// Round is what surrounds one choice.
type Round struct {
	Now         time.Time
	ClusterSize int
	Templates   map[string]*cacontext.TemplateNodeInfo
}

// Sources is what expanders consult.
type Sources struct {
	Options  config.ScaleUp
	Provider cloudprovider.CloudProvider
	// Priorities returns the priority ConfigMap, or nil.
	Priorities func() *corev1.ConfigMap
	Recorder   record.EventRecorder
}

// filter keeps the options that it likes best. It may reuse the slice.
type filter func(context.Context, Round, []*Option) []*Option

var constructors = map[string]func(context.Context, Sources) (filter, error){
	"least-waste": lowest(waste),
	"least-nodes": lowest(func(o *Option) float64 { return float64(o.Nodes) }),
	"most-pods":   lowest(func(o *Option) float64 { return -float64(len(o.Pods)) }),
	"random":      lowest(func(*Option) float64 { return 0 }),
	"price":       newPrice,
	"grpc":        newRemote,
	"priority":    newPriority,
}

// Chain applies expanders in order.
type Chain struct {
	names   []string
	filters []filter
}

// Validate checks the value of --expander.
func Validate(names []string) error {
	for i, name := range names {
		switch {
		case constructors[name] == nil:
			return fmt.Errorf("unknown expander %q; there are %s", name, strings.Join(slices.Sorted(maps.Keys(constructors)), ", "))
		case slices.Contains(names[:i], name):
			return fmt.Errorf("expander %s is named twice", name)
		case slices.Contains(names[:i], "random"):
			return fmt.Errorf("expander %s follows random, which leaves it nothing to choose", name)
		}
	}
	return nil
}

// New builds the chain that the options name. What it connects to is closed when ctx ends.
func New(ctx context.Context, sources Sources) (*Chain, error) {
	chain := &Chain{names: sources.Options.Expanders}
	if err := Validate(chain.names); err != nil {
		return nil, err
	}
	for _, name := range chain.names {
		next, err := constructors[name](ctx, sources)
		if err != nil {
			return nil, fmt.Errorf("expander %s: %w", name, err)
		}
		chain.filters = append(chain.filters, next)
	}
	return chain, nil
}

// LeadsWithLeastWaste is false where the operator has put another preference first.
func (c *Chain) LeadsWithLeastWaste() bool { return len(c.names) > 0 && c.names[0] == "least-waste" }

// Choose returns the option to take, or nil for none.
func (c *Chain) Choose(ctx context.Context, round Round, options []*Option) *Option {
	for i, keep := range c.filters {
		// The first expander may refuse even a single option.
		if len(options) > min(i, 1) {
			options = keep(ctx, round, options)
		}
	}
	if len(options) == 0 {
		return nil
	}
	// The lot is drawn from the pods' UIDs: random to an operator, but the same for a leader that takes over.
	for _, o := range options {
		if o.lot == "" {
			o.lot = digest.Of([]string{o.GroupID, string(o.Pods[0].UID)})
		}
	}
	return slices.MinFunc(options, func(a, b *Option) int { return cmp.Compare(a.lot, b.lot) })
}

func lowest(score func(*Option) float64) func(context.Context, Sources) (filter, error) {
	return func(context.Context, Sources) (filter, error) {
		return func(_ context.Context, _ Round, options []*Option) []*Option { return keepLowest(options, score) }, nil
	}
}

// keepLowest drops every option whose score is infinite.
func keepLowest(options []*Option, score func(*Option) float64) []*Option {
	const tolerance = 1e-9
	scores, best := make([]float64, len(options)), math.MaxFloat64
	for i, o := range options {
		scores[i] = score(o)
		if scores[i] < best {
			best = scores[i]
		}
	}
	kept := options[:0]
	for i, o := range options {
		if scores[i] <= best+tolerance {
			kept = append(kept, o)
		}
	}
	return kept
}

// waste adds up the unused shares of the option's CPU, memory and GPUs.
func waste(o *Option) float64 {
	if o.waste != nil {
		return *o.waste
	}
	var milliCPU, memory, gpus float64
	for _, pod := range o.Pods {
		requests := pod.Requests()
		milliCPU += float64(requests.MilliCPU)
		memory += float64(requests.Memory)
		gpus += pod.GPUShare
	}
	nodes, capacity := float64(o.Nodes), o.Template.Node.Status.Capacity
	unused := 2 - milliCPU/(nodes*float64(max(capacity.Cpu().MilliValue(), 1))) - memory/(nodes*float64(max(capacity.Memory().Value(), 1)))
	if o.Template.GPUs > 0 {
		unused += 1 - gpus/nodes
	}
	o.waste = &unused
	return unused
}
