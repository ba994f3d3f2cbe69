package hypervisortest

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/prorata-gpu/prorata/device"
)

// GPUBytes is the memory of a [GPU]. No number of shares divides it evenly.
const GPUBytes = 16*GiB + 12345

// GPU returns a device that the stub shares, with the UUID GPU-index.
func GPU(index int) device.Device {
	return device.Device{
		UUID: fmt.Sprint("GPU-", index), Index: index, Vendor: "acme", Model: "G1",
		MemoryBytes: GPUBytes, ContextBytes: 300 * MiB,
	}
}

// MIG returns an instance of a [GPU], with the UUID MIG-index-instance.
func MIG(index, instance int) device.Device {
	d := GPU(index)
	d.MIG = &device.MIG{CardUUID: d.UUID, InstanceID: instance, Fraction: 0.25}
	d.UUID, d.MemoryBytes = fmt.Sprint("MIG-", index, "-", instance), 4*GiB
	return d
}

// NPU returns a partitioned device with the UUID NPU-index. It has 4 shares of 2 GiB, and slices of 1 or 2.
func NPU(index int) device.Device {
	template := func(name string, shares uint64) device.Template {
		amount := device.Amount{MemoryBytes: shares * 2 * GiB, Compute: shares * device.WholeCompute / 4}
		return device.Template{Name: name, Shares: int(shares), Amount: amount}
	}
	return device.Device{
		UUID: fmt.Sprint("NPU-", index), Index: index, Vendor: "zeta", Model: "N1", Kind: "npu", MemoryBytes: 8 * GiB,
		Slicing: &device.Slicing{
			Shares: 4, NominalBytes: 9 * GiB, IDs: []int{100, 101, 102, 103},
			Templates: []device.Template{template("quarter", 1), template("half", 2)},
		},
	}
}

// Hardware is what a [Vendor] reports.
type Hardware struct {
	Devices     []device.Device
	DiscoverErr error
	// Faults make devices unhealthy. They and Slices are by UUID.
	Faults map[string]error
	Slices map[string][]device.Slice
	// Processes, if set, lists a device's processes. It may block.
	Processes func(device.Device) ([]device.Process, error)
	// OnSlice, if set, is called with "list", "create" or "destroy" before that call, which fails with its error.
	OnSlice func(call string, slice device.Slice) error
}

// Vendor is a fake [device.Vendor] and [device.Slicer]. It is safe for concurrent use.
type Vendor struct {
	mu       sync.Mutex
	hardware Hardware
}

// NewVendor returns a vendor whose devices are healthy and idle.
func NewVendor(devices ...device.Device) *Vendor {
	hardware := Hardware{Devices: devices, Faults: map[string]error{}, Slices: map[string][]device.Slice{}}
	return &Vendor{hardware: hardware}
}

// Edit reads or changes the hardware.
func (v *Vendor) Edit(edit func(*Hardware)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	edit(&v.hardware)
}

// Hold makes these the processes of the devices with index 0.
func (v *Vendor) Hold(processes ...device.Process) {
	v.List(func() []device.Process { return processes })
}

// List has a function give the processes of the devices with index 0.
func (v *Vendor) List(list func() []device.Process) {
	v.Edit(func(h *Hardware) {
		h.Processes = func(d device.Device) ([]device.Process, error) {
			if d.Index != 0 {
				return nil, nil
			}
			return list(), nil
		}
	})
}

func (v *Vendor) current() Hardware {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.hardware
}

// Name implements [device.Vendor].
func (*Vendor) Name() string { return "acme" }

// IsDriverFile takes every process for one that has the driver loaded.
func (*Vendor) IsDriverFile(string) bool { return true }

// Discover implements [device.Vendor].
func (v *Vendor) Discover() ([]device.Device, error) {
	h := v.current()
	return slices.Clone(h.Devices), h.DiscoverErr
}

// Probe finds 7 MiB in use on every device.
func (v *Vendor) Probe(d device.Device) (_ device.Reading, err error) {
	v.Edit(func(h *Hardware) { err = h.Faults[d.UUID] })
	return device.Reading{MemoryUsedBytes: 7 * MiB}, err
}

// Prepare gives each device a node of its own, which need not exist.
func (*Vendor) Prepare(d device.Device) (device.Edits, error) {
	node := "/dev/acme/" + d.UUID
	return device.Edits{Nodes: []device.Node{{HostPath: node, Path: node}}}, nil
}

// Processes implements [device.Vendor].
func (v *Vendor) Processes(d device.Device) ([]device.Process, error) {
	if list := v.current().Processes; list != nil {
		return list(d)
	}
	return nil, nil
}

func (v *Vendor) sliceCall(call string, slice device.Slice, work func(*Hardware) error) (err error) {
	if hook := v.current().OnSlice; hook != nil {
		err = hook(call, slice)
	}
	if err == nil {
		v.Edit(func(h *Hardware) { err = work(h) })
	}
	return err
}

// Slices implements [device.Slicer].
func (v *Vendor) Slices(d device.Device) (present []device.Slice, err error) {
	err = v.sliceCall("list", device.Slice{}, func(h *Hardware) error {
		present = slices.Clone(h.Slices[d.UUID])
		return nil
	})
	return present, err
}

// CreateSlice refuses an ID that is taken, and a slice that does not fit.
func (v *Vendor) CreateSlice(d device.Device, slice device.Slice) error {
	return v.sliceCall("create", slice, func(h *Hardware) error {
		shares := slice.Shares
		for _, other := range h.Slices[d.UUID] {
			shares += other.Shares
			if other.ID == slice.ID {
				return errors.New("the slice's ID is taken")
			}
		}
		if shares > d.Slicing.Shares {
			return errors.New("the slice does not fit")
		}
		h.Slices[d.UUID] = append(h.Slices[d.UUID], slice)
		return nil
	})
}

// DestroySlice goes by the ID alone, as hardware does.
func (v *Vendor) DestroySlice(d device.Device, slice device.Slice) error {
	return v.sliceCall("destroy", slice, func(h *Hardware) error {
		h.Slices[d.UUID] = slices.DeleteFunc(h.Slices[d.UUID], func(s device.Slice) bool { return s.ID == slice.ID })
		return nil
	})
}

// SliceEdits names the slice in the variable SLICE.
func (*Vendor) SliceEdits(_ device.Device, _ device.Edits, slice device.Slice) device.Edits {
	return device.Edits{Env: map[string]string{"SLICE": fmt.Sprint(slice.ID)}}
}
