package hooks

import (
	"strings"
	"testing"
)

func FuzzReadState(f *testing.F) {
	f.Add(`{"ociVersion": "1.0.2", "id": "a", "status": "creating", "pid": 7, "bundle": "/b"}`)
	f.Fuzz(func(t *testing.T, text string) {
		state, err := readState("createRuntime", strings.NewReader(text))
		if err == nil && (state.Pid <= 0 || state.ID == "" || state.Bundle == "") {
			t.Fatalf("it accepts %+v", state)
		}
	})
}

func FuzzCutVersion(f *testing.F) {
	f.Add("libcuda.so.580.65.06")
	f.Add("libcuda.so.1")
	f.Fuzz(func(t *testing.T, name string) {
		stem, _, ok := cutVersion(name)
		if version, has := strings.CutPrefix(name, stem+".so."); ok && (!has || !strings.Contains(version, ".")) {
			t.Fatalf("it has the stem %q", stem)
		}
	})
}
