package remote

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// stop returns once every thread of a process has stopped.
func stop(t testing.TB, pid int) {
	t.Helper()
	rig.Signal(t, pid, syscall.SIGSTOP)
	must.Eventually(t, func() error {
		for _, path := range must.Glob(t, fmt.Sprintf("/proc/%d/task/*/status", pid)) {
			if status, _ := os.ReadFile(path); !strings.Contains(string(status), "(stopped)") {
				return fmt.Errorf("%s has not stopped", path)
			}
		}
		return nil
	})
}
