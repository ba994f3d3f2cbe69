package main

// The containers group: a container gets its share through the runc wrapper, and through the OCI hook alone.

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	containerShares = 25
	nobody          = 65534
)

func containerChecks() []check {
	through := func(integrate func(*container) error) func(*bench) (string, error) {
		return func(b *bench) (string, error) { return checkContainer(b, integrate) }
	}
	return []check{
		{name: "a container through the wrapper", run: through((*container).useWrapper), timeout: pythonTimeout},
		{name: "a container through the hook", run: through((*container).useHook), timeout: pythonTimeout},
	}
}

// container is an OCI bundle, and the runtime that runs it.
type container struct {
	*bench
	spec       specs.Spec
	bundle, id string
	// runtime is the runtime's command line, up to its own options.
	runtime []string
}

func checkContainer(b *bench, integrate func(*container) error) (string, error) {
	if b.runc == "" {
		return "", skipped("give the path of runc with -runc")
	}
	if os.Geteuid() != 0 {
		return "", skipped("it needs root")
	}
	j, err := b.findJob()
	if err != nil {
		return "", err
	}
	image, err := b.buildImage(j)
	if err != nil {
		return "", err
	}
	c, err := newContainer(b, j, image)
	if err != nil {
		return "", err
	}
	if err := c.runControl(); err != nil {
		return "", err
	}
	c.spec.Annotations = map[string]string{"prorata/shares": fmt.Sprint(containerShares)}
	if err := integrate(c); err != nil {
		return "", err
	}
	// With "-" the job reads its steps, and exits when its input ends: at the latest, when gpu-check does.
	cmd, err := c.command(j.command("-"))
	if err != nil {
		return "", err
	}
	return c.runJob(cmd)
}

// newContainer starts from runc's own sample of a spec.
func newContainer(b *bench, j job, image string) (*container, error) {
	c := &container{bench: b, bundle: b.host.Dir, id: filepath.Base(b.host.Dir), runtime: []string{b.runc}}
	if _, err := b.output(exec.Command(b.runc, "spec", "--bundle", c.bundle)); err != nil {
		return nil, skipf("-runc %s does not start on this host: %v", b.runc, err)
	}
	sample, err := os.ReadFile(filepath.Join(c.bundle, "config.json"))
	if err == nil {
		err = json.Unmarshal(sample, &c.spec)
	}
	if err != nil {
		return nil, fmt.Errorf("-runc %s is not runc: its spec command wrote no valid config.json: %w", b.runc, err)
	}
	c.spec.Root = &specs.Root{Path: image}
	process := c.spec.Process
	process.Terminal = false
	process.Rlimits = nil
	process.User = specs.User{UID: nobody, GID: nobody}
	for name, value := range j.Env {
		process.Env = append(process.Env, name+"="+value)
	}
	for _, dir := range j.Directories {
		mount := specs.Mount{Type: "bind", Source: dir, Destination: dir, Options: []string{"rbind", "ro", "rprivate"}}
		c.spec.Mounts = append(c.spec.Mounts, mount)
	}
	b.onCleanup(func() error {
		// This fails if the container has ended by itself.
		_ = exec.Command(b.runc, "--root", c.stateDir(), "delete", "--force", c.id).Run()
		return nil
	})
	return c, nil
}

func (c *container) stateDir() string { return filepath.Join(c.host.Dir, "runc") }

// command saves the spec, and returns the command that runs the container.
func (c *container) command(args []string) (*exec.Cmd, error) {
	c.spec.Process.Args = args
	config, err := json.Marshal(c.spec)
	if err != nil {
		return nil, err
	}
	run := []string{"--root", c.stateDir(), "run", "--bundle", c.bundle, c.id}
	cmd := exec.Command(c.runtime[0], slices.Concat(c.runtime[1:], run)...)
	cmd.Env = testbed.Environ()
	return cmd, os.WriteFile(filepath.Join(c.bundle, "config.json"), config, 0o644)
}

// runControl skips the check if this host cannot run even a container that has no share.
func (c *container) runControl() error {
	cmd, err := c.command([]string{imageControl})
	if err != nil {
		return err
	}
	if _, err := c.output(cmd); err != nil {
		return skipf("runc fails here even without prorata: %v", err)
	}
	return nil
}

func (c *container) useWrapper() error {
	c.runtime = []string{
		c.host.Tree.Program("prorata-runtime"), "--prorata-next", c.runc, "--prorata-socket", c.host.Socket(),
	}
	return nil
}

// useHook also gives the container the GPU's device nodes, as --device or CDI would: a hook cannot.
func (c *container) useHook() error {
	c.spec.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{{
		Path: c.host.Tree.Program("prorata-hook"),
		Args: []string{"prorata-hook", "createRuntime"},
		Env:  []string{"PRORATA_SOCKET=" + c.host.Socket()},
	}}}
	reservation, err := c.reserve(api.Request{Shares: 1})
	if err != nil {
		return err
	}
	linux := c.spec.Linux
	for _, node := range reservation.Edits.Nodes {
		var stat unix.Stat_t
		if err := unix.Stat(node.HostPath, &stat); err != nil {
			return fmt.Errorf("stat %s: %w", node.HostPath, err)
		}
		major := int64(unix.Major(stat.Rdev))
		minor := int64(unix.Minor(stat.Rdev))
		mode := os.FileMode(0o666)
		linux.Devices = append(linux.Devices,
			specs.LinuxDevice{Path: node.Path, Type: "c", Major: major, Minor: minor, FileMode: &mode})
		linux.Resources.Devices = append(linux.Resources.Devices,
			specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: &major, Minor: &minor, Access: "rw"})
	}
	return c.host.Client().Release(c.ctx, reservation.Grant.ID)
}

func (c *container) runJob(cmd *exec.Cmd) (string, error) {
	input, err := cmd.StdinPipe()
	if err != nil {
		return "", err
	}
	running, err := testbed.StartDaemon(cmd, filepath.Join(c.host.Dir, "container.log"))
	if err != nil {
		return "", err
	}
	c.onCleanup(func() error {
		_ = running.Stop(syscall.SIGKILL) // It has exited, unless the check has failed.
		c.recordLog("container", running.Log())
		return nil
	})
	// If the container has already failed, its log says why.
	_, _ = fmt.Fprintln(input, strings.Join(jobSteps(), "\n"))
	err = c.await("the container's steps", func() (bool, error) {
		if running.Exited() {
			return false, errors.New("the container has exited: " + lastLine(running.Log()))
		}
		return len(testbed.ParseSteps(running.Log())) == len(jobSteps()), nil
	})
	c.recordSteps("container", testbed.ParseSteps(running.Log())...)
	if err != nil {
		return "", err
	}
	grants, err := c.awaitGrants("the container's grant", func(grants []api.Grant) bool {
		return len(grants) == 1 && grants[0].Container != nil
	})
	if err != nil {
		return "", err
	}
	held, err := c.verifyJob(running.Log(), grants[0], containerShares)
	if err != nil {
		return "", err
	}
	if err := errors.Join(c.awaitMeasured(map[string]uint64{grants[0].ID: held}), input.Close()); err != nil {
		return "", err
	}
	if err := c.await("the container to exit", func() (bool, error) { return running.Exited(), nil }); err != nil {
		return "", err
	}
	if err := running.Stop(syscall.SIGKILL); err != nil {
		return "", fmt.Errorf("the container ended with %w: %s", err, lastLine(running.Log()))
	}
	detail := fmt.Sprintf("it sees %s, computes, gets out-of-memory beyond its share, is measured by NVML, "+
		"and frees its grant when it exits", bytesize.Format(grants[0].Devices[0].MemoryBytes))
	return detail, c.awaitReleased()
}
