package aws

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/aws/fakeaws"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
)

const (
	listGroups     = "DescribeAutoScalingGroups"
	listActivities = "DescribeScalingActivities"
	readTemplates  = "DescribeLaunchTemplateVersions"
	setDesired     = "SetDesiredCapacity"
	terminate      = "TerminateInstanceInAutoScalingGroup"
)

// world is the real SDK, speaking HTTP to a fake account. Tests change the account only between calls.
type world struct {
	*providertest.Case
	staticTypes bool
	*fakeaws.State
	server   *fakeaws.Server
	options  cloudprovider.Options
	sdk      []func(*awsconfig.LoadOptions) error
	provider cloudprovider.CloudProvider
}

func emptyWorld(t *testing.T) *world {
	w := &world{Case: providertest.New(t, 5), server: fakeaws.New()}
	w.server.Edit(func(s *fakeaws.State) { w.State = s })
	w.options = cloudprovider.Options{Nodes: w.Lister(), AutoDiscoverySpecs: []string{"asg:tag=scaled"}}
	return w
}

func onLoopback(t *testing.T) *world {
	w := emptyWorld(t)
	server := httptest.NewServer(w.server)
	t.Cleanup(server.Close)
	fakeaws.Isolate(t, server.URL)
	return w
}

// onPipes carries the connections in memory, whatever their address, so that time can be virtual.
func onPipes(t *testing.T) *world {
	w := emptyWorld(t)
	fakeaws.Isolate(t, "http://127.0.0.1:1")
	listener := make(pipes)
	server := &http.Server{Handler: w.server, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}}
	w.sdk = append(w.sdk, awsconfig.WithHTTPClient(&http.Client{Transport: transport}))
	t.Cleanup(func() {
		synctest.Wait()
		server.Close()
		transport.CloseIdleConnections()
	})
	return w
}

type pipes chan net.Conn

func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }

func (p pipes) Close() error {
	close(p)
	return nil
}

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func run(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) { test(onPipes(t)) })
}

func (w *world) add(name string, least, most, size int) *fakeaws.Group {
	g := w.AddGroup(name, "m5.large", least, most, size)
	g.Tag("scaled", "")
	return g
}

func (w *world) NewProvider(context.Context) (cloudprovider.CloudProvider, error) {
	return newProvider(w.Ctx, w.options, w.staticTypes, w.sdk...)
}

func (w *world) start() {
	w.Helper()
	var err error
	w.provider, err = w.NewProvider(w.Ctx)
	w.Must(err)
	closer := w.provider.(cloudprovider.Closer)
	w.Cleanup(func() { _ = closer.Close(w.Ctx) }) // the context has ended by then, which stops background work
	w.refreshAfter(0)
}

func (w *world) refreshAfter(d time.Duration) {
	w.Helper()
	time.Sleep(d)
	synctest.Wait()
	w.Must(w.provider.Refresh(w.Ctx))
}

func (w *world) names() (names []string) {
	for _, g := range w.provider.NodeGroups() {
		names = append(names, g.ID())
	}
	return names
}

func (w *world) group(name string) cloudprovider.NodeGroup { return w.GroupIn(w.provider, name) }

func (w *world) target(name string) int { return w.TargetOf(w.group(name)) }

func (w *world) instances(name string) []cloudprovider.Instance { return w.InstancesOf(w.group(name)) }

func (w *world) placeholders(name string) (nodes []*corev1.Node) {
	for _, instance := range w.instances(name) {
		if instance.Placeholder {
			nodes = append(nodes, instance.Node())
		}
	}
	return nodes
}

func (w *world) template(name string) *corev1.Node {
	w.Helper()
	template, err := w.group(name).TemplateNodeInfo(w.Ctx)
	w.Must(err)
	return template.Node
}

func nodesOf(g *fakeaws.Group) (nodes []*corev1.Node) {
	for _, i := range g.Instances {
		nodes = append(nodes, nodeWithID("aws:///"+*i.AvailabilityZone+"/"+*i.InstanceId))
	}
	return nodes
}

func nodeWithID(id string) *corev1.Node {
	node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: id}}
	node.Name = id[strings.LastIndexByte(id, '/')+1:]
	return node
}

// on intercepts the calls of one action.
func (w *world) on(action string, intercept func(fakeaws.Call) fakeaws.Fault) {
	w.Intercept = func(call fakeaws.Call) fakeaws.Fault {
		if call.Action != action {
			return fakeaws.Fault{}
		}
		return intercept(call)
	}
}

func (w *world) fail(action string, times int, fault fakeaws.Fault) {
	w.on(action, func(fakeaws.Call) fakeaws.Fault {
		if times--; times < 0 {
			return fakeaws.Fault{}
		}
		return fault
	})
}

// takeCalls counts the calls since it was last used.
func (w *world) takeCalls() map[string]int {
	counts := map[string]int{}
	w.server.Edit(func(s *fakeaws.State) {
		for _, call := range s.Calls {
			counts[call.Action]++
		}
		s.Calls = nil
	})
	return counts
}

// want is Equal for values whose type the compiler checks.
func want[T any](w *world, what string, got, wanted T) {
	w.Helper()
	w.Equal(what, got, wanted)
}
