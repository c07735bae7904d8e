package gce

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/gce/fakegce"
)

func TestForeignProviderIDsBelongToNoGroup(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 3, 1)
		w.start()
		own := m.ProviderID(m.Instances[0])
		for _, id := range []string{"", "a", "k3s://node", "gce://", "gce://p//n", "gce://p/z", "aws" + own[3:], own + "/more"} {
			node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: id}}
			group, err := w.provider.NodeGroupForNode(w.Ctx, node)
			_, known := w.provider.HasInstance(w.Ctx, node)
			if group != nil || err != nil || !errors.Is(known, cloudprovider.ErrNotImplemented) {
				t.Errorf("%q has the group %v, %v and the instance %v", id, group, err, known)
			}
		}
	})
}

func TestHasInstanceTellsDeletedFromAbandoned(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 3, 3)
		nodes := w.settle(m)
		w.start()
		m.Instances[1].CurrentAction = "DELETING"
		m.Instances[2].CurrentAction = "ABANDONING"
		m.TargetSize = 1
		for range 2 {
			w.loop()
			var got []string
			for _, node := range nodes {
				got = append(got, fmt.Sprint(w.provider.HasInstance(w.Ctx, node)))
			}
			want(w, "answers", got, []string{"true <nil>", "false <nil>", fmt.Sprint(false, cloudprovider.ErrNotImplemented)})
			m.Instances = m.Instances[:1]
		}
	})
}

func TestProviderIDsHaveTheProjectsIDWhenNodesHasItsNumber(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 3, 1)
		w.options.NodeGroupSpecs[0] = strings.Replace(w.options.NodeGroupSpecs[0], fakegce.Project, "1234", 1)
		w.start()
		want(w, "instances", w.instances(), []cloudprovider.Instance{{ID: m.ProviderID(m.Instances[0])}})
	})
}

func TestDiscoveryTakesTheLastPrefixAndYieldsToNodes(t *testing.T) {
	run(t, func(w *world) {
		w.PageSize = 2
		for _, name := range []string{"gpu", "gpu-a", "gpu-big-a", "web"} {
			w.AddMIG(name, "n1-standard-4", 0)
		}
		w.add("gpu-named", 2, 3, 0)
		// A zone that is listed for --nodes is not searched.
		w.AddMIG("gpu-far", "n1-standard-4", 0).ZoneName = "us-central1-b"
		far := w.AddMIG("far", "n1-standard-4", 0)
		far.ZoneName = "us-central1-b"
		w.options.NodeGroupSpecs = append(w.options.NodeGroupSpecs, "0:1:"+far.URL())
		w.options.AutoDiscoverySpecs = []string{"mig:namePrefix=gpu,max=5", "mig:namePrefix=gpu-big,min=1,max=9"}
		w.start()
		for range 3 {
			want(w, "groups", w.groups(), []string{"gpu-a 0:5", "gpu-big-a 1:9", "gpu-named 2:3", "far 0:1"})
			w.loop()
		}
		w.MIGs = w.MIGs[2:]
		w.loop()
		want(w, "groups after a deletion", w.groups(), []string{"gpu-big-a 1:9", "gpu-named 2:3", "far 0:1"})
	})
}

func TestRegionalDiscoveryTakesAZoneOrARegion(t *testing.T) {
	for _, location := range []string{"us-central1", "us-central1-b"} {
		run(t, func(w *world) {
			w.AddMIG("gpu-a", "n1-standard-4", 0)
			w.AddMIG("gpu-b", "n1-standard-4", 0).ZoneName = "us-central1-b"
			w.flags.regional = true
			w.options.AutoDiscoverySpecs = []string{"mig:namePrefix=gpu,max=5"}
			w.options.CloudConfig = fakegce.WriteFile(t,
				fmt.Sprintf("[global]\nproject-id=%s\nlocal-zone=%s\napi-endpoint=%s/compute/v1/", fakegce.Project, location, memory))
			w.start()
			want(w, "groups", w.groups(), []string{"gpu-a 0:5", "gpu-b 0:5"})
		})
	}
}

func TestOneBadGroupOrZoneLeavesTheOthers(t *testing.T) {
	run(t, func(w *world) {
		w.add("missing", 1, 3, 0)
		w.MIGs = nil
		w.add("good", 0, 3, 1)
		w.AddMIG("gpu-b", "n1-standard-4", 1).ZoneName = "us-central1-b"
		w.flags.regional = true
		w.options.AutoDiscoverySpecs = []string{"mig:namePrefix=gpu,max=5"}
		w.start()
		want(w, "groups", w.groups(), []string{"good 0:3", "missing 0:0", "gpu-b 0:5"})
		w.WantError(w.group("missing").IncreaseSize(w.Ctx, 1), "does not exist")

		w.Intercept = func(call fakegce.Call) fakegce.Fault { return fakegce.Fault{Hang: call.Scope == "us-central1-b"} }
		began := time.Now()
		w.Must(w.provider.Refresh(w.Ctx))
		want(w, "time taken", time.Since(began), callDeadline)
		_, err := w.group("gpu-b").TargetSize(w.Ctx)
		w.WantError(err, "us-central1-b")
		want(w, "target", w.target("good"), 1)

		w.Intercept = func(fakegce.Call) fakegce.Fault {
			return fakegce.Fault{Status: http.StatusForbidden, Reason: "forbidden"}
		}
		w.WantError(w.provider.Refresh(w.Ctx), "forbidden")
		w.Intercept = nil
		w.loop()
		want(w, "target", w.target("gpu-b"), 1)
	})
}

func TestAGroupIsReadAloneIfItsZoneMayNotBeListed(t *testing.T) {
	run(t, func(w *world) {
		w.add("gpu", 0, 3, 2)
		w.inject(listMIGs, fakegce.Fault{Status: http.StatusForbidden, Reason: "forbidden"})
		w.start()
		want(w, "target", w.target("gpu"), 2)
	})
}

func TestThrottledReadsAreRepeated(t *testing.T) {
	run(t, func(w *world) {
		w.add("gpu", 0, 3, 2)
		w.inject(listInstances, fakegce.Fault{Status: http.StatusForbidden, Reason: "rateLimitExceeded"},
			fakegce.Fault{Status: http.StatusBadRequest, Reason: "resourceNotReady"}, fakegce.Fault{Status: http.StatusServiceUnavailable})
		w.start()
		want(w, "instances", len(w.instances()), 2)
	})
}

func TestQuietGroupsCostOneCallAZone(t *testing.T) {
	run(t, func(w *world) {
		for i := range 20 {
			w.add(fmt.Sprint("gpu", i), 0, 3, 1)
		}
		w.start()
		w.Calls = nil
		w.loop()
		want(w, "calls", len(w.Calls), 1)
		w.Grow(w.MIGs[3], 1)
		w.loop()
		want(w, "target", w.target("gpu3"), 2)
		w.Must(w.provider.Refresh(w.Ctx))
		want(w, "listings within the gap", len(w.calls(listInstances)), 1)

		registry := prometheus.NewRegistry()
		w.Must(registry.Register(w.provider.(prometheus.Collector)))
		families, err := registry.Gather()
		w.Must(err)
		counts := map[string]float64{}
		for _, metric := range families[0].GetMetric() {
			counts[metric.GetLabel()[0].GetValue()+" "+metric.GetLabel()[1].GetValue()] = metric.GetCounter().GetValue()
		}
		want(w, "counted listings", counts["instance_group_managers list_managed_instances"], 21)
	})
}

func TestStandbyVMsAreNeverUnregistered(t *testing.T) {
	for _, withTargetStatus := range []bool{true, false} {
		run(t, func(w *world) {
			m := w.add("gpu", 0, 9, 2)
			instances := slices.Concat(m.Instances[1:2], w.Grow(m, 2))
			m.Settle()
			for i, status := range [][2]string{{"SUSPENDED", "SUSPENDED"}, {"SUSPENDED", "SUSPENDED"}, {"TERMINATED", "STOPPED"}} {
				instances[i].InstanceStatus = status[0]
				instances[i].TargetStatus = ""
				if withTargetStatus {
					instances[i].TargetStatus = status[1]
				}
			}
			m.TargetSize = 1
			m.TargetSuspendedSize = 2
			m.TargetStoppedSize = 1
			w.start()
			// The suspended VM that has a Node still counts.
			want(w, "instances", w.instances(),
				[]cloudprovider.Instance{{ID: m.ProviderID(m.Instances[0])}, {ID: m.ProviderID(instances[0])}})
			want(w, "target", w.target("gpu"), 2)
			for _, instance := range instances {
				if w.group("gpu").DeleteNodes(w.Ctx, []*corev1.Node{cloudprovider.Instance{ID: m.ProviderID(instance)}.Node()}) == nil {
					t.Errorf("%s was deleted as unregistered", instance.Name)
				}
			}
		})
	}
}

func TestFailuresKeepUpstreamsCodes(t *testing.T) {
	for _, test := range []struct{ status, code, message, want string }{
		{"", "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", "", "OutOfResource.RESOURCE_POOL_EXHAUSTED"},
		{"", "INSUFFICIENT_CAPACITY", "", "OutOfResource.INSUFFICIENT_CAPACITY"},
		{"STOPPING", "GPU_QUOTA_EXCEEDED", "", "OutOfResource.QUOTA_EXCEEDED"},
		{"", "IP_SPACE_EXHAUSTED_WITH_DETAILS", "", "Other.IP_SPACE_EXHAUSTED"},
		{"", "PERMISSIONS_ERROR", "QUOTA", "Other.PERMISSIONS_ERROR"},
		{"", "CONDITION_NOT_MET", "constraints/compute.vmExternalIpAccess", "Other.VM_EXTERNAL_IP_ACCESS_POLICY_CONSTRAINT"},
		{"", "CONDITION_NOT_MET", "Unsupported TPU configuration", "Other.UNSUPPORTED_TPU_CONFIGURATION"},
		{"", "X", "it requires reservation to be in READY state", "Other.RESERVATION_NOT_READY"},
		{"", "X", "Specified reservations [a] do not exist", "Other.RESERVATION_NOT_FOUND"},
		{"", "X", "Specified reservation a does not have available resources", "OutOfResource.RESERVATION_CAPACITY_EXCEEDED"},
		{"", "X", "No available resources in specified reservations", "OutOfResource.RESERVATION_INCOMPATIBLE"},
		{"", "X", "There is no automatic reservation matching the instance", "Other.AUTOMATIC_RESERVATIONS_NOT_AVAILABLE"},
		{"", "X", "All automatic reservations in your project are fully consumed", "OutOfResource.AUTOMATIC_RESERVATIONS_NO_CAPACITY"},
		{"", "X", "Zone does not currently have sufficient capacity", "OutOfResource.INVALID_RESERVATION"},
		{"", "X", "The reservation must exist in the same project", "Other.INVALID_RESERVATION"},
		{"STAGING", "X", "", "Other.OTHER"},
		{"STOPPING", "X", "", ""},
		{"PENDING", "ZONE_RESOURCE_POOL_EXHAUSTED", "", ""},
		{"RUNNING", "ZONE_RESOURCE_POOL_EXHAUSTED", "", ""},
	} {
		run(t, func(w *world) {
			instance := w.Grow(w.add("gpu", 0, 3, 0), 1)[0]
			instance.InstanceStatus = test.status
			fakegce.Fail(instance, test.code, test.message)
			w.start()
			codes, _ := w.failed()
			want(w, fmt.Sprint(test), strings.Join(codes, ""), test.want)
			want(w, "state", w.instances()[0].State, cloudprovider.InstanceCreating)
		})
	}
	got := failureOf([]cause{{"QUOTA_EXCEEDED", "a"}, {"PERMISSIONS_ERROR", "b"}, {"X", "c"}})
	if got.Error() != "Other.PERMISSIONS_ERROR: a; b; c" {
		t.Errorf("several errors give %v", got)
	}
}

func TestASecondAutoscalerIsLoggedOnce(t *testing.T) {
	run(t, func(w *world) {
		w.add("gpu", 0, 3, 0).Status = &compute.InstanceGroupManagerStatus{Autoscaler: "https://example.com/autoscalers/a"}
		w.start()
		for range 70 {
			w.loop()
		}
		want(w, "warnings", strings.Count(w.Logs(), "second writer"), 1)
	})
}
