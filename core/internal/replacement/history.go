package replacement

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/checkpoint"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
)

// probation is how long a node that was bought is no source of a move, and is watched for faults.
const probation = 2 * time.Hour

var (
	// Clouds rarely say that a group has room again, so each try costs an order.
	moveBackoff   = config.Backoff{Initial: 30 * time.Minute, Max: 6 * time.Hour, Reset: 12 * time.Hour}
	repairBackoff = config.Backoff{Initial: 5 * time.Minute, Max: 6 * time.Hour, Reset: 12 * time.Hour}
	repeatBackoff = config.Backoff{Initial: time.Hour, Max: 24 * time.Hour, Reset: 48 * time.Hour}
)

// history is what keeps replacements from going round in circles. It is stored, but for members.
type history struct {
	groups map[string]*groupHistory
	nodes  map[types.UID]*nodeHistory
	// members has the group of each node that was in service in the last loop, and that nobody was removing.
	members map[types.UID]string
}

type groupHistory struct {
	ID string `json:"id"`
	// Unavailable follows a failed order or a lost node. No move goes to the group meanwhile.
	Unavailable clusterstate.Backoff `json:"unavailable,omitzero"`
	// StartTime is how long the nodes of the last move to the group took to be usable.
	StartTime time.Duration `json:"startNanoseconds,omitempty"`
	// Repeats counts the repairs in a row whose new node showed Signal. From two on, repairs are Stopped.
	Signal  string               `json:"signal,omitempty"`
	Repeats int                  `json:"repeats,omitempty"`
	Stopped clusterstate.Backoff `json:"stopped,omitzero"`
	// UnreplacedSince is the start of a repair that bought nothing. The group's next node counts as its new node.
	UnreplacedSince time.Time `json:"unreplacedSince,omitzero"`
}

type nodeHistory struct {
	UID types.UID `json:"uid"`
	// BoughtFor and BoughtBy are the reason and the id of the replacement that ordered the node, during its probation.
	BoughtFor Reason `json:"boughtFor,omitempty"`
	BoughtBy  string `json:"boughtBy,omitempty"`
	// Counted means that its fault is among the group's repeats.
	Counted bool `json:"counted,omitempty"`
	// Retry follows a replacement of the node that was given up, and SoldOut says that no node came for it.
	Retry   clusterstate.Backoff `json:"retry,omitzero"`
	SoldOut bool                 `json:"soldOut,omitempty"`
}

func newHistory() history {
	return history{groups: map[string]*groupHistory{}, nodes: map[types.UID]*nodeHistory{}}
}

// GroupCheckpoint returns what the next leader needs to know of groups.
func (p *Planner) GroupCheckpoint() checkpoint.Value {
	return stored("replacement-groups.v1.json", p.groups, func(g *groupHistory) string { return g.ID })
}

// NodeCheckpoint returns what it needs to know of nodes, besides their own records.
func (p *Planner) NodeCheckpoint() checkpoint.Value {
	return stored("replacement-nodes.v1.json", p.nodes, func(n *nodeHistory) types.UID { return n.UID })
}

func stored[K cmp.Ordered, V any](name string, entries map[K]*V, keyOf func(*V) K) checkpoint.Value {
	return checkpoint.List(name, func() []*V {
		return slices.SortedFunc(maps.Values(entries), func(a, b *V) int { return cmp.Compare(keyOf(a), keyOf(b)) })
	}, func(list []*V) {
		for _, entry := range list {
			if entry != nil {
				entries[keyOf(entry)] = entry
			}
		}
	})
}

func (h *history) ofGroup(id string) groupHistory {
	return *cmp.Or(h.groups[id], &groupHistory{})
}

func (h *history) ofNode(node *observed.Node) nodeHistory {
	return *cmp.Or(h.nodes[node.UID], &nodeHistory{})
}

func (h *history) editGroup(id string) *groupHistory {
	h.groups[id] = cmp.Or(h.groups[id], &groupHistory{ID: id})
	return h.groups[id]
}

func (h *history) editNode(node *observed.Node) *nodeHistory {
	h.nodes[node.UID] = cmp.Or(h.nodes[node.UID], &nodeHistory{UID: node.UID})
	return h.nodes[node.UID]
}

// learn takes in what has happened since the last loop, and forgets what no longer matters.
func (r *Round) learn() {
	if r.options.Moves.Enabled {
		r.noteLosses()
	}
	maps.DeleteFunc(r.groups, func(id string, g *groupHistory) bool {
		return r.Cluster.Group(id) == nil && !g.Unavailable.Active(r.now) && !g.Stopped.Active(r.now)
	})
	if len(r.nodes) == 0 {
		return
	}
	last := maps.Clone(r.nodes)
	clear(r.nodes)
	for _, node := range r.Cluster.Nodes {
		h := last[node.UID]
		if h == nil {
			continue
		}
		if h.BoughtFor != "" && node.Group != nil {
			r.watchProbation(node, h)
		}
		if h.BoughtFor != "" || !h.Retry.Forgotten(moveBackoff, r.now) {
			r.nodes[node.UID] = h
		}
	}
}

// noteLosses takes a failed order, or a node that has gone without our doing, as a sign that its group is short of machines.
func (r *Round) noteLosses() {
	last := r.members
	r.members = make(map[types.UID]string, len(last))
	for _, node := range r.Cluster.Nodes {
		removed := node.Removing || taints.Has(node.Node, taints.Deletion)
		if removed || !node.Leaving {
			delete(last, node.UID)
		}
		if node.Group != nil && !removed && !node.Leaving {
			r.members[node.UID] = node.Group.ID()
		}
	}
	for _, id := range last {
		r.noteUnavailable(id)
	}
	for id, state := range r.State.Groups {
		if state.Backoff != nil {
			r.noteUnavailable(id)
		}
	}
}

func (r *Round) noteUnavailable(id string) {
	if wait := &r.editGroup(id).Unavailable; !wait.Active(r.now) {
		wait.Fail(moveBackoff, r.now)
	}
}

// noteSuccessors puts on probation the node that scale-up has bought in a repaired one's place.
func (r *Round) noteSuccessors() {
	for id, g := range r.groups {
		group := r.Cluster.Group(id)
		if group == nil || g.UnreplacedSince.IsZero() {
			continue
		}
		if i := slices.IndexFunc(group.Nodes, func(n *observed.Node) bool { return r.isUnclaimed(n, g.UnreplacedSince) }); i >= 0 {
			r.editNode(group.Nodes[i]).BoughtFor = Repair
			g.UnreplacedSince = time.Time{}
		}
	}
}

// isUnclaimed is true for a node that has registered since then, and that no replacement counts as its own.
func (r *Round) isUnclaimed(node *observed.Node, since time.Time) bool {
	return !node.CreationTimestamp.Time.Before(since) && r.ofNode(node).BoughtFor == ""
}

// watchProbation stops a group's repairs once two new nodes in a row show the same fault, since its image is the likely cause.
func (r *Round) watchProbation(node *observed.Node, h *nodeHistory) {
	over := r.now.Sub(node.CreationTimestamp.Time) >= probation
	if fault := r.lasting[node]; h.BoughtFor == Repair && !h.Counted && (over || fault != nil) {
		g := r.editGroup(node.Group.ID())
		if !slices.ContainsFunc(node.Faults, func(f observed.Fault) bool { return f.Signal == g.Signal }) {
			g.Signal = ""
			g.Repeats = 0
		}
		if fault != nil {
			h.Counted = true
			g.Signal = cmp.Or(g.Signal, fault.Signal)
			g.Repeats++
		}
		if g.Repeats >= 2 {
			g.Stopped.Fail(repeatBackoff, r.now)
		}
	}
	if over {
		h.BoughtFor = ""
		h.BoughtBy = ""
	}
}

func (r *Round) boughtBy(p *replacement, target *observed.Group) []*observed.Node {
	return slices.DeleteFunc(slices.Clone(target.Nodes), func(n *observed.Node) bool { return p.ID == "" || r.ofNode(n).BoughtBy != p.ID })
}

// notePurchases gives the replacement the nodes that have registered since its order and are no other's, up to its size.
func (r *Round) notePurchases(p *replacement, target *observed.Group) {
	open := p.ordered() - len(r.boughtBy(p, target))
	for _, node := range target.Nodes {
		if open > 0 && r.isUnclaimed(node, p.Started.Time) {
			h := r.editNode(node)
			h.BoughtFor = p.Reason
			h.BoughtBy = p.ID
			open--
		}
	}
}

func (r *Round) noteStartTime(p *replacement) {
	if p.Reason != Repair && p.ordered() > 0 && !p.resumed {
		r.editGroup(p.Target).StartTime = r.now.Sub(p.Started.Time)
	}
}

// noteOutcome makes a node wait before it is tried again, after a failure or an order that was in vain.
func (r *Round) noteOutcome(p *replacement, sources []*observed.Node, v verdict) {
	policy := moveBackoff
	if p.Reason == Repair {
		policy = repairBackoff
		if v.step == Completed && p.ordered() == 0 {
			r.editGroup(p.Target).UnreplacedSince = p.Started.Time
		}
	} else if v.undelivered {
		r.noteUnavailable(p.Target)
		return
	}
	for _, node := range sources {
		if v.step == Failed || p.ordered() > 0 && (p.Reason != Repair || !p.tookEffect) {
			h := r.editNode(node)
			h.Retry.Fail(policy, r.now)
			h.SoldOut = v.undelivered
		}
	}
}
