package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// BenchmarkRefusal gives the slowest readers a file at their limit of size or rows, whose only fault is at its end.
// It reports the command's time and peak memory.
func BenchmarkRefusal(b *testing.B) {
	const (
		jobHeader  = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n"
		nodeHeader = "sn,cpu_milli,memory_mib,gpu\n"
	)
	h := rig.NewHost(b, "")
	h.WriteFile("jobs.csv", jobHeader+"a,1,1,1,1")
	h.WriteFile("nodes.csv", nodeHeader+"a,1,1,1")
	withJobs := []string{"simulate", "--nodes", h.Dir + "/nodes.csv", "--jobs"}
	record, err := json.Marshal(api.Record{
		ID: "%032d", Host: "gpu-17", Day: "2026-01-31", Namespace: "research", Job: "train", Task: "main",
		Meta: map[string]string{"team": "vision"}, Held: time.Hour,
		Terms: api.Terms{
			UUID: "GPU-12345678-1234-1234-1234-123456789012", Model: "NVIDIA H100 80GB HBM3",
			Shares: 25, DeviceShares: 100, ShareBytes: rig.H100Share, CostPerHour: 2.5,
		},
		Use: api.Use{PeakMemoryBytes: 12 * rig.GiB, PeakComputePercent: 23.4567, BusySeconds: 812.345678},
	})
	must.NoError(b, err)

	for _, c := range []struct {
		name, head, row, end string
		rows                 int
		args                 []string
	}{
		{"export", `{"version":1,"records":[`, string(record) + ",", `{"day":"bad"}]}`, 520_000, []string{"usage"}},
		{"jobs", jobHeader, "job-%040d,12000,16384,1,460\n", "a,bad,1,1,1", 999_999, withJobs},
		{"formatted-jobs", jobHeader, `job-%d,"12,000.00",1.6384E+04,1,460` + "\n", "a,bad,1,1,1", 999_999, withJobs},
		{"nodes", nodeHeader, "node-%0100d,96000,786432,1\n", "a,bad,1,1", 499_999,
			[]string{"simulate", "--jobs", h.Dir + "/jobs.csv", "--nodes"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			file, err := os.Create(filepath.Join(b.TempDir(), c.name))
			must.NoError(b, err)
			text := bufio.NewWriter(file) // Flush reports an error of any write
			_, _ = text.WriteString(c.head)
			for i := range c.rows {
				_, _ = fmt.Fprintf(text, c.row, i)
			}
			_, _ = text.WriteString(c.end)
			must.NoError(b, text.Flush())
			must.NoError(b, file.Sync())
			must.NoError(b, file.Close())

			for b.Loop() {
				cmd := h.Prorata(append(c.args, file.Name())...)
				must.Fail(b, cmd, `"bad"`)
				b.ReportMetric(float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "MiB")
			}
		})
	}
}
