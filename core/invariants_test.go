package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// oracle judges a simulation from the world alone. The fakes add to it: a pool checks its bounds and that no node
// is deleted twice, removeNode that no workload is left, and the API server that no pod is deleted.
type oracle struct {
	// These gather all that the autoscaler may believe, from the last moment at which no watch lagged: the pods
	// that need room with their sizes, the nodes that give none, and how much of each target is not expected to arrive.
	wanting  map[hardware]map[string]int
	unusable sets.Set[string]
	givenUp  map[*stock]int
	// initializedFor has the last process that saw each node with all its GPUs.
	initializedFor map[string]*Autoscaler
	// orderedFor has the ids of the replacements that have ordered, and loopAt is when the last loop began.
	orderedFor sets.Set[string]
	loopAt     time.Time
}

func (s *simulation) beforeLoop() {
	defer s.lock()()
	s.loopAt = time.Now()
	if !s.lagging() || s.wanting == nil {
		s.wanting = map[hardware]map[string]int{cpuOnly: {}, viaDRA: {}, viaPlugins: {}}
		s.unusable = sets.New[string]()
		s.givenUp = map[*stock]int{}
	}
	for i, a := range s.apps {
		for _, pod := range list(s.world, func(pod *corev1.Pod) bool { return pod.Labels["app"] == a.name }) {
			s.wanting[s.story.Apps[i].Hardware][pod.Name] = s.story.Apps[i].Quarters
		}
	}
	for i := 0; len(s.objects) > 0 && i < s.story.Batch.Request+s.story.Batch.Buffer; i++ {
		s.wanting[s.stocks[0].hardware][fmt.Sprint("placeholder-", i)] = 4
	}
	for _, p := range s.stocks {
		absent := p.target
		for name := range p.machines {
			node := s.node(name)
			if node == nil || p.leaving[name] {
				continue
			}
			absent--
			waitedOut := p.hardware != cpuOnly && s.gpus[name] < allGPUs && time.Since(node.CreationTimestamp.Time) >= startupTime &&
				s.initializedFor[name] != s.autoscaler
			if waitedOut || node.Spec.Unschedulable || taints.Has(node, taints.Deletion) || taints.Has(node, taints.Replacing) {
				s.unusable.Insert(name)
			}
		}
		if absent <= 0 && !s.lagging() {
			p.shortSince = time.Now()
		} else if p.failure != nil || p.readErr != nil || time.Since(p.shortSince) > provisionTime {
			s.givenUp[p] = max(s.givenUp[p], absent)
		}
	}
}

// mostNodesFor bounds the nodes that pods of these sizes can need, however the scheduler has spread them: a node is
// added only for a pod that fits on none of the others. For pods of one size the bound is exact.
func mostNodesFor(quarters []int) (most int) {
	for i, last := range quarters {
		smallest := slices.Min(quarters)
		tooFull, nodes, rest := (4-last)/smallest*smallest+smallest, 1, 0
		for _, size := range slices.Delete(slices.Clone(quarters), i, i+1) {
			if size >= tooFull {
				nodes++
			} else {
				rest += size
			}
		}
		most = max(most, nodes+rest/tooFull)
	}
	return most
}

// checkOrder asserts that no node is ordered twice, and that the cluster's limit holds.
func (s *simulation) checkOrder(ordered *stock, delta int) {
	defer s.lock()()
	usable, total := 0, delta
	for _, p := range s.stocks {
		total += p.target
		if p.unreadAtStart && p.readErr != nil { // only its Nodes can be known
			registered := slices.DeleteFunc(slices.Collect(maps.Keys(p.machines)), func(name string) bool { return s.node(name) == nil })
			total -= max(p.target-len(registered), 0)
		} else if p.readErr != nil { // what the operator has added since cannot be known
			total -= max(p.target-p.lastReadTarget, 0)
		}
		if p.hardware != ordered.hardware || p != ordered && s.hasGangs() {
			continue
		}
		usable += p.target - s.givenUp[p]
		if s.options.ScaleUp.EnforceMinSize {
			usable -= p.min
		}
		for name := range p.machines {
			if s.unusable.Has(name) && !p.leaving[name] {
				usable--
			}
		}
	}
	pods := slices.Collect(maps.Values(s.wanting[ordered.hardware]))
	if needed := mostNodesFor(pods); !s.isRecorded(ordered, delta) && usable+delta > needed && !s.dead.Load() {
		s.t.Errorf("%d more for %s, though %d pods need %d nodes and %d are there or on their way", delta, ordered.name,
			len(pods), needed, usable)
	}
	if limit := s.story.MaxNodesTotal; limit > 0 && total > limit && !s.dead.Load() {
		s.t.Errorf("%d more for %s make %d nodes, and the limit is %d", delta, ordered.name, total, limit)
	}
	if quota := s.story.Batch.Quota; quota > 0 && len(s.objects) > 0 && total > quota && !s.dead.Load() {
		s.t.Errorf("%d more for %s make %d nodes, and the quota is %d", delta, ordered.name, total, quota)
	}
}

func (s *simulation) checkEviction(pod *corev1.Pod) {
	defer s.lock()()
	if pod.Annotations[podkind.AnnotationPrefix+"safe-to-evict"] == "false" {
		s.t.Errorf("protected pod %s was evicted", pod.Name)
	}
	if node := s.node(pod.Spec.NodeName); node != nil && !taints.Has(node, taints.Deletion) {
		s.checkRoom(node, []*corev1.Pod{pod})
	}
}

func (s *simulation) checkTainting(node *corev1.Node) {
	defer s.lock()()
	s.unusable.Insert(node.Name)
	s.checkRoom(node, s.podsOn(node.Name))
	if blind := !s.deniedAt.IsZero() &&
		time.Since(s.deniedAt) > permissionInterval+stepTime; blind || s.refreshErr != nil || s.stockOf(node).readErr != nil {
		s.t.Errorf("the removal of %s began on a partial view", node.Name)
	}
}

// checkCluster holds at every moment, with or without a process.
func (s *simulation) checkCluster() {
	defer s.lock()()
	for _, p := range s.stocks {
		surplus := len(p.machines) - p.target
		for name := range p.machines {
			node := s.node(name)
			if node == nil {
				continue
			}
			tainted := taints.Has(node, taints.Deletion)
			if tainted {
				surplus--
			}
			if foreign := s.cordoned.Has(name); foreign && !node.Spec.Unschedulable {
				s.t.Errorf("the operator's cordon on %s was lifted", name)
			} else if node.Spec.Unschedulable && !foreign && !tainted {
				s.t.Errorf("%s stays cordoned", name)
			}
		}
		if p.byTaint && surplus > 0 {
			s.t.Errorf("the target of %s leaves the cloud to take an untainted node", p.name)
		}
	}
}

func (s *simulation) afterLoop(err error) {
	unlock := s.lock()
	if err != nil {
		s.transcript.note("the loop failed: %v", err)
	}
	troubled := s.dead.Load() || s.refreshErr != nil || !s.deniedAt.IsZero() || time.Since(s.troubledAt) < 2*stepTime
	if err != nil && !troubled {
		s.t.Errorf("the loop failed: %v", err)
	}
	for kind := range s.panicsByKind() {
		if kind != "NodeGroup" || s.broken == nil {
			s.t.Errorf("a panic over a %s was contained, which the story did not cause", kind)
		}
	}
	for name, count := range s.gpus {
		if count == allGPUs && err == nil && !s.lagging() {
			s.initializedFor[name] = s.autoscaler
		}
	}
	informed := !troubled && !s.lagging() && !slices.ContainsFunc(s.stocks, func(p *stock) bool { return p.readErr != nil })
	if unlock(); informed {
		s.checkTaints()
	}
}

// unsettled names what is still to be done once faults have stopped, or is empty.
func (s *simulation) unsettled() string {
	defer s.lock()()
	if len(s.timers) > 0 || s.lagging() {
		return "a fault goes on"
	}
	nodes, hasRoom := list[corev1.Node](s.world, nil), sets.New[hardware]()
	isUsable := func(node *corev1.Node) bool { return node.Name != strayNode && !node.Spec.Unschedulable }
	// --scale-up-from-zero=false stops all scaling in a cluster without a ready node.
	scales := s.options.Health.ScaleUpFromZero || slices.ContainsFunc(nodes, isUsable)
	for _, p := range s.stocks {
		if p.target < p.max && (s.story.MaxNodesTotal == 0 || len(nodes) < s.story.MaxNodesTotal) {
			hasRoom.Insert(p.hardware)
		}
		if len(p.machines) != p.target {
			return fmt.Sprintf("%s has %d machines for a target of %d", p.name, len(p.machines), p.target)
		}
		for name := range p.machines {
			switch node := s.node(name); {
			case node == nil:
				return name + " has not joined"
			case taints.Has(node, taints.Deletion):
				return name + " is still tainted"
			case recordOn(node) != nil || taints.Has(node, taints.Replacing) && s.gpus[name] != allGPUs/2:
				return name + " is still marked for replacement"
			case scales && s.options.ScaleDown.Enabled && p.target > p.min &&
				!slices.ContainsFunc(s.podsOn(name), func(pod *corev1.Pod) bool { return !podkind.DaemonSetOrStatic(pod) }):
				return name + " is idle"
			}
		}
	}
	for _, pod := range s.podsOn("") {
		if scales && hasRoom.Has(hardware(pod.Spec.NodeSelector[hardwareLabel])) && s.gangCouldRun(pod, len(nodes)) {
			return pod.Name + " could run"
		}
	}
	return ""
}
