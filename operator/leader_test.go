package operator

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/prorata-gpu/prorata/operator/internal/fakenomad"
)

func TestOnlyTheLeaderReleasesGangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fakenomad.New(t, "a0", "a1")
		first := newFixture(t, server, Options{Elect: true}).start()
		second := newFixture(t, server, Options{Elect: true}).start()
		if !first.Leading() || second.Leading() {
			t.Fatalf("the first leads: %v; the second: %v", first.Leading(), second.Leading())
		}
		expectText(t, second.submit(gangJob("one", 1)), "the leader is about to release it")
		settle()
		first.expectRunning("one", "a0")
		if second.log.Count("gang") > 0 || second.log.Count("cannot bid") > 0 {
			t.Errorf("the follower logged:\n%s", second.log)
		}

		// A leader that stops releases the lock, which the fake Nomad would never let expire.
		first.stop()
		settle()
		second.submit(gangJob("two", 1))
		second.expectRunning("two", "a1")
	})
}

func TestALeaderStepsDownWhenItsLeaseExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakenomad.New(t), Options{Elect: true}).start()
		f.nomad.Fail(fakenomad.Call{Route: fakenomad.WriteVariable}, http.StatusInternalServerError, "no leader")
		advance(leaseTTL / 2)
		if !f.Leading() {
			t.Error("the leader stepped down within its lease")
		}
		advance(leaseTTL / 2)
		if f.Leading() {
			t.Error("the leader outlasted its lease")
		}
	})
}

func TestEachOutageOfTheLockIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakenomad.New(t), Options{Elect: true})
		lock := fakenomad.Call{Route: fakenomad.WriteVariable}
		f.nomad.Deny(lock)
		f.start()
		for outage := 1; outage <= 2; outage++ {
			f.nomad.Deny(lock)
			advance(2 * leaseTTL)
			expectResponse(t, f.readyz(), http.StatusOK, "warning: cannot acquire the leader lock")
			if got := f.log.Count("cannot acquire the leader lock"); got != outage {
				t.Fatalf("%d outages were logged %d times", outage, got)
			}
			f.nomad.Recover()
			settle()
		}
	})
}
