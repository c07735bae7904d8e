package templates

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
)

// Overrides holds the last good entry of each key of the operator's ConfigMap.
type Overrides struct {
	current  func() *corev1.ConfigMap
	recorder record.EventRecorder

	entries map[string]*override
	byGroup map[string]*override
	// reported holds each key's last problem, so that it is made once.
	reported map[string]string
	problems []OverrideProblem
}

// OverrideProblem is what is wrong with one key of the ConfigMap.
type OverrideProblem struct {
	Key, Text string
	// Group is the id of the group that the key seems meant for, if any.
	Group string
}

// OverrideProblems returns those that the last loop found. The list is immutable.
func (l *Learner) OverrideProblems() []OverrideProblem { return l.overrides.problems }

// NewOverrides reads the ConfigMap from current, which returns nil while there is none.
func NewOverrides(current func() *corev1.ConfigMap, recorder record.EventRecorder) *Overrides {
	return &Overrides{current: current, recorder: recorder, entries: map[string]*override{}}
}

func (o *Overrides) restore(texts map[string]string) {
	for key, text := range texts {
		if entry, err := parseOverride(text); err == nil {
			o.entries[key] = entry
		}
	}
}

func (o *Overrides) texts() map[string]string {
	texts := map[string]string{}
	for key, entry := range o.entries {
		texts[key] = entry.text
	}
	return texts
}

func (o *Overrides) of(group *observed.Group) *override { return o.byGroup[group.ID()] }

func (o *Overrides) refresh(ctx context.Context, groups []*observed.Group) {
	object := cmp.Or(o.current(), &corev1.ConfigMap{})
	texts := overlay(object.Data)
	for key, data := range object.BinaryData {
		texts[key] = string(data) // kubectl puts a file here that is not UTF-8, such as PowerShell's UTF-16
	}
	maps.DeleteFunc(o.entries, func(key string, _ *override) bool { _, ok := texts[key]; return !ok })

	o.byGroup = map[string]*override{}
	o.problems = nil
	problems := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(texts)) {
		problems[key] = o.apply(key, texts[key], groups)
		if problems[key] == "" {
			continue
		}
		o.problems = append(o.problems, OverrideProblem{Key: key, Text: problems[key], Group: intendedGroup(key, texts[key], groups)})
		if problems[key] != o.reported[key] {
			klog.FromContext(ctx).Info(problems[key], "configMap", klog.KObj(object))
			o.recorder.Event(object, corev1.EventTypeWarning, "TemplateOverrideInvalid", problems[key])
		}
	}
	o.reported = problems
}

// apply gives a key's last good entry to its group, and returns what is wrong with the key, if anything.
func (o *Overrides) apply(key, text string, groups []*observed.Group) (problem string) {
	var err error
	entry := o.entries[key]
	if entry == nil || entry.text != text {
		var parsed *override
		parsed, err = parseOverride(text)
		if err == nil {
			entry = parsed
			o.entries[key] = parsed
		}
	}
	name := nameInKey(key)
	if entry == nil {
		return fmt.Sprintf("The override for group %s is ignored: %v", name, err)
	}
	name = cmp.Or(entry.group, name)
	named := groupsCalled(groups, name)
	if len(named) == 0 {
		return fmt.Sprintf("The override in key %s is ignored: no node group has the name or id %s", key, name)
	}
	group := named[0]
	switch {
	case len(named) > 1:
		return fmt.Sprintf("The override in key %s is ignored: %s could be %s or %s; put the id in the field group", key,
			name, group.ID(), named[1].ID())
	case o.byGroup[group.ID()] != nil:
		return fmt.Sprintf("The override in key %s is ignored: an earlier key overrides group %s", key, group.Name())
	}
	o.byGroup[group.ID()] = entry
	if err != nil {
		return fmt.Sprintf("Group %s keeps its last good override: %v", group.Name(), err)
	}
	return ""
}

func nameInKey(key string) string {
	return strings.TrimSuffix(strings.TrimSuffix(key, ".yaml"), ".yml")
}

var groupField = regexp.MustCompile(`(?m)^group:\s*["']?([^\s"']+)`)

// intendedGroup also reads an entry that does not parse.
func intendedGroup(key, text string, groups []*observed.Group) (id string) {
	name := nameInKey(key)
	if field := groupField.FindStringSubmatch(text); field != nil {
		name = field[1]
	}
	if named := groupsCalled(groups, name); len(named) > 0 {
		return named[0].ID()
	}
	return ""
}

// groupsCalled prefers an id to a name, and either to one in other letter case.
func groupsCalled(groups []*observed.Group, name string) (named []*observed.Group) {
	for _, differs := range []func(*observed.Group) bool{
		func(g *observed.Group) bool { return g.ID() != name },
		func(g *observed.Group) bool { return g.Name() != name },
		func(g *observed.Group) bool {
			return !strings.EqualFold(g.ID(), name) && !strings.EqualFold(g.Name(), name)
		},
	} {
		named = slices.DeleteFunc(slices.Clone(groups), differs)
		if len(named) > 0 {
			break
		}
	}
	return named
}
