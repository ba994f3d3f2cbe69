// Package shelf keeps a host's devices on disk while their drivers are closed for maintenance.
package shelf

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

const (
	fileName = "maintenance.json"
	format   = 1
)

var errClosed = errors.New("the driver is closed for maintenance")

type record struct {
	Version int             `json:"version"`
	Devices []device.Device `json:"devices"`
}

// Put records in a state folder that maintenance has begun, on these devices.
func Put(dir string, devices []device.Device) error {
	data, err := json.Marshal(record{format, devices})
	if err != nil {
		return err
	}
	return fsutil.Write(filepath.Join(dir, fileName), append(data, '\n'), 0o600)
}

// Clear records that maintenance is over.
func Clear(dir string) error {
	if err := os.Remove(filepath.Join(dir, fileName)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Open returns a vendor that has the recorded devices and no driver, or nil if there is no maintenance.
func Open(dir string) (device.Vendor, error) {
	path := filepath.Join(dir, fileName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var stored record
	if json.Unmarshal(data, &stored) != nil || stored.Version != format {
		return nil, fmt.Errorf("%s is damaged, or from a newer prorata; remove it to end maintenance", path)
	}
	return &vendor{stored.Devices}, nil
}

type vendor struct{ devices []device.Device }

func (*vendor) Name() string                                      { return "shelf" }
func (v *vendor) Discover() ([]device.Device, error)              { return v.devices, nil }
func (*vendor) Probe(device.Device) (device.Reading, error)       { return device.Reading{}, nil }
func (*vendor) Prepare(device.Device) (device.Edits, error)       { return device.Edits{}, nil }
func (*vendor) Processes(device.Device) ([]device.Process, error) { return nil, errClosed }
func (*vendor) IsDriverFile(string) bool                          { return false }
