package processors

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

const scaleUpDelayAnnotation = podkind.AnnotationPrefix + "pod-scale-up-delay"

// batchWait lets the pods of one workload gather, so that they are served by one order.
const batchWait = 2 * time.Second

// PodListProcessor decides which pods take room and which wait for it.
type PodListProcessor struct {
	Options config.Pods
	Listers cacontext.Listers
}

// OccupiedNode names the node on which the pod takes room, or is empty.
// A bound pod takes room whichever scheduler put it there.
func (p PodListProcessor) OccupiedNode(pod *corev1.Pod) string {
	switch {
	case podkind.Finished(pod) || podkind.Expendable(pod, p.Options.ExpendableBelow):
		return ""
	case pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil:
		return pod.Spec.NodeName
	}
	return pod.Status.NominatedNodeName
}

// IsPending reports whether an allowed scheduler has found the pod unschedulable, or a bypassed one has yet to process it.
func (p PodListProcessor) IsPending(pod *corev1.Pod) bool {
	if pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || pod.Status.NominatedNodeName != "" || podkind.Finished(pod) {
		return false
	}
	condition := podkind.Scheduled(pod)
	unprocessed := condition == nil || condition.Status == corev1.ConditionFalse && condition.Reason == ""
	return p.allows(pod) && (podkind.Unschedulable(pod) || unprocessed && slices.Contains(p.Options.BypassedSchedulers, schedulerOf(pod)))
}

// FailsWithoutNodes reports whether the pod has the error that kube-scheduler gives a gang's members in a cluster with no nodes.
func (p PodListProcessor) FailsWithoutNodes(pod *corev1.Pod) bool {
	condition := podkind.Scheduled(pod)
	return p.allows(pod) && condition != nil && condition.Reason == corev1.PodReasonSchedulerError
}

func schedulerOf(pod *corev1.Pod) string {
	return cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)
}

func (p PodListProcessor) allows(pod *corev1.Pod) bool {
	return len(p.Options.AllowedSchedulers) == 0 || slices.Contains(p.Options.AllowedSchedulers, schedulerOf(pod))
}

// Pending is the work that has no place.
type Pending struct {
	// Pods are in order of namespace and name, with those from nodes being drained last.
	Pods []*simulator.Pod
	// Unschedulable and Unprocessed count waiting pods before any filter.
	Unschedulable, Unprocessed int
	// Injected and NotInjected count the replicas of proactive scale-up, within and beyond its limit.
	Injected, NotInjected int
}

// Collect returns the pending pods. It takes the pods off nodes being drained, since they need a place too.
func (p PodListProcessor) Collect(snapshot *simulator.Snapshot, cluster *observed.Cluster) Pending {
	var pending Pending
	for pod := range snapshot.Unplaced() {
		if !p.IsPending(pod.Pod) {
			continue
		}
		if podkind.Unschedulable(pod.Pod) {
			pending.Unschedulable++
		} else {
			pending.Unprocessed++
		}
		if !podkind.Expendable(pod.Pod, p.Options.ExpendableBelow) && !hasPlaceholder(pod, cluster) {
			pending.Pods = append(pending.Pods, withoutTPURequests(pod))
		}
	}
	if p.Options.Anticipate {
		p.injectReplicas(snapshot, &pending)
	}
	for _, node := range cluster.Nodes {
		if !node.Removing {
			continue
		}
		for _, pod := range slices.Clone(node.Sim.Pods()) {
			if node.Moving.Has(pod.UID) && !pod.Terminating() {
				pending.Pods = append(pending.Pods, snapshot.Unschedule(node.Sim, pod))
			}
		}
	}
	return pending
}

// hasPlaceholder is true for a DaemonSet's pod for a starting node, which already has the template's copy of it.
func hasPlaceholder(pod *simulator.Pod, cluster *observed.Cluster) bool {
	if !podkind.DaemonSet(pod.Pod) {
		return false
	}
	name, _ := daemonutil.GetTargetNodeName(pod.Pod)
	node := cluster.Node(name)
	return node != nil && node.State == observed.NotStarted
}

// withoutTPURequests drops requests that no node serves, since Cloud TPUs are attached over the network.
func withoutTPURequests(pod *simulator.Pod) *simulator.Pod {
	for name := range pod.Requests().Extended {
		if strings.HasPrefix(string(name), "cloud-tpus.google.com/") {
			object := pod.DeepCopy()
			for _, container := range slices.Concat(object.Spec.InitContainers, object.Spec.Containers) {
				delete(container.Resources.Requests, name)
			}
			pod = simulator.NewPod(object)
		}
	}
	return pod
}

// Due is the outcome of the waits that keep new pods from causing growth.
type Due struct {
	Pods []*simulator.Pod
	// Gathering means that all pods are brand new, so that this loop neither adds nor removes nodes.
	Gathering bool
	// Next is the earliest moment at which a wait ends, or zero.
	Next time.Time
}

// Due picks, from pods that fit no node, those that may cause a scale-up now.
func (p PodListProcessor) Due(pods []*simulator.Pod, now time.Time) Due {
	var due Due
	wakeAt := func(t time.Time) {
		if due.Next.IsZero() || t.Before(due.Next) {
			due.Next = t
		}
	}
	oldest := now
	for _, pod := range pods {
		if podkind.DaemonSet(pod.Pod) {
			continue
		}
		created := pod.CreationTimestamp.Time
		if delay := p.delay(pod); delay > 0 && !now.After(created.Add(delay)) {
			wakeAt(created.Add(delay))
			continue
		}
		due.Pods = append(due.Pods, pod)
		if created.Before(oldest) {
			oldest = created
		}
	}
	if len(due.Pods) > 0 && len(p.Options.BypassedSchedulers) == 0 && now.Sub(oldest) < batchWait {
		wakeAt(oldest.Add(batchWait))
		due.Pods = nil
		due.Gathering = true
	}
	return due
}

func (p PodListProcessor) delay(pod *simulator.Pod) time.Duration {
	asked, _ := time.ParseDuration(pod.Annotations[scaleUpDelayAnnotation]) // an invalid value is ignored
	delay := max(p.Options.NewPodDelay, asked)
	wantsGPU := len(pod.Spec.ResourceClaims) > 0
	for name := range pod.Requests().Extended {
		wantsGPU = wantsGPU || gpu.IsResource(name)
	}
	if wantsGPU {
		return max(delay, p.Options.NewGPUPodDelay)
	}
	return delay
}
