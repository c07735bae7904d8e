package simulator

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

func (c *cluster) addFixed(object interface {
	metav1.Object
	runtime.Object
}) {
	object.SetResourceVersion("1")
	c.fixedObjects = append(c.fixedObjects, object)
	c.set(object, true)
}

func (c *cluster) topology() map[string]string {
	return fixture.Labels(pick(c, "zone=a", "zone=b", corev1.LabelHostname+"="+c.nodeName(), "zone=a "+corev1.LabelHostname+"="+c.nodeName()))
}

func (c *cluster) volume(name, class string) *corev1.PersistentVolume {
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		StorageClassName: class, Capacity: fixture.Resources(pick(c, "storage=1Gi", "storage=9Gi")),
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce, corev1.ReadWriteOncePod},
	}}
	volume.Labels = pick(c, nil, nil, map[string]string{corev1.LabelTopologyZone: "a"})
	volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: pick(c, diskDriver, diskDriver, "files.example.com"), VolumeHandle: name}
	volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{}}
	for range pick(c, 1, 1, 1, 2) {
		var term corev1.NodeSelectorTerm
		required := c.topology()
		for _, key := range slices.Sorted(maps.Keys(required)) {
			term.MatchExpressions = append(term.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{required[key]}})
		}
		volume.Spec.NodeAffinity.Required.NodeSelectorTerms = append(volume.Spec.NodeAffinity.Required.NodeSelectorTerms, term)
	}
	volume.Status.Phase = corev1.VolumeAvailable
	return volume
}

func (c *cluster) addVolumeClaim(name string) {
	class := pick(c, "disk", "static")
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: name}}
	claim.Spec.StorageClassName = &class
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{pick(c, corev1.ReadWriteOnce, corev1.ReadWriteOnce, corev1.ReadWriteOncePod)}
	claim.Spec.Resources.Requests = fixture.Resources(pick(c, "storage=1Gi", "storage=5Gi"))
	volume := c.volume(name, class)
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: name}
	switch c.IntN(8) {
	case 0:
		c.addFixed(volume)
	case 1:
		claim.Annotations = map[string]string{"volume.kubernetes.io/selected-node": c.nodeName()}
	case 2, 3, 4:
		claim.Spec.VolumeName = name
		claim.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
		c.addFixed(volume)
	}
	c.addFixed(claim)
}

func TestVolumeShortcutsAnswerAsTheUnmodifiedSchedulerDoes(t *testing.T) {
	var shared, fitted, refused int
	forSeeds(t, 20, func(c *cluster) {
		c.addFixed(&storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: diskDriver}, Spec: storagev1.CSIDriverSpec{StorageCapacity: new(!c.sometimes(3))},
		})
		c.addFixed(&storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: "static"}, Provisioner: "kubernetes.io/no-provisioner",
			VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
		})
		for i := range 6 {
			c.changeNode(true)
			c.addFixed(c.volume(fmt.Sprint("spare-", i), pick(c, "static", "static", "disk")))
			c.addFixed(&storagev1.CSIStorageCapacity{
				ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: fmt.Sprint("capacity-", i)}, StorageClassName: "disk",
				NodeTopology: pick(c, nil, &metav1.LabelSelector{MatchLabels: c.topology()}, &metav1.LabelSelector{MatchLabels: c.topology()}),
				Capacity:     new(resource.MustParse(pick(c, "2Gi", "9Gi"))), MaximumVolumeSize: pick(c, nil, new(resource.MustParse("3Gi"))),
			})
		}
		for i := range 60 {
			c.addVolumeClaim(fmt.Sprint("claim-", i))
			pod := fixture.Pod(fmt.Sprint("pod-", i), "cpu=1m", fixture.On(pick(c, "", "", "", "", "", "", "", c.nodeName())))
			for _, claim := range pick(c, []int{i}, []int{i}, []int{i}, []int{i}, []int{i / 8}, []int{i, i / 8}) {
				pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{
					PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: fmt.Sprint("claim-", claim)},
				}})
			}
			c.set(pod, true)
		}
		s := c.snapshot()
		r, byClass := c.reference(s), map[Class][]bool{}
		for _, pod := range slices.SortedFunc(s.Unplaced(), ComparePods) {
			var fits []bool
			for _, node := range s.Nodes() {
				want := r.verdict(pod, node)
				c.compare(s, pod, node, want)
				fits = append(fits, want.IsSuccess())
			}
			if slices.Contains(fits, true) {
				fitted++
			} else {
				refused++
			}
			if earlier, seen := byClass[s.ClassOf(pod)]; seen {
				shared++
				if !slices.Equal(earlier, fits) {
					c.t.Errorf("pod %s fits %v, and another of its class fits %v", pod.Name, fits, earlier)
				}
			}
			byClass[s.ClassOf(pod)] = fits
		}
		c.checkSearches(s)
	})
	if min(shared, fitted, refused) < 50 {
		t.Errorf("%d pods shared a class, %d fitted somewhere and %d nowhere", shared, fitted, refused)
	}
}

func TestAttachLimitsAnswerAsTheUnmodifiedSchedulerDoes(t *testing.T) {
	seen := map[bool]int{}
	forSeeds(t, 20, func(c *cluster) {
		for range 10 {
			c.changeNode(true)
		}
		for i := range 24 {
			name, node := fmt.Sprint("claim-", i), pick(c, "", c.nodeName())
			claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: name}}
			claim.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
			claim.Spec.VolumeName = name
			volume := c.volume(name, "disk")
			volume.Spec.NodeAffinity = nil
			c.addFixed(claim)
			c.addFixed(volume)
			c.addFixed(&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: storagev1.VolumeAttachmentSpec{
				Attacher: diskDriver, NodeName: pick(c, node, node, node, c.nodeName()),
				Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name},
			}})
			c.set(fixture.Pod(fmt.Sprint("pod-", i), "cpu=1m", fixture.On(node), fixture.Mounting(corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name},
			})), true)
		}
		s := c.snapshot()
		c.checkSearches(s)
		for range 2 { // the second time, pods have left their attachments behind
			r := c.reference(s)
			for _, node := range s.Nodes() {
				for _, pod := range slices.SortedFunc(s.Unplaced(), ComparePods) {
					want := r.verdict(pod, node)
					c.compare(s, pod, node, want)
					seen[!want.IsSuccess() && want.Plugin() == names.NodeVolumeLimits]++
				}
			}
			for _, node := range s.Nodes() {
				if s.volumes.strayAttachments(node); len(node.Pods()) > 0 {
					s.Unschedule(node, node.Pods()[0])
				}
			}
		}
	})
	if min(seen[true], seen[false]) < 50 {
		t.Errorf("%d verdicts were for the limit, and %d were others", seen[true], seen[false])
	}
}

// checkSearches places all pods in several orders. What one search has learned about volumes must not mislead the next.
func (c *cluster) checkSearches(s *Snapshot) {
	pods, nodes := slices.SortedFunc(s.Unplaced(), ComparePods), slices.Clone(s.Nodes())
	for range 3 {
		c.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
		search := s.NewFirstFit(nodes)
		for _, pod := range pods {
			c.checkFirstFit(s, search, nodes, pod)
		}
		s.Rollback(0)
	}
}
