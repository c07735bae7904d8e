package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	exampleCluster = "-f ../examples/cluster.yaml "
	byLabel        = "--group-label=compute.coreweave.com/node-pool "
)

func runCommand(line, input string) (code int, output string) {
	var out strings.Builder
	args := strings.Fields(line)
	return commands[args[0]].exitCode(args[1:], strings.NewReader(input), &out, &out), out.String()
}

// wantOutput ignores the widths of columns.
func wantOutput(t *testing.T, line, input string, wantCode int, parts ...string) {
	t.Helper()
	code, output := runCommand(line, input)
	for _, part := range parts {
		if code != wantCode || !strings.Contains(strings.Join(strings.Fields(output), " "), part) {
			t.Errorf("%s: want exit code %d and %q, got %d and:\n%s", line, wantCode, part, code, output)
		}
	}
}

func workload(kind, name, spec, podSpec string) string {
	return fmt.Sprintf("---\n{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {%s, template: {spec: {%s}}}}\n",
		kind, name, spec, podSpec)
}

func asking(resources string) string {
	return "containers: [{name: main, resources: {limits: {" + resources + "}}}]"
}

// zonalClass is the default StorageClass, and serves only the pool l40.
const zonalClass = `
{apiVersion: storage.k8s.io/v1, kind: StorageClass,
 metadata: {name: zonal, annotations: {storageclass.kubernetes.io/is-default-class: "true"}},
 provisioner: disk.example.com, volumeBindingMode: WaitForFirstConsumer,
 allowedTopologies: [{matchLabelExpressions: [{key: compute.coreweave.com/node-pool, values: [l40]}]}]}
`

func TestPlan(t *testing.T) {
	const withVolume = "replicas: 2, volumeClaimTemplates: [{metadata: {name: data}}]"
	const db = "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, uid: db}, " +
		"spec: {replicas: 5, template: {spec: {containers: [{name: main, resources: {limits: {cpu: 63}}}]}}}}\n"
	worker := "{" + asking("nvidia.com/gpu: 8") + ", nodeSelector: {gpu.nvidia.com/class: H100_NVLINK_80GB}}"
	gang := func(size int) string {
		return fmt.Sprintf(`{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: train}, spec: {minMember: %[1]d}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: train},
 spec: {parallelism: %[1]d, template: {metadata: {annotations: {scheduling.k8s.io/group-name: train}}, spec: %s}}}`, size, worker)
	}
	request := `{apiVersion: v1, kind: PodTemplate, metadata: {name: worker}, template: {spec: ` + worker + `}}
---
{apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest, metadata: {name: job},
 spec: {provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io, podSets: [{podTemplateRef: {name: worker}, count: 3}]}}`
	for name, test := range map[string]struct {
		flags, input string
		want         []string
	}{
		"the cluster alone": {want: []string{"cpu 1 to 10 3 2 -1 not needed: cpu-2", "h100 0 to 16 1 1 - -", "PodDisruptionBudget queue"}},
		"claims":            {flags: "-f ../examples/inference.yaml", want: []string{"l40 0 to 4 0 2 +2 for 6 pods"}},
		"a folder":          {flags: "../examples", want: []string{"h100 0 to 16 1 5 +4", "l40 0 to 4 0 2 +2"}},
		"a limit": {
			flags: "-f ../examples/training.yaml --max-nodes-total=6",
			want: []string{
				"h100 0 to 16 1 3 +2",
				"No group takes default/train-2, default/train-3",
				"max total nodes in cluster reached (--max-nodes-total=6)",
			},
		},
		"groups by label": {
			flags: byLabel + "--nodes=3:9:cpu --nodes 0:3:h100 --nodes=0:1:none -f ../examples/training.yaml",
			want:  []string{"cpu 3 to 9 3 3 - -", "h100 0 to 3 1 3 +2", "none 0 to 1 0 0 - it has no template", "No node has the label"},
		},
		"a gang": {
			input: gang(4),
			want:  []string{"h100 0 to 16 1 5 +4", "default/train Volcano PodGroup Provisioning 4", "4 new nodes of group h100"},
		},
		"a gang that is too large": {
			input: gang(20), want: []string{"h100 0 to 16 1 1 - -", "needs 20 nodes of h100, which may add 15"},
		},
		"a request": {
			flags: "--enable-provisioning-requests",
			input: request,
			want:  []string{"h100 0 to 16 1 4 +3", "default/job ProvisioningRequest"},
		},
		"a request without its flag": {input: request, want: []string{"h100 0 to 16 1 1 - -", "only with --enable-provisioning-requests"}},
		"room that is there": {
			input: workload("Deployment", "web", "replicas: 2", asking("cpu: 60")+", nodeSelector: {compute.coreweave.com/node-pool: cpu}"),
			want:  []string{"cpu 1 to 10 3 3 - -", "2 default/web-0 It fits"},
		},
		"a pod": {
			input: "{apiVersion: v1, kind: Pod, metadata: {generateName: p-}, spec: {" + asking("cpu: 500") + "}}",
			want:  []string{"No group takes default/p-", "l40 Insufficient cpu"},
		},
		"more replicas": {input: workload("ReplicaSet", "api", "replicas: 2", asking("cpu: 40")), want: []string{"default/api-"}},
		"no replicas": {
			input: workload("ReplicaSet", "serve", "replicas: 0", asking("cpu: 1")),
			want:  []string{"h100 0 to 16 1 0 -1"},
		},
		"a volume's zone": {
			input: zonalClass + workload("StatefulSet", "db", withVolume, asking("cpu: 1")),
			want:  []string{"l40 0 to 4 0 1 +1 for 2 pods: default/db-0, default/db-1"},
		},
		"an unknown class": {
			input: workload("StatefulSet", "db", withVolume, asking("cpu: 1")),
			want:  []string{"2 default/db-0 It fits", "are taken to fit any node"},
		},
		"a dumped workload": {input: db, want: []string{"cpu 1 to 10 3 2 -1"}},
		"an edited workload": {
			input: db + "---\n" + strings.Replace(db, "replicas: 5", "replicas: 4", 1),
			want:  []string{"cpu 1 to 10 3 5 +2"},
		},
		"low priority": {
			input: "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: low}, value: -100}\n" +
				workload("Deployment", "web", "replicas: 9", asking("cpu: 60")+", priorityClassName: low"),
			want: []string{"cpu 1 to 10 3 2 -1"},
		},
		"a changed pool": {
			input: "{apiVersion: compute.coreweave.com/v1alpha1, kind: NodePool, metadata: {name: cpu}, " +
				"spec: {autoscaling: true, minNodes: 3, maxNodes: 4, targetNodes: 3}}",
			want: []string{"cpu 3 to 4 3 3 - -", "spec.instanceType is not set"},
		},
		"unknown kinds": {
			input: strings.Repeat("---\n{apiVersion: v1, kind: Secret}\n", 2) + "---\n{apiVersion: karpenter.sh/v1, kind: NodePool}",
			want:  []string{"1 NodePool (karpenter.sh/v1), 2 Secret (v1)", "cpu 1 to 10 3 2 -1"},
		},
		"a missing controller": {
			input: "{apiVersion: v1, kind: Pod, metadata: {name: p, uid: p, ownerReferences: [{kind: Job, name: j, controller: true}]}, " +
				"spec: {nodeName: cpu-2, newField: 1}}",
			want: []string{"cpu 1 to 10 3 3 - -", "lacks the Jobs of some pods"},
		},
	} {
		t.Run(name, func(t *testing.T) { wantOutput(t, "plan -f - "+exampleCluster+test.flags, test.input, 0, test.want...) })
	}
}

func TestPlanOfAChangedDeploymentReplacesOnlyWhatDiffers(t *testing.T) {
	running := `
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web-x, uid: x, ownerReferences: [{kind: Deployment, name: web, controller: true}]},
 spec: {replicas: 1, template: {spec: {` + asking("cpu: 63") + `}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web-x-a, uid: a, labels: {pod-template-hash: x},
 ownerReferences: [{kind: ReplicaSet, name: web-x, controller: true}]},
 spec: {nodeName: cpu-2, ` + asking("cpu: 63") + "}}\n"
	for manifest, want := range map[string][2]int{
		workload("Deployment", "web", "replicas: 1", asking("cpu: 63")): {0, 0},
		workload("Deployment", "web", "replicas: 4", asking("cpu: 63")): {3, 2},
		workload("Deployment", "web", "replicas: 4", asking("cpu: 64")): {4, 2},
	} {
		var forecast struct {
			Groups  []struct{ Add int }
			Pending []struct{ Pods []string }
		}
		_, output := runCommand("plan -o json -f - "+exampleCluster, manifest+"---"+running)
		if err := json.Unmarshal([]byte(output), &forecast); err != nil {
			t.Fatal(output)
		}
		got := [2]int{0, forecast.Groups[0].Add}
		for _, like := range forecast.Pending {
			got[0] += len(like.Pods)
		}
		if got != want {
			t.Errorf("%s gave %v new pods and nodes, want %v", manifest, got, want)
		}
	}
}

func TestPlanReadsVersion1OfTheSnapshot(t *testing.T) {
	const line = "plan -f ../core/testdata/snapshot.v1.json"
	wantOutput(t, line, "", 0, "gpu 0 to 9 0 2 +2 for 4 pods", "max total nodes in cluster reached (--max-nodes-total=4)")
	wantOutput(t, line+" --max-nodes-total=0", "", 0, "gpu 0 to 9 0 3 +3 for 5 pods")
}

func TestPlanNamesWhatIsWrong(t *testing.T) {
	file := filepath.Join(t.TempDir(), "app.yaml")
	const misspelt = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  paused: false\n  replica: 3\n"
	if err := os.WriteFile(file, []byte(misspelt), 0o600); err != nil {
		t.Fatal(err)
	}
	wantOutput(t, "plan "+exampleCluster+file, "", 1, file+`:1: Deployment "web", field "spec.replica": there is no such field`)
	wantOutput(t, "plan", "", 2, "plan needs -f FILE")
	wantOutput(t, "plan -o xml "+exampleCluster, "", 2, `there is no format "xml"`)
	wantOutput(t, "plan -f absent.yaml", "", 1, "absent.yaml: no such file")
	wantOutput(t, "plan -f ../examples/training.yaml", "", 1, "the input has no node groups")
	wantOutput(t, "plan --nodes=0:1:cpu "+exampleCluster, "", 1, "--nodes needs --group-label")
	wantOutput(t, "plan "+byLabel+exampleCluster, "", 1, `["cpu" "h100"]`)
	wantOutput(t, "plan --nodes=2:1:cpu "+byLabel+exampleCluster, "", 1, "want min:max:name")
	const head = "{apiVersion: cluster-autoscaler.kubernetes.io/v1, kind: Snapshot, "
	refuses := func(input, want string) {
		t.Helper()
		wantOutput(t, "plan -f - "+exampleCluster, input, 1, want)
	}
	web := func(replicas, podSpec string) string {
		return workload("Deployment", "web", "replicas: "+replicas, podSpec)
	}
	refuses(web("many", asking("")), `standard input:2: Deployment "web", field "spec.replicas": want a whole number`)
	refuses(web("9999999", asking("")), "standard input:2: Deployment default/web: the manifests ask for more than the limit")
	refuses(web("100000", "containers: ["+strings.Repeat("{}, ", 1000)+"]"), "or 256 MiB of them")
	refuses(web("1", asking("cpu: 1e19")), `"cpu" is beyond any node`)
	refuses(web("1", asking("")+", resourceClaims: [{name: a, resourceClaimTemplateName: b}]"), "lacks ResourceClaimTemplate default/b")
	refuses("{apiVersion: apps/v1, kind: deployment}", `kind "deployment" is misspelt`)
	refuses("{apiVersion: Batch/V1, kind: Job}", `apiVersion "Batch/V1"`)
	refuses("{apiVersion: v1, kind: Pod}", "standard input:1: the Pod has no metadata.name")
	refuses(strings.Replace(head, "v1", "v2", 1)+"}", "the snapshot has version v2")
	refuses(head+"flags: [--log-file=x]}", `the snapshot has the flag "--log-file=x"`)
	refuses(head+"groups: [{id: a}, {id: a}]}", "each group needs an id of its own")
}

func TestNamesDoNotSteerTheTerminal(t *testing.T) {
	const name = `"a\u202eb\e[2J"`
	for _, format := range []string{"table", "json", "yaml"} {
		for _, replicas := range []string{"replicas: 1", "replicas: -1"} {
			_, output := runCommand("plan -f - "+exampleCluster+"-o "+format, workload("Deployment", name, replicas, asking("cpu: 1")))
			if !strings.Contains(output, "a\ufffdb") || strings.ContainsAny(output, "\u202e\x1b") {
				t.Errorf("%s, %s: the output is %q", format, replicas, output)
			}
		}
	}
}

func TestThresholdAboveOneIsTakenOnlyFromASnapshot(t *testing.T) {
	const flag = "--scale-down-utilization-threshold=50"
	wantOutput(t, "plan "+exampleCluster+flag, "", 2, "may be at most 1")
	const saved = "{apiVersion: cluster-autoscaler.kubernetes.io/v1, kind: Snapshot, flags: [" + flag + "]}"
	wantOutput(t, "plan -f - --nodes=1:10:cpu "+byLabel+exampleCluster, saved, 0, "cpu 1 to 10 3 1 -2")
}

func TestPlanSeesWhatProtectsAPod(t *testing.T) {
	const stays, goes = "cpu 1 to 10 3 3 - -", "cpu 1 to 10 3 2 -1"
	const budget = `
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: p},
 spec: {selector: {matchLabels: {app: p}}, unhealthyPodEvictionPolicy: AlwaysAllow}}`
	for name, test := range map[string]struct{ annotations, spec, status, more, want string }{
		"nothing":            {want: goes},
		"a Volcano gang":     {annotations: "scheduling.k8s.io/group-name: g", want: stays},
		"a native gang":      {spec: "schedulingGroup: {podGroupName: g}", want: stays},
		"a part of a GPU":    {annotations: "gpu-fraction: '0.5'", spec: "restartPolicy: Never", want: stays},
		"CAST AI's mark":     {annotations: "autoscaling.cast.ai/removal-disabled: 'true'", want: stays},
		"Karpenter's mark":   {annotations: "karpenter.sh/do-not-disrupt: 1h", want: stays},
		"a mark that is old": {annotations: "karpenter.sh/do-not-disrupt: 1h", status: "startTime: 2020-01-01T00:00:00Z", want: goes},
		"a budget":           {more: budget, want: stays},
		"an unready pod":     {more: budget, status: "conditions: [{type: Ready, status: 'False'}]", want: goes},
	} {
		input := "{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: p, uid: p}}"
		for _, pod := range []string{"p-0", "p-1"} {
			input += fmt.Sprintf(`
---
{apiVersion: v1, kind: Pod,
 metadata: {name: %s, uid: %[1]s, labels: {app: p}, annotations: {%s},
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: p, uid: p, controller: true}]},
 spec: {nodeName: cpu-2, containers: [{name: main}], %s}, status: {phase: Running, %s}}`, pod, test.annotations, test.spec, test.status)
		}
		t.Run(name, func(t *testing.T) { wantOutput(t, "plan -f - "+exampleCluster, input+test.more, 0, test.want) })
	}
}
