package allocator

import (
	"cmp"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

const (
	// maxTenantGrants is as many as the stub takes.
	maxTenantGrants = 16
	// These bound what a container adds to the ledger.
	maxLabelBytes, maxWarnings = 1024, 4
)

// Provision returns the grants that a binding proves its container to hold, and their edits.
func (a *Allocator) Provision(b api.Binding) ([]ledger.Grant, device.Edits, error) {
	a.Reap() // a grant that the status no longer shows must not be handed on
	grants, err := a.provenBy(b, a.State())
	if err != nil {
		return nil, device.Edits{}, err
	}
	var all device.Edits
	for _, grant := range grants {
		edits, err := a.editsOf(grant)
		if err != nil {
			return nil, device.Edits{}, err
		}
		all = device.Merge(all, edits)
	}
	return grants, all, nil
}

// Bind records that a container has started on its grants. One that was made for the container passes to it.
func (a *Allocator) Bind(from Caller, b api.Binding) error {
	container, err := containerRecord(b.Container)
	if err != nil {
		return err
	}
	container.Init, err = initProcess(from, b.PID)
	if err != nil {
		return api.ErrInvalid.Errorf("cannot monitor the container's process: %v", err)
	}
	defer a.trackOwners()
	return a.commit(func(state *ledger.State) (change, error) {
		grants, err := a.provenBy(b, state)
		// A hypervisor that restarted without this would end a running container's grant.
		c := change{durability: saveFirst}
		for _, grant := range grants {
			c.update = append(c.update, boundTo(*container, grant.Clone()))
			for _, warning := range container.Warnings {
				a.log.Warn(warning, "grant", grant.ID, "container", container.ID)
			}
		}
		return c, err
	})
}

func boundTo(container ledger.Container, grant ledger.Grant) ledger.Grant {
	container.Owner = grant.Container != nil && grant.Container.Owner
	if container.Owner {
		// Whoever asked, such as a shim, may outlive the container.
		grant.Process.Identity, grant.Process.Tenant = container.Init, false
	}
	grant.Container = &container
	return grant
}

// provenBy returns the grants whose secrets are in a binding's variables.
func (a *Allocator) provenBy(b api.Binding, state *ledger.State) (grants []ledger.Grant, err error) {
	if len(b.Variables) == 0 || len(b.Variables) > maxTenantGrants {
		return nil, api.ErrInvalid.Errorf("a container must have from 1 to %d grants, but this one has %d",
			maxTenantGrants, len(b.Variables))
	}
	for _, variable := range b.Variables {
		name, proof, _ := strings.Cut(variable, "=")
		grant, ok := state.Find(strings.TrimPrefix(name, device.GrantVariablePrefix))
		if !ok {
			return nil, api.ErrNotFound.Errorf("the environment variable %.40q refers to a grant that does not exist "+
				"on this host: the grant has ended, or the variable was built into the image; remove the variable",
				name)
		}
		want := a.dirs.Edits(grant).Env[name]
		if want == "" || subtle.ConstantTimeCompare([]byte(proof), []byte(want)) != 1 {
			return nil, api.ErrForbidden.Errorf(
				"the environment variable %.40q does not match its grant; pass it to the container unchanged", name)
		}
		if c := grant.Container; c != nil && c.Owner && c.ID != b.Container.ID {
			return nil, api.ErrForbidden.Errorf("grant %s belongs to another container", grant.ID)
		}
		grants = append(grants, grant)
	}
	if err := checkSwappableAlone(grants); err != nil {
		return nil, err
	}
	return grants, nil
}

// containerRecord checks a caller's description of a container.
func containerRecord(c api.Container) (*ledger.Container, error) {
	tooLong := func(text string) bool { return len(text) > maxLabelBytes }
	switch {
	case c.ID == "":
		return nil, api.ErrInvalid.Errorf("the container ID is missing")
	case len(c.Warnings) > maxWarnings:
		return nil, api.ErrInvalid.Errorf("a container may have at most %d warnings", maxWarnings)
	case slices.ContainsFunc(append([]string{c.ID, c.Name, c.Pod, c.PodNamespace}, c.Warnings...), tooLong):
		return nil, api.ErrInvalid.Errorf("a container's ID, names and warnings must be at most %d bytes each",
			maxLabelBytes)
	}
	return &ledger.Container{
		ID: c.ID, Name: c.Name, Pod: c.Pod, PodNamespace: c.PodNamespace, Warnings: c.Warnings,
	}, nil
}

// initProcess finds a container's first process: one with a pid in the caller's namespace, or the caller's parent.
func initProcess(from Caller, pid int) (process.Identity, error) {
	caller, err := process.Identify(from.PID)
	if err != nil {
		return caller, err
	}
	if pid != 0 {
		return caller.KnownAs(pid)
	}
	parent, ok := caller.Parent()
	if !ok {
		return parent, errors.New("cannot find the calling process's parent")
	}
	return parent, nil
}

// containerCommand stands for a container's command in the status.
func containerCommand(c *ledger.Container) string {
	if c.Pod != "" {
		return fmt.Sprintf("pod %s/%s/%s", c.PodNamespace, c.Pod, cmp.Or(c.Name, c.ID))
	}
	return fmt.Sprintf("container %.32s", c.ID)
}
