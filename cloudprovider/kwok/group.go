package kwok

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

const defaultMaxSize = 200

type group struct {
	id               string
	minSize, maxSize int
	template         *corev1.Node
	grouping         grouping
	api              typedcorev1.NodeInterface
	roster           *roster
	// writing is held from the check of a bound to the last write that relies on it. Reads never wait for it.
	writing chan struct{}
}

func newGroup(id string, source *corev1.Node, s settings, api typedcorev1.NodeInterface) (*group, error) {
	g := &group{
		id: id, template: newTemplate(id, source, s.skipTaint), grouping: s.grouping,
		api: api, roster: newRoster(), writing: make(chan struct{}, 1),
	}
	var err error
	if g.minSize, g.maxSize, err = bounds(source); err != nil {
		return nil, err
	}
	return g, checkTemplate(g.template)
}

func bounds(source *corev1.Node) (least, most int, err error) {
	count := func(name string, fallback int) int {
		text := strings.TrimSpace(annotation(source, annotationPrefix+name))
		if text == "" {
			return fallback
		}
		n, parseErr := strconv.Atoi(text)
		if parseErr != nil || n < 0 {
			err = fmt.Errorf("annotation %s%s: %q is not a whole number from 0 up", annotationPrefix, name, text)
		}
		return n
	}
	least, most = count("min-count", 0), count("max-count", defaultMaxSize)
	switch desired := count("desired-count", least); {
	case err != nil:
	case most < least:
		err = fmt.Errorf("min-count %d is above max-count %d", least, most)
	case desired < least || desired > most:
		err = fmt.Errorf("desired-count %d is not from min-count %d to max-count %d", desired, least, most)
	}
	return least, most, err
}

func (g *group) ID() string   { return g.id }
func (g *group) Name() string { return g.id }
func (g *group) MinSize() int { return g.minSize }
func (g *group) MaxSize() int { return g.maxSize }

func (g *group) TargetSize(context.Context) (int, error) { return len(g.roster.staying()), nil }

func (g *group) Instances(context.Context) ([]cloudprovider.Instance, error) {
	var instances []cloudprovider.Instance
	for _, m := range g.roster.members() {
		instances = append(instances, cloudprovider.Instance{ID: m.node.Spec.ProviderID, State: m.state})
	}
	return instances, nil
}

func (g *group) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	if len(g.template.Status.Capacity) == 0 {
		return nil, fmt.Errorf("%w: the Node of group %s has no status.capacity", cloudprovider.ErrNoTemplate, g.id)
	}
	return &cloudprovider.Template{Node: g.template.DeepCopy(), StaticPods: []*corev1.Pod{cloudprovider.KubeProxy()}}, nil
}

// DecreaseTargetSize has nothing to withdraw, since ordering a node creates it.
func (g *group) DecreaseTargetSize(_ context.Context, delta int) error {
	return fmt.Errorf("cannot change the target of %s by %d: it is the number of the group's nodes", g.id, delta)
}

func (g *group) beginWrite(ctx context.Context) (end func(), err error) {
	select {
	case g.writing <- struct{}{}:
		return func() { <-g.writing }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
