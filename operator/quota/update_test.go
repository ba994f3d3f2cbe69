package quota

import "testing"

// resize gives a running job an update to some shares on each GPU of a model.
func (w *world) resize(j *job, model string, shares ...int) *Update {
	j.shape = w.shape(model, shares...)
	j.Update = &Update{Requests: []Request{{Count: j.count, Options: []Shape{j.shape}}}}
	return j.Update
}

func TestAnUpdateIsHeldWholeAtALimit(t *testing.T) {
	for name, c := range map[string]struct {
		model  string
		shares int
		want   Wait
	}{
		"smaller":              {"", 10, Wait{}},
		"up to the limit":      {"", 75, Wait{}},
		"beside another job":   {"", 80, Wait{Cause: AtLimit, Bound: 2 * One, Used: 1.5e6, Needed: 0.6e6}},
		"to a limited model":   {"A10", 50, Wait{Cause: OverLimit, Model: "A10", Bound: One / 2, Needed: One}},
		"to a model with room": {"A10", 25, Wait{}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(quotas(t, "namespace: a, limit: 2", "namespace: a, model: A10, limit: 0.5"),
				gpuNode("H100", 4), gpuNode("A10", 2))
			w.place("a", "other", 0, 0, 50)
			web := w.place("a", "web", 0, 1, 50)
			web.count = 2
			w.start(web, Seat{Parts: []Part{{2, 50}}})
			w.resize(web, c.model, c.shares)
			w.expect(t, "other web web", "")
			w.expectWait(t, web, c.want)
			if held := w.outcome(web).UpdateHeld; held != (c.want != Wait{}) {
				t.Errorf("UpdateHeld is %t", held)
			}
		})
	}
}

func TestAnUpdateKeepsItsRoomInTheLimitUntilItIsDone(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, limit: 1"), gpuNode("H100", 4))
	web := w.place("a", "web", 0, 0, 50)
	w.resize(web, "", 100).UnderWay = true
	w.submit("a", "next", 50).Priority = 100
	w.expect(t, "web", "")

	resubmitted := web.Workload
	resubmitted.Update = &Update{Requests: web.Update.Requests, Supersedes: &web.Workload}
	for range 2 {
		outcome, rollback := w.last.Admit(&resubmitted)
		if outcome.UpdateHeld {
			t.Error("the update is held behind its own earlier version")
		}
		rollback()
	}
	web.Update = nil
	w.expect(t, "web next", "")
}

func TestAnUpdatesCanariesAreNotCountedTwice(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, limit: 2"), gpuNode("H100", 4))
	web := w.place("a", "web", 0, 0, 50)
	web.count = 2
	w.start(web, Seat{Parts: []Part{{1, 50}}})
	w.resize(web, "", 100).Canaries = 1
	web.count++
	w.pass()
	if web.running() != 3 {
		t.Errorf("the canary waits with %+v", w.outcome(web).Wait)
	}
}
