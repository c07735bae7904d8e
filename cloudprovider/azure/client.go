package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"golang.org/x/time/rate"
	"k8s.io/utils/ptr"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/internal/transport"
	"k8s.io/autoscaler/cluster-autoscaler/internal/version"
)

const (
	// callTime bounds one request, and listTime all the pages of a list.
	callTime = 30 * time.Second
	listTime = time.Minute
	// longestWait is the longest Retry-After that a call waits out. After a longer one, calls fail at once until it is over.
	longestWait  = 10 * time.Second
	maxReplySize = 64 << 20
)

// network is the way out, and the two addresses that no setting changes.
type network struct {
	transport                  http.RoundTripper
	subscriptionURL, pricesURL string
}

type client struct {
	resourceGroup string
	sets          *armcompute.VirtualMachineScaleSetsClient
	uniformVMs    *armcompute.VirtualMachineScaleSetVMsClient
	flexibleVMs   *armcompute.VirtualMachinesClient
	skus          *armcompute.ResourceSKUsClient
	// plain is for every host but Resource Manager's.
	plain *http.Client
}

func newClient(ctx context.Context, s settings, fence func() error, net network) (*client, error) {
	endpoints, err := s.endpoints()
	if err != nil {
		return nil, err
	}
	manager, err := url.Parse(endpoints.Services[cloud.ResourceManager].Endpoint)
	if err != nil || manager.Scheme != "https" || manager.Host == "" {
		return nil, errors.New("resourceManagerEndpoint must be an https URL")
	}
	next := transport.Fenced(fence, transport.Limited(maxReplySize, net.transport))
	c := &client{resourceGroup: s.resourceGroup, plain: &http.Client{Transport: next, Timeout: callTime}}
	credential, err := s.identity.credential(azcore.ClientOptions{Cloud: endpoints, Transport: c.plain})
	if err != nil {
		return nil, err
	}
	if s.subscription == "" {
		id, err := c.get(ctx, net.subscriptionURL, http.Header{"Metadata": {"true"}})
		if err != nil {
			return nil, fmt.Errorf("set subscriptionId or ARM_SUBSCRIPTION_ID, since instance metadata does not give it: %w", err)
		}
		s.subscription = strings.TrimSpace(string(id))
	}
	g := &gate{next: next, host: manager.Hostname(), reads: allowance{limiter: s.readLimit}, writes: allowance{limiter: s.writeLimit}}
	g.userAgent = fmt.Sprintf("cluster-autoscaler%s/v%s ", s.userAgentSuffix, strings.TrimPrefix(version.String(), "v"))
	factory, err := armcompute.NewClientFactory(s.subscription, credential, &arm.ClientOptions{
		ClientOptions:         policy.ClientOptions{Cloud: endpoints, Transport: &http.Client{Transport: g}, Retry: retries()},
		DisableRPRegistration: true,
	})
	if err != nil {
		return nil, err
	}
	c.sets = factory.NewVirtualMachineScaleSetsClient()
	c.uniformVMs = factory.NewVirtualMachineScaleSetVMsClient()
	c.flexibleVMs = factory.NewVirtualMachinesClient()
	c.skus = factory.NewResourceSKUsClient()
	return c, nil
}

func retries() policy.RetryOptions {
	return policy.RetryOptions{MaxRetries: 2, TryTimeout: callTime, MaxRetryDelay: longestWait}
}

// sendOnce keeps the SDK from repeating a write that may have taken effect.
func sendOnce(ctx context.Context) context.Context {
	options := retries()
	options.ShouldRetry = func(reply *http.Response, err error) bool {
		return err == nil && reply.StatusCode == http.StatusTooManyRequests
	}
	return policy.WithRetryOptions(ctx, options)
}

// get sends no credentials.
func (c *client) get(ctx context.Context, address string, header http.Header) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	reply, err := c.plain.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered with status %d", request.URL.Host, reply.StatusCode)
	}
	return io.ReadAll(reply.Body)
}

// collect returns the entries of all pages, or none.
func collect[P, T any](ctx context.Context, pager *runtime.Pager[P], entries func(P) []*T) (all []T, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTime)
	defer cancel()
	for pager.More() {
		page, err := pager.NextPage(ctx)
		if err != nil {
			return nil, explain(err)
		}
		for _, entry := range entries(page) {
			all = append(all, orZero(entry))
		}
	}
	return all, nil
}

// orZero is for the fields of a reply, any of which may be missing.
func orZero[T any](pointer *T) T { return ptr.Deref(pointer, *new(T)) }

// gate is passed by every request that carries the token. Azure counts reads and writes apart.
type gate struct {
	next            http.RoundTripper
	host, userAgent string
	reads, writes   allowance
}

type allowance struct {
	limiter     *rate.Limiter
	closedUntil atomic.Pointer[time.Time]
}

func (g *gate) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" || !strings.EqualFold(request.URL.Hostname(), g.host) {
		return transport.Refuse(request, unsentError{errors.New("a link in a reply leads away from Resource Manager")})
	}
	a := &g.writes
	if request.Method == http.MethodGet {
		a = &g.reads
	}
	if err := a.await(request.Context()); err != nil {
		return transport.Refuse(request, unsentError{err})
	}
	request = request.Clone(request.Context())
	request.Header.Set("User-Agent", g.userAgent+request.UserAgent())
	reply, err := g.next.RoundTrip(request)
	if err == nil && reply.StatusCode == http.StatusTooManyRequests {
		a.closedUntil.Store(new(time.Now().Add(cmp.Or(retryAfter(reply), longestWait))))
	}
	return reply, err
}

func (a *allowance) await(ctx context.Context) error {
	wait := time.Until(orZero(a.closedUntil.Load()))
	if wait > longestWait {
		return errThrottled
	}
	kit.Pause(ctx, wait) // the limiter notices an ended context
	return a.limiter.Wait(ctx)
}

// retryAfter is zero if the reply names no number of seconds.
func retryAfter(reply *http.Response) time.Duration {
	seconds, _ := strconv.Atoi(reply.Header.Get("Retry-After"))
	return time.Duration(min(max(seconds, 0), 3600)) * time.Second
}
