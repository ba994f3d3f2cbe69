package ocispec

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/remote"
)

func FuzzAnnotations(f *testing.F) {
	f.Add("prorata/shares=25\nprorata/qos=High\nprorata/devices=2\nprorata/use=0,1")
	f.Add("prorata/memory=4GiB\nprorata/compute=12.5%\nprorata/compute-limit=50\nprorata/containers=a, b\n" +
		"io.kubernetes.cri.container-name=b")
	f.Add("prorata/remote=tls://[::1]:7070")
	f.Fuzz(func(t *testing.T, lines string) {
		spec := &specs.Spec{Annotations: map[string]string{}}
		for line := range strings.SplitSeq(lines, "\n") {
			key, value, _ := strings.Cut(line, "=")
			spec.Annotations[key] = value
		}
		address, addressErr := Worker("id", spec)
		r, err := Request("id", spec)
		if address != "" && (r != nil || remote.CheckAddress(address) != nil) {
			t.Fatalf("it asks for the worker %q, and for %+v", address, r)
		}
		// A container that asks for a share must get one, or not start.
		_, chosen := spec.Annotations[containersKey]
		if r == nil && err == nil && addressErr == nil && !chosen && spec.Annotations["prorata/shares"] != "" {
			t.Fatal("the request is passed over")
		}
		if r == nil {
			return
		}
		_, err = json.Marshal(r)
		if err != nil || (r.Shares > 0) == (r.MemoryBytes > 0) || r.Devices < 0 ||
			max(r.ComputePercent, r.ComputeLimitPercent) > 100 {
			t.Fatalf("it asks for %+v (%v)", r, err)
		}
	})
}

func FuzzApply(f *testing.F) {
	f.Add(`{"process": {"env": ["LD_LIBRARY_PATH=/lib::/x", "PRORATA_GRANT_a=/old"]}, "root": {"readonly": true},
		"mounts": [{"destination": "/dev", "type": "tmpfs"},
			{"destination": "dev/.prorata/a/../a", "options": ["rbind"]}],
		"hooks": {"createRuntime": [{"path": "/hook"}]},
		"linux": {"namespaces": [{"type": "mount"}], "resources": {"devices": [{"allow": false}]}}}`)
	const grantDir = device.GrantsDir + "/a"
	provision := api.Provision{Edits: device.Edits{
		Env:         map[string]string{"PRORATA_GRANT_a": "/run/a"},
		Preload:     []string{"/stub.so"},
		LibraryPath: []string{"/driver"},
		Mounts: []device.Mount{
			{HostPath: "/stub.so", Path: "/stub.so", ReadOnly: true},
			{HostPath: "/run/a", Path: grantDir, ReadOnly: true},
		},
		Nodes: []device.Node{{HostPath: "/dev/card", Path: "/dev/card"}},
	}}
	host := Host{Hook: specs.Hook{Path: "/hook"}, Node: func(string) (specs.LinuxDevice, error) {
		return specs.LinuxDevice{Type: "c", Major: 60}, nil
	}}
	f.Fuzz(func(t *testing.T, text string) {
		spec := &specs.Spec{}
		if DecodeJSON(strings.NewReader(text), spec) != nil || Apply(spec, provision, host) != nil {
			return
		}
		var sources []string
		for _, m := range spec.Mounts {
			if within(destination(m), grantDir) {
				sources = append(sources, m.Source)
			}
		}
		value, _ := Lookup(spec.Process.Env, "PRORATA_GRANT_a")
		if value != "/run/a" || len(sources) != 1 || sources[0] != "/run/a" {
			t.Fatalf("the grant's variable is %q, and its directory has the mounts %q", value, sources)
		}
		slices.Sort(spec.Process.Env) // a variable that is set again moves to the end
		once, _ := json.Marshal(spec)
		err := Apply(spec, provision, host)
		slices.Sort(spec.Process.Env)
		if twice, _ := json.Marshal(spec); err != nil || string(twice) != string(once) {
			t.Fatalf("a second time turns\n%s into\n%s (%v)", once, twice, err)
		}
	})
}
