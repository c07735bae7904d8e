package kwok

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

// cacheLag is how long a write may take to show in the watch cache. A created node that has not shown by then
// never existed, or someone has deleted it.
const cacheLag = 2 * time.Minute

// roster is a group's nodes: those in the watch cache, corrected by this process's writes. Its keys are node names.
type roster struct {
	mu      sync.Mutex
	cached  map[string]*corev1.Node
	created map[string]write
	deleted map[string]write
}

type write struct {
	// node has no UID if the outcome of its creation is unknown.
	node *corev1.Node
	at   time.Time
}

func sameUID(a, b types.UID) bool { return a == b || a == "" || b == "" }

func newRoster() *roster { return &roster{created: map[string]write{}, deleted: map[string]write{}} }

func (r *roster) observe(nodes []*corev1.Node, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cached = make(map[string]*corev1.Node, len(nodes))
	for _, node := range nodes {
		r.cached[node.Name] = node
	}
	maps.DeleteFunc(r.created, func(name string, w write) bool { return r.cached[name] != nil || now.Sub(w.at) > cacheLag })
	// Absence alone proves nothing: the cache may have yet to show the node's creation.
	maps.DeleteFunc(r.deleted, func(name string, w write) bool { return r.cached[name] == nil && now.Sub(w.at) > cacheLag })
}

func (r *roster) noteCreated(node *corev1.Node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cached[node.Name] == nil {
		r.created[node.Name] = write{node, time.Now()}
	}
}

func (r *roster) noteDeleted(node *corev1.Node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.created, node.Name)
	r.deleted[node.Name] = write{node, time.Now()}
}

func (r *roster) isLeaving(node *corev1.Node) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leaving(node)
}

func (r *roster) leaving(node *corev1.Node) bool {
	w, deleted := r.deleted[node.Name]
	return node.DeletionTimestamp != nil || deleted && sameUID(w.node.UID, node.UID)
}

type member struct {
	node  *corev1.Node
	state cloudprovider.InstanceState
}

// members are in order of name.
func (r *roster) members() []member {
	r.mu.Lock()
	defer r.mu.Unlock()
	members := make([]member, 0, len(r.cached)+len(r.created))
	for _, node := range r.cached {
		state := cloudprovider.InstanceRunning
		if r.leaving(node) {
			state = cloudprovider.InstanceDeleting
		}
		members = append(members, member{node, state})
	}
	for _, w := range r.created {
		members = append(members, member{w.node, cloudprovider.InstanceCreating})
	}
	slices.SortFunc(members, func(a, b member) int { return byName(a.node, b.node) })
	return members
}

// staying returns the nodes that make up the target.
func (r *roster) staying() []*corev1.Node {
	var nodes []*corev1.Node
	for _, m := range r.members() {
		if m.state != cloudprovider.InstanceDeleting {
			nodes = append(nodes, m.node)
		}
	}
	return nodes
}
