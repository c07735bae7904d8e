// Package apis holds the kinds of the API group autoscaling.x-k8s.io, in one folder per version.
package apis

//go:generate go -C ../../hack/apigen build -o ../../_build/controller-gen sigs.k8s.io/controller-tools/cmd/controller-gen
//go:generate ../../_build/controller-gen object crd paths=./... output:crd:dir=../../charts/cluster-autoscaler/crds

import "k8s.io/apimachinery/pkg/runtime/schema"

// Group is the API group of all three kinds.
const Group = "autoscaling.x-k8s.io"

// Kind is a kind in the version that the autoscaler uses.
type Kind struct {
	schema.GroupVersionResource
	Name string
	// OlderVersion, if set, has the same fields, and is used where the server lacks Version. Helm never upgrades a CRD.
	OlderVersion string
}

var (
	// ProvisioningRequest asks for room for a gang.
	ProvisioningRequest = Kind{GroupVersionResource: resource("v1", "provisioningrequests"), Name: "ProvisioningRequest"}
	// CapacityBuffer asks for spare room.
	CapacityBuffer = Kind{GroupVersionResource: resource("v1beta1", "capacitybuffers"), Name: "CapacityBuffer"}
	// CapacityQuota bounds growth.
	CapacityQuota = Kind{GroupVersionResource: resource("v1beta1", "capacityquotas"), Name: "CapacityQuota", OlderVersion: "v1alpha1"}
)

func resource(version, name string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: Group, Version: version, Resource: name}
}
