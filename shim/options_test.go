package shim

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	"github.com/containerd/typeurl/v2"
)

func TestOptionsFileIsReadHoweverItWasSaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "options.toml")
	raw, err := typeurl.MarshalAnyToProto(&runtimeoptions.Options{ConfigPath: path})
	if err != nil {
		t.Fatal(err)
	}
	for text, wantErr := range map[string]string{
		"BinaryName = 'crun'\nSystemdCgroup = true\n":       "",
		"\ufeffbinaryname = 'crun'\r\nSystemdCgroup = true": "",
		"BinaryName = \u201ccrun\u201d":                     path + ", line 1",
		"BinaryName = 'crun'\nSystemdCgroup = 'true'":       path + ", line 2",
	} {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		options, err := runcOptions(raw)
		if wantErr == "" && (err != nil || options.BinaryName != "crun" || !options.SystemdCgroup) {
			t.Errorf("%q gives %v (%v)", text, options, err)
		} else if wantErr != "" && (err == nil || !strings.Contains(err.Error(), wantErr)) {
			t.Errorf("%q gives %v, want %q", text, err, wantErr)
		}
	}
}
