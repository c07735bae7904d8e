package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// manifest fills in the words that the manifests below share. A GPU pod fills a node of the pool h100, which may add 15.
var manifest = strings.NewReplacer(
	"GPU_POD", "{spec: {"+h100+"}}",
	"GPU_SPEC", h100,
	"CPU_POD", "{spec: {containers: [{name: node}]}}",
	"JOBSET", "apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet",
	"LWS", "apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet",
	"RAY", "apiVersion: ray.io/v1",
	"KUBEFLOW", "apiVersion: kubeflow.org/v1",
	"TRAINER", "apiVersion: trainer.kubeflow.org/v1alpha1",
	"VOLCANO", "apiVersion: batch.volcano.sh/v1alpha1",
	"ANCESTOR", "metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}",
	"QUEUED", "metadata: {name: w, labels: {kueue.x-k8s.io/queue-name: q}}",
	"NAMED", "metadata: {name: w}",
).Replace

const h100 = "containers: [{name: node, resources: {limits: {nvidia.com/gpu: 8}}}], nodeSelector: {compute.coreweave.com/node-pool: h100}"

// outcomeOf gives the groups that change other than by losing the idle node cpu-2, the number of new pods, and the gangs.
func outcomeOf(t *testing.T, input string) string {
	t.Helper()
	var forecast struct {
		Groups []struct {
			Name     string
			From, To int
		}
		Gangs []struct {
			Source, State string
			Minimum       int
		}
		Pending []struct{ Pods []string }
	}
	_, output := runCommand("plan -o json "+exampleCluster+"-f -", manifest(input))
	if err := json.Unmarshal([]byte(output), &forecast); err != nil {
		return output
	}
	pods := 0
	for _, like := range forecast.Pending {
		pods += len(like.Pods)
	}
	outcome := fmt.Sprint(pods, " pods")
	for _, group := range forecast.Groups {
		if change := group.To - group.From; change != 0 && (group.Name != "cpu" || change > 0) {
			outcome += fmt.Sprintf(", %s %+d", group.Name, change)
		}
	}
	for _, gang := range forecast.Gangs {
		outcome += fmt.Sprintf(", %s of %d %s", gang.Source, gang.Minimum, gang.State)
	}
	return outcome
}

const (
	torchRuntime = `{TRAINER, kind: ClusterTrainingRuntime, metadata: {name: torch}, spec: {mlPolicy: {numNodes: 2, torch: {}},
 template: {spec: {replicatedJobs: [{name: node, template: {ANCESTOR, spec: {template: GPU_POD}}}]}}}}
---
`
	// anyGPU takes one GPU of any pool.
	anyGPU = "{spec: {containers: [{name: node, resources: {limits: {nvidia.com/gpu: 1}}}]}}"
)

func TestPlanMakesThePodsOfEachWorkload(t *testing.T) {
	const lwsGang = ", LeaderWorkerSet group of "
	for name, test := range map[string]struct{ input, want string }{
		"CronJob": {
			`{apiVersion: batch/v1, kind: CronJob, NAMED, spec: {schedule: "@daily", suspend: true,
			 jobTemplate: {spec: {parallelism: 5, completions: 3, template: GPU_POD}}}}`, "3 pods, h100 +3"},
		"Job in a queue": {
			`{apiVersion: batch/v1, kind: Job, QUEUED, spec: {parallelism: 20, template: GPU_POD}}`,
			"20 pods, Kueue pod group of 20 Refused"},
		"Job with a gang policy": {
			`{apiVersion: batch/v1, kind: Job, NAMED,
			 spec: {parallelism: 3, scheduling: {schedulingPolicy: {gang: {}}}, template: GPU_POD}}`,
			"3 pods, h100 +3, PodGroup of 3 Provisioning"},

		"JobSet": {
			`{JOBSET, NAMED, spec: {failurePolicy: {maxRestarts: 3}, replicatedJobs: [{name: driver, template: {spec: {template: CPU_POD}}},
			 {name: workers, replicas: 2, template: {spec: {parallelism: 3, template: GPU_POD}}}]}}`, "7 pods, h100 +6"},
		"JobSet that nothing makes a gang": {
			`{JOBSET, NAMED, spec: {replicatedJobs: [{name: a, replicas: 20, template: {spec: {template: GPU_POD}}}]}}`,
			"20 pods, h100 +15"},
		"JobSet in a queue": {
			`{JOBSET, QUEUED, spec: {replicatedJobs: [{name: a, replicas: 20, template: {spec: {template: GPU_POD}}}]}}`,
			"20 pods, Kueue pod group of 20 Refused"},
		"JobSet with a PodGroup of its own": {
			`{JOBSET, QUEUED, spec: {replicatedJobs: [{name: a, replicas: 3, template: {spec: {template:
			 {metadata: {labels: {scheduling.x-k8s.io/pod-group: g}}, spec: {GPU_SPEC}}}}}]}}
---
{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: g}, spec: {minMember: 2}}`,
			"3 pods, h100 +3, coscheduling PodGroup of 2 Provisioning"},
		"JobSet in stages": {
			`{JOBSET, NAMED, spec: {replicatedJobs: [{name: fetch, replicas: 9, template: {spec: {template: CPU_POD}}},
			 {name: train, replicas: 3, dependsOn: [{name: fetch, status: Complete}], template: {spec: {template: GPU_POD}}},
			 {name: watch, dependsOn: [{name: train, status: Ready}], template: {spec: {template: CPU_POD}}},
			 {name: test, dependsOn: [{name: train, status: Complete}], template: {spec: {template: GPU_POD}}}]}}`, "4 pods, h100 +3"},
		"JobSet with a node for each Job": {
			`{JOBSET, metadata: {name: w, annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: kubernetes.io/hostname}},
			 spec: {replicatedJobs: [{name: a, replicas: 3, template: {spec: {parallelism: 2, template: ` + anyGPU + `}}}]}}`,
			"6 pods, l40 +3"},

		"LeaderWorkerSet": {
			`{LWS, NAMED, spec: {replicas: 2, startupPolicy: LeaderReady, leaderWorkerTemplate: {size: 2, workerTemplate: GPU_POD}}}`,
			"4 pods, h100 +4" + strings.Repeat(lwsGang+"2 Provisioning", 2)},
		"LeaderWorkerSet with a leader": {
			`{LWS, NAMED, spec: {leaderWorkerTemplate: {size: 3, leaderTemplate: CPU_POD, workerTemplate: GPU_POD}}}`,
			"3 pods, h100 +2" + lwsGang + "3 Provisioning"},
		"LeaderWorkerSet of single pods": {
			`{LWS, NAMED, spec: {replicas: 2, leaderWorkerTemplate: {workerTemplate: GPU_POD}}}`, "2 pods, h100 +2"},
		"LeaderWorkerSet that fits in part": {
			`{LWS, NAMED, spec: {replicas: 2, leaderWorkerTemplate: {size: 8, workerTemplate: GPU_POD}}}`,
			"16 pods, h100 +8" + lwsGang + "8 Provisioning" + lwsGang + "8 Refused"},
		"LeaderWorkerSet with a node for each subgroup": {
			`{LWS, metadata: {name: w, annotations: {leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology: kubernetes.io/hostname}},
			 spec: {leaderWorkerTemplate: {size: 5, subGroupPolicy: {subGroupSize: 2}, workerTemplate: ` + anyGPU + `}}}`,
			"5 pods, l40 +2" + lwsGang + "5 Provisioning"},

		"RayCluster": {
			`{RAY, kind: RayCluster, NAMED, spec: {headGroupSpec: {rayStartParams: {}, template: CPU_POD}, workerGroupSpecs: [
			 {groupName: a, replicas: 2, numOfHosts: 2, template: GPU_POD}, {groupName: b, replicas: 0, minReplicas: 1, template: GPU_POD},
			 {groupName: c, replicas: 9, maxReplicas: 2, template: GPU_POD}, {groupName: d, maxReplicas: 9, template: GPU_POD},
			 {groupName: e, replicas: 9, suspend: true, template: GPU_POD}]}}`, "8 pods, h100 +7"},
		"RayCluster whose autoscaler does not fit beside the head": {
			`{RAY, kind: RayCluster, NAMED, spec: {enableInTreeAutoscaling: true, autoscalerOptions: {resources: {limits: {cpu: 70}}},
			 headGroupSpec: {template: {spec: {containers: [{name: head, resources: {limits: {cpu: 40}}}]}}}}}`, "1 pods, l40 +1"},
		"RayService that scales, as a gang": {
			`{RAY, kind: RayService, metadata: {name: w, labels: {volcano.sh/queue-name: q}}, spec: {serveConfigV2: "", rayClusterConfig:
			 {enableInTreeAutoscaling: true, headGroupSpec: {template: CPU_POD},
			  workerGroupSpecs: [{groupName: a, replicas: 3, minReplicas: 2, template: GPU_POD}]}}}`,
			"4 pods, h100 +3, Volcano PodGroup of 3 Provisioning"},
		"RayJob, whose submitter is not in the gang": {
			`{RAY, kind: RayJob, metadata: {name: w, labels: {ray.io/gang-scheduling-enabled: "true"}},
			 spec: {entrypoint: x, rayClusterSpec:
			 {headGroupSpec: {template: GPU_POD}, workerGroupSpecs: [{groupName: a, replicas: 3, template: GPU_POD}]}}}`,
			"5 pods, h100 +4, coscheduling PodGroup of 4 Provisioning"},
		"RayJob without a submitter": {
			`{RAY, kind: RayJob, NAMED, spec: {submissionMode: HTTPMode, rayClusterSpec: {headGroupSpec: {template: GPU_POD}}}}`,
			"1 pods, h100 +1"},
		"RayJob on a cluster that exists": {`{RAY, kind: RayJob, NAMED, spec: {clusterSelector: {ray.io/cluster: c}}}`, "1 pods"},
		"RayCronJob": {
			`{RAY, kind: RayCronJob, NAMED,
			 spec: {schedule: "@daily", jobTemplate: {rayClusterSpec: {headGroupSpec: {template: GPU_POD}}}}}`,
			"2 pods, h100 +1"},

		"PyTorchJob": {
			`{KUBEFLOW, kind: PyTorchJob, NAMED, spec: {nprocPerNode: "8",
			 pytorchReplicaSpecs: {Master: {template: GPU_POD}, Worker: {replicas: 3, restartPolicy: Never, template: GPU_POD}}}}`,
			"4 pods, h100 +4"},
		"TFJob with a minimum": {
			`{KUBEFLOW, kind: TFJob, NAMED, spec: {runPolicy: {schedulingPolicy: {minAvailable: 16, queue: q}},
			 tfReplicaSpecs: {Worker: {replicas: 20, template: GPU_POD}}}}`, "20 pods, Volcano PodGroup of 16 Refused"},
		"JAXJob for a gang scheduler": {
			`{KUBEFLOW, kind: JAXJob, NAMED,
			 spec: {jaxReplicaSpecs: {Worker: {replicas: 2, template: {spec: {schedulerName: kai-scheduler, GPU_SPEC}}}}}}`,
			"2 pods, h100 +2, KAI PodGroup of 2 Provisioning"},
		"XGBoostJob": {`{KUBEFLOW, kind: XGBoostJob, NAMED, spec: {xgbReplicaSpecs: {Worker: {template: GPU_POD}}}}`, "1 pods, h100 +1"},
		"PaddleJob":  {`{KUBEFLOW, kind: PaddleJob, NAMED, spec: {paddleReplicaSpecs: {Worker: {template: GPU_POD}}}}`, "1 pods, h100 +1"},
		"MPIJob": {
			`{apiVersion: kubeflow.org/v2beta1, kind: MPIJob, NAMED, spec: {slotsPerWorker: 8,
			 mpiReplicaSpecs: {Launcher: {template: CPU_POD}, Worker: {replicas: 2, template: GPU_POD}}}}`, "3 pods, h100 +2"},
		"MPIJob, which has no workers by default": {
			`{KUBEFLOW, kind: MPIJob, NAMED, spec: {mpiReplicaSpecs: {Launcher: {template: CPU_POD}, Worker: {template: GPU_POD}}}}`,
			"1 pods"},

		"runtime alone": {torchRuntime, "0 pods"},
		"TrainJob":      {torchRuntime + `{TRAINER, kind: TrainJob, NAMED, spec: {runtimeRef: {name: torch}}}`, "2 pods, h100 +2"},
		"TrainJob with its own size, beside another": {
			torchRuntime + `{TRAINER, kind: TrainJob, metadata: {name: a},
			 spec: {runtimeRef: {name: torch}, trainer: {numNodes: 6, resourcesPerNode: {limits: {nvidia.com/gpu: 4}}}}}
---
{TRAINER, kind: TrainJob, NAMED, spec: {runtimeRef: {name: torch}}}`, "8 pods, h100 +5"},
		"TrainJob with a patch": {
			torchRuntime + `{TRAINER, kind: TrainJob, NAMED, spec: {runtimeRef: {name: torch},
			 runtimePatches: [{manager: m, trainingRuntimeSpec:
			 {template: {spec: {replicatedJobs: [{name: node, template: {spec: {template:
			  {spec: {nodeSelector: {compute.coreweave.com/node-pool: l40}}}}}}]}}}}]}}`, "2 pods, l40 +2"},
		"TrainJob with a template override": {
			torchRuntime + `{TRAINER, kind: TrainJob, NAMED, spec: {runtimeRef: {name: torch},
			 podTemplateOverrides: [{targetJobs: [{name: node}], spec: {nodeSelector: {compute.coreweave.com/node-pool: l40}}}]}}`,
			"2 pods, l40 +2"},
		"TrainJob with a spec override": {
			torchRuntime + `{TRAINER, kind: TrainJob, NAMED, spec: {runtimeRef: {name: torch},
			 podSpecOverrides: [{targetJobs: [{name: node}], nodeSelector: {compute.coreweave.com/node-pool: l40}}]}}`, "2 pods, l40 +2"},
		"TrainJob whose launcher is one of the nodes": {
			`{TRAINER, kind: TrainingRuntime, metadata: {name: mpi}, spec: {mlPolicy: {mpi: {runLauncherAsNode: true}},
			 podGroupPolicy: {coscheduling: {}}, template: {spec: {replicatedJobs: [
			 {name: launcher, template: {ANCESTOR, spec: {template: CPU_POD}}}, {name: node, template: {spec: {template: CPU_POD}}}]}}}}
---
{TRAINER, kind: TrainJob, NAMED, spec: {runtimeRef: {name: mpi, kind: TrainingRuntime},
 trainer: {numNodes: 5, resourcesPerNode: {limits: {nvidia.com/gpu: 8}}}}}`, "5 pods, h100 +5, coscheduling PodGroup of 5 Provisioning"},

		"Volcano Job": {
			`{VOLCANO, kind: Job, NAMED, spec: {queue: q, tasks: [{replicas: 1, template: CPU_POD}, {replicas: 4, template: GPU_POD},
			 {name: none, template: GPU_POD}]}}`, "5 pods, h100 +4, Volcano PodGroup of 5 Provisioning"},
		"Volcano Job that is too large": {
			`{VOLCANO, kind: Job, NAMED, spec: {tasks: [{replicas: 20, template: GPU_POD}]}}`, "20 pods, Volcano PodGroup of 20 Refused"},
		"Volcano Job with a minimum": {
			`{VOLCANO, kind: Job, NAMED, spec: {minAvailable: 2, tasks: [{replicas: 20, template: GPU_POD}]}}`,
			"20 pods, h100 +15, Volcano PodGroup of 2 Provisioning"},
		"Volcano Job with a minimum for each task": {
			`{VOLCANO, kind: Job, NAMED, spec: {tasks: [{name: a, replicas: 20, minAvailable: 1, template: CPU_POD},
			 {name: b, replicas: 20, partitionPolicy: {totalPartitions: 5, partitionSize: 4, minPartitions: 4}, template: GPU_POD}]}}`,
			"40 pods, Volcano PodGroup of 17 Refused"},
		"Volcano Job without replicas": {`{VOLCANO, kind: Job, NAMED, spec: {tasks: [{replicas: 0, template: GPU_POD}]}}`, "0 pods"},
		"Volcano CronJob": {
			`{VOLCANO, kind: CronJob, NAMED, spec: {schedule: "@daily", jobTemplate: {spec: {tasks: [{replicas: 2, template: GPU_POD}]}}}}`,
			"2 pods, h100 +2, Volcano PodGroup of 2 Provisioning"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := outcomeOf(t, test.input); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestPlanCountsThePodsThatAWorkloadHas(t *testing.T) {
	// This takes the place of the pod on h100-0.
	running := func(owner, labels string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {nodeName: h100-0, tolerations: [{key: added}], GPU_SPEC},
 metadata: {name: serve-0, uid: p, labels: {%s}, ownerReferences: [{apiVersion: x/v1, kind: %s, name: w, controller: true}]}}
---
`, labels, owner)
	}
	leader := running("StatefulSet", `leaderworkerset.sigs.k8s.io/name: w, leaderworkerset.sigs.k8s.io/group-index: "0",
	 leaderworkerset.sigs.k8s.io/worker-index: "0", leaderworkerset.sigs.k8s.io/group-key: abc`)
	lws := func(metadata, replicas, template string) string {
		return "{LWS, metadata: {name: w, " + metadata + "}, spec: {" + replicas + " leaderWorkerTemplate: {" + template + "}}}\n---\n"
	}
	const same = "workerTemplate: GPU_POD"
	const pyTorch = "{KUBEFLOW, kind: PyTorchJob, NAMED, spec: {pytorchReplicaSpecs: {Worker: {replicas: 3, template: GPU_POD}}}}"
	for name, test := range map[string]struct{ input, want string }{
		"the same":         {leader + lws("", "", same), "0 pods"},
		"more replicas":    {leader + lws("", "replicas: 3,", same), "2 pods, h100 +2"},
		"no replicas":      {leader + lws("", "replicas: 0,", same), "0 pods, h100 -1"},
		"another template": {leader + lws("", "", "workerTemplate: CPU_POD, leaderTemplate: "+anyGPU), "1 pods"},
		"no more GPUs":     {leader + lws("", "", "workerTemplate: CPU_POD"), "1 pods, h100 -1"},
		"a larger group":   {leader + lws("", "", "size: 3, "+same), "2 pods, h100 +2, LeaderWorkerSet group of 3 Provisioning"},
		"dumped":           {leader + lws("uid: w", "replicas: 3, newField: 1,", same), "0 pods"},
		"dumped and edited": {
			leader + lws("uid: w", "replicas: 1,", same) + lws("uid: w", "replicas: 3,", same), "2 pods, h100 +2"},
		"Kubeflow":                   {running("PyTorchJob", "training.kubeflow.org/job-name: w") + pyTorch, "2 pods, h100 +2"},
		"a namesake of another kind": {running("TFJob", "training.kubeflow.org/job-name: w") + pyTorch, "3 pods, h100 +3"},
		"JobSet": {
			running("Job", "jobset.sigs.k8s.io/jobset-name: w, jobset.sigs.k8s.io/job-index: '1'") +
				"{JOBSET, NAMED, spec: {replicatedJobs: [{name: a, replicas: 2, template: {spec: {template: GPU_POD}}}]}}",
			"1 pods, h100 +1"},
		"Volcano": {
			running("Job", "volcano.sh/job-name: w") + "{VOLCANO, kind: Job, NAMED, spec: {tasks: [{replicas: 4, template: GPU_POD}]}}",
			"3 pods, h100 +3, Volcano PodGroup of 3 Provisioning"},
		"Ray, scaled by its autoscaler": {
			running("RayCluster", "ray.io/cluster: w-x7k2p, ray.io/group: a") + `{RAY, kind: RayService, NAMED, spec: {rayClusterConfig:
			 {headGroupSpec: {template: GPU_POD}, workerGroupSpecs: [{groupName: a, template: GPU_POD}]}}}`, "1 pods, h100 +1"},
		"CronJob": {
			running("Job", "batch.kubernetes.io/job-name: w-29000000") +
				"{apiVersion: batch/v1, kind: CronJob, NAMED, spec: {jobTemplate: {spec: {template: GPU_POD}}}}", "0 pods"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := outcomeOf(t, test.input); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestPlanRefusesAWorkloadThatItCannotPlan(t *testing.T) {
	const unknown = "plan does not know what pods"
	const job = "template: {spec: {parallelism: 0, template: CPU_POD}}"
	for _, test := range []struct{ input, want string }{
		{"{apiVersion: argoproj.io/v1alpha1, kind: Rollout, NAMED, spec: {template: {spec: {containers: [{image: a}]}}}}", unknown},
		{"{apiVersion: extensions/v1beta1, kind: Deployment, NAMED, spec: {template: GPU_POD}}", unknown},
		{"{apiVersion: example.com/v1, kind: Model, NAMED, spec: {predictor: {resources: {limits: {nvidia.com/gpu: 8}}}}}", unknown},
		{"{apiVersion: jobset.x-k8s.io/v1alpha2, kind: Jobset, NAMED, spec: {replicatedJobs: [{template: GPU_POD}]}}", unknown},
		{"{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, NAMED}", "write it as policy/v1"},
		{"{TRAINER, kind: TrainJob, NAMED, spec: {runtimeRef: {name: torch}}}", "default/w: the input lacks ClusterTrainingRuntime torch"},
		{"{RAY, kind: RayJob, NAMED, spec: {}}", "rayClusterSpec"},
		{"{JOBSET, NAMED, spec: null}", "has no spec"},
		{"{JOBSET, NAMED, spec: {}}", "no pod template"},
		{"{JOBSET, NAMED, spec: {replicatedJobs: [{replicas: 2000000000, " + job + "}]}}", "limit of"},
		{"{JOBSET, NAMED, spec: {replicatedJobs: [{name: a, dependsOn: [{name: b}], " + job + "}]}}", "no earlier"},
		{"{LWS, NAMED, spec: {leaderWorkerTemplate: {}}}", "has no containers"},
		{"{LWS, NAMED, spec: {size: 4}}", `LeaderWorkerSet "w", field "spec.size": there is no such field`},
		{"{LWS, NAMED, spec: {replicas: two}}", `field "spec.replicas": want a whole number`},
		{"{LWS, NAMED, spec: {replicas: -1, leaderWorkerTemplate: {workerTemplate: CPU_POD}}}", "negative"},
		{"{LWS, NAMED, spec: {replicas: 2000000000, leaderWorkerTemplate: {size: 2000000000, workerTemplate: CPU_POD}}}", "limit of"},
		{"{VOLCANO, kind: Job, NAMED, spec: {minAvailable: 3, tasks: [{replicas: 2, template: CPU_POD}]}}", "minimum of 3"},
	} {
		wantOutput(t, "plan -f - "+exampleCluster, manifest(test.input), 1, "standard input:1: ", test.want)
	}
	for _, input := range []string{
		"{apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {name: dumped, uid: w}, spec: {template: GPU_POD}}",
		"{apiVersion: kyverno.io/v1, kind: ClusterPolicy, NAMED, spec: {rules: [{validate: {pattern: GPU_POD}}]}}",
		"{apiVersion: karpenter.sh/v1, kind: NodePool, NAMED, spec: {limits: {nvidia.com/gpu: 8}}}",
		"{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, NAMED, spec: {containers: {properties: {image: {}}}}}",
	} {
		wantOutput(t, "plan -f - "+exampleCluster, manifest(input), 0, "Skipped")
	}
}

func TestPlanSaysWhatItAssumesOfAWorkload(t *testing.T) {
	const jobs = "replicatedJobs: [{name: a, replicas: 2, template: {spec: {template: GPU_POD}}}]"
	for input, want := range map[string]string{
		"{JOBSET, NAMED, spec: {" + jobs + "}}":                       "JobSet default/w asks for no gang scheduling",
		"{JOBSET, QUEUED, spec: {" + jobs + "}}":                      "admission check",
		"{JOBSET, NAMED, spec: {suspend: true, " + jobs + "}}":        "planned as if it had been resumed",
		"{JOBSET, metadata: {name: w, uid: w}, spec: {" + jobs + "}}": "remove its metadata.uid",
	} {
		wantOutput(t, "plan -f - "+exampleCluster, manifest(input), 0, want)
	}
}

func TestPlanGivesAWorkloadItsVolumes(t *testing.T) {
	const mounting = "{spec: {containers: [{name: main, volumeMounts: [{name: data, mountPath: /data}]}]}}"
	for _, input := range []string{
		"{LWS, NAMED, spec: {leaderWorkerTemplate: {volumeClaimTemplates: [{metadata: {name: data}}], workerTemplate: CPU_POD}}}",
		"{VOLCANO, kind: Job, NAMED, spec: {volumes: [{mountPath: /data, volumeClaim: {}}], tasks: [{replicas: 1, template: CPU_POD}]}}",
		"{JOBSET, NAMED, spec: {volumeClaimPolicies: [{templates: [{metadata: {name: data}}]}], " +
			"replicatedJobs: [{name: a, template: {spec: {template: " + mounting + "}}}]}}",
	} {
		if got, want := outcomeOf(t, zonalClass+"---\n"+input), "1 pods, l40 +1"; got != want {
			t.Errorf("%s: got %s, want %s", input, got, want)
		}
	}
}

func TestPlanExplainsARefusedGangOnce(t *testing.T) {
	input := manifest("{LWS, NAMED, spec: {leaderWorkerTemplate: {size: 20, workerTemplate: GPU_POD}}}")
	if _, output := runCommand("plan -f - "+exampleCluster, input); strings.Count(output, "Gang default/w-0 needs 20 nodes") != 1 {
		t.Error(output)
	}
}
