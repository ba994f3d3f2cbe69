package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/jobspec"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/operator/view"
)

const (
	// maxBlocks is the most grants that the stub supports for one task.
	maxBlocks = 16
	// These bound the work that one job can cause.
	maxGroups = 128
	maxTasks  = 1024
)

// Submission is a request to register or plan a job.
type Submission struct {
	// Job has its namespace set. Admission does not change it.
	Job *jobspec.Job
	// Token is the caller's ACL token. Region is the target region, if the caller named one.
	Token, Region string
	// Plan marks a dry run.
	Plan                              bool
	PreserveCounts, PreserveResources bool
	// Send forwards the job to Nomad with the caller's token, and reports whether Nomad accepted it. It is called once,
	// unless admission fails. The notes are warnings for the caller.
	Send func(job *jobspec.Job, notes []string) bool
	// Evaluate, unless nil, may be called instead of Send for a job that has not changed. It has Nomad evaluate the
	// registered version, with the caller's token.
	Evaluate func(notes []string) bool
}

// Refusal is the validation error for a job that cannot work.
type Refusal struct{ error }

// Unready is the error for a request that the operator cannot handle yet, such as while its view is stale.
type Unready struct{ error }

// admission holds the state of one submission while it is validated and mutated.
type admission struct {
	*Operator
	Submission
	caller jobClient
	// job is the working copy of the submitted job.
	job   *jobspec.Job
	gangs []jobspec.Gang
	notes []string

	// current is the version of the job that is registered in Nomad, or nil.
	current     *jobspec.Job
	allocations []*cluster.Allocation
	// running maps each group to the job versions of its live allocations.
	running map[string][]*jobspec.Job
}

// Concerns reports whether a job needs admission: it asks for shares, or has prorata's meta keys or marks.
func (o *Operator) Concerns(job *jobspec.Job) bool {
	snapshot := o.view.Snapshot()
	if job.HasMeta() || job.Held() || len(job.Gangs()) > 0 {
		return true
	}
	if o.workloads.hasQuotas() && countsAgainstQuotas(snapshot, job) {
		return true
	}
	return slices.ContainsFunc(job.TaskGroups, func(group *nomad.TaskGroup) bool {
		return planner.AsksForShares(snapshot, job.Ask(group))
	})
}

// Submit runs admission: it validates a job, decides where it goes, and calls Send. An error is a [Refusal], an
// [Unready], or Nomad's own response to the caller.
func (o *Operator) Submit(ctx context.Context, s Submission) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if own, err := o.servesJob(ctx, s.Region); err != nil {
		return err
	} else if !own || s.Job.Multiregion != nil {
		return o.sendToOtherRegion(ctx, s)
	}
	a := &admission{Operator: o, Submission: s, caller: o.callerClient(s.Token, s.Job.Key()), job: s.Job.Copy()}
	if s.Region != "" {
		// The request's region overrides the job's, in the operator's own plans too.
		a.job.Region = &s.Region
	}
	if err := a.loadCurrent(ctx); err != nil {
		return err
	}
	if err := o.Ready(); err != nil {
		o.Log.Warn("cannot admit a job", "job", s.Job.Key().String(), "error", err)
		return Unready{errors.New(
			"the operator's view of the cluster is out of date; check its log for errors from Nomad's API, then retry")}
	}
	if err := a.awaitFirstRound(ctx); err != nil {
		return err
	}
	if err := a.check(); err != nil {
		// The reason may reveal the cluster's devices, so only a caller who may submit jobs gets it.
		asked := s.Job.Copy()
		asked.Region = a.job.Region
		if _, denied := a.caller.plan(ctx, asked, false); nomadclient.StatusOf(denied) == http.StatusForbidden {
			return denied
		}
		return Refusal{err}
	}
	return a.place(ctx)
}

// loadCurrent reads the registered version of the job and its allocations. It also authorizes the caller, who must be
// able to read or plan the job.
func (a *admission) loadCurrent(ctx context.Context) (err error) {
	reader := a.caller
	a.current, err = reader.job(ctx)
	if nomadclient.StatusOf(err) == http.StatusForbidden {
		// The caller may be allowed to submit the job but not to read it. The operator then reads it itself, or new
		// hints would replace the job's allocations.
		if _, err := a.caller.plan(ctx, a.job, false); err != nil && !errors.Is(err, errCannotPlan) {
			return err
		}
		reader = a.ownClient(a.job.Key())
		a.current, err = reader.job(ctx)
	}
	if nomadclient.StatusOf(err) == http.StatusNotFound {
		return nil
	} else if err != nil {
		return err
	}

	stubs, err := reader.allocations(ctx)
	if err != nil {
		return err
	}
	versions, live := []*jobspec.Job{a.current}, map[string][]uint64{}
	for _, stub := range stubs {
		allocation := view.Allocation(stub)
		a.allocations = append(a.allocations, allocation)
		if allocation.Live() {
			live[stub.TaskGroup] = append(live[stub.TaskGroup], stub.JobVersion)
		}
		current, _, _ := a.current.Revision()
		if allocation.Live() && stub.JobVersion != current && len(versions) == 1 {
			versions, err = reader.versions(ctx)
			if err != nil {
				return err
			}
		}
	}
	a.running = map[string][]*jobspec.Job{}
	for group, numbers := range live {
		for _, version := range versions {
			if number, _, _ := version.Revision(); slices.Contains(numbers, number) {
				a.running[group] = append(a.running[group], version)
			}
		}
	}
	return nil
}

// check validates the job, and sets the count of each device block.
func (a *admission) check() (err error) {
	tasks := 0
	for _, group := range a.job.TaskGroups {
		tasks += len(group.Tasks)
	}
	if len(a.job.TaskGroups) > maxGroups || tasks > maxTasks {
		return fmt.Errorf("a job with GPU shares can have at most %d groups and %d tasks; "+
			"split it, or submit it directly to Nomad", maxGroups, maxTasks)
	}
	if a.current != nil {
		a.job.Preserve(a.current, a.PreserveCounts, a.PreserveResources)
	}
	a.job.Strip()
	snapshot := a.view.Snapshot()
	for _, group := range a.job.TaskGroups {
		for _, task := range group.Tasks {
			size, cause := a.job.Size(group, task)
			if cause == nil {
				cause = a.size(snapshot, group, task, size)
				if cause != nil {
					cause = fmt.Errorf("task %q of group %q: %w", task.Name, jobspec.Name(group), cause)
				}
			}
			err = errors.Join(err, cause)
		}
	}
	gangs, cause := a.job.WantedGangs(time.Now())
	for _, gang := range gangs {
		if gang.Affinity != "" && !a.network.Get().Exists(snapshot) {
			cause = errors.Join(cause, fmt.Errorf("group %q requests top-of-rack (ToR) affinity, "+
				"but no network topology is configured; start the operator with --tor-config, or set the node meta %s",
				gang.Group, a.Network.MetaKey))
		}
	}
	for _, key := range a.job.UnknownKeys() {
		a.note("unknown meta key %.60q is ignored; check its spelling", key)
	}
	a.notes = append(a.notes, nearMisses(snapshot, a.job)...)
	a.gangs = gangs
	return errors.Join(err, cause)
}

func (a *admission) size(
	snapshot *cluster.Snapshot, group *nomad.TaskGroup, task *nomad.Task, size jobspec.Size,
) error {
	ask := a.job.Ask(group)
	if a.job.WantsDevice(group, task) {
		resources := planner.Resources(snapshot, ask)
		if len(resources) == 0 && len(snapshot.Swaps) > 0 {
			return fmt.Errorf("its meta requests %s, but the eligible nodes offer no guaranteed shares; for "+
				"swappable ones, add the block device %q {}", size, snapshot.Swaps[0].Resource())
		} else if len(resources) != 1 {
			return fmt.Errorf("its meta requests %s, but the eligible nodes offer %d types of share; "+
				"choose one with a device block, such as device \"nvidia/share\" {}", size, len(resources))
		}
		jobspec.AddDevice(task, resources[0])
	}
	if err := planner.CheckSwappableAlone(snapshot, jobspec.Devices(task)); err != nil {
		return err
	}
	blocks := 0
	for _, device := range jobspec.Devices(task) {
		if !planner.IsShare(snapshot, device.Name) {
			continue
		}
		block := jobspec.BlockOf(task, device)
		blocks++
		switch {
		case blocks > maxBlocks:
			return fmt.Errorf("it has more than %d device blocks that request shares; combine or remove some",
				maxBlocks)
		case block.Count == 0:
			return fmt.Errorf("device %.60q has a count of 0; set count to at least 1, or remove the block",
				device.Name)
		case block.Count > 1 && size != jobspec.Size{}:
			return fmt.Errorf("it requests both %d shares in its device block and %s in its meta; remove one of them",
				block.Count, size)
		}
		sizing, err := planner.Size(snapshot, ask, block, size)
		switch {
		case errors.Is(err, planner.ErrNoDevice) && size == jobspec.Size{}:
			a.note("task %q requests device %.60q, but %s%s", task.Name, device.Name, err, suggestion(snapshot, block))
		case errors.Is(err, planner.ErrNoDevice):
			return fmt.Errorf("device %.60q: %w%s", device.Name, err, suggestion(snapshot, block))
		case err != nil:
			return fmt.Errorf("device %.60q: %w", device.Name, err)
		case sizing.Constraints != nil:
			jobspec.Resize(device, size, sizing.Count, sizing.Constraints)
			if size == (jobspec.Size{}) && sizing.Count != block.Count {
				a.note("task %q gets %d shares instead of %d, because the device does not support that count",
					task.Name, sizing.Count, block.Count)
			} else if size == (jobspec.Size{}) && planner.IsSwappable(snapshot.Swaps, device.Name) {
				a.noteMemorySpread(snapshot, ask, block)
			}
		default:
			a.noteMemorySpread(snapshot, ask, block)
		}
	}
	if warning := driverWarning(task); blocks > 0 && warning != "" {
		a.note("%s", warning)
	}
	if blocks == 0 && task.Meta[jobspec.MetaMemory]+task.Meta[jobspec.MetaTFLOPS] != "" {
		a.note("task %q has no device block that requests shares, so the %s in its meta has no effect", task.Name, size)
	}
	return nil
}

func (a *admission) noteMemorySpread(snapshot *cluster.Snapshot, ask jobspec.Ask, block jobspec.Block) {
	if spread := planner.MemorySpread(snapshot, ask, block); spread != "" {
		a.note("the %d shares of task %q are %s, so its memory depends on where it runs; "+
			"set %s in its meta instead of a count, or add a constraint on ${device.attr.model}",
			block.Count, block.Task, spread, jobspec.MetaMemory)
	}
}

func (a *admission) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(a.notes, text) {
		a.notes = append(a.notes, text)
	}
}
