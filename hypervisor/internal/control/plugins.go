package control

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/allocator"
)

const (
	// pluginPollPeriod is how often a plugin lists the devices.
	pluginPollPeriod = time.Second
	// pluginTimeout is how long a plugin may be silent and still count as connected.
	pluginTimeout = 10 * pluginPollPeriod
	// pluginComm is the plugin's name, as the kernel truncates it.
	pluginComm = "nomad-device-pr\n"
)

// pluginTracker knows which of Nomad's device plugins are connected, by who lists the devices. It is safe for
// concurrent use, and its zero value has seen nobody.
type pluginTracker struct {
	lastSeen sync.Map // of time.Time, by allocator.Caller
}

// note records that a process has listed the devices, and forgets those that have been silent.
func (t *pluginTracker) note(caller allocator.Caller) {
	t.lastSeen.Store(caller, time.Now())
	for other, seen := range t.lastSeen.Range {
		if time.Since(seen.(time.Time)) > pluginTimeout {
			t.lastSeen.CompareAndDelete(other, seen)
		}
	}
}

// connected returns the recent callers that are plugins and still run.
func (t *pluginTracker) connected() (plugins []allocator.Caller) {
	for key, seen := range t.lastSeen.Range {
		caller := key.(allocator.Caller)
		comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", caller.PID)) // it may have exited
		if string(comm) == pluginComm && time.Since(seen.(time.Time)) <= pluginTimeout {
			plugins = append(plugins, caller)
		}
	}
	slices.SortFunc(plugins, func(a, b allocator.Caller) int { return a.PID - b.PID })
	return plugins
}

// unseenBy returns those of some paths that do not lead a plugin, and so its Nomad client, to the same file.
func unseenBy(pid int, paths []string) (unseen []string) {
	for _, path := range paths {
		ours, err := os.Stat(path)
		if err != nil {
			continue
		}
		theirs, err := os.Stat(fmt.Sprintf("/proc/%d/root%s", pid, path))
		if !errors.Is(err, fs.ErrPermission) && !os.SameFile(ours, theirs) {
			unseen = append(unseen, path)
		}
	}
	return unseen
}
