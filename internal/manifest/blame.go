package manifest

import (
	"slices"
	"strings"

	yamltree "go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// blame finds the field behind a decoder's error, which may name neither it nor a line: it descends into the first
// part of the object that fails on its own.
func (p piece) blame(cause error, kind metav1.TypeMeta, decode Decoder) error {
	var document yamltree.Node
	if yamltree.Unmarshal(p.text, &document) != nil {
		return errorAt(p.line, "%s: %w", kind.Kind, cause)
	}
	root := document.Content[0]
	if p.isItem {
		root = root.Content[0]
	}
	failsWith := func(node *yamltree.Node, content ...[]*yamltree.Node) bool {
		node.Content = slices.Concat(content...)
		text, err := yamltree.Marshal(root)
		if err == nil {
			text, err = yaml.YAMLToJSON(text)
		}
		if err != nil {
			return false
		}
		_, err = decode(kind, text)
		return err != nil
	}
	// The metadata stays if it is sound, since it can decide how the rest is read.
	var kept []*yamltree.Node
	content := root.Content
	for field := range slices.Chunk(content, 2) {
		if field[0].Value == "metadata" && !failsWith(root, field) {
			kept = field
		}
	}
	line, path := root.Line, []string{kind.Kind}
	for node := root; len(content) > 0 && !failsWith(node, kept); kept = nil {
		width := 1
		if node.Kind == yamltree.MappingNode {
			width = 2
		}
		parts := slices.Collect(slices.Chunk(content, width))
		i := slices.IndexFunc(parts, func(part []*yamltree.Node) bool { return failsWith(node, kept, part) })
		if i < 0 {
			break
		}
		if line = parts[i][0].Line; width == 2 {
			path = append(path, parts[i][0].Value)
		}
		node = parts[i][width-1]
		content = node.Content
	}
	return errorAt(p.line+line-1, "%s: %w", strings.Join(path, "."), cause)
}
