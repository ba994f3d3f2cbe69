package hypervisor

import (
	"regexp"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

// labelPattern matches what [device.Device.Label] can be on some host.
var labelPattern = regexp.MustCompile(`(?i)^(npu)?(0|[1-9]\d*)(:\d+)?$`)

// checkNames refuses an entry of use or no-use that can name no device on any host. Passing over it
// would put the tenant on the very device that it meant to avoid. A well-formed name that this host
// lacks is fine, since one pod or script may run on many hosts.
func (all deviceList) checkNames(s api.Selector) error {
	for _, name := range slices.Concat(s.NoUse, s.Use) {
		name = strings.TrimSpace(name)
		if name == "" || slices.ContainsFunc(all, func(c candidate) bool { return c.IsNamed(name) }) {
			continue
		}
		if !labelPattern.MatchString(name) && !device.IsUUID(name) {
			return api.ErrInvalid.Errorf("%.60q is neither a device's number nor a UUID; "+
				"name devices as `prorata discover` shows them, with commas between", name)
		}
	}
	return nil
}
