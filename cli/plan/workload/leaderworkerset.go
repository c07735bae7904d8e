package workload

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	lwsPrefix      = "leaderworkerset.sigs.k8s.io/"
	lwsName        = lwsPrefix + "name"
	lwsGroupIndex  = lwsPrefix + "group-index"
	lwsGroupKey    = lwsPrefix + "group-key"
	lwsSubGroupKey = lwsPrefix + "subgroup-key"
)

type leaderWorkerSetSpec struct {
	Replicas             *int32
	LeaderWorkerTemplate struct {
		Size                 *int32
		LeaderTemplate       *corev1.PodTemplateSpec
		WorkerTemplate       corev1.PodTemplateSpec
		SubGroupPolicy       subGroupPolicy
		VolumeClaimTemplates []corev1.PersistentVolumeClaim

		RestartPolicy, PersistentVolumeClaimRetentionPolicy unread
	}

	RolloutStrategy, StartupPolicy, NetworkConfig unread
}

type subGroupPolicy struct {
	SubGroupPolicyType string
	SubGroupSize       int32
}

// expand makes a gang of each group, by the labels that the loop reads. Size includes the leader.
func (s *leaderWorkerSetSpec) expand(e *expansion) {
	templates := &s.LeaderWorkerTemplate
	// A new member must have the key of its running group.
	keys := map[string]string{}
	for _, pod := range e.running {
		keys[pod.Labels[lwsGroupIndex]] = pod.Labels[lwsGroupKey]
	}
	size := e.count(templates.Size, 1)
	if size == 0 {
		e.fail(errors.New("its size is 0"))
	}
	annotations := labels.Set{lwsPrefix + "size": strconv.Itoa(size)}
	// Without replicas, a manifest leaves what a HorizontalPodAutoscaler has set.
	for group := 0; group < e.count(s.Replicas, max(len(keys), 1)) && e.err == nil; group++ {
		leaderName := fmt.Sprintf("%s-%d", e.Name, group)
		key := cmp.Or(keys[strconv.Itoa(group)], leaderName)
		for worker := 0; worker < size && e.err == nil; worker++ {
			set := &PodSet{
				Prefix:   leaderName + "-",
				First:    worker,
				Count:    1,
				Template: &templates.WorkerTemplate,
				Labels: labels.Set{
					lwsName:                    e.Name,
					lwsGroupIndex:              strconv.Itoa(group),
					lwsGroupKey:                key,
					lwsPrefix + "worker-index": strconv.Itoa(worker),
				},
				OwnClaims:   templates.VolumeClaimTemplates,
				annotations: annotations,
				exclusive:   []exclusiveDomain{{e.Annotations[lwsPrefix+"exclusive-topology"], lwsGroupKey}},
				outsideGang: true,
			}
			if worker == 0 {
				set.Prefix = e.Name + "-"
				set.First = group
				set.Template = cmp.Or(templates.LeaderTemplate, set.Template)
			}
			if subGroup, ok := templates.SubGroupPolicy.indexOf(worker, size); ok {
				set.Labels[lwsSubGroupKey] = hashOf(leaderName, strconv.Itoa(subGroup))
				topologyKey := e.Annotations[lwsPrefix+"subgroup-exclusive-topology"]
				set.exclusive = append(set.exclusive, exclusiveDomain{topologyKey, lwsSubGroupKey})
			}
			e.add(set)
		}
	}
}

// indexOf returns a pod's subgroup. Where the workers alone fill the subgroups, the leader joins the first or none.
func (p subGroupPolicy) indexOf(worker, size int) (index int, ok bool) {
	each := int(p.SubGroupSize)
	switch {
	case each <= 0, worker == 0 && p.SubGroupPolicyType == "LeaderExcluded":
		return 0, false
	case worker > 0 && size%each == 1:
		return (worker - 1) / each, true
	}
	return worker / each, true
}
