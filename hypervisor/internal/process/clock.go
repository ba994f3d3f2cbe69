package process

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of start times. Linux fixes it for user space, whatever the kernel's own rate.
const tick = 10 * time.Millisecond

// BootID names this boot of the host.
var BootID = sync.OnceValues(func() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
})

// boottimeOffset is what our time namespace adds to the host's CLOCK_BOOTTIME, and so to the start times that
// /proc shows us. It is taken off again, so that a stored time means the same to the next hypervisor.
var boottimeOffset = sync.OnceValue(func() time.Duration { return clockOffset("boottime", unix.CLOCK_BOOTTIME) })

var monotonicOffset = sync.OnceValue(func() time.Duration { return clockOffset("monotonic", unix.CLOCK_MONOTONIC) })

func clockOffset(name string, number int) time.Duration {
	offsets, _ := os.ReadFile("/proc/self/timens_offsets") // a kernel without time namespaces has no such file
	return parseOffset(string(offsets), name, number)
}

func parseOffset(offsets, name string, number int) time.Duration {
	for line := range strings.Lines(offsets) {
		fields := strings.Fields(line)
		// Linux 5.6 gives the clock's number, and later kernels its name.
		if len(fields) == 3 && (fields[0] == name || fields[0] == strconv.Itoa(number)) {
			seconds, _ := strconv.ParseInt(fields[1], 10, 64)
			nanoseconds, _ := strconv.ParseInt(fields[2], 10, 64)
			return time.Duration(seconds)*time.Second + time.Duration(nanoseconds)
		}
	}
	return 0
}

// Uptime returns the time since the host booted. Setting the wall clock does not change it.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every supported kernel has this clock
	return time.Duration(now.Nano()) - boottimeOffset()
}

// Monotonic returns the host's CLOCK_MONOTONIC, by which the stub keeps its times.
func Monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every supported kernel has this clock
	return time.Duration(now.Nano()) - monotonicOffset()
}

// NextTick returns a start time that no process which exists now has reached.
func NextTick() uint64 {
	return uint64(Uptime()/tick) + 1
}

// hostTicks turns a start time in /proc into the host's. Both sums wrap round as the kernel's does, which
// matters for a process that started before a negative offset's zero.
func hostTicks(seen uint64, offset time.Duration) uint64 {
	// The kernel has rounded down, so the middle of the tick is the best guess of what it had.
	return (seen*uint64(tick) + uint64(tick/2) - uint64(offset)) / uint64(tick)
}
