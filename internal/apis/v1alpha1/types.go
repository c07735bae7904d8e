// Package v1alpha1 holds the older versions of CapacityQuota and CapacityBuffer.
//
// +kubebuilder:object:generate=true
// +groupName=autoscaling.x-k8s.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/internal/apis/v1beta1"
)

// CapacityQuota is served for older clients.
//
// +kubebuilder:object:root=true
// +kubebuilder:deprecatedversion
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,shortName=cq,path=capacityquotas
type CapacityQuota struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              v1beta1.CapacityQuotaSpec   `json:"spec"`
	Status            v1beta1.CapacityQuotaStatus `json:"status,omitempty"`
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
