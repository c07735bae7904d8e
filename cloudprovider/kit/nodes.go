package kit

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// index leads from a Node, or from what Instance.Node makes, to something about its machine.
type index[T comparable] struct {
	byKey map[string]T
	// others are made on first use, since nearly every Node is found by its key.
	others func() (byID, byName map[string]T)
}

// newIndex lets a later entry win. The entries must not change.
func newIndex[T comparable](size int, entries iter.Seq2[*Machine, T]) index[T] {
	x := index[T]{byKey: make(map[string]T, size)}
	for m, value := range entries {
		x.byKey[m.Key] = value
	}
	x.others = sync.OnceValues(func() (byID, byName map[string]T) {
		byID = make(map[string]T, size)
		byName = make(map[string]T, size)
		for m, value := range entries {
			byID[m.ProviderID] = value
			if m.Node == nil {
				byName[strings.ToLower(m.NodeName)] = value
			} else {
				byID[m.Node.Spec.ProviderID] = value
				byName[m.Node.Name] = value
			}
		}
		delete(byID, "")
		delete(byName, "")
		return byID, byName
	})
	return x
}

// find goes by name only for a Node that names no machine, since a name can outlive its machine.
func (x index[T]) find(key string, node *corev1.Node) T {
	if value, found := x.byKey[key]; found && key != "" || x.others == nil {
		return value
	}
	byID, byName := x.others()
	if key != "" {
		return byID[node.Spec.ProviderID]
	}
	return cmp.Or(byID[node.Spec.ProviderID], byName[node.Name])
}

// nodeIndex leads from a machine to its Node. It is immutable.
type nodeIndex struct {
	all []*corev1.Node
	// keyless is by name, and has only the Nodes that name no machine.
	byKey, keyless map[string]*corev1.Node
}

func hostOf(node *corev1.Node) string {
	host, _, _ := strings.Cut(node.Name, ".")
	return host
}

func (p *Provider) indexNodes() (nodeIndex, error) {
	nodes, err := p.options.Nodes.List(labels.Everything())
	if err != nil {
		return nodeIndex{}, fmt.Errorf("listing nodes: %w", err)
	}
	x := nodeIndex{nodes, make(map[string]*corev1.Node, len(nodes)), map[string]*corev1.Node{}}
	// The same choice each time, should two Nodes claim a machine.
	put := func(into map[string]*corev1.Node, key string, node *corev1.Node) {
		if other := into[key]; key != "" && (other == nil || node.Name < other.Name) {
			into[key] = node
		}
	}
	for _, node := range nodes {
		key := p.config.KeyOf(node)
		put(x.byKey, key, node)
		if key == "" {
			put(x.keyless, node.Name, node)
			put(x.keyless, hostOf(node), node)
		}
	}
	return x, nil
}

func (x nodeIndex) pair(m Machine) Machine {
	m.ProviderID = cmp.Or(m.ProviderID, m.Key)
	m.Node = cmp.Or(m.Node, x.byKey[m.Key], x.byKey[m.ProviderID], x.keyless[strings.ToLower(m.NodeName)])
	return m
}

// claimant returns a Node that may be the machine's, even if its provider ID says otherwise.
func (x nodeIndex) claimant(m Machine) *corev1.Node {
	name := strings.ToLower(m.NodeName)
	if i := slices.IndexFunc(x.all, func(n *corev1.Node) bool { return n.Name == name || hostOf(n) == name }); m.Node == nil && i >= 0 {
		return x.all[i]
	}
	return m.Node
}

func (p *Provider) placeholderPrefix() string { return p.config.Name + "-placeholder://" }

func (p *Provider) placeholderID(group string, number int) string {
	return fmt.Sprintf("%s%s/%d", p.placeholderPrefix(), group, number)
}

// placeholderGroup returns the ID of the group whose placeholder the Node stands for, or "".
func (p *Provider) placeholderGroup(node *corev1.Node) string {
	rest, ok := strings.CutPrefix(node.Spec.ProviderID, p.placeholderPrefix())
	if !ok {
		return ""
	}
	return rest[:max(strings.LastIndexByte(rest, '/'), 0)]
}
