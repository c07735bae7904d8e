package azure

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/azure/fakeazure"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
)

// address is never dialled, since requests reach the fake through memory.
const address = "https://127.0.0.1:1"

// world is the real SDK and a fake account. Tests change the account only while the provider is idle.
type world struct {
	*providertest.Case
	*fakeazure.State
	server   *fakeazure.Server
	joined   map[*fakeazure.VM]*corev1.Node
	options  cloudprovider.Options
	provider cloudprovider.CloudProvider
}

func newWorld(t *testing.T) *world {
	w := &world{Case: providertest.New(t, 5), server: fakeazure.New()}
	w.joined = map[*fakeazure.VM]*corev1.Node{}
	w.server.Edit(func(s *fakeazure.State) { w.State = s })
	w.options = cloudprovider.Options{Nodes: w.Lister(), AutoDiscoverySpecs: []string{"label:scaled=yes"}}
	fakeazure.Isolate(t, address)
	w.configure("")
	w.AddSize("Standard_D2s_v5", "vCPUs=2", "MemoryGB=8")
	return w
}

func run(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) { test(newWorld(t)) })
}

func runNamed(t *testing.T, name string, test func(*world)) {
	t.Run(name, func(t *testing.T) { run(t, test) })
}

func inBothModes(t *testing.T, nodes int, test func(*world, *fakeazure.Set)) {
	runNamed(t, "Uniform", func(w *world) { test(w, w.add("a", nodes)) })
	runNamed(t, "Flexible", func(w *world) { test(w, w.addFlexible("a", nodes)) })
}

func writeFile(t testing.TB, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// configure writes a cloud-config with more keys, each followed by a comma.
func (w *world) configure(more string) {
	w.options.CloudConfig = writeFile(w.TB, "{"+more+`"resourceManagerEndpoint": "`+address+`"}`)
}

func (w *world) add(name string, nodes int) *fakeazure.Set {
	set := w.AddSet(fakeazure.ResourceGroup, name, "Standard_D2s_v5")
	set.Tag("scaled", "yes")
	set.Tag("min", "0")
	set.Tag("max", "9")
	w.grow(set, nodes)
	return set
}

func (w *world) addFlexible(name string, nodes int) *fakeazure.Set {
	set := w.add(name, 0)
	set.MakeFlexible()
	w.grow(set, nodes)
	return set
}

func (w *world) grow(set *fakeazure.Set, nodes int) {
	set.Resize(nodes)
	w.settle(set)
}

// settle gives each VM that has started a Node, and takes away those of VMs that are gone.
func (w *world) settle(set *fakeazure.Set) (nodes []*corev1.Node) {
	w.server.Edit(func(*fakeazure.State) {
		for _, vm := range set.VMs {
			if vm.State == "Deleting" && w.joined[vm] != nil {
				w.Must(w.Store.Delete(w.joined[vm]))
			}
		}
		set.Settle()
		for _, vm := range set.VMs {
			if w.joined[vm] == nil && vm.State == "Succeeded" {
				node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: vm.ProviderID()}}
				node.Name = strings.ToLower(vm.ComputerName)
				node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
				w.joined[vm] = node
				w.Must(w.Store.Add(node))
			}
			if node := w.joined[vm]; node != nil {
				nodes = append(nodes, node)
			}
		}
	})
	return nodes
}

func (w *world) node(set *fakeazure.Set, i int) *corev1.Node { return w.joined[set.VMs[i]] }

func (w *world) build() (cloudprovider.CloudProvider, error) {
	net := network{transport: w.server, subscriptionURL: address + "/metadata", pricesURL: address + "/prices"}
	return newProvider(w.Ctx, w.options, net)
}

func (w *world) start() {
	w.Helper()
	provider, err := w.build()
	w.Must(err)
	w.provider = provider
	w.Cleanup(func() { _ = provider.(cloudprovider.Closer).Close(w.Ctx) })
	w.after(0)
}

func (w *world) after(d time.Duration) {
	w.Helper()
	time.Sleep(d)
	w.Must(w.provider.Refresh(w.Ctx))
	synctest.Wait()
}

func (w *world) loop() {
	w.Helper()
	w.after(10 * time.Second)
}

// want is Equal for values whose type the compiler checks.
func want[T any](w *world, what string, got, wanted T) {
	w.Helper()
	w.Equal(what, got, wanted)
}

func (w *world) group(id string) cloudprovider.NodeGroup { return w.GroupIn(w.provider, id) }

// These act on the group a.

func (w *world) increase(n int) error { return w.group("a").IncreaseSize(w.Ctx, n) }

func (w *world) remove(nodes ...*corev1.Node) error { return w.group("a").DeleteNodes(w.Ctx, nodes) }

func (w *world) wantTarget(n int) {
	w.Helper()
	want(w, "the target", w.TargetOf(w.group("a")), n)
}

func (w *world) instances() []cloudprovider.Instance { return w.InstancesOf(w.group("a")) }

func (w *world) failures() (failures []string, nodes []*corev1.Node) {
	w.Helper()
	for _, instance := range w.instances() {
		if instance.Failure != nil {
			failures = append(failures, instance.Failure.Error())
			nodes = append(nodes, instance.Node())
		}
	}
	return failures, nodes
}

func (w *world) wantFailures(all ...string) []*corev1.Node {
	w.Helper()
	failures, nodes := w.failures()
	want(w, "the failures", failures, all)
	return nodes
}

// wantHistory also checks that Azure chose no VM to end.
func (w *world) wantHistory(set *fakeazure.Set, capacities ...int) {
	w.Helper()
	want(w, "the capacities", set.History, capacities)
	want(w, "the VMs that Azure ended", set.Ended, nil)
}

func (w *world) calls(name string) []fakeazure.Call {
	return slices.DeleteFunc(slices.Clone(w.Calls), func(c fakeazure.Call) bool { return c.Name != name })
}

func (w *world) wantCalls(name string, n int) {
	w.Helper()
	want(w, "the calls of "+name, len(w.calls(name)), n)
}

// fail answers the next calls of this name with the fault, and all of them if times is negative.
func (w *world) fail(name string, times int, fault fakeazure.Fault) {
	w.Intercept = func(call fakeazure.Call) fakeazure.Fault {
		if call.Name != name || times == 0 {
			return fakeazure.Fault{}
		}
		times--
		return fault
	}
}

// before runs change just before the next call of this name.
func (w *world) before(name string, change func()) {
	w.Intercept = func(call fakeazure.Call) fakeazure.Fault {
		if call.Name == name {
			w.Intercept = nil
			change()
		}
		return fakeazure.Fault{}
	}
}
