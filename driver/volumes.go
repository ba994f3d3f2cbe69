package driver

import (
	"path"
	"slices"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/driver/wire"
)

// withVolumes adds a task's volumes to a grant's mounts, because Nomad drops a task's volume mounts when a device
// plugin returns any mounts.
func withVolumes(mounts []*wire.Reservation_Mount, task api.Task, grantID string) []*wire.Reservation_Mount {
	grantDir := path.Join(device.GrantsDir, grantID)
	var volumes []*wire.Reservation_Mount
	for _, volume := range task.Volumes {
		target := volume.Path
		if runsContainers(task.Driver) {
			// Nomad adds the volumes again when the task restarts, as does each further device block, and engines
			// refuse two mounts with one target. This path is an alias for the same place.
			target = path.Join(grantDir, rootLink, target)
		}
		volumes = append(volumes, &wire.Reservation_Mount{
			TaskPath: target,
			HostPath: volume.HostPath,
			ReadOnly: volume.ReadOnly,
		})
	}
	if runsContainers(task.Driver) {
		return append(mounts, volumes...) // after the directory that has the link
	}
	return slices.Concat(volumes, mounts) // volumes go first, so that none hides the driver's files
}
