// Package version says which release this binary is.
package version

import "runtime/debug"

// stamped is set by the linker in a release build.
var stamped string

// String returns the release, or else what the Go toolchain knows of the source.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
