package telemetry

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/influxdata/influxdb1-client/models"
	"pgregory.net/rapid"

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
		d.UUID = "GPU-0"
		d.TFLOPS = 312
		d.MemoryBytes = 8 << 30
		err := file.write(time.Unix(second, 0), api.Status{
			Hostname: "n1",
			Devices:  []api.Device{d},
			Grants: []api.Grant{{
				ID: "w1", Nomad: &api.Nomad{Job: "a b,c=d\n\"e\\"},
				Devices: []api.Holding{
					{
						UUID:               "GPU-0",
						MemoryBytes:        4 << 30,
						MemoryUsedBytes:    2 << 30,
						BusySeconds:        &busy,
						ComputeUsedPercent: new(100.0),
					},
				},
			}},
		})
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

func TestInfluxDBReadsAnyNameBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "metrics.log")
	spelled := regexp.MustCompile(`<U\+[0-9A-F]+>`)
	letters := rapid.OneOf(rapid.SampledFrom([]rune(" ,=\"'#\\\n\r\t\x00\x1bé")), rapid.Rune())
	rapid.Check(t, func(t *rapid.T) {
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		name := rapid.StringOfN(letters, 1, 12, -1).Filter(func(name string) bool {
			return !spelled.MatchString(name)
		}).Draw(t, "name")
		must(os.WriteFile(path, nil, 0o600))
		file, err := OpenFile(path)
		must(err)
		d := api.Device{}
		d.UUID = "GPU-0"
		d.TFLOPS = 312
		d.Reading.TemperatureCelsius = new(40)
		must(file.write(time.UnixMilli(1772323200123), api.Status{
			Hostname: name,
			Devices:  []api.Device{d},
			Grants: []api.Grant{{
				ID: "w1", Nomad: &api.Nomad{Namespace: name, Job: name},
				Devices: []api.Holding{
					{UUID: "GPU-0", MemoryBytes: 4 << 30, MemoryUsedBytes: 1 << 30, ComputeUsedPercent: new(12.5)},
				},
			}},
		}))
		must(file.out.Close())
		text, err := os.ReadFile(path)
		must(err)

		points, err := models.ParsePointsWithPrecision(text, time.Time{}, "ms")
		if err != nil || len(points) != 2 {
			t.Fatalf("%q has %d points: %v", text, len(points), err)
		}
		for _, tag := range []string{"namespace", "node", "workload"} {
			got := spelled.ReplaceAllStringFunc(points[1].Tags().GetString(tag), func(code string) string {
				number, _ := strconv.ParseInt(code[len("<U+"):len(code)-1], 16, 32)
				return string(rune(number))
			})
			if got != name {
				t.Fatalf("the %s in %q is %q", tag, text, got)
			}
		}
		fields, err := points[1].Fields()
		must(err)
		got := fmt.Sprintf("%s %s %v %T %d", points[0].Name(), points[1].Name(), fields, fields["memory_bytes"],
			points[1].Time().UnixMilli())
		want := "tf_gpu_usage tf_worker_usage map[compute_percentage:12.5 compute_tflops:39 memory_bytes:1073741824 " +
			"memory_percentage:25] int64 1772323200123"
		if got != want {
			t.Fatalf("the points have %s, want %s", got, want)
		}
	})
}
