package expander

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/internal/yamlfield"
)

const (
	prioritiesKey = "priorities"
	lowestToWin   = -1
)

type rule struct {
	priority int64
	pattern  *regexp.Regexp
}

// newPriority keeps the options of the highest priority. Whenever the ConfigMap cannot decide, all survive.
func newPriority(_ context.Context, sources Sources) (filter, error) {
	return func(ctx context.Context, _ Round, options []*Option) []*Option {
		object := sources.Priorities()
		if object == nil {
			klog.FromContext(ctx).V(2).Info("There is no priority ConfigMap, so no group is preferred")
			return options
		}
		warn := func(reason, format string, args ...any) {
			message := fmt.Sprintf(format, args...)
			klog.FromContext(ctx).Info(message, "reason", reason)
			sources.Recorder.Event(object, corev1.EventTypeWarning, reason, message)
		}
		rules, err := parsePriorities(prioritiesOf(object))
		if err != nil {
			warn("PriorityConfigMapInvalid", "Key %s of the priority ConfigMap is ignored: %v", prioritiesKey, err)
			return options
		}
		winners := keepLowest(append([]*Option{}, options...), func(o *Option) float64 {
			priority, matched := priorityOf(o.GroupID, rules)
			if !matched {
				warn("PriorityConfigMapNotMatchedGroup", "No pattern of the priority ConfigMap matches group %s", o.GroupID)
			}
			if priority < lowestToWin {
				return math.Inf(1)
			}
			return -float64(priority)
		})
		if len(winners) == 0 {
			warn("PriorityConfigMapNoGroupMatched", "The priority ConfigMap prefers none of the groups that could grow")
			return options
		}
		return winners
	}, nil
}

func priorityOf(group string, rules []rule) (priority int64, matched bool) {
	priority = math.MinInt64
	for _, r := range rules {
		if r.pattern.MatchString(group) {
			priority = max(priority, r.priority)
			matched = true
		}
	}
	return priority, matched
}

func prioritiesOf(object *corev1.ConfigMap) string {
	return object.Data[prioritiesKey] + string(object.BinaryData[prioritiesKey])
}

func parsePriorities(text string) ([]rule, error) {
	root, err := yamlfield.Parse(text)
	if err != nil {
		return nil, err
	}
	if !root.IsSet() {
		return nil, errors.New("it is missing or empty")
	}
	var rules []rule
	for key, patterns := range root.Entries {
		// Base 0, as YAML reads a number.
		priority, err := strconv.ParseInt(key, 0, 64)
		if err != nil {
			patterns.Fail("the priority is not a whole number")
		} else if decimal, err := strconv.ParseInt(key, 10, 64); err == nil && decimal != priority {
			patterns.Fail("YAML reads a leading zero as octal; leave it out")
		}
		for _, item := range patterns.Items() {
			pattern, err := regexp.Compile(item.Required())
			if err != nil {
				item.Fail("%v", err)
			}
			rules = append(rules, rule{priority, pattern})
		}
	}
	if err := root.Err(); err != nil {
		return nil, err
	}
	return rules, nil
}
