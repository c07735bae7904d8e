package rig

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	// Chart is the Helm chart's folder, as seen from the end-to-end cases.
	Chart = "../../charts/cluster-autoscaler"
	// Release names the Helm release, and so the Deployment, the roles and the service account.
	Release = "cluster-autoscaler"
)

// RenderChart returns the chart's manifests for these values, each of which is YAML text, or helm's complaint.
func RenderChart(t T, namespace string, values ...string) ([]byte, error) {
	t.Helper()
	nowhere, _ := UnreachableKubeconfig(t)
	return helm(t, nowhere, namespace, values, "template", Release, Chart)
}

// InstallChart installs or upgrades the release, and returns its Deployment. From then on, AutoscalerKubeconfig is
// that Deployment's service account. No container runs, so the caller launches the binary.
func (c *Cluster) InstallChart(namespace string, values ...string) *appsv1.Deployment {
	c.t.Helper()
	must(c.t, c.Helm(namespace, values, "upgrade", "--install", "--create-namespace", Release, Chart))
	deployment, err := c.Kube.AppsV1().Deployments(namespace).Get(c.ctx, Release, metav1.GetOptions{})
	must(c.t, err)
	account := deployment.Spec.Template.Spec.ServiceAccountName
	token, err := c.Kube.CoreV1().ServiceAccounts(namespace).CreateToken(c.ctx, account, &authenticationv1.TokenRequest{},
		metav1.CreateOptions{})
	must(c.t, err)
	config, err := clientcmd.BuildConfigFromFlags("", c.AdminKubeconfig)
	must(c.t, err)
	c.AutoscalerKubeconfig = kubeconfig(c.t, strings.TrimPrefix(config.Host, "https://"), token.Status.Token)

	// The authoriser reads the ClusterRole and the Role from caches.
	for _, request := range []authorizationv1.ResourceAttributes{
		{Verb: "list", Resource: "nodes"}, {Verb: "watch", Resource: "configmaps", Namespace: namespace, Name: OverridesConfigMap},
	} {
		c.Eventually(time.Minute, "the chart's roles take effect", func() bool {
			review, err := c.Kube.AuthorizationV1().SubjectAccessReviews().Create(c.ctx, &authorizationv1.SubjectAccessReview{
				Spec: authorizationv1.SubjectAccessReviewSpec{
					User: "system:serviceaccount:" + namespace + ":" + account, ResourceAttributes: &request,
				},
			}, metav1.CreateOptions{})
			must(c.t, err)
			return review.Status.Allowed
		})
	}
	return deployment
}

// Helm runs a command on this cluster with these values, and returns its complaint.
func (c *Cluster) Helm(namespace string, values []string, command ...string) error {
	c.t.Helper()
	_, err := helm(c.t, c.AdminKubeconfig, namespace, values, command...)
	return err
}

func helm(t T, kubeconfig, namespace string, values []string, command ...string) ([]byte, error) {
	t.Helper()
	binary := os.Getenv("HELM")
	if binary == "" {
		t.Fatalf("set HELM to a helm binary, or use make")
	}
	cmd := exec.CommandContext(t.Context(), binary, append(command, "--kubeconfig="+kubeconfig, "--namespace="+namespace)...)
	for _, text := range values {
		cmd.Args = append(cmd.Args, "--values="+tempFile(t, "values.yaml", []byte(text)))
	}
	// The developer's HELM_KUBEAPISERVER and the like would win over the kubeconfig.
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
	manifests, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("helm %s: %s", command[0], bytes.TrimSpace(exit.Stderr))
	}
	must(t, err)
	return manifests, nil
}
