package install

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// nomadUnit has what matters of the unit in Nomad's own packages.
const nomadUnit = `[Service]
Type=notify
ExecStart=/usr/bin/nomad agent -config /etc/nomad.d
KillMode=process
KillSignal=SIGINT
`

// unprivileged is for both services. Run as root, Nomad needs cgroup controllers that the machine does not have.
const unprivileged = "[Service]\nUser=nobody\n"

const singleNode = `data_dir = "/opt/nomad/data"
client { enabled = true }
server {
  enabled = true
  bootstrap_expect = 1
}
`

// The machine has a network namespace of its own, so the default paths and ports are the test's.
func TestSetupStartsAndRestartsTheServicesOnce(t *testing.T) {
	t.Parallel()
	h, nomad := rig.NewHost(t, ""), need.Nomad(t)
	need.Program(t, "script")
	rig.MakeCommand(t, "install", "DESTDIR="+h.Dir+"/staged")
	b := startSystemd(h)
	t.Cleanup(func() {
		if log, _ := os.ReadFile(b.Path("/run/services.log")); t.Failed() {
			t.Logf("the services' output:\n%s", log)
		}
	})
	must.WriteFile(t, b.Path("/etc/systemd/system/nomad.service"), nomadUnit+unprivileged)
	must.WriteFile(t, b.Path("/etc/systemd/system/prorata.service.d/user.conf"), unprivileged)
	must.WriteFile(t, b.Path("/etc/nomad.d/quiet.hcl"), must.ReadFile(t, "../../internal/testbed/agent.hcl"))
	must.WriteFile(t, b.Path("/etc/nomad.d/nomad.hcl"), singleNode)
	must.WriteFile(t, b.Path("/etc/prorata/hypervisor.env"), `PRORATA_FLAGS="--sim h100:1"`)
	b.do(`cp -a %s/staged/usr/local /usr; touch /usr/bin/nomad; mount --bind %s /usr/bin/nomad
		mkdir -p /dev/pts; mount -t devpts -o newinstance devpts /dev/pts; ln -sf pts/ptmx /dev/ptmx
		install -d -o nobody /opt/nomad; %s ip link set lo up; systemctl daemon-reload; systemctl start nomad`,
		h.Dir, nomad, need.Program(t, "busybox"))
	b.Await(nomad, "node", "status")

	pids := func() string { return b.do("systemctl show -p MainPID --value nomad prorata") }
	answer := func(text string) must.Result {
		cmd := b.Command("script", "-qec", "prorata setup nomad", os.DevNull) // script gives it a terminal
		cmd.Stdin = strings.NewReader(text + "\n")
		return must.Run(t, cmd)
	}
	before := pids()
	declined := answer("")
	must.Contain(t, declined.Stdout+declined.Stderr,
		"systemctl enable --now", "systemctl restart nomad.service", "was not yes")
	must.Equal(t, "the exit status", declined.Code, 1)
	must.Equal(t, "the services", pids(), before)
	b.do("test ! -e /etc/prorata/nomad-access.yaml")

	accepted := answer("y")
	must.Contain(t, accepted.Stdout, "This client is ready", "installed in /usr/local/share/doc/prorata")
	must.Equal(t, "the exit status", accepted.Code, 0)
	b.do("systemctl is-enabled prorata")

	before = pids()
	must.Contain(t, b.do("prorata setup nomad"), "nothing for setup to change", "This client is ready")
	must.Equal(t, "the services after a second run", pids(), before)
	must.Fail(t, b.sh("prorata setup nomad --nomad-unit other"), `systemd has no unit "other"`)

	must.WriteFile(t, b.Path("/run/job.hcl"), strings.Replace(
		must.ReadFile(t, "../../examples/nomad/quarter.nomad.hcl"), `"exec"`, `"raw_exec"`, 1))
	b.do(`%s job run -detach -var 'command=["/usr/local/lib/prorata/cuda-probe", "info"]' /run/job.hcl`, nomad)
	must.AwaitText(t, func() string { return must.Run(t, b.Command(nomad, "alloc", "logs", "-job", "quarter")).Stdout },
		fmt.Sprint("total=", enginerig.Quarter))

	b.Await("prorata", "can-remove")
	must.Contain(t, b.do("/usr/local/lib/prorata/uninstall"),
		"Removed /opt/nomad/data/plugins/nomad-device-prorata", "Removed /etc/nomad.d/prorata.hcl", "Restart Nomad")
	b.do("test ! -e /usr/local/lib/prorata; systemctl restart nomad")
	b.Await(nomad, "node", "status")
}

// undoesSetup checks that a removal deletes what setup has added for Nomad, that an upgrade does not, and that a link
// made by hand gets a warning. It leaves prorata installed.
func (b blank) undoesSetup(install, remove string) {
	b.T.Helper()
	const link, block = "/opt/nomad/data/plugins/nomad-device-prorata", "/opt/nomad.d/prorata.hcl"
	// No agent runs, and the address is a socket that does not exist.
	must.WriteFile(b.T, b.Path("/opt/nomad.d/nomad.hcl"), `data_dir = "/opt/nomad/data"`+"\nclient { enabled = true }")
	b.do("prorata setup nomad --yes --no-restart --nomad-config /opt/nomad.d --address unix:///opt/none.sock")
	b.do("rm /etc/prorata/nomad-access.yaml; %s; test -x %s; test -f %s", install, link, block)
	must.Contain(b.T, b.do("%s", remove), "Removed "+link, "Removed "+block, "Restart Nomad")
	b.do("test ! -L %s; test ! -e %s; test ! -e /usr/lib/prorata", link, block)

	b.do("%s; ln -s /usr/bin/nomad-device-prorata %s", install, link)
	must.Contain(b.T, b.do("%s", remove), "NOMAD WILL NOT START", "rm "+link)
	b.do("rm %s; %s", link, install)
}
