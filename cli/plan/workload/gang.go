package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"k8s.io/autoscaler/cluster-autoscaler/core/dump"
)

// scheduler is what makes a gang of a workload's pods. Each but Kueue is named by the API version of its PodGroup.
type scheduler string

const (
	native       scheduler = "scheduling.k8s.io/v1beta1"
	coscheduling scheduler = "scheduling.x-k8s.io/v1alpha1"
	volcano      scheduler = "scheduling.volcano.sh/v1beta1"
	kai          scheduler = "scheduling.run.ai/v2alpha2"
	kueue        scheduler = "Kueue"

	kueueQueue  = "kueue.x-k8s.io/queue-name"
	volcanoTask = "volcano.sh/task-spec"
)

// gang is what a workload says of its gang.
type gang struct {
	// scheduler is empty if it asks for none.
	scheduler scheduler
	// minimum is 0 for all pods.
	minimum int
	// taskMinimum is Volcano's.
	taskMinimum map[*PodSet]int
	// topologyKey is Kubernetes'.
	topologyKey string
	// independent is true for pods that nobody would take for one gang.
	independent bool
}

// namedScheduler returns the gang scheduler that the pods name. An operator that serves one sets that name by itself too,
// which no manifest shows.
func (e *expansion) namedScheduler() scheduler {
	byName := map[string]scheduler{"volcano": volcano, "kai-scheduler": kai, "scheduler-plugins-scheduler": coscheduling}
	for _, set := range e.change.Add {
		if named := byName[set.Template.Spec.SchedulerName]; named != "" {
			return named
		}
	}
	return ""
}

// members returns the gang's sets, the number of their new pods, and that of their running ones.
func (e *expansion) members() (sets []*PodSet, added, kept int) {
	for _, set := range e.change.Add {
		if !set.outsideGang {
			sets = append(sets, set)
			added += set.Count
			kept += set.kept
		}
	}
	return sets, added, kept
}

func (e *expansion) checkGang() {
	if _, pods, _ := e.members(); e.gang.minimum > pods {
		e.fail(fmt.Errorf("its minimum of %d is more than its %d pods", e.gang.minimum, pods))
	}
}

// formGang makes one of the new pods, whose minimum is what the running ones lack. Those stay in the gang that they have.
func (e *expansion) formGang() {
	sets, added, kept := e.members()
	g := e.gang
	if g.scheduler == "" && e.Labels[kueueQueue] != "" {
		g = gang{scheduler: kueue}
	}
	minimum := cmp.Or(g.minimum, added+kept) - kept
	if minimum <= 1 || slices.ContainsFunc(sets, func(set *PodSet) bool { return dump.NamesGang(set.Pod()) }) {
		return
	}
	if g.scheduler == "" {
		if !g.independent {
			e.note("asks for no gang scheduling, so its pods are bought for one by one")
		}
		return
	}
	name := e.Name + "-" + strings.ToLower(e.Kind)
	for _, set := range sets {
		g.scheduler.link(set, name, minimum)
	}
	if g.scheduler == kueue {
		e.note("is planned as one gang, which takes an admission check with a ProvisioningRequest in Kueue")
		return
	}
	e.change.PodGroup = &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": string(g.scheduler),
		"kind":       "PodGroup",
		"metadata":   map[string]any{"namespace": e.Namespace, "name": name},
		"spec":       g.podGroupSpec(int64(minimum)),
	}}
}

func (s scheduler) link(set *PodSet, name string, size int) {
	switch s {
	case native:
		set.podGroup = name
	case coscheduling:
		set.Labels = labels.Merge(set.Labels, labels.Set{"scheduling.x-k8s.io/pod-group": name})
	case volcano:
		set.annotations = labels.Set{"scheduling.k8s.io/group-name": name}
	case kai:
		set.annotations = labels.Set{"pod-group-name": name}
	case kueue:
		set.annotations = labels.Set{"kueue.x-k8s.io/pod-group-name": name, "kueue.x-k8s.io/pod-group-total-count": strconv.Itoa(size)}
	}
}

func (g gang) podGroupSpec(minimum int64) map[string]any {
	if g.scheduler == native {
		return map[string]any{
			"schedulingPolicy":      map[string]any{"gang": map[string]any{"minCount": minimum}},
			"schedulingConstraints": map[string]any{"topology": []any{map[string]any{"key": g.topologyKey}}},
		}
	}
	tasks := map[string]any{}
	for set, least := range g.taskMinimum {
		tasks[set.Labels[volcanoTask]] = int64(least - set.kept)
	}
	return map[string]any{"minMember": minimum, "minTaskMember": tasks}
}
