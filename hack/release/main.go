// Command release packs binaries that are already built into an OCI image or into archives.
// Its output depends only on its arguments, the files that they name and the Go version.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"
)

const (
	program = "cluster-autoscaler"
	usage   = "usage: release image|archives -version V -epoch SECONDS -license FILE -examples FOLDER -out FOLDER OS/ARCH=BINARY [...]"
)

// release is what gets packed.
type release struct {
	version  string
	date     time.Time
	license  []byte
	binaries []binary
}

type binary struct {
	os, arch string
	content  []byte
}

// The version becomes part of file names and the image's name in its layout.
var validVersion = regexp.MustCompile(`^[A-Za-z0-9]+([-._+][A-Za-z0-9]+)*$`)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(args []string, report io.Writer) error {
	if len(args) == 0 {
		return errors.New(usage)
	}
	flags := flag.NewFlagSet(args[0], flag.ContinueOnError)
	version := flags.String("version", "", "the release's version")
	epoch := flags.Int64("epoch", 0, "Unix time to put on every file")
	license := flags.String("license", "", "the licence file to include")
	examples := flags.String("examples", "", "the folder of examples that each archive includes")
	out := flags.String("out", "", "the folder to create")
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	if *out == "" || flags.NArg() == 0 {
		return errors.New(usage)
	}
	if !validVersion.MatchString(*version) {
		return fmt.Errorf("version %q must be letters and digits, joined by single - . _ or +", *version)
	}
	r := release{version: *version, date: time.Unix(*epoch, 0).UTC()}
	var err error
	if r.license, err = os.ReadFile(*license); err != nil {
		return fmt.Errorf("reading the licence: %w", err)
	}
	for _, arg := range flags.Args() {
		b, err := readBinary(arg)
		if err != nil {
			return err
		}
		r.binaries = append(r.binaries, b)
	}
	switch args[0] {
	case "image":
		return r.writeImage(*out, report)
	case "archives":
		return r.writeArchives(*out, *examples, report)
	}
	return errors.New(usage)
}

func readBinary(arg string) (binary, error) {
	platform, path, hasPath := strings.Cut(arg, "=")
	system, arch, hasArch := strings.Cut(platform, "/")
	if !hasPath || !hasArch {
		return binary{}, fmt.Errorf("%q is not OS/ARCH=BINARY", arg)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return binary{}, fmt.Errorf("reading the binary for %s: %w", platform, err)
	}
	return binary{os: system, arch: arch, content: content}, nil
}
