// Package ocigrant gets a container its grants from the hypervisor, for the shim, the wrapper and the hook.
package ocigrant

import (
	"context"
	"errors"
	"io/fs"
	"syscall"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/ocispec"
)

// retryTimeout is how long calls are retried, so that a container can start while the hypervisor restarts.
const retryTimeout = 3 * time.Second

// Claim is a container's request for a GPU: existing grants, a new grant, or a remote worker.
type Claim struct {
	hypervisor *api.Client
	request    *api.Request
	binding    api.Binding
	grantID    string // the ID of the grant that was made for the request
	worker     string // the address of a worker whose GPU is used in place of any grant
}

// New returns the claim that a spec makes, or nil if it makes none. It does not call the hypervisor. Grants that the
// container has already been given take precedence over its annotations, so that it is charged once.
func New(hypervisor *api.Client, id string, spec *specs.Spec) (*Claim, error) {
	if ocispec.IsSandbox(spec) {
		return nil, nil
	}
	c := &Claim{
		hypervisor: hypervisor,
		binding:    api.Binding{Container: ocispec.Describe(id, spec), Variables: ocispec.GrantVariables(spec)},
	}
	if len(c.binding.Variables) > 0 {
		return c, nil
	}
	var err error
	c.worker, err = ocispec.Worker(id, spec)
	if err != nil {
		return nil, err
	} else if c.worker != "" {
		return c, nil
	}
	c.request, err = ocispec.Request(id, spec)
	if c.request == nil {
		return nil, err
	}
	return c, nil
}

// NeedsNewGrant reports whether the claim is for a new grant.
func (c *Claim) NeedsNewGrant() bool { return c.request != nil }

// Acquire reserves a grant if one is needed, and returns the container's provision. If deviceNumbers belong to some of
// the host's devices, a new grant is placed on one of those. It belongs to the calling process until [Claim.Bind].
func (c *Claim) Acquire(ctx context.Context, deviceNumbers []uint64) (provision api.Provision, err error) {
	if c.worker != "" {
		return remoteProvision(c.worker)
	}
	if c.request != nil {
		c.request.Container.DeviceNumbers = deviceNumbers
		err = withRetry(ctx, func() error {
			reservation, err := c.hypervisor.Reserve(ctx, *c.request)
			if err == nil {
				c.grantID = reservation.Grant.ID
				name := device.GrantVariablePrefix + c.grantID
				c.binding.Variables = []string{name + "=" + reservation.Edits.Env[name]}
			}
			return err
		})
		if err != nil {
			return provision, err
		}
	}
	err = withRetry(ctx, func() (err error) {
		provision, err = c.hypervisor.Provision(ctx, c.binding)
		return err
	})
	return provision, err
}

// Bind ties the grants to the container's first process, as [api.Binding.PID] names it.
func (c *Claim) Bind(ctx context.Context, pid int, warnings []string) error {
	if c.worker != "" {
		return nil
	}
	c.binding.PID, c.binding.Container.Warnings = pid, warnings
	return withRetry(ctx, func() error { return c.hypervisor.Bind(ctx, c.binding) })
}

// Release ends a grant that was made for a container which will not start. If that fails, the grant ends when the
// calling process exits.
func (c *Claim) Release(ctx context.Context) {
	if c.grantID != "" {
		_ = c.hypervisor.Release(context.WithoutCancel(ctx), c.grantID)
	}
}

// withRetry retries a call only if the connection failed, so that no request can be delivered twice.
func withRetry(ctx context.Context, call func() error) error {
	deadline := time.Now().Add(retryTimeout)
	for {
		err := call()
		notDelivered := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
		if !notDelivered || time.Now().After(deadline) || !wait.Sleep(ctx, 50*time.Millisecond) {
			return err
		}
	}
}
