package ocispec

import (
	"fmt"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

func TestAnAnnotationWithAMisspelledPrefixIsRefused(t *testing.T) {
	for key, want := range map[string]string{
		"prorata.shares":        "write it as prorata/shares",
		"prorata.io/memory":     "write it as prorata/memory",
		"prorata_compute_limit": "write it as prorata/compute-limit",
		"example.com/shares":    "<nil>",
		"prorata-test":          "<nil>",
	} {
		_, err := Request("id", &specs.Spec{Annotations: map[string]string{key: "25"}})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gave %v, want %q", key, err, want)
		}
	}
}
