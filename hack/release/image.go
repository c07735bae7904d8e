package main

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// user is numeric because the kubelet cannot check runAsNonRoot against a name.
const user = "65532:65532"

// writeImage writes an OCI layout with one entry: an index of the Linux binaries' images.
func (r release) writeImage(folder string, report io.Writer) error {
	path, err := layout.Write(folder, empty.Index)
	if err != nil {
		return fmt.Errorf("creating the layout: %w", err)
	}
	// Tools that copy an index encode it again with these types. Starting from them keeps the digest.
	index := oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageIndex}
	for _, b := range r.binaries {
		if b.os != "linux" {
			continue
		}
		descriptor, err := r.writePlatform(path, b)
		if err != nil {
			return fmt.Errorf("writing the image for %s: %w", b.arch, err)
		}
		index.Manifests = append(index.Manifests, descriptor)
	}
	if len(index.Manifests) == 0 {
		return fmt.Errorf("an image needs a Linux binary, and none of the %d given is one", len(r.binaries))
	}
	hash, err := r.writeIndex(path, index)
	if err != nil {
		return fmt.Errorf("writing the index: %w", err)
	}
	_, err = fmt.Fprintln(report, r.version, hash)
	return err
}

func (r release) writeIndex(path layout.Path, index oci.Index) (v1.Hash, error) {
	text, err := json.Marshal(index)
	if err != nil {
		return v1.Hash{}, err
	}
	hash, size, err := v1.SHA256(bytes.NewReader(text))
	if err != nil {
		return v1.Hash{}, err
	}
	if err := path.WriteBlob(hash, io.NopCloser(bytes.NewReader(text))); err != nil {
		return v1.Hash{}, err
	}
	return hash, path.AppendDescriptor(v1.Descriptor{
		MediaType: types.OCIImageIndex, Digest: hash, Size: size, Annotations: map[string]string{oci.AnnotationRefName: r.version},
	})
}

func (r release) writePlatform(path layout.Path, b binary) (oci.Descriptor, error) {
	image, err := r.image(b)
	if err != nil {
		return oci.Descriptor{}, err
	}
	manifest, err := image.RawManifest()
	if err != nil {
		return oci.Descriptor{}, err
	}
	return oci.Descriptor{
		MediaType: oci.MediaTypeImageManifest, Digest: digest.FromBytes(manifest), Size: int64(len(manifest)),
		Platform: &oci.Platform{OS: b.os, Architecture: b.arch},
	}, path.WriteImage(image)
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
			Labels: map[string]string{oci.AnnotationTitle: program, oci.AnnotationVersion: r.version, oci.AnnotationLicenses: "Apache-2.0"},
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
