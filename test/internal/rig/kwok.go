package rig

import (
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// KwokNamespace tells every autoscaler that is launched from now on where the kwok provider's ConfigMaps are.
// The value is the same for all cases, so they can run in parallel, which testing.T.Setenv would forbid.
func KwokNamespace(t T) string {
	t.Helper()
	must(t, os.Setenv("POD_NAMESPACE", SystemNamespace))
	return SystemNamespace
}

// UseKwok trades the autoscaler's rights on CoreWeave for those that upstream's chart grants on kwok.
func (c *Cluster) UseKwok() {
	c.t.Helper()
	c.Revoke("compute.coreweave.com", "nodepools", "get list patch update")
	api := c.Kube.RbacV1().ClusterRoles()
	role, err := api.Get(c.ctx, autoscalerUser, metav1.GetOptions{})
	must(c.t, err)
	granted := rules("", "nodes", "create delete")
	role.Rules = append(role.Rules, granted...)
	_, err = api.Update(c.ctx, role, metav1.UpdateOptions{})
	must(c.t, err)
	c.awaitAccess(granted[0], true)
}

// AllNodes returns every node, whichever provider made it.
func (c *Cluster) AllNodes() []corev1.Node {
	c.t.Helper()
	list, err := c.Kube.CoreV1().Nodes().List(c.ctx, metav1.ListOptions{})
	must(c.t, err)
	return list.Items
}
