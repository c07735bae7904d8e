// Package context holds what every part of the autoscaler shares for the life of the process.
// It imports the simulator and the provider contract, and nothing above them.
package context

import (
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	appslisters "k8s.io/client-go/listers/apps/v1"
	batchlisters "k8s.io/client-go/listers/batch/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	policylisters "k8s.io/client-go/listers/policy/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/internal/events"
)

// AutoscalingContext is complete when it is built, and its fields never change.
type AutoscalingContext struct {
	Options       config.Options
	CloudProvider cloudprovider.CloudProvider
	Kube          kubernetes.Interface
	Listers       Listers
	Recorder      events.Recorder
	// Guard contains a panic over one object.
	Guard *contain.Guard
	// TemplateNodeInfoRegistry says what each group's next node will look like.
	TemplateNodeInfoRegistry *TemplateNodeInfoRegistry
}

// Listers serve what the simulator's snapshot does not hold, and what other goroutines than the loop's need.
type Listers struct {
	Nodes                  corelisters.NodeLister
	Pods                   corelisters.PodLister
	PersistentVolumeClaims corelisters.PersistentVolumeClaimLister
	DaemonSets             appslisters.DaemonSetLister
	ReplicaSets            appslisters.ReplicaSetLister
	StatefulSets           appslisters.StatefulSetLister
	ReplicationControllers corelisters.ReplicationControllerLister
	Jobs                   batchlisters.JobLister
	PodDisruptionBudgets   policylisters.PodDisruptionBudgetLister
	CSIDrivers             storagelisters.CSIDriverLister
}

// NewListers requests its informers from the factory, which must be started afterwards.
func NewListers(factory informers.SharedInformerFactory) Listers {
	return Listers{
		Nodes:                  factory.Core().V1().Nodes().Lister(),
		Pods:                   factory.Core().V1().Pods().Lister(),
		PersistentVolumeClaims: factory.Core().V1().PersistentVolumeClaims().Lister(),
		DaemonSets:             factory.Apps().V1().DaemonSets().Lister(),
		ReplicaSets:            factory.Apps().V1().ReplicaSets().Lister(),
		StatefulSets:           factory.Apps().V1().StatefulSets().Lister(),
		ReplicationControllers: factory.Core().V1().ReplicationControllers().Lister(),
		Jobs:                   factory.Batch().V1().Jobs().Lister(),
		PodDisruptionBudgets:   factory.Policy().V1().PodDisruptionBudgets().Lister(),
		CSIDrivers:             factory.Storage().V1().CSIDrivers().Lister(),
	}
}
