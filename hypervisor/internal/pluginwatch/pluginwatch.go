// Package pluginwatch knows which of Nomad's device plugins are connected, by who lists the devices.
package pluginwatch

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	// PollPeriod is how often a plugin lists the devices.
	PollPeriod = time.Second
	// timeout is how long a plugin may be silent and still count as connected.
	timeout = 10 * PollPeriod
	// pluginComm is the plugin's name, as the kernel cuts it.
	pluginComm = "nomad-device-pr\n"
)

// Plugin is a running device plugin.
type Plugin struct{ PID, UID int }

// Callers is safe for concurrent use. Its zero value has seen nobody.
type Callers struct {
	mu   sync.Mutex
	seen map[Plugin]time.Time
}

// Note records that a process has listed the devices.
func (c *Callers) Note(pid, uid int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen == nil {
		c.seen = map[Plugin]time.Time{}
	}
	c.expire()
	c.seen[Plugin{pid, uid}] = time.Now()
}

func (c *Callers) expire() {
	maps.DeleteFunc(c.seen, func(_ Plugin, last time.Time) bool { return time.Since(last) > timeout })
}

// Plugins returns the recent callers that are plugins and still run.
func (c *Callers) Plugins() []Plugin {
	c.mu.Lock()
	c.expire()
	callers := slices.SortedFunc(maps.Keys(c.seen), func(a, b Plugin) int { return a.PID - b.PID })
	c.mu.Unlock()
	return slices.DeleteFunc(callers, func(p Plugin) bool {
		comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.PID)) // it may have exited
		return string(comm) != pluginComm
	})
}

// Unseen returns those of some paths that do not lead the plugin, and so its Nomad client, to the same file.
func (p Plugin) Unseen(paths []string) (unseen []string) {
	for _, path := range paths {
		ours, err := os.Stat(path)
		if err != nil {
			continue
		}
		theirs, err := os.Stat(fmt.Sprintf("/proc/%d/root%s", p.PID, path))
		if !errors.Is(err, fs.ErrPermission) && !os.SameFile(ours, theirs) {
			unseen = append(unseen, path)
		}
	}
	return unseen
}
