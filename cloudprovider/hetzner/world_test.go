package hetzner

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/hetzner/fakehcloud"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
	"k8s.io/autoscaler/cluster-autoscaler/internal/transport"
)

const (
	ourUID    = "11111111-1111-4111-8111-111111111111"
	joinToken = "dummy-join-token"
	userData  = "#cloud-config\nruncmd: [kubeadm join --token " + joinToken + "]\n"
	// outsider marks a server that does not join this cluster.
	outsider = "outsider"
)

var errLost = errors.New("connection reset by peer")

// hook stands between a request and the cloud, which it reaches by serve.
type hook func(request *http.Request, serve func() *http.Response) (*http.Response, error)

// world is a fake project and a cluster, in virtual time.
type world struct {
	*providertest.Case
	*fakehcloud.Cloud
	env     map[string]string
	options cloudprovider.Options
	hook    atomic.Pointer[hook]

	p cloudprovider.CloudProvider
	// g is the first group.
	g cloudprovider.NodeGroup
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func newWorld(t *testing.T) *world {
	w := &world{
		Case: providertest.New(t, 10, cmpopts.EquateEmpty()), Cloud: fakehcloud.New(),
		env: map[string]string{
			"HCLOUD_TOKEN": fakehcloud.Token, "HCLOUD_ENDPOINT": "http://127.0.0.1/v1",
			"HCLOUD_CLOUD_INIT": encode(userData), "HCLOUD_IMAGE": "ubuntu-24.04",
		},
	}
	w.options = cloudprovider.Options{
		NodeGroupSpecs: []string{"0:200:CPX31:FSN1:Pool"}, Nodes: w.Lister(),
		Kube: fake.NewSimpleClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system", UID: ourUID}}),
	}
	return w
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) { test(newWorld(t)) })
}

func eachWorld[T any](t *testing.T, cases map[string]T, test func(*world, T)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { inWorld(t, func(w *world) { test(w, c) }) })
	}
}

// want is Equal for values whose type the compiler checks.
func want[T any](w *world, what string, got, wanted T) {
	w.Helper()
	w.Equal(what, got, wanted)
}

func (w *world) wantText(got any, part string) {
	w.Helper()
	if !strings.Contains(fmt.Sprint(got), part) {
		w.Errorf("%q is not in: %v", part, got)
	}
}

// configure gives the group Pool these keys in a cluster config.
func (w *world) configure(keys string) {
	w.env["HCLOUD_CLUSTER_CONFIG"] = encode(`{"nodeConfigs": {"Pool": {` + keys + `}}}`)
}

func (w *world) useSubnet() {
	w.env["HCLOUD_NETWORK"] = "cluster"
	w.configure(`"subnetIPRange": "10.0.2.0/24"`)
}

func (w *world) roundTrip(request *http.Request) (*http.Response, error) {
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	var body []byte
	if request.Body != nil {
		body, _ = io.ReadAll(request.Body)
	}
	serve := func() *http.Response {
		received, recorder := httptest.NewRequest(request.Method, request.URL.String(), bytes.NewReader(body)), httptest.NewRecorder()
		received.Header = request.Header
		w.ServeHTTP(recorder, received)
		return recorder.Result()
	}
	if h := w.hook.Load(); h != nil {
		return (*h)(request, serve)
	}
	return serve(), nil
}

// intercept gives the hook the next n requests that match, and leaves all others to any earlier hook.
func (w *world) intercept(n int64, matches func(*http.Request) bool, h hook) {
	var seen atomic.Int64
	earlier := w.hook.Load()
	w.hook.Store(new(hook(func(request *http.Request, serve func() *http.Response) (*http.Response, error) {
		switch {
		case matches(request) && seen.Add(1) <= n:
			return h(request, serve)
		case earlier != nil:
			return (*earlier)(request, serve)
		}
		return serve(), nil
	})))
}

const always = 1 << 30

func call(method, pathEnd string) func(*http.Request) bool {
	return func(r *http.Request) bool { return r.Method == method && strings.HasSuffix(r.URL.Path, pathEnd) }
}

func anyCall(*http.Request) bool { return true }

func loseReply(_ *http.Request, serve func() *http.Response) (*http.Response, error) {
	serve()
	return nil, errLost
}

func loseRequest(*http.Request, func() *http.Response) (*http.Response, error) { return nil, errLost }

func hang(request *http.Request, _ func() *http.Response) (*http.Response, error) {
	<-request.Context().Done()
	return nil, request.Context().Err()
}

func delay(d time.Duration) hook {
	return func(request *http.Request, serve func() *http.Response) (*http.Response, error) {
		select {
		case <-time.After(d):
			return serve(), nil
		case <-request.Context().Done():
			return nil, request.Context().Err()
		}
	}
}

func answer(status int, code string) hook {
	return func(*http.Request, func() *http.Response) (*http.Response, error) {
		body := fmt.Sprintf(`{"error": {"code": %q, "message": "no", "details": {"fields": [{"name": "x", "messages": ["y"]}]}}}`, code)
		return &http.Response{
			StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body)),
		}, nil
	}
}

func (w *world) newProvider() (cloudprovider.CloudProvider, error) {
	p, err := newProvider(w.Ctx, w.options, func(name string) string { return w.env[name] }, transport.Func(w.roundTrip))
	if err == nil {
		w.Cleanup(func() { _ = p.(cloudprovider.Closer).Close(w.Ctx) })
	}
	return p, err
}

// start starts a new process, and runs its first refresh.
func (w *world) start() {
	w.Helper()
	var err error
	w.p, err = w.newProvider()
	w.Must(err)
	w.Must(w.p.Refresh(w.Ctx))
	w.g = w.p.NodeGroups()[0]
	synctest.Wait()
}

// run refreshes every 10 seconds.
func (w *world) run(d time.Duration) {
	w.Helper()
	for range d / (10 * time.Second) {
		time.Sleep(10 * time.Second)
		w.Must(w.p.Refresh(w.Ctx))
		synctest.Wait()
	}
}

// register gives each running server a Node, and removes the Nodes of those that are gone.
func (w *world) register() {
	servers := w.Servers()
	for _, server := range servers {
		node := fakehcloud.NodeOf(server)
		if _, exists, _ := w.Store.Get(node); !exists && server.Status == "running" && server.Labels[outsider] == "" {
			w.Must(w.Store.Add(node))
		}
	}
	for _, node := range w.AllNodes() {
		if !slices.ContainsFunc(servers, func(s schema.Server) bool { return strings.EqualFold(s.Name, node.Name) }) {
			w.Must(w.Store.Delete(node))
		}
	}
}

// add makes a running server of the group Pool, with this value of the cluster's label if it is not empty.
func (w *world) add(name, owner string) (server schema.Server) {
	w.Edit(func(s *fakehcloud.State) {
		server = *s.AddServer(name, map[string]string{groupLabel: "Pool"})
		if owner != "" {
			server.Labels[clusterLabel] = owner
		}
	})
	return server
}

// join adds the server's Node, after any changes to it.
func (w *world) join(server schema.Server, changes ...func(*corev1.Node)) *corev1.Node {
	node := fakehcloud.NodeOf(server)
	for _, change := range changes {
		change(node)
	}
	w.Must(w.Store.Add(node))
	return node
}

func withID(id string) func(*corev1.Node) {
	return func(node *corev1.Node) { node.Spec.ProviderID = id }
}

func (w *world) editFirst(change func(*schema.Server)) {
	w.Edit(func(s *fakehcloud.State) { change(s.Servers[0]) })
}

func (w *world) orders() (orders []schema.ServerCreateRequest) {
	w.Edit(func(s *fakehcloud.State) { orders = slices.Clone(s.Orders) })
	return orders
}

func (w *world) statuses() (statuses []string) {
	for _, server := range w.Servers() {
		statuses = append(statuses, server.Status)
	}
	return statuses
}

func (w *world) target() int { return w.TargetOf(w.g) }

func (w *world) instances() []cloudprovider.Instance { return w.InstancesOf(w.g) }

func (w *world) remove(nodes ...*corev1.Node) error { return w.g.DeleteNodes(w.Ctx, nodes) }

func (w *world) groupOf(node *corev1.Node) string {
	w.Helper()
	group, err := w.p.NodeGroupForNode(w.Ctx, node)
	w.Must(err)
	if group == nil {
		return ""
	}
	return group.ID()
}

func (w *world) wantFailure(err error, class cloudprovider.FailureClass, code string) {
	w.Helper()
	if failure, _ := errors.AsType[*cloudprovider.Failure](err); failure == nil || failure.Class != class || failure.Code != code {
		w.Errorf("got %v, want a failure %s.%s", err, class, code)
	}
}
