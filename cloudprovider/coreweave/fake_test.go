package coreweave

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
)

const (
	cpuType = "cd-gp-i64-erapids"
	gpuType = "gd-8xl40-i128"
)

var errConnectionReset = errors.New("connection reset")

// object is JSON that may break the NodePool's schema.
type object = map[string]any

// interceptor takes the server's place for one request. Calling serve lets the request take effect.
type interceptor func(ctx context.Context, serve func() *http.Response) (*http.Response, error)

// cluster is a fake CKS. It serves NodePools as an http.RoundTripper, so that the real client runs in virtual time.
type cluster struct {
	*providertest.Case
	kube     *fake.Clientset
	provider cloudprovider.CloudProvider

	mu           sync.Mutex
	pools        map[string]object
	version      int
	interceptors map[string][]interceptor
	// calls holds each request's verb, and patches the body of each patch that took effect.
	calls, patches []string
	lastPath       string
}

func newCluster(t testing.TB) *cluster {
	return &cluster{
		Case: providertest.New(t, 0, cmpopts.EquateEmpty()), kube: fake.NewSimpleClientset(),
		pools: map[string]object{}, interceptors: map[string][]interceptor{},
	}
}

// simulate runs a scenario in virtual time.
func simulate(t *testing.T, name string, scenario func(c *cluster)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { scenario(newCluster(t)) })
	})
}

func (c *cluster) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	_, name, _ := strings.Cut(request.URL.Path, "/nodepools/")
	verb := strings.ToLower(request.Method)
	if verb == "get" && name == "" {
		verb = "list"
	}
	var body []byte
	if request.Body != nil {
		body, _ = io.ReadAll(request.Body)
		if kind := request.Header.Get("Content-Type"); kind != string(types.MergePatchType) {
			c.Errorf("%s with content type %q", verb, kind)
		}
	}
	serve := func() *http.Response { return c.serve(verb, name, body) }

	c.mu.Lock()
	c.calls = append(c.calls, verb)
	c.lastPath = request.URL.Path
	var intercept interceptor
	if queue := c.interceptors[verb]; len(queue) > 0 {
		intercept = queue[0]
		c.interceptors[verb] = queue[1:]
	}
	c.mu.Unlock()
	if intercept != nil {
		return intercept(request.Context(), serve)
	}
	return serve(), nil
}

func (c *cluster) serve(verb, name string, body []byte) *http.Response {
	c.mu.Lock()
	defer c.mu.Unlock()
	pool := c.pools[name]
	switch {
	case verb == "list":
		return reply(http.StatusOK, object{"items": slices.Collect(maps.Values(c.pools))})
	case pool == nil:
		return statusReply(http.StatusNotFound)
	case verb == "get":
		return reply(http.StatusOK, pool)
	case verb != "patch":
		return statusReply(http.StatusForbidden)
	}
	var patch map[string]object
	if json.Unmarshal(body, &patch) != nil {
		return statusReply(http.StatusBadRequest)
	}
	if version, ok := patch["metadata"]["resourceVersion"]; ok && version != pool["metadata"].(object)["resourceVersion"] {
		return statusReply(http.StatusConflict)
	}
	c.patches = append(c.patches, string(body))
	c.merge(name, "spec", patch["spec"])
	return reply(http.StatusOK, pool)
}

func reply(code int, body any) *http.Response {
	recorder := httptest.NewRecorder()
	recorder.Header().Set("Content-Type", "application/json")
	recorder.WriteHeader(code)
	_ = json.NewEncoder(recorder).Encode(body)
	return recorder.Result()
}

func statusReply(code int) *http.Response {
	status := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false).Status()
	status.Kind = "Status"
	status.APIVersion = "v1"
	status.Message = "the server says " + http.StatusText(code)
	return reply(code, status)
}

// intercept queues one interceptor for each of the next requests with this verb. A nil one lets its request pass.
func (c *cluster) intercept(verb string, interceptors ...interceptor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interceptors[verb] = append(c.interceptors[verb], interceptors...)
}

func answer(code int) interceptor {
	return func(context.Context, func() *http.Response) (*http.Response, error) { return statusReply(code), nil }
}

func loseRequest(context.Context, func() *http.Response) (*http.Response, error) {
	return nil, errConnectionReset
}

func loseReply(_ context.Context, serve func() *http.Response) (*http.Response, error) {
	_ = serve().Body.Close()
	return nil, errConnectionReset
}

func hang(ctx context.Context, _ func() *http.Response) (*http.Response, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func beforeServing(action func()) interceptor {
	return func(_ context.Context, serve func() *http.Response) (*http.Response, error) {
		action()
		return serve(), nil
	}
}

func beforeReplying(action func()) interceptor {
	return func(_ context.Context, serve func() *http.Response) (*http.Response, error) {
		defer action()
		return serve(), nil
	}
}

// addPool creates an autoscaled CPU pool with bounds 0 to 10, changed by spec, and nodes called <name>-<i>.
func (c *cluster) addPool(name string, nodes int, spec object) []*corev1.Node {
	c.pools[name] = object{
		"metadata": object{"name": name, "uid": "uid-" + name},
		"spec":     object{"autoscaling": true, "instanceType": cpuType, "minNodes": 0, "maxNodes": 10, "targetNodes": nodes},
		"status":   object{},
	}
	c.edit(name, "spec", spec)
	var added []*corev1.Node
	for i := range nodes {
		added = append(added, c.addNode(name, fmt.Sprint(name, "-", i)))
	}
	return added
}

// edit merges fields into a pool's metadata, spec or status. A nil value removes its field.
func (c *cluster) edit(name, section string, fields object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.merge(name, section, fields)
}

func (c *cluster) merge(name, section string, fields object) {
	into := c.pools[name][section].(object)
	maps.Copy(into, fields)
	maps.DeleteFunc(into, func(_ string, value any) bool { return value == nil })
	c.version++
	c.pools[name]["metadata"].(object)["resourceVersion"] = strconv.Itoa(c.version)
}

func (c *cluster) addNode(pool, name string, edits ...func(*corev1.Node)) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name), CreationTimestamp: metav1.Now(),
			Labels: map[string]string{poolUIDLabel: "uid-" + pool, poolNameLabel: pool, corev1.LabelInstanceTypeStable: cpuType}},
		Spec: corev1.NodeSpec{ProviderID: "cw://" + name},
		Status: corev1.NodeStatus{
			Capacity: resources("cpu=64", "memory=500Gi"), Allocatable: resources("cpu=63", "memory=490Gi"),
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	for _, edit := range edits {
		edit(node)
	}
	c.Must(c.kube.Tracker().Add(node))
	c.Must(c.Store.Add(node))
	return node
}

func (c *cluster) removeNode(node *corev1.Node) {
	c.Must(c.kube.Tracker().Delete(corev1.SchemeGroupVersion.WithResource("nodes"), "", node.Name))
	c.Must(c.Store.Delete(node))
}

func tainted(node *corev1.Node) {
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{
		Key: cloudprovider.DeletionTaint, Value: "1", Effect: corev1.TaintEffectNoSchedule,
	})
}

func terminating(node *corev1.Node) { node.DeletionTimestamp = new(metav1.Now()) }

func resources(pairs ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, pair := range pairs {
		name, amount, _ := strings.Cut(pair, "=")
		list[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return list
}

func (c *cluster) options() cloudprovider.Options {
	return cloudprovider.Options{
		RESTConfig: &rest.Config{Host: "http://127.0.0.1", Transport: c, QPS: -1},
		Kube:       c.kube, Nodes: c.Lister(),
	}
}

// start builds a new provider, as a restart does, and refreshes it.
func (c *cluster) start() {
	c.Helper()
	var err error
	c.provider, err = New(c.Ctx, c.options())
	c.Must(err)
	c.refresh()
	c.calls = nil
}

// startPool starts with one pool, called "a".
func (c *cluster) startPool(nodes int, spec object) (cloudprovider.TaintSignalledGroup, []*corev1.Node) {
	c.Helper()
	added := c.addPool("a", nodes, spec)
	c.start()
	return c.group("a"), added
}

func (c *cluster) startBootingPool(nodes, booting int) (cloudprovider.TaintSignalledGroup, []*corev1.Node) {
	c.Helper()
	g, added := c.startPool(nodes, object{"targetNodes": nodes + booting})
	c.edit("a", "status", object{"currentNodes": nodes, "inProgress": booting})
	return g, added
}

func (c *cluster) refresh() {
	c.Helper()
	c.Must(c.provider.Refresh(c.Ctx))
}

func (c *cluster) groupNames() []string {
	var names []string
	for _, g := range c.provider.NodeGroups() {
		names = append(names, g.Name())
	}
	return names
}

func (c *cluster) group(name string) cloudprovider.TaintSignalledGroup {
	return c.GroupIn(c.provider, name).(cloudprovider.TaintSignalledGroup)
}

func (c *cluster) hasInstance(node *corev1.Node) bool {
	c.Helper()
	has, err := c.provider.HasInstance(c.Ctx, node)
	c.Must(err)
	return has
}

func (c *cluster) deleteNodes(g cloudprovider.NodeGroup, nodes ...*corev1.Node) error {
	return g.DeleteNodes(c.Ctx, nodes)
}

func (c *cluster) liveNode(name string) *corev1.Node {
	c.Helper()
	node, err := c.kube.Tracker().Get(corev1.SchemeGroupVersion.WithResource("nodes"), "", name)
	c.Must(err)
	return node.(*corev1.Node)
}

// wantTarget checks both the server's target and the one that the group reports.
func (c *cluster) wantTarget(g cloudprovider.NodeGroup, want int) {
	c.Helper()
	c.wantServerTarget(g.Name(), want)
	c.wantCachedTarget(g, want)
}

func (c *cluster) wantServerTarget(name string, want int) {
	c.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Equal("target on the server", fmt.Sprint(c.pools[name]["spec"].(object)["targetNodes"]), strconv.Itoa(want))
}

func (c *cluster) wantCachedTarget(g cloudprovider.NodeGroup, want int) {
	c.Helper()
	c.Equal("TargetSize", c.TargetOf(g), want)
}
