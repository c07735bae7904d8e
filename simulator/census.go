package simulator

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
)

// census counts pods per topology domain, so that a placement with spread or affinity need not visit every pod.
// A counter is made on first use, follows every change, and lasts until the next Sync.
type census struct {
	counters map[string]*counter
	layouts  map[string]*layout
	indexes  []labelIndex
	// unanchored counters require no label value, and so must see every pod.
	unanchored []*counter
}

// layout says which domain a node belongs to, and how many nodes each domain has.
type layout struct {
	domainOf func(*corev1.Node) (string, bool)
	nodes    map[string]int
}

// counter counts the pods that it selects in each domain of a layout.
type counter struct {
	*layout
	selects func(*Pod) bool
	pods    map[string]int
	// levels counts the domains that have pods, by their number of pods.
	levels map[int]int
}

// labelIndex sorts the placed pods by the value of one label.
type labelIndex struct {
	key     string
	cohorts map[string]*cohort
}

// cohort holds the placed pods with one label value, and the counters that require that value.
type cohort struct {
	pods     map[*Pod]*Node
	counters []*counter
}

func newCensus() census {
	return census{counters: map[string]*counter{}, layouts: map[string]*layout{}}
}

// countNode follows a node that joins the simulation, for a delta of 1, or leaves it, for -1.
func (c *census) countNode(node *Node, delta int) {
	for _, l := range c.layouts {
		l.count(node, delta)
	}
}

func (c *census) countPod(node *Node, pod *Pod, delta int) {
	for _, index := range c.indexes {
		if cohort := index.count(node, pod, delta); cohort != nil {
			for _, counter := range cohort.counters {
				counter.count(node, pod, delta)
			}
		}
	}
	for _, counter := range c.unanchored {
		counter.count(node, pod, delta)
	}
}

func (l *layout) count(node *Node, delta int) {
	if domain, ok := l.domainOf(node.Object()); ok {
		addCount(l.nodes, domain, delta)
	}
}

func (c *counter) count(node *Node, pod *Pod, delta int) {
	if !c.selects(pod) {
		return
	}
	domain, ok := c.domainOf(node.Object())
	if !ok {
		return
	}
	before := c.pods[domain]
	if before > 0 {
		addCount(c.levels, before, -1)
	}
	if addCount(c.pods, domain, delta) {
		c.levels[before+delta]++
	}
}

// fewest returns the number of pods in the emptiest domain.
func (c *counter) fewest() (fewest int) {
	if len(c.pods) < len(c.nodes) {
		return 0
	}
	for level := range c.levels {
		if fewest == 0 || level < fewest {
			fewest = level
		}
	}
	return fewest
}

func (x labelIndex) cohort(value string) *cohort {
	if x.cohorts[value] == nil {
		x.cohorts[value] = &cohort{pods: map[*Pod]*Node{}}
	}
	return x.cohorts[value]
}

// count returns the pod's cohort, or nil if it lacks the label.
func (x labelIndex) count(node *Node, pod *Pod, delta int) *cohort {
	value, ok := pod.Labels[x.key]
	if !ok {
		return nil
	}
	cohort := x.cohort(value)
	if delta > 0 {
		cohort.pods[pod] = node
	} else {
		delete(cohort.pods, pod)
	}
	return cohort
}

// layout returns the layout with this id, which must stand for all that domainOf depends on.
func (s *Snapshot) layout(id string, domainOf func(*corev1.Node) (string, bool)) *layout {
	l := s.census.layouts[id]
	if l == nil {
		l = &layout{domainOf: domainOf, nodes: map[string]int{}}
		for _, node := range s.nodes {
			l.count(node, 1)
		}
		s.census.layouts[id] = l
	}
	return l
}

// counter returns the counter with this id, which must stand for the layout and all that selects depends on.
// Every pod that is selected matches the selector.
func (s *Snapshot) counter(id string, l *layout, selector labels.Selector, selects func(*Pod) bool) *counter {
	if c := s.census.counters[id]; c != nil {
		return c
	}
	c := &counter{layout: l, selects: selects, pods: map[string]int{}, levels: map[int]int{}}
	s.census.counters[id] = c
	requirements, _ := selector.Requirements()
	i := slices.IndexFunc(requirements, func(r labels.Requirement) bool {
		return r.Operator() == selection.Equals || r.Operator() == selection.In
	})
	if i < 0 {
		s.census.unanchored = append(s.census.unanchored, c)
		s.eachPlaced(func(node *Node, pod *Pod) { c.count(node, pod, 1) })
		return c
	}
	index := s.labelIndex(requirements[i].Key())
	for value := range sets.New(requirements[i].ValuesUnsorted()...) {
		cohort := index.cohort(value)
		cohort.counters = append(cohort.counters, c)
		for pod, node := range cohort.pods {
			c.count(node, pod, 1)
		}
	}
	return c
}

func (s *Snapshot) labelIndex(key string) labelIndex {
	if i := slices.IndexFunc(s.census.indexes, func(x labelIndex) bool { return x.key == key }); i >= 0 {
		return s.census.indexes[i]
	}
	index := labelIndex{key: key, cohorts: map[string]*cohort{}}
	s.eachPlaced(func(node *Node, pod *Pod) { index.count(node, pod, 1) })
	s.census.indexes = append(s.census.indexes, index)
	return index
}

func (s *Snapshot) eachPlaced(visit func(*Node, *Pod)) {
	for _, node := range s.nodes {
		for _, pod := range node.pods {
			visit(node, pod)
		}
	}
}
