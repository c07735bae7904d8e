package monitoring

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

const chartFiles = "../../charts/cluster-autoscaler/files/"

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestAlerts(t *testing.T) {
	// Reading both files also tells go test's cache that the result depends on them.
	rules, cases := read(t, chartFiles+"alerts.yaml"), read(t, "alerts_test.yaml")
	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		if !strings.Contains(cases, `alertname="`+alert[1]+`"`) {
			t.Errorf("%s fires in no case of alerts_test.yaml", alert[1])
		}
	}
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("the cases need promtool, which comes with Prometheus: apt-get install prometheus, or brew install prometheus")
	}
	if output, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", "alerts_test.yaml").CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, output)
	}
}
