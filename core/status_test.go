package core

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/taints"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/explain"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

var updateSnapshot = flag.Bool("update-snapshot", false, "rewrite the sample of the snapshot format")

func (w *world) get(path string, flags ...string) string {
	reply := httptest.NewRecorder()
	w.autoscaler.StatusHandler(flags).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, http.NoBody))
	return reply.Body.String()
}

func ask[T any](w *world, route string) (answer T) {
	w.t.Helper()
	text := w.get("/api/v1/" + route)
	if err := json.Unmarshal([]byte(text), &answer); err != nil {
		w.t.Fatalf("%s: %s", route, text)
	}
	return answer
}

// answer takes a question such as "node cpu-0", and drops the padding of columns.
func (w *world) answer(question string) string {
	kind, name, _ := strings.Cut(question, " ")
	return strings.Join(strings.Fields(w.get("/api/v1/"+kind+"?format=table&name="+name)), " ")
}

func (w *world) wantAnswer(question string, parts ...string) {
	w.t.Helper()
	text := w.answer(question)
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.t.Errorf("explain %s lacks %q:\n%s", question, part, text)
		}
	}
}

func (w *world) wantDecisions(want ...string) {
	w.t.Helper()
	var got []string
	for _, decision := range slices.Backward(ask[explain.List[explain.Decision]](w, "decisions").Items) {
		got = append(got, decision.Kind+": "+decision.Message)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		w.t.Errorf("decisions (-want +got):\n%s", diff)
	}
}

func gpuPool() *pool {
	return &pool{
		name:     "gpu",
		max:      9,
		nodes:    1,
		size:     gpuNode,
		declares: "nvidia.com/gpu=2",
		devices:  publishing(twoGPUs),
		lag:      2 * time.Minute,
	}
}

func TestExplainFollowsAPodToItsNode(t *testing.T) {
	gpu := gpuPool()
	gpu.max = 2
	scenario(t, func(w *world) {
		w.claiming("train", 2, gpus(2))
		pod := "pod " + fixture.Namespace + "/train-1"
		w.run(stepTime)
		w.wantAnswer(pod, "too new")
		w.run(stepTime)
		w.wantAnswer(pod, "waits for a node of group gpu", "cpu cannot allocate all claims", "gpu fits")
		w.run(bootTime + 2*stepTime)
		w.wantAnswer(pod, "State: Waiting Node: gpu-1", "waits for 2 devices of gpu.nvidia.com")
		w.wantAnswer("node gpu-1", "State: Starting Lacks: 2 devices of gpu.nvidia.com", "GPUs in use: 0 of 2", "/train-1")
		w.wantAnswer("status", "of those paid for: 2 of 4", "gpu-1 gpu Starting It waits for 2 devices", "1 pod Waiting",
			"Decided to grow group gpu from 1 to 2 for 1 pod")
		w.run(3 * time.Minute)
		w.wantAnswer(pod, "It is on node gpu-1")
		w.wantAnswer("status", "All is well", "4 of 4")
		w.wantNotInAnswer("status", "Starting")
		w.wantAnswer("pod absent", `there is no pod "default/absent"`)
		w.wantAnswer("volume x", "group, node, pod, provisioningrequest by name")
	}, &pool{name: "cpu", max: 9, size: cpuNode}, gpu)
}

func TestExplainNamesBackOffsAndIgnoredPods(t *testing.T) {
	cpu := &pool{
		name:        "cpu",
		max:         9,
		size:        cpuNode,
		increaseErr: &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: "stock", Message: "<b>sold\x1b[2Jout</b>"},
	}
	scenario(t, func(w *world) {
		w.ordersFail = true
		w.deploy("web", 1, "cpu=1")
		w.deploy("filler", 1, "cpu=1", fixture.Priority(-100))
		w.deploy("other", 1, "cpu=1", func(p *corev1.Pod) { p.Spec.SchedulerName = "other" })
		pod := "pod " + fixture.Namespace + "/"
		w.run(2 * stepTime)
		w.wantAnswer(pod+"web-0", "The order from group cpu failed")
		w.run(stepTime)
		w.wantAnswer(pod+"web-0", "cpu in backoff after failed scale-up (OutOfResource.stock: <b>sold [2Jout</b>)",
			"bare not ready for scale-up (it has no template)")
		w.wantAnswer(pod+"filler-0", "below --expendable-pods-priority-cutoff=-10")
		w.wantAnswer(pod+"other-0", "No scheduler has marked it unschedulable")
		if page := w.get("/"); strings.Contains(page, "<b>sold") || strings.Count(page, "&lt;b&gt;sold") != 3 {
			t.Errorf("the cloud's message did not stay text:\n%s", page)
		}
		w.loopsFail = true
		w.refreshErr = errors.New("the cloud is away")
		w.run(stepTime)
		w.wantAnswer("group cpu", "may be out of date: refreshing provider fake: the cloud is away", "It is backed off")
		w.stop()
		w.run(stepTime)
		w.wantAnswer("status", "No loop has succeeded yet", "the cloud is away")
		w.wantAnswer("snapshot", "no loop has succeeded yet")
	}, cpu, &pool{name: "bare", max: 9, size: cpuNode, undeclared: true})
}

func TestExplainSaysWhenANodeGoes(t *testing.T) {
	cpu := &pool{name: "cpu", max: 9, nodes: 4, size: cpuNode}
	scenario(t, func(w *world) {
		w.scaleDown()
		w.options.ScaleDown.DelayAfterAdd = 10 * time.Minute
		w.options.ScaleDown.GrowthHoldsAllGroups = true
		w.pinned("busy", "cpu-0", "cpu=12")
		w.pinned("small", "cpu-1", "cpu=1")
		w.editNode("cpu-2", func(n *corev1.Node) {
			n.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
		})
		w.run(2 * stepTime)
		w.wantAnswer("node cpu-0", "75% of its cpu is requested, which is above the threshold")
		w.wantAnswer("node cpu-1", "can go in 40s, when its timer runs out", "Can go at: 2000-01-01 00:01:00 UTC",
			"Pods to move POD "+fixture.Namespace+"/small-0")
		w.wantAnswer("node cpu-2", "annotated cluster-autoscaler.kubernetes.io/scale-down-disabled=true")
		w.deploy("large", 1, "cpu=32")
		w.run(2 * stepTime)
		w.wantAnswer("node cpu-3", "can go in 10m0s, when the cluster's cool-down ends")
		w.run(15 * time.Minute)
		w.wantAnswer("decisions", "Decided to remove node cpu-3, which is empty", "Decided to remove node cpu-1 and move its 1 pod")
		w.wantAnswer("group id-cpu", "Target, last hour: 2 to 4")
		w.run(70 * time.Minute)
		if history := ask[explain.Group](w, "group?name=cpu").History; len(history) != 1 || history[0].Target != 2 {
			t.Errorf("after a quiet hour the history is %+v", history)
		}
	}, cpu, &pool{name: "large", max: 1, size: gpuNode})
}

func TestExplainedTemplateCanBePastedAsAnOverride(t *testing.T) {
	source := gpuPool()
	source.labels = "team=a"
	source.devices = publishing(staticMIG, twoNICs)
	source.equip = func(_ int, n *corev1.Node) {
		n.Labels["late"] = "true"
		n.Labels["team"] = "b"
	}
	fresh := &pool{name: "fresh", max: 9, size: cpuNode, undeclared: true}
	scenario(t, func(w *world) {
		w.override("gpu", "{labels: {tier: '1'}, taints: [{key: soft, effect: PreferNoSchedule}]}")
		w.run(stepTime)
		w.wantAnswer("group gpu", "resource cpu 64 provider -", "resource nvidia.com/gpu (absent) learnt 2", "label team b learnt a",
			"label tier 1 override (absent)", "devices gpu.nvidia.com 6 1g.10gb, 2 4g.40gb learnt", "gpu.yaml: | devices:")

		entry, want := ask[explain.Group](w, "group?name=gpu").Template.Override, w.template(source)
		w.override("copy", strings.Replace(entry, "group: id-gpu", "group: fresh", 1))
		w.run(stepTime)
		w.wantNoEvent("TemplateOverrideInvalid")
		got := w.template(fresh)
		summary := func(t *cacontext.TemplateNodeInfo) []any {
			return []any{t.Node.Labels, t.Node.Spec.Taints, t.Node.Status.Allocatable, t.GPUs, t.Devices[0].Shape, t.Devices[1].Shape}
		}
		if diff := cmp.Diff(summary(want), summary(got)); diff != "" {
			t.Errorf("the pasted template differs (-want +got):\n%s\n%s", diff, entry)
		}
	}, source, fresh)
}

func TestGPUsInUseCountPartsOfThem(t *testing.T) {
	mig := gpuPool()
	mig.devices = publishing(staticMIG)
	plugin := &pool{name: "plugin", max: 1, nodes: 1, size: gpuNode + " " + eightGPUs}
	scenario(t, func(w *world) {
		w.claiming("infer", 1, profile(1, "4g.40gb"))
		w.deploy("serve", 2, "cpu=1 nvidia.com/gpu=3")
		w.run(2 * stepTime)
		w.wantAnswer("group gpu", "GPUs in use: 0.57 of 2")
		w.wantAnswer("group plugin", "GPUs in use: 6 of 8")
	}, mig, plugin)
}

// With the race detector, this also shows that a reader touches nothing that the next loop changes.
func TestListsArePagedAndReadBesideTheLoop(t *testing.T) {
	scenario(t, func(w *world) {
		w.scaleDown()
		w.claiming("train", 3, gpus(2))
		w.loop()
		if list := ask[explain.List[explain.Node]](w, "nodes?page=9&group=cpu"); list.Total != 130 || list.Page != 2 ||
			len(list.Items) != 30 {
			t.Errorf("the last page is %d, with %d of %d nodes", list.Page, len(list.Items), list.Total)
		}
		if page := w.get("/nodes?group=cpu"); strings.Count(page, `href="node?`) != 100 ||
			!strings.Contains(page, `href="nodes?group=cpu&amp;page=2">Next`) {
			t.Errorf("the first page is:\n%s", page)
		}
		for range 5 {
			var readers sync.WaitGroup
			for _, path := range []string{"/", "/nodes", "/pods", "/group?name=gpu", "/node?name=gpu-0", "/api/v1/snapshot"} {
				readers.Go(func() { w.get(path) })
			}
			w.run(stepTime)
			readers.Wait()
		}
	}, &pool{name: "cpu", max: 200, nodes: 130, size: cpuNode}, gpuPool())
}

// dryRun fails the test on any write to the API server.
func (w *world) dryRun() {
	w.scaleDown()
	w.options.DryRun = true
	w.apiErr = func(action k8stesting.Action) error {
		if !slices.Contains([]string{"get", "list", "watch"}, action.GetVerb()) &&
			action.GetResource().Resource != "selfsubjectaccessreviews" {
			w.t.Errorf("a dry run sent %s on %s", action.GetVerb(), action.GetResource().Resource)
		}
		return nil
	}
}

func TestDryRunComparesOrdersWithTheRealTargets(t *testing.T) {
	cpu, other := &pool{name: "cpu", max: 9, size: cpuNode}, &pool{name: "other", max: 9, size: "cpu=1 memory=1Gi", soldOut: true}
	scenario(t, func(w *world) {
		w.dryRun()
		w.deploy("web", 3, "cpu=10")
		w.run(5 * time.Minute)
		w.wantAnswer("pod "+fixture.Namespace+"/web-0", "Dry run", "It would get a new node of group cpu")
		w.resize(cpu, 2)
		w.resize(other, 1)
		w.run(stepTime)
		w.resize(cpu, 3)
		w.run(20 * time.Minute)
		w.wantHistory(cpu, 0, 2, 3)
		w.wantHistory(other, 0, 1)
		w.wantDecisions(
			"ScaleUp: Would grow group cpu from 0 to 3 for 3 pods",
			"Diverged: Would still grow group cpu from 0 to 3, and nobody has done so for a minute",
			"Diverged: The real target of group cpu went from 0 to 2; the plan was 3",
			"Diverged: The real target of group other went from 0 to 1; the plan was to leave it",
			"ScaleUp: Would grow group cpu from 2 to 3 for 1 pod",
			"Agreed: The real target of group cpu went from 2 to 3, as planned",
			"Repair: Would stop waiting for 1 node of group other after 15m40s",
			"Repair: Would withdraw 1 node from group other that never arrived")
	}, cpu, other)
}

func TestDryRunComparesRemovalsAndLeavesOthersTaints(t *testing.T) {
	cpu := &pool{name: "cpu", min: 2, max: 9, nodes: 3, size: cpuNode, keepsNodes: true}
	scenario(t, func(w *world) {
		w.dryRun()
		w.pinned("busy", "cpu-2", "cpu=12")
		w.run(10 * time.Minute)
		w.deploy("huge", 1, "cpu=100") // it pauses removals for one loop
		w.run(2 * stepTime)
		w.wantAnswer("node cpu-0", "It would be removed now")
		w.wantAnswer("node cpu-1", "minimum size of 2")
		for _, name := range []string{"cpu-0", "cpu-2"} {
			w.editNode(name, func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{taints.New(taints.Deletion, time.Now())} })
		}
		w.run(stepTime)
		w.wantHistory(cpu, 3)
		w.wantDecisions(
			"ScaleDown: Would remove node cpu-0, which is empty",
			"Diverged: Would still remove node cpu-0, and nobody has done so for a minute",
			"Agreed: Node cpu-0 is really being removed, as planned",
			"Diverged: Node cpu-2 is really being removed; the plan was to keep it: 75% of its cpu is requested, which is above the threshold")
		w.stop()
		w.run(time.Minute)
	}, cpu)
}

func TestDryRunStartsFromStoredLessons(t *testing.T) {
	gpu := gpuPool()
	scenario(t, func(w *world) {
		w.run(stepTime)
		w.stop()
		w.resize(gpu, 0)
		w.dryRun()
		w.claiming("train", 2, gpus(2))
		w.run(2 * stepTime)
		w.wantDecisions("ScaleUp: Would grow group gpu from 0 to 2 for 2 pods")
	}, gpu)
}

// The sample is version 1 of a stored format, which package cli's tests read. A release may add fields to it.
func TestSnapshotKeepsItsFormatAndHoldsNoSecret(t *testing.T) {
	const sample, secret = "testdata/snapshot.v1.json", "hunter2"
	leak := func(p *corev1.Pod) {
		c := &p.Spec.Containers[0]
		c.Env = []corev1.EnvVar{{Name: "TOKEN", Value: secret}}
		c.Command = []string{secret}
		c.Args = []string{secret}
		c.Image = secret
		c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{secret}}}}
		p.Annotations = map[string]string{
			corev1.LastAppliedConfigAnnotation:               secret,
			"cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
		}
		p.Spec.Volumes = []corev1.Volume{
			{
				Name:         "v",
				VolumeSource: corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{VolumeAttributes: map[string]string{"key": secret}}},
			},
		}
		p.Status.Message = secret
		p.Status.ContainerStatuses = []corev1.ContainerStatus{
			{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Message: secret}}},
		}
	}
	gpu := gpuPool()
	cpu := &pool{
		name:       "cpu",
		max:        9,
		nodes:      1,
		size:       cpuNode,
		own:        func(g *config.Group) { g.UtilizationThreshold = 0.25 },
		staticPods: []*corev1.Pod{fixture.Pod("proxy", "cpu=1", leak)},
	}
	scenario(t, func(w *world) {
		w.override("cpu", "labels: {tier: web}")
		w.daemonSet("agent", "cpu=1", nil, leak)
		w.run(stepTime)
		w.resize(gpu, 0)
		w.resize(cpu, 2)
		claim := gpus(1)
		claim.Devices.Config = []resourcev1.DeviceClaimConfiguration{{DeviceConfiguration: resourcev1.DeviceConfiguration{
			Opaque: &resourcev1.OpaqueDeviceConfiguration{Parameters: runtime.RawExtension{Raw: fmt.Appendf(nil, "%q", secret)}},
		}}}
		w.claiming("train", 5, claim, leak)
		w.loop()
		saved := w.get("/api/v1/snapshot", "--max-nodes-total=4")
		if strings.Contains(saved, secret) || w.podsOn("cpu-0")[0].Spec.Containers[0].Args[0] != secret {
			t.Errorf("the snapshot holds a secret, or took it from the original:\n%s", saved)
		}
		if *updateSnapshot {
			w.must(os.WriteFile(sample, []byte(saved), 0o644))
		}
		want, err := os.ReadFile(sample)
		w.must(err)
		// The other lines are Kubernetes' own formats, and the learnt templates', which has a sample of its own.
		if diff := cmp.Diff(strings.Split(string(want), "\n")[:2], strings.Split(saved, "\n")[:2]); diff != "" {
			t.Errorf("the format has changed (-sample +now):\n%s", diff)
		}
	}, cpu, gpu)
}
