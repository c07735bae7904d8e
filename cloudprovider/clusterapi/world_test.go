package clusterapi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
)

const (
	deployments = "machinedeployments"
	machineSets = "machinesets"
	pools       = "machinepools"
	machines    = "machines"
	// chassis is an infrastructure resource whose name cannot be guessed from its kind.
	chassis    = "chassis"
	infraGroup = "infrastructure.cluster.x-k8s.io"

	minSize    = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size"
	maxSize    = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size"
	deleteMark = "cluster.x-k8s.io/delete-machine"

	patchScale = "patch machinedeployments/scale"
	readGroup  = "list machinedeployments"
)

var kinds = map[string]string{
	deployments: "MachineDeployment",
	machineSets: "MachineSet",
	pools:       "MachinePool",
	machines:    "Machine",
	chassis:     "Chassis",
}

func TestMain(m *testing.M) {
	// One of these sleeps until the real time of the last error, which in virtual time is decades away.
	utilruntime.ErrorHandlers = nil
	m.Run()
}

// world is a management cluster, the Nodes of a workload cluster, and a provider for them.
type world struct {
	*providertest.Case
	*server
	options  cloudprovider.Options
	provider cloudprovider.CloudProvider
	// namespace and cluster are where new objects go.
	namespace, cluster string
	serial             int
	args               []string
}

func newWorld(t *testing.T) *world {
	w := &world{
		Case: providertest.New(t, 0, cmpopts.EquateEmpty()), namespace: "default", cluster: "prod",
		server: &server{
			objects: map[address]*unstructured.Unstructured{}, changed: make(chan struct{}),
			standing: map[string]interceptor{}, queued: map[string][]interceptor{},
			apis: map[string]map[string]string{
				"cluster.x-k8s.io/v1beta2": {
					"MachineDeployment": deployments,
					"MachineSet":        machineSets,
					"MachinePool":       pools,
					"Machine":           machines,
				},
				infraGroup + "/v1beta2": {"Rack": "racks"},
				infraGroup + "/v1beta1": {"Chassis": chassis},
			},
		},
	}
	w.options = cloudprovider.Options{
		RESTConfig: &rest.Config{Host: "http://127.0.0.1:1", Transport: w.server, QPS: -1}, Nodes: w.Lister(),
		AutoDiscoverySpecs: []string{"clusterapi:clusterName=prod"},
	}
	return w
}

// run plays a scenario in virtual time.
func run(t *testing.T, scenario func(w *world)) {
	synctest.Test(t, func(t *testing.T) { scenario(newWorld(t)) })
}

func (w *world) NewProvider(ctx context.Context) (cloudprovider.CloudProvider, error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	build := Flags(flags)
	w.Must(flags.Parse(w.args))
	return build(ctx, w.options)
}

func (w *world) start() {
	w.Helper()
	var err error
	w.provider, err = w.NewProvider(w.Ctx)
	w.Must(err)
	w.refresh()
}

func (w *world) refresh() { w.Helper(); w.refreshAfter(time.Second) }

func (w *world) refreshAfter(d time.Duration) {
	w.Helper()
	time.Sleep(d)
	w.Must(w.provider.Refresh(w.Ctx))
	synctest.Wait() // for what it has started in the background
}

func (w *world) create(resource, name string, content fields) address {
	at := address{resource, w.namespace, name}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.store(at, merged(&unstructured.Unstructured{Object: fields{
		"apiVersion": "any/v1", "kind": kinds[resource], "spec": fields{"clusterName": w.cluster},
		"metadata": fields{"namespace": at.namespace, "name": name, "uid": fmt.Sprint(len(w.events))},
	}}, content))
	return at
}

func (w *world) edit(at address, patch fields) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.store(at, merged(w.objects[at], patch))
}

func (w *world) remove(at address) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.announce("DELETED", at, w.objects[at].DeepCopy())
	delete(w.objects, at)
}

func (w *world) read(at address) *unstructured.Unstructured {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.objects[at]
}

func (w *world) annotate(at address, annotations fields) {
	w.edit(at, fields{"metadata": fields{"annotations": annotations}})
}

// describe sets capacity annotations by their short names.
func (w *world) describe(at address, values fields) {
	for name, value := range values {
		w.annotate(at, fields{"capacity.cluster-autoscaler.kubernetes.io/" + name: value})
	}
}

func (w *world) setStatus(at address, status fields) { w.edit(at, fields{"status": status}) }

func (w *world) setReplicas(at address, n int) { w.edit(at, fields{"spec": fields{"replicas": n}}) }

func (w *world) beginDeletion(at address) {
	w.edit(at, fields{"metadata": fields{"deletionTimestamp": metav1.Now()}})
}

func (w *world) replicas(at address) int {
	return int(w.read(at).Object["spec"].(fields)["replicas"].(float64))
}

func ownedBy(owner address) []fields {
	return []fields{{"kind": kinds[owner.resource], "name": owner.name}}
}

// add creates a group with bounds 0 and 9 that can scale from zero, and its machines, which have joined.
func (w *world) add(resource, name string, size int) (address, []*corev1.Node) {
	g := w.create(resource, name, fields{"spec": fields{"replicas": size}})
	if resource != pools {
		w.edit(g, fields{"spec": fields{"selector": fields{"matchLabels": fields{"group": name}}}})
	}
	w.annotate(g, fields{minSize: "0", maxSize: "9"})
	w.describe(g, fields{"cpu": "4", "memory": "16Gi"})
	switch resource {
	case deployments:
		w.addRevision(g, "1", size)
	case pools:
		w.editMachineSpec(g, fields{"infrastructureRef": fields{"kind": "DockerMachinePool"}})
	}
	var nodes []*corev1.Node
	for range size {
		nodes = append(nodes, w.boot(w.addMachine(g)))
	}
	w.listMembers(g)
	return g, nodes
}

func (w *world) addRevision(deployment address, revision string, replicas int) address {
	return w.create(machineSets, deployment.name+"-"+revision, fields{"spec": fields{"replicas": replicas}, "metadata": fields{
		"ownerReferences": ownedBy(deployment), "annotations": fields{"machinedeployment.clusters.x-k8s.io/revision": revision},
	}})
}

// addMachine creates a Machine that is yet to be provisioned.
func (w *world) addMachine(g address) address {
	owner := g
	if g.resource == deployments {
		owner = address{machineSets, g.namespace, g.name + "-1"}
	}
	w.serial++
	return w.create(machines, fmt.Sprintf("m%02d", w.serial), fields{
		"metadata": fields{"ownerReferences": ownedBy(owner), "labels": fields{"group": g.name}},
	})
}

func (w *world) boot(machine address) *corev1.Node {
	id := "cloud://zone/" + machine.name
	w.edit(machine, fields{"spec": fields{"providerID": id}, "status": fields{"nodeRef": fields{"name": machine.name}}})
	return w.register(machine.name, id)
}

func (w *world) register(name, providerID string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: providerID}}
	w.Must(w.Store.Add(node))
	return node
}

func (w *world) machineOf(node *corev1.Node) address {
	return address{machines, w.namespace, node.Name}
}

// machinesWhere returns the Machines that pass the test, by name.
func (w *world) machinesWhere(test func(*unstructured.Unstructured) bool) []address {
	w.mu.Lock()
	defer w.mu.Unlock()
	all := slices.SortedFunc(maps.Keys(w.objects), func(a, b address) int { return strings.Compare(a.name, b.name) })
	return slices.DeleteFunc(all, func(at address) bool { return at.resource != machines || !test(w.objects[at]) })
}

func (w *world) machinesIn(g address) []address {
	return w.machinesWhere(func(o *unstructured.Unstructured) bool {
		return o.GetNamespace() == g.namespace && o.GetLabels()["group"] == g.name
	})
}

func (w *world) marked() (names []string) {
	for _, at := range w.machinesWhere(func(o *unstructured.Unstructured) bool { return o.GetAnnotations()[deleteMark] != "" }) {
		names = append(names, at.name)
	}
	return names
}

// nodesIn returns the Nodes that a group's Machines have.
func (w *world) nodesIn(g address) (nodes []*corev1.Node) {
	for _, machine := range w.machinesIn(g) {
		if node, err := w.options.Nodes.Get(machine.name); err == nil {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// listMembers brings a MachinePool's providerIDList up to date.
func (w *world) listMembers(g address) {
	if g.resource != pools {
		return
	}
	ids := []string{}
	for _, node := range w.nodesIn(g) {
		ids = append(ids, node.Spec.ProviderID)
	}
	w.edit(g, fields{"spec": fields{"providerIDList": ids}})
}

func (w *world) ids() (ids []string) {
	for _, g := range w.provider.NodeGroups() {
		ids = append(ids, g.ID())
	}
	return ids
}

func (w *world) group(at address) cloudprovider.NodeGroup {
	return w.GroupIn(w.provider, kinds[at.resource]+"/"+at.namespace+"/"+at.name)
}

// sizes returns a group's minimum, target and maximum.
func (w *world) sizes(at address) []int {
	w.Helper()
	g := w.group(at)
	return []int{g.MinSize(), w.TargetOf(g), g.MaxSize()}
}

func (w *world) instances(at address) []cloudprovider.Instance { return w.InstancesOf(w.group(at)) }

func (w *world) deleteNodes(at address, nodes ...*corev1.Node) error {
	return w.group(at).DeleteNodes(w.Ctx, nodes)
}

func (w *world) checkRemoval(at address, nodes ...*corev1.Node) error {
	return w.group(at).(cloudprovider.RemovalChecker).CheckRemoval(nodes)
}

// placeOf gives the name of a node's group, and whether the node has an instance.
func (w *world) placeOf(node *corev1.Node) string {
	name, exists := "none", "unknown"
	g, err := w.provider.NodeGroupForNode(w.Ctx, node)
	if w.Must(err); g != nil {
		name = g.Name()
	}
	if has, err := w.provider.HasInstance(w.Ctx, node); !errors.Is(err, cloudprovider.ErrNotImplemented) {
		w.Must(err)
		exists = fmt.Sprint(has)
	}
	return name + " " + exists
}

// want is Equal for values whose type the compiler checks.
func want[T any](w *world, what string, got, wanted T) {
	w.Helper()
	w.Equal(what, got, wanted)
}
