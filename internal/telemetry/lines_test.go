package telemetry

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

func TestLinesAreEscapedAveragedAndRotated(t *testing.T) {
	dir := t.TempDir()
	file, err := OpenFile(filepath.Join(dir, "metrics.log"))
	if err != nil {
		t.Fatal(err)
	}
	file.out.MaxSize = 1
	write := func(second int64, busy float64) {
		d := api.Device{}
		d.UUID, d.TFLOPS, d.MemoryBytes = "GPU-0", 312, 8<<30
		err := file.write(time.Unix(second, 0), api.Status{Hostname: "n1", Devices: []api.Device{d}, Grants: []api.Grant{{
			ID: "w1", Nomad: &api.Nomad{Job: "a b,c=d\n\"e\\"},
			Devices: []api.Holding{{UUID: "GPU-0", MemoryBytes: 4 << 30, MemoryUsedBytes: 2 << 30, BusySeconds: &busy, ComputeUsedPercent: new(100.0)}},
		}}})
		if err != nil {
			t.Fatal(err)
		}
	}
	write(10, 1)
	write(20, 3.5)
	const want = "tf_gpu_usage,node=n1,uuid=GPU-0 memory_bytes=0i,memory_percentage=0 20000\n" +
		`tf_worker_usage,node=n1,uuid=GPU-0,worker=w1,workload=a\ b\,c\=d<U+000A>"e<U+005C> ` +
		"compute_percentage=25,compute_tflops=78,memory_bytes=2147483648i,memory_percentage=50 20000\n"
	if text, _ := os.ReadFile(file.out.Filename); !strings.HasSuffix(string(text), want) {
		t.Fatalf("the file has\n%swant it to end with\n%s", text, want)
	}

	for second := range int64(1 << 20 / len(want) * 3 / 2) {
		write(30+second, 3.5)
	}
	if names, _ := os.ReadDir(dir); len(names) != 2 || file.out.Close() != nil {
		t.Fatalf("one and a half files' worth of lines are in %v", names)
	}
}
