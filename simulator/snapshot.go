// Package simulator owns the in-memory copy of the cluster and answers "does this pod fit", by running the
// scheduler's own Filter plugins and device allocator. It is the only importer of the scheduler.
//
// A Snapshot lives as long as the process. Informers queue their changes, Sync applies them, and every what-if
// change in between is recorded so that Rollback can undo it. One goroutine owns it.
package simulator

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

// Sources says what a snapshot is fed from.
type Sources struct {
	// Informers must be started after New, which requests the kinds that it needs.
	Informers informers.SharedInformerFactory
	// DRA and DeviceTaintRules say whether those kinds may be watched.
	DRA, DeviceTaintRules bool
	// WithoutVolumeAttachments is for a role that may not watch them. A node's volume limit then counts only its pods' volumes.
	WithoutVolumeAttachments bool
	// ConfigFile names a KubeSchedulerConfiguration to use instead of the default one.
	ConfigFile string
	// OccupiedNode names the node on which a pod takes room, or is empty.
	OccupiedNode func(*corev1.Pod) string
	// Guard, if set, turns a panic over a pod into its refusal, and leaves out an object that cannot be taken in.
	Guard *contain.Guard
}

// Snapshot is the cluster as of the last Sync, with the what-if changes made since.
type Snapshot struct {
	// byName also holds entries without a Node object, for pods and slices that arrive before their node or outlive it.
	byName map[string]*Node
	// nodes and infos list the nodes in one order: real ones by name, then simulated ones as added.
	nodes []*Node
	infos []fwk.NodeInfo

	volumeClaims      map[string]int
	antiAffinityIndex antiAffinityIndex
	// antiAffinityLabels are the keys that anti-affinity terms have read. The set only grows.
	antiAffinityLabels sets.Set[string]
	namespaces         corelisters.NamespaceLister
	// These start afresh at each Sync. prepared is keyed by specKey.
	podInfos     map[podInfoKey]*Pod
	domainCounts domainCounts
	prepared     map[string]*preparation

	pods     map[types.NamespacedName]*Pod
	unplaced map[types.NamespacedName]*Pod
	// unplacedInOrder is nil after a change.
	unplacedInOrder []*Pod
	dra             *draState
	volumes         *volumeState

	occupiedNode func(*corev1.Pod) string
	guard        *contain.Guard
	feed         feed
	scheduler    *scheduler
	undo         []func()
	// rollingBackTo is the mark of the latest rollback.
	rollingBackTo   Mark
	serial, changes int
}

// New builds an empty snapshot. The scheduler's plugins run until ctx ends.
func New(ctx context.Context, sources Sources) (*Snapshot, error) {
	s := &Snapshot{
		byName: map[string]*Node{}, volumeClaims: map[string]int{},
		pods: map[types.NamespacedName]*Pod{}, unplaced: map[types.NamespacedName]*Pod{},
		antiAffinityIndex: antiAffinityIndex{byID: map[string]*antiAffinityTerm{}}, antiAffinityLabels: sets.New[string](),
		namespaces: sources.Informers.Core().V1().Namespaces().Lister(), dra: newDRAState(), occupiedNode: sources.OccupiedNode,
		volumes: newVolumeState(), guard: sources.Guard, feed: feed{guard: sources.Guard},
	}
	s.Sync()
	var err error
	if s.scheduler, err = newScheduler(ctx, s, sources); err != nil {
		return nil, fmt.Errorf("setting up the scheduler's plugins: %w", err)
	}
	if err := s.subscribe(sources); err != nil {
		return nil, fmt.Errorf("subscribing to informers: %w", err)
	}
	return s, nil
}

// WaitForFeed blocks until the informers' first lists are queued, and reports whether they are.
func (s *Snapshot) WaitForFeed(ctx context.Context) bool {
	return cache.WaitForCacheSync(ctx.Done(), s.feed.synced...)
}

// Sync undoes every what-if change and applies what the informers have seen since the last call.
func (s *Snapshot) Sync() {
	s.podInfos = map[podInfoKey]*Pod{}
	s.domainCounts = newDomainCounts()
	s.prepared = map[string]*preparation{}
	s.Rollback(0)
	s.feed.apply()
	s.volumes.reach = nil
	clear(s.volumes.strays)
	s.dra.beginLoop()
	s.antiAffinityIndex.prune()
}

// Nodes lists real nodes by name, then simulated ones. The list is valid until the next change of nodes.
func (s *Snapshot) Nodes() []*Node { return s.nodes }

// Node returns the named node, or nil.
func (s *Snapshot) Node(name string) *Node {
	if node := s.byName[name]; node != nil && node.Object() != nil {
		return node
	}
	return nil
}

// Pods yields, in no order, all pods of the last Sync.
func (s *Snapshot) Pods() iter.Seq[*Pod] { return maps.Values(s.pods) }

// Unplaced yields, by namespace and name, the pods that took room on no node at the last Sync.
func (s *Snapshot) Unplaced() iter.Seq[*Pod] {
	if s.unplacedInOrder == nil {
		s.unplacedInOrder = slices.SortedFunc(maps.Values(s.unplaced), ComparePods)
	}
	return slices.Values(s.unplacedInOrder)
}

// Mark is a point in a snapshot's history since the last Sync.
type Mark int

// Mark returns the present point.
func (s *Snapshot) Mark() Mark { return Mark(len(s.undo)) }

// Rollback undoes every change made since the mark.
func (s *Snapshot) Rollback(mark Mark) {
	s.rollingBackTo = mark
	for i := len(s.undo) - 1; i >= int(mark); i-- {
		s.undo[i]()
		s.undo[i] = nil
	}
	s.undo = s.undo[:mark]
}

func (s *Snapshot) onRollback(undo func()) { s.undo = append(s.undo, undo) }
