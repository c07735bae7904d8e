package expander

import (
	"context"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/simulator"
)

// A small pod's price is added to both sides of the ratio, so that pods which request nothing do not divide by zero.
const smallPodMilliCPU, smallPodMemory = 500, 500 << 20

var smallPod = &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{
	Requests: corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(smallPodMilliCPU, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(smallPodMemory, resource.BinarySI),
	},
}}}}}

func newPrice(_ context.Context, sources Sources) (filter, error) {
	pricer, _ := sources.Provider.(cloudprovider.Pricer)
	return func(ctx context.Context, round Round, options []*Option) []*Option {
		quote := quote{pricer: pricer, round: round, rates: lowestRates(round), pods: map[simulator.Class]float64{}}
		cheapest := keepLowest(slices.Clone(options), func(o *Option) float64 {
			node, err := quote.nodePrice(ctx, o)
			if err != nil {
				klog.FromContext(ctx).V(2).Info("The group has no price, and comes last", "group", o.GroupID, "cause", err)
				return math.Inf(1)
			}
			return quote.score(ctx, o, node)
		})
		if len(cheapest) == 0 {
			return keepLowest(options, waste) // a missing price keeps no pod waiting
		}
		return cheapest
	}, nil
}

// quote prices one round's options.
type quote struct {
	// pricer is nil for a provider without prices.
	pricer cloudprovider.Pricer
	round  Round
	rates  rates
	// pods holds one price per class. The zero class is smallPod.
	pods map[simulator.Class]float64
}

// nodePrice asks the provider only while the template has no price, as in the first loop, or if its prices only rank groups.
func (q quote) nodePrice(ctx context.Context, o *Option) (float64, error) {
	switch {
	case o.Template.Price.Known:
		return o.Template.Price.Hourly, nil
	case q.pricer == nil:
		return 0, cloudprovider.ErrNotImplemented
	}
	return q.pricer.NodePrice(ctx, o.Template.ExampleNode(), q.round.Now, q.round.Now.Add(time.Hour))
}

// podPrice is the provider's, or else the estimate.
func (q quote) podPrice(ctx context.Context, class simulator.Class, pod *corev1.Pod, estimate float64) float64 {
	if _, known := q.pods[class]; !known {
		q.pods[class] = estimate
		if q.pricer != nil {
			if price, err := q.pricer.PodPrice(ctx, pod, q.round.Now, q.round.Now.Add(time.Hour)); err == nil {
				q.pods[class] = price
			}
		}
	}
	return q.pods[class]
}

// score weighs an option's price against the worth of its pods. Lower is better.
func (q quote) score(ctx context.Context, o *Option, node float64) float64 {
	small := q.podPrice(ctx, simulator.Class{}, smallPod, q.rates.of(smallPodMilliCPU, smallPodMemory, 0))
	worth := small
	for _, pod := range o.Pods {
		requests := pod.Requests()
		estimate := q.rates.of(requests.MilliCPU, requests.Memory, pod.GPUShare*float64(o.Template.GPUs))
		worth += q.podPrice(ctx, pod.Class, pod.Pod.Pod, estimate)
	}
	return unfitness(o, q.round.ClusterSize) * (float64(o.Nodes)*node + small) / max(worth, 1e-9)
}

// rates are the lowest hourly prices for which a group that is not prepaid sells each resource. They are 0 if none does.
type rates struct{ milliCPU, memory, gpu float64 }

func lowestRates(round Round) (r rates) {
	lower := func(rate *float64, hourly float64, amount int64) {
		if next := hourly / float64(amount); hourly > 0 && amount > 0 && (*rate == 0 || next < *rate) {
			*rate = next
		}
	}
	for _, template := range round.Templates {
		capacity := template.Node.Status.Capacity
		lower(&r.milliCPU, template.Price.Hourly, capacity.Cpu().MilliValue())
		lower(&r.memory, template.Price.Hourly, capacity.Memory().Value())
		lower(&r.gpu, template.Price.Hourly, int64(template.GPUs))
	}
	return r
}

// of prices requests by the dearest of them, since a node's price buys all three.
func (r rates) of(milliCPU, memory int64, gpus float64) float64 {
	return max(r.milliCPU*float64(milliCPU), r.memory*float64(memory), r.gpu*gpus)
}

// unfitness penalises a node of a size that does not suit the cluster's, less so the more are ordered.
func unfitness(o *Option, clusterSize int) float64 {
	const forGPUs = 1000
	if o.Template.GPUs > 0 {
		return forGPUs
	}
	if price := o.Template.Price; price.Known && price.Hourly == 0 {
		return 1 // no size is too large for what is paid already
	}
	preferred := 1.0
	for _, upTo := range []int{2, 6, 20, 60, 200} {
		if clusterSize > upTo {
			preferred *= 2
		}
	}
	cores := o.Template.Node.Status.Capacity.Cpu().AsApproximateFloat64()
	return 1 + (max(cores/preferred, preferred/cores)-1)*(1-math.Tanh(float64(o.Nodes-1)/15))
}
