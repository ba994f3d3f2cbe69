package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestRemoteExampleJobsRun(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	prorata := c.Tree.Program("prorata")
	withProrata := strings.Replace(c.agent.Config, "chroot_env {\n", fmt.Sprintf("chroot_env {\n%[1]q = %[1]q\n%[2]q = %[2]q\n", prorata, c.library("")), 1)
	for _, library := range strings.Fields(succeed(t, exec.Command("ldd", prorata, filepath.Join(c.Tree.Remote(), "libcuda.so.1")))) {
		if source, err := filepath.EvalSymlinks(library); err == nil && filepath.IsAbs(library) && !strings.Contains(withProrata, fmt.Sprintf("= %q", library)) {
			withProrata = strings.Replace(withProrata, "chroot_env {\n", fmt.Sprintf("chroot_env {\n%q = %q\n", source, library), 1)
		}
	}
	c.agent.Config = withProrata
	c.restartable().up()
	withGPU, err := testbed.Node(c.nomad)
	check(t, err)
	for _, job := range []string{"gpu-worker", "remote-client"} {
		succeed(t, c.agent.Command("var", "put", "nomad/jobs/"+job, "token=shared"))
	}
	succeed(t, c.agent.Command("job", "run", "-detach", "-var", "prorata="+prorata, "../examples/nomad/gpu-worker.nomad.hcl"))
	served := c.awaitStatus("gpu-worker", nomad.AllocClientStatusRunning)
	eventually(t, func() error {
		if log, err := testbed.Output(c.nomad, "gpu-worker", "stderr"); !strings.Contains(log, "listens") {
			return errors.Join(err, errors.New("the worker does not listen: "+log))
		}
		return nil
	})
	_, err = c.nomad.Nodes().ToggleEligibility(withGPU.ID, false, nil)
	check(t, err)

	bare := newCluster(t, "")
	bare.agent.Config, bare.agent.Role, bare.agent.Join = withProrata, testbed.Client, c.agent.Join
	c.startAgent(bare.agent)
	command, err := json.Marshal([]string{c.Tree.Probe(), "info", "work", "take=30GiB"})
	check(t, err)
	succeed(t, c.agent.Command("job", "run", "-detach", "-var", "prorata="+prorata, "-var", "command="+string(command), "../examples/nomad/remote-client.nomad.hcl"))
	if c.awaitStatus("remote-client", nomad.AllocClientStatusComplete).NodeID == served.NodeID {
		t.Fatal("the client ran on the node with the GPU")
	}
	steps := c.steps("remote-client", 3)
	equal(t, "the results", results(steps), "0 0 2")
	equal(t, "total memory and whether data is intact", fmt.Sprint(steps[0]["total"], steps[1]["intact"]), fmt.Sprint(quarter, "1"))
}

func TestRemoteAnnotationGivesAContainerTheWorkersGPU(t *testing.T) {
	t.Parallel()
	m := startMachine(t, "h100:1")
	succeed(t, m.command("mount", "--bind", filepath.Join(string(m.Tree), "lib"), "/usr/local/lib"))
	w := m.startWorkerIn(func(command ...string) *exec.Cmd { return network{fmt.Sprint(m.pid)}.enter(t, m.client(command...)) })
	succeed(t, m.command("rm", "/run/prorata")) // the machine has no hypervisor
	image := m.newImage()
	for _, library := range []string{"libpthread.so.0", "libdl.so.2"} { // which are part of any whole glibc
		path := strings.TrimSpace(succeed(t, exec.Command("cc", "-print-file-name="+library)))
		image.copy(path, "/lib/"+library)
	}
	asking := func(env ...string) *bundle {
		b := image.bundle("/bin/cuda-probe", "info", "work", "nvml=0")
		b.Annotations, b.Process.Env = map[string]string{"prorata/remote": w.Address}, append(b.Process.Env, env...)
		b.Linux.Namespaces = slices.DeleteFunc(b.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.NetworkNamespace })
		return b
	}
	const token = "PRORATA_TOKEN=" + workerToken
	for _, b := range []*bundle{asking(token).wrapped(), asking(token, "PRORATA_REMOTE="+w.Address).hooked()} {
		steps := testbed.ParseSteps(succeed(t, b.run()))
		equal(t, "the results", results(steps), "0 0 0")
		equal(t, "total memory", steps[0].Number("total"), clientShare)
	}

	c := m.newContainerd("1.6")
	c.launch()
	succeed(t, c.command(c.ctr("images", "import", image.archive())...))
	shimmed := func(name string, more ...string) *exec.Cmd {
		flags := []string{"run", "--rm", "--net-host", "--cgroup", "/" + c.id(name), "--runtime", shimName, "--annotation", "prorata/remote=" + w.Address}
		return c.command(c.ctr(slices.Concat(flags, more, []string{imageName, c.id(name), "/bin/cuda-probe", "info", "work", "nvml=0"})...)...)
	}
	steps := testbed.ParseSteps(succeed(t, shimmed("a", "--env", token)))
	equal(t, "the results and the total memory under the shim", fmt.Sprint(results(steps), " ", steps[0].Number("total")), fmt.Sprint("0 0 0 ", clientShare))
	fail(t, shimmed("b"), "needs the worker's token")

	fail(t, asking().wrapped().run(), "PRORATA_TOKEN")
	fail(t, asking(token).hooked().run(), "give the container PRORATA_REMOTE="+w.Address)
	for key, complaint := range map[string]string{"prorata/shares": "does not go with prorata/remote", "prorata/remote": "HOST:PORT"} {
		b := asking(token).wrapped()
		b.Annotations[key] = "25"
		fail(t, b.run(), complaint)
	}
}
