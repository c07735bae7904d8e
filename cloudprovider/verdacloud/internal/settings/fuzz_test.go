package settings

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

func FuzzSettings(f *testing.F) {
	f.Add(clean, "0:4:1H100.80S.30V:train:Prod_train")
	f.Fuzz(func(t *testing.T, file, nodes string) {
		const secret = "hunter2hunter2"
		s, err := input{cloudprovider.Options{NodeGroupSpecs: []string{nodes}}, map[string]string{
			"VERDA_CLIENT_ID": "id", "VERDA_CLIENT_SECRET": secret, "JOIN_TOKEN": secret, "MASTER_IP": "192.0.2.10",
			"VERDA_CLUSTER_CONFIG": base64.StdEncoding.EncodeToString([]byte(file)),
		}}.load()
		said := fmt.Sprint(err)
		if err == nil {
			said = strings.Join(s.Warnings, "\n")
			if g := s.Groups[0]; g.Min < 0 || g.Min > g.Max || g.Image == "" || len(g.Locations) == 0 || s.Script == nil {
				t.Errorf("no VM can be made of %+v", g)
			}
		}
		if strings.Contains(said, secret) && !strings.Contains(file+nodes, secret) {
			t.Errorf("a secret is quoted: %s", said)
		}
	})
}
