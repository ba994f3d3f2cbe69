package hypervisor

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/nomadsync"
	"github.com/prorata-gpu/prorata/hypervisor/internal/timeslice/policy"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
	"github.com/prorata-gpu/prorata/scheduler"
)

const defaultRetention = 92 * 24 * time.Hour

// Options configures a hypervisor. Only Home is required.
type Options struct {
	Home *Home
	// SocketGroup, if set, may use the control socket besides root and the hypervisor's own user.
	SocketGroup *int
	// Preload has the absolute paths of the libraries that tenants preload, and SwapPreload those for swappable ones.
	Preload, SwapPreload []string
	Vendors              []device.Vendor
	Policy               device.Policy
	// SwapMemoryBytes is the most host RAM that swapped-out tenants may have.
	SwapMemoryBytes uint64
	// Enforcement is for tenants that bypass the stub.
	Enforcement device.Enforcement
	// Strategy chooses devices for requests that name none. Nil means the fragmentation-aware one.
	Strategy scheduler.Strategy
	// Scheduler orders the tenants of a time-sliced GPU. Nil means the fair one.
	Scheduler Scheduler
	// MaxQoS bounds what Nomad's tasks may ask for.
	MaxQoS device.QoSCeilings
	// Retention is how long usage is kept; zero means 92 days. MetaKeys are recorded with it.
	Retention time.Duration
	MetaKeys  []string
	// Nomad is nil on a host with no access to Nomad's API. [NewNomadNode] makes one.
	Nomad *NomadNode
	// RescheduleAfter, if set, is how long a device may be unhealthy before its tasks are moved.
	RescheduleAfter *time.Duration
	// Reread gives the options for a reload. Of those, Home, the preloads, Strategy, Scheduler and the ones
	// from here on are not used.
	Reread func() (Options, error)
	// Ready, if set, is called when the control socket listens.
	Ready             func()
	Hostname, Version string
	// Log is [slog.Default] if it is nil.
	Log *slog.Logger
}

// Scheduler is a time-slicing policy. [ParseScheduler] gives one.
type Scheduler = policy.Policy

// ParseScheduler reads fair, fifo or mlfq, in any letter case.
func ParseScheduler(name string) (Scheduler, error) {
	return policy.Parse(name)
}

// NomadAccess says how to reach Nomad's API: Address, TokenFile, CACert, ClientCert, ClientKey, TLSServerName and
// NodeID. Whatever is empty comes from Nomad's usual variables, such as NOMAD_ADDR.
type NomadAccess = nomadclient.Access

// NomadNode is this host's node in Nomad's API. Each is for one hypervisor.
type NomadNode = nomadclient.Node

// NewNomadNode checks the settings, and makes no request.
func NewNomadNode(access NomadAccess) (*NomadNode, error) {
	return nomadclient.NewNode(access)
}

// policy has the rules checked against the host memory that the swapper will keep to.
func (o Options) policy() device.Policy {
	o.Policy.SwapMemoryBytes = o.SwapMemoryBytes
	return o.Policy
}

func (o Options) scorer() scheduler.Scorer {
	if o.Strategy == nil {
		return scheduler.NewFragmentationAware()
	}
	return scheduler.ScorerOf(o.Strategy)
}

func (o Options) scheduler() Scheduler { return cmp.Or[Scheduler](o.Scheduler, policy.Fair{}) }

func (o Options) retention() time.Duration { return cmp.Or(o.Retention, defaultRetention) }

func (o Options) nomadSettings() nomadsync.Settings {
	return nomadsync.Settings{Node: o.Nomad, MaxQoS: o.MaxQoS, MetaKeys: o.MetaKeys, RescheduleAfter: o.RescheduleAfter}
}
