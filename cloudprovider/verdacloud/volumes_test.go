package verdacloud

import (
	"slices"
	"testing"
	"time"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/verdacloud/fakeverda"
)

// removeAll deletes the group's nodes, and lets Verda and the clean-up finish.
func (w *world) removeAll() {
	w.Helper()
	w.Must(w.g.DeleteNodes(w.Ctx, w.AllNodes()))
	w.loopAfter(time.Second)
	w.Settle()
	w.loopFor(time.Minute)
}

func TestAdditionalVolumesAreKeptUnlessConfigured(t *testing.T) {
	for name, c := range map[string]struct {
		setting *bool
		kept    int
	}{"default": {nil, 1}, "true": {new(true), 1}, "false": {new(false), 0}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.own(object{"billingConfig": object{"contract": "SPOT"}, "keepAdditionalVolumes": c.setting,
					"additionalVolumes": []object{{"name": "scratch", "size": 500, "type": "nvme"}}})
				w.start()
				w.Evict(w.grow(2)[0].Name)
				w.Equal("volumes after the eviction", len(w.Volumes()), 2+c.kept)
				w.removeAll()
				want := []string{"volume scratch", "volume scratch"}[:2*c.kept]
				w.Equal("leftovers", w.Leftovers(), want)

				w.own(object{"keepAdditionalVolumes": false})
				w.start()
				w.Equal("leftovers after a change of the setting", w.Leftovers(), want)
			})
		})
	}
}

func TestOSVolumeStaysOutOfTheTrash(t *testing.T) {
	for name, edit := range map[string]func(*fakeverda.Volume){
		"ours":            func(*fakeverda.Volume) {},
		"another build's": func(v *fakeverda.Volume) { v.Tags = nil },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.start()
				w.grow(2)
				w.EditVolumes(edit)
				w.removeAll()
				w.Equal("volumes, with those in the trash", len(w.Volumes()), 0)
			})
		})
	}
}

func TestVolumeThatIsTheImageOutlivesItsVM(t *testing.T) {
	for name, end := range map[string]func(*world){
		"scale-down": (*world).removeAll,
		"eviction":   func(w *world) { w.Evict(w.AllNodes()[0].Name) },
		"scale-down after a change of image": func(w *world) {
			w.config["image"] = object{"gpu": "gpu-image"}
			w.start()
			w.removeAll()
		},
		"scale-down of a VM whose order named and tagged the volume": func(w *world) {
			vm := w.Instances()[0]
			w.EditVolumes(func(v *fakeverda.Volume) {
				v.Tags = slices.Concat(vm.Tags, []fakeverda.Tag{{Key: hostTag, Value: vm.Hostname}})
			})
			w.removeAll()
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				w.config["image"] = object{"gpu": w.AddVolume("customised")}
				w.own(object{"billingConfig": object{"contract": "SPOT"}})
				w.start()
				w.grow(1)
				end(w)
				w.loopFor(2 * sweepInterval)
				w.Equal("leftovers", w.Leftovers(), []string{"volume customised"})
			})
		})
	}
}

func TestImageWithAnIDGetsAnOSVolume(t *testing.T) {
	run(t, func(w *world) {
		w.config["image"] = object{"gpu": "77777777-4f48-4249-82b3-f199fb9b701b"}
		w.start()
		w.grow(1)
		w.Equal("size", w.Volumes()[0].Size, 50)
	})
}

func TestMissingVolumeDoesNotPassForAMissingVM(t *testing.T) {
	run(t, func(w *world) {
		w.start()
		w.grow(1)
		w.Inject(fakeverda.Fault{Endpoints: []string{putInstances}, Times: 1, Status: 404, Body: `{"message":"Volume ID doesn't exist"}`})
		w.removeAll()
		w.wantNothingLeft()
	})
}

func TestSweepTouchesOnlyOurVolumes(t *testing.T) {
	run(t, func(w *world) {
		add := func(name, group, cluster, host string) {
			tags := []fakeverda.Tag{{Key: groupTag, Value: group}, {Key: clusterTag, Value: cluster}, {Key: hostTag, Value: host}}
			w.AddVolume(name, tags...)
		}
		w.own(object{"keepAdditionalVolumes": false})
		w.AddInstance(fakeverda.Instance{Hostname: "train-vm-fin-03-01"})
		w.AddVolume("untagged")
		add("host lives", "train", "prod", "train-vm-fin-03-01")
		add("other group", "serve", "prod", "train-vm-fin-03-02")
		add("other cluster", "train", "test", "train-vm-fin-03-02")
		add("unnamed cluster", "train", "", "train-vm-fin-03-02")
		add("no host", "train", "prod", "")
		add("abandoned", "train", "prod", "train-vm-fin-03-02")
		w.start()
		add("abandoned later", "train", "prod", "train-vm-fin-03-03")
		w.loopFor(sweepInterval)
		w.Equal("leftovers", w.Leftovers(), []string{"VM train-vm-fin-03-01", "volume untagged", "volume host lives",
			"volume other group", "volume other cluster", "volume unnamed cluster", "volume no host"})
		w.Equal("volumes with those in the trash", len(w.Volumes()), 8)
	})
}

func TestUnusedSharedFileSystemIsDeleted(t *testing.T) {
	for _, unused := range []string{"exported", "created"} {
		t.Run(unused, func(t *testing.T) {
			run(t, func(w *world) {
				w.own(object{"keepAdditionalVolumes": false, "additionalVolumes": []object{
					{"name": "alone", "size": 500, "type": "NVMe_Shared"},
					{"name": "mounted elsewhere", "size": 500, "type": "NVMe_Shared"},
				}})
				w.AddInstance(fakeverda.Instance{Hostname: "workstation"})
				w.start()
				w.grow(1)
				workstation := w.Instances()[0]
				w.EditVolumes(func(v *fakeverda.Volume) {
					if v.Name == "mounted elsewhere" {
						v.Instances = append(v.Instances, &workstation)
					}
				})
				w.Set(func(s *fakeverda.Switches) { s.UnusedSharedStatus = unused })
				w.removeAll()
				w.Equal("leftovers", w.Leftovers(), []string{"VM workstation", "volume mounted elsewhere"})
			})
		})
	}
}
