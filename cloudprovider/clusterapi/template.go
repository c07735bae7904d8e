package clusterapi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	capacityPrefix = "capacity.cluster-autoscaler.kubernetes.io/"
	defaultPods    = 110
	// maxDevices keeps a slip of the keyboard from filling the memory.
	maxDevices = 4096
)

// declare builds the template from a group's object and its infrastructure object.
// An error is the reason why the group cannot scale from zero.
func declare(o, infra *object, defaultArch string, report reporter) (*cloudprovider.Template, error) {
	capacity, gpus, err := capacityOf(o, infra)
	if err != nil {
		return nil, err
	}
	if memory := capacity.Memory(); memory.Value() < 1<<20 {
		report("A value seems to have the wrong unit", fmt.Errorf("a memory of %s is below 1Mi; write 16Gi", memory))
	}
	// each hands a list annotation's items to take, and reports those that it refuses.
	each := func(name string, take func(item string) error) {
		for _, item := range items(o.capacity(name)) {
			if err := take(item); err != nil {
				report("An item is ignored", fmt.Errorf("annotation %s%s: %q: %w", capacityPrefix, name, item, err))
			}
		}
	}
	node := &corev1.Node{Status: corev1.NodeStatus{Capacity: capacity, Allocatable: maps.Clone(capacity)}}
	template := &cloudprovider.Template{
		Node: node, StaticPods: []*corev1.Pod{cloudprovider.KubeProxy()},
		// Cluster API sets these until it has labelled a node, and while a rollout is replacing it.
		PassingTaints:  []string{"node.cluster.x-k8s.io/uninitialized"},
		HarmlessTaints: []string{"node.cluster.x-k8s.io/outdated-revision"},
	}
	node.Name = o.Name
	node.Labels = machineLabels(o.Spec.Template)
	node.Labels[corev1.LabelArchStable] = cmp.Or(infra.Status.NodeInfo.Architecture, defaultArch)
	node.Labels[corev1.LabelOSStable] = cmp.Or(infra.Status.NodeInfo.OperatingSystem, "linux")
	for _, taint := range o.Spec.Template.Spec.Taints {
		if err := addTaint(node, taint); err != nil {
			report("A taint is ignored", fmt.Errorf("spec.template.spec.taints: %w", err))
		}
	}
	each("labels", func(item string) error { return addLabel(node, item) })
	each("taints", func(item string) error { return addTaint(node, parseTaint(item)) })
	each("csi-driver", func(item string) error { return addCSIDriver(template, item) })
	driver := o.capacity("dra-driver")
	report("The GPU annotations may not do what is meant", checkGPUs(gpus, o.capacity("gpu-type"), driver))
	if driver != "" && gpus > 0 {
		if gpus > maxDevices {
			return nil, fmt.Errorf("annotation %sgpu-count: %d is more than %d devices", capacityPrefix, gpus, maxDevices)
		}
		template.Slices = []*resourcev1.ResourceSlice{kit.GPUSlice(node.Name, driver, gpus)}
	}
	return template, nil
}

// capacity returns one of the annotations that describe a group's nodes.
func (o *object) capacity(name string) string {
	return strings.TrimSpace(o.Annotations[capacityPrefix+name])
}

func checkGPUs(count int64, resourceName, driver string) error {
	switch {
	case (count > 0) != (resourceName != "" || driver != ""):
		return fmt.Errorf("annotation %sgpu-count works only together with gpu-type or dra-driver", capacityPrefix)
	case resourceName != "" && (!strings.Contains(resourceName, "/") || checkLabel(resourceName, "") != nil):
		return fmt.Errorf("annotation %sgpu-type: %q is no resource name like nvidia.com/gpu", capacityPrefix, resourceName)
	case driver != "" && len(validation.IsDNS1123Subdomain(strings.ToLower(driver))) > 0:
		return fmt.Errorf("annotation %sdra-driver: %q is no driver name like gpu.nvidia.com", capacityPrefix, driver)
	}
	return nil
}

func capacityOf(o, infra *object) (capacity corev1.ResourceList, gpus int64, err error) {
	capacity = corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(defaultPods, resource.DecimalSI)}
	for name, raw := range infra.Status.Capacity {
		if amount, valid := kit.ParseAmount(strings.Trim(string(raw), `" `)); valid && !amount.IsZero() {
			capacity[name] = amount
		}
	}
	for _, source := range []struct {
		annotation string
		resource   corev1.ResourceName
		integer    bool
	}{
		{"cpu", corev1.ResourceCPU, false},
		{"memory", corev1.ResourceMemory, false},
		{"ephemeral-disk", corev1.ResourceEphemeralStorage, false},
		{"maxPods", corev1.ResourcePods, true},
		{"gpu-count", corev1.ResourceName(o.capacity("gpu-type")), true},
	} {
		text := cmp.Or(o.capacity(source.annotation), "0")
		amount, valid := kit.ParseAmount(text)
		if _, err := strconv.ParseInt(text, 10, 32); !valid || source.integer && err != nil {
			return nil, 0, fmt.Errorf("annotation %s%s: %q is not a valid amount", capacityPrefix, source.annotation, text)
		}
		if source.annotation == "gpu-count" {
			gpus = amount.Value()
		}
		if !amount.IsZero() && source.resource != "" {
			capacity[source.resource] = amount
		}
	}
	if capacity.Cpu().IsZero() || capacity.Memory().IsZero() {
		return nil, 0, fmt.Errorf("neither status.capacity nor the annotations under %s give CPU and memory", capacityPrefix)
	}
	return capacity, gpus, nil
}

// machineLabels returns those of a Machine's labels that Cluster API puts on its Node.
func machineLabels(template machineTemplate) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, template.Spec.Metadata.Labels)
	maps.Copy(labels, template.Metadata.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool {
		domain, _, _ := strings.Cut(key, "/")
		return domain != "node-role.kubernetes.io" &&
			!strings.HasSuffix("."+domain, ".node-restriction.kubernetes.io") && !strings.HasSuffix("."+domain, ".node.cluster.x-k8s.io")
	})
	return labels
}

func checkLabel(key, value string) error {
	return metav1validation.ValidateLabels(map[string]string{key: value}, field.NewPath("label")).ToAggregate()
}

func addLabel(node *corev1.Node, item string) error {
	key, value, ok := strings.Cut(item, "=")
	if !ok {
		return errors.New("the form is key=value")
	}
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if err := checkLabel(key, value); err != nil {
		return err
	}
	node.Labels[key] = value
	return nil
}

func parseTaint(item string) corev1.Taint {
	pair, effect, _ := strings.Cut(item, ":")
	key, value, _ := strings.Cut(pair, "=")
	return corev1.Taint{Key: strings.TrimSpace(key), Value: strings.TrimSpace(value), Effect: corev1.TaintEffect(strings.TrimSpace(effect))}
}

func addTaint(node *corev1.Node, taint corev1.Taint) error {
	err := checkLabel(taint.Key, taint.Value)
	if err == nil {
		node.Spec.Taints, err = kit.AddTaint(node.Spec.Taints, taint)
	}
	return err
}

func addCSIDriver(template *cloudprovider.Template, item string) error {
	name, text, _ := strings.Cut(item, "=")
	limit, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	driver := storagev1.CSINodeDriver{Name: strings.TrimSpace(name)}
	if err != nil || limit < 0 || driver.Name == "" {
		return errors.New("the form is driver=limit")
	}
	if limit > 0 {
		driver.Allocatable = &storagev1.VolumeNodeResources{Count: new(int32(limit))}
	}
	template.CSIDrivers = append(template.CSIDrivers, driver)
	return nil
}

// borrowLabels reads what only the cloud knows from the first registered member that is staying.
func (p *provider) borrowLabels(members []kit.Machine) map[string]string {
	nodes := p.index.Load().nodes
	i := slices.IndexFunc(members, func(m kit.Machine) bool { return nodes[m.Key] != nil && !isDeleting(m) })
	if i < 0 {
		return nil
	}
	labels := map[string]string{}
	for _, key := range []string{
		corev1.LabelArchStable, corev1.LabelOSStable, corev1.LabelInstanceType, corev1.LabelInstanceTypeStable,
		corev1.LabelFailureDomainBetaRegion, corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyRegion, corev1.LabelTopologyZone,
	} {
		if value := nodes[members[i].Key].Labels[key]; value != "" {
			labels[key] = value
		}
	}
	return labels
}
