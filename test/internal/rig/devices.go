package rig

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Driver is a DRA driver that no cloud provider knows about.
const Driver = "gpu.example.com"

// NeedDRA skips the test on a server without DRA, which is any before Kubernetes 1.34.
func (c *Cluster) NeedDRA() {
	c.t.Helper()
	_, err := c.Kube.Discovery().ServerResourcesForGroupVersion(resourcev1.SchemeGroupVersion.String())
	if errors.IsNotFound(err) {
		c.t.Skipf("this API server does not serve %s", resourcev1.SchemeGroupVersion)
	}
	must(c.t, err)
}

// Slice builds a ResourceSlice that is a whole pool of n devices.
func Slice(node *corev1.Node, driver string, n int) *resourcev1.ResourceSlice {
	slice := &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name + "-" + driver, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}}},
		Spec: resourcev1.ResourceSliceSpec{Driver: driver, NodeName: new(node.Name),
			Pool: resourcev1.ResourcePool{Name: node.Name, Generation: 1, ResourceSliceCount: 1}},
	}
	for i := range n {
		slice.Spec.Devices = append(slice.Spec.Devices, resourcev1.Device{
			Name: fmt.Sprint("gpu-", i),
			Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{
				"model": {StringValue: new("h100")}, "uuid": {StringValue: new(fmt.Sprintf("%s-%d", node.UID, i))}},
			Capacity: map[resourcev1.QualifiedName]resourcev1.DeviceCapacity{"memory": {Value: resource.MustParse("80Gi")}},
		})
	}
	return slice
}

// PutSlice creates or replaces a ResourceSlice.
func (c *Cluster) PutSlice(slice *resourcev1.ResourceSlice) error {
	api := c.Kube.ResourceV1().ResourceSlices()
	if old, err := api.Get(c.ctx, slice.Name, metav1.GetOptions{}); err == nil {
		old.Spec = slice.Spec
		_, err = api.Update(c.ctx, old, metav1.UpdateOptions{})
		return err
	}
	_, err := api.Create(c.ctx, slice, metav1.CreateOptions{})
	return err
}

// Claim returns a claim for n of Driver's devices, picked by their model.
func Claim(n int64) resourcev1.ResourceClaimSpec {
	return ClaimFrom(Driver, n, fmt.Sprintf("device.attributes[%q].model == 'h100'", Driver))
}

// ClaimFrom returns a claim for n of a driver's devices that satisfy the CEL expressions.
func ClaimFrom(driver string, n int64, expressions ...string) resourcev1.ResourceClaimSpec {
	request := &resourcev1.ExactDeviceRequest{DeviceClassName: driver, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: n}
	for _, expression := range expressions {
		request.Selectors = append(request.Selectors, resourcev1.DeviceSelector{CEL: &resourcev1.CELDeviceSelector{Expression: expression}})
	}
	return resourcev1.ResourceClaimSpec{
		Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{{Name: "gpu", Exactly: request}}},
	}
}

// AddDeviceClass creates the class that selects the driver's devices, unless it exists.
func (c *Cluster) AddDeviceClass(driver string) {
	c.t.Helper()
	c.NeedDRA()
	_, err := c.Kube.ResourceV1().DeviceClasses().Create(c.ctx, &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: driver},
		Spec: resourcev1.DeviceClassSpec{
			Selectors: []resourcev1.DeviceSelector{
				{CEL: &resourcev1.CELDeviceSelector{Expression: fmt.Sprintf("device.driver == %q", driver)}},
			},
		},
	}, metav1.CreateOptions{})
	if !errors.IsAlreadyExists(err) {
		must(c.t, err)
	}
}

// AddClaimTemplate creates a claim template and its device class. An app of that name then uses it.
func (c *Cluster) AddClaimTemplate(name string, claim resourcev1.ResourceClaimSpec) {
	c.t.Helper()
	c.AddDeviceClass(claim.Devices.Requests[0].Exactly.DeviceClassName)
	_, err := c.Kube.ResourceV1().ResourceClaimTemplates(Namespace).Create(c.ctx, &resourcev1.ResourceClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: resourcev1.ResourceClaimTemplateSpec{Spec: claim}}, metav1.CreateOptions{})
	if !errors.IsAlreadyExists(err) {
		must(c.t, err)
	}
}
