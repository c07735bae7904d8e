package templates

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
)

// tally counts votes.
type tally[V cmp.Ordered] map[V]int

// winner returns the value with the most votes. A tie goes to the favourite, or else to the least value.
func (t tally[V]) winner(favourite V) V {
	best := favourite
	for value, votes := range t {
		if votes > t[best] || votes == t[best] && best != favourite && value < best {
			best = value
		}
	}
	return best
}

// isExtended tells resources that plugins add from the kubelet's own.
func isExtended(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

// learnKubelet takes the most common amount of each of the kubelet's resources. A tie goes to the last one, or else the smaller.
// A node that became Ready after youngSince may yet get a resource that it lacks.
func (l *learnedTemplate) learnKubelet(settled []*observed.Node, youngSince time.Time) {
	capacity := func(n *observed.Node) corev1.ResourceList { return n.Status.Capacity }
	allocatable := func(n *observed.Node) corev1.ResourceList { return n.Status.Allocatable }
	l.Capacity = l.voteResources(l.Capacity, settled, capacity, youngSince)
	l.Allocatable = l.voteResources(l.Allocatable, settled, allocatable, youngSince)

	// Features come with the kubelet's version, which the newest nodes show best.
	newest := newestFirst(settled)[:min(len(settled), 3)]
	votes := tally[string]{}
	for _, node := range newest {
		for _, feature := range node.Status.DeclaredFeatures {
			votes[feature]++
		}
	}
	l.Features = slices.DeleteFunc(slices.Sorted(maps.Keys(votes)), func(feature string) bool { return 2*votes[feature] < len(newest) })
}

func (l *learnedTemplate) voteResources(
	last corev1.ResourceList, settled []*observed.Node, of func(*observed.Node) corev1.ResourceList, youngSince time.Time,
) corev1.ResourceList {
	// A node whose kubelet has never reported has nothing to say.
	settled = slices.DeleteFunc(slices.Clone(settled), func(n *observed.Node) bool { return len(of(n)) == 0 })
	names := sets.KeySet(last).Union(sets.KeySet(l.declared().Allocatable))
	alike := runsWithOneList(settled, of)
	for _, nodes := range alike {
		for name := range of(nodes[0]) {
			names.Insert(name)
		}
	}
	result := overlay(last)
	for name := range names {
		if isExtended(name) {
			continue
		}
		votes, amounts, f := tally[float64]{}, map[float64]resource.Quantity{}, resourceFact(name)
		before, wasLearned := last[name]
		for _, nodes := range alike {
			amount, count := of(nodes[0])[name], 0
			for _, node := range nodes {
				if l.learnsFrom(node, f) && (!amount.IsZero() || before.IsZero() || !observed.Since(node.Node).After(youngSince)) {
					count++
				}
			}
			if value := amount.AsApproximateFloat64(); count > 0 {
				if votes[value] == 0 {
					amounts[value] = amount
				}
				votes[value] += count
			}
		}
		favourite := -1.0
		if wasLearned && !before.IsZero() {
			favourite = before.AsApproximateFloat64()
		}
		if len(votes) > 0 {
			result[name] = amounts[votes.winner(favourite)]
		}
	}
	return result
}

// runsWithOneList splits the nodes where the list changes. The informer lets equal nodes share theirs.
func runsWithOneList(nodes []*observed.Node, of func(*observed.Node) corev1.ResourceList) (runs [][]*observed.Node) {
	address := func(i int) uintptr { return reflect.ValueOf(of(nodes[i])).Pointer() }
	start := 0
	for i := 1; i <= len(nodes); i++ {
		if i == len(nodes) || address(i) != address(start) {
			runs = append(runs, nodes[start:i])
			start = i
		}
	}
	return runs
}

const unlimited = 1 << 30

func attachLimit(driver storagev1.CSINodeDriver) int32 {
	if driver.Allocatable == nil || driver.Allocatable.Count == nil {
		return unlimited
	}
	return *driver.Allocatable.Count
}

// learnCSIDrivers keeps the drivers that most nodes have, with their most common attach limit. A tie changes nothing.
func (l *learnedTemplate) learnCSIDrivers(settled []*observed.Node) {
	limits := map[string]tally[int32]{}
	for _, node := range settled {
		for _, driver := range node.Sim.CSIDrivers() {
			if limits[driver.Name] == nil {
				limits[driver.Name] = tally[int32]{}
			}
			limits[driver.Name][attachLimit(driver)]++
		}
	}
	last := l.CSIDrivers
	l.CSIDrivers = nil
	for _, name := range sets.List(sets.KeySet(limits)) {
		present := 0
		for _, votes := range limits[name] {
			present += votes
		}
		wasLearned := slices.ContainsFunc(last, func(d storagev1.CSINodeDriver) bool { return d.Name == name })
		if 2*present < len(settled) || 2*present == len(settled) && !wasLearned {
			continue
		}
		driver := storagev1.CSINodeDriver{Name: name}
		if limit := limits[name].winner(-1); limit != unlimited {
			driver.Allocatable = &storagev1.VolumeNodeResources{Count: &limit}
		}
		l.CSIDrivers = append(l.CSIDrivers, driver)
	}
}
