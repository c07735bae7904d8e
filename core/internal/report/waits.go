package report

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/gangs"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// waits times pods and gangs from the loop that first sees them wait. Their own times include that spent behind a gate or
// in a queue, so those serve only in a process's first loop, where nothing better is known.
type waits struct {
	// spare is the map of the loop before, which is used again since it can be large.
	pods, spare map[types.UID]time.Time
	gangs       map[gangs.Key]time.Time
}

func (r *Reporter) addWaitMetrics(loop *iteration.Record) {
	if loop.Halt != "" {
		return // it has not looked at pods
	}
	last, now := r.waits, loop.Cluster.Now
	r.waits = waits{pods: last.spare, spare: last.pods, gangs: map[gangs.Key]time.Time{}}
	if clear(r.waits.pods); r.waits.pods == nil || len(loop.Pending.Pods) == 0 {
		r.waits.pods = map[types.UID]time.Time{}
	}
	began := func(known time.Time, pod *simulator.Pod) time.Time {
		if !known.IsZero() {
			return known
		}
		if condition := podkind.Scheduled(pod.Pod); last.pods == nil && condition != nil && !condition.LastTransitionTime.IsZero() {
			return condition.LastTransitionTime.Time
		}
		return now
	}

	var longest time.Duration
	for _, pod := range loop.Pending.Pods {
		if !pod.DaemonSetOrStatic() && !podkind.Fake(pod.Pod) && podkind.Unschedulable(pod.Pod) {
			since := began(last.pods[pod.UID], pod)
			r.waits.pods[pod.UID] = since
			longest = max(longest, now.Sub(since))
		}
	}
	r.metrics.LongestPodWait.Set(longest.Seconds())

	longest = 0
	for _, gang := range loop.Gangs.Statuses {
		// No node would help these two.
		if gang.State != gangs.Incomplete && gang.State != gangs.Blocked && len(gang.Pods) > 0 {
			since := began(last.gangs[gang.Key], gang.Pods[0])
			r.waits.gangs[gang.Key] = since
			longest = max(longest, now.Sub(since))
		}
	}
	r.metrics.LongestGangWait.Set(longest.Seconds())
}
