package enginerig

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Names that the example configs give to the shim and to containerd.
const (
	ShimName         = "io.containerd.prorata.v1"
	ContainerdSocket = "/run/containerd/containerd.sock"
	// CRI finds images only in this namespace.
	containerdNamespace = "k8s.io"
)

// Containerd is a daemon on a machine.
type Containerd struct {
	*Machine
	Version, Bin string
	daemon       *testbed.Daemon
	// clients have started its containers.
	clients []*testbed.Daemon
}

// CRISettings are added to the config of each version of containerd. With no network, CRI needs a sandbox image that
// is here, and without CAP_SYS_RESOURCE a mild OOM score.
var CRISettings = map[string]string{
	"1.6": `[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "` + ImageName + `"
		restrict_oom_score_adj = true`,
	"2": `[plugins."io.containerd.cri.v1.images".pinned_images]
		sandbox = "` + ImageName + `"
		[plugins."io.containerd.cri.v1.runtime"]
		restrict_oom_score_adj = true`,
}

// NewContainerd writes the example's config, and does not start the daemon.
func (m *Machine) NewContainerd(version string) *Containerd {
	m.T.Helper()
	c := &Containerd{Machine: m, Version: version}
	if version == "2" {
		const programs = "github.com/containerd/containerd/v2/cmd/"
		c.Bin = need.GoTool(m.T, "containerd", "0", "-tags=no_btrfs,no_devmapper,no_zfs",
			programs+"containerd@v2.4.2", programs+"ctr@v2.4.2", programs+"containerd-shim-runc-v2@v2.4.2") + "/bin"
	} else {
		c.Bin = strings.TrimSuffix(need.Program(m.T, "containerd"), "/containerd")
	}
	c.Configure("")
	return c
}

// Configure writes containerd's config file: the example, followed by more.
func (c *Containerd) Configure(more string) {
	must.WriteFile(c.T, c.Dir+"/containerd.toml",
		must.ReadFile(c.T, Examples+"containerd-"+c.Version+".toml")+CRISettings[c.Version]+"\n"+more)
}

// Launch starts containerd, and waits until it answers.
func (c *Containerd) Launch() {
	c.T.Helper()
	cmd := c.Command(c.Bin+"/containerd", "--config", c.Dir+"/containerd.toml")
	path := c.Bin + ":" + strings.TrimPrefix(cmd.Env[0], "PATH=")
	// containerd 2 gets the shim with the race detector, and the older ones the static shim that is shipped.
	if c.Version == "2" && c.DaemonDir != "" {
		path = filepath.Dir(c.DaemonProgram("containerd-shim-prorata-v1")) + ":" + path
		cmd.Env = append(cmd.Env, c.DaemonEnv...)
	}
	cmd.Env[0] = "PATH=" + path
	c.daemon = c.Background(cmd)
	c.Await("test", "-S", ContainerdSocket)
	c.Await(c.Ctr("version")...)
}

// Up starts the daemon, with the image.
func (c *Containerd) Up() *Containerd {
	c.T.Helper()
	c.Launch()
	must.Succeed(c.T, c.Command(c.Ctr("images", "import", c.NewImage().Archive())...))
	return c
}

// Restart kills the daemon under its containers.
func (c *Containerd) Restart() {
	c.T.Helper()
	child := must.ReadFile(c.T, fmt.Sprintf("/proc/%d/task/%[1]d/children", c.daemon.PID()))
	pid, err := strconv.Atoi(strings.TrimSpace(child))
	must.NoError(c.T, err)
	must.NoError(c.T, syscall.Kill(pid, syscall.SIGKILL))
	_ = c.daemon.Stop(0)
	// `ctr run` kills its task as it exits, if it can reach a daemon. It waits for a socket that is missing, but gives
	// up on a stale one.
	must.Eventually(c.T, func() error {
		if slices.ContainsFunc(c.clients, func(client *testbed.Daemon) bool { return !client.Exited() }) {
			return errors.New("a client of the killed daemon is still running")
		}
		return nil
	})
	must.Succeed(c.T, c.Command("rm", ContainerdSocket))
	c.Launch()
}

// Ctr returns the arguments of a ctr command for this daemon.
func (c *Containerd) Ctr(args ...string) []string {
	return append([]string{c.Bin + "/ctr", "--address", ContainerdSocket, "--namespace", containerdNamespace}, args...)
}

// RunArgs is `ctr run`, with flags.
func (c *Containerd) RunArgs(id, flags string, command ...string) []string {
	return c.Ctr(slices.Concat([]string{"run", "--cgroup", "/" + id}, strings.Fields(flags),
		[]string{ImageName, id}, command)...)
}

// RunHolder starts a container of [Holder] under the shim, with a quarter of a GPU.
func (c *Containerd) RunHolder(id string) Container {
	c.T.Helper()
	return c.Task(id,
		c.Command(c.RunArgs(id, "--rm --runtime "+ShimName+" --annotation prorata/shares=25", Holder...)...))
}

// Task starts a command that runs the container with this id.
func (c *Containerd) Task(id string, start *exec.Cmd) Container {
	c.T.Helper()
	running := c.Attached(start, c.Ctr("tasks", "exec", "--exec-id", "further", id),
		c.Ctr("tasks", "kill", "--signal", "KILL", id))
	c.clients = append(c.clients, running.client)
	return running
}
