package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// RemoveDir removes the host's directory. It first detaches what a Nomad client has left mounted there, and
// removes nothing if it cannot.
func (h *Host) RemoveDir() error {
	dir, err := filepath.EvalSymlinks(h.Dir)
	if err != nil {
		return err
	}
	table, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return err
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for _, line := range slices.Backward(strings.Split(string(table), "\n")) {
		fields := strings.Fields(line)
		if len(fields) < 2 || !strings.HasPrefix(unescape.Replace(fields[1]), dir+"/") {
			continue
		}
		if err := syscall.Unmount(unescape.Replace(fields[1]), syscall.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %s: %w", fields[1], err)
		}
	}
	return os.RemoveAll(dir)
}
