package simulator

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/interpodaffinity"
)

var (
	lacksCompany = fwk.NewStatus(fwk.UnschedulableAndUnresolvable, interpodaffinity.ErrReasonAffinityRulesNotMatch)
	avoidsOthers = fwk.NewStatus(fwk.Unschedulable, interpodaffinity.ErrReasonAntiAffinityRulesNotMatch)
	isAvoided    = fwk.NewStatus(fwk.Unschedulable, interpodaffinity.ErrReasonExistingAntiAffinityRulesNotMatch)
)

// presence counts something in each domain of a topology key, and keeps no zeros.
type presence struct {
	key     string
	domains map[string]int
}

func (p presence) around(node *corev1.Node) bool {
	domain, ok := node.Labels[p.key]
	return ok && p.domains[domain] > 0
}

// repellent is one anti-affinity term, with where the placed pods are that have it.
type repellent struct {
	presence
	term fwk.AffinityTerm
}

// repellents holds each distinct term once. Between two Syncs the list only grows.
type repellents struct {
	list []*repellent
	byID map[string]*repellent
}

func (r *repellents) count(node *Node, pod *Pod, delta int) {
	for i, id := range pod.repels {
		entry := r.byID[id]
		if entry == nil {
			term := pod.info.RequiredAntiAffinityTerms[i]
			entry = &repellent{term: term, presence: presence{key: term.TopologyKey, domains: map[string]int{}}}
			r.list, r.byID[id] = append(r.list, entry), entry
		}
		if domain, ok := node.Object().Labels[entry.key]; ok {
			addCount(entry.domains, domain, delta)
		}
	}
}

func (r *repellents) prune() {
	maps.DeleteFunc(r.byID, func(_ string, entry *repellent) bool { return len(entry.domains) == 0 })
	r.list = slices.DeleteFunc(r.list, func(entry *repellent) bool { return len(entry.domains) == 0 })
}

// termID is equal for terms that select the same pods in the same domains.
func termID(pod *corev1.Pod, term *corev1.PodAffinityTerm) string {
	return pod.Namespace + " " + fingerprint(term)
}

// affinity judges a pod's required affinity and anti-affinity, and that of placed pods against it, by counters.
type affinity struct {
	pod             *Pod
	namespaceLabels labels.Set
	// joins has an entry per affinity term, and counts the pods that match all terms.
	joins       []presence
	joinsItself bool
	// avoids has an entry per anti-affinity term. avoidedBy covers the first known entries of the repellents.
	avoids, avoidedBy []presence
	repellents        *repellents
	known             int
}

// refusal also reports whether the cause is on the node itself.
func (a *affinity) refusal(node *corev1.Node) (status *fwk.Status, local bool) {
	for _, p := range a.joins {
		// The first of a set of pods that want each other may go anywhere.
		if !p.around(node) && (!labels.Set(node.Labels).Has(p.key) || !a.joinsItself || a.hasCompany()) {
			return lacksCompany, false
		}
	}
	for _, p := range a.avoids {
		if p.around(node) {
			return avoidsOthers, p.key == corev1.LabelHostname
		}
	}
	for ; a.known < len(a.repellents.list); a.known++ {
		if entry := a.repellents.list[a.known]; entry.term.Matches(a.pod.Pod, a.namespaceLabels) {
			a.avoidedBy = append(a.avoidedBy, entry.presence)
		}
	}
	for _, p := range a.avoidedBy {
		if p.around(node) {
			return isAvoided, p.key == corev1.LabelHostname
		}
	}
	return nil, false
}

func (a *affinity) hasCompany() bool {
	return slices.ContainsFunc(a.joins, func(p presence) bool { return len(p.domains) > 0 })
}

func (s *Snapshot) affinityOf(pod *Pod) *affinity {
	a := &affinity{pod: pod, repellents: &s.repellents}
	if namespace, err := s.namespaces.Get(pod.Namespace); err == nil {
		a.namespaceLabels = namespace.Labels
	}
	for i, id := range pod.repels {
		term := s.withNamespaces(pod.info.RequiredAntiAffinityTerms[i])
		a.avoids = append(a.avoids, s.presence(id, term, func(other *Pod) bool { return term.Matches(other.Pod, nil) }))
	}

	var id string
	var terms []fwk.AffinityTerm
	for i, term := range pod.info.RequiredAffinityTerms {
		id, terms = id+termID(pod.Pod, &fwk.GetPodAffinityTerms(pod.Spec.Affinity)[i]), append(terms, s.withNamespaces(term))
	}
	matchesAll := func(other *Pod) bool {
		return !slices.ContainsFunc(terms, func(term fwk.AffinityTerm) bool { return !term.Matches(other.Pod, nil) })
	}
	for _, term := range terms {
		a.joins = append(a.joins, s.presence(id, term, matchesAll))
	}
	a.joinsItself = matchesAll(pod)
	return a
}

func (s *Snapshot) presence(id string, term fwk.AffinityTerm, selects func(*Pod) bool) presence {
	key := term.TopologyKey
	l := s.layout(key, func(node *corev1.Node) (string, bool) { return labels.Set(node.Labels).Lookup(key) })
	return presence{key: key, domains: s.counter(key+" "+id, l, term.Selector, selects).pods}
}

// withNamespaces replaces a term's namespace selector by the namespaces that it selects.
func (s *Snapshot) withNamespaces(term fwk.AffinityTerm) fwk.AffinityTerm {
	if term.NamespaceSelector.Empty() {
		return term
	}
	selected, _ := s.namespaces.List(term.NamespaceSelector) // a cache does not fail
	term.Namespaces, term.NamespaceSelector = term.Namespaces.Clone(), labels.Nothing()
	for _, namespace := range selected {
		term.Namespaces.Insert(namespace.Name)
	}
	return term
}
