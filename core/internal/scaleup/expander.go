package scaleup

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
)

// expander picks the option to take (U7).
type expander struct {
	filters []filter
	// sparesGPUs keeps a pod from getting a GPU node of its own while a group without GPUs takes it.
	sparesGPUs bool
}

type filter func([]*option) []*option

var filters = map[string]filter{
	"least-waste": keepLowest((*option).waste),
	"least-nodes": keepLowest(func(o *option) float64 { return float64(o.nodes) }),
	"most-pods":   keepLowest(func(o *option) float64 { return -float64(len(o.steps)) }),
	"random":      func(options []*option) []*option { return options },
}

// ValidateExpanders checks the value of --expander.
func ValidateExpanders(names []string) error {
	_, err := newExpander(names)
	return err
}

func newExpander(names []string) (expander, error) {
	chain := expander{sparesGPUs: len(names) > 0 && names[0] == "least-waste"}
	for i, name := range names {
		switch {
		case filters[name] == nil:
			return chain, fmt.Errorf("unknown expander %q; there are %s", name, strings.Join(slices.Sorted(maps.Keys(filters)), ", "))
		case slices.Contains(names[:i], name):
			return chain, fmt.Errorf("expander %s is named twice", name)
		case slices.Contains(names[:i], "random"):
			return chain, fmt.Errorf("expander %s follows random, which leaves it nothing to choose", name)
		}
		chain.filters = append(chain.filters, filters[name])
	}
	return chain, nil
}

func (e expander) choose(options []*option) *option {
	for _, keep := range e.filters {
		if len(options) > 1 {
			options = keep(options)
		}
	}
	if len(options) == 0 {
		return nil
	}
	// The lot is drawn from the pods' UIDs: random to an operator, but the same for a leader that takes over.
	lot := func(o *option) string { return digest.Of([]string{o.group.ID(), string(o.steps[0].class.pods[0].UID)}) }
	return slices.MinFunc(options, func(a, b *option) int { return cmp.Compare(lot(a), lot(b)) })
}

func keepLowest(score func(*option) float64) filter {
	const tolerance = 1e-9
	return func(options []*option) []*option {
		scores, lowest := map[*option]float64{}, math.Inf(1)
		for _, o := range options {
			scores[o] = score(o)
			lowest = min(lowest, scores[o])
		}
		return slices.DeleteFunc(options, func(o *option) bool { return scores[o] > lowest+tolerance })
	}
}
