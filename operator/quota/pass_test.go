package quota

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func configOf(t testing.TB, lines ...string) Config {
	t.Helper()
	config, err := Parse("quotas.yaml", []byte(strings.Join(lines, "\n")))
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func quotas(t testing.TB, entries ...string) Config {
	t.Helper()
	return configOf(t, "quotas: [{"+strings.Join(entries, "}, {")+"}]")
}

// expect settles the world, and compares what runs and what has been evicted so far.
func (w *world) expect(t *testing.T, running, evicted string) {
	t.Helper()
	if !w.settle() {
		t.Fatal("the passes do not settle")
	}
	var got, victims []string
	for _, j := range w.jobs {
		got = append(got, slices.Repeat([]string{j.name}, j.running())...)
	}
	for _, e := range w.evictions {
		victims = append(victims, e.victim.name)
	}
	slices.Sort(victims)
	if strings.Join(got, " ") != running || strings.Join(victims, " ") != evicted {
		t.Fatalf("%q run and %q were evicted; want %q and %q", got, victims, running, evicted)
	}
}

func (w *world) expectWait(t *testing.T, j *job, want Wait) {
	t.Helper()
	if got := w.outcome(j).Wait; got != want {
		t.Errorf("%s waits with %+v, want %+v", j.name, got, want)
	}
}

func TestIdleGPUsAreLentByWeight(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, weight: 3", "namespace: b, guaranteed: 2", "namespace: c, weight: 0"),
		gpuNode("H100", 10))
	for _, team := range []string{"c", "b", "a"} {
		w.submit(team, team, 100).count = 10
	}
	w.expect(t, "b b b b a a a a a a", "")
	for i, want := range []GPUs{6 * One, 4 * One, 0} {
		if got := w.last.Standings[i]; got.FairShare != want {
			t.Errorf("the fair share of %s is %s, want %s", got.Namespace, got.FairShare, want)
		}
	}
}

func TestPastBorrowingCountsUntilItHasDecayed(t *testing.T) {
	for pause, want := range map[time.Duration]string{0: "a b b b", 20 * time.Hour: "a a b b"} {
		w := newWorld(configOf(t, "halfLife: 1h", "quotas: []"), gpuNode("H100", 4))
		first := w.submit("a", "first", 100)
		first.count, first.duration = 4, time.Hour
		w.settle()
		w.advance(time.Hour)
		w.settle()
		w.advance(pause)
		w.submit("a", "a", 100).count = 4
		w.submit("b", "b", 100).count = 4
		w.expect(t, want, "")
	}
}

func TestAJobThatCannotStartHoldsUpNoOther(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, limit: 1.5"), gpuNode("H100", 2), gpuNode("H100", 2))
	w.submit("a", "first", 100)
	atLimit, tooLarge := w.submit("a", "second", 100), w.submit("a", "huge", 100, 100)
	w.submit("a", "small", 50)
	wide := w.submit("b", "wide", 100, 100, 100)
	w.submit("b", "narrow", 100)
	w.expect(t, "first small narrow", "")
	w.expectWait(t, atLimit, Wait{Cause: AtLimit, Bound: 3 * One / 2, Used: 3 * One / 2, Needed: One})
	w.expectWait(t, tooLarge, Wait{Cause: OverLimit, Bound: 3 * One / 2, Used: 3 * One / 2, Needed: 2 * One})
	w.expectWait(t, wide, Wait{Cause: NoRoom, Used: One, Needed: 3 * One})
}

func TestTheChoiceOfVictims(t *testing.T) {
	type running struct {
		team, name            string
		gpu, shares, priority int
		age                   time.Duration
	}
	for name, c := range map[string]struct {
		running []running
		shares  int
		evicted string
	}{
		"the team that is furthest over": {[]running{
			{"b", "b1", 0, 100, 90, time.Hour}, {"b", "b2", 1, 100, 80, time.Hour}, {"c", "c1", 2, 100, 10, 0},
		}, 100, "b2"},
		"the lowest priority": {[]running{
			{"b", "b1", 0, 100, 50, 0}, {"b", "b2", 1, 100, 20, time.Hour}, {"b", "b3", 2, 100, 50, 0},
		}, 100, "b2"},
		"the least work": {[]running{
			{"b", "b1", 0, 100, 50, 2 * time.Hour}, {"b", "b2", 1, 100, 50, time.Hour},
			{"b", "b3", 2, 100, 50, 3 * time.Hour},
		}, 100, "b2"},
		"all on one GPU": {[]running{
			{"b", "b1", 0, 30, 50, 0}, {"b", "b2", 0, 30, 50, 3 * time.Hour}, {"b", "b3", 0, 30, 50, time.Hour},
			{"b", "b4", 1, 30, 50, time.Minute}, {"b", "b5", 1, 60, 50, 3 * time.Hour},
			{"b", "b6", 2, 100, 50, time.Hour},
		}, 60, "b1 b3"},
		"a small one, and not a large one that has just started": {[]running{
			{"b", "b1", 0, 100, 50, time.Second}, {"b", "b2", 1, 100, 50, time.Second},
			{"b", "b3", 2, 25, 50, time.Minute}, {"b", "b4", 2, 75, 50, time.Minute},
		}, 25, "b3"},
		"one that is enough, and not two that are each less": {[]running{
			{"b", "b1", 0, 100, 50, 0}, {"b", "b2", 1, 100, 50, 0},
			{"b", "b3", 2, 20, 50, 0}, {"b", "b4", 2, 20, 50, 0}, {"b", "b5", 2, 30, 50, 0}, {"b", "b6", 2, 30, 60, 0},
		}, 30, "b5"},
		"one that is all borrowed, before one that is mostly guaranteed": {[]running{
			{"owner", "o1", 0, 100, 10, 0}, {"owner", "o2", 1, 10, 10, 0}, {"c", "c1", 1, 90, 90, 0},
			{"c", "c2", 2, 5, 90, time.Hour},
		}, 100, "c2"},
		"nobody, if only an owner's GPU would do": {[]running{
			{"owner", "o1", 0, 30, 10, 0}, {"owner", "o2", 1, 30, 10, 0}, {"owner", "o3", 2, 30, 10, 0},
			{"b", "b1", 0, 70, 10, 0},
		}, 100, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(quotas(t, "namespace: a, guaranteed: 1", "namespace: owner, guaranteed: 1"),
				gpuNode("H100", 3))
			for _, r := range c.running {
				j := w.place(r.team, r.name, 0, r.gpu, r.shares)
				j.Priority, j.Allocations[0].Started = r.priority, w.now.Add(-r.age)
			}
			claimant := w.submit("a", "claimant", c.shares)
			w.settle()
			var evicted []string
			for _, e := range w.evictions {
				evicted = append(evicted, e.victim.name)
			}
			slices.Sort(evicted)
			if got := strings.Join(evicted, " "); got != c.evicted || (claimant.running() == 1) != (got != "") {
				t.Errorf("evicted %q, want %q; the claimant has %d running", got, c.evicted, claimant.running())
			}
		})
	}
}

func TestReclaimWaitsForTheMinimumRunTimeAndKeepsTheRoom(t *testing.T) {
	w := newWorld(configOf(t, "minRunTime: 5m", "quotas: [{namespace: a, guaranteed: 1}]"), gpuNode("H100", 1))
	w.killTimeout = 30 * time.Second
	w.place("b", "borrower", 0, 0, 60)
	owner := w.submit("a", "owner", 100)
	w.expect(t, "borrower", "")
	w.expectWait(t, owner, Wait{Cause: Protected, Bound: One, Needed: One, Until: epoch.Add(5 * time.Minute)})

	w.advance(5 * time.Minute)
	w.submit("c", "filler", 40)
	w.expect(t, "", "borrower")
	w.expectWait(t, owner, Wait{Cause: Evicting})

	owner.Nominated = nil // a new leader knows nothing of the eviction
	w.advance(29 * time.Second)
	w.expect(t, "", "borrower")
	w.advance(time.Second)
	w.expect(t, "owner", "borrower")
}

func TestAJobThatTakesReclaimedRoomHasNoMinimumRunTime(t *testing.T) {
	w := newWorld(configOf(t, "minRunTime: 5m", "quotas: [{namespace: a, guaranteed: 1}]"), gpuNode("H100", 2))
	w.killTimeout = 30 * time.Second
	w.place("b", "borrower", 0, 0, 100)
	w.advance(5 * time.Minute)
	w.place("b", "young", 0, 1, 100)
	w.submit("a", "owner", 100)
	w.expect(t, "young", "borrower")

	w.advance(30 * time.Second)
	w.place("c", "dispatched", 0, 0, 100)
	w.expect(t, "young", "borrower dispatched")
	w.advance(30 * time.Second)
	w.expect(t, "young owner", "borrower dispatched")
}

func TestOnlyWhatIsWithinTheGuaranteeReclaims(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, guaranteed: 1.5, weight: 10"), gpuNode("H100", 4))
	w.submit("b", "b", 100).count = 4
	w.settle()
	w.submit("a", "a", 100).count = 3
	w.expect(t, "b b b a", "b")
}

func TestGangsStartAndAreEvictedWhole(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, guaranteed: 2"), gpuNode("H100", 1), gpuNode("H100", 1), gpuNode("H100", 1))
	borrower := w.submit("b", "borrower", 100)
	borrower.count, borrower.Whole = 3, true
	w.expect(t, "borrower borrower borrower", "")
	tooLarge := w.submit("a", "large", 100)
	tooLarge.count, tooLarge.Whole = 3, true
	w.expect(t, "borrower borrower borrower", "")
	owner := w.submit("a", "owner", 100)
	owner.count, owner.Whole = 2, true
	w.expect(t, "owner owner", "borrower")
}

func TestAGangEvictsNobodyUnlessAllOfItWouldStart(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, guaranteed: 2", "namespace: b, guaranteed: 1"),
		gpuNode("H100", 1), gpuNode("H100", 1), gpuNode("A10", 1))
	w.place("b", "b1", 0, 0, 100)
	w.place("b", "b2", 1, 0, 100)
	gang := w.submit("a", "gang", 100)
	gang.count, gang.Whole, gang.shape = 2, true, w.shape("H100", 100)
	w.expect(t, "b1 b2", "")
	w.expectWait(t, gang, Wait{Cause: NoVictim, Bound: 2 * One, Needed: 2 * One})
}

func TestAGangGetsOnlyNodesThatItsRulesAccept(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, guaranteed: 2"), slices.Repeat([]Node{{}}, 4)...)
	for n := range w.nodes {
		w.nodes[n] = gpuNode("H100", 1)
	}
	for n, priority := range []int{10, 90, 20, 30} {
		w.place("b", fmt.Sprint("b", n), n, 0, 100).Priority = priority
	}
	gang := w.submit("a", "gang", 100)
	gang.count, gang.Whole = 2, true
	cluster := w.cluster()
	gang.Requests[0].Choose = func(nodes []int) []int { // nodes 0 and 1 are one rack, and 2 and 3 another
		for _, rack := range [][]int{{0, 1}, {2, 3}} {
			if slices.Contains(nodes, rack[0]) && slices.Contains(nodes, rack[1]) {
				return rack
			}
		}
		return nil
	}
	outcome := Run(w.config, cluster, History{}, w.now).Outcome(4)
	if len(outcome.Victims) != 2 || outcome.Reserved[0].Node != 2 || outcome.Reserved[1].Node != 3 {
		t.Errorf("got %+v, want the second rack", outcome)
	}
}

func TestAPoolIsClearedUntilTheClaimantIsSureToFit(t *testing.T) {
	pool := gpuNode("H100", 1)
	pool.Devices[0].Free, pool.Devices[0].Pool = 200, 2
	w := newWorld(quotas(t, "namespace: a, guaranteed: 1"), pool)
	for i := range 6 {
		w.place("b", fmt.Sprint("b", i), 0, 0, 30)
	}
	w.submit("a", "owner", 60)
	w.pass()
	// After three evictions, two could be left on one GPU and one on the other. That leaves 70, but 110 free shares
	// could also be 55 on each, and the policy knows only the sum.
	if len(w.evictions) != 4 {
		t.Errorf("%d were evicted, want 4", len(w.evictions))
	}
}

func TestQuotasByModel(t *testing.T) {
	fleet := func() []Node { return []Node{gpuNode("NVIDIA H100 80GB", 2), gpuNode("NVIDIA A10", 2)} }
	t.Run("a limit sends the rest to other models", func(t *testing.T) {
		w := newWorld(quotas(t, "namespace: a, model: h100, limit: 1"), fleet()...)
		j := w.submit("a", "a", 100)
		j.count = 4
		w.expect(t, "a a a", "")
		w.expectWait(t, j, Wait{Cause: AtLimit, Model: "h100", Bound: One, Used: One, Needed: One})
	})
	t.Run("a start says which models to avoid", func(t *testing.T) {
		w := newWorld(quotas(t, "namespace: a, model: H100, limit: 0"), fleet()...)
		j := w.submit("a", "a", 100)
		w.pass()
		if got := w.outcome(j).Avoid; !slices.Equal(got, []string{"NVIDIA H100 80GB"}) {
			t.Errorf("it avoids %q", got)
		}
	})
	t.Run("what cannot be steered waits while it could land on that model", func(t *testing.T) {
		w := newWorld(quotas(t, "namespace: a, model: H100, limit: 0"), fleet()...)
		w.submit("a", "child", 100).Unsteered = true
		w.expect(t, "", "")
		w.place("b", "b1", 0, 0, 100)
		w.place("b", "b2", 0, 1, 100)
		w.expect(t, "child b1 b2", "")
	})
	t.Run("a guarantee outranks an overall one", func(t *testing.T) {
		w := newWorld(quotas(t, "namespace: a, model: H100, guaranteed: 1", "namespace: b, guaranteed: 2"), fleet()...)
		w.place("b", "b1", 0, 0, 100).shape = w.shape("NVIDIA H100 80GB", 100)
		w.place("b", "b2", 0, 1, 100).shape = w.shape("NVIDIA H100 80GB", 100)
		w.submit("a", "a", 100).shape = w.shape("NVIDIA H100 80GB", 100)
		w.expect(t, "b2 a", "b1")
	})
	t.Run("a weight orders that model's lending", func(t *testing.T) {
		w := newWorld(quotas(t, "namespace: a, model: H100, weight: 3"), gpuNode("H100", 4))
		w.submit("b", "b", 100).count = 4
		w.submit("a", "a", 100).count = 4
		w.expect(t, "b a a a", "")
	})
	t.Run("one that no device has is a warning", func(t *testing.T) {
		w := newWorld(quotas(t, "namespace: a, model: A100, limit: 0"), fleet()...)
		w.pass()
		if got := strings.Join(w.last.Warnings, "\n"); !strings.Contains(got, `"A100"`) ||
			!strings.Contains(got, "NVIDIA A10") {
			t.Errorf("the warnings are %q", got)
		}
	})
}

func TestALimitEvictsNewArrivalsFirstAndNoMoreThanItMust(t *testing.T) {
	w := newWorld(configOf(t, "minRunTime: 1h", "quotas: [{namespace: a, limit: 2}]"), gpuNode("H100", 8))
	w.place("a", "old", 0, 0, 100).Priority = 10
	w.place("a", "system", 0, 1, 50).System = true
	w.advance(time.Minute)
	w.place("a", "urgent", 0, 2, 100).Priority = 90
	w.advance(time.Second)
	w.place("a", "small", 0, 3, 20)
	w.expect(t, "old system small", "urgent")

	w.advance(time.Minute)
	w.config.Quotas[0].Limit = One
	w.expect(t, "system small", "old urgent")
}

func TestASlowStartDoesNotMakeANewArrival(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, limit: 1"), gpuNode("H100", 2))
	slow := w.place("a", "slow", 0, 0, 100)
	w.now = w.now.Add(time.Second)
	w.place("a", "newcomer", 0, 1, 100)
	w.now = w.now.Add(time.Second)
	slow.Allocations[0].Started = w.now
	w.expect(t, "slow", "newcomer")
}

func TestPriorityPreemptsOnlyWithinATeam(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, limit: 2"), gpuNode("H100", 1), gpuNode("H100", 1), gpuNode("H100", 1))
	w.killTimeout = time.Second
	w.place("a", "low", 0, 0, 100).Priority = 40
	w.place("a", "near", 1, 0, 100).Priority = 45
	w.place("b", "other", 2, 0, 100).Priority = 1
	w.submit("c", "unrelated", 100)
	urgent := w.submit("a", "urgent", 100)
	urgent.count = 2
	w.expect(t, "low near other", "")

	urgent.Preempts = true
	w.expect(t, "near other", "low")
	w.advance(time.Second)
	w.expect(t, "near other urgent", "low") // although it is the turn of team c
}

func TestAGangUsesFreeNodesBesideThoseThatItReclaims(t *testing.T) {
	w := newWorld(quotas(t, "namespace: owner, guaranteed: 2"), gpuNode("H100", 1), gpuNode("H100", 1))
	w.place("a", "borrower", 0, 0, 100)
	gang := w.submit("owner", "gang", 100)
	gang.count, gang.Whole = 2, true
	w.expect(t, "gang gang", "borrower")
}

func TestPriorityMakesRoomInALimit(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, limit: 1"), gpuNode("H100", 2))
	w.killTimeout = time.Second
	w.place("a", "low", 0, 0, 100).Priority = 40
	w.submit("a", "urgent", 100).Preempts = true
	w.expect(t, "", "low")
	w.advance(time.Second)
	w.expect(t, "urgent", "low")
}

func TestGuaranteesThatExceedTheClusterAreScaled(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, guaranteed: 6", "namespace: b, guaranteed: 2"), gpuNode("H100", 4))
	w.submit("a", "a", 100).count = 6
	w.expect(t, "a a a a", "")
	w.submit("b", "b", 100).count = 2
	w.expect(t, "a a a b", "a")
	want := "the guarantees add up to 8 GPUs, which exceeds the 4 that the cluster has available, " +
		"so each is scaled to 50%"
	if !slices.Equal(w.last.Warnings, []string{want}) || w.last.Standings[0].Guaranteed != 3*One {
		t.Errorf("got %q and %+v", w.last.Warnings, w.last.Standings)
	}
}

func TestTheWildcardAppliesToEachNamespaceWithoutAnEntry(t *testing.T) {
	w := newWorld(quotas(t, `namespace: "*", limit: 1`, "namespace: a"), gpuNode("H100", 8))
	for _, team := range []string{"a", "b", "c"} {
		w.submit(team, team, 100).count = 2
	}
	w.expect(t, "a a b c", "")
}

func TestAdmitGoesOnFromWhatThePassHasLeft(t *testing.T) {
	w := newWorld(quotas(t, "namespace: a, limit: 2"), gpuNode("H100", 4))
	w.submit("b", "waiting", 100)
	pass := Run(w.config, w.cluster(), History{}, w.now)
	admit := func(team string, count int) (int, func()) {
		outcome, rollback := pass.Admit(&Workload{Team: team,
			Requests: []Request{{Count: count, Options: []Shape{w.shape("", 100)}}}})
		return len(outcome.Start), rollback
	}
	planned, rollback := admit("a", 3)
	rollback()
	first, _ := admit("a", 1)
	second, _ := admit("a", 3)
	third, _ := admit("c", 3)
	if got := []int{planned, first, second, third}; !slices.Equal(got, []int{2, 1, 1, 1}) {
		t.Errorf("admitted %v, want [2 1 1 1]", got)
	}
}

// gibNode returns a node with one GPU that has a share for each GiB.
func gibNode(model string, gib int) Node {
	node := gpuNode(model, 1)
	node.Devices[0].Instances, node.Devices[0].Free = gib, gib
	return node
}

func TestALimitKeepsACountOffTheModelsOnWhichItIsLarger(t *testing.T) {
	fleet := func() *world {
		return newWorld(quotas(t, "namespace: a, guaranteed: 0.5, limit: 0.5"),
			gibNode("A10", 22), gibNode("L40S", 44), gibNode("H100", 79))
	}
	w := fleet()
	web := w.submit("a", "web", 12)
	web.count = 3
	w.pass()
	if got := w.outcome(web); len(got.Start) != 3 || !slices.Equal(got.Avoid, []string{"A10", "L40S"}) {
		t.Errorf("got %+v, want three starts on the H100", got)
	}

	w = fleet()
	child := w.submit("a", "child", 12)
	child.Whole, child.Unsteered = true, true
	w.expect(t, "", "")
	if got := w.outcome(child); got.Wait.Cause != AtLimit || len(got.Reserved) > 0 {
		t.Errorf("a child that could land on the A10 has %+v", got)
	}
}
