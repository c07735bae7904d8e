package processors

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// The signals that are neither a condition nor a taint.
const (
	missingGPUs = "MissingGPUs"
	// UnhealthyDevice shows only in the status of a pod that holds the device.
	UnhealthyDevice = "UnhealthyDevice"
)

// signals are the built-in ones with the operator's changes.
type signals struct {
	byName map[signalKey]signal
	// checks has the wait of each of the others.
	checks map[string]time.Duration
}

type signalKey struct {
	kind config.SignalKind
	name string
}

type signal struct {
	config.Signal
	// harmless starts the reasons that are no fault.
	harmless string
}

func (s signal) matches(reason string) bool {
	return (s.Reasons == nil || s.Reasons.MatchString(reason)) && (s.harmless == "" || !strings.HasPrefix(reason, s.harmless))
}

func newSignals(options config.Repair) signals {
	gpuWait, otherWait := options.Delay, 3*options.Delay
	s := signals{byName: map[signalKey]signal{}, checks: map[string]time.Duration{missingGPUs: gpuWait, UnhealthyDevice: gpuWait}}
	add := func(kind config.SignalKind, status corev1.ConditionStatus, wait time.Duration, names ...string) {
		for _, name := range names {
			s.byName[signalKey{kind, name}] = signal{Signal: config.Signal{Name: name, Status: status, Wait: wait}}
		}
	}
	add(config.ConditionSignal, corev1.ConditionFalse, otherWait, string(corev1.NodeReady))
	// NVIDIA's DRA driver.
	add(config.DeviceTaintSignal, "", gpuWait, "gpu.nvidia.com/xid", "gpu.nvidia.com/gpu-lost")
	// node-problem-detector, and AMD's plugin for it.
	add(config.ConditionSignal, corev1.ConditionTrue, otherWait, "KernelDeadlock", "ReadonlyFilesystem", "XfsShutdown")
	add(config.ConditionSignal, corev1.ConditionTrue, gpuWait, "AMDGPUProblem")
	// NVSentinel.
	add(config.ConditionSignal, corev1.ConditionTrue, gpuWait, "GpuMemWatch", "GpuNvlinkWatch", "GpuPcieWatch", "GpuInforomWatch",
		"GpuDriverWatch", "GpuSmWatch", "GpuMcuWatch", "GpuPmuWatch", "GpuThermalWatch", "GpuPowerWatch",
		"SysLogsXIDError", "SysLogsSXIDError", "SysLogsGPUFallenOff")
	add(config.TaintSignal, "", gpuWait, "nvidia.com/gpu-xid-error")
	// AKS.
	add(config.ConditionSignal, corev1.ConditionTrue, gpuWait, "GPUMissing", "NVLinkStatusInactive", "NVLinkDown", "IBLinkFlapping")
	// EKS, whose agent also reports its own trouble with DCGM.
	add(config.ConditionSignal, corev1.ConditionFalse, otherWait, "KernelReady", "ContainerRuntimeReady", "NetworkingReady", "StorageReady")
	const accelerators = "AcceleratedHardwareReady"
	s.byName[signalKey{config.ConditionSignal, accelerators}] = signal{
		Signal: config.Signal{Name: accelerators, Status: corev1.ConditionFalse, Wait: gpuWait}, harmless: "DCGM",
	}

	for _, own := range options.Signals {
		own.Wait = cmp.Or(own.Wait, gpuWait)
		s.byName[signalKey{own.Kind, own.Name}] = signal{Signal: own}
	}
	maps.DeleteFunc(s.byName, func(key signalKey, _ signal) bool { return slices.Contains(options.Ignored, key.name) })
	maps.DeleteFunc(s.checks, func(name string, _ time.Duration) bool { return slices.Contains(options.Ignored, name) })
	return s
}

// IsSignal reports whether a built-in signal has this name.
func IsSignal(name string) bool {
	s := newSignals(config.Repair{})
	_, isCheck := s.checks[name]
	return isCheck || slices.ContainsFunc(slices.Collect(maps.Keys(s.byName)), func(key signalKey) bool { return key.name == name })
}
