package hypervisor

import (
	"cmp"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/monitor"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

const (
	// maxTenantGrants is as many as the stub takes.
	maxTenantGrants = 16
	// These bound what a container adds to the ledger.
	maxLabelBytes, maxWarnings = 1024, 4
)

func (h *Hypervisor) containerRoutes(mux *http.ServeMux) {
	mux.Handle("POST /v1/containers/provision", handler(func(_ caller, r *http.Request) (any, error) {
		binding, err := decode[api.Binding](r)
		if err != nil {
			return nil, err
		}
		return h.provision(binding)
	}))
	mux.Handle("POST /v1/containers/bind", handler(func(from caller, r *http.Request) (any, error) {
		binding, err := decode[api.Binding](r)
		if err != nil {
			return nil, err
		}
		return struct{}{}, h.bind(from, binding)
	}))
	mux.Handle("POST /v1/containers/sweep", handler(func(caller, *http.Request) (any, error) {
		h.sweep()
		return struct{}{}, nil
	}))
}

// recordContainer checks a caller's description of a container.
func recordContainer(c api.Container) (*ledger.Container, error) {
	tooLong := func(text string) bool { return len(text) > maxLabelBytes }
	switch {
	case c.ID == "":
		return nil, api.ErrInvalid.Errorf("a container needs an id")
	case len(c.Warnings) > maxWarnings:
		return nil, api.ErrInvalid.Errorf("a container may have at most %d warnings", maxWarnings)
	case slices.ContainsFunc(append([]string{c.ID, c.Name, c.Pod, c.PodNamespace}, c.Warnings...), tooLong):
		return nil, api.ErrInvalid.Errorf("a container's id, names and warnings may have at most %d bytes each", maxLabelBytes)
	}
	return &ledger.Container{ID: c.ID, Name: c.Name, Pod: c.Pod, PodNamespace: c.PodNamespace, Warnings: c.Warnings}, nil
}

func describeContainer(c *ledger.Container) *api.Container {
	if c == nil {
		return nil
	}
	return &api.Container{ID: c.ID, Name: c.Name, Pod: c.Pod, PodNamespace: c.PodNamespace, Warnings: c.Warnings}
}

// grantsOf returns the grants that a binding proves its container to hold. The caller holds h.mu.
func (h *Hypervisor) grantsOf(b api.Binding) (grants []ledger.Grant, err error) {
	if len(b.Variables) == 0 || len(b.Variables) > maxTenantGrants {
		return nil, api.ErrInvalid.Errorf("a container may hold from 1 to %d grants, and this one names %d", maxTenantGrants, len(b.Variables))
	}
	for _, variable := range b.Variables {
		name, proof, _ := strings.Cut(variable, "=")
		grant, ok := h.ledger.Find(strings.TrimPrefix(name, device.GrantVariablePrefix))
		if !ok {
			return nil, api.ErrNotFound.Errorf("the variable %.40q names no grant of this host: the grant has ended, or the image was built with the variable; remove it", name)
		}
		if want := h.folders.Edits(grant).Env[name]; want == "" || subtle.ConstantTimeCompare([]byte(proof), []byte(want)) != 1 {
			return nil, api.ErrForbidden.Errorf("the variable %.40q does not have its grant's value; pass it on unchanged", name)
		}
		if c := grant.Container; c != nil && c.Owner && c.ID != b.Container.ID {
			return nil, api.ErrForbidden.Errorf("grant %s was made for another container", grant.ID)
		}
		grants = append(grants, grant)
	}
	return grants, nil
}

func (h *Hypervisor) provision(b api.Binding) (p api.Provision, err error) {
	h.mu.Lock()
	grants, err := h.grantsOf(b)
	h.mu.Unlock()
	if err != nil {
		return p, err
	}
	entries := h.devices.Entries()
	for _, grant := range grants {
		edits, err := h.editsOf(grant, entries)
		if err != nil {
			return p, err
		}
		p.Edits = device.Merge(p.Edits, edits)
		grant.Container = nil // what ailed an earlier container is no news to this one
		p.Warnings = append(p.Warnings, describeGrant(grant, entries).Warnings...)
	}
	for _, entry := range entries {
		for _, node := range entry.Edits.Nodes {
			same := func(other device.Node) bool { return other.HostPath == node.HostPath }
			if !slices.ContainsFunc(p.Edits.Nodes, same) && !slices.ContainsFunc(p.Withheld, same) {
				p.Withheld = append(p.Withheld, node)
			}
		}
	}
	return p, nil
}

func (h *Hypervisor) bind(from caller, b api.Binding) error {
	container, err := recordContainer(b.Container)
	if err != nil {
		return err
	}
	if container.Init, err = firstProcess(from, b.PID); err != nil {
		return api.ErrInvalid.Errorf("cannot watch the container's process: %v", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	grants, err := h.grantsOf(b)
	if err != nil {
		return err
	}
	for _, grant := range grants {
		bound := *container
		if bound.Owner = grant.Container != nil && grant.Container.Owner; bound.Owner {
			// Whoever asked, such as a shim, may outlive the container.
			owner := *grant.Process
			owner.Identity, owner.Tenant = bound.Init, false
			grant.Process = &owner
		}
		grant.Container = &bound
		h.ledger.Update(grant)
		for _, warning := range bound.Warnings {
			h.log.Warn(warning, "grant", grant.ID, "container", bound.ID)
		}
	}
	// A hypervisor that restarted without this would end a running container's grant.
	h.flush()
	return h.ledgerError
}

func firstProcess(from caller, pid int) (process.Identity, error) {
	asker, err := process.Identify(from.pid)
	if err != nil {
		return asker, err
	}
	if pid != 0 {
		return asker.KnownAs(pid)
	}
	parent, ok := asker.Parent()
	if !ok {
		return parent, errors.New("the caller has no parent")
	}
	return parent, nil
}

// withinReach narrows the devices to those that a container already has nodes for, if there are any
// such. A node that several devices have in common says nothing.
func withinReach(entries []monitor.Entry, container *api.Container) []monitor.Entry {
	if container == nil || len(container.DeviceNumbers) == 0 {
		return entries
	}
	users := map[string]int{}
	for _, entry := range entries {
		for _, node := range entry.Edits.Nodes {
			users[node.HostPath]++
		}
	}
	reached := slices.DeleteFunc(slices.Clone(entries), func(entry monitor.Entry) bool {
		return !slices.ContainsFunc(entry.Edits.Nodes, func(node device.Node) bool {
			var stat unix.Stat_t
			return users[node.HostPath] == 1 && unix.Stat(node.HostPath, &stat) == nil && slices.Contains(container.DeviceNumbers, stat.Rdev)
		})
	})
	if len(reached) == 0 {
		return entries
	}
	return reached
}

// containerCommand stands for a container's command in the status.
func containerCommand(c *ledger.Container) string {
	if c.Pod != "" {
		return fmt.Sprintf("pod %s/%s/%s", c.PodNamespace, c.Pod, cmp.Or(c.Name, c.ID))
	}
	return fmt.Sprintf("container %.32s", c.ID)
}
