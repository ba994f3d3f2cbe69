package scheduler

import "math"

// Phase is a GPU's operational state.
type Phase string

const (
	// PhaseRunning is a GPU that can take work.
	PhaseRunning Phase = "Running"
	// PhaseCordoned is a GPU that keeps its tenants and takes no more.
	PhaseCordoned Phase = "Cordoned"
	// PhaseUnknown is a GPU that is unhealthy or does not answer.
	PhaseUnknown Phase = "Unknown"
)

// WholeCompute is all of a device's time, in the unit of [Resource.Compute].
const WholeCompute = 1_000_000

// Resource is a quantity of compute and memory.
type Resource struct {
	// TFLOPS is zero for a model whose throughput is not known.
	TFLOPS float64 `json:"tflops,omitempty"`
	// VRAM is in bytes.
	VRAM uint64 `json:"vram"`
	// Compute is in millionths of a device's time. A [Cluster] counts in this unit, so that sums are exact and a model
	// needs no TFLOPS rating.
	Compute uint64 `json:"compute"`
}

// Holds reports whether other fits in r.
func (r Resource) Holds(other Resource) bool {
	return other.VRAM <= r.VRAM && other.Compute <= r.Compute && other.TFLOPS <= r.TFLOPS
}

// GPU is a candidate for a request: a physical GPU, a MIG instance or an NPU chip.
type GPU struct {
	UUID      string
	Index     int
	Phase     Phase
	Available Resource

	// Capacity is what is available when the GPU is idle. If its Compute is zero, a [Cluster] uses [WholeCompute], and
	// derives the available compute from the available TFLOPS.
	Capacity Resource
	// Shares is how many equal shares Capacity is cut into. Only [Shares] needs it.
	Shares        int
	Node          string
	Vendor, Model string
	// NUMANode is nil where it is not known.
	NUMANode *int
	// Links has bit i set if a fast link, such as NVLink, joins the GPU to the node's GPU of Index i.
	Links uint64
}

// LinkedTo reports whether a fast link joins two GPUs of a node.
func (g GPU) LinkedTo(other GPU) bool {
	return g.Links>>uint(other.Index)&1 == 1 || other.Links>>uint(g.Index)&1 == 1
}

// withCompute fills in the compute of a GPU that is described in TFLOPS alone.
func (g GPU) withCompute() GPU {
	if g.Capacity.Compute == 0 {
		g.Capacity.Compute, g.Available.Compute = WholeCompute, WholeCompute
		if g.Capacity.TFLOPS > 0 {
			g.Available.Compute = uint64(math.Round(WholeCompute * max(g.Available.TFLOPS, 0) / g.Capacity.TFLOPS))
		}
	}
	return g
}

// Host is a quantity of a node's own resources.
type Host struct {
	// CPU is in any unit, as long as nodes and requests agree. [BestFit] expects thousandths of a core.
	CPU uint64 `json:"cpu,omitempty"`
	// Memory is in bytes.
	Memory uint64 `json:"memory,omitempty"`
}

// Holds reports whether other fits in h.
func (h Host) Holds(other Host) bool {
	return other.CPU <= h.CPU && other.Memory <= h.Memory
}

func (h Host) minus(other Host) Host {
	return Host{h.CPU - other.CPU, h.Memory - other.Memory}
}

func (h Host) plus(other Host) Host {
	return Host{h.CPU + other.CPU, h.Memory + other.Memory}
}

// Node is a machine. Its host resources may be zero if requests ask for none.
type Node struct {
	Name                string
	Capacity, Available Host
	GPUs                []GPU
}
