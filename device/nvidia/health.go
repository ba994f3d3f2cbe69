package nvidia

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/prorata-gpu/prorata/device"
)

// applicationXIDs are raised by a faulty program, and say nothing of the card: a graphics engine
// exception, a page fault, a stopped or cleaned-up channel, a decoder exception, a switch timeout.
func applicationXIDs() []uint64 { return []uint64{13, 31, 43, 45, 68, 109} }

// wholeCard is NVML's GPU instance id in an event that is not confined to one instance.
const wholeCard = math.MaxUint32

// Probe reads a device, and fails if it is lost or has had a critical XID since the vendor was made.
func (v *Vendor) Probe(d device.Device) (device.Reading, error) {
	lib, err := v.library()
	if err != nil {
		return device.Reading{}, err
	}
	if xid, ok := v.xids.critical(d); ok {
		return device.Reading{}, fmt.Errorf("critical XID %d; stop the hypervisor, reset the card, and start it again", xid)
	}

	handle, err := v.handles.of(d)
	if err != nil {
		return device.Reading{}, err
	}
	_, used, result := memoryOf(lib, handle)
	reading := device.Reading{MemoryUsedBytes: used}
	if result == nvml.ERROR_GPU_IS_LOST {
		return reading, errors.New("the card has fallen off the bus")
	} else if result != nvml.SUCCESS {
		return reading, fmt.Errorf("NVML cannot read the device: %w", result)
	}
	if rates, result := handle.GetUtilizationRates(); result == nvml.SUCCESS {
		reading.UtilizationPercent = new(int(rates.Gpu))
	}
	if has(lib, "nvmlDeviceGetEncoderUtilization") {
		if percent, _, result := handle.GetEncoderUtilization(); result == nvml.SUCCESS {
			reading.EncoderPercent = new(int(percent))
		}
	}
	if celsius, result := handle.GetTemperature(nvml.TEMPERATURE_GPU); result == nvml.SUCCESS {
		reading.TemperatureCelsius = new(int(celsius))
	}
	if milliwatts, result := handle.GetPowerUsage(); result == nvml.SUCCESS {
		reading.PowerWatts = new(int(milliwatts / 1000))
	}
	return reading, nil
}

// xidLog remembers the first critical XID of each card and MIG instance.
type xidLog struct {
	ignored []uint64

	// driver is held during calls on the event set. It is only ever tried, so that one hung call
	// holds up nobody.
	driver sync.Mutex
	events nvml.EventSet
	cards  map[nvml.Device]string // the UUIDs of the cards in the set

	mu   sync.Mutex
	seen map[xidSource]uint64
}

type xidSource struct {
	card     string
	instance uint32
}

func newXIDLog(ignored []uint64) *xidLog {
	return &xidLog{ignored: ignored, cards: map[nvml.Device]string{}, seen: map[xidSource]uint64{}}
}

// watch adds a card to the event set. If the set is busy, the next discovery does it.
func (l *xidLog) watch(lib nvml.Interface, handle nvml.Device, uuid string) error {
	if !l.driver.TryLock() {
		return nil
	}
	defer l.driver.Unlock()
	if l.cards[handle] == uuid {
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
	l.cards[handle] = uuid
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
		if event.EventType != nvml.EventTypeXidCriticalError || slices.Contains(l.ignored, event.EventData) {
			continue
		}
		source := xidSource{l.cards[event.Device], event.GpuInstanceId}
		l.mu.Lock()
		if _, ok := l.seen[source]; !ok {
			l.seen[source] = event.EventData
		}
		l.mu.Unlock()
	}
}

func (l *xidLog) critical(d device.Device) (uint64, bool) {
	l.drain()
	l.mu.Lock()
	defer l.mu.Unlock()
	for source, xid := range l.seen {
		if source.card == d.CardUUID() && (d.MIG == nil || source.instance == wholeCard || int(source.instance) == d.MIG.InstanceID) {
			return xid, true
		}
	}
	return 0, false
}
