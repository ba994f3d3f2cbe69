package nomad

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestTheDoctorJudgesTheHypervisorsOwnToken(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.UseShippedDaemons()
	setPolicy := c.Secured()
	withToken := c.Config
	administrator, _, err := c.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "management"}, nil)
	must.NoError(t, err)
	diagnose := func(wanted ...string) {
		t.Helper()
		rig.AwaitDiagnosis(t, func() *exec.Cmd {
			cmd := c.Doctor("--json")
			cmd.Env = append(cmd.Env, "NOMAD_TOKEN="+administrator.SecretID)
			return cmd
		}, wanted...)
	}
	diagnose("ok nomad-api: lacks alloc-lifecycle", "ok nomad-node")

	token := must.ReadFile(t, c.Dir+"/nomad-token")
	c.WriteFile("nomad-token", "Secret ID = "+token)
	diagnose("fault nomad-api: would fail to restart")
	c.WriteFile("nomad-token", token)

	must.Succeed(t, c.Reload("%s", strings.Replace(withToken, "tokenFile:", "# tokenFile:", 1)))
	diagnose("fault nomad-api: with the hypervisor's loaded configuration, Nomad denied the request",
		"ok nomad-plugin: can reserve")
	c.WriteFile("config.yaml", withToken)
	diagnose("fault nomad-api: Nomad denied the request", "warning nomad-api: has changed since")

	must.Succeed(t, c.Reload("%s\nrescheduleAfter: 30s", withToken))
	_, err = c.Nomad.Namespaces().Register(&nomad.Namespace{Name: "team-a"}, nil)
	must.NoError(t, err)
	diagnose("fault nomad-api: tasks in namespace default, team-a: the token lacks alloc-lifecycle")
	lacks := func(namespace string) string { return "fault nomad-api: namespace " + namespace + ": the token lacks" }
	for rule, want := range map[string]string{
		`namespace "team-*" { policy = "write" }`:                                lacks("default"),
		`namespace "default" { capabilities = ["read-job", "alloc-lifecycle"] }`: lacks("team-a"),
		`namespace "*a*" { policy = "write" }`:                                   "ok nomad-api",
	} {
		setPolicy(func(rules string) string { return rules + rule })
		diagnose(want)
	}
}

func TestTheDoctorFaultsANodeThatTakesNoGPUTask(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.UseShippedDaemons()
	c.Following().Up()
	c.Diagnose("ok nomad-api", "ok nomad-plugin", "ok nomad-node: exec, raw_exec")

	node, err := testbed.Node(c.Nomad)
	must.NoError(t, err)
	_, err = c.Nomad.Nodes().ToggleEligibility(node.ID, false, nil)
	must.NoError(t, err)
	c.Diagnose("fault nomad-node: ineligible")
	must.Fail(t, c.Doctor("--wait", "1ms"), "found 1 fault(s)")
	waiting := c.Doctor("--wait", "90s")
	must.NoError(t, waiting.Start())
	_, err = c.Nomad.Nodes().ToggleEligibility(node.ID, true, nil)
	must.NoError(t, err)
	must.NoError(t, waiting.Wait())

	must.Succeed(t, c.Prorata("cordon", "0"))
	c.Diagnose("fault driver: every shared device is cordoned")
	must.Succeed(t, c.Prorata("uncordon", "0"))

	_ = c.Agent.Stop(syscall.SIGINT)
	c.Agent.Config += `client { options = { "driver.allowlist" = "qemu" } }`
	c.StartNomad().Diagnose("fault nomad-node: no healthy task driver")
}

func TestTheDoctorFaultsAnAgentWithNoPluginEvenWithoutItsAPI(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.Agent.Plugin = "# none"
	c.MustStart()
	c.StartNomad().Diagnose("fault nomad-plugin: no plugin is connected")

	must.NoError(t, os.Chmod(filepath.Dir(c.Socket()), 0o700))
	c.Diagnose("fault nomad-plugin", "warning stub: chmod o+x")
}

// A member of the socket's group may list the devices, so Nomad shows healthy shares that it cannot reserve.
func TestTheDoctorFaultsAPluginThatMayNotReserve(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.UseShippedDaemons()
	c.Host = c.Public()
	c.Config = fmt.Sprint("socketGroup: ", rig.Nobody)
	c.Following().Up()
	_ = c.Agent.Stop(syscall.SIGINT)

	// This leaves the agent root, as the tests' agents must be, and has only its plugin run as another user.
	plugin, moved := c.Tree.Program("nomad-device-prorata"), c.Dir+"/nomad-device-prorata"
	must.Succeed(t, exec.Command("install", plugin, moved))
	must.Replace(t, plugin, fmt.Appendf(nil, "#!/bin/sh\nTMPDIR=/tmp PLUGIN_UNIX_SOCKET_DIR=/tmp exec setpriv "+
		"--reuid=%[1]d --regid=%[1]d --clear-groups %s \"$@\"\n", rig.Nobody, moved))
	must.NoError(t, os.RemoveAll(c.Agent.Dir()+"/plugins"))
	c.StartNomad().AwaitAllShares()
	c.Diagnose("fault nomad-plugin: run the Nomad client as root")
}

func TestTheDoctorFindsTasksThatTheTokenCannotSee(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	setPolicy := c.Secured()
	diagnose := func(wanted string) {
		t.Helper()
		rig.AwaitDiagnosis(t, func() *exec.Cmd { return c.Doctor("--json") }, wanted)
	}
	diagnose("ok nomad-api: the jobs of every namespace")
	_, err := c.Nomad.Namespaces().Register(&nomad.Namespace{Name: "team"}, nil)
	must.NoError(t, err)
	setPolicy(func(rules string) string { return rules + `namespace "team" { policy = "deny" }` })
	diagnose("ok nomad-api: only the jobs of namespace default")
	setPolicy(func(rules string) string { return strings.Replace(rules, `"*"`, `"default"`, 1) })
	diagnose("ok nomad-api: only the jobs of namespace default")

	job := testbed.Job("hidden", "raw_exec", []string{"/bin/sleep", "1000"}, testbed.Shares(10))
	job.Namespace = new("team")
	c.Submit(job)
	diagnose("warning nomad-api: 1 grant(s) match no task that the token can see")
	must.Contain(t, c.Log(), "a starting task matches no allocation")

	// A query that began under the old policy may have shown the first task. None shows this one.
	job.ID = new("second")
	c.Submit(job)
	diagnose("warning nomad-api: 2 grant(s) match no task that the token can see")
}
