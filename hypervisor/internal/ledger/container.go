package ledger

import "github.com/prorata-gpu/prorata/hypervisor/internal/process"

// Container is the container that a grant is for. Of several that were handed one grant, it is the latest.
type Container struct {
	ID           string `json:"id"`
	Name         string `json:"name,omitempty"`
	Pod          string `json:"pod,omitempty"`
	PodNamespace string `json:"pod_namespace,omitempty"`
	// Owner means that the grant was made for this container, and no other can have it.
	Owner bool `json:"owner,omitempty"`
	// Init is its first process, once there is one.
	Init     process.Identity `json:"init,omitzero"`
	Warnings []string         `json:"warnings,omitempty"`
}
