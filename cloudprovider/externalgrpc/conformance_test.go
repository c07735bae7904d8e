package externalgrpc

import (
	"context"
	"testing"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/conformance"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Harness{NewCloud: func(t *testing.T, groups []conformance.Group) conformance.Cloud {
		w := newWorld(t)
		for _, g := range groups {
			w.addPool(g.Name, g.Min, g.Max, g.Nodes)
		}
		return w
	}})
}

func (w *world) NewProvider(context.Context) (cloudprovider.CloudProvider, error) {
	w.start()
	return w.provider, nil
}

func (w *world) LoseNextReply() {
	for _, method := range []string{"NodeGroupIncreaseSize", "NodeGroupDeleteNodes"} {
		w.on(method, func(ctx context.Context, serve func() (any, error)) (any, error) {
			w.on(method, nil)
			return loseReply(ctx, serve)
		})
	}
}

func (w *world) SellOut(group string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pools[group].soldOut = true
}

func (w *world) Hang() { w.on("", hang) }
