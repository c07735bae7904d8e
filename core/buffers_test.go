package core

import (
	"errors"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/requests"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

const (
	bufferReady = "ReadyForProvisioning True AttributesSetSuccessfully"
	injected    = "Provisioning True FakePodsInjected"
)

func (w *world) managedTemplate(buffer string) *corev1.PodTemplate {
	w.t.Helper()
	template := get[corev1.PodTemplate](w, fixture.Namespace, "capacitybuffer-"+buffer+"-pod-template")
	if template == nil {
		w.t.Fatalf("buffer %s has no managed template", buffer)
	}
	return template
}

func TestBufferOfGPUNodesIsKeptAndRefilled(t *testing.T) {
	gpu := draPool(1)
	batchScenario(t, func(w *world) {
		w.emptyDRAPools()
		w.stop()
		w.scaleDown()
		w.podTemplate("worker", "cpu=1", 8)
		buffer := w.apply(apis.CapacityBuffer, "spare", "{podTemplateRef: {name: worker}, replicas: 2}")
		w.run(4 * time.Minute)
		w.stop()
		w.run(10 * time.Minute)
		buffer.want(injected)
		w.wantHistory(gpu, 0, 2)
		w.wantEvent("TriggeredScaleUp", "spare: for 2 of its pods")
		w.wantAnswer("cb spare", "2 It has room on a node that is ready")
		w.wantAnswer("pods", "None")

		job := w.claiming("job", 1, gpus(8))
		w.run(stepTime)
		w.wantRunning(job, 1)
		w.run(10 * time.Minute)
		w.wantHistory(gpu, 0, 2, 3)

		job.replicas = 0
		w.run(5 * time.Minute)
		w.wantHistory(gpu, 0, 2, 3, 2)
		buffer.delete()
		w.run(5 * time.Minute)
		w.wantNodes("")
		if len(w.evicted) > 0 {
			t.Errorf("pod %s was evicted", w.evicted[0].Name)
		}
	}, gpu)
}

func TestGangTakesABuffersRoom(t *testing.T) {
	cpu := cpuPool(2)
	batchScenario(t, func(w *world) {
		w.podTemplate("big", "cpu=12", 0)
		w.apply(apis.CapacityBuffer, "spare", "{podTemplateRef: {name: big}, replicas: 2}")
		w.run(time.Minute)
		r := w.request("gang", requests.Atomic, "big", 2)
		w.loop()
		r.want(found)
		w.run(3 * time.Minute)
		w.wantHistory(cpu, 2, 4)
	}, cpu)
}

func TestSpareRoomMovesToFreeANodeAndExpendableRoomIsNotKept(t *testing.T) {
	cpu := cpuPool(2)
	batchScenario(t, func(w *world) {
		w.scaleDown()
		w.pinned("web", "cpu-1", "cpu=10")
		w.podTemplate("small", "cpu=2", 0)
		w.podTemplate("cheap", "cpu=12", 0, fixture.Priority(-11))
		w.apply(apis.CapacityBuffer, "small", "{podTemplateRef: {name: small}, replicas: 2}")
		w.apply(apis.CapacityBuffer, "cheap", "{podTemplateRef: {name: cheap}, replicas: 2}")
		w.run(6 * time.Minute)
		w.wantHistory(cpu, 2, 1)
		w.wantAnswer("cb cheap", "--expendable-pods-priority-cutoff")
	}, cpu)
}

func TestBufferCountsTheLargerOfReplicasAndPercentageWithinItsLimits(t *testing.T) {
	batchScenario(t, func(w *world) {
		w.podTemplate("small", "cpu=100m", 2)
		template := get[corev1.PodTemplate](w, fixture.Namespace, "small").Template
		w.put(&appsv1.Deployment{
			ObjectMeta: controllerMeta("w"),
			Spec:       appsv1.DeploymentSpec{Replicas: new(int32(10)), Template: template},
		})
		w.put(&appsv1.ReplicaSet{ObjectMeta: controllerMeta("w"), Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(0)), Template: template}})
		w.put(&appsv1.StatefulSet{
			ObjectMeta: controllerMeta("w"),
			Spec:       appsv1.StatefulSetSpec{Replicas: new(int32(4)), Template: template},
		})
		w.put(&batchv1.Job{ObjectMeta: controllerMeta("w"), Spec: batchv1.JobSpec{Parallelism: new(int32(6)), Template: template}})
		w.put(&corev1.ReplicationController{
			ObjectMeta: controllerMeta("w"),
			Spec:       corev1.ReplicationControllerSpec{Replicas: new(int32(8)), Template: &template},
		})
		const small = "podTemplateRef: {name: small}, "
		cases := map[batchObject]string{}
		for i, c := range [][2]string{
			{small + "replicas: 5, limits: {cpu: 300m, memory: 1}", "replicas: 3"},
			{small + "replicas: 2, limits: {cpu: 9}", "replicas: 2"},
			{small + "limits: {gpu.nvidia.com.deviceclass.resource.k8s.io/devices: 9}", "replicas: 4"},
			{small + "replicas: 2, limits: {memory: 1Gi}", "limits names no resource"},
			{small + "percentage: 50", "give replicas"},
			{small + "replicas: 0", "BufferIsEmpty"},
			{"scalableRef: {apiGroup: apps, kind: Deployment, name: w}, percentage: 21", "replicas: 3"},
			{"scalableRef: {apiGroup: apps, kind: Deployment, name: w}, percentage: 50, replicas: 2", "replicas: 5"},
			{"scalableRef: {apiGroup: apps, kind: Deployment, name: w}, percentage: 50, replicas: 7", "replicas: 7"},
			{"scalableRef: {apiGroup: apps, kind: Deployment, name: w}, percentage: 50, replicas: 7, limits: {cpu: 600m}", "replicas: 6"},
			{"scalableRef: {apiGroup: apps, kind: ReplicaSet, name: w}, percentage: 50, replicas: 1", "replicas: 1"},
			{"scalableRef: {apiGroup: apps, kind: ReplicaSet, name: w}, limits: {cpu: 700m}", "replicas: 7"},
			{"scalableRef: {apiGroup: apps, kind: StatefulSet, name: w}, percentage: 150", "replicas: 6"},
			{"scalableRef: {apiGroup: batch, kind: Job, name: w}, percentage: 50", "replicas: 3"},
			{"scalableRef: {apiGroup: core, kind: ReplicationController, name: w}, percentage: 50", "replicas: 4"},
		} {
			cases[w.apply(apis.CapacityBuffer, string(rune('a'+i)), "{%s}", c[0])] = c[1]
		}
		w.run(40 * time.Second)
		for buffer, want := range cases {
			buffer.wantStatus(want)
		}
	}, draPool(1))
}

func TestBufferTakesTheNewestPodOfAnyScalableKind(t *testing.T) {
	batchScenario(t, func(w *world) {
		w.kube.Resources = append(w.kube.Resources, &metav1.APIResourceList{
			GroupVersion: "example.com/v1", APIResources: []metav1.APIResource{{Name: "herds", Kind: "Herd", Namespaced: true}},
		})
		w.dynamic.PrependReactor("get", "herds", func(action k8stesting.Action) (bool, runtime.Object, error) {
			status := map[string]any{"replicas": int64(8), "selector": "herd=a"}
			return action.GetSubresource() == "scale", &unstructured.Unstructured{Object: map[string]any{"status": status}}, nil
		})
		w.deploy("older", 1, "cpu=1", fixture.Labelled("herd=a"))
		w.run(stepTime)
		w.deploy("newer", 1, "cpu=3", fixture.Labelled("herd=a"))
		w.run(stepTime)
		buffer := w.apply(apis.CapacityBuffer, "spare", "{scalableRef: {apiGroup: example.com, kind: Herd, name: a}, percentage: 25}")
		w.run(stepTime)
		buffer.wantStatus("replicas: 2")
		if spec := w.managedTemplate("spare").Template.Spec; spec.NodeName != "" ||
			spec.Containers[0].Resources.Requests.Cpu().Value() != 3 {
			t.Errorf("the managed template is %v", spec.String())
		}
	}, cpuPool(1))
}

func TestBufferFollowsItsTemplateThroughAdmission(t *testing.T) {
	batchScenario(t, func(w *world) {
		w.options.Buffers.Admit = true
		w.podTemplate("small", "cpu=1", 0, func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "TOKEN", Value: "hunter2"}}
		})
		name := strings.Repeat("n", 253)
		buffer := w.apply(apis.CapacityBuffer, name, "{podTemplateRef: {name: small}, limits: {cpu: 12}}")
		w.run(stepTime)
		buffer.wantStatus("replicas: 6") // with the sidecar
		managed := w.managedTemplate(name[:225])
		if text := managed.String(); !metav1.IsControlledBy(managed, buffer.get()) || strings.Contains(text, "kube-api-access") ||
			strings.Contains(text, "hunter2") {
			t.Errorf("the managed template is %s", text)
		}

		w.apiErr = func(action k8stesting.Action) error {
			if action.Matches("create", "pods") {
				return apierrors.NewInternalError(errors.New("failed calling webhook"))
			}
			return nil
		}
		w.podTemplate("small", "cpu=3", 0)
		w.run(stepTime)
		buffer.want(bufferReady)
		buffer.wantStatus("replicas: 6")
		w.stop()
		w.apiErr = nil
		w.run(stepTime)
		buffer.wantStatus("replicas: 3")
		w.podTemplate("small", "cpu=5", 0)
		w.run(stepTime)
		buffer.wantStatus("replicas: 2")
	}, cpuPool(1))
}

func TestOlderBuffersHaveFirstClaimOnAResourceQuota(t *testing.T) {
	batchScenario(t, func(w *world) {
		quota := func(name, hard, used string, scopes ...corev1.ResourceQuotaScope) {
			w.put(&corev1.ResourceQuota{ObjectMeta: controllerMeta(name), Spec: corev1.ResourceQuotaSpec{Scopes: scopes},
				Status: corev1.ResourceQuotaStatus{Hard: fixture.Resources(hard), Used: fixture.Resources(used)}})
		}
		quota("team", "requests.cpu=10 pods=1 limits.cpu=1", "requests.cpu=3")
		quota("deadlines", "cpu=0", "", corev1.ResourceQuotaScopeTerminating)
		w.podTemplate("small", "cpu=1", 0)
		older := w.apply(apis.CapacityBuffer, "z", "{podTemplateRef: {name: small}, replicas: 5}")
		time.Sleep(time.Second)
		newer := w.apply(apis.CapacityBuffer, "a", "{podTemplateRef: {name: small}, replicas: 5}")
		w.run(stepTime)
		older.want("LimitedByQuotas False ResourceQuotasAllocated")
		newer.want("LimitedByQuotas True ResourceQuotasAllocated", "team leaves room for 2 of 5")
		quota("team", "requests.cpu=10", "requests.cpu=1")
		w.run(stepTime)
		newer.wantStatus("replicas: 4")
	}, cpuPool(1))
}

func TestInjectionReadsOnlyTheStatus(t *testing.T) {
	cpu := cpuPool(0)
	batchScenario(t, func(w *world) {
		w.options.Buffers.Controller = false
		w.podTemplate("big", "cpu=12", 0)
		const active, ready = "provisioningStrategy: buffer.x-k8s.io/active-capacity, replicas: 1, ", "conditions: [{type: ReadyForProvisioning, status: 'True'}]"
		cases := map[batchObject]string{}
		for i, c := range [][2]string{
			{active + "podTemplateRef: {name: big}, podTemplateGeneration: 0, " + ready, injected},
			{active + "podTemplateRef: {name: big}, podTemplateGeneration: 7, " + ready, "Provisioning"},
			{"provisioningStrategy: other, replicas: 1, podTemplateRef: {name: big}, " + ready, "Provisioning"},
			{active + "podTemplateRef: {name: gone}, " + ready, "Provisioning False FailedToGetPodTemplate"},
			{
				active + "podTemplateRef: {name: big}, conditions: [{type: Provisioning, status: 'True'}]",
				"Provisioning False NotReadyForProvisioning",
			},
		} {
			buffer := w.apply(apis.CapacityBuffer, string(rune('a'+i)), "{replicas: 9}")
			buffer.set(buffer.get(), "status", "{"+c[0]+"}")
			cases[buffer] = c[1]
		}
		w.run(time.Minute)
		for buffer, want := range cases {
			buffer.want(want)
		}
		w.wantHistory(cpu, 0, 1)
	}, cpu)
}
