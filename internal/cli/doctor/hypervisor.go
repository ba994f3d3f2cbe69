package doctor

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/prorata-gpu/prorata/api"
)

// readStatus returns nil with any error.
func (h Host) readStatus(ctx context.Context) (*api.Status, error) {
	status, err := api.NewClient(h.Socket).Status(ctx)
	if err != nil {
		return nil, err
	}
	return &status, nil
}

// checkHypervisor evaluates the result of readStatus.
func (h Host) checkHypervisor(status *api.Status, err error) []Finding {
	switch {
	case errors.Is(err, api.ErrForbidden):
		return single(failure("cannot connect to the hypervisor at %s: permission denied", h.Socket).
			fix(runAsRoot + ", or join the group that socketGroup names in the config file"))
	case errors.Is(err, context.DeadlineExceeded):
		return single(failure("the hypervisor is listening at %s, but is not responding", h.Socket).
			fix(restartHypervisor))
	case err != nil:
		return single(failure("the hypervisor is not running at %s", h.Socket).
			fix(`start it with "systemctl start prorata", or without systemd run "prorata hypervisor". ` +
				"If it stops, " + seeLog + ". If it listens on another socket, set PRORATA_SOCKET"))
	}

	findings := single(pass("version %s is running at %s, with %d active grant(s)",
		status.Version, h.Socket, len(status.Grants)))
	if status.Version != h.Version {
		findings = single(warning("the running hypervisor is version %s, but this prorata binary is %s",
			status.Version, h.Version).
			fix(restartHypervisor))
	}
	if status.Stalled {
		findings = append(findings, failure("the hypervisor cannot write its state or its grants' files, "+
			"so it cannot issue grants").
			fix("free some space for its state directory and its socket (/var/lib/prorata and /run by default), "+
				"and check that both are writable"))
	}
	if len(status.Devices) > 0 && !status.Maintenance { // otherwise checkDriver reports the warnings
		for _, text := range status.Warnings {
			findings = append(findings, warning("%s", text).fix("%s", fixForWarning(text)))
		}
	}
	return findings
}

// fixForWarning returns the fix for one of the status's warnings, which are plain text and mostly include their own.
func fixForWarning(text string) string {
	if strings.HasPrefix(text, "cannot reload the configuration") {
		return `correct the configuration as the message says, then run "prorata reload"`
	}
	return "follow the advice in the message; if it has none, " + seeLog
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
