package hypervisor

import (
	"net/http"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

func (h *Hypervisor) containerRoutes(*http.ServeMux) {}

func describeContainer(container *ledger.Container) *api.Container {
	if container == nil {
		return nil
	}
	return &api.Container{ID: container.ID}
}
