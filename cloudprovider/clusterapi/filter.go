package clusterapi

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
)

// filters are the values of --node-group-auto-discovery. An object must match every term of one of them.
type filters [][]term

type term struct{ key, value string }

const namespaceTerm, clusterTerm = "namespace", "clusterName"

func parseFilters(specs []string) (filters, error) {
	if len(specs) == 0 {
		return filters{nil}, nil
	}
	var all filters
	for _, spec := range specs {
		terms, err := parseTerms(spec)
		if err != nil {
			return nil, fmt.Errorf("--node-group-auto-discovery %q: %w", spec, err)
		}
		all = append(all, terms)
	}
	return all, nil
}

func parseTerms(spec string) ([]term, error) {
	list, ok := strings.CutPrefix(spec, Name+":")
	if !ok || strings.Contains(list, ":") {
		return nil, fmt.Errorf("the form is %s:key=value,key=value", Name)
	}
	var terms []term
	for _, item := range items(list) {
		key, value, ok := strings.Cut(item, "=")
		if !ok || strings.Contains(value, "=") {
			return nil, fmt.Errorf("%q is not key=value", item)
		}
		if key != namespaceTerm && key != clusterTerm {
			if err := checkLabel(key, value); err != nil {
				return nil, err
			}
		} else if value == "" {
			continue
		}
		terms = append(terms, term{key, value})
	}
	return terms, nil
}

// items splits a list at its commas, trims the items and drops the empty ones.
func items(list string) []string {
	var all []string
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); item != "" {
			all = append(all, item)
		}
	}
	return all
}

func checkLabel(key, value string) error {
	if problems := validation.IsQualifiedName(key); len(problems) > 0 {
		return fmt.Errorf("key %q is invalid: %s", key, problems[0])
	}
	if problems := validation.IsValidLabelValue(value); len(problems) > 0 {
		return fmt.Errorf("value %q is invalid: %s", value, problems[0])
	}
	return nil
}

// namespaces returns those to watch.
func (f filters) namespaces() []string {
	named := sets.New[string]()
	for _, terms := range f {
		i := slices.IndexFunc(terms, func(t term) bool { return t.key == namespaceTerm })
		if i < 0 {
			return []string{metav1.NamespaceAll}
		}
		named.Insert(terms[i].value)
	}
	return sets.List(named)
}

func (f filters) match(o *object, cluster string) bool {
	fails := func(t term) bool {
		switch t.key {
		case namespaceTerm:
			return o.Namespace != t.value
		case clusterTerm:
			return cluster != t.value
		}
		value, ok := o.Labels[t.key]
		return !ok || value != t.value
	}
	return slices.ContainsFunc(f, func(terms []term) bool { return !slices.ContainsFunc(terms, fails) })
}
