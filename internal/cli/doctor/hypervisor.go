package doctor

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/prorata-gpu/prorata/api"
)

// checkHypervisor also returns the status, if the hypervisor responds.
func (h Host) checkHypervisor(ctx context.Context) (*api.Status, []Finding) {
	status, err := api.NewClient(h.Socket).Status(ctx)
	switch {
	case errors.Is(err, api.ErrForbidden):
		return nil, single(failure("%s is closed to this user", h.Socket).
			fix("run prorata doctor as root, or join the config's socketGroup"))
	case errors.Is(err, context.DeadlineExceeded):
		return nil, single(failure("it listens at %s, but does not answer", h.Socket).fix(restartHypervisor))
	case err != nil:
		return nil, single(failure("none answers at %s", h.Socket).
			fix("systemctl start prorata, or run `prorata hypervisor`; `journalctl -u prorata` says why it stopped. " +
				"If it listens elsewhere, set PRORATA_SOCKET"))
	}

	findings := single(pass("%s answers at %s, and has %d grant(s)", status.Version, h.Socket, len(status.Grants)))
	if status.Version != h.Version {
		findings = single(warning("the one that runs is %s, and this prorata is %s", status.Version, h.Version).
			fix(restartHypervisor))
	}
	if status.Stalled {
		findings = append(findings, failure("it cannot write its ledger or its grants' files, and so makes no grants").
			fix("make room on the disks of its state directory and its socket, /var/lib/prorata and /run by default, "+
				"and see that they can be written"))
	}
	if len(status.Devices) > 0 && !status.Maintenance { // otherwise checkDriver reports the warnings
		for _, text := range status.Warnings {
			findings = append(findings, warning("%s", text).fix("see `journalctl -u prorata`"))
		}
	}
	return &status, findings
}

// checkService checks that the unit is enabled. It applies only under systemd, to an installation that has the unit.
func (h Host) checkService(ctx context.Context) []Finding {
	if _, err := os.Stat(h.Tree.Unit()); err != nil || !underSystemd() {
		return nil
	}
	if unitState(ctx, "is-enabled", "prorata.service") != "enabled" {
		return single(warning("prorata.service is not enabled, so after a reboot Nomad would start without it").
			fix("systemctl enable %s", h.Tree.Unit()))
	}
	return single(pass("prorata.service starts at boot"))
}

func underSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// unitState returns the output of a systemctl query such as is-active, or "" on a host without systemd.
func unitState(ctx context.Context, verb, unit string) string {
	if !underSystemd() {
		return ""
	}
	state, _, _ := execute(ctx, nil, "systemctl", verb, unit) // the exit status is not zero for any negative answer
	return strings.TrimSpace(state)
}
