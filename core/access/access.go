// Package access finds out what the autoscaler may do, so that a missing permission is named rather than waited for.
package access

import (
	"context"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
)

// Rule is a set of verbs on resources of one API group, as in a Role.
type Rule struct {
	// Version is needed only for a dry run's trials, and only if it is not v1.
	Group, Version string
	// Resources and Verbs are separated by spaces.
	Resources, Verbs string
	Namespace, Name  string
}

// MissingError names permissions that the autoscaler cannot work without.
type MissingError struct {
	Permissions []string
}

func (e *MissingError) Error() string {
	return "missing required permissions: " + strings.Join(e.Permissions, ", ")
}

const watch = "list watch"

// Required returns the rules without which the view of the cluster is partial, or a removal cannot be finished.
func Required(options config.Options) []Rule {
	rules := []Rule{
		{Resources: "nodes pods namespaces persistentvolumes persistentvolumeclaims replicationcontrollers", Verbs: watch},
		{Group: "apps", Resources: "daemonsets replicasets statefulsets", Verbs: watch},
		{Group: "batch", Resources: "jobs", Verbs: watch},
		{Group: "policy", Resources: "poddisruptionbudgets", Verbs: watch},
		{Group: "storage.k8s.io", Resources: "storageclasses csinodes csidrivers csistoragecapacities", Verbs: watch},
	}
	if options.ScaleDown.Enabled && !options.DryRun {
		rules = append(rules, Rule{Resources: "nodes", Verbs: "get update"}, Rule{Resources: "pods/eviction", Verbs: "create"})
	}
	if UsesPriorities(options) {
		rules = append(rules, Rule{Resources: "configmaps", Verbs: watch, Namespace: options.Namespace, Name: PriorityConfigMap})
	}
	if options.SchedulerConfigFile != "" {
		rules = append(rules, Rule{Resources: "services", Verbs: watch}) // default spread constraints read them
	}
	// A booking or a quota that is not seen would be overridden.
	if options.Requests.Enabled {
		rules = append(rules, kindRules(options, apis.ProvisioningRequest, "update")...)
		rules = append(rules, podTemplates)
	}
	if options.Quotas {
		rules = append(rules, kindRules(options, apis.CapacityQuota, "patch")...)
	}
	return rules
}

// UsesPodTemplates reports whether requests or buffers are on.
func UsesPodTemplates(options config.Options) bool {
	return options.Requests.Enabled || options.Buffers.Controller || options.Buffers.Injection
}

// ControlsBuffers reports whether the buffer controller runs, which does nothing but write.
func ControlsBuffers(options config.Options) bool {
	return options.Buffers.Controller && !options.DryRun
}

var podTemplates = Rule{Resources: "podtemplates", Verbs: watch}

// kindRules let a kind be read, and its status be written with this verb.
func kindRules(options config.Options, kind apis.Kind, write string) []Rule {
	rules := []Rule{{Group: kind.Group, Version: kind.Version, Resources: kind.Resource, Verbs: watch}}
	if !options.DryRun {
		rules = append(rules, Rule{Group: kind.Group, Resources: kind.Resource + "/status", Verbs: write})
	}
	return rules
}

// PriorityConfigMap is what the priority expander reads.
const PriorityConfigMap = "cluster-autoscaler-priority-expander"

// UsesPriorities reports whether the priority expander is on.
func UsesPriorities(options config.Options) bool {
	return slices.Contains(options.ScaleUp.Expanders, "priority")
}

// Require returns a *MissingError unless every rule is granted.
func Require(ctx context.Context, kube kubernetes.Interface, rules ...Rule) error {
	missing, err := denied(ctx, kube, rules)
	if err == nil && len(missing) > 0 {
		return &MissingError{Permissions: missing}
	}
	return err
}

func denied(ctx context.Context, kube kubernetes.Interface, rules []Rule) ([]string, error) {
	var missing []string
	for _, rule := range rules {
		for path := range strings.FieldsSeq(rule.Resources) {
			for verb := range strings.FieldsSeq(rule.Verbs) {
				resource, subresource, _ := strings.Cut(path, "/")
				review, err := kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
					Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
						Verb:        verb,
						Group:       rule.Group,
						Version:     rule.Version,
						Resource:    resource,
						Subresource: subresource,
						Namespace:   rule.Namespace,
						Name:        rule.Name,
					}}}, metav1.CreateOptions{})
				if err != nil {
					return nil, fmt.Errorf("checking permissions: %w", err)
				}
				if !review.Status.Allowed {
					missing = append(missing, rule.describe(verb, path))
				}
			}
		}
	}
	return missing, nil
}

func (r Rule) describe(verb, resource string) string {
	text := verb + " " + strings.TrimSuffix(resource+"."+r.Group, ".")
	if r.Namespace != "" {
		text += " in " + r.Namespace
	}
	if r.Name != "" {
		text += " named " + r.Name
	}
	return text
}
