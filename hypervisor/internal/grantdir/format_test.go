package grantdir

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"unsafe"

	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/hypervisor/internal/timeslice/policy"
)

// constants has the Go mirror's value for each of some C expressions.
func constants() map[string]uint64 {
	return map[string]uint64{
		"FORMAT_VERSION":       formatVersion,
		"LIMITS_MAGIC":         limitsMagic,
		"USAGE_MAGIC":          usageMagic,
		"GRANT_MAX_DEVICES":    MaxDevices,
		"GRANT_MAX_PROCESSES":  maxProcesses,
		"GRANT_ACTIVE":         stateActive,
		"DEVICE_WHOLE":         deviceWhole,
		"WHOLE_COMPUTE":        device.WholeCompute,
		"UNTRACKED_BYTES_MASK": untrackedMask,

		"TIMESLICE_UNCONTENDED":  uint64(policy.Uncontended),
		"TIMESLICE_METERED":      uint64(policy.Metered),
		"TIMESLICE_WAIT":         uint64(policy.Wait),
		"TIMESLICE_RUN":          uint64(policy.Run),
		"TIMESLICE_MODE_MASK":    uint64(^policy.Mode(0)),
		"TIMESLICE_WINDOW_SHIFT": timeSliceWindowShift,
		"JOIN_TIMESLICING":       math.MaxUint32,
		"REPORT_RUNNING":         ReportRunning,
		"REPORT_WAITING":         ReportWaiting,
		"REPORT_THROTTLED":       ReportThrottled,
		"ENDED_COMPUTE_LIMIT":    endedComputeLimit,
		"REPORT_USED":            ReportUsed,
		"REPORT_LOAD":            ReportLoad,

		"GRANT_SWAPPABLE":        grantSwappable,
		"SWAP_OVERSUBSCRIBED":    swapOversubscribed,
		"PROCESS_COPIED":         processCopied,
		"PROCESS_HOLDS_LIMIT":    processHoldsLimit,
		"PROCESS_UNPINNED":       processUnpinned,
		"PROCESS_WANTS_LIMIT":    processWantsLimit,
		"PROCESS_SWAPPING_IN":    processSwappingIn,
		"PROBLEM_BUSY":           uint64(ProblemBusy),
		"PROBLEM_NO_HOST_MEMORY": uint64(ProblemNoHostMemory),
		"PROBLEM_COPY_FAILED":    uint64(ProblemCopyFailed),
		"PROBLEM_GPU_FULL":       uint64(ProblemGPUFull),
		"PROCESS_DIRECT_ACCESS":  processDirectAccess,
		"JOIN_SWAPPING":          math.MaxUint32 - 1,
		"SWAP_CHANGED":           SwapChanged,
		"SWAP_IMAGE":             SwapImage,

		"offsetof(struct swap_usage, slots[3])": uint64(swapUsageSize(3)),

		"offsetof(struct usage_file, magic)":      0,
		"offsetof(struct usage_file, version)":    4,
		"offsetof(struct usage_file, slots_used)": slotsUsedOffset,
		"SIZE(usage_file, slots_used)":            4,
		"offsetof(struct usage_file, devices)":    uint64(deviceOffset(0)),
		"offsetof(struct usage_file, devices[3])": uint64(deviceOffset(3)),
		"sizeof(struct device_usage)":             deviceUsageSize,
		"offsetof(struct device_usage, refusals)": 0,
		"SIZE(device_usage, refusals)":            8,
		"offsetof(struct device_usage, slots)":    headerSize,
		"sizeof(struct device_time)":              deviceTimeSize,
		"offsetof(struct device_time, used_ns)":   0,
		"offsetof(struct device_time, held_ns)":   8,
		"SIZE(device_time, held_ns)":              8,
		"sizeof(struct slot)":                     slotSize,
		"offsetof(struct slot, bytes)":            0,
		"offsetof(struct slot, visible_charged)":  visibleChargedOffset,
		"offsetof(struct slot, visible_credited)": visibleCreditedOffset,
		"offsetof(struct slot, untracked)":        untrackedOffset,
		"offsetof(struct slot, epoch)":            epochOffset,
		"offsetof(struct slot, work_seen)":        workSeenOffset,
		"SIZE(slot, epoch)":                       uint64(unsafe.Sizeof(Slot{}.Epoch)),

		"8 * (SIZE(slot, untracked) - SIZE(slot, epoch))": untrackedBits,

		"offsetof(struct usage_file, devices[2]) + 2 * sizeof(struct device_time)": uint64(usageSize(2)),
	}
}

// addLayout adds a struct's size, and the offset and size of each field. It takes the C names of the fields in the
// order of the Go ones, each with a colon and the Go name where that differs.
func addLayout[T any](t *testing.T, to map[string]uint64, name, fields string) {
	mirror, names := reflect.TypeFor[T](), strings.Fields(fields)
	if len(names) != mirror.NumField() {
		t.Fatalf("%s has %d fields, and the test names %d", mirror, mirror.NumField(), len(names))
	}
	to[fmt.Sprintf("sizeof(struct %s)", name)] = uint64(mirror.Size())
	for i, field := range names {
		field, goName, _ := strings.Cut(field, ":")
		want, plain := mirror.Field(i), strings.ReplaceAll(field, "_", "")
		if want.Name != "_" && want.Name != goName && !strings.EqualFold(want.Name, plain) {
			t.Errorf("%s has %s where struct %s has %s", mirror, want.Name, name, field)
		}
		to[fmt.Sprintf("offsetof(struct %s, %s)", name, field)] = uint64(want.Offset)
		to[fmt.Sprintf("SIZE(%s, %s)", name, field)] = uint64(want.Type.Size())
	}
}

func TestTheMirrorMatchesTheStubsHeader(t *testing.T) {
	values := constants()
	addLayout[limitsFile](t, values, "limits_file",
		"magic version state device_count id generation frozen flags reserved devices")
	addLayout[swapLimits](t, values, "swap_limits", "flags swap_in_order reserved devices")
	addLayout[ResidentLimits](t, values, "resident_limits", "swappable unswappable refused reserved")
	addLayout[swapUsageHeader](t, values, "swap_usage", "totals processes")
	addLayout[swapTotals](t, values, "swap_totals", "swap_ins swap_outs copied_in copied_out wait_ns reserved")
	addLayout[swapProcess](t, values, "swap_process", "waiting_at idle_since flags problem reserved")
	addLayout[swapSlot](t, values, "swap_slot", "swappable resident unswappable wanted_unswappable")
	addLayout[SwapMessage](t, values, "swap_message", "kind reserved bytes")
	if !(MeasureRequest{formatVersion, uint32(values["JOIN_SWAPPING"])}).OpensSwapping() {
		t.Error("JOIN_SWAPPING does not open a connection for swapping")
	}
	addLayout[deviceLimits](t, values, "device_limits",
		"uuid gpu_uuid:CardUUID memory_bytes gpu_index:CardIndex flags context_bytes compute_limit timeslice")
	addLayout[MeasureRequest](t, values, "measure_request", "version device")
	addLayout[MeasureAnswer](t, values, "measure_answer", "bytes host_pid siblings_mib")
	addLayout[ActivityReport](t, values, "activity_report", "device flags load_percent used_us")
	if !(MeasureRequest{formatVersion, uint32(values["JOIN_TIMESLICING"])}).OpensReports() {
		t.Error("JOIN_TIMESLICING does not open a connection for reports")
	}

	// Reading the header here tells Go's test cache that the result depends on it.
	source := []byte("#include \"../../../stub/core/swap_format.h\"\n") // which includes format.h
	source = append(source, "#define SIZE(type, field) sizeof(((struct type *)0)->field)\n"...)
	source = fmt.Appendf(source, "_Static_assert(GRANT_ACTIVE != %d, \"an ended grant is active\");\n", stateEnded)
	for expression, value := range values {
		source = fmt.Appendf(source, "_Static_assert((%s) == %dULL, \"Go has %[2]d for %[1]s\");\n", expression, value)
	}
	compiler := strings.Fields(cmp.Or(os.Getenv("CC"), "cc"))
	cmd := exec.Command(compiler[0], append(compiler[1:], "-std=c11", "-w", "-fsyntax-only", "-x", "c", "-")...)
	cmd.Stdin = strings.NewReader(string(source))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
