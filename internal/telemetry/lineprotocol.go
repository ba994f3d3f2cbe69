package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/condition"
	"github.com/prorata-gpu/prorata/internal/base/wait"
)

const (
	linePeriod   = 10 * time.Second
	fileMiB      = 50
	rotatedFiles = 3
)

// File is a rotated file of TensorFusion's measurements, in InfluxDB's line protocol.
type File struct {
	out *lumberjack.Logger
	// busy has each holding's BusySeconds as they were at the last write.
	busy    map[[2]string]float64
	written time.Time
}

// OpenFile makes sure that the file can be written.
func OpenFile(path string) (*File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// Create the file first, because lumberjack gives rotated files the mode and the owner of the existing one.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	return &File{out: &lumberjack.Logger{Filename: path, MaxSize: fileMiB, MaxBackups: rotatedFiles}}, file.Close()
}

// Run writes until ctx ends. A failure loses that period's lines, and is logged once.
func (f *File) Run(ctx context.Context, status func() api.Status, log *slog.Logger) error {
	var failure condition.Condition
	write := func() {
		failure.Report(f.write(time.Now(), status()), log.Error, "cannot write the metrics file")
	}
	write()
	wait.Every(ctx, linePeriod, write)
	return f.out.Close()
}

func (f *File) write(now time.Time, status api.Status) error {
	var text []byte
	line := func(measurement string, fields []string, tags ...string) {
		text = append(text, measurement...)
		for i := 0; i < len(tags); i += 2 {
			if tags[i+1] != "" { // the protocol has no empty tags
				text = fmt.Appendf(text, ",%s=%s", tags[i], escapeTag(tags[i+1]))
			}
		}
		text = fmt.Appendf(text, " %s %d\n", strings.Join(fields, ","), now.UnixMilli())
	}
	devices := map[string]api.Device{}
	for _, d := range status.Devices {
		devices[d.UUID] = d
		fields := usageFields(d.Reading.MemoryUsedBytes, d.MemoryBytes, scaled(d.Reading.UtilizationPercent, 1),
			d.TFLOPS)
		fields = withField(fields, "temperature", scaled(d.Reading.TemperatureCelsius, 1))
		fields = withField(fields, "power_usage", scaled(d.Reading.PowerWatts, 1))
		line("tf_gpu_usage", fields, "node", status.Hostname, "pool", d.Resource, "uuid", d.UUID)
	}
	busy := map[[2]string]float64{}
	for _, grant := range status.Grants {
		t := grant.Tenant()
		for _, h := range grant.Devices {
			percent := h.ComputeUsedPercent
			key := [2]string{grant.ID, h.UUID}
			if h.BusySeconds != nil {
				busy[key] = *h.BusySeconds
				if before, ok := f.busy[key]; ok {
					percent = new(min(100*(busy[key]-before)/now.Sub(f.written).Seconds(), 100))
				}
			}
			pool := devices[h.UUID].OfferFor(grant.Swappable).Resource
			line("tf_worker_usage", usageFields(h.MemoryUsedBytes, h.MemoryBytes, percent, devices[h.UUID].TFLOPS),
				"namespace", t.Namespace, "node", status.Hostname, "pool", pool, "uuid", h.UUID,
				"worker", grant.ID, "workload", t.Workload())
		}
	}
	f.busy, f.written = busy, now
	_, err := f.out.Write(text)
	return err
}

func usageFields(usedBytes, limitBytes uint64, percent *float64, tflops float64) (fields []string) {
	fields = withField(fields, "compute_percentage", percent)
	if percent != nil && tflops > 0 {
		fields = withField(fields, "compute_tflops", new(*percent*tflops/100))
	}
	fields = append(fields, fmt.Sprintf("memory_bytes=%di", usedBytes))
	return withField(fields, "memory_percentage", new(100*float64(usedBytes)/float64(max(limitBytes, 1))))
}

func withField(fields []string, name string, value *float64) []string {
	if value == nil {
		return fields
	}
	return append(fields, name+"="+strconv.FormatFloat(*value, 'f', -1, 32))
}

// escapeTag writes unprintable characters as code points, because a tag cannot hold a line break. It does the same to a
// backslash, because parsers disagree on one that precedes a separator.
func escapeTag(value string) string {
	var text strings.Builder
	for _, r := range value {
		switch {
		case r == ',' || r == '=' || r == ' ':
			text.WriteString(`\` + string(r))
		case r == '\\' || !strconv.IsPrint(r):
			fmt.Fprintf(&text, "<%U>", r)
		default:
			text.WriteRune(r)
		}
	}
	return text.String()
}
