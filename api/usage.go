package api

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/url"
	"path"
	"time"
)

// Tenant names the holder of a grant, whichever integration requested it. It omits the command line, which may contain
// a secret.
type Tenant struct {
	// Namespace is Nomad's, or the pod's.
	Namespace  string `json:"namespace,omitempty"`
	Job        string `json:"job,omitempty"`
	Task       string `json:"task,omitempty"`
	Allocation string `json:"allocation,omitempty"`
	Pod        string `json:"pod,omitempty"`
	// Container is a name, or else an ID.
	Container string `json:"container,omitempty"`
	// Program is the name of the executable. It is set only for a plain command.
	Program string `json:"program,omitempty"`
}

// Tenant returns the grant's holder.
func (g Grant) Tenant() (t Tenant) {
	if c := g.Container; c != nil {
		t = Tenant{Namespace: c.PodNamespace, Pod: c.Pod, Container: cmp.Or(c.Name, c.ID)}
	} else if g.Process != nil && g.Process.Command != "" {
		t.Program = path.Base(executableOf(g.Process.Command))
	}
	if n := g.Nomad; n != nil {
		t.Namespace = n.Namespace
		t.Job = n.Job
		t.Task = n.Task
		t.Allocation = n.AllocationID
	}
	return t
}

// Workload returns the Nomad job, or outside Nomad the pod, container or executable.
func (t Tenant) Workload() string {
	return cmp.Or(t.Job, t.Pod, t.Container, t.Program, "(unnamed)")
}

// Part returns the Nomad task, or the container of a pod.
func (t Tenant) Part() string {
	if t.Task == "" && t.Pod != "" {
		return t.Container
	}
	return t.Task
}

// String joins the namespace, workload and part with slashes, and omits those that are empty.
func (t Tenant) String() string {
	name := t.Workload()
	if t.Namespace != "" {
		name = t.Namespace + "/" + name
	}
	if part := t.Part(); part != "" {
		name += "/" + part
	}
	return name
}

// Terms are the billing terms of a grant on one device: how much it holds, and at what price.
type Terms struct {
	UUID  string `json:"uuid"`
	Model string `json:"model"`
	// Shares is the larger of the reserved memory and the reserved compute, in shares. It may be fractional. For a
	// swappable grant it is the guaranteed part, and [Terms.FullShares] is the size.
	Shares float64 `json:"shares"`
	// DeviceShares is the device's total number of shares, including the reserved ones and those of a swap region.
	DeviceShares int    `json:"device_shares"`
	ShareBytes   uint64 `json:"share_bytes"`
	// CostPerHour is for the whole device.
	CostPerHour float64 `json:"cost_per_hour"`
	// SwapFactor is what a swappable grant's size was divided by to give Shares, and SwapRegionShares is the size of
	// its swap region. Both are zero for any other grant.
	SwapFactor       float64 `json:"swap_factor,omitempty"`
	SwapRegionShares int     `json:"swap_region_shares,omitempty"`
}

// IsSwappable reports whether the terms are those of a swappable grant.
func (t Terms) IsSwappable() bool { return t.SwapFactor > 0 }

// FullShares returns the grant's size as a job asks for it. That is Shares, unless the grant is swappable.
func (t Terms) FullShares() float64 {
	if !t.IsSwappable() {
		return t.Shares
	}
	return math.Round(t.Shares*t.SwapFactor*1e6) / 1e6 // so that a whole number survives the division
}

// Size is a request that was made in memory or compute rather than in shares. Recommendations use the same units.
type Size struct {
	MemoryBytes    uint64  `json:"memory_bytes,omitempty"`
	ComputePercent float64 `json:"compute_percent,omitempty"`
	TFLOPS         float64 `json:"tflops,omitempty"`
	// DeviceTFLOPS is what the whole device has. It is set with TFLOPS.
	DeviceTFLOPS float64 `json:"device_tflops,omitempty"`
}

// Use is the measured resource usage of a tenant on one device.
type Use struct {
	PeakMemoryBytes uint64 `json:"peak_memory_bytes"`
	// PeakComputePercent is the mean of the busiest minute.
	PeakComputePercent float64 `json:"peak_compute_percent"`
	BusySeconds        float64 `json:"busy_seconds"`
	ThrottledSeconds   float64 `json:"throttled_seconds"`
	Refusals           uint64  `json:"refusals"`
	Breaches           uint64  `json:"breaches"`
	Kills              uint64  `json:"kills"`
	// NeededMemoryBytes is the most that an out-of-memory error showed the tenant to need: its memory in use plus the
	// request that failed. It is zero if that is not known.
	NeededMemoryBytes uint64 `json:"needed_memory_bytes,omitempty"`
}

// Add merges in the usage of another period or tenant: it keeps the larger peaks, and sums the counters.
func (u *Use) Add(other Use) {
	u.PeakMemoryBytes = max(u.PeakMemoryBytes, other.PeakMemoryBytes)
	u.PeakComputePercent = max(u.PeakComputePercent, other.PeakComputePercent)
	u.NeededMemoryBytes = max(u.NeededMemoryBytes, other.NeededMemoryBytes)
	u.BusySeconds += other.BusySeconds
	u.ThrottledSeconds += other.ThrottledSeconds
	u.Refusals += other.Refusals
	u.Breaches += other.Breaches
	u.Kills += other.Kills
}

// Record is the usage record of one task on one device, under the same terms, for one day. All of the task's
// allocations and restarts add to it, so of two copies with the same ID, the one with the larger Held is the newer.
type Record struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// Day is in UTC, as 2006-01-02.
	Day       string `json:"day"`
	Namespace string `json:"namespace,omitempty"`
	// Job is the parent of a periodic or dispatched job. In a record of the first release it is the child.
	Job  string `json:"job"`
	Task string `json:"task,omitempty"`
	// Meta has the keys that the host is configured to record.
	Meta map[string]string `json:"meta,omitempty"`
	Terms
	// Requested is that of the last grant that was charged. It is zero for a count of shares.
	Requested Size `json:"requested,omitzero"`
	// Held is summed over the grants.
	Held time.Duration `json:"held_ns"`
	Use
}

// ShareHours returns the shares times the hours for which they were held.
func (r Record) ShareHours() float64 { return r.Shares * r.Held.Hours() }

// Cost returns the price of the share-hours, at the rate that applied when they were recorded.
func (r Record) Cost() float64 { return r.ShareHours() * r.CostPerHour / float64(r.DeviceShares) }

// Story is the history of one grant, from its creation to its end.
type Story struct {
	ID     string `json:"id"`
	Tenant Tenant `json:"tenant"`
	// ContainerID is set if the tenant is a container.
	ContainerID string            `json:"container_id,omitempty"`
	Meta        map[string]string `json:"meta,omitempty"`
	Created     time.Time         `json:"created"`
	// Asked describes the request, and Placed explains why it got these devices.
	Asked  string `json:"asked,omitempty"`
	Placed string `json:"placed,omitempty"`
	// Ended is zero while the grant is active. It is zero again if a grant on standby is resumed.
	Ended     time.Time     `json:"ended,omitzero"`
	EndReason string        `json:"end_reason,omitempty"`
	Devices   []StoryDevice `json:"devices"`
	// Enforced is the enforcer's last message about the grant.
	Enforced string `json:"enforced,omitempty"`
	// Owner is set for a local grant, and ShareID, the lowest of its share IDs, for one of Nomad's.
	Owner   Owner  `json:"owner,omitzero"`
	ShareID string `json:"share_id,omitempty"`
	// Events are the last few, oldest first.
	Events []Event `json:"events,omitempty"`
	// Warnings are the last that the grant had about its settings, such as a meta key that was ignored.
	Warnings []string `json:"warnings,omitempty"`
	// Swap is zero unless the tenant has been swapped out, or has waited for GPU memory.
	Swap SwapHistory `json:"swap,omitzero"`
}

// StoryDevice is a grant's history on one device, with the limits that the grant last had.
type StoryDevice struct {
	Terms
	// Requested is zero for a count of shares.
	Requested Size `json:"requested,omitzero"`

	Label               string  `json:"label"`
	MemoryBytes         uint64  `json:"memory_bytes"`
	ComputePercent      float64 `json:"compute_percent"`
	ComputeLimitPercent float64 `json:"compute_limit_percent,omitempty"`
	Use
	// Whole means that the grant covers the whole device. The stub then counts no out-of-memory errors.
	Whole bool `json:"whole,omitempty"`
	// Timed means that the tenant's GPU time was measured.
	Timed bool `json:"timed"`
	// ShareHours and Cost are what the grant has added to the usage records, under all the terms that it has had.
	ShareHours float64 `json:"share_hours,omitempty"`
	Cost       float64 `json:"cost,omitempty"`
}

// Usage returns the records from one day to another, inclusive. An empty day sets no bound. It requests one day at a
// time, because three months of a busy host's records would exceed the timeout of one call.
func (c *Client) Usage(ctx context.Context, since, until string) ([]Record, error) {
	query := func(since, until string) string {
		return url.Values{"since": {since}, "until": {until}}.Encode()
	}
	days, err := call[[]string](ctx, c, "GET", "/v1/usage/days?"+query(since, until), nil)
	if errors.Is(err, ErrInternal) { // an older hypervisor lacks that route
		return call[[]Record](ctx, c, "GET", "/v1/usage?"+query(since, until), nil)
	} else if err != nil {
		return nil, err
	}
	records := []Record{}
	for _, day := range days {
		dayRecords, err := call[[]Record](ctx, c, "GET", "/v1/usage?"+query(day, day), nil)
		if err != nil {
			return nil, err
		}
		records = append(records, dayRecords...)
	}
	return records, nil
}

// Stories returns grant histories, oldest first. The name is a prefix of the ID of a grant, allocation or container, or
// the name of a job, pod or container. A periodic or parameterized job's name also finds its children.
func (c *Client) Stories(ctx context.Context, name string) ([]Story, error) {
	return call[[]Story](ctx, c, "GET", "/v1/stories?"+url.Values{"name": {name}}.Encode(), nil)
}
