package setup

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

func hasSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// readUnit returns a zero Unit if systemd has none of that name.
func readUnit(ctx context.Context, name string) (Unit, error) {
	output, err := systemctl(ctx,
		"show", "--property=LoadState,ActiveState,UnitFileState,ExecStart,KillMode", "--", name)
	if err != nil {
		return Unit{}, err
	}
	properties := map[string]string{}
	for line := range strings.Lines(output) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		properties[key] += value
	}
	if properties["LoadState"] != "loaded" {
		return Unit{}, nil
	}
	return Unit{
		Name:      name,
		Active:    properties["ActiveState"] == "active",
		Enabled:   properties["UnitFileState"] == "enabled",
		ExecStart: properties["ExecStart"],
		KillMode:  properties["KillMode"],
	}, nil
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("\"systemctl %s\" failed (%w): %s",
			strings.Join(args, " "), err, strings.TrimSpace(string(output)))
	}
	return string(output), nil
}
