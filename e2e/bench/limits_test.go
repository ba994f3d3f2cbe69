package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/cli/billing"
)

// BenchmarkStatusOnAStalledDisk times `prorata status` on a host with 8 GPUs and 400 grants, before and during a
// write of the ledger that does not return.
func BenchmarkStatusOnAStalledDisk(b *testing.B) {
	h := rig.StartHost(b, "h100:8")
	for range 400 {
		h.Reserve(api.Request{Shares: 1})
	}
	timeStatus := func() (median, slowest float64) {
		var times []float64
		for range 101 {
			began := time.Now()
			must.Succeed(b, h.Prorata("status"))
			times = append(times, time.Since(began).Seconds()*1000)
		}
		slices.Sort(times)
		return times[len(times)/2], times[len(times)-1]
	}
	usual, _ := timeStatus()

	// The ledger is written under this name first, and opening a FIFO blocks until it has a reader.
	must.NoError(b, syscall.Mkfifo(filepath.Join(h.StateDir(), "ledger.json.new"), 0o600))
	blocked := h.Prorata("run", "--shares", "1", "true")
	must.NoError(b, blocked.Start())
	b.Cleanup(func() { _ = blocked.Process.Kill(); _ = blocked.Wait() })
	must.Eventually(b, func() error {
		if dirs := must.Glob(b, filepath.Dir(h.Socket()), "control.grants", "*-*"); len(dirs) == 400 {
			return errors.New("the request has not reached the ledger")
		}
		return nil
	})
	stalled, slowest := timeStatus()
	must.Equal(b, "the grants, with one still unsaved", len(h.Status().Grants), 400)

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(usual, "usual-ms")
	b.ReportMetric(slowest, "stalled-slowest-ms")
	figure(b, stalled, "stalled-ms", stalled <= 50)
}

// BenchmarkLargestUsage times `prorata usage` on the most records that a host keeps by default.
func BenchmarkLargestUsage(b *testing.B) {
	const days, perDay = 91, 5000
	h := rig.NewHost(b, "h100:1")
	dir := filepath.Join(h.StateDir(), "usage")
	must.NoError(b, os.MkdirAll(dir, 0o700))
	for age := 1; age <= days; age++ {
		day := time.Now().UTC().AddDate(0, 0, -age).Format(time.DateOnly)
		records := make([]api.Record, perDay)
		for i := range records {
			records[i] = api.Record{
				ID: fmt.Sprintf("%012x%012x", age, i), Host: "node", Day: day, Held: time.Hour,
				Namespace: "research", Job: fmt.Sprint("experiment-", i), Task: "train",
				Terms: api.Terms{
					UUID: "GPU-" + strings.Repeat("0", 36), Model: "NVIDIA H100 80GB HBM3",
					Shares: 1, DeviceShares: 100, ShareBytes: 800 << 20, CostPerHour: 3,
				},
			}
		}
		file, err := json.Marshal(map[string]any{"version": 1, "records": records})
		must.NoError(b, err)
		must.WriteFile(b, filepath.Join(dir, day+".json"), string(file))
	}
	h.MustStart()

	began := time.Now()
	var report billing.Report
	must.NoError(b, json.Unmarshal([]byte(must.Succeed(b, h.Prorata("usage", "--json"))), &report))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(began).Seconds(), "s")
	must.Equal(b, "the share-hours", report.Total.ShareHours, days*perDay)

	status := must.ReadFile(b, fmt.Sprintf("/proc/%d/status", h.PID()))
	kib, err := strconv.ParseFloat(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(status)[1], 64)
	must.NoError(b, err)
	figure(b, kib*1024/1e6, "daemon-peak-MB", kib*1024 < 100e6)
}
