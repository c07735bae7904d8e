package oci

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/oci/fakeoci"
)

const (
	someNodePool     = "ocid1.nodepool.oc1.phx.a"
	someInstancePool = "ocid1.instancepool.oc1.sa-saopaulo-1.a"
	cloudConfig      = "[Global]\nrefresh-interval = 2m\ncompartment-id = file\nregion = uk-london-1\nuse-instance-principals = true\n"
)

func writeConfig(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "cloud.ini")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestConfigLaysVariablesOverTheFile(t *testing.T) {
	fromFile := config{interval: 2 * time.Minute, compartment: "file", region: "uk-london-1", instancePrincipal: true}
	for name, test := range map[string]struct {
		file, variables string
		want            config
	}{
		"defaults": {"", "", config{interval: 5 * time.Minute}},
		"file":     {cloudConfig, "", fromFile},
		"Windows":  {"\ufeff" + strings.ReplaceAll(cloudConfig, "\n", "\r\n"), "", fromFile},
		"gcfg's syntax": {
			"[global]\n; a\nRegion = \"a\" # b\nuse-instance-principals\nuse-non-member-annotation = yes\nrefresh-interval = 9", "",
			config{interval: 9, region: "a", instancePrincipal: true},
		},
		"variables": {"", "OCI_REFRESH_INTERVAL=30s OKE_USE_INSTANCE_PRINCIPAL=true OCI_USE_WORKLOAD_IDENTITY=true OCI_REGION=b",
			config{interval: 30 * time.Second, instancePrincipal: true, workloadIdentity: true}},
		"both": {cloudConfig, "OCI_REFRESH_INTERVAL=30s OCI_COMPARTMENT_ID=a OCI_REGION=b OCI_USE_INSTANCE_PRINCIPAL=false",
			config{interval: 2 * time.Minute, compartment: "a", region: "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			fakeoci.Isolate(t, "http://127.0.0.1:1")
			for variable := range strings.FieldsSeq(test.variables) {
				key, value, _ := strings.Cut(variable, "=")
				t.Setenv(key, value)
			}
			if got, err := readConfig(writeConfig(t, test.file), instancePoolKind); err != nil || got != test.want {
				t.Errorf("got %+v, %v; want %+v", got, err, test.want)
			}
		})
	}
}

func TestBadCloudConfigNamesItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"[Global]\nrefresh-interval = soon":         `"refresh-interval": "soon" is no duration`,
		"[Global]\nuse-instance-principals = maybe": "use-instance-principals",
		"[Global]\ncompartment_id = a":              `"compartment_id": want`,
		"[Global]\nregion = “a”":                    `\u201ca`,
		"[DEFAULT]\npass_phrase = hunter2":          `"pass_phrase" is outside the section [Global]`,
		strings.Repeat("\n", 1<<20+1):               "at most",
	} {
		_, err := readConfig(writeConfig(t, text), nodePoolKind)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.50q gave %v, want %q", text, err, want)
		}
	}
}

func TestFlagsChooseTheKindOfPool(t *testing.T) {
	const instancePools, nodePools = "max:2,instancepoolTags:a=b,min:0,compartmentId:c", "nodepoolTags:a=b,min:0,max:2,compartmentId:c"
	for _, test := range []struct{ nodes, discovery, want string }{
		{"0:1:" + someNodePool + " 0:1:ocid1.nodepoolinteg.oc1.phx.a", "", "nodepool"},
		{"0:1:" + someInstancePool, "", "instancepool"},
		{"", nodePools + ",clusterId:d,", "nodepool"},
		{"", instancePools, "instancepool"},
		{"", "", "either --nodes or"},
		{"0:1:" + someInstancePool, instancePools, "not both"},
		{"0:1:" + someNodePool + " 0:1:" + someInstancePool, "", "name both"},
		{"", instancePools + " " + nodePools + ",clusterId:d", "name both"},
		{"0:1:ocid1.virtualnodepool.oc1.phx.a", "", "want the OCID"},
		{"", nodePools, "clusterId is missing"},
		{"", "instancepoolTags:a=b,min:0,max:1", "compartmentId is missing"},
		{"", "compartmentId:c,min:0,max:1", "either nodepoolTags or"},
		{"", instancePools + ",min:3", "min <= max"},
		{"", instancePools + ",e=f", "joined by &"},
		{"", instancePools + ",instancepoolTags:a", "no <key>=<value>"},
	} {
		s, err := parseSelection(strings.Fields(test.nodes), strings.Fields(test.discovery))
		wantsError := strings.Contains(test.want, " ")
		if wantsError != (err != nil) || !strings.Contains(fmt.Sprint(s.kind, err), test.want) {
			t.Errorf("%+v gave %q, %v", test, s.kind, err)
		}
	}
}

func TestAPIKeyWorksOverHTTP(t *testing.T) {
	for _, kind := range kinds {
		w := newWorld(t, kind)
		pool := w.add("a", 1)
		server := httptest.NewServer(w.server)
		t.Cleanup(server.Close)
		fakeoci.Isolate(t, server.URL)
		t.Setenv("OCI_SDK_APPEND_USER_AGENT", "ours")
		var err error
		w.provider, err = New(w.Ctx, w.options)
		w.Must(err)
		w.Must(w.provider.Refresh(w.Ctx))
		w.Must(w.group(pool).IncreaseSize(w.Ctx, 2))
		w.Must(w.group(pool).DeleteNodes(w.Ctx, []*corev1.Node{w.Store.List()[0].(*corev1.Node)}))
		server.Close()
		w.wantHistory(pool, 1, 3, 2)
		if agent := w.Calls[0].Header.Get("User-Agent"); !strings.HasSuffix(agent, " ours") {
			t.Errorf("the user agent is %q", agent)
		}
	}
}

func TestCloudConfigMovesAnAPIKeyToItsRegion(t *testing.T) {
	fakeoci.Isolate(t, "http://127.0.0.1:1")
	t.Setenv(okeHostVariable, "")
	for region, want := range map[string]string{"": "us-phoenix-1", "uk-london-1": "uk-london-1"} {
		c, err := connect(config{region: region}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if c.oke.Host != "https://containerengine."+want+".oci.oraclecloud.com" {
			t.Errorf("with the region %q the host is %s", region, c.oke.Host)
		}
	}
}

func TestCommentInAnAPIKeysProfileIsNamed(t *testing.T) {
	fakeoci.Isolate(t, "http://127.0.0.1:1")
	profile, err := os.ReadFile(os.Getenv("OCI_CONFIG_FILE"))
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("OCI_CONFIG_FILE", writeConfig(t, strings.Replace(string(profile), "00:00", "00:00 # the new key", 1)))
	if _, err := connect(config{}, nil); err == nil || !strings.Contains(err.Error(), "has a comment") {
		t.Errorf("got %v", err)
	}
}
