package driver

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/nomadkeys"
)

// group is one Nomad device group: a single device, all devices of a pool, or all undivided devices of a model.
type group []api.Device

// groups sorts the shared devices into Nomad device groups, and leaves out the others.
func groups(devices []api.Device) (all []group) {
	for _, d := range devices {
		index := slices.IndexFunc(all, func(g group) bool {
			return nameOf(g[0]) == nameOf(d) && g[0].Resource == d.Resource
		})
		if index >= 0 {
			all[index] = append(all[index], d)
		} else if d.Shares > 0 {
			all = append(all, group{d})
		}
	}
	return all
}

// nameOf returns the name of a device's group. The default is the UUID, which is unique and survives renumbering. It
// also gives each node its own computed class, which is the key of Nomad's feasibility cache.
func nameOf(d api.Device) string {
	if d.Whole {
		return d.FullName()
	}
	return cmp.Or(d.Pool, d.UUID)
}

func groupName(d api.Device) (vendor, kind, name string) {
	vendor, kind, _ = strings.Cut(d.Resource, "/")
	return vendor, kind, nameOf(d)
}

func (g group) shareIDs() (ids []string) {
	for _, d := range g {
		ids = append(ids, d.ShareIDs()...)
	}
	return ids
}

// usage returns the share IDs that Nomad's grants hold, and how many more shares fit. A pool's IDs are not tied to a
// device, so a pooled device that is unhealthy or cordoned removes only its free shares.
func (g group) usage() (held map[string]bool, free int) {
	held = map[string]bool{}
	for _, d := range g {
		for _, id := range d.NomadShareIDs {
			held[id] = true
		}
		if d.IsOpen() || d.Pool == "" {
			free += d.FreeShares
		}
	}
	return held, free
}

// state reports whether any device accepts grants, and the reason to show on the shares that are unavailable.
func (g group) state() (open bool, problem string) {
	var problems []string
	for _, d := range g {
		switch {
		case d.IsOpen():
			open = true
		case d.Pool != "" && d.Healthy:
			problems = append(problems, fmt.Sprintf("device %s is %s", d.Label(), d.CordonNotice()))
		case d.Pool != "":
			problems = append(problems, fmt.Sprintf("device %s: %s", d.Label(), d.Problem))
		case d.Healthy:
			return false, d.CordonNotice()
		default:
			return false, d.Problem
		}
	}
	if len(problems) > 1 { // Nomad stores this text for every share, so keep it short
		return open, fmt.Sprintf("%s (and %d more)", problems[0], len(problems)-1)
	}
	if len(problems) == 0 && g[0].Swappable {
		return open, nomadkeys.ProblemRegionFull
	}
	return open, cmp.Or(strings.Join(problems, ""), withheldProblem)
}

// representative returns a device that stands for the group, with the smallest memory of any member.
func (g group) representative() api.Device {
	representative := g[0]
	for _, d := range g[1:] {
		representative.MemoryBytes = min(representative.MemoryBytes, d.MemoryBytes)
		representative.ShareBytes = min(representative.ShareBytes, d.ShareBytes)
		representative.Healthy = representative.Healthy || d.Healthy
		representative.Cordoned = representative.Cordoned && d.Cordoned
	}
	return representative
}
