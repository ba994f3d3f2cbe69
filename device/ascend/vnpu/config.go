// Package vnpu knows how Ascend chips are partitioned into vNPUs: the tables of templates, the real size of each
// template, and which chips work together. It does no I/O.
package vnpu

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	maxTemplates = 32
	maxMiB       = 1 << 24
	maxCores     = 1 << 10
)

// Config is HAMi's vnpus setting, in either of its shapes: a list of chips, or a map that has one.
type Config struct {
	Chips []Chip `yaml:"configs" file:"list"`
	// SoftSharing asks for HAMi's sharing in software, which prorata does not do.
	SoftSharing bool `yaml:"hamiVnpuCore"`
}

// Chip is the table of one model. Memory is in MiB.
type Chip struct {
	// Name is the one that the driver gives the chip, exactly.
	Name string `yaml:"chipName"`
	// Type is a name for requests to select it by.
	Type string `yaml:"commonWord"`
	// Allocatable is the most that is handed out, and Capacity the most that may be asked for.
	Allocatable uint64 `yaml:"memoryAllocatable"`
	Capacity    uint64 `yaml:"memoryCapacity"`
	AICores     uint64 `yaml:"aiCore"`
	AICPUs      uint64 `yaml:"aiCPU"`
	// Paired chips are given two at a time, if more than one is asked for.
	Paired bool `yaml:"superPod"`
	// SameCard keeps a request for several chips to one card.
	SameCard  bool       `yaml:"sameCard"`
	Templates []Template `yaml:"templates"`
	// Source is where the table was written, for messages.
	Source string `yaml:"-" file:"position"`

	// reserved is the memory that no vNPU gets.
	reserved uint64

	_ struct{} `file:"ignore=resourceName,resourceMemoryName,resourceCoreName"`
	_ struct{} `file:"ignore=memoryFactor,runtimeClassName,overwriteEnv"`
}

// Template is a vNPU size that the driver knows by name. The name is not a reliable guide to the size.
type Template struct {
	Name string `yaml:"name"`
	// Memory is nominal. Usable is what a tenant gets, and is worked out if it is not given.
	Memory  uint64 `yaml:"memory"`
	Usable  uint64 `yaml:"usableMemory"`
	AICores uint64 `yaml:"aiCore"`
	AICPUs  uint64 `yaml:"aiCPU"`
}

// The driver reports a vNPU's template in 16 bytes.
var templateName = regexp.MustCompile(`^[\w.-]{1,15}$`)

// Validate reports what is wrong with the template on any chip.
func (t Template) Validate() error {
	switch {
	case !templateName.MatchString(t.Name):
		return fmt.Errorf("invalid template name %.40q; "+
			"use a name that \"npu-smi info -t template-info\" lists, such as vir02", t.Name)
	case t.Memory == 0 || t.Memory > maxMiB:
		return fmt.Errorf("template %s needs its memory in MiB, such as 8192", t.Name)
	case t.Usable > t.Memory:
		return fmt.Errorf("template %s has more usableMemory than memory", t.Name)
	case max(t.AICores, t.AICPUs) > maxCores:
		return fmt.Errorf("template %s: aiCore and aiCPU must be at most %d", t.Name, maxCores)
	}
	return nil
}

// Validate reports what is wrong with the table.
func (c Chip) Validate() error {
	switch {
	case c.Name == "":
		return errors.New("chipName is missing; set it to the model that \"prorata discover\" shows")
	case max(c.Allocatable, c.Capacity) > maxMiB:
		return fmt.Errorf("the memory of %.40s is too large; give it in MiB", c.Name)
	case c.Capacity > 0 && c.Allocatable > c.Capacity:
		return fmt.Errorf("%.40s has more memoryAllocatable than memoryCapacity", c.Name)
	case max(c.AICores, c.AICPUs) > maxCores:
		return fmt.Errorf("%.40s: aiCore and aiCPU must be at most %d", c.Name, maxCores)
	case len(c.Templates) > maxTemplates:
		return fmt.Errorf("%.40s has %d templates, but the maximum is %d", c.Name, len(c.Templates), maxTemplates)
	}
	exceeds := func(part, total uint64) bool { return total > 0 && part > total }
	for i, t := range c.Templates {
		if slices.ContainsFunc(c.Templates[:i], func(other Template) bool { return other.Name == t.Name }) {
			return fmt.Errorf("%.40s lists template %s twice", c.Name, t.Name)
		}
		if exceeds(t.Memory, c.Capacity) || exceeds(t.AICores, c.AICores) || exceeds(t.AICPUs, c.AICPUs) {
			return fmt.Errorf("template %s has more memory, aiCore or aiCPU than the whole %.40s", t.Name, c.Name)
		}
	}
	return nil
}

// Validate reports a chip that has two tables.
func (c Config) Validate() error {
	first := map[string]string{}
	for _, chip := range c.Chips {
		if source, repeated := first[chip.Name]; repeated {
			return fmt.Errorf("chipName %.40s has two entries, at %s and %s; remove one",
				chip.Name, source, chip.Source)
		}
		first[chip.Name] = chip.Source
	}
	return nil
}

// Node is an entry of HAMi's per-node settings.
type Node struct {
	// Name is a host's.
	Name string `yaml:"name"`
	// Ignored chips are not offered.
	Ignored struct {
		Indexes []int    `yaml:"index"`
		UUIDs   []string `yaml:"uuid"`
	} `yaml:"filterDevices"`

	// These are for soft sharing.
	_ struct{} `file:"ignore=hami-vnpu-core,vDeviceCount"`
}

// Ignores reports whether the settings leave a chip alone.
func (n Node) Ignores(physicalID int, uuid string) bool {
	return slices.Contains(n.Ignored.Indexes, physicalID) ||
		slices.ContainsFunc(n.Ignored.UUIDs, func(ignored string) bool { return strings.EqualFold(ignored, uuid) })
}
