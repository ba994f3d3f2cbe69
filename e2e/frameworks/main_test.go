//go:build frameworks

package frameworks

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestMain(m *testing.M) { need.Main(m) }

// launcher makes a command that runs on a share of a simulated GPU.
type launcher func(command ...string) *exec.Cmd

// onEachRoute runs a test through a worker, and under a local grant. The share has [rig.ClientShare], and any further
// flags of `prorata run`.
func onEachRoute(t *testing.T, test func(t *testing.T, h rig.Host, launch launcher), flags ...string) {
	t.Helper()
	t.Parallel()
	for _, route := range []string{"remote", "local"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			h := rig.StartHost(t, "h100:1,real-memory")
			tenant := func(command ...string) *exec.Cmd {
				args := append([]string{"run", "--memory", fmt.Sprint(rig.ClientShare, "B")}, flags...)
				return h.Prorata(append(append(args, "--"), command...)...)
			}
			if route == "remote" {
				test(t, h, remoterig.StartWorkerIn(h, tenant, "--library-path", h.Tree.SimulatedToolkit()).Command)
				return
			}
			test(t, h, func(command ...string) *exec.Cmd { return tenant(withOurRuntime(h, command...)...) })
		})
	}
}

// withOurRuntime returns a command for a local tenant that preloads our runtime and the simulated cuBLAS and cuDNN.
func withOurRuntime(h rig.Host, command ...string) []string {
	preload := append(must.Glob(h.T, h.Tree.SimulatedToolkit(), "*.so.12"),
		filepath.Join(h.Tree.SimulatedToolkit(), "libcudnn.so.9"), filepath.Join(h.Tree.Remote(), "libcudart.so.12"))
	// The simulated libraries need the driver, which only the tenant has.
	return append([]string{"sh", "-c", `LD_PRELOAD=$LD_PRELOAD:$0 exec "$@"`, strings.Join(preload, ":")}, command...)
}

var unsupported = regexp.MustCompile(`prorata: .*(not supported|cannot run|failed)`)

// succeed fails the test if the command fails, or if it has made a call that is not supported.
func succeed(t *testing.T, cmd *exec.Cmd) must.Result {
	t.Helper()
	result := must.Run(t, cmd)
	if result.Code != 0 || unsupported.MatchString(result.Stderr) {
		t.Fatalf("%v exited with %d:\n%s%s", cmd.Args, result.Code, result.Stdout, result.Stderr)
	}
	return result
}
