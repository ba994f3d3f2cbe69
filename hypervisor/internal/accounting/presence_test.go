package accounting

import (
	"testing"

	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
)

func TestWhenCountersAreRead(t *testing.T) {
	// Each character is an observation: t after a contact, F with a fresh sample of a process, s with a stale one,
	// and a dot with nothing. R marks a read.
	for name, c := range map[string]struct{ observations, reads string }{
		"an idle grant":                   {"....", "...."},
		"a process between two samples":   {".t...", ".RR.."},
		"a process on an idle GPU":        {"FsssF", "R...R"},
		"a process that exits while idle": {"Fss..", "R..R."},
	} {
		var p presence
		reads := ""
		for _, o := range c.observations {
			p.touched.Store(o == 't')
			reads += map[bool]string{true: "R", false: "."}[p.observe(o == 'F' || o == 's', o == 'F')]
		}
		ht.Equal(t, "the reads of "+name, reads, c.reads)
	}
}
