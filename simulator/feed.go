package simulator

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

// feed holds, per kind, the newest state of each object that changed since the last Sync.
type feed struct {
	guard  *contain.Guard
	drains []func()
	synced []cache.InformerSynced
}

func (f *feed) apply() {
	for _, drain := range f.drains {
		drain()
	}
}

// follow queues an informer's changes for set, which gets nil for a deleted object.
func follow[T any](f *feed, informer cache.SharedIndexInformer, set func(types.NamespacedName, *T)) error {
	type change struct {
		key   types.NamespacedName
		state *T
	}
	// Changes stay in order of arrival. A list comes sorted, so that its pods mostly join their nodes' lists at the end.
	var mu sync.Mutex
	var changes []change
	places := map[types.NamespacedName]int{}
	note := func(object any, state *T) {
		name, err := cache.DeletionHandlingObjectToName(object)
		if err != nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		key := name.AsNamespacedName()
		if i, queued := places[key]; queued {
			changes[i].state = state
		} else {
			places[key] = len(changes)
			changes = append(changes, change{key, state})
		}
	}
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { note(object, object.(*T)) },
		UpdateFunc: func(_, object any) { note(object, object.(*T)) },
		DeleteFunc: func(object any) { note(object, nil) },
	})
	if err != nil {
		return err
	}
	f.synced = append(f.synced, registration.HasSynced)
	kind := reflect.TypeFor[T]().Name()
	take := func(key types.NamespacedName, state *T) {
		defer f.guard.Recover(contain.Object{Kind: kind, Namespace: key.Namespace, Name: key.Name}, func() {})
		set(key, state)
	}
	f.drains = append(f.drains, func() {
		mu.Lock()
		batch := changes
		changes = nil
		places = map[types.NamespacedName]int{}
		mu.Unlock()
		for _, c := range batch {
			take(c.key, c.state)
		}
	})
	return nil
}

func (s *Snapshot) subscribe(sources Sources) error {
	core, resource := sources.Informers.Core().V1(), sources.Informers.Resource().V1()
	storage := sources.Informers.Storage().V1()
	errs := []error{
		follow(&s.feed, core.Nodes().Informer(), s.syncNode),
		follow(&s.feed, core.Pods().Informer(), s.syncPod),
		follow(&s.feed, core.PersistentVolumeClaims().Informer(), s.volumes.syncClaim),
		follow(&s.feed, core.PersistentVolumes().Informer(), s.volumes.syncVolume),
		follow(&s.feed, storage.CSINodes().Informer(), s.syncCSINode),
		follow(&s.feed, storage.CSIDrivers().Informer(), s.volumes.syncDriver),
		follow(&s.feed, storage.StorageClasses().Informer(), s.volumes.syncClass),
		follow(&s.feed, storage.CSIStorageCapacities().Informer(), s.volumes.syncCapacity),
	}
	if !sources.WithoutVolumeAttachments {
		errs = append(errs, follow(&s.feed, storage.VolumeAttachments().Informer(), s.volumes.syncAttachment))
	}
	if sources.DRA {
		errs = append(errs,
			follow(&s.feed, resource.DeviceClasses().Informer(), s.dra.syncClass),
			follow(&s.feed, resource.ResourceSlices().Informer(), s.syncSlice),
			follow(&s.feed, resource.ResourceClaims().Informer(), s.storeClaim))
	}
	if sources.DeviceTaintRules {
		errs = append(errs, follow(&s.feed, resource.DeviceTaintRules().Informer(), s.dra.syncTaintRule))
	}
	return errors.Join(errs...)
}

func (s *Snapshot) syncNode(key types.NamespacedName, object *corev1.Node) {
	node := s.entry(key.Name)
	i, listed := slices.BinarySearchFunc(s.nodes, key.Name, func(n *Node, name string) int { return cmp.Compare(n.name, name) })
	if object == nil && listed {
		s.nodes = slices.Delete(s.nodes, i, i+1)
		s.infos = slices.Delete(s.infos, i, i+1)
	} else if object != nil && !listed {
		s.nodes = slices.Insert(s.nodes, i, node)
		s.infos = slices.Insert(s.infos, i, fwk.NodeInfo(node.info))
	}
	s.setObject(node, object)
}

func (s *Snapshot) syncPod(key types.NamespacedName, object *corev1.Pod) {
	if old := s.pods[key]; old != nil {
		if name := s.occupiedNode(old.Pod); name != "" {
			s.detach(s.byName[name], old)
		} else {
			s.unplacedInOrder = nil
		}
		s.volumes.countUser(old.Pod, -1)
		delete(s.pods, key)
		delete(s.unplaced, key)
	}
	if object == nil {
		return
	}
	s.NoteAntiAffinity(object)
	pod := s.newPod(object)
	s.pods[key] = pod
	s.volumes.countUser(object, 1)
	if name := s.occupiedNode(object); name != "" {
		node := s.entry(name)
		i := len(node.pods)
		if i > 0 && ComparePods(node.pods[i-1], pod) > 0 {
			i, _ = slices.BinarySearchFunc(node.pods, pod, ComparePods)
		}
		s.attach(node, pod, i)
	} else {
		s.unplaced[key] = pod
		s.unplacedInOrder = nil
	}
}

func (s *Snapshot) syncCSINode(key types.NamespacedName, object *storagev1.CSINode) {
	node := s.entry(key.Name)
	node.csi = object
	s.reindex(node)
}
