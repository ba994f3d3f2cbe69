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
