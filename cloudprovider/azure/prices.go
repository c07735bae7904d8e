package azure

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

const (
	// priceTime bounds a look-up, for which the price expander may wait.
	priceTime = 5 * time.Second
	// oldestPrice bounds how long the last answer stands while look-ups fail.
	oldestPrice = 24 * time.Hour
)

type listPrice struct {
	hourly float64
	readAt time.Time
}

// offer is what has a list price.
type offer struct {
	region, size  string
	spot, windows bool
}

// NodePrice finds a template's group by its name, since no label need tell a Spot VM. Any other node is priced by its
// size, and as Spot only if all scale sets of that size are.
func (p *provider) NodePrice(ctx context.Context, node *corev1.Node, from, to time.Time) (float64, error) {
	var best *model
	for _, m := range orZero(p.models.Load()) {
		if node.Name == "template-node-for-"+m.groupID {
			best = m
			break
		} else if strings.EqualFold(m.shape.InstanceType, node.Labels[corev1.LabelInstanceTypeStable]) && (best == nil || best.spot) {
			best = m
		}
	}
	if best == nil {
		return 0, fmt.Errorf("no scale set has the size of node %s", node.Name)
	}
	shape, err := p.priced(ctx, best)
	if err != nil {
		return 0, err
	}
	return shape.NodePrice(from, to)
}

func (p *provider) PodPrice(ctx context.Context, pod *corev1.Pod, from, to time.Time) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	var shapes []kit.Shape
	for _, m := range orZero(p.models.Load()) {
		if shape, err := p.priced(ctx, m); err == nil {
			shapes = append(shapes, shape)
		}
	}
	return kit.PodPrice(shapes, pod, from, to)
}

// priced gives a mix of sizes the price of the dearest.
func (p *provider) priced(ctx context.Context, m *model) (kit.Shape, error) {
	shape := m.shape
	for _, size := range m.sizes {
		o := offer{region: shape.Region, size: size.InstanceType, spot: m.spot, windows: m.windows}
		price, err := p.prices.Get(ctx, o, func() (listPrice, error) {
			hourly, err := p.fetchPrice(ctx, o)
			return listPrice{hourly, time.Now()}, err
		})
		if err != nil {
			return shape, err
		} else if time.Since(price.readAt) > oldestPrice {
			return shape, fmt.Errorf("the list price of %s has not been read for a day", o.size)
		}
		shape.Price = max(shape.Price, price.hourly)
	}
	return shape, nil
}

// fetchPrice reads one page, which holds far more than the few prices of a size in a region.
func (p *provider) fetchPrice(ctx context.Context, o offer) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, priceTime)
	defer cancel()
	quote := strings.NewReplacer("'", "''").Replace
	filter := fmt.Sprintf("serviceName eq 'Virtual Machines' and priceType eq 'Consumption' "+
		"and armRegionName eq '%s' and armSkuName eq '%s'", quote(o.region), quote(o.size))
	var page struct {
		Items []struct {
			ProductName, SKUName string
			RetailPrice          float64
		}
	}
	body, err := p.client.get(ctx, p.pricesURL+"?$filter="+url.PathEscape(filter), http.Header{})
	if err == nil {
		err = json.Unmarshal(body, &page)
	}
	if err != nil {
		return 0, fmt.Errorf("reading list prices: %w", err)
	}
	for _, item := range page.Items {
		// Cloud Services and Batch's low-priority VMs are listed under the same size.
		other := strings.Contains(item.ProductName, "Cloud") || strings.Contains(item.SKUName, "Low Priority") || item.RetailPrice <= 0
		if !other && strings.Contains(item.SKUName, "Spot") == o.spot && strings.Contains(item.ProductName, "Windows") == o.windows {
			return item.RetailPrice, nil
		}
	}
	return 0, fmt.Errorf("no list price is published for %s in %s", o.size, o.region)
}
