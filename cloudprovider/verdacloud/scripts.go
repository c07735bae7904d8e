package verdacloud

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/api"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/script"
)

// defaultScriptQuota is how many scripts a project may hold unless Verda has raised it.
const defaultScriptQuota = 100

// storeScript returns the new script's id. It is not known when Verda reads a script, so while ours fill the quota,
// it waits for their VMs to start. It repeats a call with an unknown outcome, since a second script costs nothing.
func (p *provider) storeScript(ctx context.Context, name string, node script.Node) (string, error) {
	text, err := p.settings.Script.Render(node)
	if err != nil {
		return "", err
	}
	for tries := 1; ; tries++ {
		id, err := p.client.CreateScript(ctx, name, text)
		if err == nil {
			return id, nil
		}
		scripts, _ := p.client.Scripts(ctx)
		if i := slices.IndexFunc(scripts, func(s api.Script) bool { return s.Name == name }); i >= 0 {
			return scripts[i].ID, nil
		}
		unknown := errors.Is(err, cloudprovider.ErrUnknownOutcome)
		if unknown {
			err = errors.New(err.Error()) // no VM can come of it
		} else if len(scripts) >= defaultScriptQuota {
			err = fmt.Errorf("%w: %w", api.ErrQuota, err) // Verda does not document its answer
		}
		if errors.Is(err, api.ErrQuota) && len(p.ordersOf(scripts)) > 0 {
			tries = 0
		}
		if tries == 3 || !unknown && !errors.Is(err, api.ErrQuota) || !kit.Pause(ctx, 15*time.Second) {
			return "", err
		}
	}
}

// ordersOf returns when each of this cluster's scripts was stored, by hostname. That comes just before the VM's order.
func (p *provider) ordersOf(scripts []api.Script) map[string]time.Time {
	orders := map[string]time.Time{}
	for _, s := range scripts {
		if hostname, marked := p.scriptHost(s.Name); marked {
			orders[hostname] = s.Created
		}
	}
	return orders
}
