package setup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const restartHypervisor = `restart it with "systemctl restart prorata", which stops no tenant`

func readHypervisor(ctx context.Context, socket string) (Hypervisor, error) {
	client := api.NewClient(socket)
	devices, err := client.Devices(ctx)
	if errors.Is(err, api.ErrUnreachable) && !errors.Is(err, context.DeadlineExceeded) {
		return Hypervisor{}, nil
	} else if err != nil {
		return Hypervisor{}, err
	}
	var report nomadclient.HostReport
	reply, err := client.InspectNomad(ctx)
	if err == nil {
		err = json.Unmarshal(reply, &report)
	}
	if errors.Is(err, api.ErrForbidden) {
		return Hypervisor{}, fmt.Errorf("this user may not inspect the hypervisor at %s; run setup as root", socket)
	} else if err != nil {
		return Hypervisor{}, fmt.Errorf("the hypervisor does not report on its access to Nomad: %w; "+
			"if it is from before an upgrade, %s", err, restartHypervisor)
	}

	h := Hypervisor{Running: true, Inspection: report.Inspection, PluginConnected: len(report.Plugins) > 0}
	for _, d := range devices {
		if d.Vendor == "nvidia" && d.Shares > 0 {
			h.SharedGPUs = append(h.SharedGPUs, d.Device)
		}
	}
	return h, nil
}

// reloadHypervisor also checks that the hypervisor has then loaded the access that setup has written.
func reloadHypervisor(ctx context.Context, o Options, wanted nomadclient.Access) error {
	if _, err := api.NewClient(o.Socket).Reload(ctx); err != nil {
		return err
	}
	h, err := readHypervisor(ctx, o.Socket)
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
