package ascend

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/device/ascend/vnpu"
)

// Discover lists the chips. A chip's index is its physical id, the N of /dev/davinciN.
func (v *Vendor) Discover() ([]device.Device, error) {
	lib, err := v.library()
	if err != nil {
		return nil, err
	}
	cards, err := lib.cards()
	if err != nil {
		return nil, fmt.Errorf("cannot list the NPU cards: %w", err)
	}
	var devices []device.Device
	var positions []vnpu.Seat
	var errs []error
	for _, card := range cards {
		addresses, err := lib.chips(card)
		if err != nil {
			errs = append(errs, fmt.Errorf("cannot list the chips of NPU card %d: %w", card, err))
			continue
		}
		for number, a := range addresses {
			d, err := v.describe(a)
			if err != nil {
				errs = append(errs, fmt.Errorf("chip %d of NPU card %d: %w", number, card, err))
				continue
			}
			devices = append(devices, d)
			positions = append(positions, vnpu.Seat{PhysicalID: d.Index, Card: card, CardChips: len(addresses)})
		}
	}

	highest := 0
	version := lib.driverVersion()
	wholeOnly := lib.isVMMode()
	for _, d := range devices {
		highest = max(highest, d.Index)
	}
	for i := range devices {
		d := &devices[i]
		positions[i].Highest = highest
		d.Ring = v.chip(*d).table.Ring(positions[i])
		d.DriverVersion = version
		if wholeOnly {
			d.Slicing.Templates = nil
		}
	}
	for _, warning := range device.UUIDs(v.options.Node.Ignored.UUIDs).Warnings(devices) {
		errs = append(errs, errors.New("filterDevices: "+warning))
	}
	devices = slices.DeleteFunc(devices, func(d device.Device) bool { return v.options.Node.Ignores(d.Index, d.UUID) })
	return devices, errors.Join(append(errs, v.configWarnings(devices, wholeOnly)...)...)
}

func (v *Vendor) describe(a address) (device.Device, error) {
	d := device.Device{Vendor: v.Name(), Kind: "npu", PCIBusID: a.busID()}
	c := chip{address: a}
	var err error
	c.logicID, d.Index, err = a.ids()
	if err != nil {
		return d, fmt.Errorf("cannot read the device IDs: %w", err)
	}
	d.Model, err = a.name()
	if err != nil {
		return d, fmt.Errorf("cannot read the chip name: %w", err)
	}
	d.UUID, err = a.uuid()
	if err != nil {
		return d, fmt.Errorf("cannot read the VDie ID: %w", err)
	}
	memoryMiB, _, err := a.memory()
	if err != nil {
		return d, fmt.Errorf("cannot read the memory size: %w", err)
	}
	if memoryMiB == 0 {
		return d, errors.New("the driver reports no memory")
	}

	c.table, _ = v.options.Tables.Find(d.Model, memoryMiB)
	c.layout = c.table.Layout(memoryMiB)
	c.layout.IDs = c.table.IDs(d.Index)
	d.Type = c.table.Type
	d.MemoryBytes = c.layout.MemoryBytes
	d.Slicing = new(c.layout.Slicing)
	text, _ := os.ReadFile(v.path("/sys/bus/pci/devices/" + d.PCIBusID + "/numa_node"))
	if node, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && node >= 0 {
		d.NUMANode = &node
	}
	v.chips.Store(d.UUID, c)
	return d, nil
}

// configWarnings describes the host's settings that will not have the effect that an administrator may expect.
func (v *Vendor) configWarnings(devices []device.Device, wholeOnly bool) (configWarnings []error) {
	if wholeOnly {
		configWarnings = append(configWarnings, errors.New("the driver's vNPU mode is set to virtual machines, "+
			"so only whole NPUs can be allocated; switch to container mode with \"npu-smi set -t vnpu-mode -d 0\""))
	}
	if v.options.Tables.SoftSharing {
		configWarnings = append(configWarnings,
			errors.New("hamiVnpuCore is ignored: prorata shares an NPU only as vNPUs"))
	}
	for i, d := range devices {
		if slices.ContainsFunc(devices[:i], func(other device.Device) bool { return other.Model == d.Model }) {
			continue
		}
		if table, found := v.options.Tables.Misnamed(d.Model); found {
			configWarnings = append(configWarnings, fmt.Errorf(
				"%s: chipName %.40q does not match this host's chips; write the exact name, %q",
				table.Source, table.Name, d.Model))
		}
		if _, known := v.options.Tables.Find(d.Model, 0); !known {
			configWarnings = append(configWarnings,
				fmt.Errorf("no vNPU template table has chipName %q, so these NPUs can only be allocated whole; "+
					"add an entry under vnpus in the config file", d.Model))
		}
	}
	return configWarnings
}
