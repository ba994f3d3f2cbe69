package teamview

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/quota"
)

// maxListedWaiting bounds the waiting jobs in a status or on the dashboard. [View.Quotas] has them all.
const maxListedWaiting = 200

// Workloads is what the operator knows of quotas and waiting jobs, with its own rights.
type Workloads interface {
	// Quotas has every namespace.
	Quotas(ctx context.Context) (AllQuotas, error)
	// Pending says why each of a job's groups is waiting, if any is.
	Pending(ctx context.Context, job jobspec.Key) ([]Pending, error)
}

// AllQuotas is a report before it is filtered. Its own warnings name no namespace and no device.
type AllQuotas struct {
	Quotas
	// ClusterWarnings are for a token with node:read, and FileWarnings for one that may also read every namespace.
	ClusterWarnings, FileWarnings []string
}

// Quotas is the quotas and the waiting jobs of some namespaces.
type Quotas struct {
	// Enabled is false if the operator has no quota file. The rest is then empty.
	Enabled bool `json:"enabled"`
	// Teams has an overall entry for each namespace, and one for each model that it has a quota for.
	Teams []TeamQuota `json:"quotas"`
	// Waiting is sorted by namespace, and then in the order in which a namespace's jobs are tried.
	Waiting []Waiting `json:"waiting"`
	// Cluster is empty without node:read.
	Cluster []quota.Demand `json:"cluster,omitempty"`
	// SwapRegions means that some GPU has one, so the amounts may include swappable shares at their guaranteed part.
	SwapRegions bool     `json:"swap_regions,omitempty"`
	Warnings    []string `json:"warnings,omitempty"`
}

// TeamQuota is a namespace's standing.
type TeamQuota struct {
	quota.Standing
	// WaitingJobs is zero in the entry for a model.
	WaitingJobs int `json:"waiting_jobs"`
}

// Waiting is a job, or one of its groups, that has allocations which cannot start yet.
type Waiting struct {
	jobspec.Key
	Group       string    `json:"group,omitempty"`
	Priority    int       `json:"priority"`
	Since       time.Time `json:"since"`
	Allocations int       `json:"allocations"`
	Reason      string    `json:"reason"`
}

// Pending is a waiting job with the full cause.
type Pending struct {
	Waiting
	// Node is where a figure in the reason is from. It is empty without node:read.
	Node string `json:"node,omitempty"`
	// Quota says why nobody is being evicted for it, and Evicted why it has lost allocations itself.
	Quota   string `json:"quota,omitempty"`
	Evicted string `json:"evicted,omitempty"`
	Help    string `json:"help,omitempty"`
}

func (v tokenView) Quotas(ctx context.Context, namespace string) (Quotas, error) {
	access, err := v.authenticate(ctx)
	if err != nil {
		return Quotas{}, err
	}
	snapshot, err := v.Cluster.Snapshot()
	if err != nil {
		return Quotas{}, err
	}
	quotas, err := v.quotasFor(ctx, access, namespace)
	quotas.SwapRegions = len(quotas.Teams) > 0 && len(snapshot.Swaps) > 0
	return quotas, err
}

func (s *Service) quotasFor(ctx context.Context, access *access, namespace string) (Quotas, error) {
	shown := Quotas{Teams: []TeamQuota{}, Waiting: []Waiting{}}
	all, err := s.Workloads.Quotas(ctx)
	if err != nil || !all.Enabled {
		return shown, err
	}
	if !isWildcard(namespace) {
		if _, err := access.scope(ctx, namespace); err != nil {
			return shown, err
		}
	}
	inScope := func(name string) bool { return (isWildcard(namespace) || name == namespace) && access.reads(ctx, name) }
	shown.Enabled, shown.Warnings = true, all.Warnings
	for _, team := range all.Teams {
		if inScope(team.Namespace) {
			shown.Teams = append(shown.Teams, team)
		}
	}
	for _, job := range all.Waiting {
		if inScope(job.Namespace) {
			shown.Waiting = append(shown.Waiting, job)
		}
	}
	slices.SortStableFunc(shown.Waiting, func(a, b Waiting) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), b.Priority-a.Priority, a.Since.Compare(b.Since))
	})
	if access.nodes {
		shown.Cluster, shown.Warnings = all.Cluster, slices.Concat(shown.Warnings, all.ClusterWarnings)
	}
	if len(all.FileWarnings) > 0 && access.reads(ctx, quota.AnyNamespace) {
		shown.Warnings = slices.Concat(shown.Warnings, all.FileWarnings)
	}
	return shown, access.err
}

// AddTo puts the quotas and the first waiting jobs on a dashboard.
func (q Quotas) AddTo(snapshot *dashboard.Snapshot) {
	if !q.Enabled {
		return
	}
	quotas := &dashboard.Quotas{Teams: []dashboard.Team{}, Waiting: []dashboard.WaitingJob{}, Warnings: q.Warnings}
	for _, t := range q.Teams {
		team := dashboard.Team{
			Namespace: t.Namespace, Model: t.Model, Guaranteed: t.Guaranteed.Float(), Weight: t.Weight,
			Used: t.Used.Float(), Borrowed: t.Borrowed.Float(), FairShare: t.FairShare.Float(),
			WaitingGPUs: t.Waiting.Float(), WaitingJobs: t.WaitingJobs,
		}
		if t.Limit != nil {
			team.Limit = new(t.Limit.Float())
		}
		quotas.Teams = append(quotas.Teams, team)
	}
	// The longest waits are shown, so that one team's long queue does not hide the others'.
	listed := slices.SortedStableFunc(slices.Values(q.Waiting),
		func(a, b Waiting) int { return a.Since.Compare(b.Since) })
	for _, job := range listed[:min(len(listed), maxListedWaiting)] {
		quotas.Waiting = append(quotas.Waiting, dashboard.WaitingJob{
			Job: job.String(), Group: job.Group, Priority: job.Priority, Since: job.Since,
			Allocations: job.Allocations, Reason: job.Reason,
		})
	}
	quotas.Omitted = len(listed) - len(quotas.Waiting)
	snapshot.Quotas = quotas
}

// addPending explains each of an explanation's jobs that is waiting.
func (s *Service) addPending(ctx context.Context, e *Explanation, seesNodes bool) error {
	for _, job := range e.Jobs {
		pending, err := s.Workloads.Pending(ctx, job)
		if err != nil {
			return err
		}
		for _, group := range pending {
			if !seesNodes {
				group.Node = ""
			} else if group.Node != "" {
				group.Reason += ", on " + group.Node
			}
			e.Pending = append(e.Pending, group)
		}
	}
	return nil
}
