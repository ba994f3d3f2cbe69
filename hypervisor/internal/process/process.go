// Package process tells whether a process is still the one that it was, pid reuse and reboots
// notwithstanding, and reads what /proc says of it.
package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// Identity names one process for all time.
type Identity struct {
	PID        int    `json:"pid"`
	StartTicks uint64 `json:"start_ticks"`
	BootID     string `json:"boot_id"`
}

var errExited = errors.New("the process has exited")

var bootID = sync.OnceValues(func() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
})

// Identify returns the identity of a live process.
func Identify(pid int) (Identity, error) {
	id, _, err := readStat(pid)
	return id, err
}

func readStat(pid int) (id Identity, parentPID int, err error) {
	boot, err := bootID()
	if err != nil {
		return id, 0, err
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return id, 0, errExited
	} else if err != nil {
		return id, 0, err
	}

	id, parentPID, err = parseStat(string(stat))
	if err != nil {
		return Identity{}, 0, fmt.Errorf("pid %d: %w", pid, err)
	}
	id.PID, id.BootID = pid, boot
	return id, parentPID, nil
}

// parseStat gives an identity that has only its start time.
func parseStat(stat string) (id Identity, parentPID int, err error) {
	// These positions count from the end of the command's name, which may hold any character.
	const state, parent, threads, startTime = 0, 1, 17, 19
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startTime {
		return id, 0, errors.New("its stat in /proc is too short")
	}
	// A process whose first thread has left shows as a zombie while its others run on.
	if count, _ := strconv.Atoi(fields[threads]); (fields[state] == "Z" || fields[state] == "X") && count <= 1 {
		return id, 0, errExited
	}
	ticks, err := strconv.ParseUint(fields[startTime], 10, 64)
	parentPID, _ = strconv.Atoi(fields[parent])
	return Identity{StartTicks: ticks}, parentPID, err
}

// Exited reports whether the process is known to be gone. In doubt, it is not.
func (id Identity) Exited() bool {
	now, err := Identify(id.PID)
	return errors.Is(err, errExited) || (err == nil && now != id)
}
