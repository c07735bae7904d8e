package templates

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"k8s.io/autoscaler/cluster-autoscaler/internal/configmap"
)

// Stored data is refused and left as it is, or gives a template and is stored in a form that opens again.
func FuzzStoredTemplates(f *testing.F) {
	golden, err := os.ReadFile("testdata/templates.v1.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(golden)
	f.Add([]byte(`{"version":1,"groups":{"gpu":{}}}`))
	f.Add(configmap.Pack([]byte(`{"version":2}`)))
	f.Fuzz(func(t *testing.T, text []byte) {
		data := text
		if !bytes.HasPrefix(text, []byte{0x1f}) { // the checksum of gzip would stop nearly every mutation
			data = configmap.Pack(text)
		}
		if _, err := decode(data); err != nil {
			if !strings.HasPrefix(err.Error(), "the data ") {
				t.Errorf("the message is %q", err)
			}
			return
		}
		template, saved := learnOnce(t, data, declared)
		if _, err := decode(saved); err != nil || template == nil {
			t.Errorf("the template is %v, and what was stored gives %v", template, err)
		}
	})
}

// An entry that is accepted keeps within the limits, and means the same when saved on Windows.
func FuzzOverride(f *testing.F) {
	f.Add(cleanEntry)
	f.Add(`{group: a, labels: {b: null}, devices: [{driver: gpu.example.com, count: 0}]}`)
	f.Add("devices:\n- &a {driver: a.b, count: 2, attributes: {v: {version: 1.2.3}, b: {bool: true}}}\n- *a\n")
	f.Fuzz(func(t *testing.T, text string) {
		entry, err := parseOverride(text)
		if err != nil {
			return
		}
		for _, driver := range entry.drivers {
			if driver.Count > maxOverrideDevices {
				t.Errorf("%s has %d devices", driver.Name, driver.Count)
			}
		}
		for name, amount := range entry.resources {
			if amount.Sign() < 0 {
				t.Errorf("%s is %s", name, &amount)
			}
		}
		if utf8.ValidString(text) && !strings.ContainsAny(text, "\r\ufeff") {
			if diff := cmp.Diff(meaning(t, text), meaning(t, strings.ReplaceAll(text, "\n", "\r\n"))); diff != "" {
				t.Error(diff)
			}
		}
	})
}
