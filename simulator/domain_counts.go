package simulator

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
)

// domainCounts counts pods per topology domain, so that a placement with spread or affinity need not visit every pod.
// A counter is made on first use, follows every change, and lasts until the next Sync.
type domainCounts struct {
	counters map[string]*counter
	layouts  map[string]*layout
	// layoutsByLabels finds those in which a node may have a domain.
	layoutsByLabels topologyIndex[*layout]
	// nodesByLabel has the nodes by the key, then the value, of each label that a layout has required.
	nodesByLabel map[string]map[string]sets.Set[*Node]
	indexes      []labelIndex
	// unindexed counters require no label value, and so must see every pod.
	unindexed []*counter
}

// layout says which domain a node belongs to, and how many nodes each domain has.
type layout struct {
	id       string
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
	// sum stands for the content of pods.
	sum *uint64
}

// labelIndex sorts the placed pods by the value of one label.
type labelIndex struct {
	key     string
	buckets map[string]*bucket
}

// bucket holds the placed pods with one label value, and the counters that require that value.
type bucket struct {
	pods     map[*Pod]*Node
	counters []*counter
}

func newDomainCounts() domainCounts {
	return domainCounts{counters: map[string]*counter{}, layouts: map[string]*layout{}, nodesByLabel: map[string]map[string]sets.Set[*Node]{}}
}

// countNode follows a node that joins the simulation, for a delta of 1, or leaves it, for -1.
func (c *domainCounts) countNode(node *Node, delta int) {
	for _, l := range c.layoutsByLabels.near(node.Object().Labels) {
		l.count(node, delta)
	}
	for key := range c.nodesByLabel {
		c.indexNode(key, node, delta)
	}
}

func (c *domainCounts) indexNode(key string, node *Node, delta int) {
	byValue, value := c.nodesByLabel[key], node.Object().Labels[key]
	switch {
	case delta < 0:
		byValue[value].Delete(node)
	case byValue[value] == nil:
		byValue[value] = sets.New(node)
	default:
		byValue[value].Insert(node)
	}
}

// nodesWith returns, in no order, at least the nodes that have these labels.
func (s *Snapshot) nodesWith(required labels.Set) []*Node {
	if len(required) == 0 {
		return s.nodes
	}
	var candidates []sets.Set[*Node]
	for key, value := range required {
		if s.domainCounts.nodesByLabel[key] == nil {
			s.domainCounts.nodesByLabel[key] = map[string]sets.Set[*Node]{}
			for _, node := range s.nodes {
				s.domainCounts.indexNode(key, node, 1)
			}
		}
		candidates = append(candidates, s.domainCounts.nodesByLabel[key][value])
	}
	return slices.MinFunc(candidates, func(a, b sets.Set[*Node]) int { return cmp.Compare(a.Len(), b.Len()) }).UnsortedList()
}

func (c *domainCounts) countPod(node *Node, pod *Pod, delta int) {
	for _, index := range c.indexes {
		if bucket := index.count(node, pod, delta); bucket != nil {
			for _, counter := range bucket.counters {
				counter.count(node, pod, delta)
			}
		}
	}
	for _, counter := range c.unindexed {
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
	addCount(c.pods, domain, delta)
	*c.sum += uint64(delta) * hashOf(domain)
	if before+delta > 0 {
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

func (x labelIndex) bucket(value string) *bucket {
	if x.buckets[value] == nil {
		x.buckets[value] = &bucket{pods: map[*Pod]*Node{}}
	}
	return x.buckets[value]
}

// count returns the pod's bucket, or nil if it lacks the label.
func (x labelIndex) count(node *Node, pod *Pod, delta int) *bucket {
	value, ok := pod.Labels[x.key]
	if !ok {
		return nil
	}
	bucket := x.bucket(value)
	if delta > 0 {
		bucket.pods[pod] = node
	} else {
		delete(bucket.pods, pod)
	}
	return bucket
}

// layout returns the layout with this id, which must stand for all that domainOf depends on.
// A node has no domain without the required labels.
func (s *Snapshot) layout(id string, required labels.Set, domainOf func(*corev1.Node) (string, bool)) *layout {
	l := s.domainCounts.layouts[id]
	if l == nil {
		l = &layout{id: id, domainOf: domainOf, nodes: map[string]int{}}
		for _, node := range s.nodesWith(required) {
			l.count(node, 1)
		}
		s.domainCounts.layouts[id] = l
		s.domainCounts.layoutsByLabels.set(required, l, true, func(a, b *layout) int { return cmp.Compare(a.id, b.id) })
	}
	return l
}

// counter returns the counter with this id, which must stand for the layout and all that selects depends on.
// Every pod that is selected matches the selector.
func (s *Snapshot) counter(id string, l *layout, selector labels.Selector, selects func(*Pod) bool) *counter {
	if c := s.domainCounts.counters[id]; c != nil {
		return c
	}
	c := &counter{layout: l, selects: selects, pods: map[string]int{}, levels: map[int]int{}, sum: new(uint64)}
	s.domainCounts.counters[id] = c
	requirements, _ := selector.Requirements()
	i := slices.IndexFunc(requirements, func(r labels.Requirement) bool {
		return r.Operator() == selection.Equals || r.Operator() == selection.In
	})
	if i < 0 {
		s.domainCounts.unindexed = append(s.domainCounts.unindexed, c)
		s.eachPlaced(func(node *Node, pod *Pod) { c.count(node, pod, 1) })
		return c
	}
	index := s.labelIndex(requirements[i].Key())
	for value := range sets.New(requirements[i].ValuesUnsorted()...) {
		bucket := index.bucket(value)
		bucket.counters = append(bucket.counters, c)
		for pod, node := range bucket.pods {
			c.count(node, pod, 1)
		}
	}
	return c
}

func (s *Snapshot) labelIndex(key string) labelIndex {
	if i := slices.IndexFunc(s.domainCounts.indexes, func(x labelIndex) bool { return x.key == key }); i >= 0 {
		return s.domainCounts.indexes[i]
	}
	index := labelIndex{key: key, buckets: map[string]*bucket{}}
	s.eachPlaced(func(node *Node, pod *Pod) { index.count(node, pod, 1) })
	s.domainCounts.indexes = append(s.domainCounts.indexes, index)
	return index
}

func (s *Snapshot) eachPlaced(visit func(*Node, *Pod)) {
	for _, node := range s.nodes {
		for _, pod := range node.pods {
			visit(node, pod)
		}
	}
}
