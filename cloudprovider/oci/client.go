package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/common/auth"
	"github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/workrequests"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/internal/transport"
)

const (
	// callDeadline includes the retries, which wait 1, 2 and 4 seconds.
	callDeadline = 20 * time.Second
	attempts     = 4
	pageSize     = 100
	maxPages     = 1000
	maxReplySize = 64 << 20

	okeHostVariable  = "OKE_HOST_OVERRIDE"
	coreHostVariable = "OCI_CORE_HOST_OVERRIDE"
)

type client struct {
	oke     containerengine.ContainerEngineClient
	pools   core.ComputeManagementClient
	compute core.ComputeClient
	network core.VirtualNetworkClient
	work    workrequests.WorkRequestClient
}

// inRegion is an API key for another region than its file names.
type inRegion struct {
	common.ConfigurationProvider
	region string
}

func (r inRegion) Region() (string, error) { return r.region, nil }

func connect(c config, fence func() error) (*client, error) {
	if os.Getenv(coreHostVariable) == "" {
		common.EnableInstanceMetadataServiceLookup() // for the domain of a region that the SDK does not know
	}
	var credentials common.ConfigurationProvider
	var err error
	switch {
	case c.workloadIdentity:
		credentials, err = auth.OkeWorkloadIdentityConfigurationProvider()
	case c.instancePrincipal && c.region != "":
		credentials, err = auth.InstancePrincipalConfigurationProviderForRegion(common.StringToRegion(c.region))
	case c.instancePrincipal:
		credentials, err = auth.InstancePrincipalConfigurationProvider()
	case c.region != "":
		credentials = inRegion{common.DefaultConfigProvider(), c.region}
	default:
		credentials = common.DefaultConfigProvider()
	}
	if err != nil {
		return nil, fmt.Errorf("getting OCI credentials: %w", err)
	}
	client, err := newClient(credentials, fence, nil)
	if c.workloadIdentity || c.instancePrincipal {
		return client, err
	}
	// The SDK would send these as part of the key's ID, and OCI would answer only that it is not authenticated.
	if id, _ := credentials.KeyID(); strings.ContainsAny(id, " \t#;\"'") {
		err = errors.New("the API key's tenancy, user or fingerprint has a comment, a quote or a space")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: set OCI_USE_WORKLOAD_IDENTITY or OCI_USE_INSTANCE_PRINCIPAL to true, "+
			"or give an API key in the profile [DEFAULT] of ~/.oci/config or OCI_CONFIG_FILE, "+
			"as UTF-8 with LF or CRLF and without a byte-order mark, quotes or indents", err)
	}
	return client, nil
}

// newClient sends through the SDK's own HTTP client unless it is given another.
func newClient(credentials common.ConfigurationProvider, fence func() error, via common.HTTPRequestDispatcher) (*client, error) {
	var c client
	var errs [5]error
	c.oke, errs[0] = containerengine.NewContainerEngineClientWithConfigurationProvider(credentials)
	c.pools, errs[1] = core.NewComputeManagementClientWithConfigurationProvider(credentials)
	c.compute, errs[2] = core.NewComputeClientWithConfigurationProvider(credentials)
	c.network, errs[3] = core.NewVirtualNetworkClientWithConfigurationProvider(credentials)
	c.work, errs[4] = workrequests.NewWorkRequestClientWithConfigurationProvider(credentials)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	for base, variable := range map[*common.BaseClient]string{
		&c.oke.BaseClient: okeHostVariable, &c.pools.BaseClient: coreHostVariable, &c.compute.BaseClient: coreHostVariable,
		&c.network.BaseClient: coreHostVariable, &c.work.BaseClient: coreHostVariable,
	} {
		base.Host = cmp.Or(os.Getenv(variable), base.Host)
		base.HTTPClient = dispatcher{cmp.Or(via, base.HTTPClient), fence}
		// The SDK would resend OKE's writes, and its circuit breaker would let one bad pool stop the calls for all.
		base.Configuration.RetryPolicy = new(common.NoRetryPolicy())
		base.Configuration.CircuitBreaker = nil
	}
	return &c, nil
}

// dispatcher gives each request the context of its call, fences it, and limits its reply.
type dispatcher struct {
	next  common.HTTPRequestDispatcher
	fence func() error
}

type callContext struct{}

func (d dispatcher) Do(request *http.Request) (*http.Response, error) {
	ctx := request.Context().Value(callContext{}).(context.Context)
	return transport.Fenced(d.fence, transport.Limited(maxReplySize, transport.Func(d.next.Do))).RoundTrip(request.WithContext(ctx))
}

// apiError leaves out the request ID and the advice that fill the SDK's errors, and would make each repeat look new.
type apiError struct {
	status        int
	code, message string
}

func (e apiError) Error() string { return fmt.Sprintf("%d %s: %s", e.status, e.code, e.message) }

// statusOf is zero if OCI did not answer with an error.
func statusOf(err error) int {
	answer, _ := errors.AsType[apiError](err)
	return answer.status
}

// isDenied is true of a lack of permission, which OCI mostly reports as a missing resource.
func isDenied(err error) bool {
	return statusOf(err) == http.StatusNotFound || statusOf(err) == http.StatusForbidden
}

type operation[Request, Reply any] = func(context.Context, Request) (Reply, error)

// send makes one request. The SDK has a data race when its context ends, so it gets one that does not,
// and only the HTTP request gets the real one. Fetching a token heeds neither, hence the goroutine.
func send[Request, Reply any](ctx context.Context, op operation[Request, Reply], request Request) (none Reply, err error) {
	var reply Reply
	done := make(chan error, 1)
	go func() {
		done <- kit.Contain(ctx, func() (err error) {
			reply, err = op(context.WithValue(context.WithoutCancel(ctx), callContext{}, ctx), request)
			return err
		})
	}()
	select {
	case <-ctx.Done():
		return none, ctx.Err()
	case err = <-done:
	}
	if answer, ok := common.IsServiceError(err); ok {
		return none, apiError{answer.GetHTTPStatusCode(), answer.GetCode(), answer.GetMessage()}
	}
	return reply, err
}

func call[Request, Reply any](
	ctx context.Context, op operation[Request, Reply], request Request, resend func(status int) bool,
) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, callDeadline)
	defer cancel()
	for n := 1; ; n++ {
		reply, err := send(ctx, op, request)
		if n == attempts || !resend(statusOf(err)) || !kit.Pause(ctx, time.Second<<(n-1)) {
			return reply, err
		}
	}
}

func read[Request, Reply any](ctx context.Context, op operation[Request, Reply], request Request) (Reply, error) {
	return call(ctx, op, request, func(status int) bool {
		return status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
	})
}

// write resends only what was throttled, since any other request may have taken effect.
func write[Request, Reply any](ctx context.Context, op operation[Request, Reply], request Request) (Reply, error) {
	return call(ctx, op, request, func(status int) bool { return status == http.StatusTooManyRequests })
}

// allPages calls fetch with each page's token, starting with none.
func allPages[Item any](fetch func(page *string) (items []Item, next *string, err error)) (all []Item, err error) {
	var page *string
	for range maxPages {
		items, next, err := fetch(page)
		all = append(all, items...)
		if err != nil || orZero(next) == "" {
			return all, err
		}
		page = next
	}
	return nil, fmt.Errorf("the list has more than %d pages", maxPages)
}

func orZero[T any](pointer *T) T { return *cmp.Or(pointer, new(T)) }
