package hypervisor

import (
	"os"
	"slices"
	"strconv"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// RunningTenants returns the pids of the processes that show signs of a grant, by the grant's ID. It
// needs no hypervisor, socket or state folder, and sees only what its user may see in /proc.
func RunningTenants() (map[string][]int, error) {
	entries, err := os.ReadDir("/proc")
	tenants := map[string][]int{}
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		p, gone := process.Identify(pid)
		if gone != nil {
			continue
		}
		traces, _ := grantdir.Root{}.Traces(p) // what could be read counts
		for _, trace := range traces {
			if !slices.Contains(tenants[trace.ID], pid) {
				tenants[trace.ID] = append(tenants[trace.ID], pid)
			}
		}
	}
	return tenants, err
}
