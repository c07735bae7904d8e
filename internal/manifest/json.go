package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
)

// jsonStart tells JSON from YAML in flow style, whose keys have no quotes.
var jsonStart = regexp.MustCompile(`^\s*(\[\s*)?\{\s*["/]`)

// jsonCutter finds objects by their brackets alone, so that they can be parsed side by side.
type jsonCutter struct {
	text     []byte
	at, line int
}

var errBrackets = errors.New("the brackets do not match")

// splitJSON cuts up any number of objects, arrays and lists.
func splitJSON(pieces []piece, text []byte, line int) ([]piece, error) {
	c := &jsonCutter{text: text, line: line}
	for c.skipBlanks() {
		start, line := c.at, c.line
		var err error
		if text[c.at] == '[' {
			pieces, err = c.items(pieces)
		} else {
			pieces, err = c.object(pieces)
		}
		if errors.Is(err, errBrackets) {
			return nil, cmp.Or(syntaxError(text[start:], line), errorAt(c.line, "%w", errNoObject))
		} else if err != nil {
			return nil, err
		}
	}
	return pieces, nil
}

// skipBlanks reports whether anything is left.
func (c *jsonCutter) skipBlanks() bool {
	for ; c.at < len(c.text); c.at++ {
		switch c.text[c.at] {
		case '\n':
			c.line++
		case ' ', '\t', ',':
		default:
			return true
		}
	}
	return false
}

// object adds the object at the cursor, or its items if it is a list.
func (c *jsonCutter) object(pieces []piece) ([]piece, error) {
	whole, start, first := piece{line: c.line, isJSON: true}, c.at, len(pieces)
	before, from, to := pieces, 0, 0
	err := c.skip(func() (err error) {
		from = c.at
		pieces, err = c.items(pieces)
		to = c.at
		return err
	})
	if err != nil && from > 0 {
		// Another kind than a list may have items that are no objects.
		again := jsonCutter{text: c.text, at: start, line: whole.line}
		if again.skip(nil) == nil && !isList(kindOf(c.text[start:again.at])) {
			*c, from, pieces, err = again, 0, before, nil
		}
	}
	if err != nil {
		return nil, err
	}
	whole.text = c.text[start:c.at]
	if from > 0 {
		shell := slices.Concat(c.text[start:from], []byte("[]"), c.text[to:c.at])
		if kind := kindOf(shell); !json.Valid(shell) {
			return nil, errBrackets
		} else if isList(kind) || kind.Kind == "" {
			setItemKinds(pieces[first:], kind)
			return pieces, nil
		}
	}
	return add(pieces[:first], whole)
}

// items adds the objects of the array at the cursor.
func (c *jsonCutter) items(pieces []piece) ([]piece, error) {
	for c.at++; c.skipBlanks(); {
		if c.text[c.at] == ']' {
			c.at++
			return pieces, nil
		}
		start, line := c.at, c.line
		err := c.skip(nil)
		if err == nil {
			pieces, err = add(pieces, piece{text: c.text[start:c.at], line: line, isJSON: true})
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errBrackets
}

// skip passes the object at the cursor. It leaves the array of the field "items" to atItems, if that is set.
func (c *jsonCutter) skip(atItems func() error) error {
	if c.text[c.at] != '{' {
		return errBrackets
	}
	var key []byte
	for depth := 0; c.at < len(c.text); c.at++ {
		switch char := c.text[c.at]; char {
		case '\n':
			c.line++
		case '"':
			start := c.at + 1
			for c.at++; c.at < len(c.text) && c.text[c.at] != '"'; c.at++ {
				if c.text[c.at] == '\\' {
					c.at++
				}
			}
			key = c.text[start:min(c.at, len(c.text))]
		case '{', '[':
			if atItems != nil && depth == 1 && char == '[' && string(key) == "items" {
				if err := atItems(); err != nil {
					return err
				}
				c.at--
			} else if depth++; depth > maxDepth {
				return errorAt(c.line, "the object is nested deeper than the limit of %d levels", maxDepth)
			}
		case '}', ']':
			if depth--; depth == 0 {
				c.at++
				return nil
			}
		}
	}
	return errBrackets
}

// syntaxError returns what is wrong with the first value of the text, which starts at this line, or nil.
func syntaxError(text []byte, line int) error {
	err := json.NewDecoder(bytes.NewReader(text)).Decode(new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return errorAt(line+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")), "invalid JSON: %w", err)
	} else if errors.Is(err, io.ErrUnexpectedEOF) {
		return errorAt(line+bytes.Count(bytes.TrimSpace(text), []byte("\n")), "the JSON is cut off")
	}
	return nil
}
