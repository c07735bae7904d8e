package workload

import (
	"regexp"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// scheduledTime is what a CronJob adds to the name of a Job.
var scheduledTime = regexp.MustCompile(`-[0-9]{8,}$`)

type cronJobSpec batchv1.CronJobSpec

// expand plans one run.
func (s *cronJobSpec) expand(e *expansion) {
	e.resume(ptr.Deref(s.Suspend, false))
	e.Labels = labels.Merge(e.Labels, s.JobTemplate.Labels)
	job := &s.JobTemplate.Spec
	e.add(&PodSet{Prefix: e.Name + "-", Count: Parallelism(job, 0), Template: &job.Template})
	e.gang = gangOfJob(job)
}

// Parallelism returns how many pods of a Job run at once.
func Parallelism(job *batchv1.JobSpec, succeeded int32) int {
	pods := ptr.Deref(job.Parallelism, 1)
	if job.Completions != nil {
		pods = min(pods, max(*job.Completions-succeeded, 0))
	}
	return int(pods)
}

func gangOfJob(job *batchv1.JobSpec) gang {
	s := job.Scheduling
	if s == nil || s.SchedulingPolicy == nil || s.SchedulingPolicy.Gang == nil {
		return gang{independent: true}
	}
	g := gang{scheduler: native, minimum: int(ptr.Deref(s.SchedulingPolicy.Gang.MinCount, 0))}
	if s.SchedulingConstraints != nil && len(s.SchedulingConstraints.Topology) > 0 {
		g.topologyKey = s.SchedulingConstraints.Topology[0].Key
	}
	return g
}

// JobChange adds the pods that a Job lacks beside those that it keeps, as a gang if it asks for that.
func JobChange(job *batchv1.Job, pods *PodSet, kept int) Change {
	pods.Labels = labels.Set{batchv1.JobNameLabel: job.Name, "job-name": job.Name}
	pods.kept = kept
	e := &expansion{Object: &Object{ObjectMeta: job.ObjectMeta}, gang: gangOfJob(&job.Spec), change: Change{Add: []*PodSet{pods}}}
	e.Kind = "Job"
	e.resume(ptr.Deref(job.Spec.Suspend, false))
	e.formGang()
	return e.change
}
