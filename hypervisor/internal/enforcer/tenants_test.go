package enforcer

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
)

// tenants takes processes as "GRANTS:BYTES", a letter for each grant, and gives them pids from 1. A
// context takes 50 bytes, and the tolerance is 5.
func tenants(processes string) []Tenant {
	grant := func(id, uuid string, bytes uint64, whole bool) ledger.Grant {
		return ledger.Grant{ID: id, Holdings: []ledger.Holding{{UUID: uuid, Amount: device.Amount{MemoryBytes: bytes}, ContextBytes: 50, Whole: whole}}}
	}
	live := []ledger.Grant{
		grant("a", "here", 100, false), grant("b", "here", 200, false), grant("s", "here", 10, false),
		grant("w", "here", 1000, true), grant("e", "elsewhere", 1000, true),
	}
	var members []member
	for i, text := range strings.Fields(processes) {
		ids, bytes, _ := strings.Cut(text, ":")
		m := member{Holder: Holder{Identity: process.Identity{PID: i + 1}}, grants: strings.Split(ids, "")}
		if _, err := fmt.Sscan(bytes, &m.Bytes); err != nil {
			panic(err)
		}
		members = append(members, m)
	}
	return groupTenants("here", members, live, 5)
}

func TestWhoIsOver(t *testing.T) {
	for _, c := range []struct{ name, processes, victims string }{
		{"the tolerance is let pass", "a:105", ""},
		{"a byte more is not", "a:106", "1"},
		{"processes are summed, and the largest goes", "a:40 a:70 b:200", "2"},
		{"as many go as must", "a:90 a:80 a:100", "3 1"},
		{"of equals the newest goes", "a:60 a:60", "2"},
		{"several grants are summed", "ab:305", ""},
		{"with one tolerance", "ab:306", "1"},
		{"a process joins the tenants of its grants", "a:150 b:100 ab:50", ""},
		{"and they answer together", "a:150 b:100 ab:60", "1"},
		{"a small grant has room for a context", "s:55", ""},
		{"but not for two", "s:50 s:50", "2"},
		{"a whole device has no limit", "w:2000", ""},
		{"another device's grant gives nothing", "e:1 e:0", "1"},
		{"an ended grant gives nothing", "x:1 x:2", "2 1"},
		{"an ended grant takes nothing from a live one", "ax:100 x:1", "2"},
		{"and joins no two", "ax:150 bx:100", "1"},
		{"a process with no grant is nobody's", ":9000 a:100", ""},
	} {
		var victims []string
		for _, tenant := range tenants(c.processes) {
			for _, victim := range tenant.victims() {
				victims = append(victims, fmt.Sprint(victim.PID))
			}
		}
		if got := strings.Join(victims, " "); got != c.victims {
			t.Errorf("%s: the victims are %q, want %q", c.name, got, c.victims)
		}
	}
}

func TestGrace(t *testing.T) {
	var watch graceTracker
	sample := func(second int64, grace time.Duration, processes, want string) {
		t.Helper()
		var got []string
		for _, breach := range watch.sample(time.Unix(second, 0), grace, tenants(processes)) {
			text := fmt.Sprint(breach.Grants, " since ", breach.since.Unix())
			if breach.isNew {
				text += " new"
			}
			got = append(got, text)
		}
		if strings.Join(got, ", ") != want {
			t.Fatalf("at %d s the breaches are %q, want %q", second, got, want)
		}
	}
	const grace = 10 * time.Second
	sample(0, grace, "a:200", "")
	sample(9, grace, "a:100", "")
	sample(10, grace, "a:200", "")
	sample(19, grace, "a:1 a:200 b:300", "")
	sample(20, grace, "a:200 b:300", "[a] since 10 new")
	sample(21, grace, "as:200 b:300", "[a s] since 10")
	sample(29, grace, "s:200 b:300", "[b] since 19 new, [s] since 10")
	watch.restart(tenants("b:300")[0])
	sample(30, grace, "s:200 b:300", "[s] since 10")
	sample(40, grace, "b:300", "[b] since 30 new")

	sample(50, 0, "a:200", "")
	sample(51, 0, "a:200", "[a] since 50 new")
}
