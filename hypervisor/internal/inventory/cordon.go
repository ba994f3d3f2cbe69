package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/statefile"
)

const (
	cordonsName   = "cordons.json"
	cordonsFormat = 1
	// Nomad keeps the reason for every share.
	maxReasonBytes = 120
)

// cordons has a reason, which may be empty, by the UUID of each cordoned device or physical GPU. It is replaced,
// and never changed in place.
type cordons map[string]string

type cordonsFile struct {
	statefile.Header
	Devices cordons `json:"devices"`
}

func loadCordons(stateDir string) (cordons, error) {
	path := filepath.Join(stateDir, cordonsName)
	var file cordonsFile
	err := statefile.Load(path, cordonsFormat, &file)
	if errors.Is(err, fs.ErrNotExist) {
		return cordons{}, nil
	}
	if err == nil && file.Devices == nil {
		err = statefile.Damaged(path, "it has no list of devices")
	}
	if err != nil {
		return nil, fmt.Errorf("%w; remove it to start with no device cordoned", err)
	}
	return file.Devices, nil
}

// Cordon changes the cordons of all the named devices or of none, and saves them. Only one call may run at a time.
func (inv *Inventory) Cordon(change api.Cordon) error {
	if len(change.Devices) == 0 {
		return api.ErrInvalid.Errorf("no device given; name at least one by index or UUID")
	}
	if err := validateReason(change.Reason); err != nil {
		return err
	}
	next, err := inv.cordons.with(change, inv.Snapshot().Devices)
	if err != nil {
		return err
	}
	file := cordonsFile{statefile.Header{Version: cordonsFormat}, next}
	if err := statefile.Save(filepath.Join(inv.stateDir, cordonsName), file); err != nil {
		return fmt.Errorf("cannot save the list of cordoned devices: %w", err)
	}
	inv.update(func(*Snapshot) { inv.cordons = next })
	inv.log.Info("cordon updated", "devices", change.Devices, "cordoned", change.Cordoned, "reason", change.Reason)
	return nil
}

func (c cordons) reasonFor(d device.Device) (reason string, cordoned bool) {
	if reason, ok := c[d.UUID]; ok {
		return reason, true
	}
	reason, cordoned = c[d.CardUUID()]
	return reason, cordoned
}

// with returns the cordons after a change.
func (c cordons) with(change api.Cordon, devices Devices) (cordons, error) {
	next := maps.Clone(c)
	for _, name := range change.Devices {
		if _, isUUID := c[name]; isUUID && !change.Cordoned {
			delete(next, name) // the device may have been taken out for repair
		} else if err := requireDevice(name, devices); err != nil {
			return nil, err
		}
		for _, d := range devices {
			if !d.IsNamed(name) {
				continue
			}
			wholeGPU := d.CardIsNamed(name)
			switch {
			case change.Cordoned && wholeGPU:
				next[d.CardUUID()] = change.Reason // which covers MIG instances that are made later
			case change.Cordoned:
				next[d.UUID] = change.Reason
			case wholeGPU:
				delete(next, d.CardUUID())
				delete(next, d.UUID)
			default:
				delete(next, d.UUID)
				if _, covered := next[d.CardUUID()]; covered {
					return nil, api.ErrInvalid.Errorf("the whole of GPU %d is cordoned, including its MIG instances; "+
						"run \"prorata uncordon %[1]d\"", d.Index)
				}
			}
		}
	}
	return next, nil
}

func requireDevice(name string, devices Devices) error {
	var labels []string
	for _, d := range devices {
		if d.IsNamed(name) {
			return nil
		}
		labels = append(labels, d.Label())
	}
	return api.ErrNotFound.Errorf("device %.60q not found on this host; give a UUID or one of: %s",
		name, strings.Join(labels, " "))
}

func validateReason(reason string) error {
	if len(reason) > maxReasonBytes {
		return api.ErrInvalid.Errorf("the cordon reason is %d bytes long, but the maximum is %d",
			len(reason), maxReasonBytes)
	}
	for _, r := range reason {
		if r == '\n' || r == '\r' {
			return api.ErrInvalid.Errorf("the cordon reason contains a line break; use a single line")
		}
		if !strconv.IsPrint(r) {
			return api.ErrInvalid.Errorf("the cordon reason contains the unprintable character %U; remove it", r)
		}
	}
	return nil
}
