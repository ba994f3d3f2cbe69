//go:build compat

package compat

import (
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// annotationSamples has a container's annotations for each key under prorata/.
var annotationSamples = map[string]map[string]string{
	"shares":        {"prorata/shares": "25"},
	"memory":        {"prorata/memory": "4GiB"},
	"compute":       {"prorata/memory": "4GiB", "prorata/compute": "12.5"},
	"compute-limit": {"prorata/shares": "25", "prorata/compute-limit": "50"},
	"qos":           {"prorata/shares": "25", "prorata/qos": "high"},
	"devices":       {"prorata/shares": "25", "prorata/devices": "2"},
	"vendor":        {"prorata/shares": "25", "prorata/vendor": "nvidia"},
	"model":         {"prorata/shares": "25", "prorata/model": "A100,H100"},
	"use":           {"prorata/shares": "25", "prorata/use": "0,1"},
	"no-use":        {"prorata/shares": "25", "prorata/no-use": "2,3"},
	"remote":        {"prorata/remote": "127.0.0.1:7100"},
	"containers": {
		"prorata/shares": "25", "prorata/containers": "init,main", "io.kubernetes.cri.container-name": "main",
		"io.kubernetes.cri.sandbox-name": "pod", "io.kubernetes.cri.sandbox-namespace": "team",
	},
}

// TestAnnotations compares what the runc wrapper makes of each annotation. The shim and the hook share its parser.
func TestAnnotations(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		before, after := surface{}, surface{}
		for _, key := range annotationKeys(t, released) {
			sample := annotationSamples[key]
			if sample == nil {
				t.Fatalf("add the released annotation %q to annotationSamples", key)
			}
			effect := annotationEffect(t, released, "prorata/"+key, sample)
			if len(effect) == 0 {
				t.Fatalf("the sample of %q has no effect in the release", key)
			}
			maps.Copy(before, effect)
			maps.Copy(after, annotationEffect(t, current, "prorata/"+key, sample))
		}
		assertKept(t, before, after)
	})
}

// annotationKeys reads the list in the error for an unknown key.
func annotationKeys(t *testing.T, b build) []string {
	text := createContainer(b, "/nonexistent/control.sock", writeBundle(t, map[string]string{"prorata/unknown": "1"}))
	list := regexp.MustCompile(`([a-z-]+, ){3,}[a-z-]+ and [a-z-]+`).FindString(text)
	if list == "" {
		t.Fatalf("found no list of annotations in %q", text)
	}
	return strings.Split(strings.Replace(list, " and ", ", ", 1), ", ")
}

// annotationEffect returns the request that a stand-in for the hypervisor gets, and the address of a remote worker.
func annotationEffect(t *testing.T, b build, name string, annotations map[string]string) surface {
	requests := make(chan []byte, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/grants" && len(requests) == 0 {
			body, _ := io.ReadAll(r.Body) // a short one fails to decode
			requests <- body
		}
		http.Error(w, `{"code": "no_room", "message": "this is a stand-in"}`, http.StatusConflict)
	}))
	check(t, server.Listener.Close())
	socket := filepath.Join(t.TempDir(), "control.sock")
	var err error
	server.Listener, err = net.Listen("unix", socket)
	check(t, err)
	server.Start()
	defer server.Close()

	bundle := writeBundle(t, annotations)
	createContainer(b, socket, bundle)
	effect := surface{}
	if len(requests) > 0 {
		effect = jsonValues(t, name+" request", <-requests)
	}
	environment := decode[specs.Spec](t, readFile(t, bundle, "config.json")).Process.Env
	at := slices.IndexFunc(environment, func(entry string) bool { return strings.HasPrefix(entry, "PRORATA_REMOTE=") })
	if at >= 0 {
		effect[name+" variable"] = environment[at]
	}
	return effect
}

// createContainer runs the wrapper with `true` in place of runc, and returns what it prints. It may fail.
func createContainer(b build, socket, bundle string) string {
	args := []string{"--prorata-next=true", "--prorata-socket=" + socket, "create", "--bundle", bundle, "sample"}
	text, _ := b.command("prorata-runtime", args...).CombinedOutput()
	return string(text)
}

func writeBundle(t *testing.T, annotations map[string]string) string {
	bundle := t.TempDir()
	writeFile(t, filepath.Join(bundle, "rootfs", "empty"), nil)
	writeFile(t, filepath.Join(bundle, "config.json"), encode(t, specs.Spec{
		Version:     specs.Version,
		Root:        &specs.Root{Path: "rootfs"},
		Process:     &specs.Process{Args: []string{"main"}, Cwd: "/"},
		Mounts:      []specs.Mount{{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"}},
		Linux:       &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.MountNamespace}}},
		Annotations: annotations,
	}))
	return bundle
}
