package cli

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"k8s.io/autoscaler/cluster-autoscaler/config"
)

func parse(line string) (*settings, error) {
	return parseFlags(strings.Fields("--cloud-provider=coreweave "+line), io.Discard)
}

// upstreamFlags lists the name, type and default of each flag of Cluster Autoscaler 1.36.1.
func upstreamFlags(t *testing.T) [][]string {
	t.Helper()
	text, err := os.ReadFile("testdata/upstream-flags.tsv")
	if err != nil {
		t.Fatal(err)
	}
	var rows [][]string
	for line := range strings.Lines(string(text)) {
		rows = append(rows, strings.Split(strings.TrimSuffix(line, "\n"), "\t"))
	}
	return rows[1:]
}

func TestEveryUpstreamFlagHasItsTypeAndDefault(t *testing.T) {
	_, flags := newFlags()
	otherTypeNames := map[string]string{"v": "Level", "vmodule": "pattern=N,..."}
	var args []string
	for _, row := range upstreamFlags(t) {
		name, kind, value := row[0], row[1], row[2]
		flag := flags.Lookup(name)
		if flag == nil {
			t.Errorf("--%s is missing", name)
			continue
		}
		if got := flag.Value.Type(); got != kind && got != otherTypeNames[name] {
			t.Errorf("--%s has type %s, want %s", name, got, kind)
		}
		if differs := flag.DefValue != value; differs != (name == "salvo-scale-up") {
			t.Errorf("--%s has default %q, and upstream %q", name, flag.DefValue, value)
		}
		args = append(args, "--"+name+"="+strings.TrimPrefix(value, "[]"))
	}
	if _, err := parseFlags(append(args, "--cloud-provider=coreweave"), io.Discard); err != nil {
		t.Errorf("with every flag at its default: %v", err)
	}
}

func TestFlagsReachTheOptions(t *testing.T) {
	s, err := parse(`--cores-total 8:64 --memory_total=1:2 --gpu-total=H100:0:24 --gpu-total=L40:1:2
		--expander=random --expander=priority,least-waste
		--startup-taint-prefix= --ignore-taint=a --startup-taint=b,c --drain-priority-config=1000:30,-5:600
		--bypassed-scheduler-names=a,b --scale-down-unneeded-time=1m -v 4`)
	if err != nil {
		t.Fatal(err)
	}
	want := config.Default()
	want.Limits = config.Limits{
		Cores: config.Range{Min: 8, Max: 64}, MemoryBytes: config.Range{Min: 1 << 30, Max: 2 << 30},
		GPUs: map[string]config.Range{"H100": {Max: 24}, "L40": {Min: 1, Max: 2}},
	}
	want.ScaleUp.Expanders = []string{"priority", "least-waste"}
	want.Taints.Startup = []string{"b,c", "a"}
	want.Pods.BypassedSchedulers = []string{"a", "b"}
	want.Removal.Bands = []config.Band{{Priority: -5, MaxGraceSeconds: 600}, {Priority: 1000, MaxGraceSeconds: 30}}
	want.GroupDefaults.UnneededTime = time.Minute
	if diff := cmp.Diff(want, s.options, cmpopts.EquateEmpty()); diff != "" || s.logging.Verbosity != 4 {
		t.Errorf("verbosity %d, options (-want +got):\n%s", s.logging.Verbosity, diff)
	}
}

func TestACoolDownFlagRestoresTheClusterWideCoolDown(t *testing.T) {
	for line, want := range map[string]bool{
		"": false, "--scale-down-delay-after-failure=1m": false,
		"--scale-down-delay-after-add=10m": true, "--scale-down-delay-type-local=false": true,
	} {
		s, err := parse(line)
		if err != nil {
			t.Fatal(err)
		}
		if got := s.options.ScaleDown.GrowthHoldsAllGroups; got != want {
			t.Errorf("with %q, growth holds all groups: %v, want %v", line, got, want)
		}
	}
}

func TestFlagsWithoutEffectSaySoOnce(t *testing.T) {
	s, err := parse("--async-node-groups --async-node-groups --fastpath-binpacking-enabled " +
		"--feature-gates=SidecarContainers=true --scan-interval=1s")
	if err != nil {
		t.Fatal(err)
	}
	if notes := strings.Join(s.notes, "\n"); len(s.notes) != 3 || strings.Count(notes, "--async-node-groups") != 1 ||
		!strings.Contains(notes, "SidecarContainers") {
		t.Errorf("the notes are:\n%s", notes)
	}
}

func TestPodGroupGatesAreAccepted(t *testing.T) {
	s, err := parse("--feature-gates=GenericWorkload=true,TopologyAwareWorkloadScheduling=true")
	if err != nil {
		t.Fatal(err)
	}
	if notes := strings.Join(s.notes, "\n"); strings.Count(notes, "PodGroups are read") != 2 {
		t.Errorf("the notes are:\n%s", notes)
	}
}

func TestBadFlagsNameTheCause(t *testing.T) {
	for line, want := range map[string]string{
		"--no-such-flag":                                                 "unknown flag: --no-such-flag",
		"--leader-elect false":                                           `unexpected argument "false"`,
		"--cloud-provider=magnum":                                        "through externalgrpc",
		"--cores-total=8":                                                "want min:max",
		"--memory-total=2:1":                                             "0 <= min <= max",
		"--gpu-total=0:8":                                                "want type:min:max",
		"--expander=cheapest":                                            `unknown expander "cheapest"`,
		"--expander=price,price":                                         "named twice",
		"--expander=random,price":                                        "follows random",
		"--drain-priority-config=1:2,":                                   "is not priority:seconds",
		"--estimator=basic":                                              "the only one is binpacking",
		"--predicate-parallelism=0":                                      "at least 1",
		"--max-drain-parallelism=-1":                                     "--max-drain-parallelism must not be negative",
		"--scale-down-utilization-threshold=50":                          "write half as 0.5",
		"--scale-down-gpu-utilization-threshold=NaN":                     "may be at most 1",
		"--feature-gates=NoSuchGate=true":                                "NoSuchGate",
		"--leader-elect-resource-lock=endpoints":                         "must be leases",
		"--scheduler-config-file=absent.yaml":                            "absent.yaml",
		"--drain-priority-config=1:2 --max-graceful-termination-sec=600": "cannot both be given",
		"--allowed-scheduler-names=a --bypassed-scheduler-names=b":       `has "b"`,
	} {
		if _, err := parse(line); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gave %v, want one line with %q", line, err, want)
		}
	}
}

func TestKubernetesFlag(t *testing.T) {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(kubeconfig,
		[]byte(`{"apiVersion":"v1","kind":"Config","current-context":"c","users":[{"name":"u","user":{"token":"t"}}],
"clusters":[{"name":"c","cluster":{"server":"https://127.0.0.1:1"}}],
"contexts":[{"name":"c","context":{"cluster":"c","user":"u"}}]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, s := range map[string]clientSettings{
		"http://127.0.0.1:2 ":   {server: "http://127.0.0.1:2?inClusterConfig=false"},
		"https://127.0.0.1:3 t": {server: "https://127.0.0.1:3?inClusterConfig=false&auth=" + kubeconfig},
		"https://127.0.0.1:1 t": {server: "https://127.0.0.1:4", kubeconfig: kubeconfig},
	} {
		if config, err := restConfig(s); err != nil || config.Host+" "+config.BearerToken != want {
			t.Errorf("%+v gave %v, %v; want %q", s, config, err, want)
		}
	}
}

func TestRepairSignalsAreParsedOrRefusedWithTheCause(t *testing.T) {
	s, err := parseFlags([]string{
		"--cloud-provider=coreweave", "--node-repair-signal=condition:GpuBad=True, wait=5m, reasons=Xid(48|79)|a,b",
		"--node-repair-signal= device-taint:gpu.example.com/bad ", "--node-repair-ignore-signals=Ready,MissingGPUs",
	}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	first, second := s.options.Repair.Signals[0], s.options.Repair.Signals[1]
	if first.Name != "GpuBad" || first.Wait != 5*time.Minute || !first.Reasons.MatchString("Xid79") || first.Reasons.MatchString("Xid790") ||
		second.Kind != config.DeviceTaintSignal || second.Name != "gpu.example.com/bad" {
		t.Errorf("the signals are %+v and %+v", first, second)
	}
	for flag, cause := range map[string]string{
		"--node-repair-signal=GpuBad":                                  "want condition:TYPE=STATUS",
		"--node-repair-signal=condition:GpuBad":                        "needs =True",
		"--node-repair-signal=condition:GpuBad=True,reasons=a,wait=5m": "and then ,reasons",
		"--node-repair-signal=condition:GpuBad=True,reasons=(":         "reasons:",
		"--node-repair-signal=taint:a=b":                               "by its key alone",
		"--node-repair-signal=taint:a:NoSchedule":                      "is not the name",
		"--node-repair-signal=taint:a,wait=5":                          "not a duration",
		"--node-repair-ignore-signals=GPUMemWatch":                     "no built-in signal",
		"--node-replacement-schedule=nightly":                          "--node-replacement-schedule",
		"--node-replacement-schedule=@every 1h":                        "give the minutes",
		"--node-replacement-schedule=TZ=0":                             "--node-replacement-schedule",
	} {
		if _, err := parseFlags([]string{"--cloud-provider=coreweave", flag}, io.Discard); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gave %v, want %q", flag, err, cause)
		}
	}
}
