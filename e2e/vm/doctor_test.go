//go:build vm

package vm

import (
	"testing"
)

func askDoctor(t *testing.T, h *host) {
	t.Log(h.sh(t, "prorata doctor"))
}
