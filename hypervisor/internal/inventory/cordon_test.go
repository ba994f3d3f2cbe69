package inventory

import (
	"strings"
	"testing"
)

func TestABadCordonReasonNamesItsCause(t *testing.T) {
	for reason, want := range map[string]string{
		"a\u202eb": "U+202E", "a\nb": "line break", strings.Repeat("x", 121): "121 bytes",
	} {
		if err := validateReason(reason); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", reason, err, want)
		}
	}
	if err := validateReason("Lüfter defekt"); err != nil {
		t.Error(err)
	}
}
