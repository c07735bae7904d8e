package access

import (
	"context"
	"fmt"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/config"
	"k8s.io/autoscaler/cluster-autoscaler/internal/apis"
)

// Grants says which optional features the server and the role allow.
type Grants struct {
	DRA, DeviceTaintRules bool
	VolumeAttachments     bool
	// Buffers has the parts that are both asked for and allowed.
	Buffers           config.Buffers
	ResourceQuotas    bool
	ClaimTemplates    bool
	StatusConfigMap   bool
	TemplateConfigMap bool
	Overrides         bool
	// Rules are those behind the features that watch something. Once such a feature is on, they are required.
	Rules []Rule
}

// Survey checks each optional feature, and logs one line for each that must stay off.
func Survey(ctx context.Context, kube kubernetes.Interface, options config.Options) (Grants, error) {
	served, err := servedDRA(kube)
	if err != nil {
		return Grants{}, err
	}
	var grants Grants
	check := func(wanted bool, otherwise string, rules ...Rule) bool {
		if !wanted || err != nil {
			return false
		}
		var missing []string
		if missing, err = denied(ctx, kube, rules); len(missing) > 0 {
			klog.FromContext(ctx).Info(otherwise, "missingPermissions", strings.Join(missing, ", "))
			return false
		}
		for _, rule := range rules {
			if rule.Verbs == watch {
				grants.Rules = append(grants.Rules, rule)
			}
		}
		return true
	}
	configMap := func(name, verbs string) Rule {
		return Rule{Resources: "configmaps", Verbs: verbs, Namespace: options.Namespace, Name: name}
	}
	if options.DynamicResourceAllocation && !slices.Contains(served, "resourceslices") {
		klog.FromContext(ctx).Info("DRA is off, since the API server does not serve " + resourcev1.SchemeGroupVersion.String())
	}
	grants.DRA = check(options.DynamicResourceAllocation && slices.Contains(served, "resourceslices"),
		"DRA is off: pods with claims cause no scale-up and keep their nodes",
		Rule{Group: resourcev1.GroupName, Resources: "resourceslices resourceclaims deviceclasses", Verbs: watch})
	grants.DeviceTaintRules = check(grants.DRA && slices.Contains(served, "devicetaintrules"), "DeviceTaintRules are not simulated",
		Rule{Group: resourcev1.GroupName, Resources: "devicetaintrules", Verbs: watch})
	grants.VolumeAttachments = check(true, "A node's volume limit counts only the volumes of its pods, and none that is still detaching",
		Rule{Group: "storage.k8s.io", Resources: "volumeattachments", Verbs: watch})
	options.Buffers = allowedBuffers(options, check)
	grants.Buffers = options.Buffers
	grants.ResourceQuotas = check(ControlsBuffers(options), "Buffers are not cut to what ResourceQuotas leave",
		Rule{Resources: "resourcequotas", Verbs: watch})
	grants.ClaimTemplates = check(grants.DRA && UsesPodTemplates(options),
		"Requests and buffers whose pods have claim templates are not served",
		Rule{Group: resourcev1.GroupName, Resources: "resourceclaimtemplates", Verbs: watch})
	check(ControlsBuffers(options), "Buffers take their shape from a workload's template rather than its pods",
		Rule{Group: "apps", Resources: "deployments/scale", Verbs: "get"})
	grants.StatusConfigMap = check(options.Status.WriteConfigMap && !options.DryRun, "The status ConfigMap is not written",
		configMap(options.Status.ConfigMap, "get update"))
	grants.TemplateConfigMap = check(options.Templates.ConfigMap != "" && !options.DryRun,
		"Learnt templates get no ConfigMap of their own", configMap(options.Templates.ConfigMap, "get update"))
	grants.Overrides = check(options.Templates.OverrideConfigMap != "", "Template overrides are off",
		configMap(options.Templates.OverrideConfigMap, watch))
	check(!options.DryRun, "Events cannot be sent", Rule{Resources: "events", Verbs: "create patch"})
	return grants, err
}

// allowedBuffers turns off the parts that the role does not cover.
func allowedBuffers(options config.Options, check func(wanted bool, otherwise string, rules ...Rule) bool) config.Buffers {
	buffers := options.Buffers
	readable := check(buffers.Controller || buffers.Injection, "Buffers are off, and keep no room",
		append(kindRules(options, apis.CapacityBuffer, "update"), podTemplates)...)
	if !readable {
		return config.Buffers{}
	}
	if options.DryRun {
		return buffers
	}
	buffers.Controller = check(buffers.Controller, "The buffer controller is off: a buffer keeps only the room that its status has",
		Rule{Resources: "podtemplates", Verbs: "create update"}, Rule{Group: "apps", Resources: "deployments", Verbs: watch})
	buffers.Admit = check(buffers.Controller && buffers.Admit, "Buffers take their shape from templates without what admission adds",
		Rule{Resources: "pods", Verbs: "create"})
	return buffers
}

func servedDRA(kube kubernetes.Interface) ([]string, error) {
	list, err := kube.Discovery().ServerResourcesForGroupVersion(resourcev1.SchemeGroupVersion.String())
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("discovering %s: %w", resourcev1.SchemeGroupVersion, err)
	}
	var names []string
	for _, resource := range list.APIResources {
		names = append(names, resource.Name)
	}
	return names, nil
}
