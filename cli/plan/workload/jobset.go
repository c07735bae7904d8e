package workload

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	jobSetName      = "jobset.sigs.k8s.io/jobset-name"
	jobSetJobKey    = "jobset.sigs.k8s.io/job-key"
	jobSetExclusive = "alpha.jobset.sigs.k8s.io/exclusive-topology"
)

type jobSetSpec struct {
	ReplicatedJobs      []replicatedJob
	Suspend             bool
	VolumeClaimPolicies []struct {
		Templates       []corev1.PersistentVolumeClaim
		RetentionPolicy unread
	}

	Network, SuccessPolicy, FailurePolicy, StartupPolicy, Coordinator, ManagedBy, TTLSecondsAfterFinished unread
}

type replicatedJob struct {
	Name      string
	Replicas  *int32
	Template  batchv1.JobTemplateSpec
	DependsOn []struct{ Name, Status string }
	GroupName unread
}

func (s *jobSetSpec) expand(e *expansion) {
	e.resume(s.Suspend)
	if len(s.ReplicatedJobs) == 0 {
		e.fail(errNoTemplate)
		return
	}
	for _, job := range s.largestStage(e) {
		spec := &job.Template.Spec
		topologyKey := cmp.Or(job.Template.Annotations[jobSetExclusive], e.Annotations[jobSetExclusive])
		claims := s.claimsMountedBy(&spec.Template.Spec, e.Name)
		for index := 0; index < e.count(job.Replicas, 1) && e.err == nil; index++ {
			name := fmt.Sprintf("%s-%s-%d", e.Name, job.Name, index)
			e.add(&PodSet{
				Prefix:   name + "-",
				Count:    Parallelism(spec, 0),
				Template: &spec.Template,
				Labels: labels.Set{
					jobSetName:                              e.Name,
					"jobset.sigs.k8s.io/replicatedjob-name": job.Name,
					"jobset.sigs.k8s.io/job-index":          strconv.Itoa(index),
					jobSetJobKey:                            hashOf(e.Namespace, name),
					batchv1.JobNameLabel:                    name,
					"job-name":                              name,
				},
				SharedClaims: claims,
				exclusive:    []exclusiveDomain{{topologyKey, jobSetJobKey}},
			})
		}
	}
}

// hashOf gives the keys by which JobSet and LeaderWorkerSet label a group of pods.
func hashOf(scope, name string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(scope+"/"+name))) }

func (s *jobSetSpec) claimsMountedBy(pod *corev1.PodSpec, setName string) (claims []corev1.PersistentVolumeClaim) {
	mounted := map[string]bool{}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, mount := range container.VolumeMounts {
			mounted[mount.Name] = true
		}
	}
	for _, policy := range s.VolumeClaimPolicies {
		for _, claim := range policy.Templates {
			if mounted[claim.Name] {
				claim.Name += "-" + setName
				claims = append(claims, claim)
			}
		}
	}
	return claims
}

// stagesOf returns the stage in which each job starts, and the one before which it ends, or 0. A job starts a stage later
// than one whose completion it waits for.
func (s *jobSetSpec) stagesOf(e *expansion) (starts, ends map[string]int) {
	starts = map[string]int{}
	ends = map[string]int{}
	for _, job := range s.ReplicatedJobs {
		start := 0
		for _, dependency := range job.DependsOn {
			after, known := starts[dependency.Name]
			if !known {
				e.fail(fmt.Errorf("%s depends on %q, and no earlier replicated job has that name", job.Name, dependency.Name))
			}
			if dependency.Status == "Complete" {
				after++
			}
			start = max(start, after)
		}
		for _, dependency := range job.DependsOn {
			if dependency.Status == "Complete" {
				ends[dependency.Name] = min(cmp.Or(ends[dependency.Name], start), start)
			}
		}
		starts[job.Name] = start
	}
	return starts, ends
}

// largestStage returns the jobs that run together when the most devices are in use. Of equal stages it takes the last.
func (s *jobSetSpec) largestStage(e *expansion) (largest []*replicatedJob) {
	starts, ends := s.stagesOf(e)
	last := slices.Max(slices.Collect(maps.Values(starts)))
	most := math.Inf(-1)
	for stage := range last + 1 {
		var jobs []*replicatedJob
		var devices float64
		for i := range s.ReplicatedJobs {
			if job := &s.ReplicatedJobs[i]; starts[job.Name] <= stage && stage < cmp.Or(ends[job.Name], last+1) {
				spec := &job.Template.Spec
				jobs = append(jobs, job)
				devices += float64(e.count(job.Replicas, 1)*Parallelism(spec, 0)) * devicesOf(&spec.Template.Spec)
			}
		}
		if devices >= most {
			largest = jobs
			most = devices
		}
	}
	if last > 0 {
		e.note("runs in stages, and is planned at the one with the most devices")
	}
	return largest
}

// devicesOf counts a claim as one device.
func devicesOf(pod *corev1.PodSpec) float64 {
	devices := float64(len(pod.ResourceClaims))
	for _, container := range pod.Containers {
		devices += devicesIn(container.Resources.Limits)
	}
	return devices
}
