package aws

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/aws/fakeaws"
)

func (w *world) configure(content string) {
	w.options.CloudConfig = filepath.Join(w.TempDir(), "cloud.conf")
	w.Must(os.WriteFile(w.options.CloudConfig, []byte(content), 0o600))
}

func serviceOverride(name, service, region, host string) string {
	return fmt.Sprintf("[ServiceOverride %q]\n  Service = %s\n  Region = %s\n  URL = http://%s\n  SigningRegion = signed\n",
		name, service, region, host)
}

func TestBadSettingsAreNamed(t *testing.T) {
	for cause, spoil := range map[string]func(*world){
		"--nodes=1:2: want <min>":   func(w *world) { w.options.NodeGroupSpecs = []string{"1:2"} },
		"--nodes=3:2:a: want whole": func(w *world) { w.options.NodeGroupSpecs = []string{"3:2:a"} },
		"mig:tag=a: want asg:tag":   func(w *world) { w.options.AutoDiscoverySpecs = []string{"mig:tag=a"} },
		"a tag has no key":          func(w *world) { w.options.AutoDiscoverySpecs = []string{"asg:tag="} },
		"AWS_MAX_ATTEMPTS":          func(w *world) { w.Setenv("AWS_MAX_ATTEMPTS", "many") },
		"no AWS region":             func(w *world) { w.Setenv("AWS_REGION", "") },
		`cloud.conf: [ServiceOverride "a"]: the key region is missing`: func(w *world) {
			w.configure("[ServiceOverride \"a\"]\nService=ec2")
		},
		"overridden twice": func(w *world) {
			w.configure(serviceOverride("a", "ec2", "r", "127.0.0.1:2") + serviceOverride("b", "ec2", "r", "127.0.0.1:3"))
		},
	} {
		run(t, func(w *world) {
			spoil(w)
			_, err := w.NewProvider(w.Ctx)
			w.WantError(err, cause)
		})
	}
}

func TestTheCloudConfigGivesTheRegionLast(t *testing.T) {
	run(t, func(w *world) {
		w.add("a", 0, 1, 0)
		w.configure("; shared with the cloud controller\n[global]\nREGION = \"eu-west-1\"\nNovelty = 1\n")
		w.start()
		want(w, "region", w.template("a").Labels[corev1.LabelTopologyRegion], fakeaws.Region)
		want(w, "warnings", w.TimesLogged("Ignoring keys", "novelty"), 1)
		w.Setenv("AWS_REGION", "")
		w.start()
		want(w, "region", w.template("a").Labels[corev1.LabelTopologyRegion], "eu-west-1")
	})
}

func TestTheCloudConfigReadsTheSameHoweverItIsSaved(t *testing.T) {
	run(t, func(w *world) {
		const clean = "[Global]\nRegion = eu-west-1\nRoleARN = role\n"
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		w.Must(err)
		crlf, cr := strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r")
		for _, text := range []string{"\uFEFF" + clean, wide, crlf, cr} {
			w.configure(text)
			file, err := readCloudConfig(logr.Discard(), w.options.CloudConfig)
			w.Must(err)
			want(w, fmt.Sprintf("%q", text), []string{file.region, file.roleARN}, []string{"eu-west-1", "role"})
		}
	})
}

func TestEveryCallFollowsOneEndpointRule(t *testing.T) {
	for _, region := range []string{fakeaws.Region, "elsewhere"} {
		run(t, func(w *world) {
			manage(w.add("a", 0, 1, 0), "c", "a")
			w.configure(serviceOverride("1", "ec2", region, "127.0.0.1:2") + serviceOverride("2", "eks", region, "127.0.0.1:2") +
				serviceOverride("3", "autoscaling", region, "127.0.0.1:2"))
			w.start()
			host, signed := "127.0.0.1:2", "/signed/"
			if region != fakeaws.Region {
				host, signed = "127.0.0.1:1", "/"+fakeaws.Region+"/"
			}
			want(w, "calls", len(w.Calls), 4)
			for _, call := range w.Calls {
				want(w, "host of "+call.Action, call.Host, host)
				want(w, "signed for the region", strings.Contains(call.Header.Get("Authorization"), signed), true)
				want(w, "identified", strings.Contains(call.Header.Get("User-Agent"), "cluster-autoscaler/"), true)
			}
		})
	}
}

func TestEveryCallIsMadeAsTheConfiguredRole(t *testing.T) {
	run(t, func(w *world) {
		const role = "arn:aws:iam::111122223333:role/scaler"
		manage(w.add("a", 0, 1, 0), "c", "a")
		w.configure("[Global]\nRoleARN = " + role + "\n" + serviceOverride("1", "sts", fakeaws.Region, "127.0.0.1:2"))
		w.start()
		w.refreshAfter(time.Hour)
		for _, call := range w.Calls {
			if call.Action == "AssumeRole" {
				want(w, "role and host", []string{call.Form.Get("RoleArn"), call.Host}, []string{role, "127.0.0.1:2"})
			} else if !strings.Contains(call.Header.Get("Authorization"), "Credential="+fakeaws.AssumedKey) {
				w.Errorf("%s was made under another identity", call.Action)
			}
		}
		want(w, "sessions", w.takeCalls()["AssumeRole"], 2)

		time.Sleep(time.Hour)
		w.fail("AssumeRole", 9, fakeaws.Fault{Code: "AccessDenied"})
		w.WantError(w.provider.Refresh(w.Ctx), "AssumeRole")
		want(w, "calls without the role", w.takeCalls(), map[string]int{"AssumeRole": 1})
	})
}

func TestDiscoveryNeedsEveryTagOfEveryFlag(t *testing.T) {
	run(t, func(w *world) {
		w.add("one", 0, 1, 0)
		w.add("both", 0, 1, 0).Tag("team", "a=b")
		w.add("other", 0, 1, 0).Tag("team", "c")
		w.options.AutoDiscoverySpecs = []string{"asg:tag=scaled", "asg:tag=team=a=b"}
		w.start()
		want(w, "groups", w.names(), []string{"both"})
		want(w, "warnings", w.TimesLogged("is repeated"), 1)
		w.Groups["one"].Tags, w.Groups["both"].Tags = w.Groups["both"].Tags, nil
		w.refreshAfter(listInterval)
		want(w, "groups after retagging", w.names(), []string{"one"})

		w.options.AutoDiscoverySpecs = []string{"asg:tag=scaled, team"}
		w.start()
		want(w, "groups with a spaced key", w.names(), nil)
		want(w, "warnings", w.TimesLogged("has spaces"), 1)
		w.refreshAfter(listInterval)
		want(w, "warnings that nothing matches", w.TimesLogged("No Auto Scaling group has all the tags", fakeaws.Region), 1)

		w.options.AutoDiscoverySpecs = nil
		w.takeCalls()
		w.start()
		want(w, "calls with nothing selected", w.takeCalls(), map[string]int{})
	})
}

func TestCallsAreRetriedAndTimed(t *testing.T) {
	run(t, func(w *world) {
		w.add("a", 0, 1, 0)
		w.staticTypes = true
		w.fail(listGroups, 2, fakeaws.Fault{Code: "Throttling"})
		w.start()
		w.fail(setDesired, 1, fakeaws.Fault{Code: "AccessDenied"})
		w.WantError(w.group("a").IncreaseSize(w.Ctx, 1), "AccessDenied")
		registry := prometheus.NewRegistry()
		w.Must(registry.Register(w.provider.(prometheus.Collector)))
		families, err := registry.Gather()
		w.Must(err)
		counts := map[string]uint64{}
		for _, m := range families[0].GetMetric() {
			counts[m.GetLabel()[0].GetValue()+" "+m.GetLabel()[1].GetValue()] = m.GetHistogram().GetSampleCount()
		}
		want(w, "counts", counts, map[string]uint64{
			listGroups + "Pages success": 2, readTemplates + " success": 1, setDesired + " AccessDenied": 1,
		})
	})
}
