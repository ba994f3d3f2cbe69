package setup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const restartHypervisor = `restart it with "systemctl restart prorata", which stops no tenant`

func readHypervisor(ctx context.Context, o Options) (Hypervisor, error) {
	// The client's own error suggests socketGroup, whose members may not inspect the hypervisor either.
	errNotRoot := fmt.Errorf("this user may not inspect the hypervisor at %s; run setup as root", o.Socket)
	client := api.NewClient(o.Socket)
	status, err := client.Status(ctx)
	if errors.Is(err, api.ErrUnreachable) && !errors.Is(err, context.DeadlineExceeded) {
		return Hypervisor{}, nil
	} else if errors.Is(err, api.ErrForbidden) {
		return Hypervisor{}, errNotRoot
	} else if err != nil {
		return Hypervisor{}, err
	}
	var report nomadclient.HostReport
	reply, err := client.InspectNomad(ctx)
	if err == nil {
		err = json.Unmarshal(reply, &report)
	}
	if errors.Is(err, api.ErrForbidden) {
		return Hypervisor{}, errNotRoot
	} else if err != nil {
		return Hypervisor{}, fmt.Errorf("the hypervisor does not report on its access to Nomad: %w; "+
			"if it is from before an upgrade, %s", err, restartHypervisor)
	}

	h := Hypervisor{
		Running: true, Inspection: report.Inspection, PluginConnected: len(report.Plugins) > 0,
		Reschedules: report.Reschedules, IsOld: status.Version != install.Version,
	}
	for _, plugin := range report.Plugins {
		h.PluginIsOld = h.PluginIsOld || runsOtherBuild(plugin.PID, o.Tree.Program(pluginName))
	}
	for _, grant := range status.Grants {
		if grant.Nomad != nil && grant.Nomad.Namespace != "" && !slices.Contains(h.Namespaces, grant.Nomad.Namespace) {
			h.Namespaces = append(h.Namespaces, grant.Nomad.Namespace)
		}
	}
	for _, d := range status.Devices {
		if d.Vendor == "nvidia" && d.IsShared() {
			h.SharedGPUs = append(h.SharedGPUs, d.Device)
		}
	}
	return h, nil
}

// runsOtherBuild reports whether a process is known to run something other than the present content of a binary.
func runsOtherBuild(pid int, binary string) bool {
	running, err := os.ReadFile(fmt.Sprintf("/proc/%d/exe", pid))
	if err != nil {
		return false
	}
	installed, err := os.ReadFile(binary)
	return err == nil && !bytes.Equal(running, installed)
}

// reloadHypervisor also checks that the hypervisor has then loaded the access that setup has written.
func reloadHypervisor(ctx context.Context, o Options, wanted nomadclient.Access) error {
	if _, err := api.NewClient(o.Socket).Reload(ctx); err != nil {
		return err
	}
	h, err := readHypervisor(ctx, o)
	if err != nil {
		return err
	}
	if h.Inspection == nil || !h.Inspection.Uses(wanted) {
		return fmt.Errorf("the hypervisor has not loaded the access that goes with %s; if it runs with another "+
			"--config, give setup the same one, and if it is from before an upgrade, %s",
			o.configPath(), restartHypervisor)
	}
	return nil
}
