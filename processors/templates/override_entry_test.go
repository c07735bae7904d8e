package templates

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"k8s.io/autoscaler/cluster-autoscaler/internal/yamlfield"
)

const cleanEntry = `hourlyPrice: 3.5
labels:
  cuda: 12.10
  spot: true
taints:
- key: ml
  effect: NoSchedule
resources:
  cpu: 127
  nvidia.com/gpu: 8
devices:
- driver: gpu.nvidia.com
  count: 8
  attributes:
    productName: NVIDIA H100
    index: {int: 7}
  capacity:
    memory: 80Gi
`

func meaning(t *testing.T, text string) any {
	t.Helper()
	entry, err := parseOverride(text)
	if err != nil {
		t.Fatal(err)
	}
	return plain(t, []any{entry.group, entry.labels, entry.taints, entry.resources, entry.drivers, entry.price})
}

func TestOverrideAsPeopleSaveIt(t *testing.T) {
	entry, err := parseOverride(cleanEntry)
	if err != nil || *entry.labels["cuda"] != "12.10" || *entry.labels["spot"] != "true" || entry.drivers[0].Count != 8 ||
		entry.resources.Cpu().Value() != 127 || entry.price.Hourly != 3.5 {
		t.Fatalf("the clean entry gave %+v, %v", entry, err)
	}
	wide := []byte{0xFF, 0xFE}
	for _, unit := range utf16.Encode([]rune(cleanEntry)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(cleanEntry, "\n", "\r\n"),
		"a BOM":            "\uFEFF" + cleanEntry,
		"UTF-16":           string(wide),
		"tabs after keys":  strings.ReplaceAll(cleanEntry, ": ", ":\t"),
		"trailing blanks":  strings.ReplaceAll(cleanEntry, "\n", " \t\n"),
		"document markers": "---\n" + cleanEntry + "---\n",
		"quoted numbers":   regexp.MustCompile(`: ([0-9.]+|true)([\n}])`).ReplaceAllString(cleanEntry, `: "$1"$2`),
		"other letter case": strings.NewReplacer("labels", "Labels", "count", "COUNT", "NoSchedule", "noschedule", "cpu", "CPU",
			"nvidia.com/gpu", "NVIDIA.com/GPU", "gpu.nvidia.com", "GPU.nvidia.com", "int:", "Int:",
			"hourlyPrice", "hourlyprice").Replace(cleanEntry),
		"a slice's spelling": strings.NewReplacer("NVIDIA H100", "{string: NVIDIA H100}", "80Gi", "{value: 80Gi}").Replace(cleanEntry),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(meaning(t, cleanEntry), meaning(t, text)); diff != "" {
				t.Errorf("the entry was read differently:\n%s", diff)
			}
		})
	}
}

func TestBadOverrideNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"labels:\n\ta: b":                        "look for a tab",
		"labels:\n\u00a0\u00a0group: b":          "line 2: has a no-break space",
		"# nothing":                              "empty",
		"labels: {a: b}\n---\nlabels: {c: d}":    "second document",
		"label: {a: b}":                          "field label, line 1: is unknown",
		"labels: {a: b}\nLabels: {c: d}":         "field Labels, line 2: is given twice",
		"labels: {a: b, a: c}":                   "field labels.a, line 1: is given twice",
		"labels: [a]":                            "field labels, line 1: must be a map",
		"labels: {a: two words}":                 "field labels.a",
		"taints: [{key: a}]":                     "field taints[0].effect: must be NoSchedule",
		"resources: {memory: 80GB}":              `field resources.memory, line 1: "80GB" is not a quantity`,
		"resources: {cpu: -1}":                   "field resources.cpu",
		"resources: {cpu: 0}":                    "must be above 0",
		"resources: {cpu: 1e999999999}":          "field resources.cpu",
		"resources: {gpu: 8}":                    "field resources.gpu, line 1: is no resource of the kubelet's",
		"resources: {nvidia.com/gpu: 0.5}":       "must be a whole number",
		"hourlyPrice: $3.50":                     `field hourlyPrice, line 1: "$3.50" is not a price; write a number such as 3.5`,
		"hourlyPrice: 3,5":                       `"3,5" is not a price`,
		"{hourlyPrice: 3,5}":                     "field 5, line 1: is unknown",
		"hourlyPrice: -1":                        `"-1" is not a price`,
		"hourlyPrice: NaN":                       `"NaN" is not a price`,
		"hourlyPrice: Inf":                       `"Inf" is not a price`,
		`hourlyPrice: ""`:                        `"" is not a price`,
		"devices: [{count: 8}]":                  "field devices[0].driver: is required",
		"devices: [{driver: a.b, count: eight}]": `field devices[0].count, line 1: "eight" is not a whole number`,
		"devices: [{driver: a.b, count: 2000, partitions: [{count: 7}]}]":        "more than 2048 devices",
		`devices: [{driver: a.b, count: 1, attributes: {index: "7"}}]`:           "attributes.index, line 1: the type of 7 is ambiguous",
		"devices: [{driver: a.b, count: 1, attributes: {cuda: {version: 9.0}}}]": `"9.0" is not a version`,
		"devices: [{driver: a.b, count: 1, attributes: {product-name: x}}]":      "is not a valid name",
	} {
		if _, err := parseOverride(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestManualsOverrideExamplesParse(t *testing.T) {
	var page []byte
	for _, name := range []string{"from-zero.md", "mig.md"} {
		text, err := os.ReadFile("../../docs/recipes/" + name)
		if err != nil {
			t.Fatal(err)
		}
		page = append(page, text...)
	}
	counts := map[string]int{}
	for _, block := range regexp.MustCompile("(?s)```yaml\n(apiVersion: v1.*?)```").FindAllSubmatch(page, -1) {
		root, err := yamlfield.Parse(string(block[1]))
		if err != nil {
			t.Fatal(err)
		}
		for key, text := range root.Struct("apiVersion", "kind", "metadata", "data")["data"].Entries {
			entry, err := parseOverride(text.Text())
			if err != nil {
				t.Fatalf("%s: %v", key, err)
			}
			for _, driver := range entry.drivers {
				counts[key] = driver.Count
				counts[key+" GPUs"] = driver.Physical()
			}
		}
	}
	if diff := cmp.Diff(map[string]int{"h100": 8, "h100 GPUs": 8, "h100-mig": 40, "h100-mig GPUs": 8}, counts); diff != "" {
		t.Errorf("devices of the examples (-want +got):\n%s", diff)
	}
}
