package testbed

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/cli/report"
	"github.com/prorata-gpu/prorata/internal/install"
)

// Host is a hypervisor with its own socket and state.
type Host struct {
	Tree install.Tree
	Dir  string
	// Sim is a spec of simulated devices, or empty for the installed driver.
	Sim string
	// Config is the text of the config file.
	Config string
	// Args and Env are added to the hypervisor's own.
	Args, Env []string
	// Files are open in the hypervisor, as its descriptors from 3.
	Files []*os.File
	// DaemonDir names the tree's directory that has the daemons' binaries. The default is bin.
	DaemonDir string
	// DaemonEnv is added to the environment of every daemon on the host.
	DaemonEnv []string

	// Daemon is the hypervisor, once it has been started.
	*Daemon
}

// NewHost returns a host of the running program's own build, in a new directory that the caller removes.
func NewHost() (host *Host, err error) {
	host = &Host{}
	host.Tree, err = install.Find()
	if err == nil {
		host.Dir, err = TempDir()
	}
	return host, err
}

// ShareOnly has the hypervisor leave every device but one alone.
func (h *Host) ShareOnly(uuid string) {
	h.Config = fmt.Sprintf("deviceSharing: [{uuid: %s, metagpusPerGpu: 100}]", uuid)
}

// Socket returns the path of the control socket.
func (h *Host) Socket() string { return filepath.Join(h.Dir, "run", "control.sock") }

// StateDir returns the state directory.
func (h *Host) StateDir() string { return filepath.Join(h.Dir, "state") }

// Client returns a client of the hypervisor.
func (h *Host) Client() *api.Client { return api.NewClient(h.Socket()) }

// Prorata returns a prorata command that talks to this host.
func (h *Host) Prorata(args ...string) *exec.Cmd {
	cmd := exec.Command(h.Tree.Program("prorata"), args...)
	cmd.Env = Environ("PRORATA_SOCKET=" + h.Socket())
	return cmd
}

// DaemonProgram returns the path of the binary from which the host runs a daemon.
func (h *Host) DaemonProgram(name string) string {
	return filepath.Join(string(h.Tree), cmp.Or(h.DaemonDir, "bin"), name)
}

// DaemonCommand is [Host.Prorata] for a subcommand that is a daemon.
func (h *Host) DaemonCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(h.DaemonProgram("prorata"), args...)
	cmd.Env = h.daemonEnviron()
	return cmd
}

func (h *Host) daemonEnviron() []string {
	return append(Environ("PRORATA_SOCKET="+h.Socket()), h.DaemonEnv...)
}

// Start starts the hypervisor, or starts it again, and waits until it answers.
func (h *Host) Start(ctx context.Context) (err error) {
	config := filepath.Join(h.Dir, "config.yaml")
	if err := os.WriteFile(config, []byte(h.Config), 0o644); err != nil {
		return err
	}
	cmd := h.DaemonCommand("hypervisor", "--config", config, "--state-dir", h.StateDir(), "--sim", h.Sim)
	cmd.Args, cmd.Env = append(cmd.Args, h.Args...), append(cmd.Env, h.Env...)
	cmd.ExtraFiles = h.Files
	h.Daemon, err = StartDaemon(cmd, filepath.Join(h.Dir, "hypervisor.log"))
	if err != nil {
		return err
	}
	// Benchmarks time this, so a growing pause would round their figures up to the next check.
	return h.awaitReady(ctx, 5*time.Millisecond, func() error {
		_, err := h.Client().Devices(ctx)
		return err
	})
}

// Discover returns the devices of the installed driver, whatever the host's own config file says.
func (h *Host) Discover() (found report.Discovery, err error) {
	cmd := h.Prorata("discover", "--config", os.DevNull, "--json")
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return found, fmt.Errorf("prorata discover: %w", err)
	}
	err = json.Unmarshal(output, &found)
	return found, err
}
