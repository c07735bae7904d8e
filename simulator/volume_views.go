package simulator

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/core"
	"k8s.io/client-go/informers/internalinterfaces"
	"k8s.io/client-go/informers/storage"
	"k8s.io/client-go/tools/cache"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// volumeInformers shows a snapshot's storage objects to the volume plugins, which can read only informers.
type volumeInformers struct {
	informers.SharedInformerFactory
	v                  *volumeState
	withoutAttachments bool
}

func (f volumeInformers) Core() core.Interface       { return core.New(f, metav1.NamespaceAll, nil) }
func (f volumeInformers) Storage() storage.Interface { return storage.New(f, metav1.NamespaceAll, nil) }

func (f volumeInformers) InformerFor(kind runtime.Object, create internalinterfaces.NewInformerFunc) cache.SharedIndexInformer {
	if _, attachments := kind.(*storagev1.VolumeAttachment); attachments && f.withoutAttachments {
		return cache.NewSharedIndexInformer(&cache.ListWatch{}, kind, 0, cache.Indexers{}) // never started, so it stays empty
	}
	informer := f.SharedInformerFactory.InformerFor(kind, create)
	view := indexerView{informer.GetIndexer(), f.v}
	switch kind.(type) {
	case *corev1.PersistentVolumeClaim:
		return informerView{informer, volumeClaimView{view}}
	case *corev1.PersistentVolume:
		return informerView{informer, volumeView{view}}
	case *storagev1.StorageClass:
		return informerView{informer, storageClassView{view}}
	case *storagev1.CSIStorageCapacity:
		return informerView{informer, capacityView{view}}
	}
	return informer
}

type informerView struct {
	cache.SharedIndexInformer
	indexer cache.Indexer
}

func (i informerView) GetIndexer() cache.Indexer { return i.indexer }

type indexerView struct {
	cache.Indexer
	v *volumeState
}

// AddIndexers spares the informer an index that the view does not use.
func (indexerView) AddIndexers(cache.Indexers) error { return nil }

type volumeClaimView struct{ indexerView }

func (x volumeClaimView) GetByKey(key string) (any, bool, error) {
	namespace, name, _ := strings.Cut(key, "/")
	claim, found := x.v.claims[types.NamespacedName{Namespace: namespace, Name: name}]
	return claim, found, nil
}

type volumeView struct{ indexerView }

func (x volumeView) GetByKey(name string) (any, bool, error) {
	volume, found := x.v.volumes[name]
	return volume, found, nil
}

// ByIndex is only asked for the volumes of a class.
func (x volumeView) ByIndex(_, class string) (volumes []any, _ error) {
	for _, volume := range x.v.candidatesFor(x.v.pod, x.v.node, class) {
		volumes = append(volumes, volume)
	}
	return volumes, nil
}

// delayedSuffix, which no name can have, asks for a class as if it waited for the first consumer. The scheduler
// would otherwise refuse a placeholder for as long as its volume does not exist.
const delayedSuffix = "/delayed"

type storageClassView struct{ indexerView }

func (x storageClassView) GetByKey(key string) (any, bool, error) {
	name, delayed := strings.CutSuffix(key, delayedSuffix)
	class, found := x.v.classes[name]
	if found && delayed {
		class = new(*class)
		class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	}
	return class, found, nil
}

type capacityView struct{ indexerView }

// List returns what is left on the node, of the classes that the pod needs.
func (x capacityView) List() (capacities []any) {
	for key := range claimKeys(x.v.pod) {
		class := strings.TrimSuffix(storagehelpers.GetPersistentVolumeClaimClass(x.v.claims[key]), delayedSuffix)
		for _, left := range x.v.capacitiesOf(x.v.node, class) {
			capacities = append(capacities, &storagev1.CSIStorageCapacity{
				StorageClassName: class, NodeTopology: &metav1.LabelSelector{},
				Capacity: resource.NewQuantity(left.largest, resource.BinarySI),
			})
		}
	}
	return capacities
}

// narrowedVolumeBinding runs the VolumeBinding plugin on the volumes and capacities near one node, so that its cost
// does not grow with the cluster.
type narrowedVolumeBinding struct {
	filterPlugin
	s *Snapshot
}

func (p narrowedVolumeBinding) PreFilter(
	ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	p.s.volumes.pod = pod
	p.s.volumes.node = nil
	return p.filterPlugin.PreFilter(ctx, state, pod, nodes)
}

// reached is in the state of a class with bound volumes. It holds the last node that was found to reach them.
type reached struct{ node *corev1.Node }

const reachedKey fwk.StateKey = "reached"

func (r *reached) Clone() fwk.StateData { return new(*r) }

func (p narrowedVolumeBinding) Filter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, node fwk.NodeInfo) *fwk.Status {
	data, err := state.Read(reachedKey)
	if err != nil {
		return p.filter(ctx, state, pod, node)
	}
	if last := data.(*reached); last.node != node.Node() {
		if status := p.filter(ctx, state, pod, node); !status.IsSuccess() {
			return status
		}
		last.node = node.Node()
	}
	return nil
}

func (p narrowedVolumeBinding) filter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, node fwk.NodeInfo) *fwk.Status {
	p.s.volumes.pod = pod
	p.s.volumes.node = p.s.byName[node.Node().Name]
	if len(p.s.volumes.availableIn) > 0 {
		state = framework.NewCycleState()
		if _, status := p.filterPlugin.PreFilter(ctx, state, pod, nil); !status.IsSuccess() {
			return status
		}
	}
	return p.filterPlugin.Filter(ctx, state, pod, node)
}
