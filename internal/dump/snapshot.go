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
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// A snapshot is a List whose first item is a header. The types below are version 1 of that stored format: a released
// field keeps its name and meaning for good, and any other change takes a new version.

var headerKind = metav1.TypeMeta{APIVersion: "cluster-autoscaler.kubernetes.io/v1", Kind: "Snapshot"}

type header struct {
	metav1.TypeMeta `json:",inline"`
	// ObjectMeta's creation time is the snapshot's.
	metav1.ObjectMeta `json:"metadata"`
	// Flags are those of the autoscaler's that bear on decisions.
	Flags []string `json:"flags,omitempty"`
	cloud
}

// cloud is what a provider said at one moment.
type cloud struct {
	GPULabelKey   string   `json:"gpuLabel,omitempty"`
	IgnoredLabels []string `json:"balancingIgnoredLabels,omitempty"`
	Groups        []*group `json:"groups"`
	// Leaving names the nodes whose machines are gone or on their way out.
	Leaving []string `json:"leaving,omitempty"`
}

type group struct {
	Key      string       `json:"id"`
	Called   string       `json:"name"`
	Min      int          `json:"min"`
	Max      int          `json:"max"`
	Target   int          `json:"target"`
	Nodes    []string     `json:"nodes,omitempty"`
	Machines []machine    `json:"instances,omitempty"`
	Declared *declaration `json:"template,omitempty"`
	Own      *ownOptions  `json:"options,omitempty"`
	// Error says why the group could not be read.
	Error string `json:"error,omitempty"`
}

type machine struct {
	ID          string   `json:"id"`
	Creating    bool     `json:"creating,omitempty"`
	Deleting    bool     `json:"deleting,omitempty"`
	Placeholder bool     `json:"placeholder,omitempty"`
	Failure     *failure `json:"failure,omitempty"`
}

type failure struct {
	Class   cloudprovider.FailureClass `json:"class"`
	Code    string                     `json:"code"`
	Message string                     `json:"message"`
}

type declaration struct {
	Node           *corev1.Node                `json:"node"`
	Slices         []*resourcev1.ResourceSlice `json:"slices,omitempty"`
	StaticPods     []*corev1.Pod               `json:"staticPods,omitempty"`
	CSIDrivers     []storagev1.CSINodeDriver   `json:"csiDrivers,omitempty"`
	Borrowed       borrowed                    `json:"borrowed,omitzero"`
	PassingTaints  []string                    `json:"passingTaints,omitempty"`
	HarmlessTaints []string                    `json:"harmlessTaints,omitempty"`
}

type borrowed struct {
	Labels      map[string]string   `json:"labels,omitempty"`
	Capacity    corev1.ResourceList `json:"capacity,omitempty"`
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
}

// ownOptions are those that one plan depends on. They are stored only where they differ from the flags'.
type ownOptions struct {
	UtilizationThreshold    float64         `json:"utilizationThreshold"`
	GPUUtilizationThreshold float64         `json:"gpuUtilizationThreshold"`
	IgnoreDaemonSets        bool            `json:"ignoreDaemonSets,omitempty"`
	StartupTime             metav1.Duration `json:"startupTime"`
	ZeroOrMax               bool            `json:"zeroOrMax,omitempty"`
}

// Live is a running autoscaler's view. All of it may be read beside the loop.
type Live struct {
	Provider cloudprovider.CloudProvider
	// Informers has been started. A kind that it does not watch is left out.
	Informers  informers.SharedInformerFactory
	ConfigMaps []*corev1.ConfigMap
	Defaults   config.Group
	Flags      []string
}

// Save writes a snapshot, with one object on each line.
func (l Live) Save(ctx context.Context, w io.Writer, now time.Time) error {
	nodes, _ := l.Informers.Core().V1().Nodes().Lister().List(labels.Everything()) // a cache does not fail
	head := header{TypeMeta: headerKind, ObjectMeta: metav1.ObjectMeta{Name: l.Provider.Name(), CreationTimestamp: metav1.NewTime(now)}, Flags: l.Flags}
	head.cloud = capture(ctx, l.Provider, nodes, l.Defaults)
	out := bufio.NewWriter(w)
	encoder := json.NewEncoder(out)
	// The writer remembers its first error.
	_, _ = out.WriteString(`{"apiVersion":"v1","kind":"List","items":[` + "\n")
	err := encoder.Encode(head)
	write := func(k kind, objects []runtime.Object) {
		slices.SortFunc(objects, func(a, b runtime.Object) int {
			x, y := a.(metav1.Object), b.(metav1.Object)
			return cmp.Or(cmp.Compare(x.GetNamespace(), y.GetNamespace()), cmp.Compare(x.GetName(), y.GetName()))
		})
		for i := 0; i < len(objects) && err == nil; i++ {
			object := objects[i].DeepCopyObject()
			object.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
			reduce(object.(metav1.Object))
			_ = out.WriteByte(',')
			err = encoder.Encode(object)
		}
	}
	for _, k := range watched {
		informer, err := l.Informers.ForResource(k.resource())
		if err != nil {
			return err
		}
		objects, _ := informer.Lister().List(labels.Everything())
		write(k, objects)
	}
	for _, object := range l.ConfigMaps {
		write(kind{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("ConfigMap")}, []runtime.Object{object})
	}
	if err != nil {
		return err
	}
	_, _ = out.WriteString("]}\n")
	return out.Flush()
}

func capture(ctx context.Context, provider cloudprovider.CloudProvider, nodes []*corev1.Node, defaults config.Group) cloud {
	c, byID := cloud{GPULabelKey: provider.GPULabel()}, map[string]*group{}
	if balancer, ok := provider.(cloudprovider.Balancer); ok {
		c.IgnoredLabels = balancer.BalancingIgnoredLabels()
	}
	for _, live := range provider.NodeGroups() {
		g := &group{Key: live.ID(), Called: live.Name(), Min: live.MinSize(), Max: live.MaxSize()}
		if err := g.capture(ctx, live, defaults); err != nil {
			g.Error = err.Error()
		}
		c.Groups, byID[g.Key] = append(c.Groups, g), g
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

func (g *group) capture(ctx context.Context, live cloudprovider.NodeGroup, defaults config.Group) (err error) {
	if g.Target, err = live.TargetSize(ctx); err != nil {
		return err
	}
	instances, err := live.Instances(ctx)
	if err != nil {
		return err
	}
	for _, i := range instances {
		g.Machines = append(g.Machines, machine{
			ID: i.ID, Creating: i.State == cloudprovider.InstanceCreating, Deleting: i.State == cloudprovider.InstanceDeleting,
			Placeholder: i.Placeholder, Failure: (*failure)(i.Failure),
		})
	}
	// Without a declaration the loop goes by what it has learnt, and so will the plan.
	if t, err := live.TemplateNodeInfo(ctx); err == nil && t != nil && t.Node != nil {
		g.Declared = &declaration{
			Node: t.Node.DeepCopy(), Slices: t.Slices, CSIDrivers: t.CSIDrivers, Borrowed: borrowed(t.Borrowed),
			PassingTaints: t.PassingTaints, HarmlessTaints: t.HarmlessTaints,
		}
		reduce(g.Declared.Node)
		for _, pod := range t.StaticPods {
			pod = pod.DeepCopy()
			reduce(pod)
			g.Declared.StaticPods = append(g.Declared.StaticPods, pod)
		}
	}
	if configurable, ok := live.(cloudprovider.ConfigurableGroup); ok {
		own, err := configurable.Options(ctx, defaults)
		if err == nil && own != defaults {
			g.Own = &ownOptions{own.UtilizationThreshold, own.GPUUtilizationThreshold, own.IgnoreDaemonSets, metav1.Duration{Duration: own.StartupTime}, own.ZeroOrMax}
		}
		return err
	}
	return nil
}
