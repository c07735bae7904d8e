package hetzner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// refreshServerTypes fails only while they have never been read.
func (p *provider) refreshServerTypes(ctx context.Context) error {
	_, err := p.serverTypes.Get(ctx, struct{}{}, func() ([]*hcloud.ServerType, error) {
		types, err := p.client.ServerType.All(ctx)
		if len(types) == 0 {
			err = cmp.Or(err, errors.New("the list is empty"))
		}
		return types, err
	})
	return err
}

// serverType's error is ErrNoTemplate only once the types have been read. Until then the core keeps the declaration that it has.
func (p *provider) serverType(name string) (*hcloud.ServerType, error) {
	types, known := p.serverTypes.Peek(struct{}{})
	if !known {
		return nil, errors.New("the server types have not been read yet")
	}
	for _, t := range types {
		if t.Name == name {
			return t, nil
		}
	}
	return nil, fmt.Errorf("%w: Hetzner has no server type %q", cloudprovider.ErrNoTemplate, name)
}

// offer returns what Hetzner says of the group's server type in its location.
func (g *group) offer() (hcloud.ServerTypeLocation, error) {
	t, err := g.provider.serverType(g.serverType)
	if err != nil {
		return hcloud.ServerTypeLocation{}, err
	}
	i := slices.IndexFunc(t.Locations, func(offer hcloud.ServerTypeLocation) bool { return offer.Location.Name == g.location })
	if i < 0 {
		return hcloud.ServerTypeLocation{}, fmt.Errorf("%s is not offered in %q", g.serverType, g.location)
	}
	return t.Locations[i], nil
}

func (g *group) warnOfServerType(ctx context.Context) {
	if offer, err := g.offer(); err != nil {
		g.provider.Warn(ctx, "The group cannot grow", g.name, err)
	} else if offer.IsDeprecated() {
		cause := fmt.Errorf("%s cannot be ordered in %s after %s", g.serverType, g.location, offer.UnavailableAfter().Format(time.DateOnly))
		g.provider.Warn(ctx, "The group's server type is deprecated", g.name, cause)
	}
}

// availabilityHint only adds to a message. The list may be minutes old, so the order itself decides.
func (g *group) availabilityHint() string {
	if offer, err := g.offer(); err == nil && offer.Available {
		return ""
	}
	return " (Hetzner lists the type as unavailable there)"
}

func (p *provider) shape(serverType, location string) (kit.Shape, error) {
	t, err := p.serverType(serverType)
	if err != nil {
		return kit.Shape{}, err
	}
	shape := kit.Shape{
		InstanceType: t.Name, Region: location, Arch: "amd64",
		CPUs: int64(t.Cores), MemoryBytes: int64(float64(t.Memory) * (1 << 30)), DiskBytes: int64(t.Disk) << 30,
	}
	if t.Architecture == hcloud.ArchitectureARM {
		shape.Arch = "arm64"
	}
	for _, price := range t.Pricings {
		if price.Location.Name == location {
			shape.Price, _ = strconv.ParseFloat(price.Hourly.Net, 64) // zero is no price
		}
	}
	return shape, nil
}

func (g *group) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	shape, err := g.provider.shape(g.serverType, g.location)
	if err != nil {
		return nil, err
	}
	all := labels.Merge(labels.Set{
		groupLabel: g.name, corev1.LabelInstanceType: g.serverType,
		"csi.hetzner.cloud/location": g.location, "instance.hetzner.cloud/provided-by": "cloud",
	}, g.Labels)
	return &cloudprovider.Template{Node: shape.Node(all, g.Taints, nil), StaticPods: []*corev1.Pod{cloudprovider.KubeProxy()}}, nil
}

// NodePrice is the net price of the server alone. It prefers the group's settings, since k3s has its own instance type label.
func (p *provider) NodePrice(_ context.Context, node *corev1.Node, from, to time.Time) (float64, error) {
	serverType, location := node.Labels[corev1.LabelInstanceTypeStable], node.Labels[corev1.LabelTopologyRegion]
	if i := slices.IndexFunc(p.settings.groups, func(g groupSettings) bool { return g.name == node.Labels[groupLabel] }); i >= 0 {
		serverType = p.settings.groups[i].serverType
		location = p.settings.groups[i].location
	}
	shape, err := p.shape(serverType, location)
	if err != nil {
		return 0, fmt.Errorf("node %s: %w", node.Name, err)
	}
	return shape.NodePrice(from, to)
}

// PodPrice is the pod's share of the group's server type on which that share is cheapest.
func (p *provider) PodPrice(_ context.Context, pod *corev1.Pod, from, to time.Time) (float64, error) {
	var shapes []kit.Shape
	for _, g := range p.settings.groups {
		if shape, err := p.shape(g.serverType, g.location); err == nil {
			shapes = append(shapes, shape)
		}
	}
	return kit.PodPrice(shapes, pod, from, to)
}
