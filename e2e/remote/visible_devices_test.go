package remote

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestStubRemoteClientSelectsAmongTheWorkersDevices(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:3")
	for name, prefix := range map[string][]string{
		"a grant":             {"run", "--devices", "2", "--shares", "10", "--"},
		"its own selection":   {"run", "--devices", "3", "--shares", "10", "--", "env", "CUDA_VISIBLE_DEVICES=2,1"},
		"a host with no stub": {"sim", "run", "h100:2", "--"},
	} {
		w := remoterig.StartWorkerIn(h, func(command ...string) *exec.Cmd {
			return h.Prorata(append(prefix, command...)...)
		})
		list := func(env ...string) (uuids, stderr string) {
			cmd := w.Command(h.Tree.Probe(), "devices")
			cmd.Env = append(cmd.Env, env...)
			result := must.Run(t, cmd)
			return testbed.ParseSteps(result.Stdout)[0]["uuids"], result.Stderr
		}
		all, _ := list()
		first, second, _ := strings.Cut(all, ",")
		must.Equal(t, "the devices of a worker with "+name, strings.Count(all, ","), 1)
		for _, c := range []struct {
			selection, want string
			isExplained     bool
		}{
			{"1", second, false}, {"1, 0", second + "," + first, false}, {"0,2,1", first, false},
			{"", "", false}, {"-1", "", false}, {"2", "", true}, {"256", "", true}, {"GPU-" + first, "", true},
		} {
			what := "CUDA_VISIBLE_DEVICES=" + c.selection
			uuids, stderr := list(what)
			must.Equal(t, what+" and a worker with "+name, uuids, c.want)
			isExplained := strings.Contains(stderr, "by number")
			must.Equal(t, "whether "+what+" is explained by "+stderr, isExplained, c.isExplained)
		}
	}
}
