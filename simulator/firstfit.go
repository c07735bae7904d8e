package simulator

import (
	"context"
	"math/bits"
	"slices"

	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

// blockSize is how many nodes of a list are passed over at once.
const blockSize = 64

// FirstFit places pods on the first node of a list that takes them. It skips the blocks of nodes that are too full for a pod,
// and the nodes that have refused one with the same constraints. It is valid only while no pod leaves those nodes,
// and their labels stay as they are.
type FirstFit struct {
	snapshot *Snapshot
	nodes    []*Node
	// roomiest holds, for each complete block, the rooms that no other node of it surpassed when it was last measured.
	roomiest [][]measuredRoom
	// cursors count the blocks at the start of the list that have refused a class for good.
	cursors map[Class]int
	// refused is keyed by classes of any size.
	refused map[Class]*refusals
	// labelled is over the whole list, the excluded nodes too.
	labelled nodesByLabel
}

type measuredRoom struct {
	size
	index int
}

// refusals have a bit for each node of a block.
type refusals struct {
	final []uint64
	// forNow are for the sake of pods elsewhere, and hold while the surroundings are these.
	forNow       []uint64
	surroundings uint64
}

// NewFirstFit starts a search over these nodes.
func (s *Snapshot) NewFirstFit(nodes []*Node) *FirstFit {
	return &FirstFit{
		snapshot: s, nodes: slices.Clone(nodes), roomiest: make([][]measuredRoom, len(nodes)/blockSize),
		cursors: map[Class]int{}, refused: map[Class]*refusals{},
		labelled: nodesByLabel{nodes: slices.Clone(nodes), byKey: map[string]*nodesByValue{}},
	}
}

// Add appends a node to the list.
func (f *FirstFit) Add(node *Node) {
	f.nodes = append(f.nodes, node)
	f.labelled.nodes = append(f.labelled.nodes, node)
	if len(f.nodes)%blockSize == 0 {
		f.roomiest = append(f.roomiest, nil)
	}
}

// Exclude takes a node out of the search until the next rollback. Pods may then leave it.
func (f *FirstFit) Exclude(node *Node) {
	if i := slices.Index(f.nodes, node); i >= 0 {
		f.nodes[i] = nil
		f.snapshot.onRollback(func() { f.nodes[i] = node })
	}
}

// scan is one pod's way through a list.
type scan struct {
	*FirstFit
	*preparation
	*refusals
	pod   *Pod
	class Class
	need  size
	wants *podDevices
	// labelSets has the nodes with each label that the pod or its volumes require.
	labelSets []nodeSet
	// filtered is nil until a node has passed the cheap checks.
	filtered *preFiltered
}

// Place returns the node that took the pod, or nil. A rollback of the placement also rolls the search back.
func (f *FirstFit) Place(ctx context.Context, pod *Pod, class Class) (chosen *Node) {
	s, start := f.snapshot, f.cursors[class]
	before := s.Mark()
	defer s.guard.Recover(contain.Pod(pod.Namespace, pod.Name), func() { s.abortPlacement(before) })
	c, cursor := scan{FirstFit: f, pod: pod, class: class, need: s.leastSize(pod)}, start
	for block := start; block*blockSize < len(f.nodes) && chosen == nil; block++ {
		final := true
		if f.hasRoom(block, c.need) {
			if c.preparation == nil {
				c.begin()
			}
			if c.wants != nil && c.wants.isSetAside() || c.filtered != nil && !c.filtered.status.IsSuccess() {
				break
			}
			chosen, final = c.tryBlock(ctx, block)
		}
		if final && cursor == block && block < len(f.roomiest) {
			cursor++
		}
	}
	if cursor > start {
		f.cursors[class] = cursor
		s.onRollback(func() { f.cursors[class] = start })
	}
	return chosen
}

// HasRoom is false if no node has the CPU and memory for the pod.
func (f *FirstFit) HasRoom(pod *Pod) bool {
	need := f.snapshot.leastSize(pod)
	for block := range f.roomiest {
		if f.hasRoom(block, need) {
			return true
		}
	}
	return slices.ContainsFunc(f.nodes[len(f.roomiest)*blockSize:], func(node *Node) bool { return node != nil && node.room.holds(need) })
}

// hasRoom is false if no node of the block has that much CPU and memory left.
func (f *FirstFit) hasRoom(block int, need size) bool {
	if block == len(f.roomiest) {
		return true
	}
	outdated := f.roomiest[block] == nil
	for _, was := range f.roomiest[block] {
		if !was.holds(need) {
			continue
		}
		if node := f.nodes[was.index]; node != nil && node.room.holds(need) {
			return true
		}
		outdated = true
	}
	if outdated {
		f.measure(block)
	}
	return outdated && f.hasRoom(block, need)
}

func (f *FirstFit) measure(block int) {
	old, rooms := f.roomiest[block], []measuredRoom{}
	for i := block * blockSize; i < (block+1)*blockSize; i++ {
		node := f.nodes[i]
		if node == nil || slices.ContainsFunc(rooms, func(r measuredRoom) bool { return r.holds(node.room.size) }) {
			continue
		}
		rooms = slices.DeleteFunc(rooms, func(r measuredRoom) bool { return node.room.holds(r.size) })
		rooms = append(rooms, measuredRoom{node.room.size, i})
	}
	f.roomiest[block] = rooms
	f.snapshot.onRollback(func() { f.roomiest[block] = old })
}

func (c *scan) begin() {
	c.preparation = c.snapshot.prepare(c.pod)
	c.wants = c.snapshot.devicesOf(c.pod)
	if c.pod.attachable > 0 && c.snapshot.scheduler.checksVolumes {
		for _, label := range c.snapshot.volumes.requiredBy(c.pod.Pod) {
			c.labelSets = append(c.labelSets, c.labelled.with(label[0], label[1]))
		}
	}
	for key, value := range c.required.labels {
		c.labelSets = append(c.labelSets, c.labelled.with(key, value))
	}
	c.refusals = c.refused[c.class.AnySize()]
	if c.refusals == nil {
		c.refusals = &refusals{}
		c.refused[c.class.AnySize()] = c.refusals
	}
	for len(c.final) <= len(c.roomiest) {
		c.final = append(c.final, 0)
		c.forNow = append(c.forNow, 0)
	}
	if now := c.sumOfCounts(); now != c.surroundings {
		c.surroundings = now
		clear(c.forNow)
	}
}

// tryBlock also reports whether all of the block's nodes have refused the pod for good.
func (c *scan) tryBlock(ctx context.Context, block int) (chosen *Node, final bool) {
	r, nodes := c.refusals, c.nodes[block*blockSize:min((block+1)*blockSize, len(c.nodes))]
	old, devices := r.final[block], c.wants.least()
	final = r.forNow[block] == 0
	left := (1<<len(nodes) - 1) &^ (old | r.forNow[block])
	for _, set := range c.labelSets {
		left &= set.block(block)
	}
	for ; left != 0 && chosen == nil; left &= left - 1 {
		i := bits.TrailingZeros64(left)
		if nodes[i] == nil || !nodes[i].room.holds(c.need) {
			continue
		}
		outcome := c.try(ctx, nodes[i], devices)
		switch outcome {
		case placed:
			chosen = nodes[i]
		case refusedForGood:
			r.final[block] |= 1 << i
		case refusedForNow:
			r.forNow[block] |= 1 << i
		}
		final = final && outcome == refusedForGood
	}
	if r.final[block] != old {
		c.snapshot.onRollback(func() { r.final[block] = old })
	}
	return chosen, final
}

type outcome int

const (
	placed outcome = iota
	// refusedForGood holds until a pod leaves the node.
	refusedForGood
	// refusedForNow holds while the counts of pods in each domain stay as they are.
	refusedForNow
	refusedOnce
)

// try is Place with the cheap checks first, on a node that has the CPU and memory.
func (c *scan) try(ctx context.Context, node *Node, devices int64) outcome {
	refused := func(final bool) outcome {
		if final {
			return refusedForGood
		}
		return refusedOnce
	}
	s := c.snapshot
	if c.demand.exceeds(node) || devices > 0 && devices > node.spareDevices() {
		return refusedForGood
	}
	if !c.required.Selects(node) {
		return refusedForGood
	}
	if status, local := c.neighbourRefusal(node.Object()); local {
		return refusedForGood
	} else if status != nil {
		return refusedForNow
	}
	if c.wants != nil && s.knownToRefuse(c.wants, node) {
		return refused(!c.class.sharesClaims)
	}
	key := refusalKey{c.class.key, node.version}
	if c.refusedBy.Has(key) {
		return refusedForGood
	}
	if c.filtered == nil {
		c.filtered = s.preFilterClass(ctx, c.preparation, c.pod, c.class)
	}
	if !s.filter(c.filtered, c.pod, node).IsSuccess() {
		final := c.counted && !c.class.contested && c.filtered.status.IsSuccess()
		if final && c.class.boundVolumes {
			c.refusedBy.Insert(key)
		}
		return refused(final)
	}
	if !s.admit(ctx, c.pod, c.wants, node).IsSuccess() {
		return refused(!c.class.sharesClaims && c.wants.ownOnly && !c.wants.isSetAside())
	}
	return placed
}
