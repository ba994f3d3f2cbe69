package report

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/prorata-gpu/prorata/api"
)

// Removal lists the active grants that prevent removing prorata from a host.
type Removal struct {
	Removable bool `json:"removable"`
	// Hypervisor says whether the hypervisor responded. If not, the grants were found by scanning the processes.
	Hypervisor bool        `json:"hypervisor"`
	Grants     []LiveGrant `json:"grants"`
}

// LiveGrant is a grant's ID and a description of its tenant.
type LiveGrant struct {
	ID     string `json:"id"`
	Tenant string `json:"tenant"`
}

// LiveGrants returns the grants of a status.
func LiveGrants(status api.Status) []LiveGrant {
	grants := []LiveGrant{}
	for _, grant := range status.Grants {
		grants = append(grants, LiveGrant{grant.ID, tenant(grant)})
	}
	return grants
}

// RemovalByStatus builds the report from a hypervisor's grants.
func RemovalByStatus(status api.Status) Removal {
	return Removal{Removable: len(status.Grants) == 0, Hypervisor: true, Grants: LiveGrants(status)}
}

// RemovalByProcesses builds the report from the pids of each grant.
func RemovalByProcesses(tenants map[string][]int) Removal {
	r := Removal{Removable: len(tenants) == 0, Grants: []LiveGrant{}}
	for _, id := range slices.Sorted(maps.Keys(tenants)) {
		who := fmt.Sprint("pid ", slices.Min(tenants[id]))
		if more := len(tenants[id]) - 1; more > 0 {
			who += fmt.Sprintf(" and %d more", more)
		}
		r.Grants = append(r.Grants, LiveGrant{id, who})
	}
	return r
}

// Write prints the grants as a table.
func (r Removal) Write(w io.Writer) error {
	var page Page
	if r.Removable {
		page.Row("There are no active grants, so prorata can be removed.")
	} else {
		page.Row("GRANT", "TENANT")
	}
	for _, grant := range r.Grants {
		page.Row(grant.ID, grant.Tenant)
	}
	return page.Write(w)
}
