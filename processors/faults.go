package processors

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/internal/podkind"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/devices"
	"k8s.io/autoscaler/cluster-autoscaler/simulator/gpu"
)

// faultsOf lists the signals that the node shows.
func (p *ReadinessProcessor) faultsOf(
	node *observed.Node, readiness observed.Readiness, has advertised, template *cacontext.TemplateNodeInfo,
) []observed.Fault {
	if readiness.State == observed.Suspended {
		return nil
	}
	faults := slices.Concat(p.signals.inConditions(node.Node, readiness), p.signals.inTaints(node.Node), p.inDeviceTaints(node, has))
	if wait, watched := p.signals.checks[UnhealthyDevice]; watched && (template == nil || template.GPUs > 0) {
		if holders := slices.DeleteFunc(slices.Clone(node.Sim.Pods()), hasHealthyDevices); len(holders) > 0 {
			fault := observed.Fault{Signal: UnhealthyDevice, Wait: wait, Reported: true}
			fault.Detail = fmt.Sprintf("pod %s/%s has an unhealthy device", holders[0].Namespace, holders[0].Name)
			for _, pod := range holders {
				fault.Holders = append(fault.Holders, pod.UID)
			}
			faults = append(faults, fault)
		}
	}
	// The GPU operator takes the GPUs away for as long as it works on the node.
	if wait, watched := p.signals.checks[missingGPUs]; watched && readiness.State == observed.Ready && !readiness.Recovering {
		if detail := p.missingGPUs(node, readiness, has, template); detail != "" && !isUpgradingDriver(node) {
			faults = append(faults, observed.Fault{Signal: missingGPUs, Detail: detail, Wait: wait})
		}
	}
	return faults
}

func (s signals) inConditions(node *corev1.Node, readiness observed.Readiness) (faults []observed.Fault) {
	for i := range node.Status.Conditions {
		condition := &node.Status.Conditions[i]
		signal, watched := s.byName[signalKey{config.ConditionSignal, string(condition.Type)}]
		isReady := condition.Type == corev1.NodeReady
		shows := condition.Status == signal.Status || isReady && condition.Status == corev1.ConditionUnknown
		if !watched || !shows || isReady && readiness.State == observed.NotStarted || !signal.matches(condition.Reason) {
			continue
		}
		detail := fmt.Sprintf("condition %s is %s", condition.Type, condition.Status)
		if condition.Reason != "" {
			detail += fmt.Sprintf(" (%.80s)", condition.Reason)
		}
		faults = append(faults, observed.Fault{
			Signal: signal.Name, Detail: detail, Since: condition.LastTransitionTime.Time, Wait: signal.Wait, Reported: !isReady,
		})
	}
	return faults
}

func (s signals) inTaints(node *corev1.Node) (faults []observed.Fault) {
	for _, taint := range node.Spec.Taints {
		if signal, watched := s.byName[signalKey{config.TaintSignal, taint.Key}]; watched {
			fault := observed.Fault{Signal: signal.Name, Detail: "it has the taint " + taint.Key, Wait: signal.Wait, Reported: true}
			if taint.TimeAdded != nil {
				fault.Since = taint.TimeAdded.Time
			}
			faults = append(faults, fault)
		}
	}
	return faults
}

// inDeviceTaints passes over the effect None, which drivers give to an application's own errors.
func (p *ReadinessProcessor) inDeviceTaints(node *observed.Node, has advertised) (faults []observed.Fault) {
	for _, driver := range has.devices {
		if driver.Faulty == 0 {
			continue
		}
		for pool, device := range driver.All {
			for _, taint := range device.Taints {
				signal, watched := p.signals.byName[signalKey{config.DeviceTaintSignal, taint.Key}]
				if !watched || taint.Effect != resourcev1.DeviceTaintEffectNoSchedule && taint.Effect != resourcev1.DeviceTaintEffectNoExecute {
					continue
				}
				fault := observed.Fault{Signal: signal.Name, Wait: signal.Wait, Reported: true}
				fault.Detail = fmt.Sprintf("device %s has the taint %s", device.Name, taint.Key)
				if taint.TimeAdded != nil {
					fault.Since = taint.TimeAdded.Time
				}
				for _, pod := range node.Sim.Pods() {
					if slices.ContainsFunc(p.snapshot.HeldBy(pod), func(a devices.Allocation) bool {
						return a.Driver == driver.Name && a.Pool == pool.Name && a.Device == device.Name
					}) {
						fault.Holders = append(fault.Holders, pod.UID)
					}
				}
				faults = append(faults, fault)
			}
		}
	}
	return faults
}

func hasHealthyDevices(pod *simulator.Pod) bool {
	for i := range pod.Status.ContainerStatuses {
		for _, status := range pod.Status.ContainerStatuses[i].AllocatedResourcesStatus {
			if podkind.IsUnhealthy(&status) && (gpu.IsResource(status.Name) || strings.HasPrefix(string(status.Name), "claim:")) {
				return false
			}
		}
	}
	return true
}

// missingGPUs counts physical GPUs, so that another MIG layout is no fault. It is empty if none are missing.
func (p *ReadinessProcessor) missingGPUs(
	node *observed.Node, readiness observed.Readiness, has advertised, template *cacontext.TemplateNodeInfo,
) string {
	var unhealthy corev1.ResourceName
	for name, capacity := range node.Status.Capacity {
		if strings.Contains(string(name), "/") && capacity.Cmp(has.resources[name]) > 0 && gpu.IsResource(name) {
			unhealthy = min(cmp.Or(unhealthy, name), name)
		}
	}
	if unhealthy != "" {
		usable, capacity := has.resources[unhealthy], node.Status.Capacity[unhealthy]
		return fmt.Sprintf("only %d of its %d %s are healthy", usable.Value(), capacity.Value(), unhealthy)
	}
	// A group that has never shown its GPUs may run no driver at all, and a new node would be no better.
	if !readiness.Degraded || template == nil || !template.GPUsSeen {
		return ""
	}
	drivers := gpu.Drivers(p.autoscaling.Options.GPUDrivers)
	expected := &corev1.Node{ObjectMeta: template.Node.ObjectMeta, Status: corev1.NodeStatus{Capacity: template.Expected.Resources}}
	want := drivers.Count(expected, template.Expected.Devices, 0)
	found := drivers.Count(node.Node, has.devices, want)
	for _, driver := range template.Expected.Devices {
		if drivers.Has(driver.Name) {
			found += has.devices.Driver(driver.Name).Hidden(has.held)
		}
	}
	if found >= want {
		return ""
	}
	return fmt.Sprintf("it has %d of %d GPUs", found, want)
}
