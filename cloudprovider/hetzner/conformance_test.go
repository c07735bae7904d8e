package hetzner

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud/schema"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/conformance"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/hetzner/fakehcloud"
)

func TestConformance(t *testing.T) {
	for name, subnet := range map[string]string{"StartedAtOnce": "", "AttachedToASubnet": "10.0.2.0/24"} {
		t.Run(name, func(t *testing.T) {
			newCloud := func(t *testing.T, groups []conformance.Group) conformance.Cloud {
				return newConformanceCloud(t, groups, subnet)
			}
			conformance.Run(t, conformance.Harness{NewCloud: newCloud, SameGoroutine: true})
		})
	}
}

type conformanceCloud struct{ w *world }

func newConformanceCloud(t *testing.T, groups []conformance.Group, subnet string) conformance.Cloud {
	w := newWorld(t)
	t.Cleanup(func() { time.Sleep(callTimeout) }) // the timer of a call that has panicked runs on until then
	w.options.NodeGroupSpecs = nil
	var entries []string
	for _, g := range groups {
		w.options.NodeGroupSpecs = append(w.options.NodeGroupSpecs, fmt.Sprintf("%d:%d:cpx31:fsn1:%s", g.Min, g.Max, g.Name))
		entries = append(entries, fmt.Sprintf("%q: {}", g.Name))
		w.Edit(func(s *fakehcloud.State) {
			for i := range g.Nodes {
				server := s.AddServer(fmt.Sprintf("%s-%016x", g.Name, i), map[string]string{groupLabel: g.Name, clusterLabel: ourUID})
				server.PrivateNet = []schema.ServerPrivateNet{{Network: fakehcloud.NetworkID}}
			}
		})
	}
	w.env["HCLOUD_NETWORK"] = "cluster"
	config := fmt.Sprintf(`{"defaultSubnetIPRange": %q, "nodeConfigs": {%s}}`, subnet, strings.Join(entries, ","))
	w.env["HCLOUD_CLUSTER_CONFIG"] = encode(config)
	// Only an order that waits behind a slow one can be withdrawn, and these cases are skipped without such an order.
	if strings.HasSuffix(t.Name(), "Withdrawal") {
		w.intercept(1, call(http.MethodPost, "/servers"), delay(2*orderWait))
	}
	return conformanceCloud{w}
}

func (c conformanceCloud) NewProvider(context.Context) (cloudprovider.CloudProvider, error) {
	return c.w.newProvider()
}

func (c conformanceCloud) Settle(group string) []*corev1.Node {
	synctest.Wait()
	c.w.Finish()
	c.w.register()
	return slices.DeleteFunc(c.w.AllNodes(), func(node *corev1.Node) bool { return node.Labels[groupLabel] != group })
}

func addsOrRemoves(request *http.Request) bool {
	return request.Method == http.MethodDelete || call(http.MethodPost, "/servers")(request)
}

func (c conformanceCloud) LoseNextReply() { c.w.intercept(1, addsOrRemoves, loseReply) }

func (c conformanceCloud) InterceptNextWrite(handle func(apply func())) {
	c.w.intercept(1, addsOrRemoves, func(_ *http.Request, serve func() *http.Response) (*http.Response, error) {
		handle(func() { serve() })
		return nil, errLost
	})
}

func (c conformanceCloud) ClearProviderID(name string) { c.w.Unidentify(name) }

func (c conformanceCloud) AddLookalike(group string) (untouched func() bool) {
	c.w.Edit(func(s *fakehcloud.State) {
		s.AddServer(group+"-1badc0de1badc0de", map[string]string{groupLabel: group, outsider: "true"})
	})
	return func() bool { return c.w.Count("DELETE")+c.w.Count("PUT")+c.w.Count("POST") == 0 }
}

func (c conformanceCloud) SellOut(string) {
	c.w.Edit(func(s *fakehcloud.State) { s.SoldOut = []string{"cpx31"} })
}

func (c conformanceCloud) Hang() { c.w.intercept(always, anyCall, hang) }
