package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// writeArchives writes one archive for each binary, and their checksums as sha256sum prints them.
func (r release) writeArchives(folder, examplesFolder string, report io.Writer) error {
	examples, err := readExamples(examplesFolder)
	if err != nil {
		return fmt.Errorf("reading the examples: %w", err)
	}
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, b := range r.binaries {
		base := fmt.Sprintf("%s-%s-%s-%s", program, r.version, b.os, b.arch)
		entries := append([]entry{
			{name: "", mode: 0o755},
			{name: "LICENSE", mode: 0o644, content: r.license},
			{name: program, mode: 0o755, content: b.content},
		}, examples...)
		for i := range entries {
			entries[i].name = base + "/" + entries[i].name
		}
		packed, err := pack(r.date, entries...)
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
	_, err = report.Write(sums)
	return err
}

// readExamples returns the files that the README's commands need beside the binary.
func readExamples(folder string) ([]entry, error) {
	files, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	entries := []entry{{name: "examples/", mode: 0o755}}
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".yaml" {
			continue // an editor's backup, or a file manager's index
		}
		content, err := os.ReadFile(filepath.Join(folder, file.Name()))
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry{name: "examples/" + file.Name(), mode: 0o644, content: content})
	}
	return entries, nil
}
