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

// applicationXIDs are raised by a faulty program, and say nothing of the card: a graphics engine
// exception, a page fault, a stopped or cleaned-up channel, a decoder exception, a switch timeout.
func applicationXIDs() []uint64 { return []uint64{13, 31, 43, 45, 68, 109} }

// wholeGPU is NVML's GPU instance id in an event that is not confined to one instance.
const wholeGPU = math.MaxUint32

// xidLog remembers the XIDs of each card and MIG instance.
type xidLog struct {
	file string // may be empty

	// driver is held during calls on the event set. It is only ever tried, so that one hung call
	// holds up nobody.
	driver sync.Mutex
	events nvml.EventSet
	gpus   map[nvml.Device]string // the UUIDs of the cards in the set

	mu   sync.Mutex
	seen []xid // in order, each once
	// unsaved means that the file lacks some of them.
	unsaved bool
}

type xid struct {
	GPU      string `json:"card"`
	Instance uint32 `json:"instance"`
	Number   uint64 `json:"xid"`
}

// newXIDLog starts empty if the file cannot be read: a card that is still at fault will say so again.
func newXIDLog(file string) *xidLog {
	l := &xidLog{file: file, gpus: map[nvml.Device]string{}}
	if data, err := os.ReadFile(file); err == nil && json.Unmarshal(data, &l.seen) != nil {
		l.seen = nil
	}
	return l
}

// watch adds a card to the event set. If the set is busy, the next discovery does it.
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
			return fmt.Errorf("its XID errors will go unnoticed: %w", result)
		}
		l.events = events
	}
	if result := handle.RegisterEvents(nvml.EventTypeXidCriticalError, l.events); result != nvml.SUCCESS {
		return fmt.Errorf("its XID errors will go unnoticed: %w", result)
	}
	l.gpus[handle] = uuid
	return nil
}

// drain records the events that are waiting, up to a number that ends a flood of them.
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
	l.seen, l.unsaved = append(l.seen, event), l.file != ""
}

// save writes the file if it is out of date. What a full disk refuses is tried again at the next probe. The caller
// holds l.mu.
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
		affectsDevice := event.GPU == d.CardUUID() && (d.MIG == nil || event.Instance == wholeGPU || int(event.Instance) == d.MIG.InstanceID)
		if affectsDevice && !slices.Contains(ignored, event.Number) {
			return event.Number, true
		}
	}
	return 0, false
}
