package containers

import (
	"fmt"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
)

// killParent kills the parent of one of the test's processes.
func killParent(t testing.TB, pid int) {
	t.Helper()
	parent, err := strconv.Atoi(regexp.MustCompile(`PPid:\s*(\d+)`).FindStringSubmatch(
		must.ReadFile(t, fmt.Sprintf("/proc/%d/status", pid)))[1])
	must.NoError(t, err)
	must.Contain(t, must.ReadFile(t, fmt.Sprintf("/proc/%d/comm", parent)), "containerd-shim")
	must.NoError(t, syscall.Kill(parent, syscall.SIGKILL))
}
