package aws

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const tagPrefix = "k8s.io/cluster-autoscaler/node-template/"

// tags is what a group's tags say about its nodes and about how to scale it.
type tags struct {
	labels    map[string]string
	taints    []corev1.Taint
	resources corev1.ResourceList
	options   kit.Options
}

// parseTags skips a malformed tag, and names it among the problems.
func parseTags(list []types.TagDescription) (t tags, problems []error) {
	values := map[string]string{}
	for _, tag := range list {
		values[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	t = tags{labels: map[string]string{}, resources: corev1.ResourceList{}}
	var unknown []string
	t.options, unknown = kit.ParseOptions(tagPrefix+"autoscaling-options/", values)
	problems = append(problems, t.options.Err)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		err := t.add(key, values[key])
		if slices.Contains(unknown, key) {
			err = errors.New("no such option is read from tags")
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("skipping the tag %s: %w", key, err))
		}
	}
	return t, problems
}

// add finds each prefix anywhere in the key, as existing tags rely on.
func (t *tags) add(key, value string) (err error) {
	if _, name, _ := strings.Cut(key, tagPrefix+"label/"); name != "" {
		t.labels[name] = value
	} else if _, name, _ := strings.Cut(key, tagPrefix+"taint/"); name != "" {
		text, effect, _ := strings.Cut(value, ":")
		if t.taints, err = kit.AddTaint(t.taints, corev1.Taint{Key: name, Value: text, Effect: corev1.TaintEffect(effect)}); err != nil {
			return fmt.Errorf("%q is not <value>:<effect>: %w", value, err)
		}
	} else if _, name, _ := strings.Cut(key, "eks:"); name != "" {
		t.labels[name] = value
	}
	return t.addResource(key, value)
}

// addResource ignores tags of other kinds.
func (t *tags) addResource(key, value string) error {
	if _, name, _ := strings.Cut(key, tagPrefix+"resources/"); name != "" {
		quantity, valid := kit.ParseAmount(value)
		if !valid {
			return fmt.Errorf("%q is not a quantity of zero or more", value)
		}
		t.resources[corev1.ResourceName(name)] = quantity
	}
	return nil
}
