package allocator

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"os"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

const maxCommandBytes = 256

// Caller is the process at the other end of the control socket.
type Caller struct {
	PID, UID int
}

// IsAdmin tells root and the hypervisor's own user from members of the socket's group, who may touch only grants
// of their own.
func (c Caller) IsAdmin() bool {
	return c.UID == 0 || c.UID == os.Geteuid()
}

// RequireAdmin returns the refusal of an action, such as "reload", unless the caller is an administrator.
func (c Caller) RequireAdmin(action string) error {
	if c.IsAdmin() {
		return nil
	}
	return api.ErrForbidden.Errorf("permission denied: only root or the user that runs the hypervisor can %s", action)
}

// ownGrant finds a grant that the caller may change.
func (c Caller) ownGrant(state *ledger.State, id string) (ledger.Grant, error) {
	grant, ok := state.Find(id)
	if !ok {
		return grant, api.ErrNotFound.Errorf("grant %.40q not found; list the active grants with \"prorata status\"",
			id)
	}
	if !c.IsAdmin() && (grant.Process == nil || grant.Process.UID != c.UID) {
		return grant, api.ErrForbidden.Errorf(
			"permission denied: grant %s belongs to another user; run as that user or as root", id)
	}
	return grant, nil
}

// Owned returns a live grant that the caller may change.
func (a *Allocator) Owned(from Caller, id string) (ledger.Grant, error) {
	a.Reap()
	return from.ownGrant(a.State(), id)
}

// newGrant returns a grant that has an owner and holds nothing yet.
func newGrant(from Caller, r api.Request) (ledger.Grant, error) {
	grant := ledger.Grant{ID: randomHex(6), Secret: randomHex(16), QoS: r.QoS}
	if len(r.ShareIDs) > 0 {
		grant.Nomad = &ledger.Nomad{ShareIDs: slices.Sorted(slices.Values(r.ShareIDs))}
		return grant, from.RequireAdmin("reserve shares for Nomad")
	}
	grant.Requested = ledger.Size{MemoryBytes: r.MemoryBytes, ComputePercent: r.ComputePercent, TFLOPS: r.ComputeTFLOPS}
	identity, err := process.Identify(from.PID)
	if err != nil {
		return grant, api.ErrInvalid.Errorf(
			"cannot monitor the calling process: %v; run the hypervisor in the host's PID namespace", err)
	}
	command := r.Command
	if r.Container != nil {
		grant.Container, err = containerRecord(*r.Container)
		if err != nil {
			return grant, err
		}
		grant.Container.Owner = true
		command = cmp.Or(command, containerCommand(grant.Container))
	}
	command = strings.ToValidUTF8(command[:min(len(command), maxCommandBytes)], "")
	grant.Process = &ledger.Process{Identity: identity, UID: from.UID, Command: command, Tenant: r.Tenant}
	if r.HasChildren {
		grant.Process.ChildrenSince = process.NextTick()
	}
	return grant, nil
}

func randomHex(bytes int) string {
	data := make([]byte, bytes)
	rand.Read(data)
	return hex.EncodeToString(data)
}
