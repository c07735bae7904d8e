package verdacloud

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/internal/api"
)

const catalogueLife, catalogueRetry = time.Hour, 30 * time.Second

var (
	errNoCatalogue = errors.New("the catalogue of instance types has not been read yet")
	errUnknownType = errors.New("the catalogue has no instance type")
)

// catalogue is never modified, only replaced.
type catalogue []api.InstanceType

func (c catalogue) find(name string) (api.InstanceType, error) {
	if len(c) == 0 {
		return api.InstanceType{}, errNoCatalogue
	}
	for _, entry := range c {
		if strings.EqualFold(entry.Name, name) {
			return entry, nil
		}
	}
	return api.InstanceType{}, fmt.Errorf("%w %s", errUnknownType, name)
}

func (p *provider) currentCatalogue() catalogue {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.catalogue
}

// refreshCatalogue does not fail the refresh, since groups with nodes can be scaled without a catalogue.
func (p *provider) refreshCatalogue(ctx context.Context) {
	if time.Now().Before(p.catalogueAt) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, loopPatience)
	defer cancel()
	entries, err := p.client.InstanceTypes(ctx)
	if err == nil && len(entries) == 0 {
		err = errors.New("the catalogue is empty")
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Verda's instance types could not be read; any that were read before stay in use")
		p.catalogueAt = time.Now().Add(catalogueRetry)
		return
	}
	p.catalogueAt = time.Now().Add(catalogueLife)
	for _, g := range p.groups {
		if _, err := catalogue(entries).find(g.spec.InstanceType); err != nil {
			klog.FromContext(ctx).Error(err, "The group cannot grow", "group", g.Name())
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.catalogue = entries
}
