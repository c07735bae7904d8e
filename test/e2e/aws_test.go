//go:build e2e

package e2e

import (
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/aws/fakeaws"
	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// awsAccount is a fake AWS whose instances join the cluster. Those with GPUs publish their devices late.
// It sets the environment, so its cases cannot run beside others.
type awsAccount struct{ *fakeaws.Server }

const awsGPUType = "p5.48xlarge"

func startAWS(t *testing.T, c *rig.Cluster) (*awsAccount, []string) {
	a := &awsAccount{fakeaws.New()}
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	fakeaws.Isolate(t, server.URL)
	followCloud(t, c, a.settle, func(node *corev1.Node) {
		if node.Labels[corev1.LabelInstanceTypeStable] == awsGPUType {
			publishLate(c, node)
		}
	})
	return a, rig.QuickScaleDown("--cloud-provider=aws", "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled")
}

func (a *awsAccount) addGroup(name, instanceType string, soldOut bool) {
	a.Edit(func(s *fakeaws.State) {
		g := s.AddGroup(name, instanceType, 0, 9, 0)
		g.Tag("k8s.io/cluster-autoscaler/enabled", "true")
		g.Tag("k8s.io/cluster-autoscaler/node-template/label/"+rig.PoolLabel, name)
		g.SoldOut = soldOut
	})
}

func (a *awsAccount) history(group string) (sizes []int) {
	a.Edit(func(s *fakeaws.State) { sizes = slices.Clone(s.Groups[group].History) })
	return sizes
}

func (a *awsAccount) settle() (nodes []*corev1.Node) {
	a.Edit(func(s *fakeaws.State) {
		for name, g := range s.Groups {
			s.Settle(g)
			instanceType, resources := "m5.large", "cpu=2 memory=8Gi"
			if strings.Contains(s.Templates[name][0], awsGPUType) {
				instanceType, resources = awsGPUType, "cpu=192 memory=2Ti"
			}
			for _, instance := range g.Instances {
				nodes = append(nodes, cloudNode(*instance.InstanceId, "aws:///"+fakeaws.Region+"a/"+*instance.InstanceId, resources,
					labels.Set{corev1.LabelInstanceTypeStable: instanceType, rig.PoolLabel: name}))
			}
		}
	})
	return nodes
}

func TestAWSScalesDevicesFromZeroAndBack(t *testing.T) {
	c := rig.Start(t)
	c.NeedDRA()
	account, flags := startAWS(t, c)
	account.addGroup("gpu", awsGPUType, false)
	hasNodes := func(n int) func() bool { return func() bool { return len(c.Nodes("gpu")) == n } }

	// A pod without a claim brings the first node, from which the group's devices are learned.
	c.Deploy(rig.App{Name: "warm", Replicas: 1, Pool: "gpu"})
	proposeOnly(t, c, flags, "Would grow group gpu from 0 to 1")
	account.Edit(func(s *fakeaws.State) {
		if i := slices.IndexFunc(s.Calls, func(call fakeaws.Call) bool { return !strings.HasPrefix(call.Action, "Describe") }); i >= 0 {
			t.Errorf("the dry run called %s", s.Calls[i].Action)
		}
	})
	first := c.Autoscale(flags...)
	c.WaitRunning("warm", 1)
	c.Eventually(30*time.Second, "the devices are stored", func() bool {
		return strings.Contains(c.StoredTemplates(rig.StatusConfigMap), rig.Driver)
	})
	c.Scale("warm", 0)
	c.Eventually(30*time.Second, "the first node is removed", hasNodes(0))

	c.Deploy(rig.App{Name: "train", Replicas: 2, Devices: 8})
	c.Eventually(30*time.Second, "two nodes register", hasNodes(2))
	first.Kill()
	c.Autoscale(flags...)
	if running := c.Running("train"); len(running) > 0 {
		t.Fatal("the driver was not late: pods ran before the restart")
	}
	c.WaitRunning("train", 2)
	c.Scale("train", 0)
	c.Eventually(30*time.Second, "the idle nodes are removed", hasNodes(0))
	// The two pods may have been seen together or one after the other.
	if got := account.history("gpu"); !slices.Equal(got, []int{0, 1, 0, 2, 1, 0}) && !slices.Equal(got, []int{0, 1, 0, 1, 2, 1, 0}) {
		t.Errorf("the desired capacity went through %v, want one node, none, two and none", got)
	}
}

func TestAWSMovesAnOrderThatIsOutOfCapacity(t *testing.T) {
	c := rig.Start(t)
	account, flags := startAWS(t, c)
	account.addGroup("scarce", "m5.large", true)
	account.addGroup("plenty", "m5.large", false)
	preferGroup(t, c, "scarce", "plenty")
	autoscaler := c.Autoscale(append(flags, "--expander=priority")...)

	// Each order notes the loops finished before it. The failure shows at once.
	orderedAfter := map[string]int{}
	account.Edit(func(s *fakeaws.State) {
		s.Intercept = func(call fakeaws.Call) fakeaws.Fault {
			group := call.Form.Get("AutoScalingGroupName")
			if _, seen := orderedAfter[group]; call.Action == "SetDesiredCapacity" && !seen {
				orderedAfter[group] = autoscaler.Loops()
			}
			if call.Action == "DescribeScalingActivities" {
				s.Settle(s.Groups[group])
			}
			return fakeaws.Fault{}
		}
	})
	c.Deploy(rig.App{Name: "web", Replicas: 1, CPU: "1500m"})
	c.WaitRunning("web", 1)

	var loops int
	account.Edit(func(*fakeaws.State) { loops = orderedAfter["plenty"] - orderedAfter["scarce"] })
	t.Logf("the order moved after %d loops", loops)
	if loops < 1 || loops > 2 {
		t.Errorf("the order moved after %d loops, want 1 or 2", loops)
	}
	scarce, plenty := account.history("scarce"), account.history("plenty")
	if !slices.Equal(scarce, []int{0, 1, 0}) || !slices.Equal(plenty, []int{0, 1}) {
		t.Errorf("the desired capacities went through %v and %v, want the order withdrawn from one group and placed once in the other",
			scarce, plenty)
	}
	c.Eventually(10*time.Second, "an event gives AWS's reason", func() bool {
		return strings.Contains(strings.Join(c.Events("ScaleUpFailed"), "\n"), "InsufficientInstanceCapacity")
	})
}

func TestAWSShrinksAGroupOnlyAsFarAsItsZonesStayEven(t *testing.T) {
	c := rig.Start(t)
	account, flags := startAWS(t, c)
	account.addGroup("zoned", "m5.large", false)
	var kept []string
	account.Edit(func(s *fakeaws.State) {
		g := s.Groups["zoned"]
		g.AvailabilityZones = []string{fakeaws.Region + "a", fakeaws.Region + "b"}
		g.SetDesired(4)
		s.Settle(g)
		kept = []string{*g.Instances[0].InstanceId, *g.Instances[2].InstanceId} // those of the first zone
	})
	c.Eventually(30*time.Second, "four nodes register", func() bool { return len(c.Nodes("zoned")) == 4 })
	for _, name := range kept {
		patch := []byte(`{"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}}}`)
		if _, err := c.Kube.CoreV1().Nodes().Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	autoscaler := c.Autoscale(flags...)
	c.Eventually(30*time.Second, "an idle node is removed", func() bool { return len(c.Nodes("zoned")) < 4 })
	loops := autoscaler.Loops()
	c.Eventually(30*time.Second, "ten more loops run", func() bool { return autoscaler.Loops() >= loops+10 })
	account.Edit(func(s *fakeaws.State) {
		if g := s.Groups["zoned"]; len(g.Ended) > 0 || len(g.Instances) != 3 {
			t.Errorf("AWS ended %v undrained and %d instances are left, want none and 3", g.Ended, len(g.Instances))
		}
	})
}
