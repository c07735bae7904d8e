package azure

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/azure/fakeazure"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/internal/providertest"
)

func (w *world) wantGroups(groups ...string) {
	w.Helper()
	var got []string
	for _, g := range w.provider.NodeGroups() {
		got = append(got, fmt.Sprintf("%s %d:%d", g.ID(), g.MinSize(), g.MaxSize()))
	}
	want(w, "the groups", got, groups)
}

func TestSelection(t *testing.T) {
	run(t, func(w *world) {
		for name, tags := range map[string]string{
			"both": "Scaled=yes team=ml MIN=2 max=4", "defaults": "scaled=yes team=ml", "one-tag": "scaled=yes",
			"other-value": "scaled=Yes team=ml", "crossed": "scaled=yes team=ml min=7", "bad": "scaled=yes team=ml max=many",
			"named": "scaled=yes team=ml min=2 max=4",
		} {
			set := w.AddSet(fakeazure.ResourceGroup, name, "Standard_D2s_v5")
			for pair := range strings.FieldsSeq(tags) {
				name, value, _ := strings.Cut(pair, "=")
				set.Tag(name, value)
			}
		}
		w.options.NodeGroupSpecs = []string{"0:3:NAMED", "0:3:missing"}
		w.options.AutoDiscoverySpecs = []string{"label:SCALED=yes,min=1,max=5", "label:team=ml,min=0,max=8"}
		w.start()
		w.wantGroups("NAMED 0:3", "both 2:4", "defaults 1:5", "missing 0:0")
		w.WantLogged(1, "every --node-group-auto-discovery")
		w.WantLogged(2, "is left out")
		w.WantLogged(1, "is missing")
		w.Must(w.group("NAMED").IncreaseSize(w.Ctx, 1))

		w.options.NodeGroupSpecs = nil
		w.options.AutoDiscoverySpecs = []string{"label:min=1,max=5"}
		w.start()
		w.wantGroups()
		w.WantLogged(1, "No scale set is selected")
	})
}

func TestBadFlagsAreFatal(t *testing.T) {
	w := providertest.New(t, 0)
	for _, flag := range []string{"asg:a=b", "a=b", "label:", "label:a", "label:=b", "label:a=b:c", "label:a=b,min=-1", "label:a=b,max=x"} {
		_, err := parseSelection(nil, []string{flag})
		w.WantError(err, flag)
	}
	for _, flag := range []string{"2:1:a", "1:2", "0:1:pool/Standard_D2s_v5"} {
		_, err := parseSelection([]string{flag}, nil)
		w.WantError(err, flag)
	}
}

func TestProviderIDsMatchInAnySpelling(t *testing.T) {
	inBothModes(t, 2, func(w *world, set *fakeazure.Set) {
		first, second := w.node(set, 0), w.node(set, 1)
		first.Spec.ProviderID = strings.ToUpper(first.Spec.ProviderID)
		second.Spec.ProviderID = strings.Replace(second.Spec.ProviderID, "azure:///", "azure:////", 1)
		set.VMs[0].ComputerName = "renamed"
		set.VMs[1].ComputerName = "renamed"
		w.start()
		want(w, "the instances", w.instances(), []cloudprovider.Instance{{ID: first.Spec.ProviderID}, {ID: second.Spec.ProviderID}})
		w.Must(w.remove(second))
		want(w, "the nodes", w.settle(set), []*corev1.Node{first})
	})
}

func TestFailuresOfVMs(t *testing.T) {
	broken := []*armcompute.VirtualMachineExtensionInstanceView{{Name: new("vmssCSE"), Statuses: []*armcompute.InstanceViewStatus{
		{Level: new(armcompute.StatusLevelTypesError), Message: new("exit status 50")},
	}}}
	inBothModes(t, 6, func(w *world, set *fakeazure.Set) {
		w.configure(`"enableDetailedCSEMessage": true,`)
		for i, vm := range set.VMs {
			vm.State = "Failed"
			vm.Failure = "OSProvisioningTimedOut"
			if i >= 2 {
				w.Must(w.Store.Delete(w.node(set, i)))
			}
		}
		set.VMs[0].Power = "stopped" // the first two have Nodes
		set.VMs[1].Extensions = broken
		set.VMs[2].Power = "starting"
		set.VMs[3].Power = ""
		set.VMs[4].Extensions = broken
		w.start()
		const timedOut = "Other.OSProvisioningTimedOut: Azure's words on OSProvisioningTimedOut"
		w.wantFailures(timedOut, "Other.VMExtensionProvisioningFailed: exit status 50")
		w.configure("")
		w.start()
		w.wantFailures(timedOut)
	})
}

func TestAnUpdatingVMKeepsItsState(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 1)
		set.Resize(2)
		w.start()
		set.VMs[0].State = "Updating"
		set.VMs[1].State = "Updating"
		w.loop()
		want(w, "the instances", w.instances(), []cloudprovider.Instance{
			{ID: set.VMs[0].ProviderID()}, {ID: set.VMs[1].ProviderID(), State: cloudprovider.InstanceCreating},
		})
	})
}

func TestAnEvictionShowsSoonAfterTheNodeIsLost(t *testing.T) {
	for name, lose := range map[string]func(*world, *corev1.Node){
		"deleted": func(w *world, node *corev1.Node) { w.Must(w.Store.Delete(node)) },
		"unready": func(_ *world, node *corev1.Node) { node.Status.Conditions[0].Status = corev1.ConditionUnknown },
	} {
		runNamed(t, name, func(w *world) {
			set := w.add("a", 2)
			w.start()
			lose(w, w.node(set, 0))
			set.Evict(set.VMs[0])
			w.loop()
			w.loop()
			w.wantTarget(1)
		})
	}
}

func TestOnlyWhatIsDueIsRead(t *testing.T) {
	run(t, func(w *world) {
		w.PageSize = 100
		w.add("a", 1)
		other := w.addFlexible("b", 1)
		w.AddSet(fakeazure.ResourceGroup, "unselected", "Standard_D2s_v5")
		w.start()
		wantReads := func(sets, vms int) {
			w.Helper()
			w.wantCalls(fakeazure.ListSets, sets)
			w.wantCalls(fakeazure.ListVMs, vms)
		}
		w.loop()
		wantReads(1, 2)
		w.after(time.Minute)
		wantReads(2, 2)
		other.Tag("max", "5")
		w.after(time.Minute)
		wantReads(3, 3)
		w.wantGroups("a 0:9", "b 0:5")
		w.after(5 * time.Minute)
		wantReads(4, 5)
		w.wantCalls(fakeazure.ListSKUs, 1)
		w.wantCalls(fakeazure.GetSet, 0)
		w.wantCalls(fakeazure.Prices, 0)
	})
}

func TestOneBadScaleSetAffectsOnlyItself(t *testing.T) {
	run(t, func(w *world) {
		w.add("a", 3).Properties.OrchestrationMode = nil
		w.add("no-capacity", 0).SKU = nil
		w.add("refused", 1)
		w.add("silent", 1)
		w.Intercept = func(call fakeazure.Call) fakeazure.Fault {
			return map[string]fakeazure.Fault{
				"refused": {Status: http.StatusForbidden, Code: "AuthorizationFailed"}, "silent": {Hang: true},
			}[call.Set]
		}
		w.start()
		began := time.Now()
		w.loop()
		want(w, "the time of the next loop", time.Since(began), 10*time.Second)
		w.wantTarget(3)
		for id, cause := range map[string]string{"no-capacity": "no capacity", "refused": "AuthorizationFailed", "silent": "deadline"} {
			_, err := w.group(id).TargetSize(w.Ctx)
			w.WantError(err, cause)
		}
		w.Intercept = nil
		w.after(5 * time.Minute)
		_, err := w.group("silent").TargetSize(w.Ctx)
		w.Must(err)
	})
}

func TestAFlexibleSetDeletesOnlyVMsThatNameIt(t *testing.T) {
	run(t, func(w *world) {
		w.IgnoreFilter = true
		set := w.addFlexible("a", 1)
		w.addFlexible("b", 2).Tag("scaled", "no")
		w.start()
		want(w, "the instances", w.instances(), []cloudprovider.Instance{{ID: set.VMs[0].ProviderID()}})

		w.fail(fakeazure.ListVMs, -1, fakeazure.Fault{Body: `{"value": [{"id": "/vm/unsure", "name": "unsure"}]}`})
		w.start()
		want(w, "the instances", w.instances(), []cloudprovider.Instance{{ID: "azure:///vm/unsure"}})
		w.WantError(w.remove(w.instances()[0].Node()), "may belong to another cluster")
	})
}

func TestEveryFieldOfAReplyMayBeMissing(t *testing.T) {
	run(t, func(w *world) {
		w.options.NodeGroupSpecs = []string{"0:9:a"}
		w.Setenv("AZURE_ENABLE_DETAILED_CSE_MESSAGE", "true")
		w.Intercept = func(call fakeazure.Call) fakeazure.Fault {
			return fakeazure.Fault{Body: map[string]string{
				fakeazure.ListSets: `{"value": [null, {}, {"name": "a", "sku": {"capacity": 2, "name": "Standard_D2s_v5"}, "zones": [null],
					"tags": {"x": null}}]}`,
				fakeazure.ListSKUs: `{"value": [null, {"capabilities": [null, {}]}]}`,
				fakeazure.ListVMs: `{"value": [null, {}, {"id": "/vm/1"}, {"id": "/VM/1"}, {"id": "vm/1"},
					{"id": "/vm/2", "properties": {
					"provisioningState": "Failed", "instanceView": {"statuses": [null, {}],
					"extensions": [null, {"statuses": [null]}]}}}]}`,
			}[call.Name]}
		}
		w.add("a", 0)
		w.start()
		w.wantTarget(2)
		want(w, "the maximum", w.group("a").MaxSize(), 9)
		w.wantFailures("Other.provisioning-state-failed: provisioning has failed, and Azure gives no reason")
		want(w, "the CPUs", w.template().Status.Capacity.Cpu().Value(), 2)
	})
}

func TestRetryAfterHoldsForAllGroups(t *testing.T) {
	for _, name := range []string{fakeazure.ListSets, fakeazure.ListVMs} {
		runNamed(t, name, func(w *world) {
			set := w.add("a", 1)
			w.add("b", 0)
			w.start()
			w.grow(set, 2)
			w.fail(name, 1, fakeazure.Fault{Status: http.StatusTooManyRequests, Code: "OperationNotAllowed", RetryAfter: "120"})
			w.after(time.Minute)
			calls := len(w.Calls)
			w.after(time.Minute)
			w.wantTarget(1)
			w.WantError(w.group("b").IncreaseSize(w.Ctx, 1), "held back")
			want(w, "the calls", len(w.Calls), calls)
			w.after(time.Minute)
			w.wantTarget(2)
		})
	}
}

func TestThrottledWrites(t *testing.T) {
	run(t, func(w *world) {
		set := w.add("a", 1)
		w.add("b", 0)
		w.start()
		began := time.Now()
		w.fail(fakeazure.Update, 1, fakeazure.Fault{Status: http.StatusTooManyRequests, RetryAfter: "3"})
		w.Must(w.increase(1))
		want(w, "the wait", time.Since(began), 3*time.Second)

		w.fail(fakeazure.Update, 1, fakeazure.Fault{Status: http.StatusTooManyRequests, RetryAfter: "60"})
		w.WantError(w.group("b").IncreaseSize(w.Ctx, 1), "HTTP 429")
		err := w.remove(w.node(set, 0))
		w.WantError(err, "held back")
		want(w, "an unknown outcome", errors.Is(err, cloudprovider.ErrUnknownOutcome), false)
		w.wantHistory(set, 0, 1, 2)
	})
}

func TestLinksToOtherHostsAreNotFollowed(t *testing.T) {
	run(t, func(w *world) {
		w.add("a", 1)
		w.start()
		w.LinkHost = "127.0.0.2:1"
		w.Must(w.increase(2))
		w.loop()
		_, err := w.group("a").TargetSize(w.Ctx)
		w.WantError(err, "leads away")
		for _, call := range w.Calls {
			want(w, "the host of "+call.Name, call.URL.Host, "127.0.0.1:1")
		}
	})
}

func TestNothingIsSentPastTheFence(t *testing.T) {
	run(t, func(w *world) {
		w.options.Fence = func() error { return errors.New("the lease is lost") }
		provider, err := w.build()
		w.Must(err)
		w.WantError(provider.Refresh(w.Ctx), "the lease is lost")
		want(w, "the calls", len(w.Calls), 0)
	})
}
