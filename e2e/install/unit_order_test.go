package install

import (
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// Every unit here is a stand-in that notes when it has started. All are started in one transaction, as at boot.
func TestUnitStartsAfterTheDriverAndBeforeTheEngines(t *testing.T) {
	t.Parallel()
	drivers := []string{"nvidia-persistenced", "nvidia-fabricmanager", "nvidia-imex"}
	engines := []string{
		"nomad", "containerd", "docker", "podman", "podman-restart", "crio", "kubelet", "k3s", "k3s-agent",
		"rke2-server", "rke2-agent", "k0scontroller", "k0sworker", "snap.microk8s.daemon-containerd",
	}
	b := startSystemd(rig.NewHost(t, ""))
	const units = "/etc/systemd/system/"
	standIn := func(name, first string) string {
		return "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=\n" +
			"ExecStart=/bin/sh -c '" + first + "; echo " + name + " >>/run/started'\n"
	}
	// The pauses let a unit that does not wait overtake the one that it should have waited for.
	for _, name := range drivers {
		must.WriteFile(t, b.Path(units+name+".service"), standIn(name, "sleep 1"))
	}
	for _, name := range engines {
		must.WriteFile(t, b.Path(units+name+".service"), standIn(name, "true"))
	}
	must.WriteFile(t, b.Path(units+"prorata.service"), must.ReadFile(t, "../../packaging/prorata.service"))
	must.WriteFile(t, b.Path(units+"prorata.service.d/stand-in.conf"), standIn("prorata", "sleep 0.5")+"Restart=no\n")
	all := slices.Concat(drivers, []string{"prorata"}, engines)
	b.do("systemctl daemon-reload; systemctl start %s", strings.Join(all, " "))

	started := strings.Fields(b.do("cat /run/started"))
	must.Equal(t, "the number of units that started", len(started), len(all))
	ours := slices.Index(started, "prorata")
	sorted := func(names []string) string { return strings.Join(slices.Sorted(slices.Values(names)), " ") }
	must.Equal(t, "what started before prorata", sorted(started[:ours]), sorted(drivers))

	// One unit that waits would hold prorata back for all three, so systemd is asked about each.
	after := strings.Fields(b.do("systemctl show --property After --value prorata"))
	for _, name := range drivers {
		must.Equal(t, "whether prorata waits for "+name, slices.Contains(after, name+".service"), true)
	}
}
