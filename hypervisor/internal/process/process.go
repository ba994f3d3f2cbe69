// Package process identifies processes across pid reuse, reboots and namespaces, and reads what /proc says
// of them.
package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Identity names one process for all time.
type Identity struct {
	PID        int    `json:"pid"`
	StartTicks uint64 `json:"start_ticks"`
	BootID     string `json:"boot_id"`
}

var errExited = errors.New("the process has exited")

// Identify returns the identity of a live process.
func Identify(pid int) (Identity, error) {
	id, _, err := readStat(pid)
	return id, err
}

func readStat(pid int) (id Identity, parentPID int, err error) {
	boot, err := BootID()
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
	id.StartTicks = hostTicks(id.StartTicks, boottimeOffset())
	return id, parentPID, nil
}

// parseStat gives an identity that has only its start time.
func parseStat(stat string) (id Identity, parentPID int, err error) {
	// These positions count from the end of the command's name, which may hold any character.
	const state, parent, threads, startTime = 0, 1, 17, 19
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startTime {
		return id, 0, errors.New("the process's stat file in /proc is truncated")
	}
	// A process whose first thread has left shows as a zombie while its others run on.
	threadCount, _ := strconv.Atoi(fields[threads])
	if (fields[state] == "Z" || fields[state] == "X") && threadCount <= 1 {
		return id, 0, errExited
	}
	ticks, err := strconv.ParseUint(fields[startTime], 10, 64)
	parentPID, _ = strconv.Atoi(fields[parent])
	return Identity{StartTicks: ticks}, parentPID, err
}

// Is reports whether an identity, which may have been stored, names the process that was just identified.
func (id Identity) Is(now Identity) bool {
	// A time namespace whose offset is not whole ticks can move a start time by one. No pid is reused that soon.
	near := func(ticks uint64) bool { return max(ticks, now.StartTicks)-min(ticks, now.StartTicks) <= 1 }
	// An earlier release stored start times as its own time namespace showed them.
	sameStart := near(id.StartTicks) || near(hostTicks(id.StartTicks, boottimeOffset()))
	return id.PID == now.PID && id.BootID == now.BootID && sameStart
}

// verify returns errExited if the process is gone, and another error if there is no telling.
func (id Identity) verify() error {
	now, err := Identify(id.PID)
	if err == nil && !id.Is(now) {
		return errExited
	}
	return err
}

// Exited reports whether the process is known to be gone. In doubt, it is not.
func (id Identity) Exited() bool {
	return errors.Is(id.verify(), errExited)
}

// DescribePIDs lists the first few of some pids for people.
func DescribePIDs(pids []int) string {
	const maxShown = 8
	var shown []string
	for _, pid := range pids[:min(len(pids), maxShown)] {
		shown = append(shown, strconv.Itoa(pid))
	}
	text := "pid " + strings.Join(shown, ", ")
	if len(pids) > maxShown {
		text += fmt.Sprintf(" and %d more", len(pids)-maxShown)
	}
	return text
}
