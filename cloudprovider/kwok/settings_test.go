package kwok

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func (c *cluster) wantGroups(p cloudprovider.CloudProvider, want ...string) {
	c.Helper()
	var got []string
	for _, g := range p.NodeGroups() {
		got = append(got, g.ID())
	}
	if !slices.Equal(got, want) {
		c.Fatalf("the groups are %q, want %q", got, want)
	}
}

func (c *cluster) template(g cloudprovider.NodeGroup) *corev1.Node {
	c.Helper()
	template, err := g.TemplateNodeInfo(c.Ctx)
	c.Must(err)
	return template.Node
}

func TestBadConfigMapsNameTheCause(t *testing.T) {
	good := templateOf("a")
	for _, test := range []struct{ config, templates, want string }{
		{"", good, "autoscaling/kwok-provider-config: key config: readNodesFrom"},
		{"readNodesFrom: file\n" + byLabel, good, `readNodesFrom is "file"`},
		{"readNodesFrom: configmap\n" + byLabel, good, "configmap.name is required"},
		{"readNodesFrom: cluster\n", good, "exactly one of"},
		{fromCluster + "  fromNodeAnnotationKey: pool\n", good, "exactly one of"},
		{fromCluster + "ReadNodesFrom: configmap\n", good, "line 4: is given twice"},
		{fromCluster + "nodes: {skipTaint: maybe}\n", good, `nodes.skipTaint, line 4: "maybe"`},
		{fromCluster + "nodes: {gpuConfig: {gpuLabelKey: gpu}}\n", good, "availableGPUTypes"},
		{fromCluster + "nodes:\n\tskipTaint: true\n", good, "tab"},
		{strings.Replace(fromConfigMap, "shapes", "lost", 1), good, `ConfigMap autoscaling/lost: configmaps "lost" not found`},
		{fromConfigMap, "", "autoscaling/shapes: key templates: it holds no Node"},
		{fromConfigMap, "# none yet\n---\n", "it holds no Node"},
		{fromConfigMap, "kind: List\nitems: []\n", "it holds no Node"},
		{fromConfigMap, "some words", "must be an object with a kind"},
		{fromConfigMap, "kind: Node\nmetadata: &m {labels: *m}\n", "contains itself"},
		{fromConfigMap, good + good, `"apiVersion" already defined`},
		{fromConfigMap, documents(good, "apiVersion: v1\nkind: Nodes\n"), `from line 12: the kind "Nodes"`},
		{
			fromConfigMap,
			documents(good, good, "kind: Node\nmetadata:\n\tname: a\n"),
			"line 27: found character that cannot start any token (look for a tab",
		},
		{fromConfigMap, "```yaml\n" + good + "```\n", "Markdown fence"},
	} {
		c := newCluster(t, test.config, test.templates)
		if _, err := c.NewProvider(c.Ctx); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got error %v, want one with %q", err, test.want)
		}
	}
}

func TestConfigMapsAsPeopleSaveThem(t *testing.T) {
	const config = fromConfigMap + "nodes:\n  skipTaint: true\n"
	templates := documents(templateOf("a", "min-count: 1", "max-count: 10"), templateOf("b"))
	type result struct {
		Min, Max int
		Node     *corev1.Node
	}
	read := func(t *testing.T, save func(string) string) (results []result) {
		c := newCluster(t, "", "")
		c.configMaps["kwok-provider-config"] = &corev1.ConfigMap{BinaryData: map[string][]byte{"Config": []byte(save(config))}}
		c.configMaps["shapes"] = &corev1.ConfigMap{BinaryData: map[string][]byte{"templates": []byte(save(templates))}}
		p := c.start()
		c.wantGroups(p, "a", "b")
		for _, g := range p.NodeGroups() {
			node := c.template(g)
			results = append(results, result{
				g.MinSize(),
				g.MaxSize(),
				&corev1.Node{TypeMeta: node.TypeMeta, Spec: node.Spec, Status: node.Status},
			})
		}
		return results
	}
	want := read(t, strings.Clone)
	if a := want[0]; a.Min != 1 || a.Max != 10 || len(a.Node.Spec.Taints) > 0 || a.Node.Status.Allocatable.Cpu().Value() != 4 {
		t.Fatalf("the clean ConfigMaps give %+v", a)
	}
	eachDocument := func(edit func(string) string) func(string) string {
		return func(text string) string {
			parts := strings.Split(text, "---\n")
			for i := range parts {
				parts[i] = edit(parts[i])
			}
			return documents(parts...)
		}
	}
	inUTF16 := func(order binary.ByteOrder) func(string) string {
		return func(text string) string {
			data, _ := binary.Append(nil, order, utf16.Encode([]rune("\ufeff"+text)))
			return string(data)
		}
	}
	for name, save := range map[string]func(string) string{
		"CRLF":              strings.NewReplacer("\n", "\r\n").Replace,
		"CR":                strings.NewReplacer("\n", "\r").Replace,
		"a BOM in each":     eachDocument(func(text string) string { return "\ufeff" + text }),
		"UTF-16LE":          inUTF16(binary.LittleEndian),
		"UTF-16BE":          inUTF16(binary.BigEndian),
		"tabs after colons": strings.NewReplacer(": ", ":\t").Replace,
		"trailing blanks":   strings.NewReplacer("\n", " \n").Replace,
		"outer separators":  func(text string) string { return "--- # start\n" + text + "---\n" },
		"quoted values":     func(text string) string { return regexp.MustCompile(`: (\S+)`).ReplaceAllString(text, `: "$1"`) },
		"letter case": strings.NewReplacer("readNodesFrom: configmap", "readnodesfrom: ConfigMap", "nodegroups", "nodeGroups",
			"true", "True", "kind: Node", "Kind: node", "labels", "Labels", "status", "Status", "max-count", "Max-Count").Replace,
		"JSON with tabs": eachDocument(func(text string) string {
			data, _ := yaml.YAMLToJSON([]byte(text))
			return strings.ReplaceAll(string(data), "{", "{\n\t") + "\n"
		}),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, read(t, save)); diff != "" {
				t.Errorf("(-clean +got):\n%s", diff)
			}
		})
	}
}

func TestUnquotedValuesKeepTheirText(t *testing.T) {
	c := newCluster(t, fromConfigMap, `
kind: Node
metadata:
  labels: {pool: 007, cuda: 12.10, spot: true, worker: }
spec:
  taints: [{key: gpu, value: yes, effect: NoExecute}]
status:
  allocatable: {cpu: 0.5}
  nodeInfo: {kernelVersion: 6.10, swap: {capacity: 1024}}
`)
	p := c.start()
	c.wantGroups(p, "007")
	node := c.template(p.NodeGroups()[0])
	got := []string{
		node.Labels["cuda"],
		node.Labels["spot"],
		node.Spec.Taints[0].Value,
		node.Status.NodeInfo.KernelVersion,
		node.Status.Capacity.Cpu().String(),
	}
	if want := []string{"12.10", "true", "yes", "6.10", "500m"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnyMixOfNodesAndListsGivesSortedGroups(t *testing.T) {
	c := newCluster(t, fromConfigMap, documents(
		"{kind: NodeList, items: [{metadata: {labels: {pool: d}}}]}\n",
		templateOf("c", "max-count: 3"), templateOf("c", "max-count: 4"), templateOf("x", "name: b"),
		"{apiVersion: v1, kind: Pod}\n",
		"{kind: List, items: [{kind: Node, metadata: {labels: {pool: a}}}, {apiVersion: v1, kind: Service}]}\n",
	))
	p := c.start()
	c.wantGroups(p, "a", "b", "c", "d")
	if a, third := p.NodeGroups()[0].MaxSize(), p.NodeGroups()[2].MaxSize(); a != 200 || third != 3 {
		t.Errorf("the maxima are %d and %d, want the default of 200 and the first template's 3", a, third)
	}
}

func TestOneBadGroupIsNamedAndLeftOut(t *testing.T) {
	for template, cause := range map[string]string{
		templateOf("bad", "min-count: -1"):                                      `min-count: "-1"`,
		templateOf("bad", "max-count: 1.5"):                                     `max-count: "1.5"`,
		templateOf("bad", "min-count: 3", "max-count: 2"):                       "min-count 3 is above max-count 2",
		templateOf("bad", "min-count: 3", "desired-count: 2"):                   "desired-count 2",
		strings.Replace(templateOf("bad"), "16Gi", "16 GB", 1):                  `memory in status, "16 GB"`,
		strings.Replace(templateOf("bad"), "labels:", "labels:\n    a: b c", 1): `metadata.labels: Invalid value: "b c"`,
		templateOf("bad") + "spec: {taints: [{key: a, effect: noschedule}]}\n":  `"noschedule"`,
	} {
		c := newCluster(t, fromConfigMap, documents(template, templateOf("bad"), templateOf("good", "min-count: 2")))
		c.wantGroups(c.start(), "good")
		if log := strings.ReplaceAll(c.Logs(), `\"`, `"`); !strings.Contains(log, `nodeGroup="bad"`) ||
			!strings.Contains(log, cause) {
			t.Errorf("the log lacks the group or %s", cause)
		}
	}
}

func TestConfiguredKeyIsOnlyAFallback(t *testing.T) {
	c := newCluster(t, "readNodesFrom: configmap\nconfigmap: {name: shapes, key: own}\n"+byLabel, templateOf("a"))
	data := c.configMaps["shapes"].Data
	c.wantGroups(c.start(), "a")
	data["own"] = templateOf("b")
	c.wantGroups(c.start(), "a")
	delete(data, "templates")
	c.wantGroups(c.start(), "b")
	c.configMaps["shapes"].Data = map[string]string{"nodes.yaml": ""}
	if _, err := c.NewProvider(c.Ctx); err == nil || !strings.Contains(err.Error(), `"templates" is missing; it has ["nodes.yaml"]`) {
		t.Errorf("got error %v", err)
	}
}

func TestGPUTypesMayBeAtTheTop(t *testing.T) {
	for _, config := range []string{
		"nodes: {gpuConfig: {gpuLabelKey: gpu, availableGPUTypes: {h100: {}}}}",
		"nodes: {gpuConfig: {gpuLabelKey: gpu}}\navailableGPUTypes: {h100: {}}",
	} {
		if got := newCluster(t, fromCluster+config, "").start().GPULabel(); got != "gpu" {
			t.Errorf("%s: the GPU label is %q", config, got)
		}
	}
}

func TestWhatIsIgnoredIsLogged(t *testing.T) {
	config := "readNodesFrom: configmap\nconfigmap: {name: shapes}\nnodegroups: {fromNodeAnnotationKey: pool}\n" +
		"nodes: {skipTaints: true}\nkwok: {}"
	c := newCluster(t, config, templateOf("a"))
	c.wantGroups(c.start())
	c.wantLog(`field="nodes.skipTaints"`, `template="shape"`, `no template has the grouping key key="pool"`)

	c.configMaps["shapes"].Data["templates"] = "{kind: Node, metadata: {annotations: {pool: a}}}"
	c.wantGroups(c.start(), "a")
}

func TestEnvironmentLocatesTheConfiguration(t *testing.T) {
	c := newCluster(t, "", templateOf("a"))
	c.configMaps["own"] = &corev1.ConfigMap{Data: map[string]string{"config": fromConfigMap}}
	t.Setenv("KWOK_PROVIDER_CONFIGMAP", "own")
	c.wantGroups(c.start(), "a")

	t.Setenv("POD_NAMESPACE", " ")
	file := filepath.Join(t.TempDir(), "namespace")
	if _, err := ownNamespace(file); err == nil || !strings.Contains(err.Error(), "POD_NAMESPACE") {
		t.Errorf("without a namespace the error is %v", err)
	}
	c.Must(os.WriteFile(file, []byte("own\n"), 0o600))
	if got, err := ownNamespace(file); got != "own" {
		t.Errorf("the namespace is %q, error %v", got, err)
	}
}
