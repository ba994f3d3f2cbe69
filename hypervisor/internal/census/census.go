// Package census finds the processes that a driver's list means.
//
// A driver may list a process under the pid that it has in its own namespace, which on the host is
// some other process's. So a number stands for a process only if exactly one that has the driver
// loaded answers to it, here or in its own namespace.
package census

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// retryPeriod spares /proc a search each second for a number that nobody answers to.
const retryPeriod = 5 * time.Second

// Holder is a process with memory on a device.
type Holder struct {
	process.Identity
	Bytes uint64
	// Number is the driver's for it.
	Number int
}

// Count is who holds a device's memory.
type Count struct {
	// Holders are in the order of their numbers.
	Holders []Holder
	// UnknownBytes are listed under numbers that stand for no process, or for several.
	UnknownBytes uint64
}

// Find returns the holder with a pid of the host.
func (c Count) Find(pid int) (Holder, bool) {
	for _, holder := range c.Holders {
		if holder.PID == pid {
			return holder, true
		}
	}
	return Holder{}, false
}

// Resolver remembers what one device's numbers meant. It is not safe for concurrent use.
type Resolver struct {
	isDriverFile func(path string) bool
	survey       *process.Survey
	known        map[int]meaning
	exits        process.Watch
}

type meaning struct {
	who process.Identity // zero if there is not just one
	// entries is how often the number was listed. One more may be another process.
	entries int
	found   time.Time
}

// NewResolver returns a resolver that knows nothing yet.
func NewResolver(survey *process.Survey, isDriverFile func(path string) bool) *Resolver {
	return &Resolver{survey: survey, isDriverFile: isDriverFile}
}

// Resolve turns a driver's list into a count.
func (r *Resolver) Resolve(listed []device.Process) (count Count) {
	entries, bytes := map[int]int{}, map[int]uint64{}
	for _, p := range listed {
		entries[p.PID]++
		bytes[p.PID] = max(bytes[p.PID], p.MemoryBytes)
	}
	nested := sync.OnceValue(r.survey.Nested)
	known, exited := make(map[int]meaning, len(entries)), r.exited(entries)
	for _, number := range slices.Sorted(maps.Keys(entries)) {
		m := r.known[number]
		if m.entries != entries[number] || exited[m.who] || m.who.PID == 0 && time.Since(m.found) > retryPeriod {
			pids := []int{number}
			for _, pid := range nested()[number] {
				if entries[pid] == 0 { // otherwise the driver knows it by the host's pid
					pids = append(pids, pid)
				}
			}
			m = meaning{r.onlyUser(pids), entries[number], time.Now()}
		}
		if known[number] = m; m.who.PID == 0 {
			count.UnknownBytes += bytes[number]
		} else {
			count.Holders = append(count.Holders, Holder{m.who, bytes[number], number})
		}
	}
	r.known = known
	return count
}

// exited returns the processes that are gone, of those whose numbers are still listed.
func (r *Resolver) exited(entries map[int]int) map[process.Identity]bool {
	processes := make([]process.Identity, 0, len(r.known))
	for number, m := range r.known {
		if entries[number] > 0 && m.who.PID != 0 {
			processes = append(processes, m.who)
		}
	}
	return r.exits.Exited(processes)
}

// onlyUser returns the one of some processes that has the driver loaded. One that is closed to the
// hypervisor may have, so then there is no telling.
func (r *Resolver) onlyUser(pids []int) (user process.Identity) {
	for _, pid := range pids {
		id, err := process.Identify(pid)
		if err != nil {
			continue
		}
		files, err := id.MappedFiles()
		uses := slices.ContainsFunc(files, r.isDriverFile)
		if errors.Is(err, fs.ErrPermission) || (uses && user.PID != 0) {
			return process.Identity{}
		} else if uses {
			user = id
		}
	}
	return user
}
