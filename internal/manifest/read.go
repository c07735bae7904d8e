// Package manifest reads Kubernetes objects as people and their tools save them, and names the file and line of
// anything that is wrong. It imports no other layer.
package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The limits of one file. 150,000 pods take about 2 GiB as kubectl's JSON, and twice that in UTF-16.
const (
	maxFileBytes   = 8 << 30
	maxObjectBytes = 16 << 20
	maxObjects     = 2_000_000
	maxDepth       = 200
)

// Decoder makes a value of an object's JSON. It returns nil for a kind that it does not know.
// It is called from several goroutines, and for parts of a faulty object.
type Decoder func(kind metav1.TypeMeta, data []byte) (metav1.Object, error)

// Object is one object of a file.
type Object struct {
	metav1.TypeMeta
	Place
	// Value is nil for an unknown kind.
	Value metav1.Object
}

// Place is where an object starts.
type Place struct {
	File string
	Line int
}

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// piece is the text of one object. A short list that cannot be cut by lines is one piece too.
type piece struct {
	text []byte
	line int
	// isItem marks YAML that begins with its dash.
	isJSON, isItem bool
	// kind is what the list around the piece says of its items.
	kind metav1.TypeMeta
}

type lineError struct {
	line int
	error
}

func errorAt(line int, format string, args ...any) error {
	return lineError{line, fmt.Errorf(format, args...)}
}

// Read returns a file's objects in order, with lists replaced by their items.
func Read(name string, file io.Reader, decode Decoder) ([]Object, error) {
	objects, err := read(file, decode)
	if at, ok := errors.AsType[lineError](err); ok {
		return nil, fmt.Errorf("%s: %w", Place{name, at.line}, at.error)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for i := range objects {
		objects[i].File = name
	}
	return objects, nil
}

func read(file io.Reader, decode Decoder) ([]Object, error) {
	text, err := readText(file, maxFileBytes)
	if err != nil {
		return nil, err
	}
	pieces, err := split(text)
	if err != nil {
		return nil, err
	}
	results, errs := make([][]Object, len(pieces)), make([]error, len(pieces))
	var next atomic.Int64
	var failed atomic.Bool
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			// Pieces are taken in order and always finished, so the first error is the same on every run.
			for !failed.Load() {
				i := next.Add(1) - 1
				if i >= int64(len(pieces)) {
					return
				}
				if results[i], errs[i] = pieces[i].decode(decode); errs[i] != nil {
					failed.Store(true)
				}
			}
		})
	}
	workers.Wait()
	objects := make([]Object, 0, len(pieces))
	for i := range pieces {
		if errs[i] != nil {
			return nil, errs[i]
		}
		objects = append(objects, results[i]...)
	}
	return objects, nil
}

// readText returns UTF-8 with plain line feeds.
func readText(file io.Reader, limit int64) ([]byte, error) {
	tooLarge := fmt.Errorf("it is larger than the limit of %d GiB", maxFileBytes>>30)
	var text bytes.Buffer
	if sized, ok := file.(fs.File); ok {
		if info, err := sized.Stat(); err == nil && info.Size() > limit {
			return nil, tooLarge
		} else if err == nil {
			text.Grow(int(info.Size()) + 2*chunkBytes)
		}
	}
	decoded := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	for {
		n, err := io.CopyN(&text, decoded, chunkBytes)
		switch {
		case bytes.IndexByte(text.Bytes()[text.Len()-int(n):], 0) >= 0:
			return nil, errors.New("it is not text; unpack it, or save it as UTF-8 or as UTF-16 with a byte order mark")
		case int64(text.Len()) > limit:
			return nil, tooLarge
		case errors.Is(err, io.EOF):
			return plainLines(text.Bytes()), nil
		case err != nil:
			return nil, err
		}
	}
}

const chunkBytes = 1 << 20

// plainLines also drops the byte order marks of files that were joined, and gets past a comment in a legacy code page.
func plainLines(text []byte) []byte {
	if !utf8.Valid(text) {
		text = bytes.ToValidUTF8(text, []byte("\ufffd"))
	}
	for _, pair := range [][2]string{{"\r\n", "\n"}, {"\r", "\n"}, {"\ufeff", ""}} {
		if old := []byte(pair[0]); bytes.Contains(text, old) {
			text = bytes.ReplaceAll(text, old, []byte(pair[1]))
		}
	}
	return text
}

func (p piece) decode(decode Decoder) ([]Object, error) {
	if len(p.text) > maxObjectBytes {
		return nil, errorAt(p.line, "the object is larger than the limit of %d MiB", maxObjectBytes>>20)
	}
	data := p.text
	if !p.isJSON {
		var err error
		if data, err = p.toJSON(); err != nil || data == nil {
			return nil, err
		}
	}
	kind := kindOf(data)
	if kind.Kind == "" && p.kind.Kind != "" {
		kind = p.kind
	}
	if isList(kind) || data[0] == '[' {
		if items, err := splitJSON(nil, data, p.line); err != nil {
			return nil, err
		} else if len(items) != 1 || len(items[0].text) < len(data) {
			return decodeInTurn(items, decode)
		} else if kind.Kind == "List" && json.Valid(data) {
			return nil, nil // its items are null
		}
	}
	if kind.Kind == "" || kind.APIVersion == "" {
		return nil, cmp.Or(syntaxError(data, p.line), errorAt(p.line, "%w", errNoObject))
	}
	value, err := decode(kind, data)
	if err != nil {
		return nil, cmp.Or(syntaxError(data, p.line), p.blame(err, kind, decode))
	} else if value == nil && p.isJSON && !json.Valid(data) {
		return nil, syntaxError(data, p.line) // it may have swallowed objects that matter
	}
	return []Object{{TypeMeta: kind, Place: Place{Line: p.line}, Value: value}}, nil
}

func decodeInTurn(pieces []piece, decode Decoder) (objects []Object, err error) {
	for _, p := range pieces {
		more, err := p.decode(decode)
		if err != nil {
			return nil, err
		}
		objects = append(objects, more...)
	}
	return objects, nil
}

var errNoObject = errors.New("this is no Kubernetes object with an apiVersion and a kind; save objects with kubectl's -o yaml or -o json")

// kindOf stops as soon as it knows, since kubectl puts both fields first.
func kindOf(data []byte) (kind metav1.TypeMeta) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	_, err := decoder.Token()
	for err == nil && decoder.More() && (kind.APIVersion == "" || kind.Kind == "") {
		switch key, _ := decoder.Token(); key {
		case "apiVersion":
			err = decoder.Decode(&kind.APIVersion)
		case "kind":
			err = decoder.Decode(&kind.Kind)
		default:
			err = decoder.Decode(new(json.RawMessage))
		}
	}
	return kind
}

// setItemKinds passes on the kind of a list such as PodList, whose items the API server sends without their own.
func setItemKinds(items []piece, list metav1.TypeMeta) {
	for i := range items {
		items[i].kind = metav1.TypeMeta{APIVersion: list.APIVersion, Kind: strings.TrimSuffix(list.Kind, "List")}
	}
}

func isList(kind metav1.TypeMeta) bool { return strings.HasSuffix(kind.Kind, "List") }

func add(pieces []piece, next piece) ([]piece, error) {
	if len(pieces) == maxObjects {
		return nil, errorAt(next.line, "the file has more than the limit of %d objects", maxObjects)
	}
	return append(pieces, next), nil
}
