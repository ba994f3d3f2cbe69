package hypervisor

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

func (b *bench) containerGrant(id string) api.Binding {
	r := must(b.allocator.Reserve(b.t.Context(), self, api.Request{MemoryBytes: mib, Container: &api.Container{ID: id}}, b.nomad))
	name := device.GrantVariablePrefix + r.Grant.ID
	return api.Binding{Container: api.Container{ID: id}, Variables: []string{name + "=" + r.Edits.Env[name]}}
}

func TestABoundGrantIsOnDiskAndEndsWithItsContainer(t *testing.T) {
	b, container := newBench(t), exec.Command("sleep", "3600")
	must(0, container.Start())
	defer func() { _ = container.Process.Kill() }()
	binding := b.containerGrant("a")
	binding.PID = container.Process.Pid
	must(0, b.allocator.Bind(self, binding))

	b.Close()
	b.Hypervisor = must(Open(t.Context(), b.options))
	expect(t, "the owner", b.Snapshot().Grants[0].Process.PID, binding.PID)
	must(0, container.Process.Kill())
	_ = container.Wait()
	expect(t, "the grants, although the caller lives", len(b.Snapshot().Grants), 0)
}

func TestBadBindingsChangeNothing(t *testing.T) {
	b := newBench(t)
	good := b.containerGrant("a")
	name, _, _ := strings.Cut(good.Variables[0], "=")
	for what, c := range map[string]struct {
		spoil func(*api.Binding)
		want  api.Code
	}{
		"no grant":          {func(b *api.Binding) { b.Variables = nil }, api.ErrInvalid},
		"too many":          {func(b *api.Binding) { b.Variables = slices.Repeat(b.Variables, 17) }, api.ErrInvalid},
		"no value":          {func(b *api.Binding) { b.Variables = []string{name} }, api.ErrForbidden},
		"a bare ID":         {func(b *api.Binding) { b.Variables = []string{name[len(device.GrantVariablePrefix):]} }, api.ErrForbidden},
		"another container": {func(b *api.Binding) { b.Container.ID = "b" }, api.ErrForbidden},
		"a long name":       {func(b *api.Binding) { b.Container.Pod = strings.Repeat("x", 1025) }, api.ErrInvalid},
		"no process":        {func(b *api.Binding) { b.PID = 1 << 23 }, api.ErrInvalid},
	} {
		binding := good
		c.spoil(&binding)
		if err := b.allocator.Bind(self, binding); !errors.Is(err, c.want) {
			t.Errorf("%s gives %v, want %v", what, err, c.want)
		}
	}
	expect(t, "the owner", b.Snapshot().Grants[0].Process.PID, os.Getpid())
}
