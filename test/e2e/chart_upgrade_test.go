//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

const (
	// The versions of the two charts from which users come.
	upstreamChart, releasedChart = "9.59.0", "0.1.0"

	awsValues = "{awsRegion: eu-west-1, autoDiscovery: {clusterName: prod}, serviceMonitor: {enabled: true}}"
)

var serviceMonitors = schema.GroupVersionKind{Group: "monitoring.coreos.com", Version: "v1", Kind: "ServiceMonitor"}

func startWithServiceMonitors(t *testing.T) *rig.Cluster {
	t.Helper()
	t.Parallel()
	c := rig.StartBare(t)
	c.Apply(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {plural: servicemonitors, kind: ServiceMonitor}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`)
	c.Resource(serviceMonitors)
	return c
}

// helmRelease is alone in a namespace of its own name.
type helmRelease struct {
	t    *testing.T
	c    *rig.Cluster
	name string
}

func (r helmRelease) upgrade(chart string, values ...string) error {
	return r.c.Helm(r.name, values, "upgrade", "--install", "--create-namespace", "--skip-crds", r.name, chart)
}

func (r helmRelease) mustUpgrade(chart string, values ...string) {
	r.t.Helper()
	if err := r.upgrade(chart, values...); err != nil {
		r.t.Fatal(err)
	}
}

// startFrom installs what the chart of that version makes. The selector is the text of a YAML map.
func (r helmRelease) startFrom(version, provider, name, selector string) {
	r.t.Helper()
	monitorIn := map[string]string{upstreamChart: "monitoring", releasedChart: r.name}[version]
	r.mustUpgrade("testdata/predecessor",
		fmt.Sprintf("{version: %s, provider: %s, name: %s, selector: {%s}, monitorIn: %s}", version, provider, name, selector, monitorIn))
}

func (r helmRelease) deployment() appsv1.Deployment {
	r.t.Helper()
	list, err := r.c.Kube.AppsV1().Deployments(r.name).List(r.t.Context(), metav1.ListOptions{})
	if err != nil || len(list.Items) != 1 {
		r.t.Fatalf("want one Deployment, got %v and error %v", list, err)
	}
	return list.Items[0]
}

// objects has what must outlast an upgrade. A cloud's role trusts the service account by its name.
func (r helmRelease) objects() map[string]types.UID {
	r.t.Helper()
	deployment := r.deployment()
	uids := map[string]types.UID{"Deployment": deployment.UID, "account " + deployment.Spec.Template.Spec.ServiceAccountName: ""}
	for _, kind := range []schema.GroupVersionKind{
		serviceMonitors, {Version: "v1", Kind: "ServiceAccount"}, {Group: "rbac.authorization.k8s.io", Version: "v1", Kind: "ClusterRole"},
	} {
		list, err := r.c.Resource(kind).List(r.t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + deployment.Name})
		if err != nil {
			r.t.Fatal(err)
		}
		for _, object := range list.Items {
			uids[kind.Kind+" in "+object.GetNamespace()] = object.GetUID()
		}
	}
	return uids
}

func TestChartUpgradeKeepsTheObjectsOfEitherEarlierChart(t *testing.T) {
	c := startWithServiceMonitors(t)
	c.Apply("{apiVersion: v1, kind: Namespace, metadata: {name: monitoring}}")
	const named, long, short = "app.kubernetes.io/name: ", "aws-cluster-autoscaler", "cluster-autoscaler"
	for _, test := range []struct{ release, version, values, name, selector string }{
		{"a", upstreamChart, "{}", "a-" + long, named + long},
		{"b", upstreamChart, "{cloudProvider: aws, podLabels: {team: x}}", "b-" + long, named + long + ", team: x"},
		{"c", upstreamChart, "{cloudProvider: aws, fullnameOverride: full}", "full", named + long},
		{"d-scaler", upstreamChart, "{cloudProvider: aws, nameOverride: scaler}", "d-scaler-scaler", named + "scaler"},
		{"e", releasedChart, "{cloudProvider: aws, podLabels: {team: x}}", "e-" + short, named + short},
		{"f", releasedChart, "{cloudProvider: aws, fullnameOverride: own}", "own", named + short},
		{"g", releasedChart, "{}", "g-" + short, named + short},
	} {
		t.Run(test.release, func(t *testing.T) {
			r := helmRelease{t, c, test.release}
			r.startFrom(test.version, "aws", test.name, test.selector)
			before := r.objects()
			// The second upgrade starts from this chart's own objects.
			for range 2 {
				r.mustUpgrade(rig.Chart, awsValues, test.values)
				if diff := cmp.Diff(before, r.objects()); diff != "" {
					t.Fatalf("objects (-before +after):\n%s", diff)
				}
			}
			pod := r.deployment().Spec.Template
			if containers := pod.Spec.Containers; len(containers) != 1 || containers[0].Command[1] != "--cloud-provider=aws" ||
				containers[0].Image == "example.com/earlier" {
				t.Errorf("the containers are %v", containers)
			}
			service, err := c.Kube.CoreV1().Services(r.name).Get(t.Context(), test.name, metav1.GetOptions{})
			if err != nil || !labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)) {
				t.Errorf("the Service does not select the pod's %v: %v, error %v", pod.Labels, service, err)
			}
		})
	}
}

func TestChartUpgradeThatCannotWorkChangesNothing(t *testing.T) {
	r := helmRelease{t, startWithServiceMonitors(t), rig.Release}
	r.startFrom(releasedChart, "coreweave", rig.Release, "app.kubernetes.io/name: cluster-autoscaler, team: x")
	for values, want := range map[string]string{
		// CoreWeave was the default. With a cluster's name, these values would do for AWS.
		"autoDiscovery: {clusterName: prod}":                         "cloudProvider: coreweave",
		"{cloudProvider: coreweave, podLabels: {team: z}}":           "podLabels",
		"{cloudProvider: coreweave, deployment: {selector: {a: b}}}": "deployment.selector",
	} {
		if err := r.upgrade(rig.Chart, values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want one with %q", values, err, want)
		}
		role, err := r.c.Kube.RbacV1().ClusterRoles().Get(t.Context(), rig.Release, metav1.GetOptions{})
		if err != nil || len(role.Rules) > 0 {
			t.Fatalf("%s: the ClusterRole was changed, or error %v", values, err)
		}
	}
	r.mustUpgrade(rig.Chart, "cloudProvider: coreweave")
}

func TestChartInstallsItsServiceMonitorWithoutAMonitoringNamespace(t *testing.T) {
	r := helmRelease{t, startWithServiceMonitors(t), rig.Release}
	r.mustUpgrade(rig.Chart, awsValues)
	if objects := r.objects(); objects["ServiceMonitor in "+r.name] == "" {
		t.Errorf("the release has %v", objects)
	}
}
