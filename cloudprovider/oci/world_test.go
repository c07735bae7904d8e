package oci

import (
	"context"
	"crypto/rsa"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	toolscache "k8s.io/client-go/tools/cache"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/oci/fakeoci"
)

const smallShape = "VM.Standard2.2"

var kinds = []fakeoci.Kind{fakeoci.NodePool, fakeoci.InstancePool}

// world is the real SDK, speaking to a fake tenancy in memory. Tests change the tenancy only between calls.
type world struct {
	*providertest.Case
	*fakeoci.State
	server   *fakeoci.Server
	kind     fakeoci.Kind
	options  cloudprovider.Options
	provider cloudprovider.CloudProvider
}

func newWorld(t *testing.T, kind fakeoci.Kind) *world {
	w := &world{Case: providertest.New(t, 5), server: fakeoci.New(), kind: kind}
	w.server.Edit(func(s *fakeoci.State) { w.State = s })
	w.AddShape(smallShape, "2.0 GHz Intel Xeon Platinum 8167M", 2, 30, 0, "")
	w.options = cloudprovider.Options{Nodes: w.Lister(), Kube: kube{nodes: w.Store}}
	w.discover("scaled=yes", 0, 9)
	return w
}

func run(t *testing.T, kind fakeoci.Kind, test func(*world)) {
	synctest.Test(t, func(t *testing.T) { test(newWorld(t, kind)) })
}

func runBoth(t *testing.T, test func(*world)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) { run(t, kind, test) })
	}
}

// kube keeps Nodes in the lister's own store.
type kube struct {
	kubernetes.Interface
	nodes toolscache.Indexer
}

type kubeCore struct {
	typedcorev1.CoreV1Interface
	nodes toolscache.Indexer
}

type kubeNodes struct {
	typedcorev1.NodeInterface
	nodes toolscache.Indexer
}

func (k kube) CoreV1() typedcorev1.CoreV1Interface  { return kubeCore{nodes: k.nodes} }
func (k kubeCore) Nodes() typedcorev1.NodeInterface { return kubeNodes{nodes: k.nodes} }

func (k kubeNodes) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Node, error) {
	node, err := corelisters.NewNodeLister(k.nodes).Get(name)
	return node.DeepCopy(), err
}

func (k kubeNodes) Update(_ context.Context, node *corev1.Node, _ metav1.UpdateOptions) (*corev1.Node, error) {
	return node, k.nodes.Update(node)
}

// parsedKey saves parsing the key for each request.
type parsedKey struct{ common.ConfigurationProvider }

func (parsedKey) PrivateRSAKey() (*rsa.PrivateKey, error) { return fakeoci.Key() }

func (w *world) NewProvider(context.Context) (cloudprovider.CloudProvider, error) {
	return newProvider(w.Ctx, w.options, func(config) (*client, error) {
		credentials := common.NewRawConfigurationProvider("tenancy", "user", "us-phoenix-1", "00:00", "", nil)
		return newClient(parsedKey{credentials}, w.options.Fence, w.server)
	})
}

func (w *world) discovery(tags string, least, most int) string {
	return fmt.Sprintf("clusterId:%s,compartmentId:%s,%sTags:%s,min:%d,max:%d",
		fakeoci.Cluster, fakeoci.Compartment, w.kind, tags, least, most)
}

func (w *world) discover(tags string, least, most int) {
	w.options.AutoDiscoverySpecs = []string{w.discovery(tags, least, most)}
}

func (w *world) name(ids ...string) {
	w.options.AutoDiscoverySpecs = nil
	for _, id := range ids {
		w.options.NodeGroupSpecs = append(w.options.NodeGroupSpecs, "0:9:"+id)
	}
}

// add makes a discovered pool whose instances have Nodes.
func (w *world) add(name string, size int) *fakeoci.Pool {
	pool := w.AddPool(w.kind, name, smallShape, size)
	pool.Tags["scaled"] = "yes"
	for _, instance := range pool.Instances {
		w.Must(w.Store.Add(nodeOf(instance)))
	}
	return pool
}

func nodeOf(instance *fakeoci.Instance) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: instance.Address},
		Spec:       corev1.NodeSpec{ProviderID: instance.ID},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: instance.Address}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func (w *world) editNode(name string, change func(*corev1.Node)) *corev1.Node {
	w.Helper()
	node := w.node(name).DeepCopy()
	change(node)
	w.Must(w.Store.Update(node))
	return node
}

func (w *world) node(name string) *corev1.Node {
	w.Helper()
	node, err := w.options.Nodes.Get(name)
	w.Must(err)
	return node
}

func (w *world) start() {
	w.Helper()
	var err error
	w.provider, err = w.NewProvider(w.Ctx)
	w.Must(err)
	w.Must(w.provider.Refresh(w.Ctx))
}

func (w *world) loop() {
	w.Helper()
	w.loopAfter(10 * time.Second)
}

func (w *world) loopAfter(d time.Duration) {
	w.Helper()
	time.Sleep(d)
	w.Must(w.provider.Refresh(w.Ctx))
	synctest.Wait()
}

func (w *world) group(pool *fakeoci.Pool) cloudprovider.NodeGroup {
	return w.GroupIn(w.provider, pool.ID)
}

func (w *world) instances(pool *fakeoci.Pool) []cloudprovider.Instance {
	return w.InstancesOf(w.group(pool))
}

func (w *world) failed(pool *fakeoci.Pool) []cloudprovider.Instance {
	w.Helper()
	return slices.DeleteFunc(w.instances(pool), func(i cloudprovider.Instance) bool { return i.Failure == nil })
}

func (w *world) remove(pool *fakeoci.Pool, instances ...cloudprovider.Instance) error {
	var nodes []*corev1.Node
	for _, instance := range instances {
		nodes = append(nodes, instance.Node())
	}
	return w.group(pool).DeleteNodes(w.Ctx, nodes)
}

func (w *world) drain(pool *fakeoci.Pool, instances ...*fakeoci.Instance) error {
	var nodes []*corev1.Node
	for _, instance := range instances {
		nodes = append(nodes, w.node(instance.Address))
	}
	return w.group(pool).DeleteNodes(w.Ctx, nodes)
}

// wantHistory also checks that OCI ended no instance of its own choice, and that none outlived its pool.
func (w *world) wantHistory(pool *fakeoci.Pool, want ...int) {
	w.Helper()
	w.Settle(pool)
	if !slices.Equal(pool.History, want) || len(pool.Ended)+len(pool.Leaked) > 0 {
		w.Errorf("the size went through %v, want %v; OCI ended %v, and %v leaked", pool.History, want, pool.Ended, pool.Leaked)
	}
}

func (w *world) calls(prefixes ...string) []fakeoci.Call {
	return slices.DeleteFunc(slices.Clone(w.Calls), func(c fakeoci.Call) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(c.Operation, prefix) })
	})
}

// fail answers the calls whose operation starts with the prefix.
func (w *world) fail(prefix string, fault fakeoci.Fault) {
	w.Intercept = func(call fakeoci.Call) fakeoci.Fault {
		if strings.HasPrefix(call.Operation, prefix) {
			return fault
		}
		return fakeoci.Fault{}
	}
}

// onWrites is given each write's number, from 1.
func (w *world) onWrites(handle func(n int) fakeoci.Fault) {
	var n int
	w.Intercept = func(call fakeoci.Call) fakeoci.Fault {
		if !call.IsWrite() {
			return fakeoci.Fault{}
		}
		n++
		return handle(n)
	}
}
