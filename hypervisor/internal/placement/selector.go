package placement

import (
	"regexp"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// selection returns the devices that a request asks for, whatever state they are in.
func (all candidates) selection(s api.Selector) candidates {
	return all.where(func(c candidate) bool {
		return (s.Vendor == "" || strings.EqualFold(s.Vendor, c.Vendor)) &&
			(s.Model == "" || c.isModel(s.Model)) &&
			(len(s.Use) == 0 || c.isAmong(s.Use)) &&
			!c.isAmong(s.NoUse)
	})
}

func (c candidate) isAmong(names []string) bool { return slices.ContainsFunc(names, c.IsNamed) }

func (c candidate) isModel(models string) bool {
	return slices.ContainsFunc(strings.Split(models, ","), c.IsModel)
}

// labelPattern matches what [device.Device.Label] can be on some host.
var labelPattern = regexp.MustCompile(`(?i)^(npu)?(0|[1-9]\d*)(:\d+)?$`)

// checkNames refuses an entry of use or no-use that can name no device on any host. Ignoring it would put
// the tenant on the very device that it meant to avoid. A well-formed name that this host lacks is fine,
// since one pod or script may run on many hosts.
func (all candidates) checkNames(s api.Selector) error {
	for _, name := range slices.Concat(s.NoUse, s.Use) {
		name = strings.TrimSpace(name)
		if name == "" || slices.ContainsFunc(all, func(c candidate) bool { return c.IsNamed(name) }) {
			continue
		}
		if !labelPattern.MatchString(name) && !device.IsUUID(name) {
			return api.ErrInvalid.Errorf("%.60q is not a device index or UUID; "+
				"give a comma-separated list of devices as \"prorata discover\" shows them", name)
		}
	}
	return nil
}
