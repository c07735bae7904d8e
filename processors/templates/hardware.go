package templates

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

// learnHardware puts each family of hardware to the vote, until two newer nodes settle with another shape.
// It returns the nodes that are ready and have all of it.
func (l *Learner) learnHardware(known *learnedTemplate, sourceNodes []*observed.Node, now time.Time) (sound []*observed.Node) {
	h := &known.Hardware
	sourceNodes = slices.DeleteFunc(slices.Clone(sourceNodes), func(n *observed.Node) bool { return !h.Agreement.includes(n) })
	samples := l.samples(known, sourceNodes)
	sampleOf := func(node *observed.Node) *sample { return samples[slices.Index(sourceNodes, node)] }

	before := h.nodeHardware().shape()
	l.learnFamilies(known, samples)
	current := h.nodeHardware()
	if current.shape() != before {
		h.Agreement.confirm(now)
	}
	replacement := h.Agreement.review(current.shape(), sourceNodes, func(node *observed.Node) string {
		if node.HasReportedFault() {
			return ""
		}
		// Nodes with nothing, or without any GPU, show a broken driver and not a new shape.
		if s := sampleOf(node); len(s.guessed) == 0 && !s.isEmpty() && (s.hasGPUs(l.gpus) || !current.hasGPUs(l.gpus)) {
			return s.shape()
		}
		return ""
	}, now)
	if replacement != nil {
		*h = learnedHardware{Absent: h.Absent, Agreement: h.Agreement}
		l.learnFamilies(known, l.samples(known, []*observed.Node{replacement}))
		return l.learnHardware(known, sourceNodes, now)
	}
	known.noteAbsentHardware(sourceNodes, l.gpus)

	for _, s := range samples {
		if s.isSteady() && !s.short {
			sound = append(sound, s.node)
		}
	}
	// A group that has never shown its GPUs has a failed driver, or with many nodes runs none.
	if len(sound) < 3 && known.declared().gpus(l.gpus) > 0 && !current.hasGPUs(l.gpus) {
		return nil
	}
	return sound
}

func (l *Learner) learnFamilies(known *learnedTemplate, samples []*sample) {
	h := &known.Hardware
	families := h.nodeHardware().addFamilies(sets.New[fact]())
	for _, s := range samples {
		s.addFamilies(families)
	}
	h.SeenOn = overlay(h.SeenOn)
	maps.DeleteFunc(h.SeenOn, func(family fact, _ []types.UID) bool { return !families.Has(family) })
	for _, family := range sets.List(families) {
		l.newHardwareVote(known, family, samples).decide(h)
	}
}

// noteAbsentHardware notes declared hardware that settled nodes lack. Declared GPUs are never marked absent, only replaced.
func (l *learnedTemplate) noteAbsentHardware(sourceNodes []*observed.Node, gpus gpu.Drivers) {
	var declared []fact
	for name := range l.declared().Allocatable {
		if isExtended(name) && !gpu.IsResource(name) {
			declared = append(declared, resourceFact(name))
		}
	}
	for _, driver := range l.declared().Drivers {
		if !gpus.Has(driver.Name) {
			declared = append(declared, driverFact(driver.Name))
		}
	}
	// What such a node does have is learned, and laid over the declaration.
	missing := sets.New(l.Hardware.Absent...)
	for _, f := range declared {
		if slices.ContainsFunc(sourceNodes, func(n *observed.Node) bool { return n.Settled && l.learnsFrom(n, f) }) {
			missing.Insert(f)
		}
	}
	l.Hardware.Absent = sets.List(missing)
}
