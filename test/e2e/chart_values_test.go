//go:build e2e

package e2e

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// manifests are the YAML documents that the chart renders.
type manifests []string

// renderChart renders for CoreWeave, unless the values name another provider.
func renderChart(t *testing.T, values ...string) manifests {
	t.Helper()
	return renderValues(t, append([]string{onCoreWeave}, values...)...)
}

func renderValues(t *testing.T, values ...string) manifests {
	t.Helper()
	text, err := rig.RenderChart(t, chartNamespace, values...)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(string(text), "\n---\n")
}

// ofKind fails the test on a field that the type lacks, which the API server would drop with only a warning.
func ofKind[T any](t *testing.T, rendered manifests, kind string) []T {
	t.Helper()
	var objects []T
	for _, text := range rendered {
		var meta metav1.TypeMeta
		err := yaml.Unmarshal([]byte(text), &meta)
		if err == nil && meta.Kind == kind {
			objects = append(objects, *new(T))
			err = yaml.UnmarshalStrict([]byte(text), &objects[len(objects)-1])
		}
		if err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
	}
	return objects
}

func (m manifests) pod(t *testing.T) corev1.PodTemplateSpec {
	t.Helper()
	return ofKind[appsv1.Deployment](t, m, "Deployment")[0].Spec.Template
}

// permissions has an entry such as "get,update configmaps in autoscaling named state" for all that the roles grant.
func (m manifests) permissions(t *testing.T) sets.Set[string] {
	t.Helper()
	granted := sets.New[string]()
	for _, role := range slices.Concat(ofKind[rbacv1.Role](t, m, "ClusterRole"), ofKind[rbacv1.Role](t, m, "Role")) {
		for _, rule := range role.Rules {
			for _, resource := range rule.Resources {
				if role.Namespace != "" {
					resource += " in " + role.Namespace
				}
				if len(rule.ResourceNames) == 0 {
					granted.Insert(strings.Join(rule.Verbs, ",") + " " + resource)
				}
				for _, name := range rule.ResourceNames {
					granted.Insert(strings.Join(rule.Verbs, ",") + " " + resource + " named " + name)
				}
			}
		}
	}
	return granted
}

func TestChartOnlyReadsInADryRun(t *testing.T) {
	t.Parallel()
	for _, provider := range []string{"aws", "azure", "clusterapi", "coreweave", "externalgrpc", "gce", "hetzner", "kwok", "oci", "verdacloud"} {
		for _, values := range []string{chartExample(t, "dry-run"), "extraArgs: {dry-run: true}"} {
			verbs := sets.New[string]()
			for permission := range renderChart(t, chartExample(t, provider), values).permissions(t) {
				verbs.Insert(strings.Split(strings.Fields(permission)[0], ",")...)
			}
			if !verbs.Equal(sets.New("get", "list", "watch")) {
				t.Errorf("%s with %q has the verbs %v", provider, values, sets.List(verbs))
			}
		}
	}
}

func TestChartPermissionsFollowProviderAndFlags(t *testing.T) {
	t.Parallel()
	const (
		create    = "create configmaps in autoscaling"
		status    = "get,update configmaps in autoscaling named cluster-autoscaler-status"
		templates = "get,update configmaps in autoscaling named cluster-autoscaler-templates"
		overrides = "list,watch configmaps in autoscaling named cluster-autoscaler-template-overrides"
		lease     = "get,update leases in autoscaling named cluster-autoscaler"
		pools     = "get,list,patch nodepools"
	)
	base := renderChart(t).permissions(t)
	for _, test := range []struct {
		values       string
		gained, lost []string
	}{
		{values: chartExample(t, "verdacloud"), lost: []string{pools}},
		{values: chartExample(t, "externalgrpc"), lost: []string{pools}},
		{values: "extraArgs: {scale-down-enabled: false}", lost: []string{"create pods/eviction"}},
		{values: `extraArgs: {enable-dynamic-resource-allocation: "False"}`, lost: []string{
			"list,watch deviceclasses", "list,watch devicetaintrules", "list,watch resourceclaims", "list,watch resourceslices",
		}},
		{values: "extraArgs: {leader-elect: 0}", lost: []string{"create leases in autoscaling", lease}},
		{values: "{extraArgs: {leader-elect: false}, customArgs: [--leader-elect]}"},
		{values: "extraArgs: {write-status-configmap: false}", lost: []string{status}},
		{
			values: `extraArgs: {write-status-configmap: false, template-config-map-name: "", template-override-config-map-name: ""}`,
			lost:   []string{create, status, templates, overrides},
		},
		{
			values: `extraArgs: {expander: "priority,random"}`,
			gained: []string{"list,watch configmaps in autoscaling named cluster-autoscaler-priority-expander"},
		},
		{values: "extraArgs: {scheduler-config-file: /scheduler.yaml}", gained: []string{"list,watch services"}},
		{
			values: "{extraArgs: {status-config-map-name: early}, customArgs: [--status_config_map_name, late, --leader-elect-resource-name=7]}",
			gained: []string{"get,update configmaps in autoscaling named late", "get,update leases in autoscaling named 7"},
			lost:   []string{status, lease},
		},
		{
			values: `extraArgs: {namespace: other, leader-elect: false, write-status-configmap: false, template-config-map-name: ""}`,
			gained: []string{"list,watch configmaps in other named cluster-autoscaler-template-overrides"},
			lost:   []string{create, status, templates, overrides, "create leases in autoscaling", lease},
		},
	} {
		got := renderChart(t, test.values).permissions(t)
		if gained, lost := got.Difference(base), base.Difference(got); !gained.Equal(sets.New(test.gained...)) ||
			!lost.Equal(sets.New(test.lost...)) {
			t.Errorf("%s: gained %q and lost %q, want %q and %q", test.values, sets.List(gained), sets.List(lost), test.gained, test.lost)
		}
	}
}

func TestChartPassesValuesUnchanged(t *testing.T) {
	t.Parallel()
	rendered := renderChart(t, `
extraArgs:
  address: ":9090"
  expander: priority
  max-nodes-total: 1000000
  scale-down-utilization-threshold: 0.25
  startup-taint_1: "a: b # c"
  startup-taint_2: "{{ d }}"
customArgs: [--v=3]
expanderPriorities: {10: ['^a\.b<']}
templateOverrides:
  "007": "  labels: {cuda: 12.10}\r\n"
  gpu: {resources: {example.com/tokens: 1000000}}
`)
	container := rendered.pod(t).Spec.Containers[0]
	if diff := cmp.Diff([]string{
		"./cluster-autoscaler", "--cloud-provider=coreweave", "--namespace=autoscaling", "--address=:9090", "--expander=priority",
		"--max-nodes-total=1000000",
		"--scale-down-utilization-threshold=0.25",
		"--startup-taint=a: b # c",
		"--startup-taint={{ d }}",
		"--v=1",
		"--v=3",
	}, container.Command); diff != "" {
		t.Errorf("command (-want +got):\n%s", diff)
	}
	if port := container.Ports[0].ContainerPort; port != 9090 {
		t.Errorf("the probes' port is %d, want that of --address", port)
	}
	got := map[string]map[string]string{}
	for _, object := range ofKind[corev1.ConfigMap](t, rendered, "ConfigMap") {
		for key, text := range object.Data {
			object.Data[key] = strings.TrimRight(text, "\r\n")
		}
		got[object.Name] = object.Data
	}
	if diff := cmp.Diff(map[string]map[string]string{
		"cluster-autoscaler-priority-expander": {"priorities": `10: ["^a\\.b<"]`},
		rig.OverridesConfigMap:                 {"007": "  labels: {cuda: 12.10}", "gpu": "resources:\n  example.com/tokens: 1000000"},
	}, got); diff != "" {
		t.Errorf("ConfigMaps (-want +got):\n%s", diff)
	}
}

// volumeAt returns the volume that holds a file of the container.
func volumeAt(t *testing.T, pod corev1.PodSpec, file string) corev1.Volume {
	t.Helper()
	for _, mount := range pod.Containers[0].VolumeMounts {
		for _, volume := range pod.Volumes {
			if volume.Name == mount.Name && mount.MountPath == path.Dir(file) {
				return volume
			}
		}
	}
	t.Fatalf("nothing is mounted for %q", file)
	return corev1.Volume{}
}

func cloudConfigOf(pod corev1.PodSpec) string {
	for _, argument := range pod.Containers[0].Command {
		if file, ok := strings.CutPrefix(argument, "--cloud-config="); ok {
			return file
		}
	}
	return ""
}

func TestChartGivesVerdaItsGroupsAndSecrets(t *testing.T) {
	t.Parallel()
	pod := renderChart(t, `
cloudProvider: verdacloud
autoscalingGroups:
  - {name: train, instanceType: 1H100.80S.30V, minSize: 0, maxSize: 4, hostnamePrefix: prod}
  - {name: web, instanceType: CPU.4V.16G, minSize: 1, maxSize: 2}
verdacloud: {credentialsSecret: credentials, configSecret: settings, configKey: verda.json}
`).pod(t).Spec
	for _, want := range []string{"--nodes=0:4:1H100.80S.30V:train:prod", "--nodes=1:2:CPU.4V.16G:web"} {
		if !slices.Contains(pod.Containers[0].Command, want) {
			t.Errorf("%s is not in %q", want, pod.Containers[0].Command)
		}
	}
	file := cloudConfigOf(pod)
	want := &corev1.SecretVolumeSource{SecretName: "settings", Items: []corev1.KeyToPath{{Key: "verda.json", Path: path.Base(file)}}}
	if diff := cmp.Diff(want, volumeAt(t, pod, file).Secret); diff != "" {
		t.Errorf("the volume of --cloud-config (-want +got):\n%s", diff)
	}
	var required []string
	for _, variable := range pod.Containers[0].Env {
		if source := variable.ValueFrom.SecretKeyRef; !*source.Optional {
			required = append(required, variable.Name+"="+source.Name+"/"+source.Key)
		}
	}
	if want := []string{
		"VERDA_CLIENT_ID=credentials/VERDA_CLIENT_ID",
		"VERDA_CLIENT_SECRET=credentials/VERDA_CLIENT_SECRET",
	}; !slices.Equal(required, want) {
		t.Errorf("the required variables are %q, want %q", required, want)
	}
}

func TestChartGivesExternalGRPCItsFileAndCertificates(t *testing.T) {
	t.Parallel()
	rendered := renderChart(t, chartExample(t, "externalgrpc"))
	pod, configMap := rendered.pod(t), ofKind[corev1.ConfigMap](t, rendered, "ConfigMap")[0]
	file := cloudConfigOf(pod.Spec)
	if source := volumeAt(t, pod.Spec, file).ConfigMap; source.Name != configMap.Name {
		t.Errorf("--cloud-config is in ConfigMap %s, want %s", source.Name, configMap.Name)
	}
	var config map[string]string
	if err := yaml.Unmarshal([]byte(configMap.Data[path.Base(file)]), &config); err != nil ||
		config["address"] != "provider.kube-system.svc:8086" {
		t.Fatalf("the file has %v, error %v", config, err)
	}
	for _, key := range []string{"cert", "key", "cacert"} {
		if source := volumeAt(t, pod.Spec, config[key]).Secret; source.SecretName != "provider-client-tls" {
			t.Errorf("%s is in Secret %s", key, source.SecretName)
		}
	}
	if calls := config["max_concurrent_calls"]; calls != "1" {
		t.Errorf("max_concurrent_calls is %q, want 1", calls)
	}
	if changed := renderChart(t, chartExample(t, "externalgrpc"), "externalgrpc: {timeout: 9s}").pod(t); cmp.Equal(pod, changed) {
		t.Error("a change of the file leaves the old pod running")
	}
}

func TestChartMonitoringFindsTheServiceAndKeepsTheRules(t *testing.T) {
	t.Parallel()
	rendered := renderChart(t, chartExample(t, "monitoring"),
		`{service: {portName: metrics}, prometheusRule: {rules: [{alert: Own, expr: up}]}}`)
	service := ofKind[corev1.Service](t, rendered, "Service")[0]
	monitor := ofKind[unstructured.Unstructured](t, rendered, "ServiceMonitor")[0]
	selector, _, _ := unstructured.NestedStringMap(monitor.Object, "spec", "selector", "matchLabels")
	if !cmp.Equal(selector, service.Spec.Selector) ||
		service.Labels["app.kubernetes.io/instance"] != selector["app.kubernetes.io/instance"] {
		t.Errorf("the ServiceMonitor selects %v, and the Service has %v", selector, service.Labels)
	}
	rendered.wantText(t, `port: "metrics"`, "alert: Own", "alert: ClusterAutoscalerBrokenPromise", "$labels.node_group", `"{{node_group}}"`)
}

func TestChartRefusesBadValuesByName(t *testing.T) {
	t.Parallel()
	const group = "autoscalingGroups: [{name: a, instanceType: b, minSize: 3, maxSize: 2}]"
	for values, want := range map[string]string{
		"cloudProvider: magnum":                               "cloudProvider",
		"autoDiscovery:":                                      "missing property 'autoDiscovery'",
		"extraArg: {v: 2}":                                    "extraArg",
		"extraArgs: {--v: 2}":                                 "--v",
		"extraArgs: {cloud-provider: verdacloud}":             "choose the provider with cloudProvider",
		"extraArgs: {address: localhost}":                     "port number",
		"{replicaCount: 2, extraArgs: {leader-elect: false}}": "needs leader election",
		"expanderPriorities: {10: [a]}":                       "includes priority",
		"cloudProvider: externalgrpc":                         "externalgrpc.address",
		"{cloudProvider: verdacloud, cloudConfigPath: /a, extraArgs: {nodes: a}}": "verdacloud.credentialsSecret",
		"cloudProvider: verdacloud":                                   "verdacloud.configSecret",
		"rbac: {serviceAccount: {create: false}}":                     "rbac.serviceAccount.name",
		"{serviceMonitor: {enabled: true}, service: {create: false}}": "service.create",
		group: "no effect on coreweave",
		"{cloudProvider: verdacloud, cloudConfigPath: /a, " + group + "}":                 "minSize of a",
		`{templateOverrides: {a: b}, extraArgs: {template-override-config-map-name: ""}}`: "templateOverrides is not read",
	} {
		if _, err := rig.RenderChart(t, chartNamespace, onCoreWeave, values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want one with %q", values, err, want)
		}
	}
}
