package nvidia

import (
	"errors"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/prorata-gpu/prorata/device"
)

// handles keeps what discovery has found. NVML's look-up by UUID will not do: it may fail for every
// card while any one is lost.
type handles struct {
	byGPU sync.Map // of the handles of a card's devices, by UUID
}

func (h *handles) replace(gpuUUID string, devices map[string]nvml.Device) {
	h.byGPU.Store(gpuUUID, devices)
}

func (h *handles) of(d device.Device) (nvml.Device, error) {
	if devices, ok := h.byGPU.Load(d.CardUUID()); ok {
		if handle, ok := devices.(map[string]nvml.Device)[d.UUID]; ok {
			return handle, nil
		}
	}
	return nil, errors.New("the device is gone: its card's MIG mode or instances have changed")
}
