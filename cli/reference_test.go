package cli

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"

	"k8s.io/autoscaler/cluster-autoscaler/core/metrics"
)

var update = flag.Bool("update", false, "rewrite the generated pages of the manual")

const generated = "<!-- Generated from the code by `go test ./cli -update`. -->\n\n"

func cell(text string) string {
	return strings.NewReplacer("|", `\|`, "\n", " ", "<", "&lt;").Replace(text)
}

func flagsPage() string {
	_, flags := newFlags()
	var working, others strings.Builder
	flags.VisitAll(func(f *pflag.Flag) {
		table, value := &working, strings.TrimPrefix(f.DefValue, "[]")
		if len(f.Annotations) > 0 {
			table = &others
		}
		if value != "" {
			value = "`" + value + "`"
		}
		fmt.Fprintf(table, "| `--%s` | %s | %s | %s |\n", f.Name, cell(f.Value.Type()), value, cell(f.Usage))
	})
	const header = "| Flag | Type | Default | Meaning |\n|---|---|---|---|\n"
	return generated + "# Flags\n\n" +
		"A boolean takes a value only as `--name=false`. `_` and `-` are the same in names. " +
		"A `stringArray` is repeated; a `stringSlice`\n" +
		"may also be joined by commas.\n\n" + header + working.String() +
		"\n## Accepted for compatibility\n\nA flag without effect is named in one log line.\n\n" + header + others.String()
}

func metricsPage() string {
	var page strings.Builder
	page.WriteString(generated + "# Metrics\n\nThe leader serves these at `/metrics`, beside Go's and the process's. " +
		"Each name starts with `cluster_autoscaler_`.\n" +
		"See also [why a node stays](scale-down.md#why-a-node-stays) and the [causes of idle GPUs](scale-down.md#causes-of-idle-gpus).\n\n")
	page.WriteString("| Name | Type | Labels | Meaning |\n|---|---|---|---|\n")
	for _, m := range metrics.Describe() {
		fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", strings.TrimPrefix(m.Name, "cluster_autoscaler_"), m.Type,
			cmp.Or(strings.Join(m.Labels, ", "), "none"), cell(m.Help))
	}
	return page.String()
}

func alertsSection(t *testing.T) string {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert               string
				Labels, Annotations map[string]string
			}
		}
	}
	const path = "../charts/cluster-autoscaler/files/alerts.yaml"
	text, err := os.ReadFile(path)
	if err == nil {
		err = yaml.Unmarshal(text, &file)
	}
	if err != nil {
		t.Fatal(err)
	}
	variable := regexp.MustCompile(`\{\{ \$(?:labels\.)?(\w+).*?\}\}`)
	var section strings.Builder
	section.WriteString("\n## Alerts\n\nThe chart [installs](../install.md#monitoring) these [rules](../" + path + "). They need no flag.\n" +
		"`explain` is [the autoscaler's command](../explain.md).\n")
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			fmt.Fprintf(&section, "\n**%s** (%s). %s\n%s\n", rule.Alert, rule.Labels["severity"], rule.Annotations["summary"],
				variable.ReplaceAllString(rule.Annotations["description"], "`<$1>`"))
		}
	}
	return section.String()
}

func TestReferencePagesAreCurrent(t *testing.T) {
	for name, want := range map[string]string{"flags.md": flagsPage(), "metrics.md": metricsPage() + alertsSection(t)} {
		path := "../docs/reference/" + name
		if *update {
			if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("%s is out of date; run go test ./cli -update", path)
		}
	}
}
