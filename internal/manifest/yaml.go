package manifest

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"

	yamltree "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// split cuts a file into documents, and those into objects. Besides "---", a document ends where its first key
// comes again, as when one kubectl's output is appended to another's. What kubectl says on standard error is dropped.
func split(text []byte) (pieces []piece, err error) {
	var firstKey []byte
	start, startLine, at, number := 0, 1, 0, 0
	for line := range bytes.Lines(text) {
		number++
		key, isMarker := topKey(line), isMarker(line)
		isChatter := bytes.HasPrefix(line, []byte("Warning: ")) || bytes.HasPrefix(line, []byte("No resources found"))
		if isMarker || isChatter || key != nil && bytes.Equal(key, firstKey) {
			if pieces, err = splitDocument(pieces, text[start:at], startLine); err != nil {
				return nil, err
			}
			if start, startLine, firstKey = at, number, nil; isMarker {
				start += len("---")
			} else if isChatter {
				start, key = at+len(bytes.TrimSuffix(line, []byte("\n"))), nil
			}
		} else if line[0] == '%' && firstKey == nil {
			start, startLine = at+len(line), number+1 // a directive
		}
		if firstKey == nil {
			firstKey = key
		}
		at += len(line)
	}
	return splitDocument(pieces, text[start:], startLine)
}

func isMarker(line []byte) bool {
	return (bytes.HasPrefix(line, []byte("---")) || bytes.HasPrefix(line, []byte("..."))) && (len(line) == 3 || line[3] <= ' ')
}

// topKey returns the key of a line that is not indented, or nil.
func topKey(line []byte) []byte {
	if first := line[0] | ' '; first < 'a' || first > 'z' {
		return nil
	}
	if key, _, found := bytes.Cut(line, []byte(":")); found {
		return key
	}
	return nil
}

func splitDocument(pieces []piece, text []byte, line int) ([]piece, error) {
	for len(text) > 0 {
		first, rest, _ := bytes.Cut(text, []byte("\n"))
		if !isBlank(first) {
			break
		}
		text, line = rest, line+1
	}
	switch {
	case len(text) == 0:
		return pieces, nil
	case jsonStart.Match(text[:min(len(text), 1024)]):
		return splitJSON(pieces, text, line)
	case len(text) <= maxObjectBytes && hasAliases(text):
		return add(pieces, piece{text: text, line: line}) // an item may refer to another
	}
	return splitList(pieces, text, line)
}

func isBlank(line []byte) bool {
	line = bytes.TrimSpace(line)
	return len(line) == 0 || line[0] == '#'
}

// splitList cuts a list, or a bare sequence, at its dashes. Parsed whole, a large one would take many times its size in memory.
func splitList(pieces []piece, text []byte, firstLine int) (_ []piece, err error) {
	first, indent, inItems := len(pieces), -1, text[0] == '-'
	from, to, at, number := 0, len(text), 0, firstLine-1
	for line := range bytes.Lines(text) {
		number, at = number+1, at+len(line)
		rest := bytes.TrimLeft(line, " ")
		depth := len(line) - len(rest)
		switch isDash := len(rest) > 1 && rest[0] == '-' && rest[1] <= ' '; {
		case !inItems:
			if after, ok := bytes.CutPrefix(line, []byte("items:")); ok && isBlank(after) && len(pieces) == first {
				inItems, from = true, at
			}
		case isDash && (indent < 0 || depth == indent):
			indent = depth
			if pieces, err = add(pieces, piece{text: text[at-len(line) : at], line: number, isItem: true}); err != nil {
				return nil, err
			}
		case indent >= 0 && (depth > 0 || isBlank(line) || line[0] == '\t'):
			item := &pieces[len(pieces)-1]
			item.text = item.text[:len(item.text)+len(line)]
		case !isBlank(line):
			inItems, to = false, at-len(line)
		}
	}
	whole := piece{text: text, line: firstLine}
	if len(pieces) == first {
		return add(pieces, whole)
	} else if from == 0 && to == len(text) {
		return pieces, nil
	}
	// Blank lines keep the numbers of those that follow.
	shell := piece{text: slices.Concat(text[:from], bytes.Repeat([]byte("\n"), bytes.Count(text[from:to], []byte("\n"))), text[to:]), line: firstLine}
	data, err := shell.toJSON()
	if err != nil {
		return nil, err
	}
	switch kind := kindOf(data); {
	case kind.Kind == "":
		return nil, errorAt(number, "the list has no kind, so the file may be cut off")
	case isList(kind):
		setItemKinds(pieces[first:], kind)
		return pieces, nil
	}
	return add(pieces[:first], whole)
}

var (
	anchor    = regexp.MustCompile(`(^|[-:,\[{]\s+|[,\[{])&[\w-]`)
	errorLine = regexp.MustCompile(`^(?:error converting YAML to JSON: )?(?:yaml: )?(?:unmarshal errors:\s+)?(?:line (\d+): )?(.*)`)
)

func hasAliases(text []byte) bool {
	return bytes.IndexByte(text, '*') >= 0 && bytes.IndexByte(text, '&') >= 0 && anchor.Match(text)
}

// toJSON converts as kubectl does. It returns nil for a piece without content.
func (p piece) toJSON() ([]byte, error) {
	convert := yaml.YAMLToJSONStrict
	if hasAliases(p.text) {
		var root yamltree.Node
		if yamltree.Unmarshal(p.text, &root) == nil && expandedSize(&root, map[*yamltree.Node]int{}) > maxObjectBytes {
			return nil, errorAt(p.line, "its aliases make the object larger than the limit of %d MiB", maxObjectBytes>>20)
		}
		convert = yaml.YAMLToJSON // to the strict one, a key that overrides a merged one is a duplicate
	}
	data, err := convert(p.text)
	if err != nil {
		return nil, p.yamlError(err)
	}
	if p.isItem {
		data = data[1 : len(data)-1]
	}
	switch {
	case string(data) == "null":
		return nil, nil
	case len(data) == 0 || data[0] != '{' && data[0] != '[':
		return nil, errorAt(p.line, "%w", errNoObject)
	case data[0] == '{':
		return data, (&jsonCutter{text: data, line: p.line}).skip(nil)
	}
	return data, nil
}

func (p piece) yamlError(err error) error {
	match := errorLine.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1])
	message := match[2]
	lines := bytes.Split(p.text, []byte("\n"))
	// The parser stumbles at or just after the line that has one of these.
	for i := max(line-2, 0); i < min(line+1, len(lines)); i++ {
		rest := strings.TrimLeft(string(lines[i]), " ")
		if strings.Contains(rest, "\u00a0") && !isBlank(lines[i]) {
			return errorAt(p.line+i, "invalid YAML: the line has a no-break space")
		}
		for start, hint := range lookalikes {
			if strings.HasPrefix(rest, start) {
				return errorAt(p.line+i, "invalid YAML: %s", hint)
			}
		}
	}
	return errorAt(p.line+max(line-1, 0), "invalid YAML: %s", message)
}

var lookalikes = map[string]string{
	"\t": "the line is indented with a tab", "```": "remove the Markdown fence", "//": "a comment starts with #",
}

// expandedSize stops counting at the limit. An anchor that contains itself counts as over it.
func expandedSize(node *yamltree.Node, known map[*yamltree.Node]int) int {
	if node.Alias != nil {
		node = node.Alias
	}
	if size, ok := known[node]; ok {
		return size
	}
	known[node] = maxObjectBytes + 1
	size := len(node.Value) + 1
	for _, child := range node.Content {
		size = min(size+expandedSize(child, known), maxObjectBytes+1)
	}
	known[node] = size
	return size
}
