package enforcer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/deadline"
	"github.com/prorata-gpu/prorata/hypervisor/internal/inventory"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

const (
	// retryPeriod spares /proc a search each second for a pid that resolves to no process.
	retryPeriod = 5 * time.Second
	// mapsTimeout keeps a process that stalls the reading of its memory map from failing the whole count.
	mapsTimeout = countTimeout / 2
)

// Holder is a process with memory on a device.
type Holder struct {
	process.Identity
	Bytes uint64
	// DriverPID is the pid under which the driver lists it.
	DriverPID int
}

// processCount is who holds a device's memory.
type processCount struct {
	// holders are in the order of the driver's pids.
	holders []Holder
	// unknownBytes are listed under pids that stand for no process, or for several.
	unknownBytes uint64
}

// bytesOf returns what the process with a pid of the host holds.
func (c processCount) bytesOf(pid int) uint64 {
	for _, holder := range c.holders {
		if holder.PID == pid {
			return holder.Bytes
		}
	}
	return 0
}

// pidResolver finds the processes that a driver's list means, and caches them. It is not safe for concurrent use.
//
// A driver may list a process under the pid that it has in its own namespace, which on the host is some other
// process's. So a listed pid stands for a process only if exactly one that has the driver loaded has that pid,
// here or in its own namespace.
type pidResolver struct {
	calls   *deadline.Calls
	scanner *process.Scanner
	known   map[int]resolution
	exits   process.Watch
}

type resolution struct {
	process process.Identity // zero if there is not just one
	// entries is how often the pid was listed. One more may be another process.
	entries int
	at      time.Time
}

func (r *pidResolver) resolve(listed []device.Process, d inventory.Device) (count processCount) {
	entries, bytes := map[int]int{}, map[int]uint64{}
	for _, p := range listed {
		entries[p.PID]++
		bytes[p.PID] = max(bytes[p.PID], p.MemoryBytes)
	}
	nested := sync.OnceValue(r.scanner.Nested)
	known, exited := make(map[int]resolution, len(entries)), r.exited(entries)
	for _, driverPID := range slices.Sorted(maps.Keys(entries)) {
		cached := r.known[driverPID]
		retry := cached.process.PID == 0 && time.Since(cached.at) > retryPeriod
		if cached.entries != entries[driverPID] || exited[cached.process] || retry {
			pids := []int{driverPID}
			for _, pid := range nested()[driverPID] {
				if entries[pid] == 0 { // otherwise the driver knows it by the host's pid
					pids = append(pids, pid)
				}
			}
			cached = resolution{r.onlyDriverUser(pids, d), entries[driverPID], time.Now()}
		}
		known[driverPID] = cached
		if cached.process.PID == 0 {
			count.unknownBytes += bytes[driverPID]
		} else {
			count.holders = append(count.holders, Holder{cached.process, bytes[driverPID], driverPID})
		}
	}
	r.known = known
	return count
}

// exited returns the processes that are gone, of those whose pids are still listed.
func (r *pidResolver) exited(entries map[int]int) map[process.Identity]bool {
	processes := make([]process.Identity, 0, len(r.known))
	for driverPID, cached := range r.known {
		if entries[driverPID] > 0 && cached.process.PID != 0 {
			processes = append(processes, cached.process)
		}
	}
	r.exits.Track(processes)
	return r.exits.Exited(processes)
}

// onlyDriverUser returns the one of some processes that has the driver loaded. If one of them cannot be read,
// there is no telling.
func (r *pidResolver) onlyDriverUser(pids []int, d inventory.Device) (user process.Identity) {
	for _, pid := range pids {
		key := fmt.Sprint("maps ", d.UUID, " ", pid)
		id, err := deadline.Within(context.Background(), r.calls, key, mapsTimeout, func() (process.Identity, error) {
			return driverUser(pid, d.Driver)
		})
		if err != nil || id.PID != 0 && user.PID != 0 {
			return process.Identity{}
		}
		if id.PID != 0 {
			user = id
		}
	}
	return user
}

// driverUser returns the process with a pid if it has the driver loaded, and otherwise the zero value.
func driverUser(pid int, driver device.Vendor) (process.Identity, error) {
	id, err := process.Identify(pid)
	if err != nil {
		return process.Identity{}, nil //nolint:nilerr // a process that has exited uses no driver
	}
	files, err := id.MappedFiles()
	if errors.Is(err, fs.ErrPermission) {
		return process.Identity{}, err
	}
	if !slices.ContainsFunc(files, driver.IsDriverFile) {
		return process.Identity{}, nil
	}
	return id, nil
}
