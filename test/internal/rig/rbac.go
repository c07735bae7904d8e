package rig

import (
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const autoscalerUser = "autoscaler"

// grantUpstreamRBAC gives the autoscaler what upstream's Helm chart gives it on CoreWeave
// with the priority expander on, and no more: a swapped image has to live within that.
func (c *Cluster) grantUpstreamRBAC() {
	c.t.Helper()
	const read = "get list watch"
	meta, api := metav1.ObjectMeta{Name: autoscalerUser}, c.Kube.RbacV1()
	granted := slices.Concat(
		rules("compute.coreweave.com", "nodepools", "get list patch update"),
		rules("", "events endpoints", "create patch"),
		rules("", "pods/eviction", "create"),
		rules("", "pods/status", "update"),
		rules("", "nodes", read+" update"),
		rules("", "namespaces pods podtemplates services replicationcontrollers persistentvolumeclaims persistentvolumes configmaps", read),
		rules("", "podtemplates", "create update patch"),
		rules("resource.k8s.io", "resourceslices deviceclasses resourceclaims", read),
		rules("batch", "jobs cronjobs", read),
		rules("batch", "jobs", "patch"),
		rules("policy", "poddisruptionbudgets", "list watch"),
		rules("apps", "daemonsets deployments replicasets statefulsets", read),
		rules("storage.k8s.io", "storageclasses csinodes csidrivers csistoragecapacities volumeattachments", read),
		rules("coordination.k8s.io", "leases", "create"),
		rules("coordination.k8s.io", "leases", "get update", Lease),
		rules("autoscaling.x-k8s.io", "provisioningrequests provisioningrequests/status", read+" update patch"),
		rules("autoscaling.x-k8s.io", "capacitybuffers capacityquotas", read),
		rules("autoscaling.x-k8s.io", "capacitybuffers/status capacityquotas/status", "update patch"),
	)
	_, err := api.ClusterRoles().Create(c.ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: granted}, metav1.CreateOptions{})
	must(c.t, err)
	_, err = api.ClusterRoleBindings().Create(c.ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: autoscalerUser}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
	}, metav1.CreateOptions{})
	must(c.t, err)
	c.awaitAccess(granted[0], true)

	c.grantInNamespace(autoscalerUser, slices.Concat(
		rules("", "configmaps", "create"),
		rules("", "configmaps", "get update delete", StatusConfigMap, "cluster-autoscaler-priority-expander"),
	))
}

// GrantConfigMap lets the autoscaler get and update one more ConfigMap in its namespace.
func (c *Cluster) GrantConfigMap(name string) {
	c.t.Helper()
	c.grantInNamespace(name, rules("", "configmaps", "get update", name))
}

// Revoke takes cluster-wide permissions from the autoscaler. Resources and verbs are separated by spaces.
func (c *Cluster) Revoke(group, resources, verbs string) {
	c.t.Helper()
	api := c.Kube.RbacV1().ClusterRoles()
	role, err := api.Get(c.ctx, autoscalerUser, metav1.GetOptions{})
	must(c.t, err)
	revoked := rules(group, resources, verbs)
	for _, rule := range revoked {
		i := slices.IndexFunc(role.Rules, func(r rbacv1.PolicyRule) bool {
			return r.APIGroups[0] == group && r.Resources[0] == rule.Resources[0] && r.Verbs[0] == rule.Verbs[0]
		})
		if i < 0 {
			c.t.Fatalf("cannot revoke %s on %s: it is not granted", rule.Verbs[0], rule.Resources[0])
		}
		role.Rules = slices.Delete(role.Rules, i, i+1)
	}
	_, err = api.Update(c.ctx, role, metav1.UpdateOptions{})
	must(c.t, err)
	c.awaitAccess(revoked[0], false)
}

func (c *Cluster) grantInNamespace(role string, granted []rbacv1.PolicyRule) {
	c.t.Helper()
	meta, api := metav1.ObjectMeta{Name: role}, c.Kube.RbacV1()
	_, err := api.Roles(SystemNamespace).Create(c.ctx, &rbacv1.Role{ObjectMeta: meta, Rules: granted}, metav1.CreateOptions{})
	must(c.t, err)
	_, err = api.RoleBindings(SystemNamespace).Create(c.ctx, &rbacv1.RoleBinding{
		ObjectMeta: meta,
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: autoscalerUser}},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role},
	}, metav1.CreateOptions{})
	must(c.t, err)
	// Reading is granted cluster-wide, so only the last rule, a write, shows that this role is in force.
	c.awaitAccess(granted[len(granted)-1], true)
}

// awaitAccess waits for the authoriser, which reads roles from a cache.
func (c *Cluster) awaitAccess(rule rbacv1.PolicyRule, allowed bool) {
	c.t.Helper()
	request := &authorizationv1.ResourceAttributes{
		Namespace: SystemNamespace, Group: rule.APIGroups[0], Resource: rule.Resources[0], Verb: rule.Verbs[0],
	}
	if len(rule.ResourceNames) > 0 {
		request.Name = rule.ResourceNames[0]
	}
	c.Eventually(time.Minute, "the change of permissions takes effect", func() bool {
		review, err := c.Kube.AuthorizationV1().SubjectAccessReviews().Create(c.ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: autoscalerUser, ResourceAttributes: request},
		}, metav1.CreateOptions{})
		must(c.t, err)
		return review.Status.Allowed == allowed
	})
}

// rules returns one rule for each resource and verb, so that any of them can be revoked alone.
func rules(group, resources, verbs string, names ...string) []rbacv1.PolicyRule {
	var all []rbacv1.PolicyRule
	for resource := range strings.FieldsSeq(resources) {
		for verb := range strings.FieldsSeq(verbs) {
			all = append(all, rbacv1.PolicyRule{
				APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{verb}, ResourceNames: names,
			})
		}
	}
	return all
}
