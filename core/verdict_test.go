package core

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

func TestVerdictNamesEachTrouble(t *testing.T) {
	for name, c := range map[string]struct {
		cause func(w *world, gpu *pool)
		want  map[string][]string
	}{
		"unready node": {
			func(w *world, _ *pool) {
				w.editNode("gpu-0", func(n *corev1.Node) {
					n.Status.Conditions = []corev1.NodeCondition{{
						Type: corev1.NodeReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now(),
						Message: "PLEG is not healthy",
					}}
				})
			},
			map[string][]string{
				"status":     {"1 node is not ready: gpu-0", "not been ready for 2m40s"},
				"node gpu-0": {"PLEG is not healthy"},
			},
		},
		"lost devices": {
			func(w *world, _ *pool) { w.publish("gpu-0") },
			map[string][]string{"status": {"1 node lacks devices: gpu-0", "0 of 2"}},
		},
		"back-off": {
			func(w *world, gpu *pool) {
				w.ordersFail = true
				gpu.increaseErr = &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: "stock", Message: "sold out"}
				w.claiming("train", 2, gpus(2))
			},
			map[string][]string{"status": {"00:05:40 UTC, for another 2m40s", "sold out"}, "group gpu": {"until 2000-01-01 00:05:40"}},
		},
		"override": {
			func(w *world, _ *pool) { w.override("gpu.yaml", "labelz: {}") },
			map[string][]string{
				"status":    {"override for group gpu is ignored"},
				"group gpu": {"override for group gpu is ignored", "labelz"},
			},
		},
		"override under another key": {
			func(w *world, _ *pool) { w.override("first", "group: id-gpu\nlabels: [") },
			map[string][]string{"group gpu": {"is ignored"}},
		},
		"override for no group": {
			func(w *world, _ *pool) { w.override("gpuu", "labels: {a: b}") },
			map[string][]string{"status": {"no node group has the name or id gpuu"}},
		},
		"failed repair": {
			func(w *world, gpu *pool) {
				gpu.neverJoins = true
				gpu.deleteErr = errors.New("locked")
				w.resize(gpu, 2)
				w.run(25 * time.Minute)
			},
			map[string][]string{"troubles": {"Group gpu could not be cleared of failed orders", "locked"}},
		},
		"pod that the scheduler leaves": {
			func(w *world, _ *pool) {
				w.pinned("stuck", "absent", "cpu=1")
				w.run(10 * time.Minute)
			},
			map[string][]string{"troubles": {"1 pod has room, but no node", "default/stuck-0"}},
		},
		"refused pods": {
			func(w *world, _ *pool) { w.deploy("huge", 2, "cpu=100") },
			map[string][]string{"status": {"No group takes 2 pods", "Insufficient cpu (groups cpu, gpu)"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			gpu := gpuPool()
			scenario(t, func(w *world) {
				w.run(stepTime)
				w.wantAnswer("status", "All is well", "Last loop: 20s ago")
				c.cause(w, gpu)
				w.run(3 * time.Minute)
				w.wantAnswer("status", "attention")
				for question, parts := range c.want {
					w.wantAnswer(question, parts...)
				}
			}, cpuPool(1), gpu)
		})
	}
}

func TestVerdictNoticesAStalledLoop(t *testing.T) {
	scenario(t, func(w *world) {
		w.loop()
		time.Sleep(10 * time.Minute)
		w.wantAnswer("status", "needs attention", "No loop has ended for 10m")
		w.wantAnswer("node cpu-0", "No loop has ended for 10m")
	}, cpuPool(1))
}

func TestPendingPodsIncludeThoseThatTheLoopIgnores(t *testing.T) {
	scenario(t, func(w *world) {
		unseen := func(p *corev1.Pod) { p.Spec.SchedulerName = "volcano" }
		w.deploy("gated", 1, "cpu=1", unseen, func(p *corev1.Pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "queue"}} })
		w.deploy("other", 1, "cpu=1", unseen)
		w.deploy("named", 1, "cpu=1", unseen, fixture.Sharing("absent"))
		w.deploy("made", 1, "cpu=1", unseen, func(p *corev1.Pod) {
			p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("typo")}}
		})
		w.run(3 * time.Minute)
		w.wantAnswer("pods", "default/gated-0 Ignored", "scheduling gate queue", "default/other-0", "volcano",
			"ResourceClaim absent does not exist", "ResourceClaimTemplate typo")
		w.wantAnswer("status", "Pending pods: 4", "2 pods wait for a ResourceClaim")
	}, cpuPool(1))
}

func TestRefusalsGiveFiguresAndNames(t *testing.T) {
	full := gpuPool()
	full.max = 1
	full.size = "cpu=64 memory=2112109804Ki"
	tainted := &pool{name: "tainted", max: 9, size: cpuNode, taints: []corev1.Taint{fixture.Taint("dedicated")}}
	scenario(t, func(w *world) {
		w.daemonSet("agent", "cpu=500m", nil)
		w.deploy("huge", 1, "cpu=100 memory=3Ti")
		w.deploy("picky", 1, "cpu=1", fixture.Selecting("disk=ssd "+poolLabel+"=gpu"))
		w.deploy("zoned", 1, "cpu=1", func(p *corev1.Pod) {
			p.Spec.Affinity = onlyOn("")
			p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms = []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{
					{Key: "zone", Operator: corev1.NodeSelectorOpIn, Values: []string{"a", "b"}},
				},
			}}
		})
		w.claiming("greedy", 1, gpus(3))
		w.claiming("train", 2, gpus(2))
		w.run(time.Minute)
		w.wantAnswer("pod huge-0", "It asks for 100 cpu, and the largest new node has 63.5 free",
			"It asks for 100 cpu, and a new node has 15.5 free", "It asks for 3 TiB of memory, and a new node has 64 GiB free",
			"does not tolerate the taint dedicated", "max node group size reached (1). It would not fit a new node anyway")
		w.wantAnswer("pod picky-0", "No group's new node has the label disk=ssd", poolLabel+"=gpu, and a new node has "+poolLabel+"=cpu")
		w.wantAnswer("pod zoned-0", "zone In [a, b], and a new node has no such label")
		w.wantAnswer("pod greedy-0", "It would not fit a new node of gpu anyway", "3 devices of class gpu.nvidia.com, and a new node has 2")
		w.wantAnswer("pod train-1", "gpu max node group size reached (1)")
		w.wantNotInAnswer("pod train-1", "anyway")
		w.wantAnswer("group gpu", "resource memory 1.967 TiB")
	}, cpuPool(0), full, tainted)
}

func TestGPUsStayPaidForWhenTheirSlicesVanish(t *testing.T) {
	for name, label := range map[string]string{"in a group": "gpu", "in no group": ""} {
		t.Run(name, func(t *testing.T) {
			gpu := gpuPool()
			gpu.declares = ""
			gpu.register = func(_ int, n *corev1.Node) { n.Labels[poolLabel] = label }
			scenario(t, func(w *world) {
				w.claiming("train", 1, gpus(1))
				w.run(stepTime)
				w.wantAnswer("status", "paid for: 1 of 2")
				w.publish("gpu-0")
				w.run(10 * time.Minute)
				w.wantAnswer("status", "paid for: 1 of 2")
			}, gpu)
		})
	}
}

func TestErrorsLeadBack(t *testing.T) {
	scenario(t, func(w *world) {
		w.loop()
		for path, want := range map[string]string{
			"/nodes?group=cpuu": "there are: cpu", "/decisions?group=cpuu": "there are: cpu", "/group?name=cpuu": "there are: cpu",
			"/node?name=cpu": `href="search?name=cpu"`, "/a/b/c": `<base href="../../">`,
		} {
			reply := httptest.NewRecorder()
			w.autoscaler.StatusHandler(nil).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, http.NoBody))
			if page := reply.Body.String(); reply.Code != http.StatusNotFound || !strings.Contains(page, want) ||
				!strings.Contains(page, `href="./">Status`) {
				t.Errorf("%s gave %d without %q or a way back:\n%.300s", path, reply.Code, want, page)
			}
		}
	}, cpuPool(1))
}
