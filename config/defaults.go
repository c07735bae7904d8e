package config

import "time"

// GiB is the unit of --memory-total.
const GiB = 1 << 30

// Default returns the options that apply when no flag is given.
func Default() Options {
	return Options{
		Namespace:                 "kube-system",
		Lease:                     "cluster-autoscaler",
		DynamicResourceAllocation: true,
		Pods:                      Pods{ExpendableBelow: -10, AnticipateUpTo: 5000},
		Health: Health{
			ScaleUpFromZero: true, ToleratedUnready: 3, MaxUnreadyPercentage: 45,
			Backoff: Backoff{Initial: 5 * time.Minute, Max: 30 * time.Minute, Reset: 3 * time.Hour},
		},
		Templates: Templates{
			ConfigMap:         "cluster-autoscaler-templates",
			OverrideConfigMap: "cluster-autoscaler-template-overrides",
			Expiry:            87600 * time.Hour,
		},
		Limits: Limits{Cores: Range{Max: 320_000}, MemoryBytes: Range{Max: 6_400_000 * GiB}},
		ScaleUp: ScaleUp{
			Expanders: []string{"least-waste"}, AllGroupsAtOnce: true, PlanBudget: time.Minute,
			MaxNodesPerEstimate: 1000, EstimateBudget: 10 * time.Second, RoundBudget: 5 * time.Minute,
			Balancing: Balancing{MemoryRatio: 0.015, AllocatableRatio: 0.05, FreeRatio: 0.05},
		},
		ScaleDown: ScaleDown{
			Enabled: true, UnreadyEnabled: true, Steer: true,
			DelayAfterAdd: 10 * time.Minute, DelayAfterFailure: 3 * time.Minute,
			SimulationTimeout: 30 * time.Second, RecheckTimeout: 5 * time.Minute,
			MaxParallelism: 10, MaxDrainParallelism: 1,
			SoftTaintLimit: 10, SoftTaintBudget: 3 * time.Second,
		},
		Drain: Drain{
			KeepSystemPods:           true,
			SystemPodTimeout:         time.Hour,
			KeepLocalStorage:         true,
			KeepCustomControllerPods: true,
			KeepRunningWork:          true,
		},
		Removal: Removal{
			Cordon: true, DelayAfterTaint: 5 * time.Second, MaxGraceSeconds: 600, MaxEvictionTime: 2 * time.Minute,
			EvictDaemonsFromOccupied: true, DelayAnnotationTimeout: 2 * time.Minute,
		},
		Moves:  Moves{MinAge: 30 * time.Minute, MaxAtOnce: 1},
		Repair: Repair{Delay: 10 * time.Minute},
		Status: Status{WriteConfigMap: true, ConfigMap: "cluster-autoscaler-status"},
		Requests: Requests{
			WaitForNodes: true, InitialBackoff: time.Minute, MaxBackoff: 10 * time.Minute, BatchSize: 10, BatchTimebox: 10 * time.Second,
		},
		Buffers: Buffers{Admit: true},
		GroupDefaults: Group{
			UtilizationThreshold: 0.5, GPUUtilizationThreshold: 0.5,
			UnneededTime: 10 * time.Minute, UnreadyTime: 20 * time.Minute,
			ProvisionTime: 15 * time.Minute, StartupTime: 15 * time.Minute,
		},
	}
}
