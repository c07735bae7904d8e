package oci

import (
	"context"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// service is the API for one kind of pool.
type service interface {
	// list leaves out the pools that are deleted, or being deleted.
	list(ctx context.Context, d discovery) ([]summary, error)
	describe(ctx context.Context, id string) (*description, error)
	launchSettings(ctx context.Context, d *description) (launchSettings, error)
	// setSize holds only while the pool is as described.
	setSize(ctx context.Context, d *description, size int) error
	deleteInstance(ctx context.Context, pool, instance string, lowerSize bool) (workRequest *string, err error)
	workRequest(ctx context.Context, id string) (workRequest, error)
	// launches returns the work requests that may add instances, and the time on OCI's clock.
	launches(ctx context.Context, d *description) ([]workRequest, time.Time, error)
	workErrors(ctx context.Context, d *description, request string) ([]workError, error)
}

// description is one read of a pool. It is immutable.
type description struct {
	id, name, compartment string
	etag                  *string
	size                  int
	machines              []kit.Machine
	// frozen says why the pool must be left alone.
	frozen error
	// settings are complete for a node pool. An instance pool has the rest in its instance configuration.
	settings launchSettings

	// A node pool lists nodes that have no instance. launching counts those that may get one, and failed has the others.
	launching int
	failed    map[failedNode]*cloudprovider.Failure

	// These are for an instance pool. running is its own count, which does not depend on the compartments that we list.
	configuration string
	scaling       bool
	running       int
	listedRunning int
	members       map[string]core.InstanceSummary
	addressErr    error
}

// failedNode tells a failure from an earlier one of a node with the same name.
type failedNode struct{ name, request string }
