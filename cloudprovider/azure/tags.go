package azure

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const tagPrefix = "k8s.io_cluster-autoscaler_node-template_"

// tags are a scale set's. Azure ignores the case of their names.
type tags map[string]*string

func (t tags) get(name string) string {
	for key, value := range t {
		if strings.EqualFold(key, name) {
			return orZero(value)
		}
	}
	return ""
}

// declaration is what a scale set's tags say about its nodes and about how to scale it.
type declaration struct {
	// plainLabels are the tags that are valid labels as they stand.
	plainLabels, labels map[string]string
	taints              []corev1.Taint
	resources           corev1.ResourceList
	options             kit.Options
	// problems name the tags that were skipped.
	problems []error
}

// keyDecoder restores the slashes, which a tag's name cannot have.
var keyDecoder = strings.NewReplacer("_", "/", "~2", "_")

func (t tags) declaration() declaration {
	d := declaration{plainLabels: map[string]string{}, labels: map[string]string{}, resources: corev1.ResourceList{}}
	options := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		value := strings.TrimSpace(orZero(t[name]))
		if len(name) < len(tagPrefix) || !strings.EqualFold(name[:len(tagPrefix)], tagPrefix) {
			if isLabel(name, value) {
				d.plainLabels[name] = value
			}
			continue
		}
		options[strings.ToLower(name)] = value
		kind, key, _ := strings.Cut(name[len(tagPrefix):], "_")
		if want := d.add(strings.ToLower(kind), keyDecoder.Replace(key), value); want != "" {
			d.problems = append(d.problems, fmt.Errorf("%s=%s is not %s", name, value, want))
		}
	}
	var unknown []string
	d.options, unknown = kit.ParseOptions(tagPrefix+"autoscaling-options_", options)
	for _, name := range unknown {
		d.problems = append(d.problems, fmt.Errorf("%s names no option", name))
	}
	return d
}

// add returns what a malformed tag should have been.
func (d *declaration) add(kind, key, value string) (want string) {
	switch kind {
	case "label":
		if !isLabel(key, value) {
			return "a valid label"
		}
		d.labels[key] = value
	case "taint":
		text, effect, _ := strings.Cut(value, ":")
		var err error
		if d.taints, err = kit.AddTaint(d.taints, corev1.Taint{Key: key, Value: text, Effect: corev1.TaintEffect(effect)}); err != nil {
			return "<value>:<NoSchedule, NoExecute or PreferNoSchedule>"
		}
	case "resources":
		quantity, valid := kit.ParseAmount(value)
		if key == "" || !valid {
			return "a quantity of zero or more"
		}
		d.resources[corev1.ResourceName(key)] = quantity
	}
	return ""
}

func isLabel(key, value string) bool {
	return len(content.IsLabelKey(key)) == 0 && len(content.IsLabelValue(value)) == 0
}
