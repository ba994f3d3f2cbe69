package tenantsock

import (
	"testing"
	"time"
)

func TestAFloodGetsABurstAndThenASteadyRate(t *testing.T) {
	var rate tokenBucket
	now := time.Unix(0, 0)
	for range 2 {
		start, answers := now, 0
		for ; now.Sub(start) < 1000*interval; answers++ {
			now = now.Add(rate.take(now))
		}
		if answers != burst+999 {
			t.Fatalf("a flood got %d answers", answers)
		}
		now = now.Add(time.Hour) // which earns no more than one burst
	}
}
