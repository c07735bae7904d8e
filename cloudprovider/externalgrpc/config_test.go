package externalgrpc

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/klog/v2"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func TestConfigurationAsPeopleSaveIt(t *testing.T) {
	want := settings{target: "passthrough:///provider:8086", host: "provider", timeout: 10 * time.Second, concurrency: 1}
	for name, text := range map[string]string{
		"clean":          "address: provider:8086\ngrpc_timeout: 10s\n",
		"Windows":        "\ufeffaddress: provider:8086\r\ngrpc_timeout: 10s\r\n",
		"letter case":    "Address: provider:8086\nGRPC_TIMEOUT: 10S",
		"quotes, blanks": "address:\t' provider:8086 '\ngrpc_timeout: \"10s\"  \ncert: ''\nkey:\n",
		"JSON with tabs": "{\n\t\"address\": \"provider:8086\",\n\t\"grpc_timeout\": \"10s\"\n}",
		"unknown key":    "address: provider:8086\ngrpc_timeout: 10s\nextra: {a: 1}",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			got, err := readSettings(klog.FromContext(w.Ctx), w.writeFile("cloud.yaml", text))
			w.Must(err)
			if diff := cmp.Diff(want, got, cmp.AllowUnexported(settings{})); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAddresses(t *testing.T) {
	w := newWorld(t)
	for address, want := range map[string][2]string{
		"[::1]:8086":          {"passthrough:///%5B::1%5D:8086", "::1"},
		"[fe80::1%eth0]:8086": {"passthrough:///%5Bfe80::1%25eth0%5D:8086", "fe80::1"},
		"unix:///run/x.sock":  {"unix:///run/x.sock", "unix"},
		"unix:/run/x.sock":    {"unix:/run/x.sock", "unix"},
	} {
		got, err := readSettings(klog.FromContext(w.Ctx), w.writeFile("cloud.yaml", "address: '"+address+"'"))
		w.Must(err)
		w.Equal(address, [2]string{got.target, got.host}, want)
		w.Equal("default time-out", got.timeout, 5*time.Second)
	}
}

func TestBadConfigurationNamesFileFieldAndCause(t *testing.T) {
	w := newWorld(t)
	const address = "address: 127.0.0.1:1\n"
	notPEM := w.writeFile("text", "text")
	files := newIdentity(w).files
	for text, want := range map[string]string{
		"":                                      "field address: is required",
		"- address":                             "line 1: must be a map",
		"address: [":                            "yaml: line 1",
		"```yaml\n" + address:                   "yaml: found character that cannot start any token; look for",
		address + "// note":                     "yaml: line 2",
		address + "cert:\u00a0c":                "yaml: line 2",
		"address: provider":                     `field address, line 1: "provider" is not host:port`,
		"address: 'provider:'":                  `field address, line 1: "provider:" is not host:port`,
		"address: http://provider":              `field address, line 1: "http://provider" is not host:port`,
		"address: dns:///provider:1":            `field address, line 1: "dns:///provider:1" is not host:port`,
		address + "ADDRESS: b:1":                "field ADDRESS, line 2: is given twice",
		address + "grpc_timeout: 5":             `field grpc_timeout, line 2: "5" is not a positive duration with a unit`,
		address + "max_concurrent_calls: 0":     `field max_concurrent_calls, line 2: "0" is not a whole number from 1`,
		address + "cert: c":                     "field key: is required",
		address + "cert: c\nkey: k":             "field cacert: is required",
		address + "cert: c\nkey: k\ncacert: a":  "fields cert (c) and key (k): open c: no such file",
		address + "key: -----BEGIN PRIVATE KEY": "field key, line 2: must be the path of a PEM file",
		address + "cert: " + files.cert + "\nkey: " + files.key + "\ncacert: " + notPEM: "field cacert: error creating pool from " + notPEM,
	} {
		_, err := w.build(text)
		w.WantError(err, "cloud.yaml: "+want)
	}
	_, err := New(w.Ctx, cloudprovider.Options{})
	w.WantError(err, "--cloud-config is required")
	_, err = New(w.Ctx, cloudprovider.Options{CloudConfig: "missing.yaml"})
	w.WantError(err, "missing.yaml: no such file")
}

func TestPartOfTheTLSFilesIsRefused(t *testing.T) {
	w := newWorld(t)
	for _, lines := range []string{"cacert: ca.pem", "key: key.pem", "cacert: ca.pem\nkey: key.pem\ncert: ''"} {
		_, err := w.build("address: 127.0.0.1:1\n" + lines)
		w.WantError(err, "field cert")
		w.WantError(err, "is required, since TLS needs")
	}
}

func TestTimeoutMustBePositive(t *testing.T) {
	w := newWorld(t)
	for _, timeout := range []string{"0", "0s", "-1s"} {
		_, err := w.build("address: 127.0.0.1:1\ngrpc_timeout: " + timeout)
		w.WantError(err, "is not a positive duration")
	}
}
