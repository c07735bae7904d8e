package clusterapi

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"k8s.io/autoscaler/cluster-autoscaler/config"
)

// options are a group's own settings. Nil leaves the flag's value.
type options struct {
	utilization, gpuUtilization           *float64
	unneeded, unready, provision, startup *time.Duration
}

func parseOptions(k keys, o *object, report reporter) options {
	key := func(name string) string { return k.of("autoscaling-options-" + name) }
	share := func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }
	return options{
		utilization:    option(o, key("scaledownutilizationthreshold"), share, report),
		gpuUtilization: option(o, key("scaledowngpuutilizationthreshold"), share, report),
		unneeded:       option(o, key("scaledownunneededtime"), time.ParseDuration, report),
		unready:        option(o, key("scaledownunreadytime"), time.ParseDuration, report),
		provision:      option(o, key("maxnodeprovisiontime"), time.ParseDuration, report),
		startup:        option(o, key("maxnodestartuptime"), time.ParseDuration, report),
	}
}

func option[T float64 | time.Duration](o *object, key string, parse func(string) (T, error), report reporter) *T {
	text := strings.ToLower(strings.TrimSpace(o.Annotations[key]))
	if text == "" {
		return nil
	}
	if value, err := parse(text); err == nil && value >= 0 {
		return &value
	}
	report("An option is ignored", fmt.Errorf("annotation %s: %q is malformed or negative", key, text))
	return nil
}

func (g *group) Options(_ context.Context, result config.Group) (config.Group, error) {
	own := g.current().options
	result.UtilizationThreshold = ptr.Deref(own.utilization, result.UtilizationThreshold)
	result.GPUUtilizationThreshold = ptr.Deref(own.gpuUtilization, result.GPUUtilizationThreshold)
	result.UnneededTime = ptr.Deref(own.unneeded, result.UnneededTime)
	result.UnreadyTime = ptr.Deref(own.unready, result.UnreadyTime)
	result.ProvisionTime = ptr.Deref(own.provision, result.ProvisionTime)
	result.StartupTime = ptr.Deref(own.startup, result.StartupTime)
	return result, nil
}
