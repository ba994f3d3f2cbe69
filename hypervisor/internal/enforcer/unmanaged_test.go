package enforcer

import (
	"os"
	"testing"

	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

func TestWhatCountsAsUnmanaged(t *testing.T) {
	live, err := process.Identify(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	dead := process.Identity{PID: 1 << 23} // more than any pid can be
	of := func(who process.Identity, mebibytes uint64) unmanagedMemory {
		return unmanagedMemory{holders: []Holder{{Identity: who, Bytes: mebibytes << 20}}}
	}
	unknown := func(mebibytes uint64) unmanagedMemory { return unmanagedMemory{unknownBytes: mebibytes << 20} }
	for name, c := range map[string]struct {
		before, now unmanagedMemory
		mebibytes   uint64
	}{
		"one that stays, at its latest size": {of(live, 100), of(live, 900), 900},
		"one that is seen once":              {unmanagedMemory{}, of(live, 900), 0},
		"one that has exited":                {of(dead, 900), of(dead, 900), 0},
		"a display server":                   {of(live, 4), of(live, 4), 0},
		"a passing rise under unknown pids":  {unknown(100), unknown(900), 100},
	} {
		if got, _ := c.now.confirmedBy(c.before).current(); got>>20 != c.mebibytes {
			t.Errorf("%s counts for %d MiB, want %d", name, got>>20, c.mebibytes)
		}
	}
}
