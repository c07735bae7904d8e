package templates

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

// sample is the hardware that one node would show when idle, as far as it may be learned.
type sample struct {
	nodeHardware
	node *observed.Node
	held []devices.Allocation
	// guessed counts, per driver, the devices that were filled in because they are in use and hidden.
	guessed map[string]int
	// completed lists the drivers whose devices were taken from an idle node.
	completed []string
	// short is set by the vote, for a node that lacks some of the group's hardware or has it in another form.
	short bool
}

// isSteady reports whether it means anything that the node lacks something.
func (s *sample) isSteady() bool {
	return s.node.Settled && !s.node.Recovering && s.node.State == observed.Ready && !s.node.HasReportedFault()
}

func (l *Learner) samples(known *learnedTemplate, nodes []*observed.Node) []*sample {
	samples := make([]*sample, len(nodes))
	inUse := sets.New[string]()
	for i, node := range nodes {
		samples[i] = l.sample(known, node)
		for _, allocation := range samples[i].held {
			inUse.Insert(allocation.Driver)
		}
	}
	for name := range inUse {
		completeBusy(name, known.Hardware.driver(name), samples)
	}
	return samples
}

func (l *Learner) sample(known *learnedTemplate, node *observed.Node) *sample {
	s := &sample{node: node, nodeHardware: nodeHardware{resources: corev1.ResourceList{}}, held: l.snapshot.Held(node.Sim)}
	for name, allocatable := range node.Status.Allocatable {
		if isExtended(name) && !allocatable.IsZero() && known.learnsFrom(node, hardwareFact(gpu.IsResource(name), resourceFact(name))) {
			// A plugin's unhealthy device leaves allocatable and stays in capacity.
			s.resources[name] = allocatable
			if capacity := node.Status.Capacity[name]; capacity.Cmp(allocatable) > 0 {
				s.resources[name] = capacity
			}
		}
	}
	s.devices = node.Sim.Devices()
	for _, allocation := range s.held {
		if _, done := s.guessed[allocation.Driver]; done {
			continue
		}
		if driver := s.devices.Driver(allocation.Driver); driver.Device(allocation.Pool, allocation.Device) == nil {
			s.guessed = overlay(s.guessed, map[string]int{driver.Name: driver.Hidden(s.held)})
			s.devices = s.devices.With(withHidden(driver, s.held))
		}
	}
	s.devices = slices.DeleteFunc(slices.Clone(s.devices), func(d devices.Driver) bool {
		return !known.learnsFrom(node, hardwareFact(l.gpus.Has(d.Name), driverFact(d.Name)))
	})
	return s
}

// description is one driver's devices, with how many of them are guesses.
type description struct {
	devices.Driver
	guessed int
}

// compare sorts the better description first.
func (d description) compare(other description) int {
	return cmp.Or(cmp.Compare(d.guessed, other.guessed), cmp.Compare(other.Detail, d.Detail))
}

// completeBusy gives a busy node the devices of an idle one, or the learned ones, where being in use explains the
// difference. Drivers hide a device in use, some of its attributes, or its passthrough twin.
func completeBusy(name string, known storedDriver, samples []*sample) {
	own := func(s *sample) description { return description{s.devices.Driver(name), s.guessed[name]} }
	byShape := map[string]description{}
	for _, s := range samples {
		d := own(s)
		if best, seen := byShape[d.Shape]; !seen || d.compare(best) < 0 {
			byShape[d.Shape] = d
		}
	}
	candidates := []description{{known.driver(), known.Guessed}}
	for _, shape := range slices.Sorted(maps.Keys(byShape)) {
		candidates = append(candidates, byShape[shape])
	}
	slices.SortStableFunc(candidates, description.compare)

	for _, s := range samples {
		busy := own(s)
		if busy.Count == 0 || !slices.ContainsFunc(s.held, func(a devices.Allocation) bool { return a.Driver == name }) {
			continue
		}
		i := slices.IndexFunc(candidates, func(d description) bool {
			return d.compare(busy) < 0 && d.Count >= busy.Count && d.Lacking(s.node.Sim.Devices().Driver(name), s.held).Count == 0
		})
		if i < 0 {
			continue
		}
		s.devices = s.devices.With(candidates[i].Driver)
		s.completed = append(s.completed, name)
		delete(s.guessed, name)
		if candidates[i].guessed > 0 {
			s.guessed[name] = candidates[i].guessed
		}
	}
}

// withHidden adds the devices that are in use and no longer published, as copies of a published sibling if
// there is one. The first node to show them all replaces the guess.
func withHidden(driver devices.Driver, held []devices.Allocation) devices.Driver {
	pools := slices.Clone(driver.Pools)
	var sibling resourcev1.Device
	if len(pools) == 0 {
		pools = []devices.Pool{{}}
	} else {
		sibling = pools[0].Devices[len(pools[0].Devices)-1]
	}
	names := sets.New[string]()
	for _, a := range held {
		if a.Driver == driver.Name && driver.Device(a.Pool, a.Device) == nil {
			names.Insert(a.Device)
		}
	}
	pools[0].Devices = slices.Clone(pools[0].Devices)
	for _, name := range sets.List(names) {
		sibling.Name = name
		if driver.Device(pools[0].Name, name) != nil {
			sibling.Name += "-in-use"
		}
		pools[0].Devices = append(pools[0].Devices, sibling)
	}
	slices.SortFunc(pools[0].Devices, func(a, b resourcev1.Device) int { return cmp.Compare(a.Name, b.Name) })
	return devices.NewDriver(driver.Name, pools)
}
