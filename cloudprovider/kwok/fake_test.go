package kwok

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
)

const (
	testNamespace = "autoscaling"
	byLabel       = "nodegroups:\n  fromNodeLabelKey: pool\n"
	fromConfigMap = "readNodesFrom: configmap\nconfigmap:\n  name: shapes\n" + byLabel
	fromCluster   = "readNodesFrom: cluster\n" + byLabel
)

var nodesResource = corev1.Resource("nodes")

// templateOf returns a Node document. Each count is an annotation without its prefix, such as "min-count: 1".
func templateOf(pool string, counts ...string) string {
	text := fmt.Sprintf("kind: Node\napiVersion: v1\nmetadata:\n  name: shape\n  labels:\n    pool: %s\n", pool)
	if len(counts) > 0 {
		text += "  annotations:\n    " + annotationPrefix + strings.Join(counts, "\n    "+annotationPrefix) + "\n"
	}
	return text + "status:\n  capacity:\n    cpu: 4\n    memory: 16Gi\n    pods: 110\n"
}

func documents(texts ...string) string { return strings.Join(texts, "---\n") }

// fault stands between a request and its effect.
type fault func(ctx context.Context, apply func() error) error

func refuse(err error) fault { return func(context.Context, func() error) error { return err } }

func loseReply(_ context.Context, apply func() error) error {
	_ = apply()
	return errors.New("unexpected EOF")
}

// cluster is an API server with a watch cache that catches up only when told to.
type cluster struct {
	*providertest.Case
	configMaps map[string]*corev1.ConfigMap

	mu       sync.Mutex
	nodes    map[string]*corev1.Node
	serial   int
	requests int
	// faults meet the next requests about nodes, one each.
	faults []fault
}

func newCluster(t *testing.T, config, templates string) *cluster {
	t.Setenv("POD_NAMESPACE", testNamespace)
	t.Setenv("KWOK_PROVIDER_CONFIGMAP", " ")
	return &cluster{
		Case: providertest.New(t, 5), nodes: map[string]*corev1.Node{},
		configMaps: map[string]*corev1.ConfigMap{
			"kwok-provider-config": {Data: map[string]string{"config": config}},
			"shapes":               {Data: map[string]string{"templates": templates}},
		},
	}
}

func (c *cluster) wantLog(parts ...string) {
	c.Helper()
	for _, part := range parts {
		if !strings.Contains(c.Logs(), part) {
			c.Errorf("the log lacks %q", part)
		}
	}
}

func (c *cluster) NewProvider(context.Context) (cloudprovider.CloudProvider, error) {
	c.catchUp()
	return New(c.Ctx, cloudprovider.Options{Kube: fakeKube{c: c}, Nodes: c.Lister()})
}

func (c *cluster) start() cloudprovider.CloudProvider {
	c.Helper()
	p, err := c.NewProvider(c.Ctx)
	c.Must(err)
	c.Must(p.Refresh(c.Ctx))
	return p
}

func (c *cluster) catchUp() {
	var objects []any
	for _, node := range c.all() {
		objects = append(objects, node)
	}
	c.Must(c.Store.Replace(objects, ""))
}

func (c *cluster) all() []*corev1.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.nodes), byName)
}

func (c *cluster) names() []string {
	var names []string
	for _, node := range c.all() {
		names = append(names, node.Name)
	}
	return names
}

func (c *cluster) put(node *corev1.Node) *corev1.Node {
	c.serial++
	node = node.DeepCopy()
	node.UID = types.UID(fmt.Sprint("uid-", c.serial))
	c.nodes[node.Name] = node
	return node
}

func (c *cluster) addReal(pool, name string) *corev1.Node {
	return c.put(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": pool}, Annotations: map[string]string{}},
		Spec:       corev1.NodeSpec{ProviderID: "kind://" + name},
	})
}

func (c *cluster) addFake(pool, name string) *corev1.Node {
	node := c.addReal(pool, name)
	node.Annotations[fakeAnnotation] = "fake"
	node.Spec.ProviderID = "kwok:" + name
	return node
}

func (c *cluster) serve(ctx context.Context, effect func() error) error {
	apply := func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		return effect()
	}
	c.mu.Lock()
	c.requests++
	var next fault
	if len(c.faults) > 0 {
		next = c.faults[0]
		c.faults = c.faults[1:]
	}
	c.mu.Unlock()
	if next != nil {
		return next(ctx, apply)
	}
	return apply()
}

// The embedded interfaces are nil, so any call beyond the provider's permissions panics.
type (
	fakeKube struct {
		kubernetes.Interface
		c *cluster
	}
	fakeCore struct {
		typedcorev1.CoreV1Interface
		c *cluster
	}
	fakeConfigMaps struct {
		typedcorev1.ConfigMapInterface
		c         *cluster
		namespace string
	}
	fakeNodes struct {
		typedcorev1.NodeInterface
		c *cluster
	}
)

func (f fakeKube) CoreV1() typedcorev1.CoreV1Interface { return fakeCore{c: f.c} }
func (f fakeCore) Nodes() typedcorev1.NodeInterface    { return fakeNodes{c: f.c} }
func (f fakeCore) ConfigMaps(namespace string) typedcorev1.ConfigMapInterface {
	return fakeConfigMaps{c: f.c, namespace: namespace}
}

func (f fakeConfigMaps) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.ConfigMap, error) {
	f.c.requests++
	if found := f.c.configMaps[name]; found != nil && f.namespace == testNamespace {
		return found, nil
	}
	return nil, apierrors.NewNotFound(corev1.Resource("configmaps"), name)
}

func (f fakeNodes) Get(ctx context.Context, name string, _ metav1.GetOptions) (found *corev1.Node, err error) {
	err = f.c.serve(ctx, func() error {
		found = f.c.nodes[name]
		if found == nil {
			return apierrors.NewNotFound(nodesResource, name)
		}
		return nil
	})
	return found, err
}

func (f fakeNodes) Create(ctx context.Context, node *corev1.Node, _ metav1.CreateOptions) (created *corev1.Node, err error) {
	err = f.c.serve(ctx, func() error {
		if f.c.nodes[node.Name] != nil {
			return apierrors.NewAlreadyExists(nodesResource, node.Name)
		}
		created = f.c.put(node)
		return nil
	})
	return created, err
}

func (f fakeNodes) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return f.c.serve(ctx, func() error {
		if node := f.c.nodes[name]; node == nil {
			return apierrors.NewNotFound(nodesResource, name)
		} else if options.Preconditions != nil && *options.Preconditions.UID != node.UID {
			return apierrors.NewConflict(nodesResource, name, errors.New("the UID differs"))
		}
		delete(f.c.nodes, name)
		return nil
	})
}
