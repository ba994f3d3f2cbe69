package nvidia

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/base/fsutil"
)

// applicationXIDs are caused by a faulty application, and do not indicate a faulty GPU: a graphics engine exception, a
// page fault, a stopped or cleaned-up channel, a decoder exception, and a context switch timeout.
func applicationXIDs() []uint64 { return []uint64{13, 31, 43, 45, 68, 109} }

// wholeGPU is NVML's GPU instance id in an event that is not confined to one instance.
const wholeGPU = math.MaxUint32

// xidLog remembers the XIDs of each GPU and MIG instance.
type xidLog struct {
	file string // may be empty

	// driver is held during calls on the event set. It is only taken with TryLock, so a hung call blocks no other.
	driver sync.Mutex
	events nvml.EventSet
	gpus   map[nvml.Device]string // the UUIDs of the GPUs in the set

	mu   sync.Mutex
	seen []xid // in order of arrival, without duplicates
	// unsaved means that the file lacks some of the XIDs in seen.
	unsaved bool
}

type xid struct {
	GPU      string `json:"card"`
	Instance uint32 `json:"instance"`
	Number   uint64 `json:"xid"`
}

// newXIDLog starts empty if the file cannot be read. A GPU that is still faulty will raise its XID again.
func newXIDLog(file string) *xidLog {
	l := &xidLog{file: file, gpus: map[nvml.Device]string{}}
	if data, err := os.ReadFile(file); err == nil && json.Unmarshal(data, &l.seen) != nil {
		l.seen = nil
	}
	return l
}

// watch adds a GPU to the event set. If the set is busy, the next discovery does it.
func (l *xidLog) watch(lib nvml.Interface, handle nvml.Device, uuid string) error {
	if !l.driver.TryLock() {
		return nil
	}
	defer l.driver.Unlock()
	if l.gpus[handle] == uuid {
		return nil
	}
	if l.events == nil {
		events, result := lib.EventSetCreate()
		if result != nvml.SUCCESS {
			return fmt.Errorf("cannot monitor the GPU for XID errors: %w", result)
		}
		l.events = events
	}
	if result := handle.RegisterEvents(nvml.EventTypeXidCriticalError, l.events); result != nvml.SUCCESS {
		return fmt.Errorf("cannot monitor the GPU for XID errors: %w", result)
	}
	l.gpus[handle] = uuid
	return nil
}

// drain records the pending events. It reads at most 1,000, so that a flood of events cannot block it.
func (l *xidLog) drain() {
	if !l.driver.TryLock() {
		return
	}
	defer l.driver.Unlock()
	for n := 0; l.events != nil && n < 1000; n++ {
		event, result := l.events.Wait(0)
		if result != nvml.SUCCESS {
			return
		}
		if event.EventType == nvml.EventTypeXidCriticalError && !slices.Contains(applicationXIDs(), event.EventData) {
			l.record(xid{l.gpus[event.Device], event.GpuInstanceId, event.EventData})
		}
	}
}

func (l *xidLog) record(event xid) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Contains(l.seen, event) {
		return
	}
	l.seen = append(l.seen, event)
	l.unsaved = l.file != ""
}

// save writes the file if it is out of date. A failed write, as on a full disk, is retried at the next probe. The
// caller holds l.mu.
func (l *xidLog) save() {
	if !l.unsaved {
		return
	}
	data, err := json.Marshal(l.seen)
	l.unsaved = err != nil || fsutil.Write(l.file, data, 0o600) != nil
}

// critical returns a device's first XID that is not ignored.
func (l *xidLog) critical(d device.Device, ignored []uint64) (uint64, bool) {
	l.drain()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.save()
	for _, event := range l.seen {
		affectsDevice := event.GPU == d.CardUUID() &&
			(d.MIG == nil || event.Instance == wholeGPU || int(event.Instance) == d.MIG.InstanceID)
		if affectsDevice && !slices.Contains(ignored, event.Number) {
			return event.Number, true
		}
	}
	return 0, false
}
