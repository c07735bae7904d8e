package gce

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/gce/fakegce"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
)

const (
	listMIGs        = "instanceGroupManagers.list"
	listInstances   = "instanceGroupManagers.listManagedInstances"
	createInstances = "instanceGroupManagers.createInstances"
	deleteInstances = "instanceGroupManagers.deleteInstances"

	// memory is never dialled: the fake is the transport.
	memory = "http://127.0.0.1:1"
)

// world is the real SDK with a fake cloud. Tests change the cloud only between calls.
type world struct {
	*providertest.Case
	*fakegce.State
	server   *fakegce.Server
	options  cloudprovider.Options
	flags    flags
	provider cloudprovider.CloudProvider
}

func newWorld(t *testing.T) *world {
	w := &world{Case: providertest.New(t, 5, cmpopts.EquateEmpty(), cmpopts.EquateApprox(1e-9, 0)), server: fakegce.New()}
	w.server.Edit(func(s *fakegce.State) { w.State = s })
	w.options = cloudprovider.Options{Nodes: w.Lister(), CloudConfig: fakegce.Isolate(t, memory)}
	w.flags = flags{concurrent: 2, listingGap: 5 * time.Second}
	return w
}

func run(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) { test(newWorld(t)) })
}

// add makes a group of --nodes, whose instances have Nodes.
func (w *world) add(name string, least, most, size int) *fakegce.MIG {
	m := w.AddMIG(name, "n1-standard-4", size)
	w.options.NodeGroupSpecs = append(w.options.NodeGroupSpecs, fmt.Sprintf("%d:%d:%s", least, most, m.URL()))
	w.settle(m)
	return m
}

func (w *world) settle(m *fakegce.MIG) (nodes []*corev1.Node) {
	w.server.Edit(func(*fakegce.State) {
		for _, instance := range m.Instances {
			node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: m.ProviderID(instance)}}
			node.Name = instance.Name + ".c.proj.internal"
			if instance.CurrentAction == "DELETING" {
				w.Must(w.Store.Delete(node))
			} else if instance.InstanceStatus == "RUNNING" || instance.CurrentAction == "CREATING" && !m.SoldOut {
				if known, exists, _ := w.Store.Get(node); exists {
					node = known.(*corev1.Node)
				}
				w.Must(w.Store.Add(node))
				nodes = append(nodes, node)
			}
		}
		m.Settle()
	})
	return nodes
}

func (w *world) NewProvider(ctx context.Context) (cloudprovider.CloudProvider, error) {
	return newProvider(ctx, w.options, w.flags, w.server)
}

func (w *world) start() {
	w.Helper()
	provider, err := w.NewProvider(w.Ctx)
	w.Must(err)
	w.provider = provider
	w.Cleanup(func() { _ = provider.(cloudprovider.Closer).Close(w.Ctx) })
	w.Must(provider.Refresh(w.Ctx))
}

// loop lets a scan interval pass, refreshes, and waits for the work that this starts.
func (w *world) loop() {
	w.Helper()
	time.Sleep(10 * time.Second)
	w.Must(w.provider.Refresh(w.Ctx))
	synctest.Wait()
}

// want is Equal for values whose type the compiler checks.
func want[T any](w *world, what string, got, wanted T) {
	w.Helper()
	w.Equal(what, got, wanted)
}

func (w *world) group(name string) cloudprovider.NodeGroup { return w.GroupIn(w.provider, name) }

func (w *world) groups() (groups []string) {
	for _, g := range w.provider.NodeGroups() {
		groups = append(groups, fmt.Sprintf("%s %d:%d", g.Name(), g.MinSize(), g.MaxSize()))
	}
	return groups
}

func (w *world) target(name string) int { return w.TargetOf(w.group(name)) }

func (w *world) instances() []cloudprovider.Instance { return w.InstancesOf(w.group("gpu")) }

// failed returns the failures as <class>.<code>, and their instances as the core would delete them.
func (w *world) failed() (codes []string, nodes []*corev1.Node) {
	w.Helper()
	for _, instance := range w.instances() {
		if f := instance.Failure; f != nil {
			codes = append(codes, string(f.Class)+"."+f.Code)
			nodes = append(nodes, instance.Node())
		}
	}
	return codes, nodes
}

func (w *world) calls(method string) []fakegce.Call {
	return slices.DeleteFunc(slices.Clone(w.Calls), func(c fakegce.Call) bool { return c.Method != method })
}

// inject gives the next calls of a method these faults.
func (w *world) inject(method string, faults ...fakegce.Fault) {
	w.Intercept = func(call fakegce.Call) (fault fakegce.Fault) {
		if call.Method == method && len(faults) > 0 {
			fault = faults[0]
			faults = faults[1:]
		}
		return fault
	}
}
