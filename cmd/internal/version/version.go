// Package version is what the commands print for -version.
package version

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// Describe takes the version that a release has linked in, or else the module's.
func Describe(linked string) string {
	if info, ok := debug.ReadBuildInfo(); ok && linked == "" {
		linked = info.Main.Version
	}
	return fmt.Sprintf("%s (%s, %s/%s)", linked, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
