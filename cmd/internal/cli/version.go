package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// Version is what a command prints for -version. It takes the version that a release has linked in, or else the module's.
func Version(linked string) string {
	if info, ok := debug.ReadBuildInfo(); ok && linked == "" {
		linked = info.Main.Version
	}
	return fmt.Sprintf("%s (%s, %s/%s)", linked, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
