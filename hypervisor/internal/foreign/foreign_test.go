package foreign

import (
	"os"
	"testing"

	"github.com/prorata-gpu/prorata/hypervisor/internal/census"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

func TestWhatCounts(t *testing.T) {
	live, err := process.Identify(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	dead := live
	dead.StartTicks--
	of := func(who process.Identity, mebibytes uint64) Memory {
		return Memory{Holders: []census.Holder{{Identity: who, Bytes: mebibytes << 20}}}
	}
	for name, c := range map[string]struct {
		before, now Memory
		mebibytes   uint64
	}{
		"one that stays, at its latest size": {of(live, 100), of(live, 900), 900},
		"one that is seen once":              {Memory{}, of(live, 900), 0},
		"one that has exited":                {of(dead, 900), of(dead, 900), 0},
		"a display server":                   {of(live, 4), of(live, 4), 0},
		"a passing rise in unknown numbers":  {Memory{UnknownBytes: 100 << 20}, Memory{UnknownBytes: 900 << 20}, 100},
	} {
		if got := c.now.Confirmed(c.before).Bytes() >> 20; got != c.mebibytes {
			t.Errorf("%s counts for %d MiB, want %d", name, got, c.mebibytes)
		}
	}
}
