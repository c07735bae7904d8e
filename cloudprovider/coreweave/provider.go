// Package coreweave scales the NodePools of a CoreWeave Kubernetes Service (CKS) cluster through the cluster's own API.
// Of the autoscaler it imports only the cloudprovider contract and the kit.
package coreweave

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// Name is the value of --cloud-provider that selects this provider.
const Name = "coreweave"

const (
	poolAPIGroup = "compute.coreweave.com"
	poolResource = "nodepools"
	poolCRD      = poolResource + "." + poolAPIGroup

	callTimeout = 30 * time.Second
)

type provider struct {
	*kit.Provider
	options       cloudprovider.Options
	api           rest.Interface
	instanceTypes map[string]instanceType
	// shortfalls holds each pool's shortfall as of the last listing.
	shortfalls map[types.UID]shortfall
}

// New returns the provider. It fails if the cluster does not serve NodePools.
func New(ctx context.Context, opts cloudprovider.Options) (cloudprovider.CloudProvider, error) {
	p := &provider{options: opts}
	var err error
	if p.instanceTypes, err = parseInstanceTypes(instanceTypeTable); err != nil {
		return nil, fmt.Errorf("read the instance type table: %w", err)
	}
	config := dynamic.ConfigFor(opts.RESTConfig)
	config.APIPath = "/apis"
	config.GroupVersion = &schema.GroupVersion{Group: poolAPIGroup, Version: "v1alpha1"}
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	if p.api, err = rest.RESTClientFor(config); err != nil {
		return nil, fmt.Errorf("set up a client for %s: %w", poolCRD, err)
	}
	// Any other failure may pass, and Refresh reports it for as long as it lasts.
	if _, err := send(ctx, "list", p.api.Get()); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the cluster does not serve %s, so it is no CoreWeave cluster or lacks the CRD: %w", poolCRD, err)
	}
	if len(opts.NodeGroupSpecs)+len(opts.AutoDiscoverySpecs) > 0 {
		klog.FromContext(ctx).Info("Ignoring --nodes and --node-group-auto-discovery: every NodePool with spec.autoscaling is a group")
	}
	p.Provider = kit.New(ctx, opts, kit.Config{
		Name: Name, GPULabel: gpuClassLabel, List: p.list, KeyOf: keyOf, GroupOf: poolOf,
		ByTaint: true, Lag: kit.Lag{Deletion: 15 * time.Minute},
	})
	return p, nil
}

// DefaultProvisionTime allows for GPU nodes, which CoreWeave counts as stuck only well past 30 minutes.
func (p *provider) DefaultProvisionTime() time.Duration { return 45 * time.Minute }

// BalancingIgnoredLabels are those that name a node's pool, or its place in the data center.
func (p *provider) BalancingIgnoredLabels() []string {
	return []string{poolUIDLabel, poolNameLabel, "node.coreweave.cloud/rack", "ib.coreweave.cloud/leafgroup", "ib.coreweave.cloud/superpod"}
}

// HasInstance also answers for the nodes of pools that are not autoscaled.
func (p *provider) HasInstance(ctx context.Context, node *corev1.Node) (bool, error) {
	if has, err := p.Provider.HasInstance(ctx, node); err == nil || poolOf(node) == "" {
		return has, err
	}
	return true, nil
}

// list polls, because the stock role does not grant watch.
func (p *provider) list(ctx context.Context) ([]kit.Group, error) {
	body, err := send(ctx, "list", p.api.Get())
	if err != nil {
		return nil, err
	}
	var list struct{ Items []json.RawMessage } // so that a bad item does not fail the others
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("list %s: %w", poolCRD, err)
	}
	nodes, err := p.options.Nodes.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	members, donors := indexNodes(nodes)
	var groups []kit.Group
	shortfalls := map[types.UID]shortfall{}
	for _, item := range list.Items {
		pool, err := parsePool(item)
		p.Warn(ctx, "NodePool is not autoscaled", pool.Name, err)
		if err != nil || !pool.size.Autoscaling {
			continue
		}
		g := &group{provider: p, pool: pool, donor: donors[pool.node.InstanceType]}
		p.Warn(ctx, "NodePool has a faulty field", pool.Name, pool.fault)
		p.Warn(ctx, "NodePool has no template", pool.Name, g.checkTemplate())
		short := pool.shortfall().after(p.shortfalls[pool.UID])
		shortfalls[pool.UID] = short
		// The ID is the UID, as upstream has it: priority expander patterns match against it.
		groups = append(groups, kit.Group{
			ID: string(pool.UID), Name: pool.Name, Driver: g, State: new(pool.state(members[string(pool.UID)])),
			Failure: short.lastingFailure(), Launching: short.launching,
		})
	}
	p.shortfalls = shortfalls
	slices.SortFunc(groups, func(a, b kit.Group) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return groups, nil
}

func send(ctx context.Context, verb string, request *rest.Request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result := request.Resource(poolResource).Do(ctx)
	// Only Error decodes the server's own message.
	if err := result.Error(); err != nil {
		return nil, fmt.Errorf("%s %s: %w", verb, poolCRD, err)
	}
	return result.Raw()
}
