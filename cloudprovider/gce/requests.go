package gce

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// requestPrefix marks our resize requests, so that a new process finds them. No other is ever changed.
const requestPrefix = "cluster-autoscaler-"

type resizeRequest = compute.InstanceGroupManagerResizeRequest

// requests are a MIG's resize requests, oldest first. The active ones are anybody's, and the others are ours.
type requests struct{ active, failed, ended []*resizeRequest }

func isOurs(r *resizeRequest) bool { return strings.HasPrefix(r.Name, requestPrefix) }

func sizeOf(r *resizeRequest) int { return max(int(r.ResizeBy), len(r.Instances)) }

func createdAt(r *resizeRequest) time.Time {
	at, _ := time.Parse(time.RFC3339, r.CreationTimestamp) // without one it counts as the oldest
	return at
}

func (g *group) listRequests(ctx context.Context) (sorted requests, err error) {
	c := g.provider.client
	all, err := listAll(ctx, c, requestResource, "list",
		c.InstanceGroupManagerResizeRequests.List(g.ref.project, g.ref.zone, g.ref.name).Pages,
		func(page *compute.InstanceGroupManagerResizeRequestsListResponse) []*resizeRequest { return page.Items })
	slices.SortStableFunc(all, func(a, b *resizeRequest) int { return createdAt(a).Compare(createdAt(b)) })
	for _, r := range all {
		switch {
		case r.State != "SUCCEEDED" && r.State != "CANCELLED" && r.State != "FAILED":
			sorted.active = append(sorted.active, r)
		case isOurs(r) && r.State == "FAILED":
			sorted.failed = append(sorted.failed, r)
		case isOurs(r):
			sorted.ended = append(sorted.ended, r)
		}
	}
	return sorted, err
}

// target adds what the MIG's own size lacks. A request that is still being created may not be in it yet. A failed one
// has left it, and stays as one failed placeholder until the core has seen and withdrawn that.
func (r requests) target(state kit.State) int {
	if slices.ContainsFunc(r.active, func(r *resizeRequest) bool { return r.State == "CREATING" }) {
		wanted := 0
		for _, m := range state.Machines {
			if m.State == cloudprovider.InstanceRunning {
				wanted++
			}
		}
		for _, request := range r.active {
			wanted += sizeOf(request)
		}
		state.Target = max(state.Target, wanted)
	}
	return state.Target + len(r.failed)
}

func (r requests) failure() *cloudprovider.Failure {
	var causes []cause
	for _, request := range r.failed {
		causes = append(causes, cause{message: "resize request " + request.Name + " has failed"})
		for _, e := range orZero(orZero(request.Status).Error).Errors {
			causes = append(causes, cause{e.Code, e.Message})
		}
	}
	return failureOf(causes)
}

func (g *group) requestInsertion(n int) step {
	body := &resizeRequest{Name: requestPrefix + rand.String(10), ResizeBy: int64(n)}
	if duration := g.settings().runDuration; duration > 0 {
		body.RequestedRunDuration = &compute.Duration{Seconds: int64(duration.Seconds())}
	}
	return step{requestResource, "insert", func(ctx context.Context, id string) (*compute.Operation, error) {
		api := g.provider.client.InstanceGroupManagerResizeRequests
		return api.Insert(g.ref.project, g.ref.zone, g.ref.name, body).RequestId(id).Context(ctx).Do()
	}}
}

func (g *group) requestDeletion(name string) step {
	return step{requestResource, "delete", func(ctx context.Context, id string) (*compute.Operation, error) {
		api := g.provider.client.InstanceGroupManagerResizeRequests
		operation, err := api.Delete(g.ref.project, g.ref.zone, g.ref.name, name).RequestId(id).Context(ctx).Do()
		if hasStatus(err, http.StatusNotFound) {
			return &compute.Operation{Status: "DONE"}, nil
		}
		return operation, err
	}}
}

func (g *group) requestCancellation(name string) step {
	return step{requestResource, "cancel", func(ctx context.Context, id string) (*compute.Operation, error) {
		api := g.provider.client.InstanceGroupManagerResizeRequests
		return api.Cancel(g.ref.project, g.ref.zone, g.ref.name, name).RequestId(id).Context(ctx).Do()
	}}
}

// withdrawRequests takes back whole requests for up to n nodes. The API refuses to cancel one that has begun to deliver.
func (g *group) withdrawRequests(ctx context.Context, r requests, n int) (kit.Operation, error) {
	var steps []step
	left := n
	for _, request := range r.failed[:min(n, len(r.failed))] {
		steps = append(steps, g.requestDeletion(request.Name))
		left--
	}
	for _, request := range r.active {
		if !isOurs(request) || request.State != "ACCEPTED" {
			continue
		} else if sizeOf(request) > left { // a later one must not lose its place in the queue for it
			break
		}
		steps = append(steps, g.requestCancellation(request.Name))
		left -= sizeOf(request)
	}
	if len(steps) == 0 {
		return nil, kit.Refused(fmt.Errorf("%d nodes cannot be withdrawn: a resize request is cancelled only as a whole, "+
			"while it is queued, and if this autoscaler made it", n))
	}
	return g.send(ctx, steps...)
}

// deleteEndedRequests keeps their list short. The VMs that they delivered stay.
func (g *group) deleteEndedRequests(ended []*resizeRequest) {
	if len(ended) == 0 || !g.tidying.CompareAndSwap(false, true) {
		return
	}
	g.provider.Go(func(ctx context.Context) {
		defer g.tidying.Store(false)
		for _, request := range ended {
			_, err := g.send(ctx, g.requestDeletion(request.Name))
			g.provider.Warn(ctx, "A resize request that has ended cannot be deleted", g.ref.id(), err)
		}
	})
}
