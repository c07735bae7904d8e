package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// The commands run in a folder that has only the examples, as an unpacked release archive does.
func TestManualShowsWhatPlanPrints(t *testing.T) {
	session := regexp.MustCompile("(?s)```console\n\\$ \\./cluster-autoscaler (plan .*?)\n(.*?)```")
	archive := t.TempDir()
	if err := os.CopyFS(filepath.Join(archive, "examples"), os.DirFS("../examples")); err != nil {
		t.Fatal(err)
	}
	for _, page := range []string{"README.md", "docs/plan.md"} {
		t.Run(page, func(t *testing.T) {
			examples := session.FindAllStringSubmatch(readFile(t, "../"+page), -1)
			if len(examples) == 0 {
				t.Fatal("the page has no example of plan")
			}
			t.Chdir(archive)
			for _, example := range examples {
				code, output := runCommand(example[1], "")
				if diff := cmp.Diff(example[2], output); code != 0 || diff != "" {
					t.Errorf("%s: exit code %d (-shown +printed):\n%s", example[1], code, diff)
				}
			}
		})
	}
}
