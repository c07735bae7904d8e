package core

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
)

func (w *world) wantPrice(p *pool, want cacontext.Price) {
	w.t.Helper()
	if got := w.template(p).Price; got != want {
		w.t.Errorf("the price of %s is %+v, want %+v", p.name, got, want)
	}
}

func (w *world) launchWith(provider cloudprovider.CloudProvider) {
	w.must(w.launch(func(deps *Dependencies) { deps.Provider = provider }))
}

// quoting is a cloud whose node prices a test decides.
type quoting struct {
	cloud
	quote func(ctx context.Context, instanceType string) (float64, error)
}

func (q quoting) NodePrice(ctx context.Context, node *corev1.Node, _, _ time.Time) (float64, error) {
	return q.quote(ctx, node.Labels[corev1.LabelInstanceTypeStable])
}

type ranking struct{ cloud }

func (ranking) PricesOnlyRank() {}

func TestOverriddenPriceBeatsTheProviders(t *testing.T) {
	cpu := &pool{name: "cpu", max: 5, nodes: 1, size: cpuNode, price: 2}
	scenario(t, func(w *world) {
		w.run(time.Minute)
		w.wantPrice(cpu, cacontext.Price{Known: true, Hourly: 2})
		version := w.template(cpu).Version

		w.override("cpu", "hourlyPrice: 0")
		w.loop()
		w.wantPrice(cpu, cacontext.Price{Known: true, Overridden: true})
		w.wantAnswer("group cpu", "hourlyPrice: 0")
		if w.template(cpu).Version != version {
			w.t.Error("a price changed the template's version")
		}

		w.override("cpu", "hourlyPrice: $3.50")
		w.loop()
		w.wantEvent("TemplateOverrideInvalid", "keeps its last good override", "is not a price")
		w.wantPrice(cpu, cacontext.Price{Known: true, Overridden: true})

		w.override()
		w.loop()
		w.wantPrice(cpu, cacontext.Price{Known: true, Hourly: 2})
	}, cpu)
}

func TestPriceGoesStaleWhileTheProviderHangsAndNoLoopWaits(t *testing.T) {
	cpu, hangs := cpuPool(1), false
	scenario(t, func(w *world) {
		w.launchWith(quoting{cloud{w}, func(ctx context.Context, _ string) (float64, error) {
			if hangs {
				<-ctx.Done()
			}
			return 2, ctx.Err()
		}})
		w.run(time.Minute)
		hangs = true
		time.Sleep(30 * time.Minute)
		began := time.Now()
		w.loop()
		if waited := time.Since(began); waited > 0 {
			w.t.Errorf("the loop waited %v for a price", waited)
		}
		w.wantPrice(cpu, cacontext.Price{Known: true, Hourly: 2})
		w.run(40 * time.Minute)
		w.wantPrice(cpu, cacontext.Price{})
		hangs = false
		w.run(7 * time.Minute)
		w.wantPrice(cpu, cacontext.Price{Known: true, Hourly: 2})
	}, cpu)
}

func TestProvidersPriceOfAGroup(t *testing.T) {
	prices := map[string]float64{"small": 1, "large": 4, "blank": 0}
	for name, c := range map[string]struct {
		types []string
		want  cacontext.Price
	}{
		"the dearest type":       {[]string{"small", "large"}, cacontext.Price{Known: true, Hourly: 4}},
		"a type without a price": {[]string{"small", "new"}, cacontext.Price{}},
		"types by attribute":     {[]string{"small", cloudprovider.AnyInstanceType}, cacontext.Price{}},
		"an empty reply":         {[]string{"blank"}, cacontext.Price{}},
	} {
		t.Run(name, func(t *testing.T) {
			cpu := &pool{name: "cpu", max: 5, size: cpuNode, labels: corev1.LabelInstanceTypeStable + "=small"}
			scenario(t, func(w *world) {
				w.launchWith(quoting{cloud{w}, func(_ context.Context, instanceType string) (float64, error) {
					if price, listed := prices[instanceType]; listed {
						return price, nil
					}
					return 0, errors.New("not listed")
				}})
				w.run(time.Minute)
				w.wantPrice(cpu, cacontext.Price{Known: true, Hourly: 1})
				cpu.instanceTypes = c.types
				w.loop()
				w.wantPrice(cpu, cacontext.Price{})
				w.loop()
				w.wantPrice(cpu, c.want)
			}, cpu)
		})
	}
}

func TestPricesThatOnlyRankAreNoMoney(t *testing.T) {
	dear, cheap := &pool{name: "dear", max: 5, size: "cpu=15 memory=60Gi", price: 9}, &pool{name: "cheap", max: 5, size: cpuNode, price: 1}
	scenario(t, func(w *world) {
		w.options.ScaleUp.Expanders = []string{"price"}
		w.launchWith(ranking{cloud{w}})
		w.deploy("web", 1, "cpu=1")
		w.run(time.Minute)
		w.wantHistory(cheap, 0, 1)
		w.wantPrice(cheap, cacontext.Price{})
	}, dear, cheap)
}

func TestPriceExpanderOnAProviderWithoutPrices(t *testing.T) {
	for name, c := range map[string]struct{ pod, one, eight, cpu, want string }{
		"eight GPUs cost less together": {pod: "nvidia.com/gpu=1", one: "2", eight: "9", cpu: "1", want: "eight=1"},
		"or one by one":                 {pod: "nvidia.com/gpu=1", one: "1", eight: "9", cpu: "1", want: "one=8"},
		"prepaid comes first":           {pod: "nvidia.com/gpu=1", one: "0", eight: "1", cpu: "1", want: "one=8"},
		"CPU pods get no GPU node":      {pod: "cpu=1", one: "1", eight: "1", cpu: "5", want: "cpu=1"},
	} {
		t.Run(name, func(t *testing.T) {
			pools := []*pool{
				{name: "one", max: 9, size: cpuNode, declares: "nvidia.com/gpu=1"},
				{name: "eight", max: 9, size: gpuNode, declares: eightGPUs},
				cpuPool(0),
			}
			scenario(t, func(w *world) {
				w.options.ScaleUp.Expanders = []string{"price"}
				w.override("one", "hourlyPrice: "+c.one, "eight", "hourlyPrice: "+c.eight, "cpu", "hourlyPrice: "+c.cpu)
				w.launchWith(struct{ cloudprovider.CloudProvider }{cloud{w}})
				w.deploy("web", 8, c.pod)
				w.run(2 * stepTime)
				if got := grown(pools...); got != c.want {
					w.t.Errorf("%q grew, want %q", got, c.want)
				}
			}, pools...)
		})
	}
}
