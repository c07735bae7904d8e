package aws

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
)

const (
	// listInterval is how often all groups are described. Those that are changing are described in every loop.
	listInterval = time.Minute
	// launchChecks caps the groups whose activities one refresh reads, at a call each. The others take their turn.
	launchChecks = 20
	// modellingTime is how long one refresh spends on templates. The next one goes on with the rest.
	modellingTime = 15 * time.Second
)

func (p *provider) Refresh(ctx context.Context) error {
	if err := p.refreshing.take(ctx); err != nil {
		return err
	}
	defer p.refreshing.release()
	providerIDs, err := p.providerIDs()
	if err != nil {
		return fmt.Errorf("listing nodes: %w", err)
	}
	if err := p.describeGroups(ctx); err != nil {
		return fmt.Errorf("describing Auto Scaling groups: %w", err)
	}
	var usable []*group
	for _, name := range slices.Sorted(maps.Keys(p.groups)) {
		g := p.groups[name]
		described := g.description()
		g.announce(ctx, "An Auto Scaling group is left out", described.unsupported)
		if described.unsupported == nil {
			g.announce(ctx, "An Auto Scaling group needs attention", described.warnings...)
			usable = append(usable, g)
		}
	}
	p.checkLaunches(ctx, usable)
	p.modelGroups(ctx, usable)
	p.publish(usable, providerIDs)
	return ctx.Err()
}

func (p *provider) providerIDs() (map[string]string, error) {
	nodes, err := p.nodes.List(labels.Everything())
	ids := make(map[string]string, len(nodes))
	for _, node := range nodes {
		id := instanceID(node)
		ids[id] = max(ids[id], node.Spec.ProviderID) // the same choice each time, should two Nodes claim an instance
	}
	return ids, err
}

func (p *provider) describeGroups(ctx context.Context) error {
	ticket, now := p.tickets.Add(1), time.Now()
	found := map[string]*types.AutoScalingGroup{}
	all := now.Sub(p.listedAt) >= listInterval
	asked := sets.New[string]()
	for name, g := range p.groups {
		if all || g.isChanging(now) {
			asked.Insert(name)
		}
	}
	byName := asked
	if all {
		if filters := p.selection.filters(); len(filters) > 0 {
			if err := p.client.describe(ctx, &autoscaling.DescribeAutoScalingGroupsInput{Filters: filters}, found); err != nil {
				return err
			}
		}
		byName = sets.KeySet(p.selection.named).Difference(sets.KeySet(found))
	}
	if err := p.client.describeNamed(ctx, sets.List(byName), found); err != nil {
		return err
	}
	if all {
		p.listedAt, asked = now, asked.Union(byName).Union(sets.KeySet(found))
	}
	for name := range asked {
		if _, named := p.selection.named[name]; found[name] == nil && !named {
			delete(p.groups, name)
			continue
		}
		if p.groups[name] == nil {
			p.groups[name] = newGroup(p, name)
		}
		p.groups[name].observeUnlessWritten(found[name], ticket)
		p.groups[name].modelled = false
	}
	return nil
}

// checkLaunches looks for failures in the groups that lack instances.
func (p *provider) checkLaunches(ctx context.Context, groups []*group) {
	short := slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return g.shortSince().IsZero() })
	slices.SortStableFunc(short, func(a, b *group) int { return a.checkedAt.Compare(b.checkedAt) })
	for _, g := range short[:min(len(short), launchChecks)] {
		g.checkedAt = time.Now()
		err := g.checkLaunches(ctx)
		g.announce(ctx, "Cannot tell whether the launches of an Auto Scaling group fail", err)
		if errors.Is(err, context.DeadlineExceeded) || isBusy(err) {
			return
		}
	}
}

func (p *provider) modelGroups(ctx context.Context, groups []*group) {
	var due []*group
	var asgs []*types.AutoScalingGroup
	for _, g := range groups {
		if asg := g.description().asg; asg == nil {
			g.template.Store(nil)
		} else if !g.modelled {
			due, asgs = append(due, g), append(asgs, asg)
		}
	}
	if len(due) == 0 {
		return
	}
	p.modeller.prepare(ctx, asgs)
	end := time.Now().Add(modellingTime)
	for _, g := range due {
		described := g.description()
		if described.asg == nil {
			continue
		}
		template, warnings, err := p.modeller.model(ctx, described)
		if ctx.Err() != nil {
			return
		}
		g.template.Store(template)
		g.modelled = true
		g.announce(ctx, "An Auto Scaling group has no template, and grows only on the model of its own nodes", err)
		g.announce(ctx, "The template of an Auto Scaling group may be wrong", warnings...)
		if time.Now().After(end) {
			return
		}
	}
}

func (p *provider) publish(groups []*group, providerIDs map[string]string) {
	next := &snapshot{byName: map[string]*group{}, owners: make(map[string]*group, len(providerIDs)), providerIDs: providerIDs}
	for _, g := range groups {
		next.groups, next.byName[g.name] = append(next.groups, g), g
		g.claimInstances(next)
	}
	p.published.Store(next)
}

// announce logs problems when they arise or change, rather than in every loop. Only Refresh calls it.
func (g *group) announce(ctx context.Context, topic string, problems ...error) {
	current := sets.New[string]()
	for _, problem := range problems {
		if problem == nil {
			continue
		}
		// The text of an AWS error differs each time, by its request ID.
		key := errorCode(problem)
		if key == "" {
			key = problem.Error()
		}
		if current.Insert(key); !g.announced[topic].Has(key) {
			klog.FromContext(ctx).Error(problem, topic, "group", g.name)
		}
	}
	g.announced[topic] = current
}
