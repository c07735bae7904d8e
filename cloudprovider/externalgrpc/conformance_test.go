package externalgrpc

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/conformance"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Harness{NewCloud: func(t *testing.T, groups []conformance.Group) conformance.Cloud {
		w := newWorld(t)
		w.configuration = "max_concurrent_calls: 4" // one case needs calls to pass a slow write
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

func (w *world) InterceptNextWrite(handle func(apply func())) {
	writes := []string{"NodeGroupIncreaseSize", "NodeGroupDecreaseTargetSize", "NodeGroupDeleteNodes"}
	for _, method := range writes {
		w.on(method, func(ctx context.Context, serve func() (any, error)) (any, error) {
			for _, method := range writes {
				w.on(method, nil)
			}
			handle(func() { _, _ = serve() })
			return hang(ctx, nil)
		})
	}
}

func (w *world) ClearProviderID(name string) {
	node, _, err := w.Store.GetByKey(name)
	w.Must(err)
	unidentified := node.(*corev1.Node).DeepCopy()
	unidentified.Spec.ProviderID = ""
	w.Must(w.Store.Update(unidentified))
}

func (w *world) SellOut(group string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pools[group].soldOut = true
}

func (w *world) Hang() { w.on("", hang) }
