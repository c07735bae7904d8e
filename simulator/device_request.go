package simulator

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/ptr"
)

// deviceRequest is what the allocator is asked for. Pods whose claims have equal specs share one.
type deviceRequest struct {
	// needs has one entry for each request with a count, and in it one choice for each subrequest.
	needs [][]deviceChoice
	// served are the extended resources that a DeviceClass serves on nodes that do not advertise them.
	served  []corev1.ResourceName
	classes []string
	// expressions holds all selectors, those of the classes included.
	expressions              string
	asksForAll, asksForAdmin bool
	// attributes lists, by the shape of a node's devices, the string attributes that the selectors may read.
	attributes map[uint64][]int
	budget
}

type deviceChoice struct {
	// id is equal for equal selectors.
	id        string
	selectors []resourcev1.DeviceSelector
	count     int64
}

// podDevices is a pod's request, with the claims that it stands for.
type podDevices struct {
	*deviceRequest
	claims []*resourcev1.ResourceClaim
	// ownOnly means that only a node's own devices can serve the request.
	ownOnly bool
	// fresh means that all of the pod's claims are in order and unallocated, so that only their specs matter.
	fresh bool
	// tiedTo names the only node that reaches a claim which is allocated already, if there is one.
	tiedTo string
}

// devicesOf returns nil for a pod that needs no device.
func (s *Snapshot) devicesOf(pod *Pod) *podDevices {
	if !s.usesDevices(pod) {
		return nil
	}
	wants, key := &podDevices{fresh: s.scheduler.reusesAllocations && s.dra.extendedClaims[pod.UID] == nil}, ""
	for i := range pod.Spec.ResourceClaims {
		entry := &pod.Spec.ResourceClaims[i]
		claim := s.Claim(pod, entry)
		if claim == nil || claim.Status.Allocation != nil || claim.DeletionTimestamp != nil || slices.Contains(wants.claims, claim) ||
			entry.ResourceClaimName == nil && !metav1.IsControlledBy(claim, pod) {
			wants.fresh = false
			if claim != nil {
				wants.tiedTo = cmp.Or(wants.tiedTo, allocatedNode(claim))
			}
			continue
		}
		wants.claims = append(wants.claims, claim)
		key += fingerprint(&claim.Spec)
	}
	served := slices.DeleteFunc(slices.Sorted(maps.Keys(pod.requests.Extended)), func(name corev1.ResourceName) bool {
		return s.dra.classByResource.GetDeviceClass(name) == nil
	})
	for _, name := range served {
		for _, container := range slices.Concat(pod.Spec.InitContainers, []corev1.Container{{}}, pod.Spec.Containers) {
			amount := container.Resources.Requests[name]
			key += fmt.Sprint(" ", name, amount.Value(), container.Name == "", container.RestartPolicy != nil)
		}
	}
	if s.dra.requests[key] == nil {
		s.dra.requests[key] = s.dra.newRequest(wants.claims, served)
	}
	wants.deviceRequest = s.dra.requests[key]
	// A request for all devices fails while any pool in reach is incomplete.
	wants.ownOnly = len(s.dra.shared) == 0 || !wants.asksForAll && !slices.ContainsFunc(wants.classes, s.reachesShared)
	return wants
}

func (d *draState) newRequest(claims []*resourcev1.ResourceClaim, served []corev1.ResourceName) *deviceRequest {
	r := &deviceRequest{served: served, attributes: map[uint64][]int{}}
	choose := func(class string, selectors []resourcev1.DeviceSelector, mode resourcev1.DeviceAllocationMode, count int64) deviceChoice {
		if d.classes[class] != nil {
			selectors = slices.Concat(d.classes[class].Spec.Selectors, selectors)
		}
		choice := deviceChoice{selectors: selectors, count: count}
		for _, selector := range selectors {
			choice.id += ptr.Deref(selector.CEL, resourcev1.CELDeviceSelector{}).Expression + "\x00"
		}
		r.classes = append(r.classes, class)
		r.expressions += choice.id
		r.asksForAll = r.asksForAll || mode == resourcev1.DeviceAllocationModeAll
		return choice
	}
	for _, name := range served {
		choose(d.classByResource.GetDeviceClass(name).Name, nil, "", 0)
	}
	for _, claim := range claims {
		for _, request := range claim.Spec.Devices.Requests {
			var choices []deviceChoice
			if exactly := request.Exactly; exactly != nil {
				choices = append(choices, choose(exactly.DeviceClassName, exactly.Selectors, exactly.AllocationMode, exactly.Count))
				if ptr.Deref(exactly.AdminAccess, false) {
					r.asksForAdmin = true
					continue
				}
			}
			for _, sub := range request.FirstAvailable {
				choices = append(choices, choose(sub.DeviceClassName, sub.Selectors, sub.AllocationMode, sub.Count))
			}
			if len(choices) > 0 {
				r.needs = append(r.needs, choices)
			}
		}
	}
	return r
}

// unnamedRead finds the ways to reach an attribute's value without spelling its name: an escape, a comprehension over
// keys and values, an index that is not a plain literal, and a comment, which could hide one of those.
var unnamedRead = regexp.MustCompile(`\\|//|\(\s*\w+\s*,\s*\w+\s*,|[\w\])]\s*\[`)

// plainBrackets finds the indexes and lists that unnamedRead need not mind.
var plainBrackets = regexp.MustCompile(`\[\s*('[^'\\]*'|"[^"\\]*")\s*\]|\bin\s*\[`)

// mayRead reports whether any selector's answer can depend on the value of an attribute with this unqualified name.
func (r *deviceRequest) mayRead(name string) bool {
	return strings.Contains(r.expressions, name) || unnamedRead.MatchString(plainBrackets.ReplaceAllString(r.expressions, "()"))
}

// Selects fails where the allocator would. Unlike the other methods, it may be called from any goroutine.
func (s *Snapshot) Selects(ctx context.Context, selectors []resourcev1.DeviceSelector, driver string, d *resourcev1.Device) (bool, error) {
	for _, selector := range selectors {
		program := s.scheduler.programs().GetOrCompile(ptr.Deref(selector.CEL, resourcev1.CELDeviceSelector{}).Expression)
		if program.Error != nil {
			return false, program.Error
		}
		matches, _, err := program.DeviceMatches(ctx, cel.Device{
			Driver: driver, AllowMultipleAllocations: d.AllowMultipleAllocations, Attributes: d.Attributes, Capacity: d.Capacity,
		})
		if !matches || err != nil {
			return false, err
		}
	}
	return true, nil
}

// reachesShared reports whether the class may select a device that more than one node can reach.
func (s *Snapshot) reachesShared(className string) bool {
	reaches, known := s.dra.sharedClasses[className]
	if class := s.dra.classes[className]; !known && class != nil {
		for _, slice := range s.dra.shared {
			for i := 0; i < len(slice.Spec.Devices) && !reaches; i++ {
				selected, err := s.Selects(s.scheduler.silent, class.Spec.Selectors, slice.Spec.Driver, &slice.Spec.Devices[i])
				reaches = selected || err != nil
			}
		}
		s.dra.sharedClasses[className] = reaches
	}
	return reaches
}
