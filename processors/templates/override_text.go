package templates

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
)

// These types spell what parseOverride reads.
type (
	entryText struct {
		Group     string                         `json:"group"`
		Labels    map[string]string              `json:"labels,omitempty"`
		Taints    []taintText                    `json:"taints,omitempty"`
		Resources map[corev1.ResourceName]string `json:"resources,omitempty"`
		Devices   []deviceText                   `json:"devices,omitempty"`
		Price     *float64                       `json:"hourlyPrice,omitempty"`
		Repair    *bool                          `json:"repair,omitempty"`
	}
	taintText struct {
		Key    string             `json:"key"`
		Value  string             `json:"value,omitempty"`
		Effect corev1.TaintEffect `json:"effect,omitempty"`
		Remove bool               `json:"remove,omitempty"`
	}
	deviceText struct {
		Driver     string                                                  `json:"driver,omitempty"`
		Count      int                                                     `json:"count"`
		Attributes map[resourcev1.QualifiedName]resourcev1.DeviceAttribute `json:"attributes,omitempty"`
		Capacity   map[resourcev1.QualifiedName]string                     `json:"capacity,omitempty"`
		Partitions []deviceText                                            `json:"partitions,omitempty"`
	}
)

// OverrideText returns an entry for the override ConfigMap that gives a group this template.
func OverrideText(group string, template *cacontext.TemplateNodeInfo) string {
	entry := entryText{Group: group, Labels: template.Node.Labels, Resources: map[corev1.ResourceName]string{}}
	// The provider's price is left out, since a copy would not follow it.
	if template.Price.Overridden {
		entry.Price = &template.Price.Hourly
	}
	if template.NoRepair {
		entry.Repair = new(false)
	}
	for _, taint := range template.Node.Spec.Taints {
		entry.Taints = append(entry.Taints, taintText{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
	}
	for _, key := range template.Expected.ShedTaints {
		entry.Taints = append(entry.Taints, taintText{Key: key, Remove: true})
	}
	for name, amount := range template.Node.Status.Allocatable {
		if !amount.IsZero() &&
			(isExtended(name) || slices.Contains(kubeletResources, name) ||
				strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)) {
			entry.Resources[name] = plainText(amount)
		}
	}
	var comments string
	for _, driver := range template.Devices {
		if texts, ok := deviceTexts(driver, template.UniqueValues); ok {
			entry.Devices = append(entry.Devices, texts...)
		} else {
			comments += fmt.Sprintf("# The devices of %s are shared or draw on counters, which can only be learnt.\n", driver.Name)
		}
	}
	text, _ := yaml.Marshal(entry) // the types are plain data
	return comments + string(text)
}

func plainText(amount resource.Quantity) string {
	if amount.Format == resource.DecimalExponent {
		amount = *resource.NewMilliQuantity(amount.MilliValue(), resource.DecimalSI)
	}
	return amount.String()
}

func deviceTexts(driver devices.Driver, unique sets.Set[string]) (texts []deviceText, ok bool) {
	partitions := map[string][]deviceText{}
	for _, device := range driver.All {
		if len(device.ConsumesCounters) > 0 || device.AllowMultipleAllocations != nil && *device.AllowMultipleAllocations {
			return nil, false
		}
		text := deviceText{Attributes: maps.Clone(device.Attributes), Capacity: map[resourcev1.QualifiedName]string{}}
		// An override gives each device an identity of its own, and has no lists.
		maps.DeleteFunc(text.Attributes, func(name resourcev1.QualifiedName, a resourcev1.DeviceAttribute) bool {
			isList := a.StringValue == nil && a.IntValue == nil && a.BoolValue == nil && a.VersionValue == nil
			return isList || name == "uuid" || name == "parentUUID" || a.StringValue != nil && unique.Has(*a.StringValue)
		})
		for name, capacity := range device.Capacity {
			text.Capacity[name] = plainText(capacity.Value)
		}
		if parent := devices.Attribute(device, "parentuuid"); parent != "" {
			partitions[parent] = countIn(partitions[parent], text)
		} else {
			texts = countIn(texts, text)
		}
	}
	for _, parent := range slices.Sorted(maps.Keys(partitions)) {
		texts = countIn(texts, deviceText{Partitions: partitions[parent]})
	}
	for i := range texts {
		texts[i].Driver = driver.Name
	}
	return texts, true
}

// countIn counts one more device, in the entry of its equals if there is one.
func countIn(texts []deviceText, next deviceText) []deviceText {
	for i := range texts {
		next.Count = texts[i].Count
		if reflect.DeepEqual(texts[i], next) {
			texts[i].Count++
			return texts
		}
	}
	next.Count = 1
	return append(texts, next)
}
