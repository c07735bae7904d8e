//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/autoscaler/cluster-autoscaler/test/internal/rig"
)

// want checks the page's words, and that none of them is off the screen, on a phone and on a desktop.
// With -artifacts it saves a picture at each width.
func (b *browser) want(name string, parts ...string) {
	b.t.Helper()
	for _, width := range []int{390, 1280} {
		b.resize(width, 1500)
		text := b.text()
		for _, part := range parts {
			if !strings.Contains(text, part) {
				b.t.Errorf("at %d px, page %s lacks %q:\n%s", width, name, part, text)
			}
		}
		if cut := b.eval(`[...document.querySelectorAll('body *')].filter(e => e.getBoundingClientRect().right > innerWidth + 1 ||
			e.tagName == 'SECTION' && e.scrollWidth > e.clientWidth).map(e => e.outerHTML).slice(-3).join(' | ')`); cut != "" {
			b.t.Errorf("at %d px, page %s has this off the screen: %.300s", width, name, cut)
		}
		if flag.Lookup("test.artifacts").Value.String() == "true" {
			b.screenshot(filepath.Join(b.t.ArtifactDir(), fmt.Sprintf("%s-%d.png", name, width)))
		}
	}
}

// With SCREENSHOT set to a file's absolute path, this case also takes the README's picture.
func TestStatusPageInChromium(t *testing.T) {
	b := openBrowser(t)
	c := start(t)
	c.AddPool(rig.Pool{Name: "cpu", Min: 2, Max: 10, Nodes: 3})
	c.AddPool(rig.Pool{Name: "h100", Machine: rig.H100, Max: 8, Nodes: 3, Devices: 8, Boot: 3 * time.Second, DriverLag: time.Hour})
	c.AddPool(rig.Pool{Name: "inference", Machine: rig.H100, Max: 2, Nodes: 2, PluginGPUs: 8})
	c.Deploy(rig.App{Name: "train", Replicas: 3, Devices: 8})
	c.Deploy(rig.App{Name: "serve", Replicas: 2, PluginGPUs: 6, Pool: "inference"})
	c.Deploy(rig.App{Name: "web", Replicas: 3, CPU: "8", Pool: "cpu"})
	c.WaitRunning("train", 3)
	c.WaitRunning("serve", 2)
	c.WaitRunning("web", 3)
	a := c.Autoscale(rig.QuickScaleDown()...)
	awaitAnswer(t, a, "decisions", "Done cpu")
	b.open(a.StatusURL)
	b.want("well", "All is well", "s ago")

	// What follows is shown by a successor, which has only the status ConfigMap to write to.
	a.Kill()
	a = c.Autoscale(rig.QuickScaleDown()...)
	c.Scale("train", 5)
	c.Deploy(rig.App{Name: "etl", Replicas: 3, CPU: "200"})
	awaitAnswer(t, a, "status", "h100-3 h100 Starting", "h100-4 h100 Starting", "3 pods Refused", "2 pods Waiting")
	b.open(a.StatusURL)
	b.want("status", "1 thing needs attention", "No group takes 3 pods", "It asks for 200 cpu", "36 of 56", "8 devices of "+rig.Driver,
		"In progress", "Decided to grow group h100", "Done", "Decided to remove node cpu-")
	if path := os.Getenv("SCREENSHOT"); path != "" {
		b.resize(1280, 1250)
		b.screenshot(path)
	}
	if charts := b.eval(`String(document.querySelectorAll('svg path.main[d^=M]').length)`); charts != "3" {
		t.Errorf("%s of 3 groups have a chart", charts)
	}
	followEveryLink(b, a.StatusURL)

	b.click("No group takes 3 pods")
	b.want("pod", "Insufficient cpu It asks for 200 cpu, and a new node has 64 free", "It would not fit a new node anyway")
	b.click("h100")
	b.want("group", "Group h100", "1.967 TiB")
	b.search("WEB")
	b.want("search", "default/web-", "It is on node cpu-", "Decided to remove node cpu-")
	b.navigate(`[...document.links].findLast(a => a.innerText.startsWith('cpu-')).click()`)
	b.want("removed-node", "The autoscaler removed it at", "of its cpu was requested")
	b.navigate(`document.querySelector('a[href^="decision?"]').click()`)
	b.want("decision", "Done", "default/web-")
	b.navigate(`document.querySelector('a[href^="pod?"]').click()`)
	b.want("evicted-pod", "It no longer exists. It was evicted from node cpu-")
	b.open(a.StatusURL + "nodes?group=h10")
	b.want("mistyped", `No group has the name or id "h10"; there are: cpu, h100, inference`)
	b.open(a.StatusURL + "no/such/page")
	b.click("Back to the status")
	b.want("back", "needs attention")

	c.Deploy(rig.App{Name: "queued-" + strings.Repeat("long", 12), Replicas: 1, Edit: func(p *corev1.PodTemplateSpec) {
		p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "kueue.x-k8s.io/admission"}}
	}})
	c.Deploy(rig.App{Name: "unclaimed", Replicas: 1, Edit: func(p *corev1.PodTemplateSpec) {
		p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("typo")}}
	}})
	c.Deploy(rig.App{Name: "batch", Replicas: 1, Edit: func(p *corev1.PodTemplateSpec) { p.Spec.SchedulerName = "volcano" }})
	if _, err := c.Kube.CoreV1().Nodes().PatchStatus(t.Context(), "inference-0", fmt.Appendf(nil,
		`{"status": {"conditions": [{"type": "Ready", "status": "False", "message": "PLEG is not healthy", "lastTransitionTime": %q}]}}`,
		metav1.Now().UTC().Format(time.RFC3339))); err != nil {
		t.Fatal(err)
	}
	awaitAnswer(t, a, "status", "1 node is not ready: inference-0", "kueue.x-k8s.io/admission", "ResourceClaimTemplate typo", "volcano")
	b.click("Status")
	b.want("troubles", "2 things need attention", "PLEG is not healthy", "1 ready, 1 unready")
	b.click("Pending pods")
	b.want("pods", "scheduling gate kueue.x-k8s.io/admission", "ResourceClaimTemplate typo", "scheduler volcano")
	b.click("Nodes")
	b.want("nodes", "inference-0", "PLEG is not healthy")

	// A NodePool's labels reach the template unchecked.
	const markup = `<img src=x onerror="document.title='broken'"><script>document.body.remove()</script>`
	c.AddPool(rig.Pool{
		Name:   "odd",
		Max:    1,
		Labels: map[string]string{"note": markup},
		Taints: []corev1.Taint{{Key: "odd", Effect: corev1.TaintEffectNoSchedule}},
	})
	awaitAnswer(t, a, "groups", "odd")
	b.open(a.StatusURL + "group?name=odd")
	b.want("markup", markup)
	b.search(markup)
	b.want("markup-search", markup)
}

// followEveryLink goes two links deep from the open page, and returns to it.
func followEveryLink(b *browser, home string) {
	b.t.Helper()
	const links = `[...document.links].map(a => a.href).join(' ')`
	seen, next := map[string]bool{}, strings.Fields(b.eval(links))
	for depth := range 2 {
		current := next
		next = nil
		for _, url := range current {
			if seen[url] {
				continue
			}
			seen[url] = true
			b.open(url)
			if status := b.eval(`String(performance.getEntriesByType('navigation')[0].responseStatus)`); status != "200" {
				b.t.Errorf("%s, %d links from the status, gave %s: %s", url, depth+1, status, b.text())
			}
			next = append(next, strings.Fields(b.eval(links))...)
		}
	}
	b.open(home)
}
