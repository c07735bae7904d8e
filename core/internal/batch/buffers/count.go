package buffers

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	quotautil "k8s.io/apiserver/pkg/quota/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	quotacore "k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	"k8s.io/utils/clock"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/custom"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis/v1beta1"
)

// requestsOf names devices as a ResourceQuota does.
func requestsOf(shape custom.Shape) corev1.ResourceList {
	requests := resourcehelper.PodRequests(shape.Pod, resourcehelper.PodResourcesOptions{})
	for _, claim := range shape.Claims {
		for _, request := range claim.Devices.Requests {
			if exactly := request.Exactly; exactly != nil {
				name := corev1.ResourceName(exactly.DeviceClassName + corev1.ResourceClaimsPerClass)
				requests = quotautil.Add(requests, corev1.ResourceList{
					name: *resource.NewQuantity(max(exactly.Count, 1), resource.DecimalSI),
				})
			}
		}
	}
	return quotautil.RemoveZeros(requests)
}

// count is the larger of the replicas and the percentage, rounded up, as far as the limits allow.
func count(spec v1beta1.CapacityBufferSpec, workload *int64, requests corev1.ResourceList) (int64, error) {
	var counts []int64
	if spec.Replicas != nil {
		counts = append(counts, int64(*spec.Replicas))
	}
	if spec.Percentage != nil && workload != nil {
		counts = append(counts, (int64(*spec.Percentage)**workload+99)/100)
	}
	if len(counts) > 0 {
		counts = []int64{slices.Max(counts)}
	}
	given := len(counts)
	for name, limit := range spec.Limits {
		if request, requested := requests[name]; requested {
			counts = append(counts, times(limit, request))
		}
	}
	switch {
	case len(spec.Limits) > 0 && len(counts) == given:
		return 0, errors.New("limits names no resource that the pod requests")
	case len(counts) == 0:
		return 0, errors.New("give replicas, limits, or percentage with scalableRef")
	case slices.Min(counts) < 0 || slices.Min(counts) > custom.MaxPods:
		return 0, fmt.Errorf("it comes to %d replicas, and a buffer may have 0 to %d", slices.Min(counts), custom.MaxPods)
	}
	return slices.Min(counts), nil
}

// times is how often a request fits into an amount. The margin is for decimal fractions, as in 300m by 100m.
func times(amount, request resource.Quantity) int64 {
	return int64(min(max(amount.AsApproximateFloat64()/request.AsApproximateFloat64()*(1+1e-12), 0), math.MaxInt32))
}

// quotaRoom holds copies of a namespace's quotas, whose use grows by each buffer in turn.
type quotaRoom []*corev1.ResourceQuota

func newQuotaRoom(quotas []*corev1.ResourceQuota) (room quotaRoom) {
	for _, quota := range quotas {
		room = append(room, quota.DeepCopy())
	}
	slices.SortFunc(room, func(a, b *corev1.ResourceQuota) int { return strings.Compare(a.Name, b.Name) })
	return room
}

// take grants the replicas that the quotas have room for. It also names the quotas that leave less than is wanted.
func (r quotaRoom) take(pod *corev1.Pod, requests corev1.ResourceList, wanted int64) (replicas int64, tight []string) {
	each := func(visit func(quota *corev1.ResourceQuota, key corev1.ResourceName, request resource.Quantity)) {
		for _, quota := range r {
			for key := range quota.Status.Hard {
				request, requested := requests[corev1.ResourceName(strings.TrimPrefix(string(key), corev1.DefaultResourceRequestsPrefix))]
				if requested && inScope(quota, pod) {
					visit(quota, key, request)
				}
			}
		}
	}
	replicas = wanted
	each(func(quota *corev1.ResourceQuota, key corev1.ResourceName, request resource.Quantity) {
		left := quota.Status.Hard[key].DeepCopy()
		left.Sub(quota.Status.Used[key])
		if fit := times(left, request); fit < wanted {
			replicas = min(replicas, fit)
			tight = append(tight, quota.Name)
		}
	})
	each(func(quota *corev1.ResourceQuota, key corev1.ResourceName, request resource.Quantity) {
		taken := request.DeepCopy()
		taken.Mul(replicas)
		quota.Status.Used = quotautil.Add(quota.Status.Used, corev1.ResourceList{key: taken})
	})
	return replicas, slices.Compact(tight)
}

// inScope asks the API server's own evaluator about scopes alone. A placeholder has no deadline.
func inScope(quota *corev1.ResourceQuota, pod *corev1.Pod) bool {
	scoped, endless := corev1.ResourceQuota{Spec: quota.Spec}, *pod
	scoped.Status.Hard = corev1.ResourceList{corev1.ResourcePods: {}}
	endless.Spec.ActiveDeadlineSeconds = nil
	matches, _ := quotacore.NewPodEvaluator(nil, clock.RealClock{}).Matches(&scoped,
		&endless) // a scope that does not parse matches nothing
	return matches
}
