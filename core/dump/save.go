package dump

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
)

// Live is a running autoscaler's view. All of it may be read beside the loop.
type Live struct {
	Provider cloudprovider.CloudProvider
	// Informers has been started. A kind that it does not watch is left out.
	Informers  informers.SharedInformerFactory
	ConfigMaps []*corev1.ConfigMap
	// Custom has the PodGroups, requests, buffers and quotas, reduced to what is read of them.
	Custom   []*unstructured.Unstructured
	Defaults config.Group
	Flags    []string
	// Templates have the prices, by group id.
	Templates map[string]*cacontext.TemplateNodeInfo
}

// Save writes a snapshot, with one object on each line.
func (l Live) Save(ctx context.Context, w io.Writer, now time.Time) error {
	nodes, _ := l.Informers.Core().V1().Nodes().Lister().List(labels.Everything()) // a cache does not fail
	head := Header{
		TypeMeta:   HeaderKind,
		ObjectMeta: metav1.ObjectMeta{Name: l.Provider.Name(), CreationTimestamp: metav1.NewTime(now)},
		Flags:      l.Flags,
	}
	head.Cloud = Capture(ctx, l.Provider, nodes, l.Defaults)
	for _, g := range head.Groups {
		if t := l.Templates[g.ID]; t != nil && g.Template != nil && !t.Price.Overridden {
			g.Template.HourlyPrice = t.Price.Hourly
		}
	}
	out := bufio.NewWriter(w)
	encoder := json.NewEncoder(out)
	// The writer remembers its first error.
	_, _ = out.WriteString(`{"apiVersion":"v1","kind":"List","items":[` + "\n")
	err := encoder.Encode(head)
	write := func(k Kind, objects []runtime.Object) {
		slices.SortFunc(objects, func(a, b runtime.Object) int {
			x, y := a.(metav1.Object), b.(metav1.Object)
			return cmp.Or(cmp.Compare(x.GetNamespace(), y.GetNamespace()), cmp.Compare(x.GetName(), y.GetName()))
		})
		for i := 0; i < len(objects) && err == nil; i++ {
			object := objects[i].DeepCopyObject()
			object.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
			Reduce(object.(metav1.Object))
			_ = out.WriteByte(',')
			err = encoder.Encode(object)
		}
	}
	for _, k := range Watched {
		informer, err := l.Informers.ForResource(k.Resource())
		if err != nil {
			return err
		}
		objects, _ := informer.Lister().List(labels.Everything())
		write(k, objects)
	}
	for _, object := range l.Custom {
		write(Kind{GroupVersionKind: object.GroupVersionKind()}, []runtime.Object{object})
	}
	for _, object := range l.ConfigMaps {
		write(Kind{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("ConfigMap")}, []runtime.Object{object})
	}
	if err != nil {
		return err
	}
	_, _ = out.WriteString("]}\n")
	return out.Flush()
}

// Capture records what the provider says of its groups and of these nodes.
func Capture(ctx context.Context, provider cloudprovider.CloudProvider, nodes []*corev1.Node, defaults config.Group) Cloud {
	c := Cloud{GPULabel: provider.GPULabel()}
	byID := map[string]*Group{}
	if balancer, ok := provider.(cloudprovider.Balancer); ok {
		c.IgnoredLabels = balancer.BalancingIgnoredLabels()
	}
	for _, live := range provider.NodeGroups() {
		g := &Group{ID: live.ID(), Name: live.Name(), Min: live.MinSize(), Max: live.MaxSize()}
		if err := g.read(ctx, live, defaults); err != nil {
			g.Error = err.Error()
		}
		c.Groups = append(c.Groups, g)
		byID[g.ID] = g
	}
	for _, node := range slices.SortedFunc(slices.Values(nodes), func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) }) {
		if live, err := provider.NodeGroupForNode(ctx, node); err == nil && live != nil && byID[live.ID()] != nil {
			byID[live.ID()].Nodes = append(byID[live.ID()].Nodes, node.Name)
		}
		if has, err := provider.HasInstance(ctx, node); err == nil && !has {
			c.Leaving = append(c.Leaving, node.Name)
		}
	}
	return c
}

func (g *Group) read(ctx context.Context, live cloudprovider.NodeGroup, defaults config.Group) (err error) {
	if g.Target, err = live.TargetSize(ctx); err != nil {
		return err
	}
	instances, err := live.Instances(ctx)
	if err != nil {
		return err
	}
	for _, i := range instances {
		g.Instances = append(g.Instances, Instance{
			ID: i.ID, Creating: i.State == cloudprovider.InstanceCreating, Deleting: i.State == cloudprovider.InstanceDeleting,
			Placeholder: i.Placeholder, Failure: (*Failure)(i.Failure),
		})
	}
	// Without a declaration the loop goes by what it has learned, and so will the plan.
	if t, err := live.TemplateNodeInfo(ctx); err == nil && t != nil && t.Node != nil {
		g.Template = &Template{
			Node: t.Node.DeepCopy(), Slices: t.Slices, CSIDrivers: t.CSIDrivers, Borrowed: Borrowed(t.Borrowed),
			PassingTaints: t.PassingTaints, HarmlessTaints: t.HarmlessTaints,
		}
		Reduce(g.Template.Node)
		for _, pod := range t.StaticPods {
			pod = pod.DeepCopy()
			Reduce(pod)
			g.Template.StaticPods = append(g.Template.StaticPods, pod)
		}
	}
	if configurable, ok := live.(cloudprovider.ConfigurableGroup); ok {
		own, err := configurable.Options(ctx, defaults)
		if err == nil && own != defaults {
			g.Options = &GroupOptions{
				UtilizationThreshold:    own.UtilizationThreshold,
				GPUUtilizationThreshold: own.GPUUtilizationThreshold,
				IgnoreDaemonSets:        own.IgnoreDaemonSets,
				StartupTime:             metav1.Duration{Duration: own.StartupTime},
				ZeroOrMax:               own.ZeroOrMax,
			}
		}
		return err
	}
	return nil
}
