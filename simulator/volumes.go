package simulator

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/storage/ephemeral"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

// volumeState holds the storage objects, and what placed pods have taken of them.
type volumeState struct {
	claims  map[types.NamespacedName]*corev1.PersistentVolumeClaim
	volumes map[string]*corev1.PersistentVolume
	classes map[string]*storagev1.StorageClass
	drivers map[string]*storagev1.CSIDriver
	// users counts the pods that name each claim, on a node or not.
	users map[types.NamespacedName]int
	// claimed holds the volumes that name a claim. available holds the others, and availableIn counts them by class.
	claimed     map[types.NamespacedName][]*corev1.PersistentVolume
	available   topologyIndex[*corev1.PersistentVolume]
	availableIn map[string]int

	// attachedTo holds the attachments by their node's name. strays is derived on first use after a Sync, or after a pod has left.
	attachments map[string]*storagev1.VolumeAttachment
	attachedTo  map[string][]*storagev1.VolumeAttachment
	strays      map[*Node]int
	// belowLimits is set while the NodeVolumeLimits plugin works on a node whose limits the pod cannot reach.
	belowLimits bool

	capacityState
	// reserved holds what the unbound claims of placed pods will get, and taken the volumes among that.
	reserved map[types.NamespacedName]reservation
	taken    sets.Set[string]

	// pod and node are what the VolumeBinding plugin is working on. There is no node during PreFilter.
	pod  *corev1.Pod
	node *Node
}

// reservation is an available volume, or some bytes of a storage capacity.
type reservation struct {
	volume   string
	capacity capacityID
	bytes    int64
}

func newVolumeState() *volumeState {
	return &volumeState{
		claims:        map[types.NamespacedName]*corev1.PersistentVolumeClaim{},
		volumes:       map[string]*corev1.PersistentVolume{},
		classes:       map[string]*storagev1.StorageClass{},
		drivers:       map[string]*storagev1.CSIDriver{},
		users:         map[types.NamespacedName]int{},
		claimed:       map[types.NamespacedName][]*corev1.PersistentVolume{},
		availableIn:   map[string]int{},
		attachments:   map[string]*storagev1.VolumeAttachment{},
		attachedTo:    map[string][]*storagev1.VolumeAttachment{},
		strays:        map[*Node]int{},
		capacityState: newCapacityState(),
		reserved:      map[types.NamespacedName]reservation{},
		taken:         sets.New[string](),
	}
}

func (v *volumeState) syncClaim(key types.NamespacedName, claim *corev1.PersistentVolumeClaim) {
	store(v.claims, key, claim)
}

func (v *volumeState) syncClass(key types.NamespacedName, class *storagev1.StorageClass) {
	store(v.classes, key.Name, class)
}

func (v *volumeState) syncDriver(key types.NamespacedName, driver *storagev1.CSIDriver) {
	store(v.drivers, key.Name, driver)
}

func (v *volumeState) syncVolume(key types.NamespacedName, volume *corev1.PersistentVolume) {
	if old := v.volumes[key.Name]; old != nil {
		v.indexVolume(old, -1)
	}
	store(v.volumes, key.Name, volume)
	if volume != nil {
		v.indexVolume(volume, 1)
	}
}

func (v *volumeState) indexVolume(volume *corev1.PersistentVolume, delta int) {
	class, required := storagehelpers.GetPersistentVolumeClass(volume), requiredLabels(volume)
	addCount(v.provisioned, segment{class, required.String()}, int64(delta)*volume.Spec.Capacity.Storage().Value())
	if volume.Spec.ClaimRef == nil {
		addCount(v.availableIn, class, delta)
		v.available.set(required, volume, delta > 0, func(a, b *corev1.PersistentVolume) int { return cmp.Compare(a.Name, b.Name) })
		return
	}
	key := types.NamespacedName{Namespace: volume.Spec.ClaimRef.Namespace, Name: volume.Spec.ClaimRef.Name}
	v.claimed[key] = slices.DeleteFunc(v.claimed[key], func(other *corev1.PersistentVolume) bool { return other == volume })
	if delta > 0 {
		v.claimed[key] = append(v.claimed[key], volume)
	} else if len(v.claimed[key]) == 0 {
		delete(v.claimed, key)
	}
}

// claimKeys yields the name of each PersistentVolumeClaim that the pod mounts, with its volume.
func claimKeys(pod *corev1.Pod) iter.Seq2[types.NamespacedName, *corev1.Volume] {
	return func(yield func(types.NamespacedName, *corev1.Volume) bool) {
		for i := range pod.Spec.Volumes {
			volume, key := &pod.Spec.Volumes[i], types.NamespacedName{Namespace: pod.Namespace}
			switch {
			case volume.PersistentVolumeClaim != nil:
				key.Name = volume.PersistentVolumeClaim.ClaimName
			case volume.Ephemeral != nil:
				key.Name = ephemeral.VolumeClaimName(pod, volume)
			default:
				continue
			}
			if !yield(key, volume) {
				return
			}
		}
	}
}

func (v *volumeState) countUser(pod *corev1.Pod, delta int) {
	for key := range claimKeys(pod) {
		addCount(v.users, key, delta)
	}
}

// candidatesFor returns the volumes that one of the pod's claims could be bound to on the node, which may be nil.
func (v *volumeState) candidatesFor(pod *corev1.Pod, node *Node, class string) (volumes []*corev1.PersistentVolume) {
	for key := range claimKeys(pod) {
		volumes = append(volumes, v.claimed[key]...)
	}
	if node != nil && v.availableIn[class] > 0 {
		volumes = append(volumes, v.available.near(node.Object().Labels)...)
	}
	return slices.DeleteFunc(volumes, func(volume *corev1.PersistentVolume) bool {
		return v.taken.Has(volume.Name) || storagehelpers.GetPersistentVolumeClass(volume) != class
	})
}

// volumeNeeds is what the plugins read of a pod's claims.
type volumeNeeds struct {
	// key leaves out the name of a claim that no other pod uses.
	key string
	// contested means that a pod on another node may hold a claim that only one may use.
	contested bool
	// scarce means that pods on other nodes may use up the volumes or the capacity that a claim needs.
	scarce bool
	// bound means that there are claims, each of them bound and used by no other pod.
	bound bool
}

func (s *Snapshot) volumeNeedsOf(pod *Pod) (needs volumeNeeds) {
	v, bound := s.volumes, 0
	for key, source := range claimKeys(pod.Pod) {
		claim := v.claims[key]
		if claim == nil || claim.DeletionTimestamp != nil || claim.Status.Phase == corev1.ClaimLost {
			needs.key += "/" + key.Name
			continue
		}
		if source.Ephemeral != nil && !metav1.IsControlledBy(claim, pod) {
			needs.key += "/" + string(pod.UID)
		}
		class, volume := storagehelpers.GetPersistentVolumeClaimClass(claim), v.volumes[claim.Spec.VolumeName]
		needs.scarce = needs.scarce || volume == nil && (v.availableIn[class] > 0 || v.tracksCapacity(class))
		switch shared := v.users[key] > 1 || s.volumeClaims[key.String()] > 0; {
		case shared:
			needs.key += "/" + key.Name
			needs.contested = needs.contested || slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod)
		case volume != nil && metav1.HasAnnotation(claim.ObjectMeta, storagehelpers.AnnBindCompleted):
			needs.key += "/bound " + strconv.FormatBool(source.Ephemeral != nil) + volumeKey(volume)
			bound++
		case claim.Spec.VolumeName == "" && len(v.claimed[key]) == 0:
			needs.key += fmt.Sprint("/unbound ", class, " ", claim.Annotations[storagehelpers.AnnSelectedNode], " ", fingerprint(&claim.Spec))
		default:
			needs.key += "/" + key.Name
		}
	}
	needs.bound = bound > 0 && bound == pod.attachable
	return needs
}

// volumeKey is equal for volumes that the same nodes can attach.
func volumeKey(volume *corev1.PersistentVolume) string {
	essence := corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{NodeAffinity: volume.Spec.NodeAffinity}}
	switch {
	case volume.Spec.CSI != nil:
		essence.Name = volume.Spec.CSI.Driver
	case volume.Spec.Local == nil && volume.Spec.NFS == nil:
		return volume.Name // how it is translated to CSI depends on its source
	}
	return fingerprint(&essence) + "[" + strings.Join([]string{
		volume.Labels[corev1.LabelTopologyZone], volume.Labels[corev1.LabelFailureDomainBetaZone],
		volume.Labels[corev1.LabelTopologyRegion], volume.Labels[corev1.LabelFailureDomainBetaRegion],
	}, " ") + "]"
}

// requiredBy returns the keys and values of labels without which a node cannot reach the pod's bound volumes.
func (v *volumeState) requiredBy(pod *corev1.Pod) (required [][2]string) {
	for key := range claimKeys(pod) {
		claim := v.claims[key]
		if claim == nil {
			continue
		}
		if volume := v.volumes[claim.Spec.VolumeName]; volume != nil && (volume.Spec.CSI != nil || volume.Spec.Local != nil) {
			for label, value := range requiredLabels(volume) {
				required = append(required, [2]string{label, value})
			}
		}
	}
	return required
}

// reserveVolumes sets aside what the pod's own unbound claims will get on the node, so that no other pod counts on it.
func (s *Snapshot) reserveVolumes(pod *Pod, node *Node) {
	v := s.volumes
	for key := range claimKeys(pod.Pod) {
		claim := v.claims[key]
		if claim == nil || claim.Spec.VolumeName != "" || v.users[key] > 1 {
			continue
		}
		class, size := storagehelpers.GetPersistentVolumeClaimClass(claim), claim.Spec.Resources.Requests.Storage().Value()
		// A selector that does not parse has already refused the pod.
		volume, _ := storagehelpers.FindMatchingVolume(claim, v.candidatesFor(pod.Pod, node, class), node.Object(), nil, true, true)
		if volume != nil {
			s.setReservation(key, reservation{volume: volume.Name})
			continue
		}
		for _, c := range v.capacitiesOf(node, class) {
			if c.largest >= size {
				s.setReservation(key, reservation{capacity: c.id, bytes: size})
				break
			}
		}
	}
}

func (s *Snapshot) releaseVolumes(pod *Pod) {
	for key := range claimKeys(pod.Pod) {
		if _, reserved := s.volumes.reserved[key]; reserved {
			s.setReservation(key, reservation{})
		}
	}
}

// setReservation lasts until the next rollback.
func (s *Snapshot) setReservation(key types.NamespacedName, r reservation) {
	old := s.volumes.reserved[key]
	s.volumes.storeReservation(key, r)
	s.onRollback(func() { s.volumes.storeReservation(key, old) })
}

func (v *volumeState) storeReservation(key types.NamespacedName, r reservation) {
	old := v.reserved[key]
	delete(v.reserved, key)
	v.taken.Delete(old.volume)
	addCount(v.used, old.capacity, -old.bytes)
	if r != (reservation{}) {
		v.reserved[key] = r
		addCount(v.used, r.capacity, r.bytes)
	}
	if r.volume != "" {
		v.taken.Insert(r.volume)
	}
}

// renewEphemeralVolumes gives a pod that is yet to be created the claims that it will get, until the next rollback.
func (s *Snapshot) renewEphemeralVolumes(pod *corev1.Pod) {
	v := s.volumes
	for key, source := range claimKeys(pod) {
		if source.Ephemeral == nil || source.Ephemeral.VolumeClaimTemplate == nil {
			continue
		}
		old, template := v.claims[key], source.Ephemeral.VolumeClaimTemplate
		claim := &corev1.PersistentVolumeClaim{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
			Namespace: key.Namespace, Name: key.Name, Annotations: template.Annotations,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))},
		}}
		if !storagehelpers.PersistentVolumeClaimHasClass(claim) {
			claim.Spec.StorageClassName = new(v.defaultClass())
		}
		class := v.classes[storagehelpers.GetPersistentVolumeClaimClass(claim)]
		if class != nil && ptr.Deref(class.VolumeBindingMode, "") != storagev1.VolumeBindingWaitForFirstConsumer {
			if old != nil {
				continue // the new volume is made without regard to the pod, and may well be where the old one is
			}
			claim.Annotations = nil
			claim.Spec.StorageClassName = new(class.Name + delayedSuffix)
		}
		v.claims[key] = claim
		s.onRollback(func() { store(v.claims, key, old) })
	}
}

// defaultClass returns the class that admission gives to a claim without one, or "".
func (v *volumeState) defaultClass() string {
	newest := &storagev1.StorageClass{}
	for _, class := range v.classes {
		marks := class.Annotations
		isDefault := marks["storageclass.kubernetes.io/is-default-class"] == "true" ||
			marks["storageclass.beta.kubernetes.io/is-default-class"] == "true"
		order := cmp.Or(class.CreationTimestamp.Compare(newest.CreationTimestamp.Time), cmp.Compare(newest.Name, class.Name))
		if isDefault && (newest.Name == "" || order > 0) {
			newest = class
		}
	}
	return newest.Name
}
