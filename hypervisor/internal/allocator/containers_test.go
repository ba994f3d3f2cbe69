package allocator_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

func (h *host) containerGrant() (tenant, api.Binding) {
	container := api.Container{ID: "a", Name: "web", Pod: "shop", PodNamespace: "prod"}
	grant := h.mustReserve(self, api.Request{MemoryBytes: ht.MiB, Container: &container})
	return grant, api.Binding{Container: container, Variables: []string{grant.variable}}
}

func TestABoundGrantIsOnDiskAndEndsWithItsContainer(t *testing.T) {
	h, init := newHost(t), ht.StartChild(t)
	_, binding := h.containerGrant()
	binding.PID = init.PID
	ht.Check(t, h.Bind(self, binding))

	h.restart()
	ht.Equal(t, "the owner", h.View().Grants[0].Process.PID, init.PID)
	ht.Equal(t, "the command", h.View().Grants[0].Process.Command, "pod prod/shop/web")
	init.Stop()
	ht.Equal(t, "the number of grants, although the caller lives", len(h.View().Grants), 0)
}

func TestAHookBindsItsParent(t *testing.T) {
	h, hook := newHost(t), self
	_, binding := h.containerGrant()
	hook.PID = ht.StartChild(t).PID
	ht.Check(t, h.Bind(hook, binding))
	ht.Equal(t, "the container's first process", h.State().Grants[0].Container.Init.PID, self.PID)
}

func TestBadBindingsChangeNothing(t *testing.T) {
	h := newHost(t)
	grant, good := h.containerGrant()
	before := h.State()
	name, _, _ := strings.Cut(grant.variable, "=")
	for what, c := range map[string]struct {
		spoil func(*api.Binding)
		want  api.Code
	}{
		"no grant":          {func(b *api.Binding) { b.Variables = nil }, api.ErrInvalid},
		"too many":          {func(b *api.Binding) { b.Variables = slices.Repeat(b.Variables, 17) }, api.ErrInvalid},
		"no value":          {func(b *api.Binding) { b.Variables = []string{name} }, api.ErrForbidden},
		"a bare ID":         {func(b *api.Binding) { b.Variables = []string{grant.id} }, api.ErrForbidden},
		"an unknown grant":  {func(b *api.Binding) { b.Variables = []string{grant.variable, "X=y"} }, api.ErrNotFound},
		"another container": {func(b *api.Binding) { b.Container.ID = "b" }, api.ErrForbidden},
		"no container":      {func(b *api.Binding) { b.Container.ID = "" }, api.ErrInvalid},
		"a long name":       {func(b *api.Binding) { b.Container.Pod = strings.Repeat("x", 1025) }, api.ErrInvalid},
		"many warnings":     {func(b *api.Binding) { b.Container.Warnings = make([]string, 5) }, api.ErrInvalid},
		"no process":        {func(b *api.Binding) { b.PID = 1 << 23 }, api.ErrInvalid},
	} {
		binding := good
		binding.PID = self.PID
		c.spoil(&binding)
		ht.ErrorIs(t, what, h.Bind(self, binding), c.want)
	}
	ht.Equal(t, "the state", h.State(), before)
}
