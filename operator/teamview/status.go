package teamview

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/operator/cluster"
)

// Status is the cluster now. Its snapshot has devices only for a token with node:read.
type Status struct {
	dashboard.Snapshot
	// Namespaces are those whose tenants are listed.
	Namespaces []string `json:"namespaces"`
	// Tenants are the active ones, ordered by job.
	Tenants []Tenant `json:"tenants"`
}

// Tenant is a grant, or an allocation whose node has not reported its grants. It says no more about its node than its
// allocation does to the job's readers.
type Tenant struct {
	dashboard.Row
	Namespace string `json:"namespace"`
	Job       string `json:"job"`
	Node      string `json:"node"`
	Model     string `json:"model"`
	// Devices are the labels of its devices, such as "GPU 0".
	Devices []string `json:"devices"`
}

func (v tokenView) Status(ctx context.Context, namespace string) (Status, error) {
	status := Status{Snapshot: dashboard.Snapshot{Title: "cluster", Devices: []dashboard.Device{}}, Tenants: []Tenant{}}
	access, err := v.authenticate(ctx)
	if err != nil {
		return status, err
	}
	status.Namespaces, err = access.scope(ctx, namespace)
	if err != nil {
		return status, err
	}
	snapshot, err := v.Cluster.Snapshot()
	if err != nil {
		return status, err
	}
	inScope := func(namespace string) bool { return slices.Contains(status.Namespaces, namespace) }

	status.Queue, err = v.Cluster.Queue(ctx, v.token)
	if err != nil {
		return status, err
	}
	status.Queue = slices.DeleteFunc(status.Queue, func(g dashboard.Gang) bool {
		namespace, _, _ := strings.Cut(g.Job, "/")
		return !inScope(namespace)
	})

	quotas, err := v.quotasFor(ctx, access, namespace)
	if err != nil {
		return status, err
	}
	quotas.AddTo(&status.Snapshot)

	sites := snapshot.Sites
	if !access.nodes {
		sites = sitesWith(snapshot, func(a *cluster.Allocation) bool { return inScope(a.Job.Namespace) })
	}
	var unknown []string
	for i, node := range v.Cluster.Describe(ctx, sites, inScope) {
		if access.nodes {
			status.Devices = append(status.Devices, node.Devices...)
		}
		for _, tenant := range tenantsOf(node) {
			if tenant.Ended.IsZero() {
				status.Tenants = append(status.Tenants, tenant)
			}
		}
		if len(node.Notes) > 0 {
			unknown = append(unknown, fmt.Sprintf("%s (%s)", sites[i].Name, node.Notes[0]))
		}
	}
	if len(unknown) > 0 {
		status.Notes = []string{"current use is unknown on " + nodeList(unknown)}
	}
	status.AddThrashingNotes()
	slices.SortStableFunc(status.Tenants, func(a, b Tenant) int { return cmp.Compare(a.Name, b.Name) })
	return status, nil
}

// sitesWith returns the nodes on which a matching allocation holds a device.
func sitesWith(snapshot *cluster.Snapshot, matches func(*cluster.Allocation) bool) (sites []*cluster.Site) {
	holdsDevice := func(a *cluster.Allocation) bool { return len(a.Instances) > 0 && matches(a) }
	for _, site := range snapshot.Sites {
		if slices.ContainsFunc(site.Allocations, holdsDevice) {
			sites = append(sites, site)
		}
	}
	return sites
}

// tenantsOf returns the rows of a node that name a job, including ended ones.
func tenantsOf(node dashboard.Snapshot) (tenants []Tenant) {
	for _, row := range node.Rows {
		namespace, job, named := strings.Cut(row.Name, "/") // a namespace's name has no slash
		if row.Aggregate || !named {
			continue
		}
		tenant := Tenant{Row: row, Namespace: namespace, Job: job, Devices: []string{}}
		for _, d := range node.Devices {
			tenant.Node = d.Node
			if slices.Contains(row.DeviceIDs, d.ID) {
				tenant.Model, tenant.Devices = d.Model, append(tenant.Devices, d.Label)
			}
		}
		tenants = append(tenants, tenant)
	}
	return tenants
}

// nodeList names the first few of some nodes, and counts the rest.
func nodeList(nodes []string) string {
	const maxNamed = 5
	if len(nodes) == 1 {
		return "node " + nodes[0]
	}
	text := fmt.Sprintf("%d nodes: %s", len(nodes), strings.Join(nodes[:min(len(nodes), maxNamed)], ", "))
	if len(nodes) > maxNamed {
		text += fmt.Sprintf(" and %d more", len(nodes)-maxNamed)
	}
	return text
}
