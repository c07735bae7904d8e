package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// build runs the command on fake binaries, each of which holds its platform's name.
func build(t *testing.T, command, version string, platforms ...string) (folder string, err error) {
	t.Helper()
	input := func(content string) string {
		path := filepath.Join(t.TempDir(), "input")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	folder = filepath.Join(t.TempDir(), "out")
	args := []string{
		command, "-version", version, "-epoch", "1700000000", "-license", input("terms"), "-examples", "../../examples", "-out", folder,
	}
	for _, platform := range platforms {
		args = append(args, platform+"="+input(platform))
	}
	return folder, run(args, io.Discard)
}

func unpack(t *testing.T, stream io.Reader) map[string]entry {
	t.Helper()
	entries := map[string]entry{}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return entries
		} else if err != nil {
			t.Fatal(err)
		}
		entries[header.Name] = entry{mode: header.Mode, content: must(io.ReadAll(archive))}
	}
}

func TestImageRunsEachLinuxBinaryAsUpstreamsDoes(t *testing.T) {
	folder := must(build(t, "image", "v1.2.3", "linux/amd64", "darwin/arm64", "linux/arm64"))
	top := must(layout.ImageIndexFromPath(folder))
	if err := validate.Index(top); err != nil {
		t.Fatal(err)
	}
	index := must(top.ImageIndex(must(top.IndexManifest()).Manifests[0].Digest))
	var decoded oci.Index
	text := must(index.RawManifest())
	if err := json.Unmarshal(text, &decoded); err != nil || !bytes.Equal(text, must(json.Marshal(decoded))) {
		t.Errorf("a copy of the index would get another digest (error %v): %s", err, text)
	}
	var platforms []string
	for _, descriptor := range must(index.IndexManifest()).Manifests {
		platform, image := descriptor.Platform.String(), must(index.Image(descriptor.Digest))
		platforms = append(platforms, platform)
		config := must(image.ConfigFile()).Config
		if config.User != "65532:65532" || config.WorkingDir != "/" || config.Entrypoint != nil ||
			!slices.Equal(config.Cmd, []string{"/cluster-autoscaler"}) {
			t.Errorf("%s: configuration is %+v", platform, config)
		}
		files := unpack(t, mutate.Extract(image))
		if got := files["cluster-autoscaler"]; string(got.content) != platform || got.mode != 0o755 {
			t.Errorf("%s: the binary is %q with mode %o", platform, got.content, got.mode)
		}
		if got := files["etc/ssl/certs/ca-certificates.crt"]; !x509.NewCertPool().AppendCertsFromPEM(got.content) || got.mode != 0o644 {
			t.Errorf("%s: no CA roots that the user can read", platform)
		}
	}
	if want := []string{"linux/amd64", "linux/arm64"}; !slices.Equal(platforms, want) {
		t.Errorf("platforms are %v, want %v", platforms, want)
	}
}

func TestArchivesHoldTheBinaryAndMatchTheirChecksums(t *testing.T) {
	folder := must(build(t, "archives", "v1.2.3", "linux/amd64", "darwin/arm64"))
	var sums string
	for _, platform := range []string{"linux/amd64", "darwin/arm64"} {
		base := "cluster-autoscaler-v1.2.3-" + strings.ReplaceAll(platform, "/", "-")
		packed := must(os.ReadFile(filepath.Join(folder, base+".tar.gz")))
		sums += fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(packed), base)
		files := unpack(t, must(gzip.NewReader(bytes.NewReader(packed))))
		if got := files[base+"/cluster-autoscaler"]; string(got.content) != platform || got.mode != 0o755 {
			t.Errorf("%s: the binary is %q with mode %o", platform, got.content, got.mode)
		}
		if got := files[base+"/LICENSE"]; string(got.content) != "terms" {
			t.Errorf("%s: the licence is %q", platform, got.content)
		}
		for _, example := range must(os.ReadDir("../../examples")) {
			name := "examples/" + example.Name()
			if !bytes.Equal(files[base+"/"+name].content, must(os.ReadFile("../../"+name))) {
				t.Errorf("%s: the archive lacks %s", platform, name)
			}
		}
	}
	if got := string(must(os.ReadFile(filepath.Join(folder, "SHA256SUMS")))); got != sums {
		t.Errorf("SHA256SUMS is\n%swant\n%s", got, sums)
	}
}

func TestOutputDoesNotDependOnTheClockOrTheFolder(t *testing.T) {
	for _, command := range []string{"image", "archives"} {
		synctest.Test(t, func(t *testing.T) {
			output := func() map[string]string {
				files, folder := map[string]string{}, os.DirFS(must(build(t, command, "v1.2.3", "linux/amd64", "linux/arm64")))
				if err := fs.WalkDir(folder, ".", func(path string, e fs.DirEntry, err error) error {
					if err == nil && !e.IsDir() {
						files[path] = string(must(fs.ReadFile(folder, path)))
					}
					return err
				}); err != nil {
					t.Fatal(err)
				}
				return files
			}
			first := output()
			time.Sleep(time.Hour)
			if !maps.Equal(first, output()) {
				t.Errorf("%s: two runs wrote different files", command)
			}
		})
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	for _, test := range []struct{ command, version, platform, want string }{
		{"archives", "release/1", "linux/amd64", `version "release/1"`},
		{"archives", "", "linux/amd64", `version ""`},
		{"archives", "v1", "amd64", "is not OS/ARCH=BINARY"},
		{"image", "v1", "darwin/arm64", "needs a Linux binary"},
		{"push", "v1", "linux/amd64", "usage:"},
	} {
		if _, err := build(t, test.command, test.version, test.platform); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}
