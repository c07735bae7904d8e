package clusterapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/internal/transport"
)

const (
	callTimeout = 20 * time.Second
	// patience bounds each wait of a start or a refresh. Two in a row still name a problem within 10 s.
	patience = 4 * time.Second
)

var errNotServed = errors.New("the management cluster does not serve it; is the CRD installed?")

// managementConfig picks the cluster that holds the Cluster API objects.
func managementConfig(opts cloudprovider.Options) (*rest.Config, error) {
	var config *rest.Config
	switch {
	case opts.CloudConfig != "":
		// The usual loader would fall back to the pod's own cluster when the file is empty.
		file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: opts.CloudConfig}).Load()
		if err == nil {
			config, err = clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
		}
		if err != nil {
			return nil, fmt.Errorf("--cloud-config %s must be the management cluster's kubeconfig: %w", opts.CloudConfig, err)
		}
	case opts.ClusterAPIConfigAuthoritative:
		var err error
		if config, err = rest.InClusterConfig(); err != nil {
			return nil, fmt.Errorf("--clusterapi-cloud-config-authoritative without --cloud-config needs a pod of the management cluster: %w", err)
		}
	default:
		return opts.RESTConfig, nil
	}
	config.QPS, config.Burst, config.UserAgent = opts.RESTConfig.QPS, opts.RESTConfig.Burst, opts.RESTConfig.UserAgent
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.Fenced(opts.Fence, transport.Kubernetes(next))
	})
	return config, nil
}

// client reaches the management cluster. Both of its halves share one rate limit.
type client struct {
	rest    rest.Interface
	dynamic dynamic.Interface
}

func newClient(base *rest.Config) (*client, error) {
	config := dynamic.ConfigFor(base)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.GroupVersion, config.Timeout = nil, 0
	api, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up a client for the management cluster: %w", err)
	}
	return &client{rest: api, dynamic: dynamic.New(api)}, nil
}

func send[T any](ctx context.Context, request *rest.Request) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result := request.Do(ctx)
	// Only Error decodes the server's own message.
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	reply := new(T)
	return reply, json.Unmarshal(body, reply)
}

func discover[T any](ctx context.Context, c *client, path string) (*T, error) {
	reply, err := send[T](ctx, c.rest.Get().AbsPath("/apis", path))
	if apierrors.IsNotFound(err) {
		err = errNotServed
	}
	if err != nil {
		return nil, fmt.Errorf("discover API %s: %w", path, err)
	}
	return reply, nil
}

// resources returns the resource of each kind that a version serves.
func (c *client) resources(ctx context.Context, version schema.GroupVersion) (map[string]schema.GroupVersionResource, error) {
	list, err := discover[metav1.APIResourceList](ctx, c, version.String())
	if err != nil {
		return nil, err
	}
	byKind := map[string]schema.GroupVersionResource{}
	for _, resource := range list.APIResources {
		if !strings.Contains(resource.Name, "/") {
			byKind[resource.Kind] = version.WithResource(resource.Name)
		}
	}
	return byKind, nil
}

// versions returns the given version, or else all of the group's with the preferred one first.
func (c *client) versions(ctx context.Context, wanted schema.GroupVersion) ([]schema.GroupVersion, error) {
	if wanted.Version != "" {
		return []schema.GroupVersion{wanted}, nil
	}
	group, err := discover[metav1.APIGroup](ctx, c, wanted.Group)
	if err != nil {
		return nil, err
	}
	var versions []schema.GroupVersion
	for _, served := range slices.Insert(group.Versions, 0, group.PreferredVersion) {
		if wanted.Version = served.Version; served.Version != "" && !slices.Contains(versions, wanted) {
			versions = append(versions, wanted)
		}
	}
	if len(versions) == 0 {
		return nil, fmt.Errorf("discover API %s: %w", wanted.Group, errNotServed)
	}
	return versions, nil
}

// list reads objects live.
func (c *client) list(ctx context.Context, resource schema.GroupVersionResource, namespace, selector string) ([]*object, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := c.dynamic.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", resource.GroupResource(), err)
	}
	objects := make([]*object, len(list.Items))
	for i := range list.Items {
		objects[i] = decode(&list.Items[i])
	}
	return objects, nil
}
