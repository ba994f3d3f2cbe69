package config

import (
	"fmt"
	"slices"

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
	other, err := Load(c.VNPUConfig)
	if err == nil && len(other.VNPUs.Chips)+len(other.Nodes) == 0 {
		err = fmt.Errorf("%s has neither vnpus nor nodes", c.VNPUConfig)
	}
	c.VNPUs, c.Nodes = other.VNPUs, append(c.Nodes, other.Nodes...)
	return err
}

// Node returns the settings for the host with a name, which are empty if there are none.
func (c Config) Node(name string) vnpu.Node {
	if at := slices.IndexFunc(c.Nodes, func(n vnpu.Node) bool { return n.Name == name }); at >= 0 {
		return c.Nodes[at]
	}
	return vnpu.Node{}
}
