package hetzner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// createTries is how often one server is asked for. The pause between tries starts at a second, and doubles.
const createTries = 5

// order is one IncreaseSize.
type order struct {
	*group
	image *hcloud.Image
	// The first server is asked for alone, so that a sold-out type costs one call. answered is closed after that.
	begun    atomic.Bool
	answered chan struct{}
	refusal  atomic.Pointer[cloudprovider.Failure]
}

func (g *group) Order(ctx context.Context, _ int) (kit.Create, error) {
	serverType, err := g.provider.serverType(g.serverType)
	if errors.Is(err, cloudprovider.ErrNoTemplate) {
		return nil, newFailure(hcloud.ErrorCodeInvalidServerType, err.Error())
	} else if err != nil {
		return nil, err
	}
	image, err := g.findImage(ctx, serverType.Architecture)
	if err != nil {
		return nil, err
	}
	return (&order{group: g, image: image, answered: make(chan struct{})}).create, nil
}

// findImage tries the configured value as an id, a name, and a label selector for snapshots.
func (g *group) findImage(ctx context.Context, arch hcloud.Architecture) (*hcloud.Image, error) {
	value, client := g.ImagesForArch.AMD64, &g.provider.client.Image
	if arch == hcloud.ArchitectureARM {
		value = g.ImagesForArch.ARM64
	}
	value = cmp.Or(strings.TrimSpace(value), g.provider.settings.image)
	image, _, err := client.GetForArchitecture(ctx, value, arch)
	if image != nil {
		return image, nil
	}
	var snapshots []*hcloud.Image
	if err == nil {
		snapshots, _, err = client.List(ctx, hcloud.ImageListOpts{
			ListOpts: hcloud.ListOpts{LabelSelector: value, PerPage: 1}, Sort: []string{"created:desc"},
			Architecture: []hcloud.Architecture{arch},
			Type:         []hcloud.ImageType{hcloud.ImageTypeSnapshot}, Status: []hcloud.ImageStatus{hcloud.ImageStatusAvailable},
		})
	}
	if err != nil {
		return nil, fmt.Errorf("looking up the image %q: %w", value, err)
	} else if len(snapshots) == 0 {
		return nil, newFailure("image_not_found", fmt.Sprintf("no %s image has the id, name or labels %q", arch, value))
	}
	return snapshots[0], nil
}

func (o *order) create(ctx context.Context, sending func(kit.Machine) error) (kit.Machine, kit.Operation, error) {
	if o.begun.CompareAndSwap(false, true) {
		defer close(o.answered)
	} else {
		select {
		case <-o.answered:
		case <-ctx.Done():
			return kit.Machine{}, nil, ctx.Err()
		}
	}
	if refusal := o.refusal.Load(); refusal != nil {
		return kit.Machine{}, nil, refusal
	}
	request := o.request
	request.Name = fmt.Sprintf("%s-%016x", o.name, rand.Int64())
	request.Image = o.image
	result, err := o.send(ctx, request, func() error { return sending(kit.Machine{Key: request.Name, NodeName: request.Name}) })
	if err != nil {
		return kit.Machine{}, nil, err
	}
	klog.FromContext(ctx).V(1).Info("Ordered a server", "group", o.name, "server", request.Name, "id", result.Server.ID)
	return machineOf(result.Server), o.follow(result), nil
}

// send repeats a request that may succeed later, or whose reply was lost. Names are unique, so only one try can take effect.
func (o *order) send(ctx context.Context, request hcloud.ServerCreateOpts, sending func() error) (hcloud.ServerCreateResult, error) {
	var none hcloud.ServerCreateResult
	// lost outranks any later refusal, since the server may yet appear.
	var lost error
	for try := 1; ; try++ {
		if err := sending(); err != nil {
			return none, cmp.Or(lost, err)
		}
		result, _, err := o.provider.client.Server.Create(ctx, request)
		switch refusal := refusalOf(err); {
		case err == nil:
			return result, nil
		case hcloud.IsError(err, hcloud.ErrorCodeUniquenessError):
			server, _, lookUpErr := o.provider.client.Server.GetByName(ctx, request.Name)
			if server == nil {
				return none, cmp.Or(lookUpErr, err)
			}
			return hcloud.ServerCreateResult{Server: server}, nil
		case refusal == nil:
			lost = err
		case !isTransient(err) || try == createTries:
			refusal.Message = fmt.Sprintf("%s in %s: %s%s", o.serverType, o.location, refusal.Message, o.availabilityHint())
			o.refusal.Store(refusal)
			return none, cmp.Or[error](lost, refusal)
		}
		if try == createTries {
			return none, lost
		}
		kit.Pause(ctx, time.Second<<(try-1)) // the next call of sending notices an ended context
	}
}
