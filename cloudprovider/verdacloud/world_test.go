package verdacloud

import (
	"context"
	"encoding/base64"
	"encoding/json"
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
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/utils/ptr"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/fakeverda"
	"k8s.io/autoscaler/cluster-autoscaler/internal/transport"
)

const (
	postInstances = "POST /instances"
	putInstances  = "PUT /instances"
	getInstances  = "GET /instances"

	prodUID  = "6f1c2a9e-0000-4000-8000-000000000001"
	otherUID = "b07d33c1-0000-4000-8000-000000000002"
)

type object = map[string]any

// world is a provider whose transport is the fake itself, so no test can reach a network.
type world struct {
	*providertest.Case
	*fakeverda.Server

	// These take effect at the next start.
	specs   []string
	config  object
	env     map[string]string
	dryRun  bool
	network http.RoundTripper
	// clusterName is --cluster-name, and clusterUID that of the namespace kube-system.
	clusterName, clusterUID string

	p *provider
	// g is the first group.
	g cloudprovider.NodeGroup
	// fenced is what the fence answers. Orders in the background read it.
	fenced atomic.Pointer[error]
	// intercept, if set, handles the next order or deletion, whose reply is then lost.
	intercept atomic.Pointer[func(apply func())]
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func newWorld(t *testing.T) *world {
	w := &world{
		Case:        providertest.New(t, 10, cmpopts.EquateEmpty(), cmpopts.EquateApprox(0, 1e-9)),
		clusterName: "prod", clusterUID: prodUID,
		specs: []string{"0:200:" + fakeverda.H100 + ":train"},
		config: object{
			"image": object{"gpu": "gpu-image", "cpu": "cpu-image"}, "sshKeyIDs": []string{"key"},
			"availableLocations": []string{"FIN-03", "fin-01"}, "startupScript": encode(fakeverda.AssignmentScript),
		},
		env: map[string]string{"VERDA_BASE_URL": "http://127.0.0.1:1/v1/", "VERDA_CLIENT_ID": fakeverda.ClientID,
			"VERDA_CLIENT_SECRET": fakeverda.ClientSecret, "JOIN_TOKEN": fakeverda.JoinToken},
	}
	w.Server = fakeverda.New(fakeverda.Cluster{
		Join:  func(node *corev1.Node) { w.Must(w.Store.Add(node)) },
		Leave: func(name string) { w.Must(w.Store.Delete(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})) },
	})
	w.network = transport.Func(w.roundTrip)
	t.Cleanup(func() {
		w.Close()
		w.Equal("problems seen by the fake", w.Problems(), []string(nil))
		w.wantNoSecret(w.Logs())
	})
	return w
}

func (w *world) roundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet && r.URL.Path == "/v1/instances" {
		if handle := w.intercept.Swap(nil); handle != nil {
			(*handle)(func() { w.ServeHTTP(httptest.NewRecorder(), r.WithContext(w.Ctx)) })
			return nil, io.ErrUnexpectedEOF
		}
	}
	return w.RoundTrip(r)
}

// run gives the test a world in virtual time.
func run(t *testing.T, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newWorld(t)) })
}

func (w *world) newProvider() (cloudprovider.CloudProvider, error) {
	text, err := json.Marshal(w.config)
	w.Must(err)
	w.env["VERDA_CLUSTER_CONFIG"] = encode(string(text))
	opts := cloudprovider.Options{
		NodeGroupSpecs: w.specs, Nodes: w.Lister(), ClusterName: w.clusterName, DryRun: w.dryRun,
		Kube:  fake.NewSimpleClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system", UID: types.UID(w.clusterUID)}}),
		Fence: func() error { return ptr.Deref(w.fenced.Load(), nil) },
	}
	p, err := newProvider(w.Ctx, opts, func(name string) string { return w.env[name] }, w.network)
	if err == nil {
		w.Cleanup(func() { _ = p.(*provider).Close(context.Background()) }) // faults may still be in place
	}
	return p, err
}

// start makes a new provider and leaves any old one as it is, as a crash would.
func (w *world) start() {
	w.Helper()
	p, err := w.newProvider()
	w.Must(err)
	w.p = p.(*provider)
	w.loopAfter(0)
	w.g = w.p.NodeGroups()[0]
}

func (w *world) loopAfter(d time.Duration) {
	w.Helper()
	time.Sleep(d)
	w.Must(w.p.Refresh(w.Ctx))
	synctest.Wait()
}

func (w *world) loopFor(d time.Duration) {
	w.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); {
		w.loopAfter(10 * time.Second)
	}
}

func (w *world) order(n int) {
	w.Helper()
	w.Must(w.g.IncreaseSize(w.Ctx, n))
	synctest.Wait()
}

// grow orders nodes, lets them join, and returns all nodes.
func (w *world) grow(n int) []*corev1.Node {
	w.Helper()
	w.order(n)
	w.Settle()
	w.loopAfter(time.Second)
	return w.AllNodes()
}

func (w *world) own(values object) { w.config["groups"] = object{"train": values} }

func (w *world) setStatus(hostname, status string) {
	w.Edit(hostname, func(i *fakeverda.Instance) { i.Status = status })
}

func (w *world) instances() []cloudprovider.Instance { return w.InstancesOf(w.g) }

func (w *world) failed() []cloudprovider.Instance {
	return slices.DeleteFunc(w.instances(), func(i cloudprovider.Instance) bool { return i.Failure == nil })
}

func (w *world) wantTarget(want int) {
	w.Helper()
	w.Equal("target", w.TargetOf(w.g), want)
}

// wantStates takes the instances' states in sorted order, with the class and code of any failure.
func (w *world) wantStates(want ...string) {
	w.Helper()
	var got []string
	for _, instance := range w.instances() {
		state := [...]string{"running", "creating", "deleting"}[instance.State]
		if instance.Placeholder {
			state = "placeholder"
		}
		if failure := instance.Failure; failure != nil {
			state += fmt.Sprintf(" %s.%s", failure.Class, failure.Code)
		}
		got = append(got, state)
	}
	slices.Sort(got)
	w.Equal("instances", got, want)
}

func (w *world) wantCalls(endpoint string, want int) {
	w.Helper()
	w.Equal("calls of "+endpoint, w.Calls()[endpoint], want)
}

func (w *world) wantNothingLeft() {
	w.Helper()
	w.Equal("leftovers", w.Leftovers(), []string(nil))
}

func (w *world) wantNoSecret(text string) {
	w.Helper()
	for _, secret := range []string{fakeverda.ClientSecret, fakeverda.JoinToken, fakeverda.SecretMark, "join_cluster"} {
		if strings.Contains(text, secret) {
			w.Errorf("%q is in: %s", secret, text)
		}
	}
}

// failureCode is empty for an error that is no *Failure.
func failureCode(err error) string {
	if failure, ok := errors.AsType[*cloudprovider.Failure](err); ok {
		return fmt.Sprintf("%s.%s", failure.Class, failure.Code)
	}
	return ""
}

// ourTags are what marks a VM or volume as the test cluster's.
func ourTags() []fakeverda.Tag {
	return []fakeverda.Tag{{Key: "autoscaler-cluster-uid", Value: prodUID}}
}

func nodeWithID(id string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: id}, Spec: corev1.NodeSpec{ProviderID: id}}
}

func offers(spot bool, locations ...string) (offers []fakeverda.Offer) {
	for _, location := range locations {
		offers = append(offers, fakeverda.Offer{Location: location, Spot: spot})
	}
	return offers
}
