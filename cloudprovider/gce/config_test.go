package gce

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/gce/fakegce"
)

func TestNodesTakesEachFormOfURL(t *testing.T) {
	for _, url := range []string{
		"https://content.googleapis.com/compute/v1/projects/example.com:proj/zones/us-central1-a/instanceGroups/gpu",
		"https://compute.googleapis.com/compute/beta/projects/example.com:proj/zones/us-central1-a/instanceGroupManagers/gpu/",
	} {
		run(t, func(w *world) {
			m := w.AddMIG("gpu", "n1-standard-4", 0)
			w.options.NodeGroupSpecs = []string{"1:3:" + url}
			w.start()
			want(w, "groups", w.groups(), []string{"gpu 1:3"})
			want(w, "ID", w.group("gpu").ID(), m.URL())
		})
	}
}

func TestBadSelectionsShowTheForm(t *testing.T) {
	w := newWorld(t)
	for _, spec := range []string{"0:3:gpu", "0:3:https://example.com/projects/p/regions/us-central1/instanceGroups/gpu"} {
		_, err := parseSelection([]string{spec}, nil)
		w.WantError(err, "zones/<zone>/instanceGroups/<name>; regional managed instance groups are not supported")
	}
	for spec, cause := range map[string]string{
		"asg:tag=a": "start with mig:", "mig:namePrefix=a:b,max=1": "no other colon", "mig:namePrefix=a,size=1": `no key "size"`,
		"mig:namePrefix=a=b,max=1": "not <key>=<value>", "mig:namePrefix=,max=1": "not <key>=<value>", "mig:namePrefix=(,max=1": "regexp",
		"mig:namePrefix=a": "max of at least 1", "mig:namePrefix=a,min=2,max=1": "and the min", "mig:max=1": "needs a namePrefix",
		"mig:namePrefix=a,max=x": `"x"`, "mig:namePrefix=a,min=-1,max=1": "at least 0",
	} {
		_, err := parseSelection(nil, []string{spec})
		w.WantError(err, cause)
	}
}

func TestAPrefixMustMatchTheWholeName(t *testing.T) {
	run(t, func(w *world) {
		for _, name := range []string{"prod-gpu-a", "nonprod-gpu-a", "prod-cpu", "prod-cpu-database"} {
			w.AddMIG(name, "n1-standard-4", 1)
		}
		w.options.AutoDiscoverySpecs = []string{"mig:namePrefix=prod-cpu|prod-gpu,max=2"}
		w.start()
		want(w, "groups", w.groups(), []string{"prod-cpu 0:2", "prod-gpu-a 0:2"})
	})
}

func TestCloudConfigIsReadAsTheCloudControllerWritesIt(t *testing.T) {
	const text = "; made by a tool\n[Global]\nProject-ID = \"p\"\nlocal-zone = us-central1-a # here\nmultizone\n" +
		"node-tags = a\nnode-tags = b\n" +
		"newer-key = hunter2\ntoken-url = nil\ntoken-body = \"{\\\"id\\\":1}\"\napi-endpoint = https://example.com/compute/v1/projects/\n"
	w := newWorld(t)
	for _, variant := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r")} {
		got, err := readCloudConfig(logr.Discard(), fakegce.WriteFile(t, variant))
		wanted := cloudConfig{project: "p", zone: "us-central1-a", endpoint: "https://example.com/compute/v1/", tokenBody: `{"id":1}`}
		if err != nil || got != wanted {
			t.Errorf("%q gives %+v, %v", variant, got, err)
		}
	}
	w.options.CloudConfig = fakegce.WriteFile(t, text)
	_, err := w.NewProvider(w.Ctx)
	if log := w.Logs(); err != nil || !strings.Contains(log, "newer-key") || strings.Contains(log, "hunter2") {
		t.Errorf("an unknown key gives %v and the log %s", err, log)
	}
	for text, cause := range map[string]string{
		"project-id = hunter2": "[global]", `{"private_key": "hunter2"}`: "[global]",
		"[global]\napi-endpoint = hunter2": "api-endpoint is not a URL",
	} {
		_, err := readCloudConfig(logr.Discard(), fakegce.WriteFile(t, text))
		w.WantError(err, cause)
		want(w, "the secret is quoted", strings.Contains(fmt.Sprint(err), "hunter2"), false)
	}
}

// onLoopback is for the metadata client, which has a transport of its own.
func onLoopback(t *testing.T) *world {
	w := newWorld(t)
	server := httptest.NewServer(w.server)
	t.Cleanup(server.Close)
	fakegce.Isolate(t, server.URL)
	w.options.CloudConfig = fakegce.WriteFile(t, "[global]\napi-endpoint = "+server.URL+"/compute/v1")
	return w
}

func TestMetadataServerIsAskedOnlyForWhatDiscoveryLacks(t *testing.T) {
	w := onLoopback(t)
	w.start()
	want(w, "look-ups without groups", w.Lookups, nil)
	w.add("gpu-a", 0, 3, 0)
	w.start()
	want(w, "look-ups with --nodes", w.Lookups, []string{"/token"})

	w.Lookups = nil
	w.options.NodeGroupSpecs = nil
	w.options.AutoDiscoverySpecs = []string{"mig:namePrefix=gpu,max=2"}
	w.start()
	want(w, "look-ups", w.Lookups, []string{"/computeMetadata/v1/project/project-id", "/computeMetadata/v1/instance/zone", "/token"})
	want(w, "groups", w.groups(), []string{"gpu-a 0:2"})

	silent := httptest.NewServer(http.NotFoundHandler())
	defer silent.Close()
	fakegce.Isolate(t, silent.URL)
	_, err := w.NewProvider(w.Ctx)
	w.WantError(err, "project-id and local-zone")
}

func TestEachSourceOfCredentials(t *testing.T) {
	t.Run("metadata server", func(t *testing.T) {
		w := onLoopback(t)
		t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
		t.Setenv("HOME", t.TempDir())
		w.add("gpu", 0, 3, 0)
		w.start()
		want(w, "the last look-up", w.Lookups[len(w.Lookups)-1], "/computeMetadata/v1/instance/service-accounts/default/token")
	})
	t.Run("service account key", func(t *testing.T) {
		w := newWorld(t)
		key, err := rsa.GenerateKey(rand.Reader, 1024)
		w.Must(err)
		t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", fakegce.WriteFile(t, fmt.Sprintf(
			`{"type": "service_account", "client_email": "a@example.com", "token_uri": "%s/token", "private_key": %q}`,
			memory, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))))
		w.add("gpu", 0, 3, 0)
		w.options.UserAgent = "trial"
		w.start()
		want(w, "the agent is sent", strings.HasSuffix(w.Calls[0].Request.UserAgent(), " trial"), true)
	})
	t.Run("token-url", func(t *testing.T) {
		w := onLoopback(t)
		var asked []string
		expiry := time.Now().Add(time.Hour)
		exchange := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			asked = append(asked, r.Header.Get("Authorization")+" "+string(body))
			_, _ = fmt.Fprintf(reply, `{"accessToken": "dummy-token", "expireTime": %q}`, expiry.Format(time.RFC3339))
		}))
		defer exchange.Close()
		file := cloudConfig{tokenURL: exchange.URL, tokenBody: "{}"}
		for _, test := range []struct {
			lifetime time.Duration
			requests int
		}{{time.Hour, 1}, {-time.Hour, 3}} {
			asked = nil
			expiry = time.Now().Add(test.lifetime)
			tokens, err := findTokens(w.Ctx, file, &http.Client{})
			w.Must(err)
			for range 5 {
				_, err = tokens.Token()
			}
			want(w, "the last try fails", err != nil, test.lifetime < 0)
			want(w, "requests", len(asked), test.requests)
			want(w, "request", asked[0], "Bearer dummy-token {}")
		}
	})
}

func TestAnErrorOfTokenURLIsNotTakenForTheAPIs(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusNotFound, http.StatusServiceUnavailable} {
		w := onLoopback(t)
		exchange := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) { reply.WriteHeader(status) }))
		t.Cleanup(exchange.Close)
		network, err := authorize(w.Ctx, cloudConfig{tokenURL: exchange.URL}, nil, http.DefaultTransport)
		w.Must(err)
		c, err := newClient(w.Ctx, memory+"/compute/v1/", "", network)
		w.Must(err)
		_, err = c.InstanceGroupManagers.Get("p", "z", "gpu").Context(w.Ctx).Do()
		w.WantError(err, fmt.Sprint("response code ", status))
		want(w, "the group is missing or forbidden", isDenied(err), false)
		want(w, "nothing was changed", isRefusal(err), true)
	}
}

func TestNothingIsSentPastTheFence(t *testing.T) {
	run(t, func(w *world) {
		m := w.add("gpu", 0, 3, 0)
		var lost error
		w.options.Fence = func() error { return lost }
		w.start()
		// The lease is lost while the first try is throttled.
		w.Intercept = func(call fakegce.Call) fakegce.Fault {
			if !call.IsWrite() {
				return fakegce.Fault{}
			}
			lost = errors.New("the lease is lost")
			return fakegce.Fault{Status: http.StatusTooManyRequests}
		}
		err := w.group("gpu").IncreaseSize(w.Ctx, 1)
		w.WantError(err, "the lease is lost")
		want(w, "the outcome is unknown", errors.Is(err, cloudprovider.ErrUnknownOutcome), false)
		want(w, "tries", len(w.calls(createInstances)), 1)
		want(w, "sizes", m.History, []int{0})
	})
}
