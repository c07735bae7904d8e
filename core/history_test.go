package core

import (
	"errors"
	"strings"
	"testing"
	"time"

	k8stesting "k8s.io/client-go/testing"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider"
)

const historyKey = "decisions.v1.json.gz"

func (w *world) wantNotInAnswer(question string, parts ...string) {
	w.t.Helper()
	text := w.answer(question)
	for _, part := range parts {
		if strings.Contains(text, part) {
			w.t.Errorf("explain %s has %q:\n%s", question, part, text)
		}
	}
}

func TestRefusedRemovalReadsAsAFailure(t *testing.T) {
	gpu := gpuPool()
	gpu.deleteErr = errors.New("deletion protection is on")
	scenario(t, func(w *world) {
		w.scaleDown()
		w.run(10 * time.Minute)
		w.wantAnswer("decisions", "Failed gpu gpu-0 Decided to remove node gpu-0", "deletion protection is on")
		w.wantNotInAnswer("decisions", "Done")
		w.wantAnswer("status", "1 thing needs attention", "Node gpu-0 could not be removed", "2 GPUs are idle", "deletion protection is on")
		w.wantAnswer("node gpu-0", "deletion protection is on")
		gpu.failDeletions(nil)
		w.run(5 * time.Minute)
		w.wantAnswer("status", "All is well", "Done gpu gpu-0")
	}, gpu)
}

func TestRemovalIsNotDoneWhileTheNodeIsThere(t *testing.T) {
	cpu := cpuPool(1)
	cpu.keepsNodes = true
	scenario(t, func(w *world) {
		w.scaleDown()
		w.run(5 * time.Minute)
		w.wantAnswer("status", "All is well", "In progress cpu cpu-0", "The cloud has agreed")
		w.run(30 * time.Minute)
		w.wantAnswer("status", "needs attention", "has not gone")
		cpu.keepsNodes = false
		w.run(time.Minute)
		w.wantAnswer("status", "All is well", "Done cpu cpu-0")
	}, cpu)
}

func TestOrdersShowTheirOutcome(t *testing.T) {
	stock := &cloudprovider.Failure{Class: cloudprovider.OutOfResources, Code: "stock", Message: "sold out"}
	for name, c := range map[string]struct {
		pool  pool
		after func(*world, *pool, *app)
		want  []string
	}{
		"delivered":  {want: []string{"Done cpu default/web-0 Decided to grow group cpu from 0 to 2", "2 nodes became ready"}},
		"restart":    {after: func(w *world, _ *pool, _ *app) { w.stop() }, want: []string{"Done cpu default/web-0"}},
		"half of it": {pool: pool{stock: 1}, want: []string{" Failed cpu default/web-0", "1 node did not arrive"}},
		"sold out":   {pool: pool{soldOut: true, failure: stock}, want: []string{" Failed cpu default/web-0", "sold out"}},
		"refused":    {pool: pool{increaseErr: stock}, want: []string{" Failed cpu default/web-0", "sold out"}},
		"no answer":  {pool: pool{increaseErr: cloudprovider.ErrUnknownOutcome}, want: []string{"Unknown cpu default/web-0"}},
		"not deleted": {
			pool: pool{neverJoins: true, deleteErr: errors.New("locked")},
			want: []string{"Failed cpu - Decided to delete", "locked"},
		},
		"taken back": {
			pool:  pool{soldOut: true},
			after: func(w *world, p *pool, web *app) { web.replicas = 0; w.resize(p, 0) },
			want:  []string{"Interrupted cpu default/web-0", "0 of 2 nodes"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			cpu := &c.pool
			cpu.name = "cpu"
			cpu.max = 2
			cpu.size = cpuNode
			scenario(t, func(w *world) {
				w.ordersFail = true
				web := w.deploy("web", 2, "cpu=16")
				w.run(2 * stepTime)
				if cpu.increaseErr == nil {
					w.wantAnswer("decisions", "In progress cpu default/web-0")
				}
				if c.after != nil {
					c.after(w, cpu, web)
				}
				w.run(10 * time.Minute)
				w.run(10 * time.Minute)
				w.wantAnswer("decisions", c.want...)
				if n := strings.Count(w.answer("decisions"), "locked"); n > 1 {
					t.Errorf("one failure is listed %d times", n)
				}
			}, cpu)
		})
	}
}

func TestHistorySurvivesARestartAndSaysWhatBecameOfThings(t *testing.T) {
	for name, own := range map[string]bool{"own ConfigMap": true, "status ConfigMap": false} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(w *world) {
				if own {
					w.denied = nil
				}
				w.scaleDown()
				w.pinned("busy", "cpu-0", "cpu=12")
				w.pinned("small", "cpu-1", "cpu=2")
				w.run(5 * time.Minute)
				w.stop()
				w.run(stepTime)
				w.wantAnswer("decisions", "Done cpu cpu-1 Decided to remove node cpu-1 and move its 1 pod", "12.5% of its cpu")
				w.wantAnswer("decision 1", "Requested: 12.5% of cpu", "POD default/small-0")
				w.wantAnswer("node cpu-1", "The autoscaler removed it at 2000-01-01 00:02:00 UTC", "12.5% of its cpu")
				w.wantAnswer("pod small-0", "It no longer exists", "evicted from node cpu-1")
				w.wantAnswer("search SMALL", "default/small-1", "Decided to remove node cpu-1")

				w.stop()
				w.loopsFail = true
				w.refreshErr = errors.New("the cloud is away")
				w.run(stepTime)
				w.wantAnswer("decisions", "the cloud is away", "Decided to remove node cpu-1")

				w.stop()
				w.refreshErr = nil
				w.dryRun()
				w.run(stepTime)
				w.wantAnswer("decisions", "None.")
			}, cpuPool(2))
		})
	}
}

func TestRemovalUnderWayAtARestartIsNoSuccess(t *testing.T) {
	for want, gone := range map[string]bool{"Interrupted cpu cpu-0": false, "Unknown cpu cpu-0": true} {
		cpu := cpuPool(1)
		scenario(t, func(w *world) {
			w.scaleDown()
			w.options.Removal.DelayAfterTaint = time.Minute
			w.untilTainted("cpu-0")
			w.stop()
			if gone {
				w.resize(cpu, 0)
			}
			w.options.ScaleDown.Enabled = false
			w.run(2 * stepTime)
			w.wantAnswer("decisions", want)
			w.wantNotInAnswer("decisions", "Done", "In progress")
		}, cpu)
	}
}

func TestOrderThatAShutdownForestallsIsNoFailure(t *testing.T) {
	scenario(t, func(w *world) {
		w.ordersFail = true
		w.deploy("web", 1, "cpu=16")
		w.run(stepTime)
		w.apiErr = func(k8stesting.Action) error { w.cancel(); return nil } // the first request comes after the plan
		w.override("cpu", "labels: {stored: soon}")
		w.loop()
		w.apiErr = nil
		w.stop()
		w.loop()
		w.wantAnswer("decisions", "Interrupted cpu default/web-0")
	}, cpuPool(0))
}

func TestHistoryIsWrittenOnlyWhenItChangesAndOutlivesBadData(t *testing.T) {
	const newer = "decisions.v2.json.gz"
	scenario(t, func(w *world) {
		w.run(stepTime)
		name := w.autoscaler.storage.names[0]
		w.stop()
		object := w.configMap(name).DeepCopy()
		object.BinaryData[historyKey] = []byte("damaged")
		object.BinaryData[newer] = []byte("later")
		w.put(object)
		w.deploy("web", 2, "cpu=16")
		w.run(5 * time.Minute)
		w.stop()
		w.run(stepTime)
		w.wantAnswer("decisions", "Done cpu default/web-1")

		before := w.configMap(name)
		if string(before.BinaryData[newer]) != "later" {
			t.Error("a newer release's history was changed")
		}
		// Only a write would bring the key back.
		without := before.DeepCopy()
		delete(without.BinaryData, historyKey)
		w.put(without)
		w.run(10 * time.Minute)
		if w.configMap(name).BinaryData[historyKey] != nil {
			t.Error("the history was written without a decision")
		}
		w.put(before)
		if strings.Contains(w.get("/api/v1/snapshot"), historyKey) {
			t.Error("the snapshot holds the history, which may quote the cloud")
		}
	}, cpuPool(1))
}
