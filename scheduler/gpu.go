// Package scheduler chooses GPUs for requests: filters narrow the candidates, and a strategy picks
// among those that are left. It does no I/O, and the same input always gives the same answer.
package scheduler

// Phase is a GPU's operational state.
type Phase string

const (
	// PhaseRunning is a GPU that can take work.
	PhaseRunning Phase = "Running"
	// PhaseUnknown is a GPU that is unhealthy or does not answer.
	PhaseUnknown Phase = "Unknown"
)

// Resource is a quantity of compute and memory.
type Resource struct {
	// TFLOPS is zero for a model whose throughput is not known.
	TFLOPS float64
	// VRAM is in bytes.
	VRAM uint64
}

// GPU is a candidate for a request.
type GPU struct {
	UUID      string
	Index     int
	Phase     Phase
	Available Resource
}
