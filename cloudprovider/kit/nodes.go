package kit

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// index leads from a Node, or from what Instance.Node makes, to something about its machine.
type index[T comparable] struct{ byKey, byID, byName map[string]T }

func newIndex[T comparable](size int) index[T] {
	return index[T]{make(map[string]T, size), make(map[string]T, size), make(map[string]T, size)}
}

func (x index[T]) add(m Machine, value T) {
	x.byKey[m.Key] = value
	x.byID[m.ProviderID] = value
	if m.Node == nil {
		x.byName[strings.ToLower(m.NodeName)] = value
	} else {
		x.byID[m.Node.Spec.ProviderID] = value
		x.byName[m.Node.Name] = value
	}
	delete(x.byID, "")
	delete(x.byName, "")
}

// find goes by name only for a Node that names no machine, since a name can outlive its machine.
func (x index[T]) find(key string, node *corev1.Node) T {
	if key != "" {
		return cmp.Or(x.byKey[key], x.byID[node.Spec.ProviderID])
	}
	return cmp.Or(x.byID[node.Spec.ProviderID], x.byName[node.Name])
}

// nodeIndex leads from a machine to its Node. It is immutable.
type nodeIndex struct {
	byKey, byName map[string]*corev1.Node
	// keyless is by name too, and has only the Nodes that name no machine.
	keyless map[string]*corev1.Node
}

func (p *Provider) indexNodes() (nodeIndex, error) {
	nodes, err := p.options.Nodes.List(labels.Everything())
	if err != nil {
		return nodeIndex{}, fmt.Errorf("listing nodes: %w", err)
	}
	x := nodeIndex{make(map[string]*corev1.Node, len(nodes)), make(map[string]*corev1.Node, len(nodes)), map[string]*corev1.Node{}}
	// The same choice each time, should two Nodes claim a machine.
	put := func(into map[string]*corev1.Node, key string, node *corev1.Node) {
		if other := into[key]; key != "" && (other == nil || node.Name < other.Name) {
			into[key] = node
		}
	}
	for _, node := range nodes {
		key := p.config.KeyOf(node)
		put(x.byKey, key, node)
		host, _, _ := strings.Cut(node.Name, ".")
		for _, name := range []string{node.Name, host} {
			put(x.byName, name, node)
			if key == "" {
				put(x.keyless, name, node)
			}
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
	return cmp.Or(m.Node, x.byName[strings.ToLower(m.NodeName)])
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
