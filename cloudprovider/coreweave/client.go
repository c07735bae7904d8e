package coreweave

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

const (
	poolAPIGroup = "compute.coreweave.com"
	poolResource = "nodepools"
	poolCRD      = poolResource + "." + poolAPIGroup

	callTimeout = 30 * time.Second
)

// poolClient reads and patches NodePools. It polls, because the stock role does not grant watch.
type poolClient struct {
	api rest.Interface
}

func newPoolClient(base *rest.Config) (poolClient, error) {
	config := dynamic.ConfigFor(base)
	config.APIPath, config.GroupVersion = "/apis", &schema.GroupVersion{Group: poolAPIGroup, Version: "v1alpha1"}
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	api, err := rest.RESTClientFor(config)
	return poolClient{api: api}, err
}

// list leaves the items unparsed, so that a bad one does not fail the others.
func (c poolClient) list(ctx context.Context) ([]json.RawMessage, error) {
	var list struct {
		Items []json.RawMessage `json:"items"`
	}
	body, err := send(ctx, c.api.Get().Resource(poolResource))
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	switch {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("the cluster does not serve %s, so it is no CoreWeave cluster or lacks the CRD: %w", poolCRD, err)
	case err != nil:
		return nil, fmt.Errorf("list %s: %w", poolCRD, err)
	}
	return list.Items, nil
}

// get reads the pool again. The API goes by name, so the result may be another pool.
func (c poolClient) get(ctx context.Context, p *pool) (*pool, error) {
	return sendForPool(ctx, "get", c.api.Get(), p)
}

// patchTarget takes effect only if the pool has not changed since this reading of it.
func (c poolClient) patchTarget(ctx context.Context, p *pool, target int) (*pool, error) {
	var patch struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
		Spec struct {
			TargetNodes int `json:"targetNodes"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion, patch.Spec.TargetNodes = p.resourceVersion, target
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	// client-go would resend after some server errors, and a patch that had landed would then look like a conflict.
	return sendForPool(ctx, "patch", c.api.Patch(types.MergePatchType).Body(body).MaxRetries(0), p)
}

func sendForPool(ctx context.Context, verb string, request *rest.Request, p *pool) (*pool, error) {
	body, err := send(ctx, request.NamespaceIfScoped(p.namespace, p.namespace != "").Resource(poolResource).Name(p.name))
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", verb, poolCRD, err)
	}
	return parsePool(body)
}

func send(ctx context.Context, request *rest.Request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result := request.Do(ctx)
	// Only Error decodes the server's own message.
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}

// isRefusal reports whether the server answered that it did not carry out the request.
func isRefusal(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	code := status.Status().Code
	return code >= http.StatusBadRequest && code < http.StatusInternalServerError && code != http.StatusRequestTimeout
}
