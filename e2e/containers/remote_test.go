package containers

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestRemoteAnnotationGivesAContainerTheWorkersGPU(t *testing.T) {
	t.Parallel()
	m := enginerig.StartMachine(t, "h100:1")
	must.Succeed(t, m.Command("mount", "--bind", filepath.Join(string(m.Tree), "lib"), "/usr/local/lib"))
	w := remoterig.StartWorkerIn(m.Host, func(command ...string) *exec.Cmd {
		return remoterig.NetworkOf(m.InitPID).Enter(t, m.ClientCommand(command...))
	})
	must.Succeed(t, m.Command("rm", "/run/prorata")) // the machine has no hypervisor
	image := m.NewImage()
	for _, library := range []string{"libpthread.so.0", "libdl.so.2"} { // which are part of any whole glibc
		path := strings.TrimSpace(must.Succeed(t, exec.Command("cc", "-print-file-name="+library)))
		image.Copy(path, "/lib/"+library)
	}
	asking := func(env ...string) *enginerig.Bundle {
		b := image.Bundle("/bin/cuda-probe", "info", "work", "nvml=0")
		b.Annotations, b.Process.Env = map[string]string{"prorata/remote": w.Address}, append(b.Process.Env, env...)
		b.Linux.Namespaces = slices.DeleteFunc(b.Linux.Namespaces, func(ns specs.LinuxNamespace) bool {
			return ns.Type == specs.NetworkNamespace
		})
		return b
	}
	const token = "PRORATA_TOKEN=" + remoterig.WorkerToken
	for _, b := range []*enginerig.Bundle{
		asking(token).Wrapped(), asking(token, "PRORATA_REMOTE="+w.Address).Hooked(),
	} {
		steps := testbed.ParseSteps(must.Succeed(t, b.Run()))
		must.Equal(t, "the results", rig.Results(steps), "0 0 0")
		must.Equal(t, "total memory", steps[0].Number("total"), rig.ClientShare)
	}
	// With this variable the loader lists what it has loaded, which includes the toolkit's libraries.
	const listing = "LD_TRACE_LOADED_OBJECTS=1"
	for _, b := range []*enginerig.Bundle{
		asking(token, listing).Wrapped(), asking(token, listing, "PRORATA_REMOTE="+w.Address).Hooked(),
	} {
		loaded := must.Succeed(t, b.Run())
		for _, library := range m.Tree.RemotePreload() {
			must.Contain(t, loaded, "/"+filepath.Base(library)+" (0x")
		}
	}

	c := m.NewContainerd("1.6")
	c.Launch()
	must.Succeed(t, c.Command(c.Ctr("images", "import", image.Archive())...))
	shimmed := func(name string, more ...string) *exec.Cmd {
		flags := []string{
			"run", "--rm", "--net-host", "--cgroup", "/" + c.ID(name), "--runtime", enginerig.ShimName,
			"--annotation", "prorata/remote=" + w.Address,
		}
		return c.Command(c.Ctr(slices.Concat(flags, more,
			[]string{enginerig.ImageName, c.ID(name), "/bin/cuda-probe", "info", "work", "nvml=0"})...)...)
	}
	steps := testbed.ParseSteps(must.Succeed(t, shimmed("a", "--env", token)))
	must.Equal(t, "the results and the total memory under the shim",
		fmt.Sprint(rig.Results(steps), " ", steps[0].Number("total")), fmt.Sprint("0 0 0 ", rig.ClientShare))
	must.Fail(t, shimmed("b"), "needs the worker's token")

	must.Fail(t, asking().Wrapped().Run(), "PRORATA_TOKEN")
	must.Fail(t, asking(token).Hooked().Run(), "set PRORATA_REMOTE="+w.Address)
	for key, message := range map[string]string{
		"prorata/shares": "cannot be combined with prorata/remote", "prorata/remote": "HOST:PORT",
	} {
		b := asking(token).Wrapped()
		b.Annotations[key] = "25"
		must.Fail(t, b.Run(), message)
	}
}
