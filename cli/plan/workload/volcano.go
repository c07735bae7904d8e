package workload

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const volcanoJobName = "volcano.sh/job-name"

type volcanoJobSpec struct {
	MinAvailable                     *int32
	SchedulerName, PriorityClassName string
	Volumes                          []struct {
		VolumeClaimName string
		VolumeClaim     corev1.PersistentVolumeClaimSpec
		MountPath       unread
	}
	Tasks []struct {
		Name                   string
		Replicas, MinAvailable *int32
		Template               corev1.PodTemplateSpec
		PartitionPolicy        struct {
			MinPartitions, PartitionSize     *int32
			TotalPartitions, NetworkTopology unread
		}

		Policies, TopologyPolicy, MaxRetry, DependsOn unread
	}

	Policies, Plugins, RunningEstimate, Queue, MaxRetry, TTLSecondsAfterFinished, MinSuccess, NetworkTopology unread
}

func (s *volcanoJobSpec) expand(e *expansion) {
	if len(s.Tasks) == 0 {
		e.fail(errNoTemplate)
	}
	var claims []corev1.PersistentVolumeClaim
	for i, volume := range s.Volumes {
		name := cmp.Or(volume.VolumeClaimName, fmt.Sprintf("%s-pvc-%d", e.Name, i))
		claims = append(claims, corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: volume.VolumeClaim})
	}
	e.gang = gang{scheduler: volcano, taskMinimum: map[*PodSet]int{}}
	sum := 0
	for i, task := range s.Tasks {
		name := cmp.Or(task.Name, fmt.Sprint("default", i))
		pod := &task.Template.Spec
		pod.SchedulerName = cmp.Or(pod.SchedulerName, s.SchedulerName, "volcano")
		pod.PriorityClassName = cmp.Or(pod.PriorityClassName, s.PriorityClassName)
		set := &PodSet{
			Prefix:       e.Name + "-" + name + "-",
			Count:        e.count(task.Replicas, 0),
			Template:     &task.Template,
			Labels:       labels.Set{volcanoTask: name},
			SharedClaims: claims,
		}
		// The Job of a CronJob has another name, which running pods must not be matched by.
		task.Template.Labels = labels.Merge(task.Template.Labels, labels.Set{volcanoJobName: e.Name})
		e.add(set)
		inPartitions := e.count(task.PartitionPolicy.MinPartitions, 0) * e.count(task.PartitionPolicy.PartitionSize, 0)
		e.gang.taskMinimum[set] = e.count(task.MinAvailable, cmp.Or(inPartitions, set.Count))
		sum += e.gang.taskMinimum[set]
	}
	e.gang.minimum = cmp.Or(e.count(s.MinAvailable, 0), sum)
	if e.gang.minimum == 0 {
		e.gang = gang{independent: true}
	}
}

type volcanoCronJobSpec struct {
	Suspend     bool
	JobTemplate struct {
		Spec     volcanoJobSpec
		Metadata unread
	}

	Schedule, TimeZone, StartingDeadlineSeconds, ConcurrencyPolicy, SuccessfulJobsHistoryLimit, FailedJobsHistoryLimit unread
}

func (s *volcanoCronJobSpec) expand(e *expansion) {
	e.resume(s.Suspend)
	s.JobTemplate.Spec.expand(e)
}
