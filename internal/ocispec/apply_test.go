package ocispec

import (
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
)

func sampleSpec(env ...string) *specs.Spec {
	return &specs.Spec{
		Root: &specs.Root{}, Process: &specs.Process{Env: env},
		Mounts: []specs.Mount{{Destination: "/dev", Type: "tmpfs"}},
		Linux:  &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.MountNamespace}}},
	}
}

func sampleHost() Host {
	return Host{
		Hook: specs.Hook{Path: "/bin/prorata-hook", Env: []string{"A=1"}},
		Node: func(path string) (specs.LinuxDevice, error) {
			return specs.LinuxDevice{Type: "c", Major: 60, Minor: int64(path[len(path)-1] - '0')}, nil
		},
	}
}

func apply(t *testing.T, spec *specs.Spec, edits device.Edits) {
	t.Helper()
	if err := Apply(spec, api.Provision{Edits: edits}, sampleHost()); err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, what string, got []string, want string) {
	t.Helper()
	if strings.Join(got, " ") != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestVariablesOfThePluginGiveWayToTheImages(t *testing.T) {
	edits := device.Edits{
		Env: map[string]string{"A": "1"}, RuntimeEnv: map[string]string{"B": "void"}, Unset: []string{"C"},
		Preload: []string{"/stub.so"}, LibraryDirs: []string{"/host"},
	}
	for before, want := range map[string]string{
		"A=0 B=all A=2 C=1 C=2 D=1":                                    "D=1 A=1 B=void",
		"LD_PRELOAD=/stub.so LD_LIBRARY_PATH=/host:${LD_LIBRARY_PATH}": "A=1 B=void",
		"LD_PRELOAD=/stub.so:/own.so LD_LIBRARY_PATH=/host:/own": "A=1 B=void LD_PRELOAD=/own.so " +
			"LD_LIBRARY_PATH=/own",
		"LD_LIBRARY_PATH=/own::/more": "LD_LIBRARY_PATH=/own::/more A=1 B=void",
	} {
		spec := sampleSpec(strings.Fields(before)...)
		apply(t, spec, edits)
		expect(t, before, spec.Process.Env, want)
	}
}

func TestEnvDiffKeepsAProcesssOwnValues(t *testing.T) {
	from := strings.Fields("SAME=1 CHANGED=1 GONE=1")
	to := strings.Fields("SAME=1 CHANGED=2 NEW=1")
	for env, want := range map[string]string{
		"SAME=1 CHANGED=1 GONE=1": "SAME=1 CHANGED=2 NEW=1",
		"CHANGED=3 GONE=3 NEW=3":  "CHANGED=3 GONE=3 NEW=3",
		"":                        "CHANGED=2 NEW=1",
	} {
		expect(t, env, ApplyEnvDiff(strings.Fields(env), from, to), want)
	}
}

func TestMountsAreMadeOnceAndOutsideTheImage(t *testing.T) {
	edits := device.Edits{
		Preload: []string{"/opt/stub.so"},
		Links:   []device.Link{{Path: "/lib/a.so.1", Target: "a.so.1.2"}},
		Mounts: []device.Mount{
			{HostPath: "/h/a", Path: "/lib/a.so.1.2"}, {HostPath: "/opt/stub.so", Path: "/opt/stub.so"},
			{HostPath: "/h/g/list", Path: device.PreloadFile}, {HostPath: "/h/g", Path: "/dev/.prorata/g"},
		},
	}
	spec := sampleSpec()
	spec.Mounts = append(spec.Mounts, specs.Mount{Destination: "/data"}, specs.Mount{Destination: "/lib/a.so.1"},
		specs.Mount{Destination: "/dev/.prorata/other/"},
		specs.Mount{Destination: device.PreloadFile, Source: "/users/list"})
	for _, mount := range edits.Mounts {
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: mount.Path, Source: mount.HostPath})
	}
	apply(t, spec, edits)
	apply(t, spec, edits)
	var targets []string
	for _, mount := range spec.Mounts {
		targets = append(targets, mount.Destination)
	}
	expect(t, "the mounts", targets,
		"/dev /data /etc/ld.so.preload /lib/a.so.1.2 /dev/.prorata/.lib/stub.so /dev/.prorata/g")
	hooks := spec.Hooks.CreateRuntime
	expect(t, "the last hook", slices.Concat(hooks[len(hooks)-1].Args, hooks[0].Env), "prorata-hook createRuntime A=1")
	if len(hooks) != 1 {
		t.Errorf("the hooks are %v", hooks)
	}
}

func TestUnfitContainersAreRefused(t *testing.T) {
	for want, mutate := range map[string]func(*specs.Spec){
		"process, root and linux": func(s *specs.Spec) { s.Process = nil },
		"mount namespace":         func(s *specs.Spec) { s.Linux.Namespaces[0].Path = "/proc/1/ns/mnt" },
		"its own /dev": func(s *specs.Spec) {
			s.Mounts = append(s.Mounts, specs.Mount{Destination: "dev/", Type: "bind"})
		},
		"privileged": func(s *specs.Spec) {
			s.Linux.Resources = &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}}
		},
	} {
		spec := sampleSpec()
		mutate(spec)
		err := Apply(spec, api.Provision{Edits: device.Edits{Hidden: []string{"/dev/npu*"}}}, sampleHost())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
