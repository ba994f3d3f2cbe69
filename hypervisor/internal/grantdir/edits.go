package grantdir

import (
	"path/filepath"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

// Edits returns what a tenant needs in order to load the stub and find a grant.
func (r *Root) Edits(grant ledger.Grant) device.Edits {
	dir, mounted := r.dirOf(grant), filepath.Join(device.GrantsDir, grant.ID)
	usage := device.Mount{HostPath: filepath.Join(dir, usageName), Path: filepath.Join(mounted, usageName)}
	if !grant.HasStub() {
		// The directory shows whose the tenant is, and must be valid for a stub that another grant has brought.
		return device.Edits{
			Env:    map[string]string{device.GrantVariablePrefix + grant.ID: dir},
			Mounts: []device.Mount{{HostPath: dir, Path: mounted, ReadOnly: true}, usage},
		}
	}
	var libraries []device.Mount
	for _, library := range r.preloadOf(grant) {
		libraries = append(libraries, device.Mount{HostPath: library, Path: library, ReadOnly: true})
	}
	return device.Edits{
		Env:     map[string]string{device.GrantVariablePrefix + grant.ID: dir},
		Preload: r.preloadOf(grant),
		Mounts: append(libraries, []device.Mount{
			// This preloads the stub whatever becomes of the environment.
			{HostPath: filepath.Join(dir, preloadName), Path: device.PreloadFile, ReadOnly: true},
			// Read-only with one file excepted, so that not even root can raise the limits.
			{HostPath: dir, Path: mounted, ReadOnly: true},
			usage,
		}...),
	}
}
