package main

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// user is numeric because the kubelet cannot check runAsNonRoot against a name.
const user = "65532:65532"

// writeImage writes an OCI layout with one entry: an index of the Linux binaries' images.
func (r release) writeImage(folder string, report io.Writer) error {
	var images []mutate.IndexAddendum
	for _, b := range r.binaries {
		if b.os != "linux" {
			continue
		}
		image, err := r.image(b)
		if err != nil {
			return fmt.Errorf("making the image for %s: %w", b.arch, err)
		}
		images = append(images, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: b.os, Architecture: b.arch}}})
	}
	if len(images) == 0 {
		return fmt.Errorf("an image needs a Linux binary, and none of the %d given is one", len(r.binaries))
	}
	index := mutate.AppendManifests(empty.Index, images...)
	path, err := layout.Write(folder, empty.Index)
	if err == nil {
		err = path.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": r.version}))
	}
	if err != nil {
		return fmt.Errorf("writing the layout: %w", err)
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(report, r.version, digest)
	return err
}

func (r release) image(b binary) (v1.Image, error) {
	packed, err := pack(r.date,
		entry{name: "LICENSE", mode: 0o644, content: r.license},
		entry{name: program, mode: 0o755, content: b.content},
		entry{name: "etc/", mode: 0o755},
		entry{name: "etc/group", mode: 0o644, content: []byte("nonroot:x:65532:\n")},
		entry{name: "etc/passwd", mode: 0o644, content: []byte("nonroot:x:" + user + "::/:\n")},
		entry{name: "etc/ssl/", mode: 0o755},
		entry{name: "etc/ssl/certs/", mode: 0o755},
		entry{name: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, content: rootCertificates()},
		entry{name: "tmp/", mode: 0o1777}, // for log files, with --logtostderr=false
	)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil },
		tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	created := v1.Time{Time: r.date}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	// As in upstream's image, there is no entrypoint, and existing manifests run ./cluster-autoscaler from /.
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: b.os, Architecture: b.arch, Created: created, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User: user, WorkingDir: "/", Cmd: []string{"/" + program},
			Labels: map[string]string{
				"org.opencontainers.image.title":    program,
				"org.opencontainers.image.version":  r.version,
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: created}})
}

// rootCertificates returns Mozilla's roots, without those that it trusts only up to a date, which PEM cannot say.
func rootCertificates() []byte {
	var text []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}
