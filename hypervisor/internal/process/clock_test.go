package process

import (
	"os"
	"testing"
	"time"
)

func TestTheOffsetOfATimeNamespaceIsRead(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"":                                      0,
		"monotonic  5  0\nboottime  0  0\n":     0,
		"monotonic  5  0\nboottime  86400  7\n": 24*time.Hour + 7,
		"monotonic  0  0\nboottime  -2  500000000\n": -1500 * time.Millisecond,
		"1 5 0\n7 60 0\n": time.Minute,
	} {
		if got := parseOffset(text, "boottime", 7); got != want {
			t.Errorf("%q reads as %v, want %v", text, got, want)
		}
	}
}

func TestAStartTimeIsTheSameFromEveryTimeNamespace(t *testing.T) {
	const year = 365 * 24 * time.Hour
	offsets := []time.Duration{0, time.Second, 100 * year, -time.Second, -time.Hour, 1, tick / 2, tick - 1, -tick / 3}
	for _, offset := range offsets {
		for _, started := range []time.Duration{tick, time.Minute, time.Minute + tick/2, time.Minute + tick - 1, year} {
			// The kernel adds in unsigned nanoseconds, which wrap round for a start before the namespace's zero.
			shown := uint64(started+offset) / uint64(tick)
			onHost := Identity{PID: 7, StartTicks: uint64(started / tick)}
			inNamespace := Identity{PID: 7, StartTicks: hostTicks(shown, offset)}
			if !onHost.Is(inNamespace) || !inNamespace.Is(onHost) {
				t.Errorf("with an offset of %v, %+v passes for another process than %+v", offset, inNamespace, onHost)
			}
			if exact := offset%tick == 0 && started+offset >= 0; exact && inNamespace != onHost {
				t.Errorf("with an offset of %v it is %+v, want %+v", offset, inNamespace, onHost)
			}
			if later := (Identity{PID: 7, StartTicks: onHost.StartTicks + 3}); later.Is(inNamespace) {
				t.Errorf("with an offset of %v, a later process with the pid passes for %+v", offset, inNamespace)
			}
		}
	}
}

func TestNoProcessHasReachedTheNextTick(t *testing.T) {
	self, err := Identify(os.Getpid())
	if next := NextTick(); err != nil || self.StartTicks >= next {
		t.Errorf("this process is %+v (%v), and the next tick is %d", self, err, next)
	}
}
