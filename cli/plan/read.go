package plan

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The limits of the input. Those on totals hold for all files together.
const (
	maxObjects     = 2_000_000
	maxObjectBytes = 16 << 20
	// maxEntries bounds a list or a map inside an object.
	maxEntries = 10_000
	// maxYAMLDocumentBytes does not apply to a list as kubectl writes it.
	maxYAMLDocumentBytes = 64 << 20
	maxYAMLLineBytes     = 4 << 20
	maxAliasedBytes      = 16 << 20
)

var (
	errNoObject = errors.New("this is no Kubernetes object with an apiVersion and a kind; " +
		"save objects with kubectl's -o yaml or -o json")
	errTooLarge       = fmt.Errorf("the object is larger than the limit of %d MiB", maxObjectBytes>>20)
	errTooManyEntries = fmt.Errorf("a list or map has more than the limit of %d entries", maxEntries)
)

// place is where an object starts.
type place struct {
	file string
	line int
}

func (p place) String() string { return fmt.Sprintf("%s:%d", p.file, p.line) }

func (p place) wrap(err error) error { return fmt.Errorf("%s: %w", p, err) }

// rawObject is one object of a file, as JSON.
type rawObject struct {
	metav1.TypeMeta
	place place
	data  []byte
}

// reader finds the objects of files, and replaces lists by their items.
type reader struct {
	// visit may not keep the object's data.
	visit func(rawObject) error

	objects, aliasedBytes, podLists int
}

// jsonStart tells JSON from YAML in flow style, whose keys have no quotes.
var jsonStart = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)

func (r *reader) read(name string, file io.Reader) error {
	text := bufio.NewReader(withoutLogs(transform.NewReader(bufio.NewReaderSize(file, 1<<20), unicode.BOMOverride(transform.Nop))))
	start, _ := text.Peek(1024) // the next read meets the same error
	if jsonStart.Match(start) {
		return r.readJSON(&source{text: text, file: name})
	}
	return r.readYAML(text, place{name, 1})
}

// count is called for each value that could be an object.
func (r *reader) count(at place) error {
	r.objects++
	if r.objects > maxObjects {
		return at.wrap(fmt.Errorf("the input has more than the limit of %d objects", maxObjects))
	}
	return nil
}

// finish takes an object that has been read to its end. The API server sends the items of a list such as PodList
// without a kind, and the list's own may come after them. So an object without one is returned, for its list to finish.
func (r *reader) finish(object rawObject, hasItems bool, untypedItems []rawObject) (untyped []rawObject, err error) {
	itemKind, isList := strings.CutSuffix(object.Kind, "List")
	switch {
	case hasItems && object.Kind == "":
		return nil, object.place.wrap(errors.New("the list has no kind, so the file may be cut off"))
	case hasItems && isList, object.Kind == "List":
		if itemKind == "Pod" {
			r.podLists++
		}
		return nil, r.emitAs(metav1.TypeMeta{APIVersion: object.APIVersion, Kind: itemKind}, untypedItems...)
	case object.Kind == "":
		object.data = slices.Clone(object.data)
		return []rawObject{object}, nil
	}
	return nil, r.emitAs(object.TypeMeta, object)
}

func (r *reader) emitAs(kind metav1.TypeMeta, objects ...rawObject) error {
	for _, object := range objects {
		if kind.APIVersion == "" || kind.Kind == "" || object.data == nil {
			return object.place.wrap(errNoObject)
		}
		if len(object.data) > maxObjectBytes {
			return object.place.wrap(errTooLarge)
		}
		object.TypeMeta = kind
		if err := r.visit(object); err != nil {
			return err
		}
	}
	return nil
}
