package outgoing

import (
	"syscall"
	"time"

	"github.com/ratelimiter/ratelimiter/bench/measure"
)

// cpuTime is how much CPU this process has used, plus a constant.
func cpuTime() time.Duration {
	var created, exited, kernel, user syscall.Filetime
	measure.Check(syscall.GetProcessTimes(measure.Must(syscall.GetCurrentProcess()), &created, &exited, &kernel, &user))
	return time.Duration(kernel.Nanoseconds() + user.Nanoseconds())
}
