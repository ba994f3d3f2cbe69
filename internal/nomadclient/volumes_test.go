package nomadclient

import (
	"errors"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/device"
)

func allocationWith(id string, volume *nomad.VolumeRequest, destination string) *nomad.Allocation {
	task := &nomad.Task{
		Name: "main",
		Env:  map[string]string{"DIR": "/${NOMAD_META_TEAM}"},
		Meta: map[string]string{"team": "${meta.rack}", "my-key": "k"},
	}
	group := &nomad.TaskGroup{Name: new("g"), Tasks: []*nomad.Task{task}}
	if volume != nil {
		group.Volumes = map[string]*nomad.VolumeRequest{"v": volume}
		task.VolumeMounts = []*nomad.VolumeMount{{Volume: new("v"), Destination: &destination}}
	}
	shares := &nomad.AllocatedTaskResources{Devices: []*nomad.AllocatedDeviceResource{{DeviceIDs: []string{"1"}}}}
	return &nomad.Allocation{
		ID: id, Name: "job.g[2]", TaskGroup: "g", Job: &nomad.Job{TaskGroups: []*nomad.TaskGroup{group}},
		AllocatedResources: &nomad.AllocatedResources{Tasks: map[string]*nomad.AllocatedTaskResources{"main": shares}},
	}
}

func TestVolumesAreResolvedAsNomadDoes(t *testing.T) {
	node := &nomad.Node{
		Meta: map[string]string{"rack": "r1"},
		HostVolumes: map[string]*nomad.HostVolumeInfo{
			"data":    {Path: "/srv/data", ReadOnly: true},
			"data[2]": {Path: "/srv/2"},
		},
	}
	const published = "/opt/nomad/client/csi/node/ebs/per-alloc/a/disk/rw-file-system-single-node-writer"
	points := []string{"/", "/opt/nomad/client/csi/node/ebs/per-alloc/other/disk/rw", published + "/nested", published}
	for name, c := range map[string]struct {
		request     nomad.VolumeRequest
		destination string
		want        device.Mount // zero for an error
	}{
		"a read-only host volume": {
			nomad.VolumeRequest{Source: "data"},
			"models",
			device.Mount{HostPath: "/srv/data", Path: "/models", ReadOnly: true},
		},
		"one for each allocation": {
			nomad.VolumeRequest{Source: "data", PerAlloc: true},
			"${DIR}",
			device.Mount{HostPath: "/srv/2", Path: "/r1"},
		},
		"a CSI volume": {
			nomad.VolumeRequest{Type: "csi", Source: "disk"},
			"/../d",
			device.Mount{HostPath: published, Path: "/d"},
		},
		"a meta key with a dash": {
			nomad.VolumeRequest{Source: "data[2]"},
			"/${NOMAD_META_my_key}",
			device.Mount{HostPath: "/srv/2", Path: "/k"},
		},
		"an unpublished one":    {nomad.VolumeRequest{Type: "csi", Source: "none"}, "/d", device.Mount{}},
		"a missing host volume": {nomad.VolumeRequest{Source: "none"}, "/d", device.Mount{}},
		"an unknown variable":   {nomad.VolumeRequest{Source: "data"}, "/${OTHER}", device.Mount{}},
	} {
		got, err := volumesOf(allocationWith("a", &c.request, c.destination), "main", node, points)
		wantError := c.want == (device.Mount{})
		if wantError != (err != nil) || (err == nil && !slices.Equal(got, []device.Mount{c.want})) {
			t.Errorf("%s: got %+v and %v, want %+v", name, got, err, c.want)
		}
	}
}

func TestNoTaskIsGivenAnothersVolumes(t *testing.T) {
	volume := &nomad.VolumeRequest{Source: "data"}
	stopped := func(started time.Time) *nomad.Allocation {
		allocation := allocationWith("stopped", volume, "/d")
		allocation.DesiredStatus = nomad.AllocDesiredStatusStop
		allocation.TaskStates = map[string]*nomad.TaskState{"main": {StartedAt: started}}
		return allocation
	}
	for name, c := range map[string]struct {
		allocations []*nomad.Allocation
		want        string
		err         error
	}{
		"after one that is slow to stop": {
			[]*nomad.Allocation{stopped(time.Now()), allocationWith("new", volume, "/d")}, "new", nil,
		},
		"beside one that may be asking": {
			[]*nomad.Allocation{stopped(time.Time{}), allocationWith("new", volume, "/d")}, "", ErrVolumes,
		},
		"the same, with nothing to give": {
			[]*nomad.Allocation{stopped(time.Time{}), allocationWith("new", nil, "")}, "new", nil,
		},
		"one that the token does not see": {[]*nomad.Allocation{stopped(time.Now())}, "", nil},
	} {
		found, _, err := findStarting(c.allocations, []string{"1"})
		if got := valueOf(found).ID; got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q and %v, want %q and %v", name, got, err, c.want, c.err)
		}
	}
}
