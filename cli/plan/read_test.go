package plan

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
)

const note = "cluster-autoscaler.kubernetes.io/note"

func readFrom(text io.Reader) (*Cluster, error) {
	return Read(Input{Files: []string{"-"}, Stdin: text, Progress: func(string, int) {}})
}

func readText(text string) (*Cluster, error) { return readFrom(strings.NewReader(text)) }

func yamlPod(name string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata:\n  name: " + name + "\n  annotations:\n    " + note +
		": |\n      --- é\n\n      - items: [\"}\n"
}

func jsonPod(name string) string {
	return `{"metadata": {"name": "` + name + `", "annotations": {"` + note + `": "--- é\n\n- items: [\"}\n"}},` +
		"\n\t" + `"apiVersion": "v1", "kind": "Pod"}`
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
	a, b := yamlPod("a"), yamlPod("b")
	x, y := jsonPod("a"), jsonPod("b")
	bare := strings.NewReplacer("apiVersion: v1\nkind: Pod\n", "", ",\n\t"+`"apiVersion": "v1", "kind": "Pod"`, "").Replace
	for shape, text := range map[string]string{
		"documents":           a + "---\n" + b,
		"helm template":       "---\n# Source: a\n" + a + "---\n# Source: empty\n---\n\n--- # b\n" + b + "...\n",
		"directive":           "%YAML 1.1\n---\n" + a + "---\n" + b,
		"list":                yamlList(item(a, ""), item(b, "")),
		"indented items":      yamlList(item(a, "  "), "# between\n", item(b, "  ")),
		"indented as a whole": "  " + strings.ReplaceAll(yamlList(item(a, ""), item(b, "")), "\n", "\n  "),
		"appended lists":      yamlList(item(a, "")) + "apiVersion: v1\nitems: []\nkind: List\n" + yamlList(item(b, "")),
		"with warnings":       "Warning: v1 Endpoints is deprecated\n" + yamlList(item(a, ""), item(b, "")),
		"nested lists":        yamlList(item(yamlList(item(a, ""), item(b, "")), "")),
		"typed list":          "kind: PodList\napiVersion: v1\nitems:\n" + item(bare(a), "") + item(bare(b), ""),
		"sequence":            item(a, "") + item(b, ""),
		"anchors":             yamlList("- &first\n  "+item(a, "")[2:], "- <<: *first\n  "+item(b, "")[2:]),
		"JSON list":           jsonList(x, y),
		"JSON typed list":     `{"kind":"PodList","apiVersion":"v1","items":[` + bare(x) + "," + bare(y) + "]}",
		"JSON empty lists":    `{"apiVersion":"v1","kind":"List","items":null}` + jsonList() + jsonList(x, y),
		"JSON stream":         x + "\n" + y,
		"JSON and blanks":     jsonList(x, y) + "\t\n \t",
		"JSON array":          "[\n" + x + "," + y + "]",
		"JSON lists in array": "[" + jsonList(x) + "," + jsonList(y) + "]",
		"JSON and YAML":       x + "\n---\n" + b,
		"JSON with a comment": "# saved\n" + jsonList(x, y),
		"JSON kind last":      `{"items":[` + bare(x) + "," + bare(y) + `],"kind":"PodList","apiVersion":"v1"}`,
		"joined with marks":   a + "\ufeff" + b,
		"comment in Latin-1":  "# caf\xe9\n" + a + "---\n" + b,
	} {
		windows := strings.ReplaceAll(text, "\n", "\r\n")
		little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
		big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
		for encoding, saved := range map[string]string{"plain": text, "CRLF": windows, "BOM": "\ufeff" + text, "LE": little, "BE": big} {
			cluster, err := readText(saved)
			if err != nil {
				t.Errorf("%s, %s: %v", shape, encoding, err)
				continue
			}
			var got string
			for _, pod := range all[*corev1.Pod](cluster, "Pod") {
				got += pod.Name + pod.Annotations[note]
			}
			if want := "a--- é\n\n- items: [\"}\nb--- é\n\n- items: [\"}\n"; got != want {
				t.Errorf("%s, %s: got %q", shape, encoding, got)
			}
		}
	}
}

func TestScalarsHaveTheTypesThatKubectlGivesThem(t *testing.T) {
	cluster, err := readText(yamlPod("a") + "  labels: {built: 2026-01-02, 80: http, on: 'yes'}\nspec: {hostNetwork: Yes}\n")
	if err != nil {
		t.Fatal(err)
	}
	pod := all[*corev1.Pod](cluster, "Pod")[0]
	if got := fmt.Sprint(pod.Labels, pod.Spec.HostNetwork); got != "map[80:http built:2026-01-02 on:yes] true" {
		t.Errorf("got %s", got)
	}
}

func TestObjectWithItemsOfItsOwnIsNoList(t *testing.T) {
	for _, text := range []string{
		"apiVersion: example.com/v1\nkind: Menu\nitems:\n- soup\n- {name: bread}\n",
		`{"apiVersion": "example.com/v1", "kind": "Menu", "items": ["soup", {"name": "bread"}]}`,
		"apiVersion: example.com/v1\nkind: AllowList\nspec: {}\n",
	} {
		if cluster, err := readText(text); err != nil || len(cluster.skipped) != 1 {
			t.Errorf("%s was not skipped: %v", text, err)
		}
	}
}

func wantError(t *testing.T, text string, parts ...string) {
	t.Helper()
	_, err := readText(text)
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want %s", err, part)
		}
	}
}

func TestBrokenInputNamesFileAndObject(t *testing.T) {
	good := yamlPod("a") // 9 lines
	const spec = "spec:\n  containers:\n  - name: one\n  - name: two\n    resources:\n      requests:\n        memory: 2 GB\n"
	const memory = `Pod "a", field "spec.containers.1.resources.requests.memory": "2 GB" is not a quantity`
	wantError(t, good+"---\n"+good+spec, "standard input:11: "+memory)
	wantError(t, yamlList(item(good, ""), item(good+spec, "")), "input:12: "+memory)
	wantError(t, jsonPod("b")+"\n---\n"+good+spec, "input:4: "+memory)
	wantError(t, good+"  labels:\n    version: 2\n", `input:1: Pod "a", field "metadata.labels.version": want a string, in quotes`)
	wantError(t, jsonList(jsonPod("a"), `{"kind": "Pod", "apiVersion": "v1", "spec": {"priority": "high"}}`), "input:4: ", "spec.priority")
	wantError(t, good+"---\n"+good+"spec: a: b\n", "line 20: mapping values")
	wantError(t, good+"spec:\n\tnodeName: n\n", "line 11", "a tab")
	wantError(t, strings.Replace(good, "kind: ", "kind:\u00a0", 1), "line 2", "no-break space")
	wantError(t, good+"spec: {}\nspec: {}\n", `line 11: mapping key "spec" already defined`)
	wantError(t, "```yaml\n"+good+"```\n", "Markdown fence")
	wantError(t, "apiVersion: v1\nitems:\n"+item(good, ""), "input:1: the list has no kind, so the file may be cut off")
	wantError(t, jsonList(jsonPod("a"), jsonPod("b"))[:230], "input:4: the JSON is cut off")
	wantError(t, jsonList(jsonPod("a"), "{\"kind\": \"Pod\",\n\"spec\": {\n\"a\" 1}}"), "input:6: invalid JSON")
	wantError(t, "\nNAME    READY   STATUS\nweb-0   1/1     Running\n", "input:2: this is no Kubernetes object")
	wantError(t, good+"---\nreplicaCount: 2\n", "input:11: this is no Kubernetes object")
	wantError(t, jsonList(`{"metadata": {}}`), "input:2: this is no Kubernetes object")
	wantError(t, "\x1f\x8b\x08\x00", "input: yaml: control characters")
}

func TestQuantitiesThatNoClusterHasAreRefused(t *testing.T) {
	for _, amount := range []string{`"1e-999999999"`, `"1E999999999"`, "1e999999999", "-500", `"` + strings.Repeat("9", 1e5) + `"`} {
		const want = "is not a quantity"
		wantError(t, yamlPod("a")+"spec: {overhead: {cpu: "+amount+"}}", want)
		wantError(t, `{"apiVersion": "cluster-autoscaler.kubernetes.io/v1", "kind": "Snapshot",
			"groups": [{"template": {"borrowed": {"capacity": {"cpu": `+amount+"}}}}]}", want)
	}
}

func TestOversizedInputIsRefused(t *testing.T) {
	containers := `"spec": {"containers": [` + strings.Repeat("{},", maxEntries) + "{}]}"
	wantError(t, `{"apiVersion": "v1", "kind": "Pod", `+containers+"}", "spec.containers", "limit of 10000 entries")
	wantError(t, yamlPod("a")+containers, "limit of 10000 entries")
	wantError(t, `{"spec":`+strings.Repeat("[", 1e6), "input:1: invalid JSON: exceeded max depth")
	wantError(t, yamlPod("a")+"data: "+strings.Repeat("x", maxObjectBytes), "input:10: the line is longer than the limit of 4 MiB")
	wantError(t, yamlPod("a")+"data:\n"+strings.Repeat("- "+strings.Repeat("x", 1<<20)+"\n", 17), "input:1: the object is larger")

	// Each of these documents is within the limit by itself.
	aliased := "---\n{apiVersion: v1, kind: Secret, a: &a " + strings.Repeat("x", 1000) + ", b: [" + strings.Repeat("*a, ", 1000) + "]}\n"
	wantError(t, strings.Repeat(aliased, 300), "input:34: the input's aliases stand for more than the limit")
	wantError(t, "&a [*a]", "aliases stand for more than the limit")

	for input, want := range map[io.Reader]string{
		io.MultiReader(strings.NewReader(`{"data": "`), endless("x")): "limit of 16 MiB",
		endless("# a comment of some length\n"):                       "limit of 64 MiB",
	} {
		if _, err := readFrom(input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("endless input gave %v, want %s", err, want)
		}
	}
}

type endless string

func (e endless) Read(p []byte) (int, error) {
	return copy(p, strings.Repeat(string(e), len(p)/len(e)+1)), nil
}

func TestLongYAMLListIsReadInBatches(t *testing.T) {
	const pods, linesEach = 500, 10
	var items []string
	for i := range pods {
		items = append(items, item(yamlPod(fmt.Sprint("pod-", i))+"  generateName: "+strings.Repeat("x", 10_000)+"\n", ""))
	}
	list := yamlList(items...)
	kindFirst := "kind: List\n" + listStart + strings.Join(items, "")
	for _, text := range []string{
		list + yamlPod("last"),
		list + yamlList(item(yamlPod("last"), "")),
		kindFirst + "---\n" + yamlPod("last"),
	} {
		var reported int
		cluster, err := Read(Input{Files: []string{"-"}, Stdin: strings.NewReader(text), Progress: func(_ string, n int) { reported = n }})
		if err != nil {
			t.Fatal(err)
		}
		if got := len(cluster.byKind["Pod"]); got != pods+1 || reported == 0 || reported > pods {
			t.Errorf("read %d pods, and reported progress at %d", got, reported)
		}
	}
	wantError(t, yamlList(append(items, item(yamlPod("a")+"spec: 1\n", ""))...), fmt.Sprintf(`input:%d: Pod "a"`, 3+pods*linesEach))
	wantError(t, listStart+strings.Join(items, ""), "the file may be cut off")
}

func TestTypedJSONListIsReadItemByItem(t *testing.T) {
	var kinds []string
	r := &reader{visit: func(object rawObject) error {
		kinds = append(kinds, object.Kind)
		return nil
	}}
	err := r.read("cut off", strings.NewReader(`{"kind": "PodList", "apiVersion": "v1", "items": [{}, {}, {`))
	if err == nil || fmt.Sprint(kinds) != "[Pod Pod]" {
		t.Errorf("got %v before the end of the list, and the error %v", kinds, err)
	}
}
