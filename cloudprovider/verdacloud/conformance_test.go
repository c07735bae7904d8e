package verdacloud

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/conformance"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/fakeverda"
)

func TestConformance(t *testing.T) {
	for style, script := range map[string]string{"assignment": fakeverda.AssignmentScript, "template": fakeverda.TemplateScript} {
		t.Run(style, func(t *testing.T) {
			newCloud := func(t *testing.T, groups []conformance.Group) conformance.Cloud {
				w := newWorld(t)
				w.config["startupScript"] = encode(script)
				w.specs = nil
				for _, g := range groups {
					w.specs = append(w.specs, fmt.Sprintf("%d:%d:%s:%s", g.Min, g.Max, fakeverda.H100, g.Name))
				}
				w.start()
				for i, g := range groups {
					if w.g = w.p.NodeGroups()[i]; g.Nodes > 0 {
						w.grow(g.Nodes)
					}
				}
				return conformanceCloud{w}
			}
			conformance.Run(t, conformance.Harness{NewCloud: newCloud, SameGoroutine: true})
		})
	}
}

type conformanceCloud struct{ w *world }

func (c conformanceCloud) NewProvider(context.Context) (cloudprovider.CloudProvider, error) {
	return c.w.newProvider()
}

func (c conformanceCloud) Settle(group string) []*corev1.Node {
	synctest.Wait()
	c.w.Settle()
	return slices.DeleteFunc(c.w.AllNodes(), func(node *corev1.Node) bool { return node.Labels[groupLabel] != group })
}

func (c conformanceCloud) LoseNextReply() {
	c.w.Inject(fakeverda.Fault{Endpoints: []string{postInstances, putInstances}, Times: 1, TakesEffect: true})
}

func (c conformanceCloud) InterceptNextWrite(handle func(apply func())) {
	c.w.intercept.Store(&handle)
}

func (c conformanceCloud) ClearProviderID(name string) { c.w.Unidentify(name) }

func (c conformanceCloud) AddLookalike(group string) (untouched func() bool) {
	c.w.AddInstance(fakeverda.Instance{Hostname: group + "-vm-fin-03-0badcafe", Tags: []fakeverda.Tag{{Key: groupTag, Value: group}}})
	i := len(c.w.Instances()) - 1
	return func() bool { return c.w.Instances()[i].Status == "running" && len(c.w.Instances()[i].Tags) == 1 }
}

func (c conformanceCloud) SellOut(string) {
	c.w.Set(func(s *fakeverda.Switches) { s.SoldOut = offers(false, "FIN-03", "FIN-01") })
}

func (c conformanceCloud) Hang() { c.w.Set(func(s *fakeverda.Switches) { s.Hang = true }) }
