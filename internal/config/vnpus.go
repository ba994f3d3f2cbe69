package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/device/ascend/vnpu"
)

// LoadVNPUs takes the Ascend settings from the file that VNPUConfig names, if it names one.
func (c *Config) LoadVNPUs() error {
	if c.VNPUConfig == "" {
		return nil
	}
	if len(c.VNPUs.Chips) > 0 {
		return fmt.Errorf("both vnpus and vnpuConfig (%s) are set; keep one", c.VNPUConfig)
	}
	other, err := read(c.VNPUConfig)
	if err != nil {
		return err
	}
	if len(other.VNPUs.Chips)+len(other.Nodes) == 0 {
		return fmt.Errorf("%s has neither vnpus nor nodes", c.VNPUConfig)
	}
	c.VNPUs = other.VNPUs
	c.Nodes = append(c.Nodes, other.Nodes...)

	c.warnings = append(c.warnings, other.warnings...)
	other.VNPUs = vnpu.Config{}
	other.Nodes = nil
	other.OtherSections = nil
	other.warnings = nil
	for field, value := range reflect.ValueOf(other).Fields() {
		if !value.IsZero() {
			c.warnings = append(c.warnings, fmt.Sprintf("%s sets %s, but only vnpus and nodes are read "+
				"from a vnpuConfig; move it to the main config file", c.VNPUConfig, field.Tag.Get("yaml")))
		}
	}
	return nil
}

// nodeWarnings describes the filters that can apply to no chip.
func (c Config) nodeWarnings() (warnings []string) {
	for _, node := range c.Nodes {
		if node.Name == "" && len(node.Ignored.Indexes)+len(node.Ignored.UUIDs) > 0 {
			warnings = append(warnings,
				"an entry of nodes has no name; set name to the host name that prorata discover shows")
		}
		if slices.ContainsFunc(node.Ignored.Indexes, func(index int) bool { return index < 0 }) {
			warnings = append(warnings, fmt.Sprintf(
				"filterDevices of the node %.60q has a negative index, but must list physical chip IDs", node.Name))
		}
	}
	return warnings
}

// Node returns the settings for the host with a name, which are empty if there are none. Several
// entries for one host add up.
func (c Config) Node(name string) (node vnpu.Node) {
	for _, entry := range c.Nodes {
		if sameHost(entry.Name, name) {
			node.Name = entry.Name
			node.Ignored.Indexes = append(node.Ignored.Indexes, entry.Ignored.Indexes...)
			node.Ignored.UUIDs = append(node.Ignored.UUIDs, entry.Ignored.UUIDs...)
		}
	}
	return node
}

// sameHost ignores letter case, which Kubernetes lowers, and a domain that only one of the names has.
func sameHost(a, b string) bool {
	shortA, _, _ := strings.Cut(a, ".")
	shortB, _, _ := strings.Cut(b, ".")
	return strings.EqualFold(a, b) || strings.EqualFold(shortA, b) || strings.EqualFold(a, shortB)
}
