package simulator

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/interpodaffinity"
)

var (
	affinityMismatch             = fwk.NewStatus(fwk.UnschedulableAndUnresolvable, interpodaffinity.ErrReasonAffinityRulesNotMatch)
	antiAffinityMismatch         = fwk.NewStatus(fwk.Unschedulable, interpodaffinity.ErrReasonAntiAffinityRulesNotMatch)
	existingAntiAffinityMismatch = fwk.NewStatus(fwk.Unschedulable, interpodaffinity.ErrReasonExistingAntiAffinityRulesNotMatch)
)

// podsByDomain counts something in each domain of a topology key, and keeps no zeros.
type podsByDomain struct {
	key     string
	domains map[string]int
	// sum stands for the content of domains.
	sum *uint64
}

func (p podsByDomain) anyInDomainOf(node *corev1.Node) bool {
	domain, ok := node.Labels[p.key]
	return ok && p.domains[domain] > 0
}

// antiAffinityTerm is one anti-affinity term, with where the placed pods are that have it.
type antiAffinityTerm struct {
	podsByDomain
	id   string
	term fwk.AffinityTerm
}

// antiAffinityIndex holds each distinct term once. Between two Syncs it only grows.
type antiAffinityIndex struct {
	byID map[string]*antiAffinityTerm
	// byLabels finds the terms that may match a pod.
	byLabels topologyIndex[*antiAffinityTerm]
}

func (r *antiAffinityIndex) set(entry *antiAffinityTerm, present bool) {
	required := labels.Set{}
	requirements, _ := entry.term.Selector.Requirements()
	for _, requirement := range requirements {
		if value, exact := entry.term.Selector.RequiresExactMatch(requirement.Key()); exact {
			required[requirement.Key()] = value
		}
	}
	r.byLabels.set(required, entry, present, func(a, b *antiAffinityTerm) int { return cmp.Compare(a.id, b.id) })
	if present {
		r.byID[entry.id] = entry
	} else {
		delete(r.byID, entry.id)
	}
}

func (r *antiAffinityIndex) count(node *Node, pod *Pod, delta int) {
	for i, id := range pod.antiAffinityIDs {
		entry := r.byID[id]
		if entry == nil {
			term := pod.info.RequiredAntiAffinityTerms[i]
			entry = &antiAffinityTerm{podsByDomain{key: term.TopologyKey, domains: map[string]int{}, sum: new(uint64)}, id, term}
			r.set(entry, true)
		}
		if domain, ok := node.Object().Labels[entry.key]; ok {
			addCount(entry.domains, domain, delta)
			*entry.sum += uint64(delta) * hashOf(domain)
		}
	}
}

func (r *antiAffinityIndex) prune() {
	for _, entry := range r.byID {
		if len(entry.domains) == 0 {
			r.set(entry, false)
		}
	}
}

// termID is equal for terms that select the same pods in the same domains.
func termID(pod *corev1.Pod, term *corev1.PodAffinityTerm) string {
	return pod.Namespace + " " + fingerprint(term)
}

// affinity checks a pod's required affinity and anti-affinity, and that of placed pods against it, by counters.
type affinity struct {
	pod             *Pod
	namespaceLabels labels.Set
	// requires has an entry per affinity term, and counts the pods that match all terms.
	requires      []podsByDomain
	matchesItself bool
	// avoids has an entry per anti-affinity term. avoidedBy is as of when the index had this many known terms.
	avoids, avoidedBy []podsByDomain
	antiAffinityIndex *antiAffinityIndex
	known             int
}

// refusal also reports whether the cause is on the node itself.
func (a *affinity) refusal(node *corev1.Node) (status *fwk.Status, local bool) {
	for _, p := range a.requires {
		// The first of a set of pods that want each other may go anywhere.
		if !p.anyInDomainOf(node) && (!labels.Set(node.Labels).Has(p.key) || !a.matchesItself || a.anyPodMatches()) {
			return affinityMismatch, false
		}
	}
	for _, p := range a.avoids {
		if p.anyInDomainOf(node) {
			return antiAffinityMismatch, p.key == corev1.LabelHostname
		}
	}
	a.catchUp()
	for _, p := range a.avoidedBy {
		if p.anyInDomainOf(node) {
			return existingAntiAffinityMismatch, p.key == corev1.LabelHostname
		}
	}
	return nil, false
}

func (a *affinity) catchUp() {
	if a.known == len(a.antiAffinityIndex.byID) {
		return
	}
	a.known = len(a.antiAffinityIndex.byID)
	a.avoidedBy = nil
	for _, entry := range a.antiAffinityIndex.byLabels.near(a.pod.Labels) {
		if entry.term.Matches(a.pod.Pod, a.namespaceLabels) {
			a.avoidedBy = append(a.avoidedBy, entry.podsByDomain)
		}
	}
}

func (a *affinity) anyPodMatches() bool {
	return slices.ContainsFunc(a.requires, func(p podsByDomain) bool { return len(p.domains) > 0 })
}

func (s *Snapshot) affinityOf(pod *Pod) *affinity {
	a := &affinity{pod: pod, antiAffinityIndex: &s.antiAffinityIndex}
	if namespace, err := s.namespaces.Get(pod.Namespace); err == nil {
		a.namespaceLabels = namespace.Labels
	}
	for i, id := range pod.antiAffinityIDs {
		term := s.withNamespaces(pod.info.RequiredAntiAffinityTerms[i])
		a.avoids = append(a.avoids, s.podsByDomain(id, term, func(other *Pod) bool { return term.Matches(other.Pod, nil) }))
	}

	var id string
	var terms []fwk.AffinityTerm
	for i, term := range pod.info.RequiredAffinityTerms {
		id += termID(pod.Pod, &fwk.GetPodAffinityTerms(pod.Spec.Affinity)[i])
		terms = append(terms, s.withNamespaces(term))
	}
	matchesAll := func(other *Pod) bool {
		return !slices.ContainsFunc(terms, func(term fwk.AffinityTerm) bool { return !term.Matches(other.Pod, nil) })
	}
	for _, term := range terms {
		a.requires = append(a.requires, s.podsByDomain(id, term, matchesAll))
	}
	a.matchesItself = matchesAll(pod)
	return a
}

func (s *Snapshot) podsByDomain(id string, term fwk.AffinityTerm, selects func(*Pod) bool) podsByDomain {
	key := term.TopologyKey
	l := s.layout(key, nil, func(node *corev1.Node) (string, bool) { return labels.Set(node.Labels).Lookup(key) })
	c := s.counter(key+" "+id, l, term.Selector, selects)
	return podsByDomain{key: key, domains: c.pods, sum: c.sum}
}

// withNamespaces replaces a term's namespace selector by the namespaces that it selects.
func (s *Snapshot) withNamespaces(term fwk.AffinityTerm) fwk.AffinityTerm {
	if term.NamespaceSelector.Empty() {
		return term
	}
	selected, _ := s.namespaces.List(term.NamespaceSelector) // a cache does not fail
	term.Namespaces = term.Namespaces.Clone()
	term.NamespaceSelector = labels.Nothing()
	for _, namespace := range selected {
		term.Namespaces.Insert(namespace.Name)
	}
	return term
}
