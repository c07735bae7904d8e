// Package v1beta1 holds CapacityBuffer, CapacityQuota, and the older version of ProvisioningRequest.
//
// +kubebuilder:object:generate=true
// +groupName=autoscaling.x-k8s.io
package v1beta1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "k8s.io/autoscaler/cluster-autoscaler/internal/apis/v1"
)

// CapacityBuffer keeps spare room for a number of like pods.
//
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=cb
// +kubebuilder:printcolumn:name=Replicas,type=integer,JSONPath=`.status.replicas`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="ReadyForProvisioning")].status`
// +kubebuilder:printcolumn:name=Provisioning,type=string,JSONPath=`.status.conditions[?(@.type=="Provisioning")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type CapacityBuffer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              CapacityBufferSpec   `json:"spec"`
	Status            CapacityBufferStatus `json:"status,omitempty"`
}

// CapacityBufferSpec gives the pods' shape and number. The larger of replicas and percentage counts, up to the limits.
//
// +kubebuilder:validation:XValidation:rule="!has(self.podTemplateRef) || !has(self.scalableRef)",message="give podTemplateRef or scalableRef, not both"
// +kubebuilder:validation:XValidation:rule="!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)",message="podTemplateRef needs replicas or limits"
type CapacityBufferSpec struct {
	// ProvisioningStrategy leaves the buffer to another controller, unless it is the default.
	// +kubebuilder:default="buffer.x-k8s.io/active-capacity"
	ProvisioningStrategy string        `json:"provisioningStrategy,omitempty"`
	PodTemplateRef       *v1.Reference `json:"podTemplateRef,omitempty"`
	ScalableRef          *ScalableRef  `json:"scalableRef,omitempty"`
	// +kubebuilder:validation:Minimum=0
	Replicas *int32 `json:"replicas,omitempty"`
	// Percentage is a share of the replicas of scalableRef, rounded up.
	// +kubebuilder:validation:Minimum=0
	Percentage *int32 `json:"percentage,omitempty"`
	// Limits bound the pods' requests in total.
	Limits corev1.ResourceList `json:"limits,omitempty"`
}

// ScalableRef names a workload in the same namespace.
type ScalableRef struct {
	APIGroup string `json:"apiGroup,omitempty"`
	// +kubebuilder:validation:MinLength=1
	Kind string `json:"kind"`
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}

// CapacityBufferStatus is the spec resolved into a template and a number.
type CapacityBufferStatus struct {
	PodTemplateRef        *v1.Reference `json:"podTemplateRef,omitempty"`
	PodTemplateGeneration *int64        `json:"podTemplateGeneration,omitempty"`
	Replicas              *int32        `json:"replicas,omitempty"`
	ProvisioningStrategy  string        `json:"provisioningStrategy,omitempty"`
	// Conditions are ReadyForProvisioning, LimitedByQuotas and Provisioning.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// CapacityQuota bounds the growth of a set of nodes.
//
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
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

// ProvisioningRequest is served for older clients.
//
// +kubebuilder:object:root=true
// +kubebuilder:deprecatedversion
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=provreq;provreqs
type ProvisioningRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the spec cannot be changed"
	Spec   v1.ProvisioningRequestSpec   `json:"spec"`
	Status v1.ProvisioningRequestStatus `json:"status,omitempty"`
}
