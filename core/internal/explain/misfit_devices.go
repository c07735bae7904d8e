package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
)

// servedByDRA reports whether a node may satisfy a request for the resource without advertising it.
func (v *view) servedByDRA(name corev1.ResourceName) bool {
	if v.Classes == nil {
		return false
	}
	classes, _ := v.Classes.List(labels.Everything()) // a cache does not fail
	return strings.HasPrefix(string(name), resourcev1.ResourceDeviceClassPrefix) ||
		slices.ContainsFunc(classes, func(c *resourcev1.DeviceClass) bool {
			return c.Spec.ExtendedResourceName != nil && *c.Spec.ExtendedResourceName == string(name)
		})
}

// lackedDevices judges each request for a number of devices by itself.
func (n *needs) lackedDevices(g *group) (causes []string) {
	if n.Claims == nil {
		return nil
	}
	for i := range n.pod.Spec.ResourceClaims {
		name, _, err := resourceclaim.Name(n.pod, &n.pod.Spec.ResourceClaims[i])
		if err != nil || name == nil {
			continue
		}
		claim, err := n.Claims.ResourceClaims(n.pod.Namespace).Get(*name)
		if err != nil || claim.Status.Allocation != nil {
			continue
		}
		for _, request := range claim.Spec.Devices.Requests {
			if request.Exactly == nil {
				continue
			}
			if cause := n.lackedDevicesFor(request.Exactly, g); cause != "" {
				causes = append(causes, cause)
			}
		}
	}
	return causes
}

func (v *view) lackedDevicesFor(request *resourcev1.ExactDeviceRequest, g *group) string {
	class, err := v.Classes.Get(request.DeviceClassName)
	if err != nil {
		return "It claims devices of class " + request.DeviceClassName + ", which does not exist."
	}
	selectors, matching := slices.Concat(class.Spec.Selectors, request.Selectors), 0
	consider := func(driver string, device *resourcev1.Device) {
		if selected, _ := v.Selects(context.Background(), selectors, driver, device); selected { // the loop reports a selector that fails
			matching++
		}
	}
	for _, driver := range g.template.Devices {
		for _, device := range driver.All {
			consider(driver.Name, device)
		}
	}
	wanted := int(cmp.Or(request.Count, 1))
	for _, slice := range v.sharedSlices() {
		for i := 0; i < len(slice.Spec.Devices) && matching < wanted; i++ {
			consider(slice.Spec.Driver, &slice.Spec.Devices[i])
		}
	}
	if matching >= wanted {
		return ""
	}
	return fmt.Sprintf("It claims %s of class %s, and a new node has %d that match.", count(wanted, "device"), class.Name, matching)
}

// findSharedSlices returns those whose devices a new node may reach without having them.
func (v *view) findSharedSlices() []*resourcev1.ResourceSlice {
	all, _ := v.Slices.List(labels.Everything()) // a cache does not fail
	return slices.DeleteFunc(all, func(slice *resourcev1.ResourceSlice) bool { return slice.Spec.NodeName != nil })
}
