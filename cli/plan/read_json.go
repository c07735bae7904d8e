package plan

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// lenientSyntax accepts what kubectl does.
var lenientSyntax = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// source counts the lines that a decoder has taken, and bounds how much it takes for one object.
type source struct {
	text         io.Reader
	file         string
	lines, taken int
}

func (s *source) Read(p []byte) (int, error) {
	const readAhead = 16 << 10
	if s.taken > maxObjectBytes+readAhead {
		return 0, errTooLarge
	}
	n, err := s.text.Read(p[:min(len(p), readAhead)])
	s.taken += n
	s.lines += bytes.Count(p[:n], []byte("\n"))
	return n, err
}

// jsonReader streams one file, so that only one object of a list is in memory at a time.
type jsonReader struct {
	*reader
	source  *source
	decoder *jsontext.Decoder
	// spare is the buffer in which the last object was collected.
	spare []byte
}

// readJSON reads any number of objects, arrays and lists.
func (r *reader) readJSON(text *source) error {
	j := &jsonReader{reader: r, source: text, decoder: jsontext.NewDecoder(text, lenientSyntax)}
	for j.decoder.PeekKind() == '{' || j.decoder.PeekKind() == '[' {
		untyped, err := j.value(metav1.TypeMeta{})
		if err != nil {
			return err
		}
		if err := r.emitAs(metav1.TypeMeta{}, untyped...); err != nil {
			return err
		}
	}
	// As for kubectl, YAML documents may follow. Blanks alone need not be valid YAML.
	rest := j.decoder.UnreadBuffer()
	if len(bytes.TrimSpace(rest)) == 0 {
		rest = nil
	}
	return r.readYAML(io.MultiReader(bytes.NewReader(rest), text.text), j.placeAfter(0))
}

// placeAfter returns the place that lies some bytes after the decoder's.
func (j *jsonReader) placeAfter(offset int64) place {
	unread := j.decoder.UnreadBuffer()
	unread = unread[min(max(int(offset), 0), len(unread)):]
	return place{j.source.file, 1 + j.source.lines - bytes.Count(unread, []byte("\n"))}
}

func (j *jsonReader) locate(err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case errors.Is(err, errTooLarge):
		return j.placeAfter(0).wrap(errTooLarge)
	case !ok:
		return j.placeAfter(0).wrap(err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return place{j.source.file, 1 + j.source.lines}.wrap(errors.New("the JSON is cut off"))
	}
	return j.placeAfter(syntax.ByteOffset - j.decoder.InputOffset()).wrap(fmt.Errorf("invalid JSON: %w", syntax.Err))
}

// value reads the next value, and returns what it holds that has no kind. Listed is the type of its list's items, if known.
func (j *jsonReader) value(listed metav1.TypeMeta) (untyped []rawObject, err error) {
	j.source.taken = 0
	token, err := j.decoder.ReadToken()
	if err != nil {
		return nil, j.locate(err)
	}
	at := j.placeAfter(0)
	if err := j.count(at); err != nil {
		return nil, err
	}
	switch token.Kind() {
	case '{':
		return j.object(at, listed)
	case '[':
		for j.decoder.PeekKind() != ']' {
			more, err := j.value(listed)
			if err != nil {
				return nil, err
			}
			untyped = append(untyped, more...)
		}
		_, err = j.decoder.ReadToken()
		return untyped, err
	}
	return []rawObject{{place: at}}, nil
}

// object reads on from an opening brace. It streams an array of items, and collects all other fields.
func (j *jsonReader) object(at place, listed metav1.TypeMeta) ([]rawObject, error) {
	object := rawObject{place: at, data: append(j.spare[:0], '{')}
	j.spare = nil
	var hasItems bool
	var untypedItems []rawObject
	for j.decoder.PeekKind() != '}' {
		quoted, err := j.decoder.ReadValue()
		if err != nil {
			return nil, j.locate(err)
		}
		name := string(quoted)
		if name == `"items"` {
			hasItems = true
		}
		if name == `"items"` && j.decoder.PeekKind() == '[' {
			untypedItems, err = j.value(itemTypeOf(object.TypeMeta))
		} else {
			err = j.field(&object, name)
		}
		if err != nil {
			return nil, err
		}
	}
	if _, err := j.decoder.ReadToken(); err != nil {
		return nil, j.locate(err)
	}
	object.data = bytes.TrimSuffix(object.data, []byte(","))
	object.data = append(object.data, '}')
	j.spare = object.data
	if object.Kind == "" && !hasItems {
		object.TypeMeta = listed
	}
	return j.finish(object, hasItems, untypedItems)
}

// itemTypeOf lets the items of a list such as PodList be read one by one, where its kind comes first.
func itemTypeOf(list metav1.TypeMeta) metav1.TypeMeta {
	if kind, isList := strings.CutSuffix(list.Kind, "List"); isList && list.APIVersion != "" {
		return metav1.TypeMeta{APIVersion: list.APIVersion, Kind: kind}
	}
	return metav1.TypeMeta{}
}

func (j *jsonReader) field(object *rawObject, quotedName string) error {
	value, err := j.decoder.ReadValue()
	if err != nil {
		return j.locate(err)
	}
	object.data = append(object.data, quotedName+":"...)
	object.data = append(object.data, value...)
	object.data = append(object.data, ',')
	// A kind that is no string counts as none.
	switch quotedName {
	case `"apiVersion"`:
		_ = json.Unmarshal(value, &object.APIVersion)
	case `"kind"`:
		_ = json.Unmarshal(value, &object.Kind)
	}
	return nil
}
