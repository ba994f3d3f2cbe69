package nomad

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

func TestTheDoctorOnASecuredNomad(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.UseShippedDaemons()
	c.Host = c.Public()
	setPolicy := c.Secured()
	c.Diagnose("ok nomad-api", "ok nomad-plugin: all 1 device(s)")

	for capability, edit := range map[string][2]string{
		"agent:read": {"agent {", "quota {"}, "node:read": {"node {", "quota {"},
		"read-job in every namespace": {`"read-job"`, `"list-jobs"`},
	} {
		setPolicy(func(rules string) string { return strings.Replace(rules, edit[0], edit[1], 1) })
		c.Diagnose("fault nomad-api: " + capability)
	}
	setPolicy(strings.Clone)
	for text, edit := range map[string][2]string{
		"nomad.caCert": {"caCert:", "#"}, "nomad.clientCert": {"https:", "http:"},
		"read the token": {"nomad-token", "lost"},
		"has no node":    {"nomad:\n", "nomad:\n  nodeID: 00000000-0000-0000-0000-000000000000\n"},
	} {
		c.WriteFile("config.yaml", strings.Replace(c.Config, edit[0], edit[1], 1))
		c.Diagnose("fault nomad-api: " + text)
	}
	c.WriteFile("config.yaml", c.Config)

	const name = "nomad-device-prorata"
	newer, copied := rig.OtherRelease(t, c.Tree, name), filepath.Join(c.Agent.Dir(), "plugins", name)
	must.Replace(t, c.Tree.Program(name), newer)
	c.Diagnose("fault programs", "warning nomad-plugin: ln -sf")
	must.Replace(t, copied, newer)
	c.Diagnose("fault programs", "warning nomad-plugin: from before the upgrade")
	must.NoError(t, os.Chmod(copied, 0o644))
	c.Diagnose("fault programs", "fault nomad-plugin: is not executable")
	must.NoError(t, os.Remove(copied))
	c.Diagnose("fault programs", "fault nomad-plugin: does not exist")
}

func TestTheDoctorOnAPluginThatIsSetUpWrongly(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.UseShippedDaemons()
	c.MustStart()
	address, err := c.Agent.Address()
	must.NoError(t, err)
	c.WriteFile("config.yaml", "nomad: {address: "+address+"}")
	c.Diagnose("fault nomad-api: start Nomad", "skipped nomad-plugin")

	c.Agent.Plugin = "# none"
	c.StartNomad()
	c.Diagnose("fault nomad-plugin: has no plugin block", "warning nomad-api: the hypervisor is not watching")
	_ = c.Agent.Stop(syscall.SIGINT)
	c.Agent.Plugin = fmt.Sprintf(
		"plugin \"nomad-device-prorata\" {\n config {\n socket = %q\n hypervisor_timeout = \"1s\"\n}\n}",
		c.Dir+"/other.sock")
	c.StartNomad()
	c.Diagnose("fault nomad-plugin: other.sock")

	// The plugin finds the hypervisor there, and loses it again.
	must.NoError(t, os.Symlink(c.Socket(), c.Dir+"/other.sock"))
	c.Diagnose("ok nomad-plugin")
	must.NoError(t, os.Remove(c.Dir+"/other.sock"))
	c.Diagnose("fault nomad-plugin: reports every share")
}
