// Package config reads a host's config file. docs/reference/configuration.md describes it.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/device/ascend/vnpu"
	"github.com/prorata-gpu/prorata/internal/base/yamlfile"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// DefaultPath is read if it exists and no other file is named.
const DefaultPath = "/etc/prorata/config.yaml"

// Config is the content of the config file.
type Config struct {
	DeviceSharing   []device.Rule      `yaml:"deviceSharing"`
	SwapMemory      SwapMemory         `yaml:"swapMemory"`
	IgnoredGPUs     device.UUIDs       `yaml:"ignored_gpu_ids"`
	GPUInfoConfig   string             `yaml:"gpuInfoConfig"`
	DriverRoot      string             `yaml:"driverRoot"`
	IgnoredXIDs     []uint64           `yaml:"ignoredXids"`
	DisableCompat   bool               `yaml:"disableCudaCompat"`
	SocketGroup     Group              `yaml:"socketGroup"`
	Enforcer        Enforcer           `yaml:"enforcer"`
	MaxQoS          MaxQoS             `yaml:"maxQoS"`
	Usage           Usage              `yaml:"usage"`
	Nomad           nomadclient.Access `yaml:"nomad"`
	RescheduleAfter RescheduleAfter    `yaml:"rescheduleAfter"`

	AscendDriverRoot string      `yaml:"ascendDriverRoot"`
	VNPUs            vnpu.Config `yaml:"vnpus"`
	Nodes            []vnpu.Node `yaml:"nodes"`
	// VNPUConfig is the path of a file that has the two keys above.
	VNPUConfig string `yaml:"vnpuConfig"`

	// OtherSections has the positions of the per-vendor sections of HAMi's file, which are accepted and not read.
	OtherSections yamlfile.Ignored `yaml:"-" file:"ignore=nvidia,amd,awsneuron,biren,cambricon,enflame"`

	_ struct{} `file:"ignore=hygon,iluvatar,iluvatars,kunlun,metax,mthreads,vastai"`

	// warnings were found while the files were read.
	warnings []string
}

// Load reads the file at path, or with an empty path the default file if there is one. Paths in the
// file are relative to its directory.
func Load(path string) (Config, error) {
	c, err := read(path)
	if err != nil {
		return Config{}, err
	}
	access, err := ReadAccess(path)
	if err != nil {
		return Config{}, err
	}
	c.Nomad = MergeAccess(c.Nomad, access)
	return c, cmp.Or(c.checkSwapRules(), c.checkFiles())
}

func read(path string) (Config, error) {
	optional := path == ""
	if optional {
		path = DefaultPath
	}
	var c Config
	warnings, err := yamlfile.Load(path, &c)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return Config{}, nil
	} else if err != nil {
		return Config{}, err
	}
	c.warnings = warnings

	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return Config{}, err
	}
	for _, setting := range []*string{
		&c.GPUInfoConfig, &c.DriverRoot, &c.AscendDriverRoot, &c.VNPUConfig,
		&c.Nomad.TokenFile, &c.Nomad.CACert, &c.Nomad.ClientCert, &c.Nomad.ClientKey,
	} {
		if *setting != "" && !filepath.IsAbs(*setting) {
			*setting = filepath.Join(dir, *setting)
		}
	}
	return c, nil
}

// Policy returns the sharing rules together with the catalogue, which it reads.
func (c Config) Policy() (device.Policy, error) {
	swapMemory, err := c.SwapMemory.Bytes()
	policy := device.Policy{
		Rules: c.DeviceSharing, Ignored: c.IgnoredGPUs, SwapMemoryBytes: swapMemory, Notices: c.notices(),
	}
	if err != nil || c.GPUInfoConfig == "" {
		return policy, err
	}
	warnings, err := yamlfile.Load(c.GPUInfoConfig, &policy.Catalog)
	for _, warning := range warnings {
		policy.Notices = append(policy.Notices, device.Notice{Text: warning})
	}
	if err == nil && len(policy.Catalog) == 0 {
		policy.Notices = append(policy.Notices, device.Notice{Text: c.GPUInfoConfig + ": the catalogue has no entries"})
	}
	return policy, err
}

// Group is a group of the host, by name or number.
type Group string

// Validate reports a group that the host does not have.
func (g Group) Validate() error {
	_, err := g.ID()
	return err
}

// ID returns the group's number, or nil if no group is set.
func (g Group) ID() (*int, error) {
	if g == "" {
		return nil, nil
	}
	number := string(g)
	if found, err := user.LookupGroup(number); err == nil {
		number = found.Gid
	}
	id, err := strconv.ParseUint(number, 10, 31)
	if err != nil {
		return nil, fmt.Errorf("socketGroup: this host has no group %q; create it with groupadd", string(g))
	}
	return new(int(id)), nil
}
