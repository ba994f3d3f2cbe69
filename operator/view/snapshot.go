package view

import (
	"cmp"
	"slices"

	"github.com/prorata-gpu/prorata/operator/cluster"
)

// snapshotCache is the last snapshot, and what has changed since.
type snapshotCache struct {
	last *cluster.Snapshot
	// current is set while nothing has changed, and sameNodes while no node has.
	current, sameNodes bool
	// changedSites has the IDs of the nodes that have changed, or whose allocations have.
	changedSites map[string]bool
}

func (c *snapshotCache) nodeChanged(id string) { c.sameNodes, c.changedSites[id] = false, true }

// Snapshot returns the cluster as it is now.
func (v *View) Snapshot() *cluster.Snapshot {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.currentSnapshot()
}

func (v *View) currentSnapshot() *cluster.Snapshot {
	cache := &v.snapshots
	switch {
	case cache.current:
		return cache.last
	case cache.sameNodes:
		cache.last = cache.last.Next(v.changedSites(), v.gangJobs())
	default:
		cache.last = cluster.NewSnapshot(v.allSites(), v.gangJobs())
	}
	cache.current, cache.sameNodes = true, true
	clear(cache.changedSites)
	return cache.last
}

func (v *View) changedSites() (sites []*cluster.Site) {
	for id := range v.snapshots.changedSites {
		if old := v.snapshots.last.Site(id); old != nil {
			sites = append(sites, cluster.NewSite(old.Node, v.activeByNode.list(id)))
		}
	}
	return sites
}

// allSites returns those of the selected nodes, by name. It keeps each one that has not changed.
func (v *View) allSites() []*cluster.Site {
	last := cmp.Or(v.snapshots.last, &cluster.Snapshot{})
	sites := make([]*cluster.Site, 0, len(v.nodes))
	for id, node := range v.nodes {
		if old := last.Site(id); old != nil && !v.snapshots.changedSites[id] {
			sites = append(sites, old)
		} else if v.selects(node) {
			sites = append(sites, cluster.NewSite(node, v.activeByNode.list(id)))
		}
	}
	slices.SortFunc(sites, func(a, b *cluster.Site) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return sites
}

func (v *View) gangJobs() (jobs []*cluster.Job) {
	for key, record := range v.jobs {
		if record.job != nil {
			jobs = append(jobs, &cluster.Job{Job: record.job, Gangs: record.gangs, Allocations: v.byJob.list(key)})
		}
	}
	return jobs
}
