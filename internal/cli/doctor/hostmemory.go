package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// availableRAM returns the kernel's estimate of how much more memory can be used without paging.
func availableRAM(root fs.FS) (uint64, error) {
	info, err := fs.ReadFile(root, "proc/meminfo")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(info)) {
		var kibibytes uint64
		if _, err := fmt.Sscanf(line, "MemAvailable: %d kB", &kibibytes); err == nil {
			return kibibytes << 10, nil
		}
	}
	return 0, errors.New("/proc/meminfo has no MemAvailable")
}

// memoryLimit is a cgroup's limit, and the file that sets it. It is zero if there is none.
type memoryLimit struct {
	bytes uint64
	file  string
}

// unlimitedBytes is below the figure by which cgroup v1 means no limit, which depends on the page size.
const unlimitedBytes = 1 << 62

// memoryLimitOf returns the lowest limit of a process's cgroup and of its ancestors.
func memoryLimitOf(root fs.FS, pid int) (lowest memoryLimit, err error) {
	table, err := fs.ReadFile(root, fmt.Sprintf("proc/%d/cgroup", pid))
	if err != nil {
		return lowest, err
	}
	mount, cgroup, names := memoryController(string(table))
	if !path.IsAbs(cgroup) || cgroup != path.Clean(cgroup) {
		return lowest, errors.New("it is outside this process's cgroup namespace")
	}
	if _, err := fs.Stat(root, mount); err != nil {
		return lowest, err
	}
	for ; ; cgroup = path.Dir(cgroup) {
		for _, name := range names {
			file := path.Join(mount, cgroup, name)
			text, _ := fs.ReadFile(root, file) // it is missing at the root, and where the controller is off
			bytes, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
			if err == nil && bytes < unlimitedBytes && (lowest.file == "" || bytes < lowest.bytes) {
				lowest = memoryLimit{bytes, "/" + file}
			}
		}
		if cgroup == "/" {
			return lowest, nil
		}
	}
}

// memoryController reads /proc/PID/cgroup. It returns where the memory controller is mounted, the process's cgroup in
// it, and the names of the files that limit it. Above memory.high, the kernel all but stops a process that allocates.
func memoryController(table string) (mount, cgroup string, names []string) {
	for line := range strings.Lines(table) {
		switch fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			return "sys/fs/cgroup/memory", fields[2], []string{"memory.limit_in_bytes"}
		case fields[1] == "":
			cgroup = fields[2]
		}
	}
	return "sys/fs/cgroup", cgroup, []string{"memory.max", "memory.high"}
}
