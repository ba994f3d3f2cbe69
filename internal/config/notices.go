package config

import (
	"slices"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// notices lists the settings that load and have no effect.
func (c Config) notices() (notices []device.Notice) {
	// The sections for other vendors concern no device that prorata drives.
	if position, ok := c.OtherSections["nvidia"]; ok {
		notices = append(notices, device.Notice{Vendor: "nvidia", Text: position +
			": HAMi's nvidia section is ignored; divide GPUs with deviceSharing, where sharesPerGpu takes " +
			"the place of deviceSplitCount, or name HAMi's file in vnpuConfig to read only its Ascend tables"})
	}
	if c.Nomad != (nomadclient.Access{}) && !c.Nomad.Given() {
		notices = append(notices, device.Notice{
			Text: "the nomad section has no effect without an address; " +
				"set nomad.address, or NOMAD_ADDR for the hypervisor",
		})
	}
	warnings := slices.Concat(c.warnings, c.MaxQoS.warnings(), c.Usage.warnings(), c.nodeWarnings(), c.swapWarnings())
	for _, text := range warnings {
		notices = append(notices, device.Notice{Text: text})
	}
	return notices
}
