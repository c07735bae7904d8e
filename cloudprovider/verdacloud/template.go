package verdacloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/api"
)

const (
	groupLabel       = "verda.com/node-group"
	acceleratorLabel = "verda.com/accelerator"
	clusterLabel     = "verda.com/cluster"
	locationLabel    = "verda.com/location"
)

// refreshCatalogue does not fail the refresh, since groups with nodes can be scaled without a catalogue.
func (p *provider) refreshCatalogue(ctx context.Context) {
	_, _ = p.catalogue.Get(ctx, struct{}{}, func() ([]api.InstanceType, error) {
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		types, err := p.client.InstanceTypes(step)
		if len(types) == 0 {
			err = cmp.Or(err, errors.New("the catalogue is empty"))
			p.Warn(ctx, "Verda's instance types could not be read; any that were read before stay in use", "", err)
		}
		return types, err
	})
	for _, g := range p.groups {
		if _, err := p.instanceType(g.InstanceType); errors.Is(err, cloudprovider.ErrNoTemplate) {
			p.Warn(ctx, "The group cannot grow", g.Name, err)
		}
	}
}

// instanceType's error is ErrNoTemplate only once there is a catalogue. Until then the core keeps the declaration that it has.
func (p *provider) instanceType(name string) (api.InstanceType, error) {
	types, known := p.catalogue.Peek(struct{}{})
	if i := slices.IndexFunc(types, func(t api.InstanceType) bool { return strings.EqualFold(t.Name, name) }); i >= 0 {
		return types[i], nil
	} else if known {
		return api.InstanceType{}, fmt.Errorf("%w: the catalogue has no instance type %q", cloudprovider.ErrNoTemplate, name)
	}
	return api.InstanceType{}, errors.New("the catalogue of instance types has not been read yet")
}

// graceModel matches the GPUs that come with an Arm processor.
var graceModel = regexp.MustCompile(`(?i)GH200|GB200|GB300`)

func shapeOf(t api.InstanceType, spot bool) kit.Shape {
	shape := kit.Shape{InstanceType: t.Name, Arch: "amd64", Price: float64(t.Price),
		CPUs: int64(t.CPU.Cores), MemoryBytes: int64(t.Memory.Gigabytes * (1 << 30)), GPUs: int64(t.GPU.Count)}
	if graceModel.MatchString(t.Model + " " + t.Name) {
		shape.Arch = "arm64"
	}
	if spot {
		shape.Price = cmp.Or(float64(t.SpotPrice), shape.Price)
	}
	return shape
}

func (g *group) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	t, err := g.provider.instanceType(g.InstanceType)
	if err != nil || t.CPU.Cores == 0 || t.Memory.Gigabytes == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%w: the catalogue gives no size for %s", cloudprovider.ErrNoTemplate, t.Name))
	}
	shape, labels := shapeOf(t, g.IsSpot()), g.kubeletLabels(t.Name)
	shape.DiskBytes = g.OSGigabytes * 9e8
	// The cloud controller manager sets these, and only the template style is sure to have one.
	if len(g.Locations) == 1 && !g.provider.settings.Script.PassesProviderID() {
		for _, key := range []string{corev1.LabelTopologyRegion, corev1.LabelTopologyZone, locationLabel} {
			labels[key] = cmp.Or(labels[key], strings.ToLower(g.Locations[0]))
		}
	}
	return &cloudprovider.Template{Node: shape.Node(labels, g.Taints, nil)}, nil
}

// kubeletLabels are those that the start-up script is given.
func (g *group) kubeletLabels(instanceType string) map[string]string {
	labels := maps.Clone(g.Labels)
	labels[groupLabel] = g.Name
	if g.HasGPUs() {
		labels[acceleratorLabel] = instanceType
	}
	if cluster := g.provider.settings.ClusterName; cluster != "" {
		labels[clusterLabel] = cluster
	}
	return labels
}

func (g *group) taintsFlag() string {
	var taints []string
	for _, taint := range g.Taints {
		taints = append(taints, taint.ToString())
	}
	return strings.Join(taints, ",")
}

// NodePrice is the list price of the VM under its group's contract, without its volumes.
func (p *provider) NodePrice(_ context.Context, node *corev1.Node, from, to time.Time) (float64, error) {
	name, spot := cmp.Or(node.Labels[corev1.LabelInstanceTypeStable], node.Labels[acceleratorLabel]), false
	named, _ := p.groupNamed(keyOf(node))
	for _, g := range p.groups {
		if g == named || named == nil && g.Name == node.Labels[groupLabel] {
			name = cmp.Or(name, g.InstanceType)
			spot = g.IsSpot()
		}
	}
	t, err := p.instanceType(name)
	if err != nil {
		return 0, fmt.Errorf("node %s: %w", node.Name, err)
	}
	return shapeOf(t, spot).NodePrice(from, to)
}

// PodPrice is the pod's share of the instance type on which that share is cheapest.
func (p *provider) PodPrice(_ context.Context, pod *corev1.Pod, from, to time.Time) (float64, error) {
	types, _ := p.catalogue.Peek(struct{}{})
	var shapes []kit.Shape
	for _, t := range types {
		shapes = append(shapes, shapeOf(t, slices.ContainsFunc(p.groups, (*group).IsSpot)))
	}
	return kit.PodPrice(shapes, pod, from, to)
}
