package metrics

import "github.com/prometheus/client_golang/prometheus"

// Rate is a gauge with a counter of its value over time.
type Rate struct {
	Gauge   *prometheus.GaugeVec
	Counter *prometheus.CounterVec
}

// Cost has what the groups pay for. Each series has the label node_group.
type Cost struct {
	PaidGPUs, RequestedGPUs, IdleGPUs, Money, IdleMoney Rate
	Price                                               *prometheus.GaugeVec
}

func (f factory) cost() Cost {
	gpus := func(kind, help string, labels ...string) Rate {
		return Rate{
			Gauge:   f.gauges(kind+"_gpus_count", help, labels...),
			Counter: f.counters(kind+"_gpu_seconds_total", kind+"_gpus_count, added up over time.", labels...),
		}
	}
	money := func(prefix, help string, labels ...string) Rate {
		return Rate{
			Gauge:   f.gauges(prefix+"hourly_cost", help, labels...),
			Counter: f.counters(prefix+"cost_total", prefix+"hourly_cost, added up over time.", labels...),
		}
	}
	return Cost{
		PaidGPUs:      gpus("paid", "Physical GPUs of a group's running machines, whether or not a driver shows them.", "node_group"),
		RequestedGPUs: gpus("requested", "GPUs that pods request or claim. A partition or a time slice counts as its part.", "node_group"),
		IdleGPUs:      gpus("idle", "GPUs that are paid for and not requested, by what keeps their node.", "node_group", "cause"),
		Money:         money("", "What a group's running machines cost. Absent without a price.", "node_group"),
		IdleMoney:     money("idle_", "The part of hourly_cost that buys idle GPUs, or empty nodes without GPUs.", "node_group", "cause"),
		Price:         f.gauges("node_hourly_price", "The price of one node of a group. Absent while it is unknown.", "node_group"),
	}
}

func (c Cost) counters() []*prometheus.CounterVec {
	return []*prometheus.CounterVec{c.PaidGPUs.Counter, c.RequestedGPUs.Counter, c.IdleGPUs.Counter, c.Money.Counter, c.IdleMoney.Counter}
}
