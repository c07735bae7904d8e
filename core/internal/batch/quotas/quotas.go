// Package quotas turns CapacityQuotas into limits, and reports their use.
package quotas

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	cacontext "k8s.io/autoscaler/cluster-autoscaler/context"
	"k8s.io/autoscaler/cluster-autoscaler/context/observed"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/batch/custom"
	"k8s.io/autoscaler/cluster-autoscaler/core/internal/limits"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis/v1beta1"
)

type (
	// Store holds the quotas.
	Store  = custom.Store[v1beta1.CapacityQuotaSpec, v1beta1.CapacityQuotaStatus]
	object = custom.Object[v1beta1.CapacityQuotaSpec, v1beta1.CapacityQuotaStatus]
)

// Set is the quotas that one loop saw.
type Set struct {
	// Valid are those to enforce.
	Valid   []observed.Quota
	store   *Store
	objects []*object
	faults  []error
}

// Read parses the store's quotas. The store may be nil.
func Read(store *Store) (set Set) {
	if store == nil {
		return set
	}
	set = Set{store: store, objects: store.List()}
	for _, o := range set.objects {
		quota, err := parse(o)
		set.faults = append(set.faults, err)
		if err == nil {
			set.Valid = append(set.Valid, quota)
		}
	}
	return set
}

// Statuses says of each quota whether it is enforced, and how much of it is used.
func (s Set) Statuses(options config.Options, cluster *observed.Cluster, templates map[string]*cacontext.TemplateNodeInfo) custom.Updates {
	var updates custom.Updates
	if len(s.objects) == 0 {
		return updates
	}
	ledger := limits.New(options, cluster, templates, func(*observed.Node) bool { return true })
	for i, o := range s.objects {
		status := o.Status.DeepCopy()
		conditions := custom.Conditions{List: &status.Conditions, Generation: o.Generation, Now: cluster.Now}
		var summary string
		if s.faults[i] != nil {
			summary = "It is not enforced: " + s.faults[i].Error() + "."
			status.Used = nil
			conditions.Set("Valid", false, "ValidationFailed", summary)
			conditions.Set("Reconciled", false, "ReconciliationFailed", summary)
		} else {
			status.Used, summary = describe(o, ledger.Used(o.Name))
			conditions.Set("Valid", true, "ValidationSucceeded", "It is enforced.")
			conditions.Set("Reconciled", true, "ReconciliationSucceeded", "status.used counts the registered nodes.")
		}
		updates.Changes = append(updates.Changes, s.store.StatusChange(o, status)...)
		updates.Reports = append(updates.Reports, custom.Report{
			Kind:       apis.CapacityQuota,
			ObjectMeta: &o.ObjectMeta,
			Summary:    summary,
			Conditions: status.Conditions,
		})
	}
	return updates
}

func parse(o *object) (quota observed.Quota, err error) {
	quota = observed.Quota{Name: o.Name, Selector: labels.Everything(), Limits: map[corev1.ResourceName]int64{}}
	if o.Err != nil {
		return quota, o.Err
	}
	if o.Spec.Selector != nil {
		if quota.Selector, err = metav1.LabelSelectorAsSelector(o.Spec.Selector); err != nil {
			return quota, fmt.Errorf("spec.selector: %w", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(o.Spec.Limits.Resources)) {
		limit := o.Spec.Limits.Resources[name]
		if limit.Sign() < 0 {
			return quota, fmt.Errorf("the limit of %s is negative", name)
		}
		quota.Limits[name] = int64(min(limit.AsApproximateFloat64(), math.MaxInt64/2))
	}
	return quota, nil
}

func describe(o *object, used map[corev1.ResourceName]int64) (*v1beta1.Amounts, string) {
	amounts := &v1beta1.Amounts{Resources: corev1.ResourceList{}}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(o.Spec.Limits.Resources)) {
		limit := o.Spec.Limits.Resources[name]
		amount := resource.NewQuantity(used[name], limit.Format)
		parts = append(parts, fmt.Sprintf("%s of %s %s", amount, &limit, name))
		amounts.Resources[name] = *amount
	}
	return amounts, "Registered nodes use " + strings.Join(parts, ", ") + "."
}
