package gce

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/internal/transport"
)

const (
	// callDeadline includes a call's pages and its retries.
	callDeadline = 30 * time.Second
	tries        = 4
	// operationWait is how long a write waits for its operation. A slower one is polled after each loop.
	operationWait = 5 * time.Second
	// batchSize is the most instances that one write may name.
	batchSize = 1000

	// These are values of the label resource.
	migResource     = "instance_group_managers"
	requestResource = "instance_group_manager_resize_requests"
)

type client struct {
	*compute.Service
	calls        *prometheus.CounterVec
	regions      kit.Cache[string, []zoneRef]
	templates    kit.Cache[string, *compute.InstanceProperties]
	machineTypes kit.Cache[string, *compute.MachineType]
}

func newClient(ctx context.Context, endpoint, userAgent string, network http.RoundTripper) (*client, error) {
	options := []option.ClientOption{option.WithHTTPClient(&http.Client{Transport: transport.Limited(256<<20, network)})}
	if endpoint != "" {
		options = append(options, option.WithEndpoint(endpoint))
	}
	service, err := compute.NewService(ctx, options...)
	if err != nil {
		return nil, err
	}
	service.UserAgent = userAgent
	return &client{
		Service: service,
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "cluster_autoscaler_gce_request_count", Help: "Calls to Compute Engine. Pages and retries are not counted apart.",
		}, []string{"resource", "verb"}),
		regions:      kit.Cache[string, []zoneRef]{Lifetime: time.Hour},
		templates:    kit.Cache[string, *compute.InstanceProperties]{Lifetime: 30 * time.Minute, Retry: time.Minute},
		machineTypes: kit.Cache[string, *compute.MachineType]{Lifetime: time.Hour, Retry: time.Minute},
	}, nil
}

func hasStatus(err error, status int) bool {
	reply, answered := errors.AsType[*googleapi.Error](err)
	return answered && reply.Code == status
}

func isBusy(err error) bool {
	reply, answered := errors.AsType[*googleapi.Error](err)
	return answered && (reply.Code == http.StatusTooManyRequests || slices.ContainsFunc(reply.Errors, func(e googleapi.ErrorItem) bool {
		return e.Reason == "rateLimitExceeded" || e.Reason == "userRateLimitExceeded" || e.Reason == "resourceNotReady"
	}))
}

// isDenied is true of an answer that asking again would not change.
func isDenied(err error) bool {
	return !isBusy(err) && (hasStatus(err, http.StatusForbidden) || hasStatus(err, http.StatusNotFound))
}

// isRefusal is true of a request that surely changed nothing.
func isRefusal(err error) bool {
	if reply, answered := errors.AsType[*googleapi.Error](err); answered {
		return reply.Code < http.StatusInternalServerError && reply.Code != http.StatusRequestTimeout
	}
	return errors.Is(err, errNotSent) || utilnet.IsConnectionRefused(err)
}

// call counts a call, gives it a deadline, and repeats it while the API is busy or failing. The SDK itself repeats nothing.
func call[T any](ctx context.Context, c *client, resource, verb string, send func(context.Context) (T, error)) (T, error) {
	c.calls.WithLabelValues(resource, verb).Inc()
	ctx, cancel := context.WithTimeout(ctx, callDeadline)
	defer cancel()
	for try := 1; ; try++ {
		reply, err := send(ctx)
		final := err == nil || try == tries || isRefusal(err) && !isBusy(err)
		if final || !kit.Pause(ctx, wait.Jitter(250*time.Millisecond<<try, 0.5)) {
			return reply, err
		}
	}
}

// request sends a write. The API applies only one of those that carry the same ID.
type request func(ctx context.Context, id string) (*compute.Operation, error)

// write returns an error as the kit classifies them, and an Operation if the API is still at work.
func (c *client) write(ctx context.Context, zone zoneRef, resource, verb string, send request) (kit.Operation, error) {
	id := string(uuid.NewUUID())
	var unanswered error
	operation, err := call(ctx, c, resource, verb, func(ctx context.Context) (*compute.Operation, error) {
		operation, err := send(ctx, id)
		if err != nil && !isRefusal(err) {
			unanswered = err
		}
		return operation, err
	})
	switch {
	case err != nil && unanswered != nil: // the refusal of a repeat says nothing of the first
		return nil, unanswered
	case err != nil:
		return nil, refusalOf(err)
	case operation.Status == "DONE":
		return nil, outcomeOf(operation)
	}
	name := operation.Name
	ctx, cancel := context.WithTimeout(ctx, operationWait)
	defer cancel()
	c.calls.WithLabelValues("zone_operations", "wait").Inc()
	if operation, err := c.ZoneOperations.Wait(zone.project, zone.zone, name).Context(ctx).Do(); err == nil && operation.Status == "DONE" {
		return nil, outcomeOf(operation)
	}
	return func(ctx context.Context) (bool, error) {
		operation, err := call(ctx, c, "zone_operations", "get", func(ctx context.Context) (*compute.Operation, error) {
			return c.ZoneOperations.Get(zone.project, zone.zone, name).Context(ctx).Do()
		})
		if err != nil || operation.Status != "DONE" {
			return false, err
		}
		return true, outcomeOf(operation)
	}, nil
}

// pages is the Pages method of one of the SDK's calls.
type pages[Page any] func(context.Context, func(Page) error) error

// listAll returns every page's items, or none.
func listAll[Page, T any](ctx context.Context, c *client, resource, verb string, read pages[Page], items func(Page) []T) ([]T, error) {
	return call(ctx, c, resource, verb, func(ctx context.Context) (all []T, err error) {
		err = read(ctx, func(page Page) error {
			all = append(all, items(page)...)
			return nil
		})
		if err != nil {
			return nil, err
		}
		return all, nil
	})
}

func (c *client) listMIGs(ctx context.Context, zone zoneRef) ([]*compute.InstanceGroupManager, error) {
	return listAll(ctx, c, migResource, "list", c.InstanceGroupManagers.List(zone.project, zone.zone).Pages,
		func(page *compute.InstanceGroupManagerList) []*compute.InstanceGroupManager { return page.Items })
}

func (c *client) getMIG(ctx context.Context, ref migRef) (*compute.InstanceGroupManager, error) {
	return call(ctx, c, migResource, "get", func(ctx context.Context) (*compute.InstanceGroupManager, error) {
		return c.InstanceGroupManagers.Get(ref.project, ref.zone, ref.name).Context(ctx).Do()
	})
}

func (c *client) listInstances(ctx context.Context, ref migRef) ([]*compute.ManagedInstance, error) {
	return listAll(ctx, c, migResource, "list_managed_instances",
		c.InstanceGroupManagers.ListManagedInstances(ref.project, ref.zone, ref.name).Pages,
		func(page *compute.InstanceGroupManagersListManagedInstancesResponse) []*compute.ManagedInstance {
			return page.ManagedInstances
		})
}

func (c *client) zonesOf(ctx context.Context, project, region string) ([]zoneRef, error) {
	return c.regions.Get(ctx, region, func() (zones []zoneRef, err error) {
		reply, err := call(ctx, c, "regions", "get", func(ctx context.Context) (*compute.Region, error) {
			return c.Regions.Get(project, region).Context(ctx).Do()
		})
		if err != nil {
			return nil, fmt.Errorf("reading region %s: %w", region, err)
		}
		for _, url := range reply.Zones {
			zones = append(zones, zoneRef{project, path.Base(url)})
		}
		return zones, nil
	})
}

var templateURL = regexp.MustCompile(`projects/([^/]+)/(?:global|regions/([^/]+))/instanceTemplates/([^/]+)$`)

// instanceTemplate reads from the project and region in the URL. Its metadata may hold secrets.
func (c *client) instanceTemplate(ctx context.Context, url string) (*compute.InstanceProperties, error) {
	return c.templates.Get(ctx, url, func() (*compute.InstanceProperties, error) {
		parts := templateURL.FindStringSubmatch(url)
		if parts == nil {
			return nil, fmt.Errorf("%q is not the URL of an instance template", url)
		}
		project, region, name := parts[1], parts[2], parts[3]
		resource := "instance_templates"
		if region != "" {
			resource = "region_instance_templates"
		}
		template, err := call(ctx, c, resource, "get", func(ctx context.Context) (*compute.InstanceTemplate, error) {
			if region != "" {
				return c.RegionInstanceTemplates.Get(project, region, name).Context(ctx).Do()
			}
			return c.InstanceTemplates.Get(project, name).Context(ctx).Do()
		})
		if err != nil {
			return nil, fmt.Errorf("reading instance template %s: %w", name, err)
		}
		return new(orZero(template.Properties)), nil
	})
}

func (c *client) machineType(ctx context.Context, zone zoneRef, name string) (*compute.MachineType, error) {
	return c.machineTypes.Get(ctx, zone.String()+"/"+name, func() (*compute.MachineType, error) {
		return call(ctx, c, "machine_types", "get", func(ctx context.Context) (*compute.MachineType, error) {
			return c.MachineTypes.Get(zone.project, zone.zone, name).Context(ctx).Do()
		})
	})
}

func orZero[T any](pointer *T) T { return ptr.Deref(pointer, *new(T)) }
