package ocispec

import (
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

func TestGrantsThatComeFromAnImageAreDropped(t *testing.T) {
	const (
		old, own = "PRORATA_GRANT_1=/old", "PRORATA_GRANT_2=/own"
		task     = "NOMAD_ALLOC_DIR=/alloc NOMAD_ALLOC_ID=a"
		plugin   = "CUDA_VISIBLE_DEVICES=prorata-stub-not-loaded LD_PRELOAD=/usr/lib/prorata/libcuda.so:/opt/libown.so"
		unknown  = "unknown"
	)
	ownGrant := specs.Mount{Destination: "/dev/.prorata/2"}
	allocDir := specs.Mount{Destination: "/alloc", Source: "/data/a/alloc"}
	for name, c := range map[string]struct {
		env, image string
		mounts     []specs.Mount
		want       string
	}{
		"a task of a committed image": {
			old + " " + own + " " + plugin, old + " " + plugin, []specs.Mount{ownGrant}, own + " " + plugin,
		},
		"the same after a client restart":   {old + " " + own, old, []specs.Mount{allocDir}, own},
		"the same under an unknown engine":  {old + " " + own, unknown, []specs.Mount{ownGrant}, own},
		"a task of its own committed image": {own, own, []specs.Mount{ownGrant}, own},
		"no grant of its own":               {old + " " + plugin, old + " " + plugin, nil, "LD_PRELOAD=/opt/libown.so"},
		"an NPU that the user names": {
			old + " ASCEND_VISIBLE_DEVICES=1",
			old + " ASCEND_VISIBLE_DEVICES=0",
			nil,
			"ASCEND_VISIBLE_DEVICES=1",
		},
		"a grant that is handed over":     {own, "A=1", nil, own},
		"handed to an unknown engine":     {own, unknown, nil, own},
		"another task's variables":        {task + " " + old, unknown, nil, task},
		"a task that has lost its mounts": {task + " " + own, unknown, []specs.Mount{allocDir}, task + " " + own},
	} {
		spec := &specs.Spec{Process: &specs.Process{Env: strings.Fields(c.env)}, Mounts: c.mounts}
		dropped := DropInherited(spec, func() ([]string, bool) { return strings.Fields(c.image), c.image != unknown })
		if got := strings.Join(spec.Process.Env, " "); got != c.want || dropped != (c.want != c.env) {
			t.Errorf("%s: got %q and dropped %v, want %q", name, got, dropped, c.want)
		}
	}
}
