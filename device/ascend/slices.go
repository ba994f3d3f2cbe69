package ascend

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/device"
)

// nodeTimeout is how long a new vNPU's device node may take to appear.
const nodeTimeout = 2 * time.Second

// Slices lists a chip's vNPUs. It ignores the driver's "used by a container" flag, which stays false until the tenant
// first opens the vNPU.
func (v *Vendor) Slices(d device.Device) (list []device.Slice, err error) {
	c := v.chip(d)
	ids, err := c.vnpuIDs()
	if unsupported(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot list the vNPUs: %w", err)
	}
	for _, id := range ids {
		template, actual, err := c.vnpu(id)
		if err != nil {
			return nil, fmt.Errorf("cannot read vNPU %d: %w", id, err)
		}
		list = append(list, device.Slice{
			ID:       id,
			Template: template,
			Shares:   c.layout.SharesOf(actual.cores, actual.cpus),
		})
	}
	return list, nil
}

// CreateSlice creates a vNPU, and checks that it has the size that the table states.
func (v *Vendor) CreateSlice(d device.Device, slice device.Slice) error {
	c := v.chip(d)
	id, err := c.create(slice.ID, slice.Template)
	switch {
	case errors.Is(err, errBadArgument): // the driver also returns this when the chip is full
		left := "an unknown amount"
		if free, err := c.free(); err == nil {
			left = fmt.Sprintf("%d AI cores and %d AI CPUs", free.cores, free.cpus)
		}
		return fmt.Errorf("cannot create a vNPU from template %s: %w; the NPU has %s free. "+
			"If that is enough, the driver does not support the template: "+
			"compare %s with \"npu-smi info -t template-info\"", slice.Template, err, left, c.table.Source)
	case err != nil:
		return fmt.Errorf("cannot create a vNPU from template %s: %w", slice.Template, err)
	case id != slice.ID: // the journal does not have this id, so nothing else would destroy the vNPU
		return errors.Join(fmt.Errorf("the driver created vNPU %d instead of the requested vNPU %d",
			id, slice.ID), c.destroy(id))
	}
	if err := c.verify(slice); err != nil {
		return err
	}
	deadline := time.Now().Add(nodeTimeout)
	for {
		_, err = os.Stat(v.path(vnpuNode(id)))
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// verify detects a template whose size on this driver differs from its size in the table.
func (c chip) verify(slice device.Slice) error {
	_, actual, err := c.vnpu(slice.ID)
	if err != nil {
		return fmt.Errorf("cannot read the new vNPU %d: %w", slice.ID, err)
	}
	at := slices.IndexFunc(c.layout.Templates, func(t device.Template) bool { return t.Name == slice.Template })
	if at < 0 {
		return nil // it was granted under an earlier table
	}
	expected := c.layout.Templates[at]
	// Driver versions differ by a few MiB, and not all of them report the size.
	short := actual.memoryMiB > 0 && actual.memoryMiB<<20 < expected.MemoryBytes/100*99
	if short || c.layout.SharesOf(actual.cores, actual.cpus) > expected.Shares {
		return fmt.Errorf("on this driver, template %s has %d MiB, %d AI cores and %d AI CPUs, "+
			"which does not match %s; correct the template under vnpus in the config file",
			slice.Template, actual.memoryMiB, actual.cores, actual.cpus, c.table.Source)
	}
	return nil
}

// DestroySlice removes one vNPU. The driver refuses while a process is using it.
func (v *Vendor) DestroySlice(d device.Device, slice device.Slice) error {
	err := v.chip(d).destroy(slice.ID)
	if errors.Is(err, errBadArgument) {
		return fmt.Errorf("cannot destroy vNPU %d: %w; a process may still be using it", slice.ID, err)
	} else if err != nil {
		return fmt.Errorf("cannot destroy vNPU %d: %w", slice.ID, err)
	}
	return nil
}
