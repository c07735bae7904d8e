package actuator

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/clusterstate"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/scaleup"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// order places each order on its own, since one group's failure says nothing about another.
func (a *Live) order(ctx context.Context, orders []scaleup.Order, result *iteration.Result) {
	var calls errgroup.Group
	if !a.Options.ScaleUp.Parallel {
		calls.SetLimit(1)
	}
	errs := make([]error, len(orders))
	for i, order := range orders {
		calls.Go(func() error {
			errs[i] = a.place(ctx, order)
			return nil
		})
	}
	_ = calls.Wait() // the errors are in errs
	for i, order := range orders {
		id := order.Group.ID()
		if errs[i] != nil {
			result.Refused[id] = errs[i]
			continue
		}
		result.Placed = append(result.Placed, order)
		result.Grown = append(result.Grown, id)
		result.Targets[id] = result.TargetOf(order.Group) + order.To - order.From
	}
}

func (a *Live) place(ctx context.Context, order scaleup.Order) error {
	group, nodes := order.Group, order.To-order.From
	klog.FromContext(ctx).Info("Ordering nodes", "group", group.Name(), "nodes", nodes, "pods", len(order.Pods), "probe", order.Probe)
	a.Recorder.Note(ctx, "ScaledUpGroup", "Scale-up: setting group %s size to %d instead of %d (max: %d)", group.ID(),
		order.To, order.From, group.MaxSize())
	if err := a.write(ctx, group, func(ctx context.Context) error { return group.IncreaseSize(ctx, nodes) }); err != nil {
		a.Recorder.Warn(ctx, "FailedToScaleUpGroup", "Scale-up failed for group %s: %v", group.ID(), err)
		a.countFailure(group, clusterstate.FailureOf(err).Code, nodes)
		return err
	}
	a.Recorder.Note(ctx, "ScaledUpGroup", "Scale-up: group %s size set to %d instead of %d (max: %d)", group.ID(),
		order.To, order.From, group.MaxSize())
	a.metrics.ScaledUp.Add(a.hardwareOf(group), nodes)
	a.Recorder.ForPods(simulator.Objects(order.Pods), "TriggeredScaleUp",
		fmt.Sprintf("pod triggered scale-up: [{%s %d->%d (max: %d)}]", group.ID(), order.From, order.To, group.MaxSize()))
	if order.Probe {
		a.metrics.Probes.WithLabelValues(group.ID()).Inc()
		a.Recorder.Note(ctx, "TemplateProbe", "Group %s gets one node to test its learned template, which alone refuses pod %s",
			group.Name(), klog.KObj(order.Pods[0]))
	}
	return nil
}

func (a *Live) countFailure(group *observed.Group, code string, nodes int) {
	a.metrics.FailedScaleUps.Add(a.hardwareOf(group), 1, code)
	a.metrics.GroupFailedScaleUps.WithLabelValues(group.ID()).Inc()
	a.metrics.FailedNodes.WithLabelValues(code).Add(float64(nodes))
}

// correct reports orders that have failed, and takes them back. It returns the group's target afterwards.
func (a *Live) correct(ctx context.Context, correction clusterstate.Correction) (target int, errs iteration.CorrectionErrors) {
	group := correction.Group
	defer a.Guard.Recover(contain.Group(group.Name()), func() { target = group.Target })
	if correction.TimedOut > 0 {
		a.Recorder.Warn(ctx, "ScaleUpTimedOut", "Nodes added to group %s failed to register within %v", group.ID(), correction.Waited)
		a.countFailure(group, clusterstate.TimeoutCode, correction.TimedOut)
	}
	for _, failure := range correction.Failures {
		a.Recorder.Warn(ctx, "ScaleUpFailed", "Failed adding %d nodes to group %s due to %s.%s; source errors: %s",
			failure.Instances, group.ID(), failure.Class, failure.Code, failure.Message)
		a.countFailure(group, failure.Code, failure.Instances)
	}
	if correction.Withdraw > 0 {
		errs.Withdraw = a.write(ctx, group, func(ctx context.Context) error { return group.DecreaseTargetSize(ctx, -correction.Withdraw) })
		if err := errs.Withdraw; err != nil {
			a.Recorder.Warn(ctx, "FailedToRevertScaleUp", "Failed to withdraw %d nodes from group %s: %v", correction.Withdraw, group.ID(), err)
		}
	}
	errs.Failed = a.deleteInstances(ctx, group, correction.Failed)
	if errs.Failed != nil {
		klog.FromContext(ctx).Error(errs.Failed, "Instances that failed to start were not deleted", "group", group.Name())
	}
	errs.Unregistered = a.deleteInstances(ctx, group, correction.Unregistered)
	for _, instance := range correction.Unregistered.Instances {
		if err := errs.Unregistered; err != nil {
			a.Recorder.Warn(ctx, "DeleteUnregisteredFailed", "Failed to remove unregistered node %s: %v", instance.ID, err)
			continue
		}
		a.Recorder.Note(ctx, "DeleteUnregistered", "Removed unregistered node %s", instance.ID)
		a.metrics.UnregisteredRemoved.Inc()
	}
	if target, err := group.TargetSize(ctx); err == nil {
		return target, errs
	}
	return group.Target, errs
}

func (a *Live) deleteInstances(ctx context.Context, group *observed.Group, deletion clusterstate.Deletion) error {
	if len(deletion.Instances) == 0 {
		return nil
	}
	var nodes []*corev1.Node
	for _, instance := range deletion.Instances {
		nodes = append(nodes, instance.Node())
	}
	call := group.DeleteNodes
	if forcible, ok := group.NodeGroup.(cloudprovider.ForceDeleter); ok && deletion.Force {
		call = forcible.ForceDeleteNodes
	}
	return a.write(ctx, group, func(ctx context.Context) error { return call(ctx, nodes) })
}
