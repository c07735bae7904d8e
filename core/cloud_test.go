package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

const (
	poolLabel    = "example.com/pool"
	gpuTypeLabel = "example.com/gpu-type"
	cpuNode      = "cpu=16 memory=64Gi"
	gpuNode      = "cpu=64 memory=512Gi"
	eightGPUs    = "nvidia.com/gpu=8"
)

type published = []*resourcev1.ResourceSlice

// pool is a node group of the fake cloud. Its first fields describe it, and tests may change them at any time.
type pool struct {
	name     string
	min, max int
	// nodes exist from the start, and are two hours old.
	nodes int
	// size is what the provider declares and the kubelet reports. declares adds to the declaration alone.
	size, declares, labels string
	taints                 []corev1.Taint
	undeclared             bool
	// register changes a node before it joins. After lag, equip changes it again and devices are published.
	register func(i int, node *corev1.Node)
	lag      time.Duration
	equip    func(i int, node *corev1.Node)
	devices  func(i int, node string) published
	// started is told of a node after lag.
	started func(node string)
	// soldOut orders never arrive. With a failure they say so, and with neverJoins they get a machine but no Node.
	soldOut, neverJoins bool
	failure             *cloudprovider.Failure
	// machineFailure is shown on each machine.
	machineFailure *cloudprovider.Failure
	// stock, if above 0, is the most machines that the cloud has for the pool.
	stock int
	// byTaint makes the cloud take whichever node is tainted. keepsNodes makes it take none.
	byTaint, keepsNodes bool
	// These fail the calls. With lostReply the call takes effect first.
	increaseErr, deleteErr, readErr, templateErr error
	lostReply                                    bool
	// own changes the group's options. price is per node and hour, and 0 for none.
	own          func(*config.Group)
	price        float64
	checkRemoval func([]*corev1.Node) error
	// callTime is how long an order or a deletion takes, and deleting names the node of the latest deletion.
	callTime   time.Duration
	deleting   string
	forced     bool
	staticPods []*corev1.Pod
	// instanceTypes are those of a mixed group.
	instanceTypes []string

	w       *world
	target  int
	history []int
	serial  int
	// machines maps each machine's name to when it joins.
	machines map[string]time.Time
	leaving  map[string]bool
	deletes  [][]string
}

const bootTime = time.Minute

func (p *pool) ID() string   { return "id-" + p.name }
func (p *pool) Name() string { return p.name }
func (p *pool) MinSize() int { return p.min }
func (p *pool) MaxSize() int { return p.max }

func (p *pool) TargetSize(context.Context) (int, error) {
	defer p.w.lock()()
	return p.target, p.readErr
}

// resize asserts that the target keeps its bounds.
func (p *pool) resize(delta int) {
	p.target += delta
	p.history = append(p.history, p.target)
	if delta > 0 && p.target > p.max || delta < 0 && p.target < p.min && !p.forced {
		p.w.t.Errorf("pool %s passed its bounds: %v", p.name, p.history)
	}
}

func (p *pool) IncreaseSize(ctx context.Context, delta int) error {
	if err := p.answer(ctx); err != nil {
		return err
	}
	defer p.w.lock()()
	if p.increaseErr == nil || p.lostReply {
		p.resize(delta)
	}
	return p.increaseErr
}

func (p *pool) DecreaseTargetSize(_ context.Context, delta int) error {
	defer p.w.lock()()
	if delta >= 0 || p.target+delta < p.staying() {
		p.w.t.Errorf("pool %s: a decrease by %d from %d would cost one of %d machines", p.name, delta, p.target, p.staying())
	}
	if p.target+delta < p.min {
		return errors.New("below the minimum")
	}
	p.resize(delta)
	return nil
}

func (p *pool) staying() int { return len(p.machines) - len(p.leaving) }

func (p *pool) failDeletions(err error) {
	defer p.w.lock()()
	p.deleteErr = err
}

// answer takes as long as a call does.
func (p *pool) answer(ctx context.Context) error {
	if p.callTime == 0 {
		return nil
	}
	select {
	case <-time.After(p.callTime):
		return nil
	case <-ctx.Done():
		return cloudprovider.ErrUnknownOutcome
	}
}

func (p *pool) CheckRemoval(nodes []*corev1.Node) error {
	if p.checkRemoval == nil {
		return nil
	}
	defer p.w.lock()()
	return p.checkRemoval(nodes)
}

func (p *pool) DeleteNodes(ctx context.Context, nodes []*corev1.Node) error {
	unlock := p.w.lock()
	p.deleting = nodes[0].Name
	unlock()
	if err := p.answer(ctx); err != nil {
		return err
	}
	defer p.w.lock()()
	if p.deleteErr != nil && !p.lostReply {
		return p.deleteErr
	}
	if p.machineFailure != nil && !p.forced && p.target-len(nodes) < p.min {
		return errors.New("below the minimum")
	}
	var names []string
	for _, node := range nodes {
		name := node.Spec.ProviderID[len("fake://"):]
		names = append(names, name)
		if p.leaving[name] {
			p.w.t.Errorf("node %s was deleted twice", name)
		}
		if _, exists := p.machines[name]; exists && p.deleteErr == nil {
			p.leaving[name] = true
		}
	}
	p.deletes = append(p.deletes, names)
	p.resize(-len(nodes))
	return p.deleteErr
}

func (p *pool) ForceDeleteNodes(ctx context.Context, nodes []*corev1.Node) error {
	p.forced = true
	return p.DeleteNodes(ctx, nodes)
}

func (p *pool) Options(_ context.Context, options config.Group) (config.Group, error) {
	if p.own != nil {
		p.own(&options)
	}
	return options, nil
}

func (p *pool) Instances(context.Context) ([]cloudprovider.Instance, error) {
	defer p.w.lock()()
	var instances []cloudprovider.Instance
	for _, name := range slices.Sorted(maps.Keys(p.machines)) {
		instance := cloudprovider.Instance{ID: "fake://" + name}
		if p.machineFailure != nil {
			instance.State = cloudprovider.InstanceCreating
			instance.Failure = p.machineFailure
		}
		if p.leaving[name] {
			instance.State = cloudprovider.InstanceDeleting
		}
		instances = append(instances, instance)
	}
	for i := range p.target - p.staying() {
		instances = append(instances, cloudprovider.Instance{
			ID: fmt.Sprint("fake://pending-", i), State: cloudprovider.InstanceCreating, Placeholder: true, Failure: p.failure,
		})
	}
	return instances, nil
}

func (p *pool) node(name string, since time.Time) *corev1.Node {
	node := fixture.Node(name, p.size, since)
	maps.Copy(node.Labels, fixture.Labels(poolLabel+"="+p.name+" "+p.labels))
	node.Spec.Taints = slices.Clone(p.taints)
	return node
}

func (p *pool) TemplateNodeInfo(context.Context) (*cloudprovider.Template, error) {
	if p.undeclared {
		return nil, cloudprovider.ErrNoTemplate
	}
	node := p.node("declared", time.Time{})
	offer(node, p.declares)
	return &cloudprovider.Template{
		Node:           node,
		StaticPods:     p.staticPods,
		InstanceTypes:  p.instanceTypes,
		PassingTaints:  []string{"cloud/passing"},
		HarmlessTaints: []string{"cloud/harmless"},
	}, p.templateErr
}

func offer(node *corev1.Node, resources string) {
	maps.Copy(node.Status.Capacity, fixture.Resources(resources))
	maps.Copy(node.Status.Allocatable, fixture.Resources(resources))
}

// signalledPool is a pool with byTaint.
type signalledPool struct{ *pool }

func (p signalledPool) ResumeRemovals(_ context.Context, drained []*corev1.Node) []*corev1.Node {
	defer p.w.lock()()
	drained = drained[:min(len(drained), max(p.staying()-p.target, 0))]
	for _, node := range drained {
		p.leaving[node.Name] = true
	}
	return drained
}

func (p *pool) group() cloudprovider.NodeGroup {
	if p.byTaint {
		return signalledPool{p}
	}
	return p
}

// reconcile plays the cloud for one step.
func (p *pool) reconcile() {
	// A cloud that goes by the taint has no other memory of which machine was to go.
	maps.DeleteFunc(p.leaving, func(name string, _ bool) bool {
		node := p.w.node(name)
		return p.byTaint && node != nil && !taints.Has(node, taints.Deletion)
	})
	for ; !p.soldOut && p.staying() < p.target && (p.stock == 0 || len(p.machines) < p.stock); p.serial++ {
		p.machines[fmt.Sprint(p.name, "-", p.serial)] = time.Now().Add(bootTime)
	}
	for _, name := range slices.Sorted(maps.Keys(p.machines)) {
		switch node := p.w.node(name); {
		case p.keepsNodes && node != nil:
		case p.byTaint && node != nil && len(p.machines) > p.target && taints.Has(node, taints.Deletion), !p.byTaint && p.leaving[name]:
			p.w.removeNode(name)
			delete(p.machines, name)
			delete(p.leaving, name)
		case node == nil && !p.neverJoins && !time.Now().Before(p.machines[name]):
			p.join(name, time.Now(), p.lag)
		}
	}
}

func (p *pool) join(name string, since time.Time, lag time.Duration) {
	var i int
	_, _ = fmt.Sscanf(name[len(p.name)+1:], "%d", &i)
	node := p.node(name, since)
	if p.register != nil {
		p.register(i, node)
	}
	p.w.put(node)
	p.w.after(lag, func() {
		if p.w.node(name) == nil {
			return
		}
		if p.equip != nil {
			p.w.editNode(name, func(node *corev1.Node) { p.equip(i, node) })
		}
		if p.devices != nil {
			p.w.publish(name, p.devices(i, name))
		}
		if p.started != nil {
			p.started(name)
		}
	})
}

// cloud is the provider.
type cloud struct{ w *world }

func (cloud) Name() string                    { return "fake" }
func (cloud) GPULabel() string                { return gpuTypeLabel }
func (c cloud) Refresh(context.Context) error { return c.w.refreshErr }

func (c cloud) NodeGroups() []cloudprovider.NodeGroup {
	var groups []cloudprovider.NodeGroup
	for _, p := range c.w.pools {
		groups = append(groups, p.group())
	}
	return groups
}

func (c cloud) NodeGroupForNode(_ context.Context, node *corev1.Node) (cloudprovider.NodeGroup, error) {
	if c.w.lookupErr != nil {
		return nil, c.w.lookupErr
	}
	for _, p := range c.w.pools {
		if p.name == node.Labels[poolLabel] {
			return p.group(), nil
		}
	}
	return nil, nil
}

func (cloud) HasInstance(context.Context, *corev1.Node) (bool, error) {
	return false, cloudprovider.ErrNotImplemented
}

func (c cloud) NodePrice(_ context.Context, node *corev1.Node, _, _ time.Time) (float64, error) {
	for _, p := range c.w.pools {
		if p.name == node.Labels[poolLabel] && p.price > 0 {
			return p.price, nil
		}
	}
	return 0, cloudprovider.ErrNotImplemented
}

func (cloud) PodPrice(_ context.Context, pod *corev1.Pod, _, _ time.Time) (float64, error) {
	return 0.03 * pod.Spec.Containers[0].Resources.Requests.Cpu().AsApproximateFloat64(), nil
}

// Common ways for a pool's nodes to get their GPUs.

func draGPUs(n int) func(int, string) published {
	return func(_ int, node string) published { return fixture.GPUs(node, n) }
}

func plugin(resources string) func(int, *corev1.Node) {
	return func(_ int, node *corev1.Node) { offer(node, resources) }
}

// draPool has a provider that declares plugin GPUs, and nodes that publish them through DRA after five minutes.
func draPool(nodes int) *pool {
	return &pool{name: "gpu", max: 20, nodes: nodes, size: gpuNode, declares: eightGPUs, lag: 5 * time.Minute, devices: draGPUs(8)}
}

func cpuPool(nodes int) *pool { return &pool{name: "cpu", max: 20, nodes: nodes, size: cpuNode} }
