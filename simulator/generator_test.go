package simulator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/trim"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// cluster is a fake API server that is changed at random.
type cluster struct {
	*rand.Rand
	t    *testing.T
	ctx  context.Context
	kube *fake.Clientset
	// fixedObjects holds the objects that never change, and original each pod as it was before the informer trimmed it.
	fixedObjects []runtime.Object
	original     map[types.UID]*corev1.Pod
	generation   int64
}

func forSeeds(t *testing.T, seeds uint64, test func(c *cluster)) {
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				c := &cluster{Rand: rand.New(rand.NewPCG(seed, 1)), t: t, ctx: ctx, original: map[types.UID]*corev1.Pod{}}
				c.addFixedObjects()
				c.kube = fake.NewSimpleClientset(c.fixedObjects...)
				test(c)
			})
		})
	}
}

func (c *cluster) snapshot() *Snapshot {
	factory := informers.NewSharedInformerFactory(c.kube, 0)
	s, err := New(c.ctx, Sources{
		Informers:        factory,
		DRA:              true,
		DeviceTaintRules: true,
		OccupiedNode:     func(p *corev1.Pod) string { return p.Spec.NodeName },
	})
	if err = errors.Join(err, trim.Install(factory, nil, true, false)); err != nil {
		c.t.Fatal(err)
	}
	factory.Start(c.ctx.Done())
	synctest.Wait()
	s.Sync()
	return s
}

// set creates or replaces an object, or deletes it.
func (c *cluster) set(object runtime.Object, exists bool) {
	kinds, _, _ := scheme.Scheme.ObjectKinds(object)
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	tracker, id := c.kube.Tracker(), object.(metav1.Object)
	if !exists {
		_ = tracker.Delete(resource, id.GetNamespace(), id.GetName()) // it may not be there
	} else if err := tracker.Create(resource, object, id.GetNamespace()); err != nil {
		_ = tracker.Update(resource, object, id.GetNamespace())
	}
	synctest.Wait()
}

func pick[T any](c *cluster, choices ...T) T { return choices[c.IntN(len(choices))] }

func (c *cluster) sometimes(oneIn int) bool { return c.IntN(oneIn) == 0 }

func (c *cluster) nodeName() string { return fmt.Sprint("node-", c.IntN(6)) }

const (
	otherNamespace = "other"
	extendedGPU    = "example.com/gpu"
	diskDriver     = "disks.example.com"
)

func (c *cluster) addFixedObjects() {
	class := fixture.Class(fixture.NVIDIA)
	class.Spec.ExtendedResourceName = new(extendedGPU)
	c.fixedObjects = []runtime.Object{
		class,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fixture.Namespace, Labels: fixture.Labels("team=a")}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: otherNamespace, Labels: fixture.Labels("team=b")}},
		&storagev1.StorageClass{
			ObjectMeta:        metav1.ObjectMeta{Name: "disk"},
			Provisioner:       diskDriver,
			VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
		},
	}
	for i, mode := range []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce, corev1.ReadWriteOncePod, corev1.ReadWriteOnce} {
		name := fmt.Sprint("data-", i)
		claim := &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: name, UID: types.UID(name), ResourceVersion: "1"},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{mode}, StorageClassName: new("disk"),
			},
		}
		volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "1"}}
		volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: diskDriver, VolumeHandle: name}
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: zoneSelector(pick(c, "a", "b"))}
		if i < 2 {
			claim.Spec.VolumeName = name
			claim.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
		}
		c.fixedObjects = append(c.fixedObjects, claim, volume)
	}
	if c.sometimes(4) {
		rule := &resourcev1.DeviceTaintRule{ObjectMeta: metav1.ObjectMeta{Name: "faulty"}}
		rule.Spec.DeviceSelector = &resourcev1.DeviceTaintSelector{Device: new("gpu-1")}
		rule.Spec.Taint = resourcev1.DeviceTaint{Key: "faulty", Effect: resourcev1.DeviceTaintEffectNoSchedule}
		c.fixedObjects = append(c.fixedObjects, rule)
	}
}

func zoneSelector(zone string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: "zone", Operator: corev1.NodeSelectorOpIn, Values: []string{zone}},
	}}}}
}

func (c *cluster) node(name string) *corev1.Node {
	node := fixture.Node(name,
		pick(c, "cpu=8", "cpu=16", "cpu=16 pods=4")+" memory=8Gi "+pick(c, "", "", extendedGPU+"=1", "example.com/nic=1"), time.Time{})
	maps.Copy(node.Labels, fixture.Labels(pick(c, "zone=a", "zone=a", "zone=b", "zone=b", "zone=c", "")))
	node.Status.DeclaredFeatures = pick(c, nil, []string{"VolumeBindMountOptions"})
	if c.sometimes(6) {
		node.Spec.Taints = []corev1.Taint{fixture.Taint("reserved")}
	}
	return node
}

func (c *cluster) changeNode(exists bool) {
	node := c.node(c.nodeName())
	c.set(node, exists)
	c.set(&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{
		{Name: diskDriver, Allocatable: &storagev1.VolumeNodeResources{Count: new(pick[int32](c, 1, 1, 2, 4))}},
	}}}, c.sometimes(2))
	c.generation++
	for _, slice := range pick(c, nil, fixture.GPUs(node.Name, 2), fixture.GPUs(node.Name, 3),
		fixture.SharedGPUs(node.Name, 1), fixture.DynamicMIG(node.Name, 1)) {
		slice.Spec.Pool.Generation = c.generation
		c.set(slice, c.IntN(5) > 0)
	}
	if c.sometimes(12) {
		attached := fixture.GPUs("network", 1)[0]
		attached.Spec.NodeName = nil
		attached.Spec.NodeSelector = zoneSelector("a")
		c.set(attached, exists)
	}
}

func (c *cluster) selector() *metav1.LabelSelector {
	expression := func(key string, operator metav1.LabelSelectorOperator, values ...string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: operator, Values: values}}}
	}
	if c.sometimes(3) {
		return pick(c, nil, &metav1.LabelSelector{}, expression("app", metav1.LabelSelectorOpIn, "a", "b", "a"),
			expression("app", metav1.LabelSelectorOpNotIn, "a"),
			expression("tier", metav1.LabelSelectorOpExists), expression("app", "Unparsable"))
	}
	return &metav1.LabelSelector{MatchLabels: fixture.Labels(pick(c, "app=a", "app=b", "app=c", "app=a tier=x"))}
}

func (c *cluster) terms() (terms []corev1.PodAffinityTerm) {
	for range pick(c, 1, 1, 1, 2) {
		term := corev1.PodAffinityTerm{
			TopologyKey:   pick(c, "zone", corev1.LabelHostname, corev1.LabelHostname),
			LabelSelector: c.selector(),
		}
		if c.sometimes(4) {
			term.Namespaces = pick(c, nil, []string{otherNamespace})
			term.NamespaceSelector = pick(c, nil, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: fixture.Labels("team=a")})
		}
		terms = append(terms, term)
	}
	return terms
}

func (c *cluster) spread(p *corev1.Pod) {
	honour, ignore := new(corev1.NodeInclusionPolicyHonor), new(corev1.NodeInclusionPolicyIgnore)
	p.Spec.TopologySpreadConstraints = append(p.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
		MaxSkew: pick[int32](c, 1, 1, 2), TopologyKey: pick(c, "zone", corev1.LabelHostname), LabelSelector: c.selector(),
		WhenUnsatisfiable: pick(c, corev1.DoNotSchedule, corev1.DoNotSchedule, corev1.DoNotSchedule, corev1.ScheduleAnyway),
		MinDomains:        pick(c, nil, nil, new(int32(3))), MatchLabelKeys: pick(c, nil, nil, []string{"tier"}),
		NodeAffinityPolicy: pick(c, nil, honour, ignore), NodeTaintsPolicy: pick(c, nil, honour, ignore),
	})
	if c.sometimes(2) {
		c.selectZones(p)
	}
}

func (c *cluster) selectZones(p *corev1.Pod) {
	required := zoneSelector(pick(c, "a", "b", "c"))
	switch expression := &required.NodeSelectorTerms[0].MatchExpressions[0]; c.IntN(6) {
	case 0:
		expression.Values = append(expression.Values, "b")
	case 1:
		expression.Operator = corev1.NodeSelectorOpNotIn
	case 2:
		required.NodeSelectorTerms = append(required.NodeSelectorTerms, zoneSelector("a").NodeSelectorTerms...)
	}
	affinityOf(p).NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}
}

func (c *cluster) avoid(p *corev1.Pod) {
	affinityOf(p).PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: c.terms()}
}

func affinityOf(p *corev1.Pod) *corev1.Affinity {
	if p.Spec.Affinity == nil {
		p.Spec.Affinity = &corev1.Affinity{}
	}
	return p.Spec.Affinity
}

// trait returns one thing that may set a pod apart.
func (c *cluster) trait() fixture.PodOption {
	join := func(p *corev1.Pod) {
		affinityOf(p).PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: c.terms()}
	}
	resized := func(p *corev1.Pod) {
		if p.Spec.NodeName != "" {
			p.Status.ContainerStatuses = []corev1.ContainerStatus{
				{Name: "main", Resources: &corev1.ResourceRequirements{Requests: fixture.Resources("cpu=2")}},
			}
			p.Status.Conditions = pick(c, nil, []corev1.PodCondition{{Type: corev1.PodResizePending, Reason: corev1.PodReasonInfeasible}})
		}
	}
	return pick(c, c.avoid, join, c.spread, c.spread, c.spread, resized, c.selectZones,
		fixture.Selecting("zone=a"), fixture.Tolerating("reserved"),
		func(p *corev1.Pod) { p.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}} },
		func(p *corev1.Pod) {
			p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{BindMountOptions: pick(c, nil, []string{"noexec"})}}
		},
		func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) },
		fixture.Mounting(corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: fmt.Sprint("token-", c.IntN(1000))}}),
		fixture.Mounting(corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: fmt.Sprint("data-", c.IntN(3))},
		}))
}

func (c *cluster) changePod(node string, exists bool) {
	i := c.IntN(50)
	requests := pick(c, "cpu=1", "cpu=1", "cpu=1", "cpu=3", "memory=3Gi", "cpu=1 "+extendedGPU+"=1", "cpu=1 example.com/nic=1")
	pod := fixture.Pod(fmt.Sprint("pod-", i), requests, fixture.On(node), fixture.Labelled(fmt.Sprint("index=", i)),
		fixture.Labelled(pick(c, "app=a", "app=a", "app=b", "app=c")+" "+pick(c, "", "tier=x", "tier=y")))
	if i%7 == 0 {
		pod.Namespace = otherNamespace
	}
	for range c.IntN(3) {
		c.trait()(pod)
	}
	c.original[pod.UID] = pod
	if c.sometimes(4) {
		claim := fixture.ClaimFor(pod, "gpu",
			fixture.Want(fixture.NVIDIA, pick[int64](c, 1, 1, 2), pick(c, "type=gpu", "type=gpu", "type=mig")))
		claim.Namespace = pod.Namespace
		if node != "" {
			claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
			claim.Status.Allocation = &resourcev1.AllocationResult{
				Devices: resourcev1.DeviceAllocationResult{
					Results: []devices.Allocation{{Driver: fixture.NVIDIA, Pool: node, Device: pick(c, "gpu-0", "gpu-1")}},
				},
				NodeSelector: &corev1.NodeSelector{
					NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
						{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
					}}},
				},
			}
		}
		c.set(claim, exists)
	}
	c.set(pod, exists)
}

func (c *cluster) change(times int) {
	for range times {
		if exists := c.IntN(5) > 0; c.IntN(4) == 0 {
			c.changeNode(exists)
		} else {
			c.changePod(pick(c, "", c.nodeName()), exists)
		}
	}
}

func (c *cluster) whatIf(s *Snapshot) {
	template := &NodeTemplate{
		Node: c.node("template"), Devices: devices.FromSlices(pick(c, fixture.SharedGPUs, fixture.GPUs)("old", 2)),
		DaemonPods: []DaemonPod{{
			Pod:    fixture.Pod("agent", "cpu=1", fixture.Avoiding(pick(c, "zone", corev1.LabelHostname), pick(c, "app=b", "index=1"))),
			Claims: map[string]resourcev1.ResourceClaimSpec{"gpu": fixture.Want(fixture.NVIDIA, 1, "")},
		}},
	}
	marks, waiting := []Mark{s.Mark()}, slices.SortedFunc(s.Unplaced(), ComparePods)
	s.AddNode(c.ctx, template)
	for _, pod := range waiting {
		if c.sometimes(2) {
			s.prepare(pod).sumOfCounts() // so that there are counters and indexes for what follows to keep true
		}
	}
	for _, pod := range waiting[len(waiting)/2:] {
		switch node := pick(c, s.Nodes()...); c.IntN(6) {
		case 0:
			marks = append(marks, s.Mark())
			s.AddNode(c.ctx, template)
		case 1:
			s.Supply(node, Supplement{Labels: fixture.Labels("zone=c"), Devices: devices.FromSlices(fixture.GPUs(node.Name(), 4))})
		case 2:
			if len(node.Pods()) > 0 {
				s.Place(c.ctx, s.Unschedule(node, pick(c, node.Pods()...)), pick(c, s.Nodes()...))
			}
		case 3:
			if last := len(marks) - 1; last > 0 {
				s.Rollback(marks[last])
				marks = marks[:last]
			}
		default:
			s.Place(c.ctx, pod, node)
		}
	}
}
