package report

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"k8s.io/autoscaler/cluster-autoscaler/core/internal/cost"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/iteration"
	"k8s.io/autoscaler/cluster-autoscaler/core/metrics"
)

// accruals are the counters that the last loop's bill raises until the next loop.
type accruals struct {
	since time.Time
	all   []accrual
}

type accrual struct {
	counter   prometheus.Counter
	perSecond float64
}

// addCostMetrics creates each counter a loop before its first increase, which a rate would otherwise miss.
func (r *Reporter) addCostMetrics(loop *iteration.Record) {
	elapsed := max(loop.Cluster.Now.Sub(r.accruals.since), 0).Seconds()
	for _, a := range r.accruals.all {
		a.counter.Add(a.perSecond * elapsed)
	}
	r.accruals = accruals{since: loop.Cluster.Now, all: r.accruals.all[:0]}

	m := r.metrics.Cost
	set := func(rate metrics.Rate, value float64, per time.Duration, labels ...string) {
		r.series.AddFloat(rate.Gauge, value, labels...)
		r.accruals.all = append(r.accruals.all, accrual{rate.Counter.WithLabelValues(labels...), value / per.Seconds()})
	}
	for _, group := range loop.Bill.Groups {
		template := loop.Templates[group.ID]
		hasGPUs := group.GPUs > 0 || template != nil && template.GPUs > 0
		setIdle := func(cause cost.Cause, idle cost.Idle) {
			if hasGPUs {
				set(m.IdleGPUs, idle.GPUs, time.Second, group.ID, string(cause))
			}
			if group.Price.Known {
				set(m.IdleMoney, idle.Hourly, time.Hour, group.ID, string(cause))
			}
		}
		if hasGPUs {
			set(m.PaidGPUs, float64(group.GPUs), time.Second, group.ID)
			set(m.RequestedGPUs, group.Requested, time.Second, group.ID)
		}
		if group.Price.Known {
			r.series.AddFloat(m.Price, group.Price.Hourly, group.ID)
			set(m.Money, group.Hourly(), time.Hour, group.ID)
		}
		// One cause is always there, so that a sum over causes is 0 rather than absent.
		setIdle(cost.WaitingForTimer, cost.Idle{})
		for cause, idle := range group.Idle {
			setIdle(cause, idle)
		}
	}
}
