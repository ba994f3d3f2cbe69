package nomad

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestRemoteExampleJobsRun(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	prorata := c.Tree.Program("prorata")
	withProrata := strings.Replace(c.Agent.Config, "chroot_env {\n",
		fmt.Sprintf("chroot_env {\n%[1]q = %[1]q\n%[2]q = %[2]q\n", prorata, remoterig.Library(c.Host, "")), 1)
	for _, library := range strings.Fields(
		must.Succeed(t, exec.Command("ldd", prorata, filepath.Join(c.Tree.Remote(), "libcuda.so.1"),
			filepath.Join(c.Tree.SimulatedToolkit(), "libcudnn.so.9")))) {
		source, err := filepath.EvalSymlinks(library)
		if err == nil && filepath.IsAbs(library) && !strings.Contains(withProrata, fmt.Sprintf("= %q", library)) {
			withProrata = strings.Replace(withProrata, "chroot_env {\n",
				fmt.Sprintf("chroot_env {\n%q = %q\n", source, library), 1)
		}
	}
	c.Agent.Config = withProrata
	c.Restartable().Up()
	withGPU, err := testbed.Node(c.Nomad)
	must.NoError(t, err)
	for _, job := range []string{"gpu-worker", "remote-client"} {
		must.Succeed(t, c.Agent.Command("var", "put", "nomad/jobs/"+job, "token=shared"))
	}
	must.Succeed(t, c.Agent.Command("job", "run", "-detach", "-var", "prorata="+prorata,
		"-var", "library_path="+c.Tree.SimulatedToolkit(), "../../examples/nomad/gpu-worker.nomad.hcl"))
	served := c.AwaitStatus("gpu-worker", nomad.AllocClientStatusRunning)
	must.Eventually(t, func() error {
		if log, err := testbed.Output(c.Nomad, "gpu-worker", "stderr"); !strings.Contains(log, "cuDNN 9") ||
			!strings.Contains(log, "listens") {
			return errors.Join(err, errors.New("the worker does not listen, with its libraries: "+log))
		}
		return nil
	})
	_, err = c.Nomad.Nodes().ToggleEligibility(withGPU.ID, false, nil)
	must.NoError(t, err)

	bare := nomadrig.NewCluster(t, "")
	bare.Agent.Config, bare.Agent.Role, bare.Agent.Join = withProrata, testbed.Client, c.Agent.Join
	c.StartAgent(bare.Agent)
	command, err := json.Marshal([]string{c.Tree.Probe(), "info", "work", "take=30GiB"})
	must.NoError(t, err)
	must.Succeed(t, c.Agent.Command("job", "run", "-detach", "-var", "prorata="+prorata,
		"-var", "command="+string(command), "../../examples/nomad/remote-client.nomad.hcl"))
	if c.AwaitStatus("remote-client", nomad.AllocClientStatusComplete).NodeID == served.NodeID {
		t.Fatal("the client ran on the node with the GPU")
	}
	steps := c.Steps("remote-client", 3)
	must.Equal(t, "the results", rig.Results(steps), "0 0 2")
	must.Equal(t, "total memory and whether data is intact", fmt.Sprint(steps[0]["total"], steps[1]["intact"]),
		fmt.Sprint(enginerig.Quarter, "1"))
}
