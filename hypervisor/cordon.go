package hypervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

const (
	cordonsFile   = "cordons.json"
	cordonsFormat = 1
	// Nomad keeps the reason for every share.
	maxReasonBytes = 120
)

// cordons has a reason, which may be empty, by the UUID of each cordoned device or card.
type cordons map[string]string

type storedCordons struct {
	Version int     `json:"version"`
	Devices cordons `json:"devices"`
}

func loadCordons(stateDir string) (cordons, error) {
	path := filepath.Join(stateDir, cordonsFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return cordons{}, nil
	} else if err != nil {
		return nil, err
	}
	var stored storedCordons
	if json.Unmarshal(data, &stored) != nil || stored.Version != cordonsFormat || stored.Devices == nil {
		return nil, fmt.Errorf("%s is damaged, or from a newer prorata; remove it to start with no device cordoned", path)
	}
	return stored.Devices, nil
}

func (c cordons) save(stateDir string) error {
	data, err := json.Marshal(storedCordons{cordonsFormat, c})
	if err == nil {
		err = fsutil.Write(filepath.Join(stateDir, cordonsFile), append(data, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("save the cordons: %w", err)
	}
	return nil
}

// with returns the cordons after a change.
func (c cordons) with(change api.Cordon, entries []monitor.Entry) (cordons, error) {
	next := maps.Clone(c)
	for _, name := range change.Devices {
		if _, absent := c[name]; absent && !change.Cordoned {
			delete(next, name) // it may have been taken out for repair
		} else if err := requireDevice(name, entries); err != nil {
			return nil, err
		}
		for _, entry := range entries {
			switch card := entry.CardIsNamed(name); {
			case !entry.IsNamed(name):
			case change.Cordoned && card:
				next[entry.CardUUID()] = change.Reason // which covers instances that are made later
			case change.Cordoned:
				next[entry.UUID] = change.Reason
			case card:
				delete(next, entry.CardUUID())
				delete(next, entry.UUID)
			default:
				delete(next, entry.UUID)
				if _, covered := next[entry.CardUUID()]; covered {
					return nil, api.ErrInvalid.Errorf("all of card %d is cordoned; uncordon %[1]d", entry.Index)
				}
			}
		}
	}
	return next, nil
}

func requireDevice(name string, entries []monitor.Entry) error {
	labels := make([]string, len(entries))
	for i, entry := range entries {
		if labels[i] = entry.Label(); entry.IsNamed(name) {
			return nil
		}
	}
	return api.ErrNotFound.Errorf("this host has no device %.60q; give a UUID or one of: %s", name, strings.Join(labels, " "))
}

func validateReason(reason string) error {
	if len(reason) > maxReasonBytes {
		return api.ErrInvalid.Errorf("the reason has %d bytes, and the most is %d", len(reason), maxReasonBytes)
	}
	for _, r := range reason {
		if r == '\n' || r == '\r' {
			return api.ErrInvalid.Errorf("the reason has a line break, and must be one line")
		}
		if !strconv.IsPrint(r) {
			return api.ErrInvalid.Errorf("the reason has the unprintable character %U; remove it", r)
		}
	}
	return nil
}

func (h *Hypervisor) cordon(from caller, change api.Cordon) ([]api.Device, error) {
	switch {
	case !from.isAdmin():
		return nil, api.ErrForbidden.Errorf("only root and the hypervisor's own user may cordon and uncordon")
	case len(change.Devices) == 0:
		return nil, api.ErrInvalid.Errorf("name at least one device")
	}
	if err := validateReason(change.Reason); err != nil {
		return nil, err
	}
	if err := h.changeCordons(change); err != nil {
		return nil, err
	}
	h.log.Info("changed a cordon", "devices", change.Devices, "cordoned", change.Cordoned, "reason", change.Reason)
	return slices.DeleteFunc(h.listDevices(), func(d api.Device) bool { return !slices.ContainsFunc(change.Devices, d.IsNamed) }), nil
}

// changeCordons holds h.mu, so that no grant is made on a device once it has returned.
func (h *Hypervisor) changeCordons(change api.Cordon) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	next, err := h.cordons.with(change, h.devices.Entries())
	if err == nil {
		err = next.save(h.options.Home.StateDir)
	}
	if err == nil {
		h.cordons = next
		h.devices.SetCordons(next)
	}
	return err
}
