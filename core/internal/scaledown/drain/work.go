package drain

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

// The rules in this file protect work that an eviction would cost. Upstream has none of them.

// otherAccelerator matches what is trained on and is not counted as a GPU: shares of one, and other vendors' chips.
var otherAccelerator = regexp.MustCompile(`(?i)/.*gpu|^aws\.amazon\.com/neuron|^neuron\.|(^|[./])tpu`)

// markedByOthers honours the marks that users of other autoscalers already have. They outrank safe-to-evict.
func (s *subject) markedByOthers() verdict {
	if !s.Options.Drain.KeepRunningWork {
		return verdict{}
	}
	const key = podkind.DoNotDisruptAnnotation
	if podkind.RemovalDisabled(&s.ObjectMeta) {
		return blocks("is marked "+podkind.RemovalDisabledKey+"=true", "remove the mark")
	}
	value, marked := s.Annotations[key]
	if !marked {
		return verdict{}
	}
	v := blocks(fmt.Sprintf("is annotated %s=%.40q", key, value), "remove the annotation")
	if protects, err := strconv.ParseBool(value); err == nil {
		return when(protects, v)
	}
	length, err := time.ParseDuration(value)
	if err != nil || length < 0 {
		v.reason += ", which is neither true nor a duration"
		v.mistake = true
		return v
	}
	if s.Status.StartTime == nil {
		return v
	}
	until := s.Status.StartTime.Add(length)
	v.reason += ", which holds until " + until.UTC().Format("15:04:05 UTC on 2 January")
	return when(s.now.Before(until), v)
}

func (s *subject) gangMember() verdict {
	if !s.Options.Drain.KeepRunningWork {
		return verdict{}
	}
	if gang, member := s.gangs.GangOf(s.Pod); member {
		return blocks("is a member of "+gang.String(), annotateSafe)
	}
	return verdict{}
}

func (s *subject) runsToAnEnd() bool {
	restarts := s.Spec.RestartPolicy == "" || s.Spec.RestartPolicy == corev1.RestartPolicyAlways
	return !restarts || s.owner != nil && s.owner.Kind == "Job"
}

func (s *subject) gpuJob() verdict {
	return when(s.Options.Drain.KeepRunningWork && s.runsToAnEnd() && s.holdsGPU(),
		verdict{outcome: finish, reason: "holds a GPU and is left to finish", release: annotateSafe})
}

// IsKeptGPUJob reports whether the pod holds a GPU, runs to an end, and may not be evicted before that.
func (r *Rules) IsKeptGPUJob(pod *corev1.Pod, budgets *Budgets, now time.Time) bool {
	s := &subject{Pod: pod, Rules: r, owner: metav1.GetControllerOfNoCopy(pod), budgets: budgets, now: now}
	if !s.runsToAnEnd() || !s.holdsGPU() {
		return false
	}
	v := s.decide()
	return v.outcome == finish || v.outcome == block
}

func (s *subject) holdsGPU() bool {
	// KAI gives out parts of a GPU by annotation.
	if s.Annotations["gpu-fraction"] != "" || s.Annotations["gpu-memory"] != "" {
		return true
	}
	for _, container := range slices.Concat(s.Spec.InitContainers, s.Spec.Containers) {
		for name, amount := range container.Resources.Requests {
			if !amount.IsZero() && (gpu.IsResource(name) || otherAccelerator.MatchString(string(name))) {
				return true
			}
		}
	}
	if status := s.Status.ExtendedResourceClaimStatus; status != nil && s.claimHasGPU(status.ResourceClaimName) {
		return true
	}
	for i := range s.Spec.ResourceClaims {
		name, _, err := resourceclaim.Name(s.Pod, &s.Spec.ResourceClaims[i])
		if err != nil || name != nil && s.claimHasGPU(*name) {
			return true
		}
	}
	return false
}

// claimHasGPU is true also while the watch has yet to bring the claim's allocation.
func (s *subject) claimHasGPU(name string) bool {
	if s.claims == nil {
		return true
	}
	claim, err := s.claims.ResourceClaims(s.Namespace).Get(name)
	if err != nil || claim.Status.Allocation == nil {
		return true
	}
	return slices.ContainsFunc(claim.Status.Allocation.Devices.Results, func(device resourcev1.DeviceRequestAllocationResult) bool {
		return gpu.Drivers(s.Options.GPUDrivers).Has(device.Driver) || otherAccelerator.MatchString(device.Driver)
	})
}
