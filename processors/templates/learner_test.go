package templates

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/internal/configmap"
	"k8s.io/autoscaler/cluster-autoscaler/internal/events"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

var (
	today    = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	declared = &cloudprovider.Template{Node: fixture.Node("declared", "cpu=64 memory=512Gi nvidia.com/gpu=8 rdma/ib=8", time.Time{})}
)

// learnOnce starts a learner on stored data and a cluster, and returns group gpu's template and what it stores.
// The nodes are handed over in the order of the objects.
func learnOnce(
	t *testing.T, stored []byte, provided *cloudprovider.Template, objects ...runtime.Object,
) (template *cacontext.TemplateNodeInfo, data []byte) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), logr.Discard()))
		defer cancel()
		home := &corev1.ConfigMap{}
		home.Namespace = "ns"
		home.Name = "store"
		if stored != nil {
			home.BinaryData = map[string][]byte{dataKey: stored}
		}
		kube := fake.NewSimpleClientset(append(slices.Clone(objects), home)...)
		factory := informers.NewSharedInformerFactory(kube, 0)
		snapshot, err := simulator.New(ctx, simulator.Sources{
			Informers:    factory,
			DRA:          true,
			OccupiedNode: func(p *corev1.Pod) string { return p.Spec.NodeName },
		})
		if err != nil {
			t.Fatal(err)
		}
		recorder := events.Recorder{EventRecorder: &record.FakeRecorder{}}
		store := NewStore(kube.CoreV1().ConfigMaps("ns"), recorder, "store")
		learner := NewLearner(config.Default(), snapshot, cacontext.NewListers(factory), store,
			NewOverrides(func() *corev1.ConfigMap { return nil }, recorder), nil)
		factory.Start(ctx.Done())
		synctest.Wait()
		snapshot.Sync()

		group := &observed.Group{NodeGroup: &fixture.Group{Called: "gpu", Declared: provided}}
		for _, object := range objects {
			if node, ok := object.(*corev1.Node); ok {
				settled := node.Annotations["settled"] != "no"
				group.Nodes = append(group.Nodes, &observed.Node{
					Node:      node,
					Sim:       snapshot.Node(node.Name),
					Readiness: observed.Readiness{Settled: settled},
				})
			}
		}
		groups := []*observed.Group{group}
		if err := learner.Prepare(ctx, groups); err != nil {
			t.Fatal(err)
		}
		if template, err = learner.ComputeTemplate(ctx, group, today); err != nil {
			t.Fatal(err)
		}
		learner.Save(ctx, groups, today)
		saved, _ := kube.Tracker().Get(corev1.SchemeGroupVersion.WithResource("configmaps"), "ns", "store")
		data = saved.(*corev1.ConfigMap).BinaryData[dataKey]
	})
	return template, data
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomGroup(r *rand.Rand) []runtime.Object {
	var objects []runtime.Object
	for i := range 1 + r.IntN(6) {
		name := fmt.Sprint("node-", i)
		node := fixture.Node(name, pick(r, "cpu=63 ", "cpu=63500m ")+"memory=500Gi "+
			pick(r, "", "nvidia.com/gpu=8", "nvidia.com/mig-1g.10gb=8", "example.com/fpga=1", "example.com/fpga=2"),
			today.Add(-time.Duration(r.IntN(3))*time.Hour))
		node.Labels = fixture.Labels(pick(r, "", "zone=a", "zone=b", "zone=a debug=yes") + " own=" + name)
		node.Annotations = map[string]string{"settled": pick(r, "yes", "yes", "no")}
		node.Spec.Taints = pick(r, nil, []corev1.Taint{fixture.Taint("a"), fixture.Taint("b")},
			[]corev1.Taint{fixture.Taint("b"), fixture.Taint("a")})
		node.Status.DeclaredFeatures = pick(r, nil, []string{"RestartAllContainersOnContainerExits"})
		objects = append(objects, node,
			fixture.Pod("proxy-"+name, pick(r, "cpu=1", "cpu=2"), fixture.On(name), fixture.Annotated(corev1.MirrorPodAnnotationKey, "x")))
		for _, slice := range slices.Concat(
			pick(r, nil, fixture.GPUs(name, 7), fixture.GPUs(name, 8), fixture.StaticMIG(name, 4, 3, 3),
				fixture.DynamicMIG(name, 2), fixture.DynamicMIG(name, 3)[1:]),
			pick(r, nil, fixture.Channels(name)), pick(r, nil, fixture.NICs(name, 2), fixture.NICs(name, 4))) {
			objects = append(objects, slice)
		}
	}
	return objects
}

// shuffled reorders the objects, the slices of each pool, and the devices of each slice.
func shuffled(r *rand.Rand, objects []runtime.Object) []runtime.Object {
	var result []runtime.Object
	for _, i := range r.Perm(len(objects)) {
		object := objects[i].DeepCopyObject()
		if slice, ok := object.(*resourcev1.ResourceSlice); ok {
			slice.Name = fmt.Sprint(r.Uint64())
			devices := slice.Spec.Devices
			r.Shuffle(len(devices), func(a, b int) { devices[a], devices[b] = devices[b], devices[a] })
		}
		result = append(result, object)
	}
	return result
}

// plain shows a value as its JSON does, in which equal quantities and empty lists look alike.
func plain(t *testing.T, value any) any {
	t.Helper()
	var result any
	if text, err := json.Marshal(value); err != nil || json.Unmarshal(text, &result) != nil {
		t.Fatalf("%v", err)
	}
	return result
}

func TestTemplateIgnoresOrderAndComesBackFromStorage(t *testing.T) {
	for seed := range uint64(40) {
		r := rand.New(rand.NewPCG(seed, 1))
		objects := randomGroup(r)
		want, stored := learnOnce(t, nil, declared, objects...)
		reordered, storedAgain := learnOnce(t, nil, declared, shuffled(r, objects)...)
		if diff := cmp.Diff(plain(t, want), plain(t, reordered)); diff != "" || !slices.Equal(stored, storedAgain) {
			t.Fatalf("seed %d: the template or its stored form depends on order:\n%s", seed, diff)
		}
		// With no node left, and a provider that has nothing to say.
		if stored != nil {
			restored, _ := learnOnce(t, stored, nil)
			if diff := cmp.Diff(plain(t, want.Expected), plain(t, restored.Expected)); diff != "" {
				t.Fatalf("seed %d: the expectation changed in storage:\n%s", seed, diff)
			}
			if want.Node.Status.Allocatable.Cpu().MilliValue() == 64000 {
				want.Node.Status.DeclaredFeatures = restored.Node.Status.DeclaredFeatures // borrowed from the cluster until a node settles
			}
			if diff := cmp.Diff(plain(t, want.NodeTemplate), plain(t, restored.NodeTemplate)); diff != "" {
				t.Fatalf("seed %d: the template changed in storage:\n%s", seed, diff)
			}
		}
	}
}

// The file has every field of version 1. It is never edited: a new version gets a file of its own.
func TestFormatVersion1StillOpensWithEveryField(t *testing.T) {
	golden, err := os.ReadFile("testdata/templates.v1.json")
	if err != nil {
		t.Fatal(err)
	}
	stored, err := decode(configmap.Pack(golden))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(plain(t, json.RawMessage(golden)), plain(t, stored)); diff != "" {
		t.Errorf("reading and writing again changed the data:\n%s", diff)
	}

	template, _ := learnOnce(t, configmap.Pack(golden), nil)
	node := template.Node
	got := fmt.Sprintln(node.Status.Allocatable.Cpu(), node.Labels, template.OwnLabels, node.Spec.Taints[0].Key, node.Spec.Taints[1].Key,
		template.Devices.Driver(fixture.NVIDIA).Count, template.Expected.Resources.Name("example.com/fpga", ""), template.GPUs,
		template.UniqueValues.UnsortedList(), template.CSIDrivers[0].Name, template.DaemonPods[0].Pod.Name)
	const want = "63500m map[node.kubernetes.io/instance-type:h100 zone:a] [csi.example.com/node] " +
		"dedicated ml 1 2 1 [GPU-1] csi.example.com proxy\n"
	if got != want {
		t.Errorf("the template is\n%s, want\n%s", got, want)
	}
}

func TestGroupsAtZeroHaveFirstClaimOnTheRoom(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	bulky := func(emptySince, unlisted int64) *learnedTemplate {
		known := &learnedTemplate{NewestSourceNode: 1, EmptySince: emptySince, UnlistedSince: unlisted}
		for range 19_000 {
			known.Features = append(known.Features, fmt.Sprintf("%x%x", r.Uint64(), r.Uint64()))
		}
		return known
	}
	object := &corev1.ConfigMap{}
	notes, err := place(object, document{Version: formatVersion, Groups: map[string]*learnedTemplate{
		"a-gone": bulky(1, 1), "b-live": bulky(0, 0), "c-zero": bulky(1, 0), "d-zero": bulky(1, 0), "e-small": {NewestSourceNode: 1},
	}})
	if err != nil {
		t.Fatal(err)
	}
	stored, err := decode(object.BinaryData[dataKey])
	if err != nil || len(stored.Groups) != 3 || stored.Groups["c-zero"] == nil || stored.Groups["d-zero"] == nil ||
		stored.Groups["e-small"] == nil {
		t.Errorf("%d groups were stored, error %v", len(stored.Groups), err)
	}
	if len(notes) != 1 || !strings.HasSuffix(notes[0], "b-live, a-gone") {
		t.Errorf("the notes are %q", notes)
	}
}
