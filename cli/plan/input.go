package plan

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"k8s.io/autoscaler/cluster-autoscaler/simulator/trim"
)

// Input says what to read.
type Input struct {
	// Files names files, folders, and - for Stdin.
	Files          []string
	Stdin          io.Reader
	GroupResources []GroupResource
	// Progress is called now and then, with the number of objects so far.
	Progress func(file string, objects int)
}

// Read returns the objects of all the files.
func Read(input Input) (*Cluster, error) {
	c := &Cluster{
		byKind:         map[string]map[types.NamespacedName]*entry{},
		skipped:        map[string]int{},
		groupResources: input.GroupResources,
		trimPod:        trim.Pods(),
	}
	b := &batch{cluster: c, progress: input.Progress}
	r := &reader{visit: b.add}
	err := input.eachFile(func(name string, file io.Reader) error {
		before := b.total
		err := r.read(name, file)
		if b.total == before {
			c.note("%s holds no objects.", name)
		}
		// An error in the batch comes earlier in the file.
		return cmp.Or(b.flush(), err)
	})
	if err != nil {
		return nil, err
	}
	c.podLists = r.podLists
	return c, nil
}

// batch decodes objects on all cores, and adds them to the cluster in order.
type batch struct {
	cluster  *Cluster
	progress func(file string, objects int)
	objects  []rawObject
	// data holds the objects' text, and is used again for the next batch.
	data []byte
	// total counts the objects of earlier batches too.
	total int
}

func (b *batch) add(raw rawObject) error {
	const batchBytes = 4 << 20
	b.data = append(b.data, raw.data...)
	raw.data = b.data[len(b.data)-len(raw.data):]
	b.objects = append(b.objects, raw)
	b.total++
	if len(b.data) < batchBytes {
		return nil
	}
	b.progress(raw.place.file, b.total)
	return b.flush()
}

func (b *batch) flush() error {
	raws := b.objects
	b.objects = nil
	b.data = b.data[:0]
	decoded := make([]metav1.Object, len(raws))
	errs := make([]error, len(raws))
	workqueue.ParallelizeUntil(context.Background(), runtime.GOMAXPROCS(0), len(raws), func(i int) {
		decoded[i], errs[i] = b.cluster.decode(raws[i])
	})
	for i, raw := range raws {
		err := errs[i]
		if err == nil {
			err = b.cluster.add(raw, decoded[i])
		}
		if err != nil {
			return raw.place.wrap(err)
		}
	}
	return nil
}

func (input Input) eachFile(read func(name string, file io.Reader) error) error {
	open := func(path string) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		return read(path, file)
	}
	for _, name := range input.Files {
		info, err := os.Stat(name)
		switch {
		case name == "-":
			err = read("standard input", input.Stdin)
		case err == nil && info.IsDir():
			err = eachManifestIn(name, open)
		default:
			err = open(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// eachManifestIn passes over hidden files and folders.
func eachManifestIn(folder string, visit func(path string) error) error {
	return fs.WalkDir(os.DirFS(folder), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return fmt.Errorf("%s: %w", folder, err)
		}
		hidden := path != "." && strings.HasPrefix(entry.Name(), ".")
		isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
		switch {
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden || entry.IsDir() || !isManifest:
			return nil
		}
		return visit(filepath.Join(folder, path))
	})
}
