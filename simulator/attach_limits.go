package simulator

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
)

// narrowedVolumeLimits hides a node's attach limits from the NodeVolumeLimits plugin where the pod cannot reach them.
// The plugin would otherwise look up every volume on the node for each pod.
type narrowedVolumeLimits struct {
	filterPlugin
	s *Snapshot
}

func (p narrowedVolumeLimits) Filter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	v, node := p.s.volumes, p.s.byName[info.Node().Name]
	most := attachable(pod) + node.attachable + v.strayAttachments(node)
	v.belowLimits = !slices.ContainsFunc(node.CSIDrivers(), func(d storagev1.CSINodeDriver) bool {
		return d.Allocatable != nil && d.Allocatable.Count != nil && int(*d.Allocatable.Count) < most
	})
	defer func() { v.belowLimits = false }()
	return p.filterPlugin.Filter(ctx, state, pod, info)
}

func withoutLimits(node *storagev1.CSINode) *storagev1.CSINode {
	open := &storagev1.CSINode{ObjectMeta: node.ObjectMeta}
	for _, driver := range node.Spec.Drivers {
		open.Spec.Drivers = append(open.Spec.Drivers, storagev1.CSINodeDriver{Name: driver.Name})
	}
	return open
}

// attachable counts the pod's volumes that may come under a limit.
func attachable(pod *corev1.Pod) (count int) {
	for i := range pod.Spec.Volumes {
		if !isNodeLocal(&pod.Spec.Volumes[i]) {
			count++
		}
	}
	return count
}

func (v *volumeState) syncAttachment(key types.NamespacedName, attachment *storagev1.VolumeAttachment) {
	if old := v.attachments[key.Name]; old != nil {
		node := old.Spec.NodeName
		v.attachedTo[node] = slices.DeleteFunc(v.attachedTo[node], func(other *storagev1.VolumeAttachment) bool { return other == old })
		if len(v.attachedTo[node]) == 0 {
			delete(v.attachedTo, node)
		}
	}
	store(v.attachments, key.Name, attachment)
	if attachment != nil {
		v.attachedTo[attachment.Spec.NodeName] = append(v.attachedTo[attachment.Spec.NodeName], attachment)
	}
}

// strayAttachments returns at least the number of the node's attachments that are not plainly for one of its pods.
func (v *volumeState) strayAttachments(node *Node) int {
	count, known := v.strays[node]
	if known || len(v.attachedTo[node.name]) == 0 {
		return count
	}
	mounted := map[[2]string]bool{}
	for _, pod := range node.pods {
		for key := range claimKeys(pod.Pod) {
			if claim := v.claims[key]; claim != nil {
				if volume := v.volumes[claim.Spec.VolumeName]; volume != nil && volume.Spec.CSI != nil {
					mounted[[2]string{volume.Spec.CSI.Driver, volume.Name}] = true
				}
			}
		}
	}
	for _, a := range v.attachedTo[node.name] {
		if name := a.Spec.Source.PersistentVolumeName; name != nil && !mounted[[2]string{a.Spec.Attacher, *name}] {
			count++
		}
	}
	v.strays[node] = count
	return count
}
