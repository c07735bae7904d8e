package clusterapi

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// group drives one MachineDeployment, MachineSet or MachinePool, as of one listing.
type group struct {
	provider *provider
	object   *object
	machines *watch
	// template is nil if the group cannot scale from zero.
	template *cloudprovider.Template
	// unproven says why the group may be another cluster's.
	unproven error
}

var _ kit.Marked = (*group)(nil)

func (g *group) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	return g.template, nil
}

// Read lists even the group's own object, since a role need not grant get.
func (g *group) Read(ctx context.Context) (kit.State, error) {
	found, err := g.list(ctx, g.object.Kind, metav1.ListOptions{FieldSelector: "metadata.name=" + g.object.Name})
	if err != nil {
		return kit.State{}, err
	} else if len(found) != 1 || found[0].UID != g.object.UID {
		return kit.State{}, errors.New("it no longer exists")
	}
	o := found[0]
	var machineSets []*object
	switch o.Kind {
	case kindSet:
		machineSets = found
	case kindDeployment:
		if machineSets, err = g.list(ctx, kindSet, metav1.ListOptions{}); err != nil {
			return kit.State{}, err
		}
	}
	selector, err := metav1.LabelSelectorAsSelector(&o.Spec.Selector)
	if err != nil {
		return kit.State{}, fmt.Errorf("spec.selector: %w", err)
	}
	machines, err := g.list(ctx, kindMachine, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return kit.State{}, err
	}
	return g.state(o, byOwner(machineSets, machines)[o.id()])
}

func (g *group) list(ctx context.Context, kind string, options metav1.ListOptions) (objects []*object, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := g.provider.api.dynamic.Resource(g.provider.resources[kind]).Namespace(g.object.Namespace).List(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("list %ss: %w", kind, err)
	}
	for i := range list.Items {
		objects = append(objects, decode(&list.Items[i]))
	}
	return objects, nil
}

// SetSize falls back on update, which is all that upstream's sample role grants.
func (g *group) SetSize(ctx context.Context, change kit.Resize) (kit.Operation, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	o, resource := g.object, g.provider.resources[g.object.Kind]
	// The Scale type would leave a 0 out.
	scale := fmt.Appendf(nil, `{"apiVersion":"autoscaling/v1","kind":"Scale",
		"metadata":{"name":%q,"resourceVersion":%q},"spec":{"replicas":%d}}`, o.Name, change.Read.Version, change.To)
	send := func(request *rest.Request) error {
		// client-go would resend after some server errors, and a write that had landed would then look like a conflict.
		return request.AbsPath("/apis", resource.Group, resource.Version).Namespace(o.Namespace).Resource(resource.Resource).
			Name(o.Name).SubResource("scale").Body(scale).MaxRetries(0).Do(ctx).Error()
	}
	err := send(g.provider.api.rest.Patch(types.MergePatchType))
	if apierrors.IsForbidden(err) {
		err = send(g.provider.api.rest.Put().SetHeader("Content-Type", runtime.ContentTypeJSON))
	}
	return nil, kit.KubernetesError(err)
}

func (g *group) Options(_ context.Context, defaults config.Group) (config.Group, error) {
	return g.optionsOf(g.object).Overlay(defaults), nil
}

func (g *group) optionsOf(o *object) kit.Options {
	options, _ := kit.ParseOptions(g.provider.keys.of("autoscaling-options-"), o.Annotations)
	return options
}
