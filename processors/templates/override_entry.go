package templates

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/blang/semver/v4"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/internal/yamlfield"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

// maxOverrideDevices bounds one driver's devices on a node, so that a typing error cannot exhaust memory.
const maxOverrideDevices = 2048

// override is one entry of the operator's ConfigMap.
type override struct {
	text  string
	group string
	// labels has nil for a label to take away.
	labels map[string]*string
	taints []corev1.Taint
	// removedTaints match by key, and by effect if they have one.
	removedTaints []corev1.Taint
	resources     corev1.ResourceList
	// drivers has an empty driver for one to take away.
	drivers  []devices.Driver
	price    cacontext.Price
	noRepair bool
}

func parseOverride(text string) (*override, error) {
	root, err := yamlfield.Parse(text)
	if err != nil {
		return nil, err
	}
	if !root.IsSet() {
		return nil, errors.New("the entry is empty; delete its key to end the override")
	}
	fields := root.Struct("group", "labels", "taints", "resources", "devices", "hourlyPrice", "repair")
	entry := &override{text: text, group: fields["group"].Text(), labels: map[string]*string{}, resources: corev1.ResourceList{}}
	for key, value := range fields["labels"].Entries {
		check(value, validation.IsQualifiedName(key), validation.IsValidLabelValue(value.Text()))
		entry.labels[key] = nil
		if value.IsSet() {
			entry.labels[key] = new(value.Text())
		}
	}
	for _, item := range fields["taints"].Items() {
		if taint, remove := parseTaint(item); remove {
			entry.removedTaints = append(entry.removedTaints, taint)
		} else {
			entry.taints = append(entry.taints, taint)
		}
	}
	for key, value := range fields["resources"].Entries {
		name := parseResourceName(key, value)
		amount := parseQuantity(value)
		if _, twice := entry.resources[name]; twice {
			value.Fail("is given twice")
		} else if isExtended(name) && amount.MilliValue()%1000 != 0 {
			value.Fail("must be a whole number")
		} else if amount.IsZero() && (name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourcePods) {
			value.Fail("must be above 0")
		}
		entry.resources[name] = amount
	}
	entry.drivers = parseDrivers(fields["devices"])
	entry.price = parsePrice(fields["hourlyPrice"])
	if field := fields["repair"]; field.IsSet() {
		repair, err := strconv.ParseBool(field.Text())
		if entry.noRepair = !repair; err != nil {
			field.Fail("must be true or false")
		}
	}
	return entry, root.Err()
}

func parsePrice(field yamlfield.Field) cacontext.Price {
	// The bound keeps sums finite, and has room for any currency.
	const most = 1e12
	if !field.IsSet() {
		return cacontext.Price{}
	}
	hourly, err := strconv.ParseFloat(field.Text(), 64)
	if err != nil || math.IsNaN(hourly) || math.Signbit(hourly) || hourly > most {
		field.Fail("%q is not a price; write a number such as 3.5, with no currency or comma, or 0 for a prepaid group", field.Text())
	}
	return cacontext.Price{Known: true, Hourly: hourly, Overridden: true}
}

func check(field yamlfield.Field, problems ...[]string) {
	if all := slices.Concat(problems...); len(all) > 0 {
		field.Fail("%s", all[0])
	}
}

func (o *override) removes(taint corev1.Taint) bool {
	return slices.ContainsFunc(o.removedTaints, func(t corev1.Taint) bool {
		return t.Key == taint.Key && (t.Effect == "" || t.Effect == taint.Effect)
	})
}

func parseBool(field yamlfield.Field) bool {
	isTrue := strings.EqualFold(field.Text(), "true")
	if !isTrue && !strings.EqualFold(field.Text(), "false") {
		field.Fail("%q is neither true nor false", field.Text())
	}
	return isTrue
}

func parseTaint(item yamlfield.Field) (taint corev1.Taint, remove bool) {
	fields := item.Struct("key", "value", "effect", "remove")
	remove = fields["remove"].IsSet() && parseBool(fields["remove"])
	taint = corev1.Taint{Key: fields["key"].Required(), Value: fields["value"].Text()}
	check(fields["key"], validation.IsQualifiedName(taint.Key))
	check(fields["value"], validation.IsValidLabelValue(taint.Value))
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute, corev1.TaintEffectPreferNoSchedule}
	for _, effect := range effects {
		if strings.EqualFold(string(effect), fields["effect"].Text()) {
			taint.Effect = effect
		}
	}
	if taint.Effect == "" && (!remove || fields["effect"].IsSet()) {
		fields["effect"].Fail("must be NoSchedule, NoExecute or PreferNoSchedule")
	}
	return taint, remove
}

var kubeletResources = []corev1.ResourceName{
	corev1.ResourceCPU,
	corev1.ResourceMemory,
	corev1.ResourcePods,
	corev1.ResourceEphemeralStorage,
}

func parseResourceName(key string, field yamlfield.Field) corev1.ResourceName {
	name, lower := corev1.ResourceName(key), corev1.ResourceName(strings.ToLower(key))
	if slices.Contains(kubeletResources, lower) ||
		gpu.IsResource(lower) && (strings.HasSuffix(string(lower), "/gpu") || strings.Contains(string(lower), "/mig-")) {
		return lower
	}
	if !isExtended(name) && !strings.HasPrefix(key, corev1.ResourceHugePagesPrefix) {
		field.Fail("is no resource of the kubelet's; an extended resource has a domain, as in nvidia.com/gpu")
	}
	check(field, validation.IsQualifiedName(key))
	return name
}

// plainQuantity leaves out exponents, with which a short text can stand for a number that takes minutes to compute.
var plainQuantity = regexp.MustCompile(`^[0-9.]{1,24}[A-Za-z]{0,2}$`)

func parseQuantity(field yamlfield.Field) resource.Quantity {
	if text := field.Required(); plainQuantity.MatchString(text) {
		if amount, err := resource.ParseQuantity(text); err == nil {
			return amount
		}
	}
	field.Fail("%q is not a quantity such as 8, 500m or 80Gi", field.Text())
	return resource.Quantity{}
}

func parseDrivers(list yamlfield.Field) []devices.Driver {
	byDriver := map[string][]resourcev1.Device{}
	for _, item := range list.Items() {
		fields := item.Struct("driver", "count", "attributes", "capacity", "partitions")
		name := strings.ToLower(fields["driver"].Required())
		check(fields["driver"], validation.IsDNS1123Subdomain(name))
		own := parseDevice(fields)
		var partitions []resourcev1.Device
		for _, item := range fields["partitions"].Items() {
			fields := item.Struct("count", "attributes", "capacity")
			partition := parseDevice(fields)
			partition.Attributes = overlay(own.Attributes, partition.Attributes)
			partitions = append(partitions, slices.Repeat([]resourcev1.Device{partition}, int(fields["count"].Int(1, 64)))...)
		}
		count := int(fields["count"].Int(0, maxOverrideDevices))
		if len(byDriver[name])+count*max(1, len(partitions)) > maxOverrideDevices {
			fields["count"].Fail("gives driver %s more than %d devices", name, maxOverrideDevices)
			return nil
		}
		byDriver[name] = appendDevices(byDriver[name], name, count, own, partitions)
	}
	var drivers []devices.Driver
	for _, name := range slices.Sorted(maps.Keys(byDriver)) {
		drivers = append(drivers, devices.NewDriver(name, []devices.Pool{{Devices: byDriver[name]}}))
	}
	return drivers
}

// appendDevices adds count devices, or their partitions, each with the identity that real drivers publish.
func appendDevices(
	all []resourcev1.Device, driver string, count int, own resourcev1.Device, partitions []resourcev1.Device,
) []resourcev1.Device {
	add := func(device resourcev1.Device, parent string) {
		device.Name = fmt.Sprintf("device-%04d", len(all))
		identity := map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{"uuid": {StringValue: new(driver + "-" + device.Name)}}
		if parent != "" {
			identity["parentUUID"] = resourcev1.DeviceAttribute{StringValue: &parent}
		}
		device.Attributes = overlay(identity, device.Attributes)
		all = append(all, device)
	}
	for range count {
		if len(partitions) == 0 {
			add(own, "")
		}
		parent := fmt.Sprintf("%s-parent-%04d", driver, len(all))
		for _, partition := range partitions {
			add(partition, parent)
		}
	}
	return all
}

var deviceFieldName = regexp.MustCompile(`^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z_][A-Za-z0-9_]*$`)

func parseDevice(fields map[string]yamlfield.Field) resourcev1.Device {
	device := resourcev1.Device{
		Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{},
		Capacity:   map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{},
	}
	name := func(key string, field yamlfield.Field) resourcev1.QualifiedName {
		if !deviceFieldName.MatchString(key) {
			field.Fail("is not a valid name: use letters, digits and _, after an optional domain and /")
		}
		return resourcev1.QualifiedName(key)
	}
	for key, value := range fields["attributes"].Entries {
		device.Attributes[name(key, value)] = parseAttribute(value)
	}
	for key, value := range fields["capacity"].Entries {
		amount := value
		if value.IsMap() {
			amount = value.Struct("value")["value"] // as a ResourceSlice spells it
		}
		device.Capacity[name(key, value)] = resourcev1.DeviceCapacity{Value: parseQuantity(amount)}
	}
	return device
}

// untyped matches values whose type only their quotes would tell, and people add and drop quotes freely.
var untyped = regexp.MustCompile(`^(?i:true|false|[-+]?[0-9][0-9.]*)$`)

func parseAttribute(field yamlfield.Field) resourcev1.DeviceAttribute {
	if !field.IsMap() {
		text := field.Required()
		if untyped.MatchString(text) {
			field.Fail("the type of %[1]s is ambiguous; write {int: %[1]s}, {bool: %[1]s}, {version: %[1]s} or {string: %[1]s}", text)
		}
		return resourcev1.DeviceAttribute{StringValue: &text}
	}
	typed := field.Struct("string", "int", "bool", "version")
	maps.DeleteFunc(typed, func(_ string, f yamlfield.Field) bool { return !f.IsSet() })
	if len(typed) != 1 {
		field.Fail("must have exactly one of string, int, bool and version")
	}
	var attribute resourcev1.DeviceAttribute
	for kind, value := range typed {
		switch text := value.Text(); kind {
		case "string":
			attribute.StringValue = &text
		case "int":
			attribute.IntValue = new(value.Int(math.MinInt64, math.MaxInt64))
		case "bool":
			attribute.BoolValue = new(parseBool(value))
		case "version":
			attribute.VersionValue = &text
			if _, err := semver.Parse(text); err != nil {
				value.Fail("%q is not a version such as 9.0.0", text)
			}
		}
	}
	return attribute
}
