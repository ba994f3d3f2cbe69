package nomadsync

import (
	"fmt"
	"testing"

	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

func TestWhichTaskHasLostItsMounts(t *testing.T) {
	type mounts = map[string]string
	const allocation = "01234567-89ab-cdef-0123-456789abcdef"
	const dir = "/var/nomad/alloc/" + allocation + `/my\040task`
	task := ledger.Task{AllocationID: allocation, Name: "my task"}
	for name, c := range map[string]struct {
		task    ledger.Task
		mounts  mounts
		environ []string
		lost    bool
	}{
		"a chroot without the grant":    {task, mounts{"/": dir}, nil, true},
		"a container without it":        {task, mounts{"/": "/", "/local": dir + "/local"}, nil, true},
		"a chroot with it":              {task, mounts{"/": dir, "/dev/.prorata/g": "/g-secret"}, nil, false},
		"a chroot with another":         {task, mounts{"/": dir, "/dev/.prorata/h": "/h-secret"}, nil, true},
		"another task's chroot":         {task, mounts{"/": dir + "2"}, nil, false},
		"the host":                      {task, mounts{"/": "/"}, []string{"PRORATA_GRANT_g=x"}, false},
		"an unknown task that names it": {ledger.Task{}, mounts{"/": dir}, []string{"PRORATA_GRANT_g=x"}, true},
		"one that does not":             {ledger.Task{}, mounts{"/": dir}, nil, false},
	} {
		var sandboxes []sandbox
		if s := sandboxOf(c.mounts, c.environ); s != nil {
			sandboxes = append(sandboxes, *s)
		}
		lost := findLost([]ledger.Grant{{ID: "g", Nomad: &ledger.Nomad{Task: c.task}}}, sandboxes)
		ht.Equal(t, "whether the mounts are lost in "+name, len(lost) > 0, c.lost)
	}
}

func TestAnAllocationWithoutItsMountsIsReplacedOnceWhereThatHelps(t *testing.T) {
	nomad := ht.StartNomad(t)
	var lost []ledger.Grant
	for _, driver := range []string{"exec", "qemu"} {
		nomad.Put(ht.Allocation{ID: driver})
		owner := &ledger.Nomad{Task: ledger.Task{AllocationID: driver}, Meta: ledger.Meta{Driver: driver}}
		lost = append(lost, ledger.Grant{ID: driver, Nomad: owner})
	}
	lost = append(lost, ledger.Grant{ID: "unmatched", Nomad: &ledger.Nomad{}})
	s := New(Settings{Node: nomad.Node()}, nil, nil, ht.Log())
	s.replaceLost(t.Context(), lost, s.replaceLost(t.Context(), lost, nil))

	nomad.Edit(func(c *ht.Cluster) { ht.Equal(t, "the stops", fmt.Sprint(c.Stops), "[exec]") })
	for id, want := range map[string]string{
		"exec": "is being replaced", "qemu": "may never make those mounts", "unmatched": "does not know the allocation",
	} {
		ht.Contains(t, "the warning of "+id, s.GrantWarnings()[id], want)
	}
	s.replaceLost(t.Context(), nil, nil)
	ht.Equal(t, "the number of warnings once they have gone", len(s.GrantWarnings()), 0)
}
