package explain

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"k8s.io/autoscaler/cluster-autoscaler/internal/configmap"
)

// The sample is version 1 of a stored format. A release may add fields to it.
func TestStoredHistoryKeepsOpening(t *testing.T) {
	sample, err := os.ReadFile("testdata/decisions.v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var j journal
	if err := j.unpack(configmap.Pack(sample)); err != nil {
		t.Fatal(err)
	}
	j.changed()
	written, err := configmap.Unpack(j.pack())
	var want, got any
	if err != nil || json.Unmarshal(sample, &want) != nil || json.Unmarshal(written, &got) != nil {
		t.Fatalf("%v in %s", err, written)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the format has changed (-sample +now):\n%s", diff)
	}
	if summary := j.all()[0].Result; !strings.HasPrefix(summary, "Added 12 nodes to gpu. Removed 30 nodes from cpu. 1 failed.") {
		t.Errorf("the hour reads %q", summary)
	}
}

// busyNight has a removal in progress, and then one that has ended every 5 seconds for 12 hours. Every third is a drain,
// and every twentieth has failed.
func busyNight(noise int) (j *journal, removed, failed int) {
	j = &journal{}
	random, now := rand.New(rand.NewPCG(1, 2)), time.Date(2026, 3, 1, 20, 0, 0, 0, time.UTC)
	j.add(Decision{Kind: "ScaleDown", Node: "slow", Outcome: InProgress}, now)
	for i := range 12 * 720 {
		group, node := fmt.Sprint("pool-", random.IntN(30)), fmt.Sprintf("ip-10-0-%d-%d.ec2.internal", random.IntN(256), random.IntN(256))
		d := Decision{Kind: "ScaleDown", Group: group, GroupID: group, Node: node, Message: "Decided to remove node " + node, Outcome: Done}
		for ; i%3 == 0 && d.PodCount < 5; d.PodCount++ {
			d.Pods = append(d.Pods, fmt.Sprintf("shop/app-%d-7d9f8b6c5d-%05x", random.IntN(20), random.IntN(1<<20)))
		}
		removed++
		if i%20 == 0 {
			d.Outcome = Failed
			for range noise {
				d.Result += fmt.Sprintf("%x", random.Uint64())
			}
			removed--
			failed++
		}
		j.add(d, now.Add(time.Duration(i)*5*time.Second))
	}
	return j, removed, failed
}

func TestBusyNightFitsAndLosesNoCount(t *testing.T) {
	for _, noise := range []int{4, 500} {
		night, removed, failed := busyNight(noise)
		var j journal
		if err := j.unpack(night.pack()); err != nil || len(night.pack()) > 64<<10 {
			t.Fatalf("%d bytes were stored, and read with error %v", len(night.pack()), err)
		}
		t.Logf("%d decisions and %d hours take %d bytes", len(j.Decisions), len(j.Hours), len(j.packed))
		if len(j.Decisions) < 1000 || j.Decisions[0].Node != "slow" {
			t.Errorf("%d decisions were kept, from %+v", len(j.Decisions), j.Decisions[0])
		}
		for len(j.Decisions) > 0 {
			j.summarizeOldest()
		}
		for _, h := range j.Hours {
			failed -= h.Failed
			for _, nodes := range h.Removed {
				removed -= nodes
			}
		}
		if len(j.Hours) != 12 || removed != 0 || failed != 0 {
			t.Errorf("%d hours leave out %d removals and %d failures", len(j.Hours), removed, failed)
		}
	}
}

// Only a loop that changes the history costs this much.
func BenchmarkPackFullHistory(b *testing.B) {
	j, _, _ := busyNight(4)
	j.pack()
	for b.Loop() {
		j.changed()
		j.pack()
	}
}
