package actuator

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
	"k8s.io/autoscaler/cluster-autoscaler/internal/observed"
)

// Order raises a group's target, and returns why the provider refused, if it did.
func (a *Actuator) Order(ctx context.Context, order scaleup.Order) *cloudprovider.Failure {
	group, nodes := order.Group, order.To-order.From
	klog.FromContext(ctx).Info("Ordering nodes", "group", group.Name(), "nodes", nodes, "pods", len(order.Pods), "probe", order.Probe)
	a.Recorder.Note(ctx, "ScaledUpGroup", "Scale-up: setting group %s size to %d instead of %d (max: %d)", group.ID(), order.To, order.From, group.MaxSize())
	if err := group.IncreaseSize(ctx, nodes); err != nil {
		a.Recorder.Warn(ctx, "FailedToScaleUpGroup", "Scale-up failed for group %s: %v", group.ID(), err)
		failure, typed := errors.AsType[*cloudprovider.Failure](err)
		if !typed {
			failure = &cloudprovider.Failure{Class: cloudprovider.OtherFailure, Code: "cloudProviderError", Message: err.Error()}
		}
		a.countFailure(group, failure.Code, nodes)
		return failure
	}
	a.Recorder.Note(ctx, "ScaledUpGroup", "Scale-up: group %s size set to %d instead of %d (max: %d)", group.ID(), order.To, order.From, group.MaxSize())
	a.metrics.ScaledUp.Add(a.hardwareOf(group), nodes)
	for _, pod := range order.Pods {
		a.Recorder.Eventf(pod.Pod, corev1.EventTypeNormal, "TriggeredScaleUp", "pod triggered scale-up: [{%s %d->%d (max: %d)}]",
			group.ID(), order.From, order.To, group.MaxSize())
	}
	if order.Probe {
		a.metrics.Probes.WithLabelValues(group.ID()).Inc()
		a.Recorder.Note(ctx, "TemplateProbe", "Group %s gets one node to test its learnt template, which alone refuses pod %s",
			group.Name(), klog.KObj(order.Pods[0]))
	}
	return nil
}

func (a *Actuator) countFailure(group *observed.Group, code string, nodes int) {
	a.metrics.FailedScaleUps.Add(a.hardwareOf(group), 1, code)
	a.metrics.FailedNodes.WithLabelValues(code).Add(float64(nodes))
}

// Repair reports orders that have failed, and takes them back. The group's Target follows.
func (a *Actuator) Repair(ctx context.Context, repair clusterstate.Repair) {
	group := repair.Group
	if repair.TimedOut > 0 {
		a.Recorder.Warn(ctx, "ScaleUpTimedOut", "Nodes added to group %s failed to register within %v", group.ID(), repair.Waited)
		a.countFailure(group, clusterstate.TimeoutCode, repair.TimedOut)
	}
	for _, failure := range repair.Failures {
		a.Recorder.Warn(ctx, "ScaleUpFailed", "Failed adding %d nodes to group %s due to %s.%s; source errors: %s",
			failure.Instances, group.ID(), failure.Class, failure.Code, failure.Message)
		a.countFailure(group, failure.Code, failure.Instances)
	}
	if repair.Withdraw > 0 {
		if err := group.DecreaseTargetSize(ctx, -repair.Withdraw); err != nil {
			a.Recorder.Warn(ctx, "FailedToRevertScaleUp", "Failed to withdraw %d nodes from group %s: %v", repair.Withdraw, group.ID(), err)
		}
	}
	if err := deleteInstances(ctx, group, repair.DeleteFailed); err != nil {
		klog.FromContext(ctx).Error(err, "Instances that failed to start were not deleted", "group", group.Name())
	}
	err := deleteInstances(ctx, group, repair.DeleteUnregistered)
	for _, instance := range repair.DeleteUnregistered {
		if err != nil {
			a.Recorder.Warn(ctx, "DeleteUnregisteredFailed", "Failed to remove unregistered node %s: %v", instance.ID, err)
			continue
		}
		a.Recorder.Note(ctx, "DeleteUnregistered", "Removed unregistered node %s", instance.ID)
		a.metrics.UnregisteredRemoved.Inc()
	}
	if target, err := group.TargetSize(ctx); err == nil {
		group.Target = target
	}
}

func deleteInstances(ctx context.Context, group *observed.Group, instances []cloudprovider.Instance) error {
	if len(instances) == 0 {
		return nil
	}
	var nodes []*corev1.Node
	for _, instance := range instances {
		nodes = append(nodes, instance.Node())
	}
	return group.DeleteNodes(ctx, nodes)
}
