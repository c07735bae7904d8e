package core

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/requests"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/test/fixture"
)

// batchSpec is what a story asks of its first pool's hardware besides pods, in whole nodes. Zero is none.
type batchSpec struct {
	Request, Buffer int
	// Quota bounds all nodes.
	Quota int
	// Scarcity ends the story with a gang of which the cloud has only a part.
	Scarcity bool
}

func drawBatch(t *rapid.T) batchSpec {
	return batchSpec{
		Request:  rapid.SampledFrom([]int{0, 0, 2, 4}).Draw(t, ""),
		Buffer:   rapid.SampledFrom([]int{0, 0, 1}).Draw(t, ""),
		Quota:    rapid.SampledFrom([]int{0, 0, 6}).Draw(t, ""),
		Scarcity: rapid.IntRange(0, 3).Draw(t, "") == 3,
	}
}

func wholeNodeOf(kind hardware) (requests string, devices int64) {
	switch kind {
	case viaDRA:
		return "cpu=1", allGPUs
	case viaPlugins:
		return eightGPUs, 0
	}
	return "cpu=14", 0
}

func (s *simulation) setUpBatch() {
	spec, kind := s.story.Batch, s.stocks[0].hardware
	size, devices := wholeNodeOf(kind)
	s.podTemplate("whole", size, devices, fixture.Selecting(hardwareLabel+"="+string(kind)))
	if spec.Request > 0 {
		s.options.Requests.Enabled = true
		s.objects = append(s.objects, s.request("request", requests.Atomic, "whole", spec.Request))
	}
	if spec.Buffer > 0 {
		// The controller's goroutine would make two runs of one story differ.
		s.options.Buffers.Controller = false
		s.options.Buffers.Injection = true
		buffer := s.apply(apis.CapacityBuffer, "buffer", "{}")
		buffer.set(buffer.get(), "status", fmt.Sprintf(`{provisioningStrategy: buffer.x-k8s.io/active-capacity, replicas: %d,
  podTemplateRef: {name: whole}, conditions: [{type: ReadyForProvisioning, status: "True"}]}`, spec.Buffer))
		s.objects = append(s.objects, buffer)
	}
	if spec.Quota > 0 {
		s.options.Quotas = true
		s.objects = append(s.objects, s.apply(apis.CapacityQuota, "quota", "limits: {resources: {nodes: %d}}", spec.Quota))
	}
}

func (s *simulation) makeGang(a *app, minimum int) {
	s.podGroup(volcanoAPI, a.name, "minMember: %d", minimum)
	a.options = append(a.options, inPodGroup(volcanoAPI, a.name), s.scheduledAs(a.name, gangRule{minimum: minimum}))
}

// hasGangs reports whether one may have left nodes behind in another pool.
func (s *simulation) hasGangs() bool { return len(s.gangRules) > 0 || s.story.Batch.Request > 0 }

// gangCouldRun reports whether a single pool could add nodes for all that the pod's gang lacks. It is true of an ordinary pod.
func (s *simulation) gangCouldRun(pod *corev1.Pod, nodes int) bool {
	rule, isMember := s.gangRules[pod.Spec.SchedulerName]
	if !isMember {
		return true
	}
	members := list(s.world, func(other *corev1.Pod) bool { return other.Spec.SchedulerName == pod.Spec.SchedulerName })
	limit := s.story.MaxNodesTotal
	return len(members) >= rule.minimum && s.options.ScaleUp.MaxNodesPerEstimate >= rule.minimum &&
		(limit == 0 || nodes+rule.minimum <= limit) && slices.ContainsFunc(s.stocks, func(p *stock) bool {
		return string(p.hardware) == pod.Spec.NodeSelector[hardwareLabel] && p.max-p.target >= rule.minimum
	})
}

// starve asserts that no node stays bought for part of a gang past its deadline.
func (s *simulation) starve() {
	const size, allowed = 4, provisionTime + startupTime + 2*time.Minute
	s.transcript.note("a gang meets a shortage")
	// A node that a move buys could not be told from the gang's.
	if s.options.Moves.Enabled {
		s.stop()
		s.options.Moves.Enabled = false
	}
	first := s.stocks[0]
	for _, p := range s.stocks {
		p.stock = len(p.machines) + 1
		p.max = p.target + size
	}
	requests, devices := wholeNodeOf(first.hardware)
	// Some of the nodes that the pools' minima keep may be free.
	members := size + len(s.stocks)
	first.max += len(s.stocks)
	a := s.deploy("starved", members, requests, fixture.Selecting(hardwareLabel+"="+string(first.hardware)))
	if devices > 0 {
		a.claim = new(gpus(devices))
	}
	s.makeGang(a, members)
	s.apps = append(s.apps, a)
	s.story.Apps = append(slices.Clone(s.story.Apps), appSpec{Hardware: first.hardware, Quarters: 4, Protection: unprotected})
	for began := time.Now(); time.Since(began) < 2*allowed && len(s.transcript.violations) == 0; {
		s.step(2 * stepTime)
		for _, node := range list(s.world, func(node *corev1.Node) bool { return node.CreationTimestamp.After(began) }) {
			idle := !slices.ContainsFunc(s.podsOn(node.Name), func(pod *corev1.Pod) bool { return !podkind.DaemonSetOrStatic(pod) })
			// An older node may have gone in its place, which leaves this one to the pool's minimum.
			p := s.stockOf(node)
			spare := p.min < len(list(s.world, func(other *corev1.Node) bool {
				return other.Labels[poolLabel] == p.name && !p.leaving[other.Name] && time.Since(other.CreationTimestamp.Time) > allowed
			}))
			if spare && idle && s.options.ScaleDown.Enabled && time.Since(node.CreationTimestamp.Time) > allowed {
				s.t.Errorf("%s stays bought for part of a gang, %v after it came", node.Name, time.Since(node.CreationTimestamp.Time))
			}
		}
	}
}
