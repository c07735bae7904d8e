// Package v1alpha1 holds CapacityQuota, and the older version of CapacityBuffer.
//
// +kubebuilder:object:generate=true
// +groupName=autoscaling.x-k8s.io
package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/internal/apis/v1beta1"
)

// CapacityQuota bounds the growth of a set of nodes.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,shortName=cq,path=capacityquotas
// +kubebuilder:printcolumn:name=Valid,type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].status`
// +kubebuilder:printcolumn:name=Limits,type=string,JSONPath=`.spec.limits.resources`
// +kubebuilder:printcolumn:name=Used,type=string,JSONPath=`.status.used.resources`
type CapacityQuota struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              CapacityQuotaSpec   `json:"spec"`
	Status            CapacityQuotaStatus `json:"status,omitempty"`
}

// CapacityQuotaSpec says which nodes, and how much of them.
type CapacityQuotaSpec struct {
	// Selector covers all nodes if it is absent or empty.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	Limits   Amounts               `json:"limits"`
}

// Amounts are totals over nodes.
type Amounts struct {
	// Resources are whole numbers of nodes, cpu, memory, a GPU type, a GPU driver, or any resource of a node.
	// +kubebuilder:validation:MaxProperties=20
	Resources corev1.ResourceList `json:"resources"`
}

// CapacityQuotaStatus reports the registered nodes.
type CapacityQuotaStatus struct {
	Used *Amounts `json:"used,omitempty"`
	// Conditions are Valid and Reconciled.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// CapacityBuffer is served for older clients.
//
// +kubebuilder:object:root=true
// +kubebuilder:deprecatedversion
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=cb
type CapacityBuffer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              v1beta1.CapacityBufferSpec   `json:"spec"`
	Status            v1beta1.CapacityBufferStatus `json:"status,omitempty"`
}
