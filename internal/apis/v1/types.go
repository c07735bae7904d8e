// Package v1 holds ProvisioningRequest.
//
// +kubebuilder:object:generate=true
// +groupName=autoscaling.x-k8s.io
package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ProvisioningRequest asks for room for a gang of pods: for all of them, or for none.
//
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=provreq;provreqs
// +kubebuilder:printcolumn:name=Provisioned,type=string,JSONPath=`.status.conditions[?(@.type=="Provisioned")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Provisioned")].reason`
// +kubebuilder:printcolumn:name=Failed,type=string,JSONPath=`.status.conditions[?(@.type=="Failed")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ProvisioningRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the spec cannot be changed"
	Spec   ProvisioningRequestSpec   `json:"spec"`
	Status ProvisioningRequestStatus `json:"status,omitempty"`
}

// ProvisioningRequestSpec says which pods, and what to do for them.
type ProvisioningRequestSpec struct {
	// ProvisioningClassName is check-capacity.autoscaling.x-k8s.io or best-effort-atomic-scale-up.autoscaling.x-k8s.io.
	// Other classes are left to other controllers.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	ProvisioningClassName string `json:"provisioningClassName"`
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	PodSets []PodSet `json:"podSets"`
	// Parameters of the check-capacity class are noRetry and processorInstance.
	// +kubebuilder:validation:MaxProperties=100
	Parameters map[string]Parameter `json:"parameters,omitempty"`
}

// Parameter tunes a class.
//
// +kubebuilder:validation:MaxLength=255
type Parameter string

// PodSet is a number of like pods.
type PodSet struct {
	PodTemplateRef Reference `json:"podTemplateRef"`
	// +kubebuilder:validation:Minimum=1
	Count int32 `json:"count"`
}

// Reference names a PodTemplate in the same namespace.
type Reference struct {
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
}

// ProvisioningRequestStatus is the answer.
type ProvisioningRequestStatus struct {
	// Conditions are Accepted, Provisioned, Failed and BookingExpired.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// ProvisioningClassDetails belong to the controller that serves the class.
	// +kubebuilder:validation:MaxProperties=64
	ProvisioningClassDetails map[string]Detail `json:"provisioningClassDetails,omitempty"`
}

// Detail is text of a controller's own.
//
// +kubebuilder:validation:MaxLength=32768
type Detail string
