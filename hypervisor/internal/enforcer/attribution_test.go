package enforcer

import (
	"fmt"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/hypervisor/internal/grantdir"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

func TestWhatProvesAGrant(t *testing.T) {
	started := func(pid int, ticks uint64) process.Identity { return process.Identity{PID: pid, StartTicks: ticks} }
	owner, launcher, other, none := started(10, 5), started(11, 5), started(12, 5), process.Identity{}
	known := []ledger.Grant{
		{ID: "run", Secret: "1", Process: &ledger.Process{Identity: owner, Tenant: true, ChildrenSince: 100}},
		{ID: "api", Secret: "2", Process: &ledger.Process{Identity: launcher}},
	}
	type trace = grantdir.Trace
	older, newer := started(20, 99), started(20, 100)
	for _, c := range []struct {
		name     string
		p, child process.Identity
		trace    grantdir.Trace
		want     string
	}{
		{"the secret", other, none, trace{ID: "api", Secret: "2"}, "[api]"},
		{"an ancestor's secret", other, older, trace{ID: "api", Secret: "2"}, "[api]"},
		{"the ID alone", other, none, trace{ID: "api", Secret: "1", Local: true}, "[]"},
		{"being the command", owner, none, trace{}, "[run]"},
		{"having its pid", started(10, 7), none, trace{}, "[]"},
		{"being its child", owner, newer, trace{}, "[run]"},
		{"being its child from before the grant", owner, older, trace{ID: "run", Secret: "1", Local: true}, "[]"},
		{"being a launcher's child", launcher, newer, trace{}, "[]"},
		{"a forgotten directory", other, none, trace{ID: "old", Local: true}, "[old]"},
		{"an ancestor's forgotten directory", other, older, trace{ID: "old", Local: true}, "[]"},
		{"another hypervisor's directory", other, none, trace{ID: "old"}, "[]"},
	} {
		if got := fmt.Sprint(grantsOf(c.p, c.child, []grantdir.Trace{c.trace}, known)); got != c.want {
			t.Errorf("%s proves %s, want %s", c.name, got, c.want)
		}
	}
}

func TestOnlyNomadsOwnControlGroupsNameATask(t *testing.T) {
	for path, want := range map[string]bool{
		"/nomad/c0ffee.main":                                    true,
		"/nomad.slice/share.slice/c0ffee.main.scope":            true,
		"/nomad.slice/reserve.slice/c0ffee.main.scope/inner":    true,
		"/nomad/c0ffee.main2":                                   false,
		"/user.slice/nomad.slice/share.slice/c0ffee.main.scope": false,
	} {
		if got := inTask(path, ledger.Task{AllocationID: "c0ffee", Name: "main"}); got != want {
			t.Errorf("%s is the task's: %t", path, got)
		}
	}
	if inTask("/nomad/.", ledger.Task{}) {
		t.Error("a grant with no task has a control group")
	}
}

func TestTheCacheKeepsAProofAndSeeksAMissingOne(t *testing.T) {
	var cache attributionCache
	var proof []string
	var sought []int64
	call := func(second int64, ticks uint64, mode cacheMode) string {
		holders := []Holder{{Identity: process.Identity{PID: 7, StartTicks: ticks}}}
		return fmt.Sprint(cache.lookup(time.Unix(second, 0), holders, mode, func(process.Identity) []string {
			sought = append(sought, second)
			return proof
		})[0].grants)
	}
	for second := range int64(100) {
		if second == 40 {
			proof = []string{"late"}
		}
		call(second, 1, useCache)
	}
	if fmt.Sprint(sought) != "[0 1 2 4 8 16 32 62]" {
		t.Errorf("proofs were sought at %v", sought)
	}
	proof = []string{"newer"}
	newer := call(100, 1, bypassCache)
	proof = nil
	if got := newer + call(101, 1, bypassCache) + call(102, 2, useCache); got != "[newer][newer][]" {
		t.Errorf("the process, its orphaned self and the next with its pid have %s", got)
	}
}
