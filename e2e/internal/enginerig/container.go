package enginerig

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Container is a running one, under whatever engine.
type Container struct {
	// Output returns what its command has printed so far.
	Output func() string
	// Exec runs a shell script in it as its user, and returns all that is printed.
	Exec func(script string) string
	Kill func()

	// client is the command that has started it, if that stays attached.
	client *testbed.Daemon
}

// Holder is the command of a container that [Machine.CheckShare] can check.
var Holder = []string{"/bin/cuda-probe", "info", "take=15GiB", "take=5GiB", "wait"}

// Attached starts a container whose engine's client stays to print its output.
func (m *Machine) Attached(start *exec.Cmd, execArgs, killArgs []string) Container {
	m.T.Helper()
	client := m.Background(start)
	return Container{
		client: client,
		Output: client.Log,
		Exec: func(script string) string {
			result := must.Run(m.T, m.Command(slices.Concat(execArgs, []string{"/bin/sh", "-c", script})...))
			return result.Stdout + result.Stderr
		},
		Kill: func() { must.Succeed(m.T, m.Command(killArgs...)) },
	}
}

// AwaitOutput waits until a container has printed some text, and returns all that it has printed.
func (m *Machine) AwaitOutput(c Container, text string) (output string) {
	m.T.Helper()
	must.Eventually(m.T, func() error {
		output = c.Output()
		if !strings.Contains(output, text) {
			return fmt.Errorf("the container has printed %q, want %q", output, text)
		}
		return nil
	})
	return output
}

// AwaitHolder waits until a container with a quarter of a GPU has taken most of it, and been refused more.
func (m *Machine) AwaitHolder(c Container) {
	m.T.Helper()
	steps := testbed.ParseSteps(m.AwaitOutput(c, "wait result=0\n"))
	must.Equal(m.T, "the results in "+c.Output(), rig.Results(steps), "0 0 2 0")
	must.Equal(m.T, "the container's memory", steps[0].Number("total"), Quarter)
}

// CheckExec shows that a further process, with no variables at all, shares the holder's limit.
func (m *Machine) CheckExec(c Container) {
	m.T.Helper()
	output := c.Exec("env -i /bin/cuda-probe devices info take=5GiB take=1GiB")
	steps := testbed.ParseSteps(output)
	must.Equal(m.T, "the results in "+output, rig.Results(steps), "0 0 2 0")
	must.Equal(m.T, "the number of devices", steps[0].Number("count"), 1)
	must.Equal(m.T, "a further process's memory", steps[1].Number("total"), Quarter)
}

// CheckNodes shows that the container can open its GPU's node, behind which there is no driver, and
// not that of the other GPU, even though the image has both.
func (m *Machine) CheckNodes(c Container, grant api.Grant) {
	m.T.Helper()
	own := slices.IndexFunc(m.Status().Devices, func(d api.Device) bool { return d.UUID == grant.Devices[0].UUID })
	must.Contain(m.T,
		c.Exec(fmt.Sprintf("cat /dev/nvidia%d /dev/nvidiactl /nodes/%[1]d /dev/nvidia%d /nodes/%[2]d", own, 1-own)),
		fmt.Sprintf("'/dev/nvidia%d': No such device or address", own), "'/dev/nvidiactl': No such device or address",
		fmt.Sprintf("'/nodes/%d': No such device or address", own),
		fmt.Sprintf("'/dev/nvidia%d': No such file", 1-own), fmt.Sprintf("'/nodes/%d': Operation not permitted", 1-own))
	must.Contain(m.T, c.Exec("env"), "NVIDIA_VISIBLE_DEVICES=void\n", "CUDA_VISIBLE_DEVICES=prorata-stub-not-loaded\n")
}

// CheckShare checks a container of [Holder], on a host with two GPUs, against what every integration promises.
// It returns the grant.
func (m *Machine) CheckShare(c Container, editsSpec bool) api.Grant {
	m.T.Helper()
	m.AwaitHolder(c)
	grant := m.AwaitGrants(1)[0]
	must.Equal(m.T, "the user", c.Exec("id -u"), containerUser+"\n")
	m.CheckExec(c)
	if editsSpec {
		m.CheckNodes(c, grant)
	}
	m.Crash()
	m.CheckExec(c)
	m.MustStart()
	must.Equal(m.T, "the grant after a restart", m.AwaitGrants(1)[0].ID, grant.ID)
	m.CheckExec(c)
	return grant
}
