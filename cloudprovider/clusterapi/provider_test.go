package clusterapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
)

const managementKubeconfig = `{"kind": "Config", "apiVersion": "v1", "current-context": "m",
	"clusters": [{"name": "m", "cluster": {"server": "https://127.0.0.1:2"}}], "contexts": [{"name": "m", "context": {"cluster": "m"}}]}`

func (w *world) writeCloudConfig(content string) {
	w.options.CloudConfig = filepath.Join(w.TempDir(), "kubeconfig")
	w.Must(os.WriteFile(w.options.CloudConfig, []byte(content), 0o600))
}

func TestTheManagementClusterFollowsTheFlags(t *testing.T) {
	w := newWorld(t)
	w.Setenv("KUBERNETES_SERVICE_HOST", "")
	w.options.RESTConfig.QPS = 7
	w.options.RESTConfig.Burst = 11
	reached := func() string {
		management, err := managementConfig(w.options, len(w.args) > 0)
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(management.Host, " ", management.QPS, management.Burst)
	}
	want(w, "without flags", reached(), "http://127.0.0.1:1 7 11")
	w.args = []string{"--clusterapi-cloud-config-authoritative"}
	want(w, "authoritative, outside a pod", strings.Contains(reached(), "needs a pod of the management cluster"), true)
	w.writeCloudConfig(managementKubeconfig)
	want(w, "authoritative with --cloud-config", reached(), "https://127.0.0.1:2 7 11")
	w.args = nil
	want(w, "with --cloud-config", reached(), "https://127.0.0.1:2 7 11")
}

func TestBadSettingsAreNamed(t *testing.T) {
	discover := func(spec string) func(*world) {
		return func(w *world) { w.options.AutoDiscoverySpecs = []string{spec} }
	}
	for cause, spoil := range map[string]func(*world){
		`"asg:tag=a": the form is`:        discover("asg:tag=a"),
		`"clusterapi:a=b:c": the form is`: discover("clusterapi:a=b:c"),
		"invalid selector: [prod]":        discover("clusterapi:prod"),
		"invalid selector: [a b c]":       discover("clusterapi:a=b=c"),
		`Invalid value: "a b"`:            discover("clusterapi:a b=c"),
		`Invalid value: "c d"`:            discover("clusterapi:a=c d"),
		"management cluster's kubeconfig": func(w *world) { w.writeCloudConfig("") },
		"no such file":                    func(w *world) { w.options.CloudConfig = filepath.Join(w.TempDir(), "absent") },
		"is the CRD installed":            func(w *world) { clear(w.apis) },
		"cluster.x-k8s.io/v9":             func(w *world) { w.Setenv("CAPI_VERSION", "v9") },
		"kind MachineSet":                 func(w *world) { delete(w.apis["cluster.x-k8s.io/v1beta2"], "MachineSet") },
	} {
		run(t, func(w *world) {
			spoil(w)
			_, err := w.NewProvider(w.Ctx)
			w.WantError(err, cause)
		})
	}
}

func TestTheEnvironmentPicksGroupVersionAndArchitecture(t *testing.T) {
	run(t, func(w *world) {
		w.Setenv("CAPI_GROUP", "machine.example.com")
		w.Setenv("CAPI_VERSION", "v1")
		w.Setenv("CAPI_SCALE_ZERO_DEFAULT_ARCH", "arm64")
		served := map[string]string{"MachineSet": machineSets, "Machine": machines}
		w.apis = map[string]map[string]string{"machine.example.com/v1": served, "machine.example.com/v2": served}
		g, nodes := w.add(machineSets, "a", 1)
		w.annotate(g, fields{"machine.example.com/cluster-api-autoscaler-node-group-max-size": "3"})
		w.start()
		want(w, "sizes", w.sizes(g), []int{0, 1, 3})
		want(w, "architecture", w.template(g).Node.Labels["kubernetes.io/arch"], "arm64")
		w.Must(w.deleteNodes(g, nodes...))
		want(w, "marked", w.read(w.machineOf(nodes[0])).GetAnnotations()["machine.example.com/delete-machine"] != "", true)
		want(w, "other paths", slices.DeleteFunc(w.paths, func(p string) bool {
			return strings.HasPrefix(p, "/apis/machine.example.com/v1")
		}), []string{"/api", "/apis"})
	})
}

func TestOneBadGroupIsReportedAndLeftOut(t *testing.T) {
	annotations := func(values fields) fields { return fields{"metadata": fields{"annotations": values}} }
	for cause, patch := range map[string]fields{
		"ten":                     annotations(fields{maxSize: "ten"}),
		"-1":                      annotations(fields{minSize: "-1"}),
		"99999999999":             annotations(fields{maxSize: "99999999999"}),
		"below the minimum of 10": annotations(fields{minSize: "10"}),
		"below the minimum of 1":  annotations(fields{minSize: "1", maxSize: nil}),
		"no spec.replicas":        {"spec": fields{"replicas": nil}},
		"spec.providerIDList":     {"spec": fields{"providerIDList": "one"}},
		"being deleted":           {"metadata": fields{"deletionTimestamp": "2000-01-01T00:00:00Z"}},
	} {
		run(t, func(w *world) {
			bad, nodes := w.add(deployments, "bad", 1)
			good, _ := w.add(deployments, "good", 1)
			w.annotate(good, fields{minSize: " +1 ", maxSize: "01\n"})
			w.edit(bad, patch)
			w.start()
			w.refresh()
			want(w, "groups", w.ids(), []string{"MachineDeployment/default/good"})
			want(w, "sizes", w.sizes(good), []int{1, 1, 1})
			want(w, "its node", w.placeOf(nodes[0]), "none true")
			w.WantLogged(1, "left out", "MachineDeployment/default/bad", cause)
		})
	}
}

func TestDiscoveryJoinsTermsWithAndAndFlagsWithOr(t *testing.T) {
	const a, b, c = "MachineDeployment/one/a", "MachinePool/two/b", "MachineSet/three/c"
	for flags, groups := range map[string][]string{
		"":                                  {a, b, c},
		"clusterapi:":                       {a, b, c},
		"clusterapi:namespace=one,,":        {a},
		"clusterapi:namespace=one,tier=gpu": nil,
		"clusterapi:clusterName=old":        {c},
		"clusterapi:namespace=one clusterapi:namespace=two": {a, b},
		"clusterapi:namespace=one clusterapi:tier=gpu":      {a, b},
	} {
		run(t, func(w *world) {
			w.namespace = "one"
			w.add(deployments, "a", 1)
			w.namespace = "two"
			pool, _ := w.add(pools, "b", 1)
			w.edit(pool, fields{"metadata": fields{"labels": fields{"tier": "gpu"}}})
			w.namespace = "three"
			w.cluster = "old"
			set, _ := w.add(machineSets, "c", 1)
			w.edit(set, fields{
				"spec":     fields{"clusterName": nil},
				"metadata": fields{"labels": fields{"cluster.x-k8s.io/cluster-name": "old"}},
			})
			w.options.AutoDiscoverySpecs = strings.Fields(flags)
			w.start()
			want(w, "groups of "+flags, w.ids(), groups)
			if groups == nil {
				w.WantLogged(1, "No group is found")
			}
			everywhere := flags == "" || strings.Count(flags, "namespace=") < strings.Count(flags, ":")
			want(w, "cluster-wide reads of "+flags, slices.Contains(w.paths, "/apis/cluster.x-k8s.io/v1beta2/machines"), everywhere)
		})
	}
}

func TestOnlyTheTopLevelOwnerIsFiltered(t *testing.T) {
	run(t, func(w *world) {
		gpu := fields{"metadata": fields{"labels": fields{"tier": "gpu"}}}
		chosen, chosenNodes := w.add(deployments, "chosen", 1)
		w.edit(chosen, gpu)
		_, otherNodes := w.add(deployments, "other", 1)
		owned := address{machineSets, "default", "other-1"}
		w.edit(owned, gpu)
		w.annotate(owned, fields{maxSize: "9"})
		w.options.AutoDiscoverySpecs = []string{"clusterapi:tier=gpu"}
		w.start()
		want(w, "groups", w.ids(), []string{"MachineDeployment/default/chosen"})
		want(w, "places", []string{w.placeOf(chosenNodes[0]), w.placeOf(otherNodes[0])}, []string{"chosen true", "none true"})
	})
}

func TestARefreshFailsWhileAWatchDoes(t *testing.T) {
	for call, named := range map[string]string{
		"discover /apis": "cluster.x-k8s.io", "list machines": "machines", "watch machinepools": "machinepools",
	} {
		run(t, func(w *world) {
			g, _ := w.add(deployments, "a", 1)
			w.always(call, refuse(http.StatusForbidden))
			var err error
			w.provider, err = w.NewProvider(w.Ctx)
			w.Must(err)
			err = w.provider.Refresh(w.Ctx)
			w.WantError(err, named)
			want(w, "seen as a missing permission", apierrors.IsForbidden(err), true)
			w.always(call, nil)
			w.refreshAfter(time.Minute)
			want(w, "sizes", w.sizes(g), []int{0, 1, 9})
		})
	}
}

func TestARefreshFailsWhileWatchesCannotConnect(t *testing.T) {
	run(t, func(w *world) {
		intercept := func(with interceptor) {
			for resource := range kinds {
				w.always("watch "+resource, with)
			}
		}
		intercept(func(context.Context, func() *http.Response) (*http.Response, error) { return nil, syscall.ECONNREFUSED })
		var err error
		w.provider, err = w.NewProvider(w.Ctx)
		w.Must(err)
		w.WantError(w.provider.Refresh(w.Ctx), "refuses connections")
		intercept(nil)
		w.refreshAfter(time.Minute)
	})
}

func TestOptionsComeFromAnnotations(t *testing.T) {
	run(t, func(w *world) {
		g, _ := w.add(deployments, "a", 0)
		for name, value := range map[string]string{
			"scaledownutilizationthreshold": "0.2", "scaledowngpuutilizationthreshold": "0,3",
			"scaledownunneededtime": " 1H30M", "scaledownunreadytime": "", "maxnodeprovisiontime": "20m", "maxnodestartuptime": "-5m",
		} {
			w.annotate(g, fields{"cluster.x-k8s.io/autoscaling-options-" + name: value})
		}
		w.start()
		options, err := w.group(g).(cloudprovider.ConfigurableGroup).Options(w.Ctx, config.Group{
			GPUUtilizationThreshold: 0.5, UnreadyTime: time.Hour, StartupTime: time.Minute,
		})
		w.Must(err)
		want(w, "options", options, config.Group{
			UtilizationThreshold: 0.2, GPUUtilizationThreshold: 0.5,
			UnneededTime: 90 * time.Minute, UnreadyTime: time.Hour, ProvisionTime: 20 * time.Minute, StartupTime: time.Minute,
		})
		w.WantLogged(1, "Scale-down of the group is on hold", "maxnodestartuptime")
	})
}

func TestAPausedGroupStaysListedAndKeepsItsSize(t *testing.T) {
	condition := fields{"conditions": []fields{{"type": "Paused", "status": "True"}}}
	for _, pause := range []fields{
		{"metadata": fields{"annotations": fields{"cluster.x-k8s.io/paused": ""}}},
		{"status": condition},
		{"status": fields{"v1beta2": condition}},
	} {
		run(t, func(w *world) {
			g, nodes := w.add(deployments, "a", 2)
			w.edit(g, fields{
				"spec":   fields{"paused": true},
				"status": fields{"conditions": []fields{{"type": "Paused", "status": "False"}}},
			})
			w.start()
			want(w, "sizes with only rollouts held", w.sizes(g), []int{0, 2, 9})
			w.edit(g, pause)
			time.Sleep(time.Second)
			w.WantError(w.deleteNodes(g, nodes[0]), "paused")
			w.refresh()
			want(w, "sizes", w.sizes(g), []int{0, 2, 2})
			w.WantError(w.checkRemoval(g, nodes[0]), "paused")
			want(w, "place", w.placeOf(nodes[0]), "a true")
			w.WantError(w.group(g).IncreaseSize(w.Ctx, 1), "paused")
			want(w, "replicas", w.replicas(g), 2)
			w.WantLogged(1, "paused", "default/a")
			w.annotate(g, fields{"cluster.x-k8s.io/paused": nil})
			w.edit(g, fields{"status": nil})
			w.refresh()
			want(w, "sizes afterwards", w.sizes(g), []int{0, 2, 9})
		})
	}
}

func TestNothingReachesAnotherManagementClusterThroughAClosedFence(t *testing.T) {
	w := newWorld(t)
	w.options.Fence = func() error { return errors.New("the lease was lost") }
	w.writeCloudConfig(managementKubeconfig)
	p, err := w.NewProvider(t.Context())
	w.Must(err)
	if err := p.Refresh(t.Context()); err == nil || !strings.Contains(err.Error(), "the lease was lost") {
		t.Errorf("the refresh gave %v", err)
	}
}
