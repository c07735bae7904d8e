package templates

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/internal/contain"
)

const (
	// A provider is asked for a group's price every priceRefresh. An answer is used until it is priceLifetime old.
	priceRefresh  = 5 * time.Minute
	priceLifetime = time.Hour
	priceTimeout  = time.Minute
	// priceParallelism keeps a provider of many groups from being asked about all at once.
	priceParallelism = 4
)

// Prices asks the provider for groups' prices in the background, so that no loop waits for one.
type Prices struct {
	pricer cloudprovider.Pricer
	guard  *contain.Guard
	slots  chan struct{}

	// mu guards the quotes, by group id, and their fields.
	mu     sync.Mutex
	quotes map[string]*quote
}

// quote is the provider's price for a group of these instance types.
type quote struct {
	instanceTypes []string
	// version is that of the template which was last asked about.
	version             string
	asking, failing     bool
	askedAt, answeredAt time.Time
	hourly              float64
}

// NewPrices returns nil, which knows no price, for a provider that has none.
func NewPrices(provider cloudprovider.CloudProvider, guard *contain.Guard) *Prices {
	pricer, hasPrices := provider.(cloudprovider.Pricer)
	if _, onlyRanks := provider.(cloudprovider.RankingPricer); !hasPrices || onlyRanks {
		return nil
	}
	return &Prices{pricer: pricer, guard: guard, slots: make(chan struct{}, priceParallelism), quotes: map[string]*quote{}}
}

// priced returns a copy of the template with its price. The override wins, since list prices miss contracts.
func (l *Learner) priced(
	ctx context.Context, group *observed.Group, template *cacontext.TemplateNodeInfo, now time.Time,
) *cacontext.TemplateNodeInfo {
	if template == nil {
		return nil
	}
	result := *template
	switch over, provided := l.overrides.of(group), l.provided[group.ID()]; {
	case over != nil && over.price.Known:
		result.Price = over.price
	case provided.HourlyPrice > 0:
		result.Price = cacontext.Price{Known: true, Hourly: provided.HourlyPrice}
	case l.prices != nil:
		result.Price = l.prices.of(ctx, group, template, provided.InstanceTypes, now)
	}
	return &result
}

// of returns the last answer, and starts a look-up if one is due.
func (p *Prices) of(
	ctx context.Context, group *observed.Group, template *cacontext.TemplateNodeInfo, instanceTypes []string, now time.Time,
) cacontext.Price {
	if len(instanceTypes) == 0 {
		instanceTypes = []string{template.Node.Labels[corev1.LabelInstanceTypeStable]}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.quotes[group.ID()]
	if q == nil || !slices.Equal(q.instanceTypes, instanceTypes) {
		q = &quote{instanceTypes: instanceTypes}
		p.quotes[group.ID()] = q
	}
	if !q.asking && (q.version != template.Version || now.Sub(q.askedAt) >= priceRefresh) {
		q.asking = true
		q.askedAt = now
		q.version = template.Version
		go p.refresh(ctx, group.Name(), q, template, now)
	}
	if now.Sub(q.answeredAt) >= priceLifetime {
		return cacontext.Price{}
	}
	return cacontext.Price{Known: true, Hourly: q.hourly}
}

func (p *Prices) refresh(ctx context.Context, group string, q *quote, template *cacontext.TemplateNodeInfo, now time.Time) {
	p.slots <- struct{}{}
	var hourly float64
	err := p.guard.Do(contain.Group(group), func() (err error) {
		hourly, err = p.dearest(ctx, template, q.instanceTypes, now)
		return err
	})
	<-p.slots

	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		q.hourly = hourly
		q.answeredAt = now
	} else if !q.failing && ctx.Err() == nil && !errors.Is(err, cloudprovider.ErrNotImplemented) {
		klog.FromContext(ctx).Info("The provider gave no price; hourlyPrice in the template overrides can", "group", group, "cause", err)
	}
	q.asking = false
	q.failing = err != nil
}

// dearest fails unless every type has a price, since the cloud may launch any of them.
func (p *Prices) dearest(
	ctx context.Context, template *cacontext.TemplateNodeInfo, instanceTypes []string, now time.Time,
) (float64, error) {
	if slices.Contains(instanceTypes, cloudprovider.AnyInstanceType) {
		return 0, errors.New("the group does not list its instance types")
	}
	ctx, cancel := context.WithTimeout(ctx, priceTimeout)
	defer cancel()
	var dearest float64
	for _, name := range instanceTypes {
		node := template.ExampleNode()
		if name != "" {
			node.Labels[corev1.LabelInstanceTypeStable] = name
		}
		hourly, err := p.pricer.NodePrice(ctx, node, now, now.Add(time.Hour))
		if err != nil {
			return 0, err
		}
		// An empty reply reads as 0, and only the operator can say that a group is free.
		if hourly <= 0 || math.IsNaN(hourly) || math.IsInf(hourly, 0) {
			return 0, fmt.Errorf("its answer was %v", hourly)
		}
		dearest = max(dearest, hourly)
	}
	return dearest, nil
}

func (p *Prices) forget(groupID string) {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.quotes, groupID)
	}
}
