package api

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"path"
	"strings"
	"time"
)

// Tenant names the holder of a grant, whichever way it came in. It has no command line, as that may
// hold a secret.
type Tenant struct {
	// Namespace is Nomad's, or the pod's.
	Namespace  string `json:"namespace,omitempty"`
	Job        string `json:"job,omitempty"`
	Task       string `json:"task,omitempty"`
	Allocation string `json:"allocation,omitempty"`
	Pod        string `json:"pod,omitempty"`
	// Container is a name, or else an ID.
	Container string `json:"container,omitempty"`
	// Program is set only for a plain command.
	Program string `json:"program,omitempty"`
}

// Tenant returns the grant's holder.
func (g Grant) Tenant() (t Tenant) {
	if c := g.Container; c != nil {
		t = Tenant{Namespace: c.PodNamespace, Pod: c.Pod, Container: cmp.Or(c.Name, c.ID)}
	} else if g.Process != nil && g.Process.Command != "" {
		program, _, _ := strings.Cut(g.Process.Command, " ")
		t.Program = path.Base(program)
	}
	if n := g.Nomad; n != nil {
		t.Namespace, t.Job, t.Task, t.Allocation = n.Namespace, n.Job, n.Task, n.AllocationID
	}
	return t
}

// Workload is the job, or what stands for one outside Nomad.
func (t Tenant) Workload() string {
	return cmp.Or(t.Job, t.Pod, t.Container, t.Program, "(unnamed)")
}

// Part is the task, or the container of a pod.
func (t Tenant) Part() string {
	if t.Task == "" && t.Pod != "" {
		return t.Container
	}
	return t.Task
}

// String gives the namespace, workload and part, as far as there are any.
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

// Terms are what a grant holds of one device, and at what price.
type Terms struct {
	UUID  string `json:"uuid"`
	Model string `json:"model"`
	// Shares is the larger of the memory and the compute that are set aside. It need not be whole.
	Shares float64 `json:"shares"`
	// DeviceShares is how many the device is cut into, the reserved ones included.
	DeviceShares int    `json:"device_shares"`
	ShareBytes   uint64 `json:"share_bytes"`
	// CostPerHour is for the whole device.
	CostPerHour float64 `json:"cost_per_hour"`
}

// Use is what was seen of a tenant on one device.
type Use struct {
	PeakMemoryBytes uint64 `json:"peak_memory_bytes"`
	// PeakComputePercent is the mean of the busiest minute.
	PeakComputePercent float64 `json:"peak_compute_percent"`
	BusySeconds        float64 `json:"busy_seconds"`
	ThrottledSeconds   float64 `json:"throttled_seconds"`
	Refusals           uint64  `json:"refusals"`
	Breaches           uint64  `json:"breaches"`
	Kills              uint64  `json:"kills"`
}

// Add takes in the use of another period or tenant.
func (u *Use) Add(other Use) {
	u.PeakMemoryBytes = max(u.PeakMemoryBytes, other.PeakMemoryBytes)
	u.PeakComputePercent = max(u.PeakComputePercent, other.PeakComputePercent)
	u.BusySeconds += other.BusySeconds
	u.ThrottledSeconds += other.ThrottledSeconds
	u.Refusals += other.Refusals
	u.Breaches += other.Breaches
	u.Kills += other.Kills
}

// Record is what one task held of one device, on the same terms, in one day. All its allocations and
// restarts add to it, so of two copies with one ID the one with more Held is the later.
type Record struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// Day is in UTC, as 2006-01-02.
	Day       string `json:"day"`
	Namespace string `json:"namespace,omitempty"`
	Job       string `json:"job"`
	Task      string `json:"task,omitempty"`
	// Meta has the keys that the host is configured to record.
	Meta map[string]string `json:"meta,omitempty"`
	Terms
	// Held is summed over the grants.
	Held time.Duration `json:"held_ns"`
	Use
}

// ShareHours returns the shares times the hours for which they were held.
func (r Record) ShareHours() float64 { return r.Shares * r.Held.Hours() }

// Cost returns the share-hours at the price of their time.
func (r Record) Cost() float64 { return r.ShareHours() * r.CostPerHour / float64(r.DeviceShares) }

// Story is the life of one grant.
type Story struct {
	ID     string `json:"id"`
	Tenant Tenant `json:"tenant"`
	// ContainerID is set if the tenant is a container.
	ContainerID string            `json:"container_id,omitempty"`
	Meta        map[string]string `json:"meta,omitempty"`
	Created     time.Time         `json:"created"`
	// Asked is the request, and Placed why it got these devices.
	Asked  string `json:"asked,omitempty"`
	Placed string `json:"placed,omitempty"`
	// Ended is zero while the grant lasts.
	Ended     time.Time     `json:"ended,omitzero"`
	EndReason string        `json:"end_reason,omitempty"`
	Devices   []StoryDevice `json:"devices"`
	// Enforced is the enforcer's last word on the grant.
	Enforced string `json:"enforced,omitempty"`
}

// StoryDevice is one device of a [Story], with the limits that the grant last had.
type StoryDevice struct {
	Terms
	Label               string  `json:"label"`
	MemoryBytes         uint64  `json:"memory_bytes"`
	ComputePercent      float64 `json:"compute_percent"`
	ComputeLimitPercent float64 `json:"compute_limit_percent,omitempty"`
	Use
	// Timed means that it is known how busy the tenant was.
	Timed bool `json:"timed"`
}

// Usage returns the records from one day to another, both included. An empty day sets no bound. It asks for one
// day at a time, since a busy host's quarter takes longer than one call may.
func (c *Client) Usage(ctx context.Context, since, until string) ([]Record, error) {
	query := func(since, until string) string { return url.Values{"since": {since}, "until": {until}}.Encode() }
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

// Stories returns, oldest first, those of a grant, allocation or container by the start of its ID, or
// of a job, pod or container by its name.
func (c *Client) Stories(ctx context.Context, name string) ([]Story, error) {
	return call[[]Story](ctx, c, "GET", "/v1/stories?"+url.Values{"name": {name}}.Encode(), nil)
}
