package hypervisor

import "net/http"

func (h *Hypervisor) placementRoutes(*http.ServeMux) {}
