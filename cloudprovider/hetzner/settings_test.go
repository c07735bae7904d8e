package hetzner

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const cleanConfig = `{
  "imagesForArch": {"amd64": "ubuntu-24.04"},
  "defaultSubnetIPRange": "10.0.1.0/24",
  "nodeConfigs": {
    "Pool": {
      "cloudInit": "#cloud-config\n# größe\n",
      "serverLabels": {"team": "ml"},
      "taints": [{"key": "work", "effect": "NoSchedule"}]
    }
  }
}`

func (w *world) settings() *settings {
	w.Helper()
	s, err := loadSettings(w.options.NodeGroupSpecs, func(name string) string { return w.env[name] })
	w.Must(err)
	return s
}

func (w *world) useFile(text string) {
	w.env["HCLOUD_CLUSTER_CONFIG_FILE"] = filepath.Join(w.TempDir(), "config.json")
	w.Must(os.WriteFile(w.env["HCLOUD_CLUSTER_CONFIG_FILE"], []byte(text), 0o600))
}

func TestBadConfigurationStopsTheStart(t *testing.T) {
	env := func(name, value string) func(*world) { return func(w *world) { w.env[name] = value } }
	nodes := func(specs ...string) func(*world) { return func(w *world) { w.options.NodeGroupSpecs = specs } }
	file := func(text string) func(*world) { return func(w *world) { w.useFile(text) } }
	keys := func(text string) func(*world) {
		return func(w *world) {
			w.env["HCLOUD_NETWORK"] = "cluster"
			w.configure(text)
		}
	}
	for message, spoil := range map[string]func(*world){
		"HCLOUD_TOKEN is not set":                   env("HCLOUD_TOKEN", " "),
		"HCLOUD_TOKEN: unable to authenticate":      env("HCLOUD_TOKEN", joinToken),
		"none of HCLOUD_CLUSTER_CONFIG":             env("HCLOUD_CLOUD_INIT", ""),
		"HCLOUD_CLOUD_INIT: illegal base64":         env("HCLOUD_CLOUD_INIT", userData),
		"Hetzner takes 32768":                       env("HCLOUD_CLOUD_INIT", encode(strings.Repeat("a", 32769))),
		"HCLOUD_CLUSTER_CONFIG_FILE: no such file":  env("HCLOUD_CLUSTER_CONFIG_FILE", `{"cloudInit": "`+joinToken+`"}`),
		"HCLOUD_PUBLIC_IPV4 must be true or false":  env("HCLOUD_PUBLIC_IPV4", "yes"),
		"HCLOUD_PUBLIC_IPV6 must be true or false":  env("HCLOUD_PUBLIC_IPV6", "no"),
		`no network "clustre"`:                      env("HCLOUD_NETWORK", "clustre"),
		`no firewall "99"`:                          env("HCLOUD_FIREWALL", "99"),
		`no SSH key "admni"`:                        env("HCLOUD_SSH_KEY", "admni"),
		"0 <= min <= max":                           nodes("3:2:cpx31:fsn1:a"),
		"want <min>:<max>:<server type>:<location>": nodes("0:2:cpx31:a"),
		"a_b: the name must be a host name":         nodes("0:2:cpx31:fsn1:a_b"),
		"at most 46":                                nodes("0:2:cpx31:fsn1:" + strings.Repeat("a", 47)),
		"another group has this name":               nodes("0:2:cpx31:fsn1:a", "0:2:cpx51:sin:a"),
		`no entry for the group "Pool"`:             file(`{"nodeConfigs": {"pool": {}}}`),
		"line 2 is not valid JSON":                  file("{\n// a comment\n}"),
		"line 1 is not valid JSON":                  file(""),
		"larger than 8 MiB":                         file(strings.Repeat(" ", maxConfigBytes+1)),
		"is not text in UTF-8":                      file(`{"nodeConfigs": {"Pool": {"cloudInit": "` + "\xf6" + `"}}}`),
		"firewalls cannot be a JSON number":         keys(`"firewalls": [14]`),
		`no firewall "web"`:                         keys(`"firewalls": ["nodes", "web"]`),
		`no placement group "packed"`:               keys(`"placementGroup": "packed"`),
		"has no subnet 10.0.1.0/25":                 keys(`"subnetIPRange": "10.0.1.0/25"`),
		"not in CIDR notation":                      keys(`"subnetIPRange": "10.0.1.0"`),
		`taints[0] is "a:noschedule"`:               keys(`"taints": [{"key": "a", "effect": "noschedule"}]`),
		`no Node can have "work=batch "`:            keys(`"labels": {"work": "batch "}`),
		"serverLabels: label value 'a b'":           keys(`"serverLabels": {"team": "a b"}`),
		`"spread" holds 10 servers`: func(w *world) {
			w.options.NodeGroupSpecs = []string{"0:5:cpx31:fsn1:a", "0:6:cpx31:fsn1:b"}
			w.useFile(`{"nodeConfigs": {"a": {"placementGroup": "spread"}, "b": {"placementGroup": "13"}}}`)
		},
	} {
		inWorld(t, func(w *world) {
			spoil(w)
			_, err := w.newProvider()
			w.wantText(err, message)
			want(w, "a secret is quoted", strings.Contains(fmt.Sprint(err), joinToken), false)
		})
	}
}

func TestUnreachableCloudDoesNotStopTheStart(t *testing.T) {
	inWorld(t, func(w *world) {
		w.useSubnet()
		w.intercept(3, anyCall, loseRequest)
		p, err := w.newProvider()
		w.Must(err)
		w.wantText(p.Refresh(w.Ctx), `looking up the network "cluster"`)
		w.Must(p.Refresh(w.Ctx))
		want(w, "the groups", len(p.NodeGroups()), 1)
	})
}

func TestConfigurationAsPeopleSaveIt(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(cleanConfig)
	eachWorld(t, map[string]func(*world){
		"a file":            func(w *world) { w.useFile(cleanConfig) },
		"a byte order mark": func(w *world) { w.useFile("\ufeff" + strings.ReplaceAll(cleanConfig, "\n", "\r\n")) },
		"UTF-16":            func(w *world) { w.useFile(utf16) },
		"other letter case": func(w *world) {
			w.useFile(strings.NewReplacer("nodeC", "NODEC", "cloudI", "cloudi").Replace(cleanConfig))
		},
		"wrapped base64, which wins over a file": func(w *world) {
			w.useFile("{}")
			w.env["HCLOUD_CLUSTER_CONFIG"] = encode(cleanConfig)[:76] + " \n" + encode(cleanConfig)[76:] + "\n"
		},
		"a token with a line end": func(w *world) {
			w.useFile(cleanConfig)
			w.env["HCLOUD_TOKEN"] += "\n"
		},
	}, func(w *world, save func(*world)) {
		w.env["HCLOUD_NETWORK"] = "cluster"
		w.env["HCLOUD_CLUSTER_CONFIG"] = encode(cleanConfig)
		clean := w.settings()
		delete(w.env, "HCLOUD_CLUSTER_CONFIG")
		save(w)
		if got := w.settings(); !reflect.DeepEqual(got, clean) {
			w.Errorf("got %+v, want %+v", got, clean)
		}
		want(w, "the user data", clean.groups[0].CloudInit, "#cloud-config\n# größe\n")
		want(w, "the subnet", clean.groups[0].SubnetIPRange, "10.0.1.0/24")
	})
}

func TestOlderFormGivesEveryGroupTheUserData(t *testing.T) {
	inWorld(t, func(w *world) {
		w.options.NodeGroupSpecs = []string{"0:1:cpx31:fsn1:a", "0:1:cpx31:fsn1:b"}
		delete(w.env, "HCLOUD_IMAGE")
		s := w.settings()
		want(w, "the image", s.image, "ubuntu-20.04")
		want(w, "the user data", []string{s.groups[0].CloudInit, s.groups[1].CloudInit}, []string{userData, userData})
	})
}

func TestIgnoredSettingsAreLogged(t *testing.T) {
	for _, timeout := range []string{"10m", "-1"} {
		inWorld(t, func(w *world) {
			w.env[timeoutVariable] = timeout
			w.configure(`"firewall": "nodes"`)
			w.start()
			want(w, "the time-out", w.settings().creationTimeout, 5*time.Minute)
			w.wantText(w.Logs(), timeoutVariable+" is not a whole number")
			w.wantText(w.Logs(), `unknown field \"firewall\"`)
		})
	}
}
