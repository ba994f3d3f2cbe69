package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/device/ascend"
	"github.com/prorata-gpu/prorata/device/nvidia"
	"github.com/prorata-gpu/prorata/internal/base/textfile"
	"github.com/prorata-gpu/prorata/internal/config"
	"github.com/prorata-gpu/prorata/internal/install"
	"github.com/prorata-gpu/prorata/internal/simroot"
)

// hostFlags are shared by the commands that read the hardware.
type hostFlags struct {
	config, catalog, sim, hostname string
}

func (f *hostFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.config, "config", "",
		"read the configuration from `FILE` (default "+config.DefaultPath+", if it exists)")
	flags.StringVar(&f.catalog, "gpu-info-config", "", "add the GPU models in `FILE` to the built-in catalogue")
	flags.StringVar(&f.sim, "sim", "", "use the simulated devices in `SPEC`, such as h100:2 or 910b3:8")
	flags.StringVar(&f.hostname, "hostname", "",
		"use `NAME` as the host's name (default $HOSTNAME, or the system's host name)")
}

// host has the configuration that results from the flags and the config file.
type host struct {
	config.Config
	policy  device.Policy
	name    string
	xidFile string // only the hypervisor has one
}

func (f *hostFlags) load() (h host, err error) {
	h.Config, err = config.Load(f.config)
	if err != nil {
		return h, explainFileError(err, "the config file", "--config")
	}
	err = h.LoadVNPUs()
	if err != nil {
		return h, explainFileError(err, "the vNPU config file", "vnpuConfig")
	}
	h.GPUInfoConfig = cmp.Or(f.catalog, h.GPUInfoConfig)
	h.policy, err = h.Policy()
	if err != nil {
		return h, explainFileError(err, "the GPU catalogue", "gpuInfoConfig or --gpu-info-config")
	}
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return h, fmt.Errorf("cannot read the size of the host's RAM: %w", err)
	}
	if err := h.SwapMemory.CheckRAM(system.Totalram * uint64(system.Unit)); err != nil {
		return h, err
	}
	h.name = cmp.Or(f.hostname, os.Getenv("HOSTNAME"))
	if h.name == "" {
		h.name, err = os.Hostname()
	}
	return h, err
}

// checkRereadable rejects a configuration that came from a pipe. A second read would find it empty, and so apply the
// defaults.
func (f *hostFlags) checkRereadable() error {
	for _, path := range []string{f.config, f.catalog} {
		if textfile.IsPipe(path) {
			return fmt.Errorf("cannot reload %s: it is a pipe, which can be read only once; "+
				"restart the hypervisor, or use a regular file", path)
		}
	}
	return nil
}

// simulate lays out simulated devices in dir, and makes that the driver root.
func (h *host) simulate(dir, spec string) error {
	root, err := createSimulator(dir, spec)
	h.DriverRoot = string(root)
	h.AscendDriverRoot = string(root)
	return err
}

func createSimulator(dir, spec string) (simroot.Root, error) {
	tree, err := install.Find()
	if err != nil {
		return "", err
	}
	return simroot.Create(dir, spec, tree.Simulator())
}

// vendors returns every supported vendor. No other code lists them.
func (h *host) vendors() ([]device.Vendor, error) {
	nvidiaRoot, err := filepath.Abs(cmp.Or(h.DriverRoot, os.Getenv("NVIDIA_DRIVER_ROOT"), "/"))
	if err != nil {
		return nil, err
	}
	ascendRoot, err := filepath.Abs(cmp.Or(h.AscendDriverRoot, os.Getenv("ASCEND_DRIVER_ROOT"), "/"))
	if err != nil {
		return nil, err
	}
	return []device.Vendor{
		nvidia.New(nvidia.Options{
			Root: nvidiaRoot, IgnoredXIDs: h.IgnoredXIDs, XIDFile: h.xidFile, DisableCompat: h.DisableCompat,
		}),
		ascend.New(ascend.Options{Root: ascendRoot, Tables: h.VNPUs, Node: h.Node(h.name)}),
	}, nil
}
