package azure

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"golang.org/x/text/encoding/unicode"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/azure/fakeazure"
)

const azureJSON = `{
	"cloud": "AzurePublicCloud",
	"TenantID": "from-file",
	"resourceGroup": " nodes ",
	"vmType": "VMSS",
	"aadClientSecret": "hunter2",
	"vmssCacheTTLInSeconds": 5, "vmssCacheTTL": 30,
	"vmssVirtualMachinesCacheTTLInSeconds": 0,
	"enableForceDelete": true,
	"nodeTags": {"a": ["b"]},
	"userAssignedIdentityID": null
}
`

func TestTheFileAndTheEnvironment(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(azureJSON)
	if err != nil {
		t.Fatal(err)
	}
	for _, content := range []string{azureJSON, "\ufeff" + strings.ReplaceAll(azureJSON, "\n", "\r\n"), utf16} {
		w := newWorld(t)
		t.Setenv("ARM_RESOURCE_GROUP", " ")
		t.Setenv("ARM_TENANT_ID", "")
		t.Setenv("AZURE_CLIENT_ID", "later\n")
		s, err := readSettings(writeFile(t, content))
		w.Must(err)
		want(w, "the texts", []string{s.resourceGroup, s.identity.tenant, s.identity.client, s.identity.secret, s.identity.userAssignedID},
			[]string{"nodes", "from-file", "later", fakeazure.Secret, ""})
		want(w, "the lifetimes", []time.Duration{s.setsLifetime, s.machinesLifetime}, []time.Duration{30 * time.Second, 5 * time.Minute})
		want(w, "the switches", []bool{s.forceDelete, s.predictLabels, s.extensionFailures}, []bool{true, true, false})
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for _, test := range []struct{ file, variable, want string }{
		{"{\n\"aadClientSecret\": hunter2}", "", "line 2 is not JSON"},
		{"\n", "", "the file is empty"},
		{`["hunter2"]`, "", "one JSON object"},
		{`{"a": "` + strings.Repeat("x", maxFileSize) + `"}`, "", "larger than 1 MiB"},
		{`{"aadClientSecret": "hunter2", "AADClientSecret": "x"}`, "", "aadclientsecret is given twice"},
		{`{"cloud": ["x"]}`, "", "cloud must be a single value"},
		{`{"vmssCacheTTL": "1m"}`, "", `vmssCacheTTL is "1m"`},
		{`{"vmType": "standard"}`, "", "only vmss"},
		{`{"hostedResourceGroup": "x"}`, "", "hostedResourceGroup is not supported"},
		{`{"resourceManagerEndpoint": "http://127.0.0.1:1"}`, "", "https URL"},
		{`{"useManagedIdentityExtension": true}`, "ARM_USE_WORKLOAD_IDENTITY_EXTENSION=true", "choose one"},
		{`{"authMethod": "cli"}`, "ARM_CLIENT_SECRET=", "no credentials"},
		{`{"aadClientCertPath": "/no/such/file"}`, "ARM_CLIENT_SECRET=", "the client certificate"},
		{"{}", "ARM_RESOURCE_GROUP=", "ARM_RESOURCE_GROUP"},
		{"{}", "AZURE_ENABLE_FORCE_DELETE=yes", `AZURE_ENABLE_FORCE_DELETE is "yes"`},
		{"{}", "AZURE_VMSS_VMS_CACHE_JITTER=-1", "AZURE_VMSS_VMS_CACHE_JITTER"},
		{"{}", "AZURE_ENABLE_VMS_AGENT_POOLS=true", "AZURE_ENABLE_VMS_AGENT_POOLS"},
		{"{}", "ARM_CLOUD=AzureGermanCloud", "AzureGermanCloud"},
		{"{}", "ARM_CLOUD=AzureStackCloud", "AZURE_ENVIRONMENT_FILEPATH"},
	} {
		runNamed(t, test.want, func(w *world) {
			w.options.CloudConfig = writeFile(w.TB, test.file)
			if name, value, set := strings.Cut(test.variable, "="); set {
				w.Setenv(name, value)
			}
			_, err := w.build()
			w.WantError(err, test.want)
			if err != nil && strings.Contains(err.Error(), "hunter2") {
				w.Errorf("the error has the secret: %v", err)
			}
		})
	}
}

func TestEndpoints(t *testing.T) {
	w := newWorld(t)
	t.Setenv("AZURE_AUTHORITY_HOST", "")
	t.Setenv("AZURE_ENVIRONMENT_FILEPATH", writeFile(t, `{"name": "AzureStackCloud", "tokenAudience": "https://audience.example",
		"resourceManagerEndpoint": "https://arm.example/", "activeDirectoryEndpoint": "https://login.example/"}`))
	for name, wanted := range map[string]string{
		"":                       "https://login.microsoftonline.com/ https://management.azure.com",
		"AZURECHINACLOUD":        "https://login.chinacloudapi.cn/ https://management.chinacloudapi.cn",
		"AzureUSGovernmentCloud": "https://login.microsoftonline.us/ https://management.usgovcloudapi.net",
		"AzureStackCloud":        "https://login.example/ https://arm.example/",
	} {
		got, err := settings{cloud: name}.endpoints()
		w.Must(err)
		want(w, name, got.ActiveDirectoryAuthorityHost+" "+got.Services[cloud.ResourceManager].Endpoint, wanted)
	}
}

func certificateFile(w *world) string {
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	w.Must(err)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	w.Must(err)
	return writeFile(w.TB, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
}

func TestCredentials(t *testing.T) {
	// These variables lead the SDK to the fake rather than to instance metadata.
	// It keeps the token for the life of the process, so each identity is a new one.
	managed := func(w *world, id string) {
		w.Setenv("IDENTITY_ENDPOINT", address+"/identity")
		w.Setenv("IDENTITY_HEADER", "dummy")
		w.configure(`"useManagedIdentityExtension": true, "userAssignedIdentityID": "` + id + rand.Text() + `",`)
	}
	for sent, prepare := range map[string]func(*world){
		"client_secret=" + fakeazure.Secret: func(*world) {},
		"client_assertion=projected": func(w *world) {
			managed(w, "")
			w.Setenv("AZURE_FEDERATED_TOKEN_FILE", writeFile(w.TB, "projected"))
		},
		"client_assertion=switched": func(w *world) {
			w.configure(`"useWorkloadIdentityExtension": true, "aadFederatedTokenFile": "` + writeFile(w.TB, "switched") + `",`)
		},
		"client_assertion=eyJ": func(w *world) {
			w.Setenv("ARM_CLIENT_SECRET", "")
			w.Setenv("ARM_CLIENT_CERT_PATH", certificateFile(w))
		},
		"client_id=assigned":         func(w *world) { managed(w, "assigned") },
		"res_id=/Subscriptions/mine": func(w *world) { managed(w, "/Subscriptions/mine") },
	} {
		runNamed(t, sent, func(w *world) {
			prepare(w)
			w.start()
			for _, call := range w.calls(fakeazure.Token) {
				if request, _ := url.QueryUnescape(call.URL.RawQuery + call.Body); !strings.Contains(request, sent) {
					w.Errorf("the request for a token is %s", request)
				}
			}
			w.wantCalls(fakeazure.Token, 1)
		})
	}
}

func TestTheSubscriptionComesFromInstanceMetadata(t *testing.T) {
	run(t, func(w *world) {
		w.Setenv("ARM_SUBSCRIPTION_ID", "")
		w.add("a", 1)
		w.start()
		w.wantTarget(1)
		w.fail(fakeazure.Metadata, -1, fakeazure.Fault{Hang: true})
		_, err := w.build()
		w.WantError(err, "ARM_SUBSCRIPTION_ID")
	})
}

func TestTheRateLimitAndTheUserAgent(t *testing.T) {
	run(t, func(w *world) {
		w.configure(`"cloudProviderRateLimit": true, "cloudProviderRateLimitQPS": 0.5, "cloudProviderRateLimitBucket": 1,`)
		w.Setenv("AZURE_CLUSTER_AUTOSCALER_USER_AGENT_SUFFIX", "-mine")
		w.add("a", 1)
		began := time.Now()
		w.start()
		want(w, "the time for three reads", time.Since(began), 4*time.Second)
		if agent := w.calls(fakeazure.ListSets)[0].Header.Get("User-Agent"); !strings.HasPrefix(agent, "cluster-autoscaler-mine/v") {
			w.Errorf("the user agent is %q", agent)
		}
	})
}
