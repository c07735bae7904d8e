package manifest

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func decodePods(kind metav1.TypeMeta, data []byte) (metav1.Object, error) {
	if kind.Kind != "Pod" {
		return nil, nil
	}
	pod := &corev1.Pod{}
	return pod, json.Unmarshal(data, pod)
}

func yamlPod(name string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata:\n  name: " + name + "\n  annotations:\n    note: |\n      --- é\n\n      - items: [\"}\n"
}

func jsonPod(name string) string {
	return `{"metadata": {"name": "` + name + `", "annotations": {"note": "--- é\n\n- items: [\"}\n"}},` + "\n\t" + `"apiVersion": "v1", "kind": "Pod"}`
}

func item(text, indent string) string {
	return indent + "- " + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n  "+indent) + "\n"
}

func yamlList(items ...string) string {
	return "apiVersion: v1\nitems:\n" + strings.Join(items, "") + "kind: List\nmetadata:\n  resourceVersion: \"\"\n"
}

func jsonList(items ...string) string {
	return `{"apiVersion": "v1", "items": [` + "\n" + strings.Join(items, ",\n") + "\n" + `], "kind": "List"}` + "\n"
}

func TestEveryWayOfSavingGivesTheSameObjects(t *testing.T) {
	a, b, x, y := yamlPod("a"), yamlPod("b"), jsonPod("a"), jsonPod("b")
	bare := strings.NewReplacer("apiVersion: v1\nkind: Pod\n", "", ",\n\t"+`"apiVersion": "v1", "kind": "Pod"`, "").Replace
	for shape, text := range map[string]string{
		"documents":           a + "---\n" + b,
		"helm template":       "---\n# Source: a\n" + a + "---\n# Source: empty\n---\n\n--- # b\n" + b + "...\n",
		"directive":           "%YAML 1.1\n---\n" + a + "---\n" + b,
		"list":                yamlList(item(a, ""), item(b, "")),
		"indented items":      yamlList(item(a, "  "), "# between\n", item(b, "  ")),
		"indented as a whole": "  " + strings.ReplaceAll(yamlList(item(a, ""), item(b, "")), "\n", "\n  "),
		"appended lists":      yamlList(item(a, "")) + "apiVersion: v1\nitems: []\nkind: List\n" + yamlList(item(b, "")),
		"joined with marks":   a + "\ufeff" + b,
		"with warnings":       "Warning: v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice\n" + yamlList(item(a, ""), item(b, "")),
		"JSON with warnings":  "Warning: v1 Endpoints is deprecated\n" + jsonList(x, y) + "No resources found in default namespace.\n",
		"nested lists":        yamlList(item(yamlList(item(a, ""), item(b, "")), "")),
		"typed list":          "kind: PodList\napiVersion: v1\nitems:\n" + item(bare(a), "") + item(bare(b), ""),
		"sequence":            item(a, "") + item(b, ""),
		"anchors":             yamlList("- &first\n  "+item(a, "")[2:], "- <<: *first\n  "+item(b, "")[2:]),
		"JSON list":           jsonList(x, y),
		"JSON typed list":     `{"kind":"PodList","apiVersion":"v1","items":[` + bare(x) + "," + bare(y) + "]}",
		"JSON empty lists":    `{"apiVersion":"v1","kind":"List","items":null}` + jsonList() + jsonList(x, y),
		"JSON stream":         x + "\n" + y,
		"JSON array":          "[\n" + x + "," + y + "]",
		"JSON lists in array": "[" + jsonList(x) + "," + jsonList(y) + "]",
		"JSON and YAML":       "# saved\n" + x + "\n---\n" + b,
	} {
		windows := strings.ReplaceAll(text, "\n", "\r\n")
		if _, err := Read("in", strings.NewReader("# caf\xe9\n"+text), decodePods); err != nil {
			t.Errorf("%s, with a comment in Latin-1: %v", shape, err)
		}
		little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
		big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
		for encoding, saved := range map[string]string{"plain": text, "CRLF": windows, "BOM": "\ufeff" + text, "UTF-16LE": little, "UTF-16BE": big} {
			objects, err := Read("in", strings.NewReader(saved), decodePods)
			var got string
			for _, object := range objects {
				got += object.Value.GetName() + object.Value.GetAnnotations()["note"]
			}
			if want := "a--- é\n\n- items: [\"}\nb--- é\n\n- items: [\"}\n"; err != nil || got != want {
				t.Errorf("%s, %s: got %q, %v", shape, encoding, got, err)
			}
		}
	}
}

func TestObjectWithItemsOfItsOwnIsNoList(t *testing.T) {
	for _, text := range []string{
		"apiVersion: example.com/v1\nkind: Menu\nitems:\n- soup\n- {name: bread}\n",
		`{"apiVersion": "example.com/v1", "kind": "Menu", "items": ["soup", {"name": "bread"}]}`,
		"apiVersion: example.com/v1\nkind: AllowList\nspec: {}\n",
	} {
		if objects, err := Read("in", strings.NewReader(text), decodePods); err != nil || len(objects) != 1 || objects[0].Value != nil {
			t.Errorf("%s gave %v, %v", text, objects, err)
		}
	}
}

func TestBrokenInputNamesFileAndLine(t *testing.T) {
	good := yamlPod("a") // 9 lines
	const spec = "spec:\n  containers:\n  - name: one\n  - name: two\n    resources:\n      requests:\n        cpu: 1\n        memory: 2 GB\n"
	bomb := "a0: &a0 " + strings.Repeat("x", 1000) + "\n"
	for i := range 9 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	for _, test := range []struct{ text, want string }{
		{good + "---\n" + good + spec, "in:27: Pod.spec.containers.resources.requests.memory: quantities must match"},
		{yamlList(item(good, ""), item(good+spec, "")), "in:28: Pod.spec.containers.resources.requests.memory: "},
		{good + "  labels:\n    version: 2\n", "in:11: Pod.metadata.labels.version: "},
		{jsonList(jsonPod("a"), "{\"kind\": \"Pod\", \"apiVersion\": \"v1\",\n\"spec\": {\n\"priority\": \"high\"}}"), "in:6: Pod.spec.priority: "},
		{good + "---\n" + good + "spec: a: b\n", "in:20: invalid YAML: mapping values"},
		{good + "spec:\n\tnodeName: n\n", "in:11: invalid YAML: the line is indented with a tab"},
		{strings.Replace(good, "kind: ", "kind:\u00a0", 1), "in:2: invalid YAML: the line has a no-break space"},
		{good + "spec: {}\nspec: {}\n", `in:11: invalid YAML: key "spec" already set`},
		{"```yaml\n" + good + "```\n", "in:1: invalid YAML: remove the Markdown fence"},
		{"apiVersion: v1\nitems:\n" + item(good, ""), "in:11: the list has no kind, so the file may be cut off"},
		{jsonList(jsonPod("a"), jsonPod("b"))[:190], "in:4: the JSON is cut off"},
		{jsonList(jsonPod("a"), "{\"kind\": \"Pod\",\n\"apiVersion\": \"v1\",\n}"), "in:6: invalid JSON"},
		{jsonList(`{"kind": "Service", "apiVersion": "v1", "spec": {}`, jsonPod("a")+"}"), "in:3: invalid JSON"},
		{"\nNAME    READY   STATUS\nweb-0   1/1     Running\n", "in:2: this is no Kubernetes object"},
		{good + "---\nreplicaCount: 2\n", "in:11: this is no Kubernetes object"},
		{"\x1f\x8b\x08\x00", "in: it is not text"},
		{good + "spec: " + strings.Repeat("[", 300) + strings.Repeat("]", 300), "in:1: the object is nested deeper than the limit of 200"},
		{`{"spec":` + strings.Repeat("[", 1e6), "in:1: the object is nested deeper than the limit of 200"},
		{good + "data: " + strings.Repeat("x", maxObjectBytes), "in:1: the object is larger than the limit of 16 MiB"},
		{good + bomb, "in:1: its aliases make the object larger"},
	} {
		if _, err := Read("in", strings.NewReader(test.text), decodePods); err == nil || !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("#\n", len(p))), nil }

func TestOversizedInputIsRefused(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "large"))
	if err == nil {
		defer file.Close()
		err = file.Truncate(2 * chunkBytes)
	}
	if err != nil {
		t.Fatal(err)
	}
	// The file's zeros would give another error if they were read.
	for _, input := range []io.Reader{file, endless{}} {
		if _, err := readText(input, chunkBytes); err == nil || !strings.Contains(err.Error(), "larger than the limit") {
			t.Errorf("%T gave %v", input, err)
		}
	}
}
