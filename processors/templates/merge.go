package templates

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/internal/digest"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

// defaultMaxPods is the kubelet's own default.
var defaultMaxPods = resource.MustParse("110")

// merge lays the three layers over each other. It returns nil while none of them gives the node's size.
func (l *Learner) merge(group *observed.Group, stored *learnedTemplate) *cacontext.TemplateNodeInfo {
	over := l.overrides.of(group)
	known, borrows := stored.common(l.gpus), false
	if !known.hasSettledNode() {
		if l.siblings == nil {
			l.siblings = findSiblings(l.learned)
		}
		borrows = l.siblings.lendTo(known)
	}
	template, expected := l.build(group, known, over)
	stored.DaemonClaims = known.DaemonClaims
	if template == nil {
		return nil
	}
	info := &cacontext.TemplateNodeInfo{
		NodeTemplate: *template, Version: digest.Of(template), Expected: expected,
		GPUs:   l.gpus.Count(template.Node, template.Devices, known.declared().gpus(l.gpus)),
		Origin: cacontext.Origin{Provider: known.Declared != nil, Learned: known.NewestSourceNode != 0, Override: over != nil},
	}
	info.GPUsSeen = nodeHardware{resources: known.Hardware.Resources}.hasGPUs(l.gpus) ||
		slices.ContainsFunc(known.Hardware.Drivers, func(d storedDriver) bool { return l.gpus.Has(d.Name) })
	info.NoRepair = over != nil && over.noRepair
	info.DevicesGuessed = slices.ContainsFunc(known.Hardware.Drivers, func(d storedDriver) bool { return d.Guessed > 0 })
	if len(stored.OtherTypes) > 0 {
		info.GPUs = max(info.GPUs, stored.mostGPUs(l.gpus))
	}
	info.VaryingLabels, info.ProvenLabels = known.sortLabels(template, cmp.Or(over, &override{}))
	if info.Origin.Learned || borrows {
		unlearned := &learnedTemplate{Declared: known.Declared, DaemonClaims: known.DaemonClaims, Admitted: known.Admitted}
		if known.EmptySince == 0 {
			unlearned.Storage = known.Storage // live nodes show their storage, so no probe is needed
		}
		info.Declared, _ = l.build(group, unlearned, over)
	}
	if info.Origin.Learned {
		info.NewestSourceNode = time.Unix(known.NewestSourceNode, 0)
	}
	if known.EmptySince != 0 {
		info.EmptySince = time.Unix(known.EmptySince, 0)
	}
	return info
}

func (l *Learner) build(group *observed.Group, known *learnedTemplate, over *override) (*simulator.NodeTemplate, cacontext.Expectation) {
	over = cmp.Or(over, &override{})
	provided := l.provided[group.ID()]
	declared, borrowed := known.declared(), provided.Borrowed
	capacity, allocatable := overlay(declared.Capacity, borrowed.Capacity), overlay(declared.Allocatable, borrowed.Allocatable)
	hardware, expectedResources := l.mergeHardware(nodeHardware{allocatable, inventoryOf(declared.Drivers)}, known, over)
	own := func(list corev1.ResourceList) corev1.ResourceList {
		return filterResources(list, func(name corev1.ResourceName) bool { return !isExtended(name) })
	}

	node := &corev1.Node{}
	node.Name = "template-node-for-" + group.Name()
	node.Status.Capacity = overlay(own(capacity), known.Capacity, own(over.resources), hardware.resources)
	node.Status.Allocatable = overlay(own(allocatable), known.sibling().Allocatable, known.Allocatable,
		own(over.resources), hardware.resources)
	if node.Status.Allocatable.Cpu().IsZero() || node.Status.Allocatable.Memory().IsZero() {
		return nil, cacontext.Expectation{}
	}
	if node.Status.Allocatable.Pods().IsZero() {
		node.Status.Allocatable[corev1.ResourcePods] = defaultMaxPods
		node.Status.Capacity[corev1.ResourcePods] = defaultMaxPods
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}

	template := &simulator.NodeTemplate{Node: node, Devices: hardware.devices, UniqueValues: uniqueValues(known, over)}
	expected := cacontext.Expectation{
		Devices:        hardware.devices,
		Resources:      expectedResources,
		CSIDrivers:     known.CSIDrivers,
		HarmlessTaints: declared.HarmlessTaints,
	}
	node.Spec.Taints, expected.ShedTaints = l.mergeTaints(known, over)
	node.Labels, template.OwnLabels, expected.LabelKeys = mergeLabels(overlay(declared.Labels, borrowed.Labels), known, over)
	expected.OverriddenLabelKeys = slices.DeleteFunc(slices.Clone(expected.LabelKeys), func(key string) bool {
		return known.Labels[key] != nil
	})
	expected.LateResources = lateResources(overlay(known.Allocatable, own(over.resources)))
	node.Status.DeclaredFeatures = known.Features
	template.CSIDrivers = known.CSIDrivers
	template.Storage = known.Storage
	if !known.hasSettledNode() {
		node.Status.DeclaredFeatures, template.CSIDrivers = l.defaults()
		if len(provided.CSIDrivers) > 0 {
			template.CSIDrivers = provided.CSIDrivers
		}
		for _, pod := range provided.StaticPods {
			template.DaemonPods = append(template.DaemonPods, daemonPod(new(*pod), nil))
		}
	}
	for _, pod := range known.StaticPods {
		template.DaemonPods = append(template.DaemonPods, daemonPod(pod.object(), nil))
	}
	template.DaemonPods = append(template.DaemonPods, l.daemonSetPods(template.ExampleNode(), known)...)
	expected.Version = digest.Of(struct {
		Expected cacontext.Expectation
		Taints   []corev1.Taint
	}{expected, node.Spec.Taints})
	return template, expected
}

func (l *learnedTemplate) sibling() *learnedTemplate { return cmp.Or(l.borrowed, &learnedTemplate{}) }

// mergeTaints also returns the keys of the declared taints that the template is without.
func (l *Learner) mergeTaints(known *learnedTemplate, over *override) (all []corev1.Taint, shed []string) {
	all = slices.DeleteFunc(overlayTaints(known.declared().Taints, known.Taints.learned()), func(t corev1.Taint) bool {
		removed := known.Taints.Shed[t.Key] || over.removes(t)
		if removed {
			shed = append(shed, t.Key)
		}
		return removed
	})
	return slices.DeleteFunc(overlayTaints(all, over.taints), func(t corev1.Taint) bool {
		return taints.Classify(t.Key, l.options.Taints) != taints.Ordinary
	}), shed
}

// lateResources names the kubelet's resources that a node may report only once it has been tuned, such as huge pages.
func lateResources(allocatable corev1.ResourceList) []corev1.ResourceName {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(allocatable)), func(name corev1.ResourceName) bool {
		amount := allocatable[name]
		return amount.IsZero() || name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourcePods
	})
}

// mergeHardware returns all the hardware, and the resources that a new node is held back for.
func (l *Learner) mergeHardware(declared nodeHardware, known *learnedTemplate, over *override) (nodeHardware, corev1.ResourceList) {
	missing := func(f fact) bool { return slices.Contains(known.Hardware.Absent, f) }
	declared.resources = filterResources(declared.resources, func(name corev1.ResourceName) bool {
		amount := declared.resources[name]
		return isExtended(name) && !amount.IsZero() && !missing(resourceFact(name))
	})
	declared.devices = slices.DeleteFunc(declared.devices, func(d devices.Driver) bool { return missing(driverFact(d.Name)) })
	learned, overridden := known.Hardware.nodeHardware(), nodeHardware{filterResources(over.resources, isExtended), over.drivers}

	declared = declared.withoutGPUsReplacedBy(learned, l.gpus).withoutGPUsReplacedBy(overridden, l.gpus)
	// Declared GPUs stay beside a sibling's in another form, since this group's may come in either.
	borrowed := learned.withBorrowed(known.sibling().Hardware.nodeHardware(), l.gpus).withoutGPUsReplacedBy(overridden, l.gpus)
	all := declared.overlaidWith(borrowed).overlaidWith(learned).overlaidWith(overridden)
	if !learned.hasGPUs(l.gpus) && !overridden.hasGPUs(l.gpus) {
		all.resources = overlay(filterResources(declared.resources, func(name corev1.ResourceName) bool {
			return gpu.IsResource(name) && !hasResource(overridden.resources)(name)
		}), all.resources)
	}
	if !l.options.DynamicResourceAllocation {
		all.devices = nil
	}
	return all, filterResources(all.resources, func(name corev1.ResourceName) bool {
		_, isLearned := learned.resources[name]
		_, isBorrowed := borrowed.resources[name]
		_, isOverridden := overridden.resources[name]
		return isLearned || isBorrowed || isOverridden || gpu.IsResource(name)
	})
}

// legacyLabels are set by the kubelet beside their stable counterparts.
var legacyLabels = map[string]string{
	corev1.LabelInstanceTypeStable: corev1.LabelInstanceType,
	corev1.LabelTopologyRegion:     corev1.LabelFailureDomainBetaRegion,
	corev1.LabelTopologyZone:       corev1.LabelFailureDomainBetaZone,
}

// mergeLabels also returns the keys whose value is the node's name, and the keys that a new node is held back for.
func mergeLabels(declared map[string]string, known *learnedTemplate, over *override) (all map[string]string, own, expected []string) {
	all = declared
	if !known.hasSettledNode() {
		for stable, legacy := range legacyLabels {
			if value, ok := declared[stable]; ok {
				all[legacy] = cmp.Or(declared[legacy], value)
			}
		}
	}
	wanted := overlay(known.Labels, over.labels)
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		delete(all, key)
		switch value := wanted[key]; {
		case value == nil:
			continue
		case *value == ownName, known.isUnknown(key) && over.labels[key] == nil:
			own = append(own, key)
		default:
			all[key] = *value
		}
		expected = append(expected, key)
	}
	return all, own, expected
}

func uniqueValues(known *learnedTemplate, over *override) sets.Set[string] {
	values := sets.New[string]()
	for _, stored := range slices.Concat(known.Hardware.Drivers, known.sibling().Hardware.Drivers) {
		values = values.Union(stored.identity().UniqueValues(stored.driver()))
	}
	for _, driver := range over.drivers {
		values = values.Union(devices.IdentityOf(driver, "", nil, devices.Identity{}).UniqueValues(driver))
	}
	return values
}

// clusterDefaults guesses what no provider declares: the features of the cluster's newest kubelet, and every CSI
// driver. Without them, a pod that needs one could never wake a group that has had no node.
func (l *Learner) clusterDefaults() (features []string, csi []storagev1.CSINodeDriver) {
	var newest time.Time
	for _, node := range l.snapshot.Nodes() {
		if object := node.Object(); len(object.Status.DeclaredFeatures) > 0 && !object.CreationTimestamp.Time.Before(newest) {
			newest = object.CreationTimestamp.Time
			features = object.Status.DeclaredFeatures
		}
	}
	drivers, _ := l.listers.CSIDrivers.List(labels.Everything()) // a cache does not fail
	for _, driver := range drivers {
		csi = append(csi, storagev1.CSINodeDriver{Name: driver.Name})
	}
	slices.SortFunc(csi, func(a, b storagev1.CSINodeDriver) int { return cmp.Compare(a.Name, b.Name) })
	return features, csi
}
