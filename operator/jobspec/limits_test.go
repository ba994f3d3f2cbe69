package jobspec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

func TestASmallBodyCannotExpandWithoutLimit(t *testing.T) {
	for fields, want := range map[string]string{
		`"TaskGroups": [` + strings.Repeat("{},", 30_000) + "{}]":           "exceeds the limit",
		`"Datacenters": [` + strings.Repeat(`"",`, 300_000) + `""]`:         "exceeds the limit",
		`"Meta": {"template": "\"` + strings.Repeat("{,", 300_000) + `\\"}`: "<nil>",
	} {
		_, err := jobspec.ParseRequest([]byte(`{"Job": {"ID": "a", ` + fields + "}}"))
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.30s: got %v, want %q", fields, err, want)
		}
	}
}
