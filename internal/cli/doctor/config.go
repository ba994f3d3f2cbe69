package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// checkConfig checks the config file, and that the hypervisor, if it has answered, shares its devices as the file says.
func (h Host) checkConfig(status *api.Status) []Finding {
	if errors.Is(h.ConfigError, fs.ErrPermission) {
		return single(warning("%v", h.ConfigError).fix(runAsRoot))
	} else if h.ConfigError != nil {
		return single(failure("%v", h.ConfigError).
			fix("correct the file; until then the hypervisor cannot start or reload"))
	}
	valid := pass("%s is valid", h.ConfigPath)
	if _, err := os.Stat(h.ConfigPath); err != nil {
		valid = pass("%s does not exist, so the defaults apply", h.ConfigPath)
	}
	if status == nil {
		return single(valid)
	}
	return orDefault(compareSharing(h.Policy, status.Devices), valid)
}

// compareSharing reports the first device that a reload would share differently.
func compareSharing(policy device.Policy, devices []api.Device) []Finding {
	for _, loaded := range devices {
		configured, err := policy.Offer(loaded.Device)
		if err != nil {
			return single(warning("%v", err).fix(`correct the sharing rule, then run "prorata reload"`))
		}
		if configured.Sharing != loaded.Sharing {
			return single(warning("%s has %s, but the config file gives it %s",
				loaded.Device, describeSharing(loaded.Sharing), describeSharing(configured.Sharing)).
				fix(`run "prorata reload"; if the hypervisor reads another file, pass that to doctor with --config`))
		}
	}
	return nil
}

func describeSharing(s device.Sharing) string {
	switch {
	case s.HasSwapRegion():
		region := fmt.Sprintf("a swap region of %s with %d shares, as %s, of which each grant keeps %s unswappable",
			bytesize.Format(s.SwapRegionBytes()), s.Swap.Offered, s.Swap.Resource,
			bytesize.Format(s.Swap.UnswappableBytes))
		s.Swap = device.SwapRegion{}
		return describeSharing(s) + " beside " + region
	case s.Shares == 0:
		return "no shares"
	case s.Whole:
		return "the whole layout, as " + s.Resource
	case s.Pool != "":
		return fmt.Sprintf("%d pooled shares of %s, as %s", s.Shares, bytesize.Format(s.ShareBytes), s.Resource)
	}
	return fmt.Sprintf("%d shares of %s, as %s", s.Shares, bytesize.Format(s.ShareBytes), s.Resource)
}
