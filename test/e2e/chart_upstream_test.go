//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// renderForAWS renders values that name no provider, as most of those for upstream's chart do.
func renderForAWS(t *testing.T, values ...string) manifests {
	t.Helper()
	return renderValues(t, append([]string{awsValues}, values...)...)
}

func (m manifests) wantText(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(m, "\n"), part) {
			t.Errorf("the manifests lack %s", part)
		}
	}
}

// Argo CD renders without a cluster, so only the values can tell which names a release has.
func TestChartGivesUpstreamsValuesUpstreamsNames(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ values, name, selector string }{
		{"{}", "cluster-autoscaler-aws-cluster-autoscaler", "aws-cluster-autoscaler"},
		{"{fullnameOverride: full, podLabels: {team: x}}", "full", "aws-cluster-autoscaler,team=x"},
		{"nameOverride: autoscaler", "cluster-autoscaler-autoscaler", "autoscaler"},
		{"nameOverride: cluster-autoscaler", "cluster-autoscaler", "cluster-autoscaler"},
		{"{cloudProvider: kwok, upstreamNames: true}", "cluster-autoscaler-kwok-cluster-autoscaler", "kwok-cluster-autoscaler"},
		{`{cloudProvider: aws, kubeTargetVersionOverride: ""}`, "cluster-autoscaler-aws-cluster-autoscaler", "aws-cluster-autoscaler"},
		{"{cloudProvider: aws, podLabels: {team: x}}", "cluster-autoscaler", "cluster-autoscaler"},
		{"upstreamNames: false", "cluster-autoscaler", "cluster-autoscaler"},
	} {
		deployment := ofKind[appsv1.Deployment](t, renderForAWS(t, test.values), "Deployment")[0]
		selector := "app.kubernetes.io/instance=cluster-autoscaler,app.kubernetes.io/name=" + test.selector
		spec := deployment.Spec
		got := []string{deployment.Name, spec.Template.Spec.ServiceAccountName, metav1.FormatLabelSelector(spec.Selector)}
		if want := []string{test.name, test.name, selector}; !slices.Equal(got, want) {
			t.Errorf("%s: the name, account and selector are %q, want %q", test.values, got, want)
		}
	}
}

func TestChartMonitoringIsWhereUpstreamsIs(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ values, namespace, release string }{
		{"cloudProvider: aws", "monitoring", "prometheus-operator"},
		{`{serviceMonitor: {namespace: ""}, prometheusRule: {namespace: ""}}`, chartNamespace, "prometheus-operator"},
		{"additionalLabels: {release: own}", "monitoring", "prometheus-operator"},
		{"{additionalLabels: {release: own}, upstreamNames: false}", "monitoring", "own"},
	} {
		rendered := renderForAWS(t, "prometheusRule: {enabled: true}", test.values)
		monitor := ofKind[unstructured.Unstructured](t, rendered, "ServiceMonitor")[0]
		rule := ofKind[unstructured.Unstructured](t, rendered, "PrometheusRule")[0]
		release := monitor.GetLabels()["release"]
		if monitor.GetNamespace() != test.namespace || rule.GetNamespace() != test.namespace || release != test.release {
			t.Errorf("%s: got %v, and a rule in %s", test.values, monitor.Object["metadata"], rule.GetNamespace())
		}
	}
}

func TestChartAcceptsUpstreamsOtherKeysAtTheirDefaults(t *testing.T) {
	t.Parallel()
	got := renderForAWS(t, `
autoDiscovery: {namespace: null, roles: [worker]}
civoApiUrl: https://api.civo.com
civoApiKey: ""
civoClusterID: ""
civoRegion: ""
magnumCABundlePath: /etc/kubernetes/ca-bundle.crt
magnumClusterName: ""
kubeTargetVersionOverride: ""
rbac: {pspEnabled: false}
prometheusRule: {interval: null}
serviceMonitor: {relabelings: {}, metricRelabelings: {}}`)
	if diff := cmp.Diff(renderForAWS(t), got); diff != "" {
		t.Errorf("manifests (-without +with):\n%s", diff)
	}
}

// Under --reuse-values, Helm takes the defaults of the earlier chart in place of this one's.
func TestChartKeepsTheLivenessProbeWithoutItsOwnDefaults(t *testing.T) {
	t.Parallel()
	rendered := renderForAWS(t, "{dryRun: null, livenessProbe: null, readinessProbe: null, grafanaDashboard: null, vpa: null}")
	if probe := rendered.pod(t).Spec.Containers[0].LivenessProbe; probe == nil || probe.HTTPGet.Path != "/health-check" {
		t.Errorf("the liveness probe is %v", probe)
	}
}

func TestChartRefusesUpstreamsValuesThatItCannotHonour(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		`autoDiscovery: {clusterName: null}`: "cloudProvider: coreweave",
		"autoDiscovery: {roles: [gpu]}":      "autoDiscovery.roles is for",
		"civoApiKey: hunter2":                "civoApiKey is for",
		"magnumClusterName: prod":            "magnumClusterName is for",
		"rbac: {pspEnabled: true}":           "PodSecurityPolicy",
		"cloudProvider: hetzner":             "hetzner needs autoscalingGroups",
		"{cloudProvider: verdacloud, cloudConfigPath: /a, verdacloud: {credentialsSecret: a}}": "verdacloud needs autoscalingGroups",
	} {
		_, err := rig.RenderChart(t, chartNamespace, awsValues, values)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got error %v, want one with %q", values, err, want)
		}
	}
}

func TestChartHonoursUpstreamsValues(t *testing.T) {
	t.Parallel()
	rendered := renderForAWS(t, `
fullnameOverride: full
global: {account: "111122223333"}
autoscalingGroups: [{name: web, minSize: "1", maxSize: "4"}]
rbac: {serviceAccount: {annotations: {role: "arn:{{ .Values.global.account }}"}}}
deployment: {selector: {part: deployment}}
podDisruptionBudget: {selector: {part: budget}}
service: {type: LoadBalancer, selector: {part: service}, externalIPs: [192.0.2.1], loadBalancerSourceRanges: [192.0.2.0/24]}
serviceMonitor: {relabelings: [{targetLabel: release, replacement: "{{ .Release.Name }}"}]}
extraEnvSecrets: {TOKEN: {key: token}}
extraVolumeSecrets: {files: {mountPath: /files}}
vpa: {enabled: true, updateMode: Initial, containerPolicy: {maxAllowed: {memory: 2Gi}}}
extraObjects:
  - {apiVersion: v1, kind: Secret, metadata: {name: '{{ include "cluster-autoscaler.fullname" . }}'}}
  - |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: text
      labels: {{- include "cluster-autoscaler.labels" . | nindent 4 }}`)
	pod, service := rendered.pod(t), ofKind[corev1.Service](t, rendered, "Service")[0].Spec
	vpa := ofKind[unstructured.Unstructured](t, rendered, "VerticalPodAutoscaler")[0].Object
	if diff := cmp.Diff([]any{
		"arn:111122223333", "deployment", "budget", "service", []string{"192.0.2.1", "192.0.2.0/24"}, "TOKEN=full/token", "full", "full",
		"aws-cluster-autoscaler",
		map[string]any{
			"targetRef":    map[string]any{"apiVersion": "apps/v1", "kind": "Deployment", "name": "full"},
			"updatePolicy": map[string]any{"updateMode": "Initial"},
			"recommenders": []any{map[string]any{"name": "default"}},
			"resourcePolicy": map[string]any{"containerPolicies": []any{
				map[string]any{"containerName": pod.Spec.Containers[0].Name, "maxAllowed": map[string]any{"memory": "2Gi"}},
			}},
		},
	}, []any{
		ofKind[corev1.ServiceAccount](t, rendered, "ServiceAccount")[0].Annotations["role"],
		pod.Labels["part"],
		ofKind[policyv1.PodDisruptionBudget](t, rendered, "PodDisruptionBudget")[0].Spec.Selector.MatchLabels["part"],
		service.Selector["part"],
		slices.Concat(service.ExternalIPs, service.LoadBalancerSourceRanges),
		rendered.variables(t)[1],
		volumeAt(t, pod.Spec, "/files/a").Secret.SecretName,
		ofKind[corev1.Secret](t, rendered, "Secret")[0].Name,
		ofKind[corev1.ConfigMap](t, rendered, "ConfigMap")[0].Labels["app.kubernetes.io/name"],
		vpa["spec"],
	}); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	rendered.wantText(t, "--nodes=1:4:web", "replacement: 'cluster-autoscaler'")
	if accounts := ofKind[corev1.ServiceAccount](t, renderForAWS(t, "rbac: {create: false}"), "ServiceAccount"); len(accounts) > 0 {
		t.Error("without rbac.create, the chart claims the operator's own service account")
	}
}

// Upstream's chart runs rules through Helm, so those written for it quote Prometheus's braces. Others do not.
func TestChartGivesPrometheusItsOwnTemplatesInEitherSpelling(t *testing.T) {
	t.Parallel()
	for _, summary := range []string{
		"{{ $labels.node }} in autoscaling",
		"{{ `{{ $labels.node }}` }} in autoscaling",
		`{{ "{{" }} $labels.node }} in {{ .Release.Namespace }}`,
	} {
		renderForAWS(t, "prometheusRule: {enabled: true, rules: [{alert: Own, annotations: {summary: '"+summary+"'}}]}").
			wantText(t, "'{{ $labels.node }} in autoscaling'")
	}
}
