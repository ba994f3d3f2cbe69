package config

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// SwapMemory is the unparsed setting for the host RAM that swapped-out tenants may have.
type SwapMemory string

// Validate reports text that is not a size.
func (m SwapMemory) Validate() error {
	_, err := m.Bytes()
	return err
}

// Bytes returns zero if it is not set.
func (m SwapMemory) Bytes() (uint64, error) {
	if m == "" {
		return 0, nil
	}
	bytes, err := bytesize.Parse(string(m))
	if err != nil {
		return 0, fmt.Errorf("swapMemory: %w", err)
	}
	return bytes, nil
}

// CheckRAM reports a setting that a host with so much RAM cannot back.
func (m SwapMemory) CheckRAM(ramBytes uint64) error {
	bytes, err := m.Bytes()
	if err == nil && bytes > ramBytes {
		err = fmt.Errorf("swapMemory is %s, but this host has only %s of RAM; lower it, with swap.shares or "+
			"swap.factor to match", bytesize.Format(bytes), bytesize.Format(ramBytes))
	}
	return err
}

func hasSwap(rule device.Rule) bool { return rule.Swap != nil }

// checkSwapRules reports the errors in the swap rules that involve other settings.
func (c Config) checkSwapRules() error {
	for _, rule := range c.DeviceSharing {
		if !hasSwap(rule) {
			continue
		}
		if c.SwapMemory == "" {
			return fmt.Errorf("%s: a rule with swap needs swapMemory, the host RAM for swapped-out tenants; set it "+
				"to at least swap.shares (%d) times swap.factor (%g) times a share's memory, for each GPU",
				rule.Source, rule.Swap.Shares, rule.Swap.Factor)
		}
		// Under one name, a job could not say which kind of shares it wants.
		name := device.SwapResource(cmp.Or(rule.Resource, "nvidia/share"))
		if at := slices.IndexFunc(c.DeviceSharing, func(r device.Rule) bool { return r.Resource == name }); at >= 0 {
			return fmt.Errorf("%s: resourceName %q is the name of the swappable shares of the rule at %s; "+
				"choose another", c.DeviceSharing[at].Source, name, rule.Source)
		}
	}
	return nil
}

func (c Config) swapWarnings() []string {
	if c.SwapMemory == "" || slices.ContainsFunc(c.DeviceSharing, hasSwap) {
		return nil
	}
	return []string{"swapMemory has no effect, because no deviceSharing rule has a swap region; " +
		"add one, as in swap: {shares: 50, factor: 2}"}
}
