package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// writeArchives writes one archive for each binary, and their checksums as sha256sum prints them.
func (r release) writeArchives(folder string, report io.Writer) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, b := range r.binaries {
		base := fmt.Sprintf("%s-%s-%s-%s", program, r.version, b.os, b.arch)
		packed, err := pack(r.date,
			entry{name: base + "/", mode: 0o755},
			entry{name: base + "/LICENSE", mode: 0o644, content: r.license},
			entry{name: base + "/" + program, mode: 0o755, content: b.content},
		)
		if err != nil {
			return err
		}
		name := base + ".tar.gz"
		if err := os.WriteFile(filepath.Join(folder, name), packed, 0o644); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(packed), name)
	}
	if err := os.WriteFile(filepath.Join(folder, "SHA256SUMS"), sums, 0o644); err != nil {
		return err
	}
	_, err := report.Write(sums)
	return err
}
