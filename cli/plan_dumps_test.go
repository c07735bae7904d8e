package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

const onePool = "plan -f - --group-label=pool --nodes=0:9:a "

func dumpedNode(name, metadata string) string {
	return fmt.Sprintf(`{metadata: {name: %s, uid: %[1]s, labels: {pool: a}, %s},
 status: {capacity: {cpu: "8", memory: 8Gi, pods: "110"}, conditions: [{type: Ready, status: "True"}]}}`, name, metadata)
}

func dumpedPod(namespace string) string {
	return fmt.Sprintf("{metadata: {name: p, namespace: %s, uid: %[1]s}, spec: {nodeName: n1, containers: [{name: main}]}}", namespace)
}

func typedList(kind string, items ...string) string {
	return "---\n{apiVersion: v1, kind: " + kind + "List, items: [" + strings.Join(items, ", ") + "]}\n"
}

// twoNodes come from an API server. The second has no pods in any test.
var twoNodes = typedList("Node", dumpedNode("n1", "resourceVersion: '1'"), dumpedNode("n2", "resourceVersion: '2'"))

const nodeGoes, nodeStays = "a 0 to 9 2 1 -1 not needed: n2", "a 0 to 9 2 2 - -"

func TestPlanReadsClusterInfoDump(t *testing.T) {
	const logs = "==== START logs for container main of pod %[1]s/p ====\n" +
		`{"apiVersion": "v1", "kind": "Pod"}` + "\n\tpanic: \x00\xff [\n==== END logs for container other of pod a/b ====\n%[2]s" +
		"==== END logs for container main of pod %[1]s/p ====\n"
	for format, convert := range map[string]func(list string) string{
		"JSON": func(list string) string { text, _ := yaml.YAMLToJSON([]byte(list)); return string(text) + "\n" },
		"YAML": func(list string) string { return list },
	} {
		dump := convert(twoNodes)
		for _, namespace := range []string{"kube-node-lease", "kube-public", "kube-system", "ml"} {
			dump += convert(typedList("Event"))
			if namespace == "kube-node-lease" || namespace == "kube-public" {
				dump += convert(typedList("Pod"))
				continue
			}
			dump += convert(typedList("Pod", dumpedPod(namespace))) + fmt.Sprintf(logs, namespace, "") +
				fmt.Sprintf(logs, namespace, strings.Repeat("no end of line ", 400_000))
		}
		t.Run(format, func(t *testing.T) {
			wantOutput(t, onePool, dump, 0, nodeGoes)
			wantOutput(t, onePool, strings.ReplaceAll(dump, "\n", "\r\n"), 0, nodeGoes)
			wantOutput(t, onePool, dump[:len(dump)-100], 1, "cut off")
			wantOutput(t, onePool, dump+"---\nreplicas: 1\n", 1, fmt.Sprintf("input:%d: this is no", strings.Count(dump, "\n")+2))
		})
	}
}

func TestPlanRemovesNoNodeOnAPartialDump(t *testing.T) {
	namespaces := func(names ...string) string {
		var items []string
		for _, name := range append(names, "default", "kube-public", "kube-system") {
			items = append(items, "{metadata: {name: "+name+", uid: "+name+"}}")
		}
		return typedList("Namespace", items...)
	}
	system, work := dumpedPod("kube-system"), dumpedPod("default")
	bare := typedList("Node", dumpedNode("n1", ""), dumpedNode("n2", ""))
	for name, input := range map[string]string{
		"cluster-info dump without -A":    twoNodes + typedList("Pod", system) + typedList("Pod", work),
		"kubectl get without -A":          twoNodes + typedList("Pod", work) + namespaces("ml"),
		"the same, with no pod there":     twoNodes + namespaces("ml"),
		"the same, without Namespaces":    twoNodes + typedList("Pod", work),
		"kube-system alone, and cut down": bare + typedList("Pod", system),
	} {
		t.Run(name, func(t *testing.T) { wantOutput(t, onePool, input, 0, nodeStays, "no node is removed", "-A") })
	}
	for name, input := range map[string]string{
		"two namespaces":                twoNodes + typedList("Pod", system, work) + namespaces("empty"),
		"one, which is all there is":    twoNodes + typedList("Pod", dumpedPod("ml")) + namespaces("ml"),
		"a cluster that was typed down": bare + typedList("Pod", work),
	} {
		t.Run(name, func(t *testing.T) { wantOutput(t, onePool, input, 0, nodeGoes) })
	}
}

func TestPlanReadsBetaVersionsOfDRA(t *testing.T) {
	example, err := os.ReadFile("../examples/inference.yaml")
	if err != nil {
		t.Fatal(err)
	}
	const request = "deviceClassName: gpu.nvidia.com, count: 2"
	beta1 := strings.NewReplacer("resource.k8s.io/v1", "resource.k8s.io/v1beta1",
		"- name: gpus\n        exactly: {"+request+"}", "- {name: gpus, "+request+"}").Replace(string(example))
	for _, input := range []string{beta1, strings.ReplaceAll(string(example), "resource.k8s.io/v1", "resource.k8s.io/v1beta2")} {
		wantOutput(t, "plan -f - "+exampleCluster, input, 0, "l40 0 to 4 0 2 +2 for 6 pods")
	}
}

func TestNodeWithoutACreationTimeTeachesItsDevices(t *testing.T) {
	input := typedList("Node", dumpedNode("n1", "")) + `---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: n1},
 spec: {driver: gpu.nvidia.com, nodeName: n1, pool: {name: n1, resourceSliceCount: 1}, devices: [{name: gpu-0}]}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpu},
 spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}}}
` + workload("Deployment", "web", "replicas: 3", asking("")+", resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]")
	wantOutput(t, onePool, input, 0, "a 0 to 9 1 3 +2")
}

func TestAutoscalerConfigMapsReachThePlan(t *testing.T) {
	configMap := func(name, metadata, data string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: cluster-autoscaler-%s, %s}, data: {%s}}\n",
			name, metadata, data)
	}
	override := func(metadata, pool string) string {
		return configMap("template-overrides", metadata, pool+": 'labels: {team: x}'")
	}
	priorities := func(metadata, pool string) string {
		return configMap("priority-expander", metadata, "priorities: '10: ["+pool+"]'")
	}
	const dumped, line = "namespace: kube-system, uid: c", "plan -f - " + exampleCluster
	const onH100, onL40 = "h100 0 to 16 1 2 +1", "l40 0 to 4 0 1 +1"
	gpus := workload("Deployment", "web", "replicas: 1", asking("nvidia.com/gpu: 8"))
	forTeam := workload("Deployment", "web", "replicas: 1", asking("nvidia.com/gpu: 8")+", nodeSelector: {team: x}")
	for _, metadata := range []string{dumped, "namespace: kube-system", "", "namespace: autoscaler, uid: c"} {
		wantOutput(t, line, forTeam+override(metadata, "h100"), 0, onH100)
		wantOutput(t, line+"--expander=priority", gpus+priorities(metadata, "h100"), 0, onH100)
		wantOutput(t, line+"--expander=priority", gpus+priorities(metadata, "l40"), 0, onL40)
	}
	wantOutput(t, line, forTeam+override("", "l40")+override(dumped, "h100"), 0, onL40)
	wantOutput(t, line, forTeam+override("namespace: other, uid: o", "l40")+override(dumped, "h100"), 0, onH100)
	wantOutput(t, line, gpus+priorities(dumped, "h100"), 0, "only with --expander=priority")
	wantOutput(t, line, override("namespace: a, uid: a", "l40")+override("namespace: b, uid: b", "h100"), 1, "--namespace")
}
