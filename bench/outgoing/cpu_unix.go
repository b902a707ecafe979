//go:build unix

package outgoing

import (
	"syscall"
	"time"

	"github.com/ratelimiter/ratelimiter/bench/measure"
)

// cpuTime is how much CPU this process has used.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	measure.Check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
