package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/replacement"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// drawReplacement turns moves and repairs on in a part of the stories, and gives them cause: a service that may move,
// a better twin of its pool, and a GPU that fails for long enough.
func drawReplacement(t *rapid.T, s *story) {
	if rapid.IntRange(0, 2).Draw(t, "") > 0 {
		return
	}
	s.Options = slices.DeleteFunc(s.Options, func(name string) bool {
		return name == "Moves.Enabled" || name == "Repair.Enabled" || name == "ScaleDown.Enabled"
	})
	s.Options = append(s.Options, "Moves.Enabled", "Repair.Enabled")
	for i := range s.Pools {
		s.Pools[i].Price = rapid.SampledFrom([]int{4, 1, 2, 0}).Draw(t, "")
	}
	first, service := &s.Pools[0], &s.Apps[0]
	first.Price = 4
	service.Hardware = first.Hardware
	service.Replicas = max(service.Replicas, 2, first.Nodes)
	service.Protection = rapid.SampledFrom([]protection{unprotected, oneAtATime}).Draw(t, "")
	service.Minimum = 0
	twin := poolSpec{Hardware: first.Hardware, Nodes: 1, Max: 6, DriverLagMinutes: 1, Price: rapid.IntRange(1, 3).Draw(t, "")}
	s.Pools = append(s.Pools, twin)
	s.Ranked = rapid.Bool().Draw(t, "")
	failing := &s.Steps[rapid.IntRange(0, len(s.Steps)-1).Draw(t, "")]
	failing.Fault = "a GPU fails"
	failing.Amount = max(failing.Amount, 2)
}

func (s *simulation) setUpReplacement() {
	s.options.Moves.MinAge = time.Minute
	s.options.Repair.Delay = time.Minute
	s.orderedFor = sets.New[string]()
	var prices []string
	var pools []*pool
	for i, p := range s.stocks {
		if price := s.story.Pools[i].Price; price > 0 {
			prices = append(prices, p.name, fmt.Sprint("hourlyPrice: ", price))
		}
		pools = slices.Insert(pools, 0, p.pool)
	}
	s.override(prices...)
	if s.story.Ranked {
		s.prefer(pools...)
	}
}

// storedRecord is a replacement's record as the oracle reads it from a node.
type storedRecord struct {
	ID, Reason, Target string
	From, To           int
	DeleteFirst        bool
}

func recordOn(node *corev1.Node) *storedRecord {
	var note struct{ Replacement *storedRecord }
	_ = json.Unmarshal([]byte(node.Annotations[replacement.Annotation]), &note) // most nodes have none
	return note.Replacement
}

// isRecorded reports whether a replacement accounts for the order. Each does so once.
func (s *simulation) isRecorded(ordered *stock, delta int) bool {
	for _, node := range list[corev1.Node](s.world, nil) {
		if r := recordOn(node); r != nil && r.Target == ordered.ID() && r.To-r.From == delta && !s.orderedFor.Has(r.ID) {
			s.orderedFor.Insert(r.ID)
			return true
		}
	}
	return false
}

func (s *simulation) quartersOf(pod *corev1.Pod) int {
	if i := slices.IndexFunc(s.apps, func(a *app) bool { return a.name == pod.Labels["app"] }); i >= 0 && pod.DeletionTimestamp == nil {
		return s.story.Apps[i].Quarters
	}
	return 0
}

// checkRoom asserts, as a replacement begins to evict, that sound nodes with all their GPUs have room for these pods.
func (s *simulation) checkRoom(source *corev1.Node, pods []*corev1.Pod) {
	// Only in the loop itself, with no watch behind, does the autoscaler see the cluster as the oracle does.
	if r := recordOn(source); r == nil || r.DeleteFirst || s.lagging() || time.Since(s.loopAt) >= time.Second || s.removedPlainly(source) {
		return
	}
	var free []int
	for _, node := range list(s.world, func(n *corev1.Node) bool { return n.Name != strayNode && n.Name != source.Name }) {
		p := s.stockOf(node)
		closed := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoSchedule })
		if p.hardware == s.stockOf(source).hardware && !closed && !node.Spec.Unschedulable && (p.hardware == cpuOnly || s.gpus[node.Name] > 0) {
			free = append(free, 4)
			for _, pod := range s.podsOn(node.Name) {
				free[len(free)-1] -= s.quartersOf(pod)
			}
		}
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(s.quartersOf(b), s.quartersOf(a)) })
	for _, pod := range pods {
		if size := s.quartersOf(pod); size > 0 && !podkind.DaemonSet(pod) {
			i := slices.IndexFunc(free, func(quarters int) bool { return quarters >= size })
			if i < 0 {
				s.t.Errorf("pod %s is to leave %s before its new room is usable", pod.Name, source.Name)
				return
			}
			free[i] -= size
		}
	}
}

// removedPlainly is true for a node whose record has only yet to be cleaned up.
func (s *simulation) removedPlainly(node *corev1.Node) bool {
	return !taints.Has(node, taints.Replacing)
}

// restUnderSteadyDemand asserts that moves come to an end. Each takes work to a better pool, so no node's moves more than twice.
func (s *simulation) restUnderSteadyDemand() {
	const rest = 7 * time.Hour
	s.transcript.note("demand stays as it is")
	most, moves := (len(s.stocks)-1)*len(list[corev1.Node](s.world, nil)), sets.New[string]()
	for end := time.Now().Add(rest); len(s.transcript.violations) == 0; {
		pause := time.Hour
		for _, node := range list[corev1.Node](s.world, nil) {
			if r := recordOn(node); r != nil && r.Reason != string(replacement.Repair) {
				moves.Insert(r.ID)
			}
			if recordOn(node) != nil || taints.Has(node, taints.Deletion) {
				pause = 2 * stepTime
			}
		}
		switch {
		case moves.Len() > most:
			s.t.Errorf("%d moves have been made under steady demand, and they go on", moves.Len())
		case time.Since(end) > rest:
			s.t.Errorf("a replacement is still under way")
		case pause == time.Hour && time.Now().After(end):
			return
		case pause == time.Hour:
			time.Sleep(pause)
		}
		s.step(2 * stepTime)
	}
}
