package replacement

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
)

// Annotation holds a node's note. Each version of the format has a key of its own.
const Annotation = podkind.AnnotationPrefix + "replacement.v1"

// note is what the next leader needs to know about one node.
type note struct {
	// Owner is the autoscaler's lease, so that it can clean up a node that has left its groups.
	Owner string `json:"owner"`
	// FirstSeen dates the signals that carry no time.
	FirstSeen map[string]metav1.Time `json:"firstSeen,omitempty"`
	Record    *record                `json:"replacement,omitempty"`
}

// record is the same on each source of a replacement.
type record struct {
	ID     string `json:"id"`
	Reason Reason `json:"reason"`
	// Target is a group's id. From and To are its target size before and after the order.
	Target   string      `json:"target"`
	From     int         `json:"from"`
	To       int         `json:"to"`
	Started  metav1.Time `json:"started"`
	Deadline metav1.Time `json:"deadline"`
	Saving   *float64    `json:"hourlySaving,omitempty"`
	// DeleteFirst means that the pods get no room beforehand.
	DeleteFirst bool `json:"deleteFirst,omitempty"`
}

// noteOf takes what cannot be read for an empty note, which is then cleaned up.
func noteOf(node *corev1.Node) (n note) {
	if text, has := node.Annotations[Annotation]; has && json.Unmarshal([]byte(text), &n) != nil {
		return note{}
	}
	return n
}

func (n note) text() string {
	if n.Owner == "" {
		return ""
	}
	data, _ := json.Marshal(n) // it has no value that JSON lacks
	return string(data)
}

// Mark is the note and the taint that a node is to have. Both are written in one update.
type Mark struct {
	Node *observed.Node

	text string
	// effect is empty for no taint.
	effect corev1.TaintEffect
}

func effectOn(node *corev1.Node) corev1.TaintEffect {
	if i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taints.Replacing }); i >= 0 {
		return node.Spec.Taints[i].Effect
	}
	return ""
}

func (m Mark) isOn(node *corev1.Node) bool {
	return node.Annotations[Annotation] == m.text && effectOn(node) == m.effect
}

// Apply changes the node to carry the mark.
func (m Mark) Apply(node *corev1.Node, now time.Time) (changed bool) {
	if m.isOn(node) {
		return false
	}
	delete(node.Annotations, Annotation)
	if m.text != "" {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, Annotation, m.text)
	}
	if effectOn(node) != m.effect {
		taints.Remove(node, taints.Replacing)
		if taint := taints.New(taints.Replacing, now); m.effect != "" {
			taint.Effect = m.effect
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}
	return true
}

// IsSource reports whether the node has the record of a replacement.
func IsSource(node *corev1.Node) bool { return noteOf(node).Record != nil }

// isMarked is true for a node with a note or a taint of this autoscaler's.
func (r *Round) isMarked(node *observed.Node) bool {
	if node.Annotations[Annotation] == "" && effectOn(node.Node) == "" {
		return false
	}
	return node.Group != nil || noteOf(node.Node).Owner == r.owner
}

// markOf returns what this loop has decided for the node.
func (r *Round) markOf(node *observed.Node) Mark {
	n, effect := note{FirstSeen: r.firstSeen[node.UID]}, r.effects[node]
	if source := r.sourceOf[node]; source != nil {
		n.Record = &source.record
	}
	if len(n.FirstSeen) > 0 || n.Record != nil || effect != "" {
		n.Owner = r.owner
	}
	return Mark{Node: node, text: n.text(), effect: effect}
}

// planMarks leaves a node that is on its way out as it is.
func (r *Round) planMarks() {
	// A bad roll-out gives every node a fault at once, and their first sightings must not hold the loop up.
	const mostSightings = 10
	sightings := 0
	for _, node := range r.Cluster.Nodes {
		wanted := r.effects[node] != "" || len(r.firstSeen[node.UID]) > 0
		if node.Leaving || !wanted && !r.isMarked(node) || r.starting.Has(node) {
			continue
		}
		mark := r.markOf(node)
		if mark.isOn(node.Node) {
			continue
		}
		if mark.effect == "" && effectOn(node.Node) == "" {
			if sightings++; sightings > mostSightings {
				continue
			}
		}
		r.plan.Marks = append(r.plan.Marks, mark)
	}
}
