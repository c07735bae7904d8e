package core

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	k8stesting "k8s.io/client-go/testing"

	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
)

// withhold takes a resource out of the role. The function that it returns checks that one log line has named it.
func (w *world) withhold(resource string) (wantOneLine func()) {
	w.denied = append(w.denied, resource)
	w.kube.PrependReactor("list", resource, func(action k8stesting.Action) (bool, runtime.Object, error) {
		w.t.Errorf("%s were listed without the permission", resource)
		return false, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("not in the role"))
	})
	lines := make(chan string, 100)
	w.logger = funcr.New(func(_, line string) {
		if strings.Contains(line, resource) && len(lines) < cap(lines) {
			lines <- line
		}
	}, funcr.Options{})
	return func() {
		w.t.Helper()
		if len(lines) != 1 {
			w.t.Errorf("%d log lines name %s, want 1", len(lines), resource)
		}
	}
}

// A volume that is still attached for a pod that has gone takes a place, but only a role that shows it can tell.
func TestVolumeLimitsHoldWithAndWithoutVolumeAttachments(t *testing.T) {
	for granted, want := range map[bool]int{true: 3, false: 2} {
		cpu := cpuPool(1)
		scenario(t, func(w *world) {
			if !granted {
				defer w.withhold("volumeattachments")()
			}
			w.diskClass(false, nil)
			w.registerDiskDriver("cpu-0", 2)
			w.bindOn("cpu-0", volumeClaim("left", "1Gi"))
			w.put(&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: "left"}, Spec: storagev1.VolumeAttachmentSpec{
				NodeName: "cpu-0", Attacher: diskDriver, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("left")},
			}})
			w.podTemplate("disk", "cpu=1", 0, withScratch("1Gi"))
			w.options.Buffers.Controller = true
			w.options.Buffers.Injection = true
			w.options.Buffers.Admit = false
			w.apply(apis.CapacityBuffer, "spare", "{podTemplateRef: {name: disk}, replicas: 4}")
			cpu.started = func(node string) { w.registerDiskDriver(node, 2) }
			w.run(3 * time.Minute)
			w.wantHistory(cpu, 1, want)
		}, cpu)
	}
}

func TestBufferIsServedWithoutResourceQuotas(t *testing.T) {
	cpu := cpuPool(0)
	batchScenario(t, func(w *world) {
		defer w.withhold("resourcequotas")()
		w.podTemplate("big", "cpu=12", 0)
		buffer := w.apply(apis.CapacityBuffer, "spare", "{podTemplateRef: {name: big}, replicas: 2}")
		w.run(2 * time.Minute)
		w.wantHistory(cpu, 0, 2)
		buffer.want("LimitedByQuotas False ResourceQuotasUnknown", "may not read ResourceQuotas")
	}, cpu)
}

func TestBufferKeepsItsRoomWhenItsControllerLosesAPermission(t *testing.T) {
	cpu := cpuPool(0)
	batchScenario(t, func(w *world) {
		w.scaleDown()
		w.podTemplate("big", "cpu=12", 0)
		w.apply(apis.CapacityBuffer, "spare", "{podTemplateRef: {name: big}, replicas: 2}")
		w.run(2 * time.Minute)
		w.stop()
		defer w.withhold("deployments")()
		w.deploy("web", 1, "cpu=12")
		w.run(10 * time.Minute)
		w.wantHistory(cpu, 0, 2, 3)
	}, cpu)
}

func TestPodsAreServedWhileBuffersCannotBeRead(t *testing.T) {
	for _, resource := range []string{"capacitybuffers", "podtemplates"} {
		cpu := cpuPool(0)
		batchScenario(t, func(w *world) {
			w.options.Requests.Enabled = false
			defer w.withhold(resource)()
			w.deploy("web", 1, "cpu=12")
			w.run(time.Minute)
			w.wantHistory(cpu, 0, 1)
		}, cpu)
	}
}
