package simulate_test

import (
	"encoding/csv"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/cli/simulate"
)

// writePlainCSV writes rows to a file in canonical CSV, and returns its path.
func writePlainCSV(t *testing.T, header string, rows [][]string) string {
	var text strings.Builder
	must(t, csv.NewWriter(&text).WriteAll(rows))
	return file(t, header+text.String())
}

func FuzzReadJobs(f *testing.F) {
	f.Add(jobHeader + "train,12000,1048576,2,1000,T4|V100\nweb,500,64,0,0,\n")
	f.Add("Jobs\n\nName;CPU milli;memory-mib;num_gpu;gpu_milli\n\"a;b\";1.2e4;1.048.576;1,0;500\n")
	f.Fuzz(func(t *testing.T, text string) {
		jobs, err := simulate.ReadJobs(file(t, text), nil)
		if err != nil {
			return
		}
		var rows [][]string
		for _, j := range jobs {
			if j.Name == "" || j.GPUs < 0 || j.Milli > 1000 || (j.GPUs == 0) != (j.Milli == 0) {
				t.Fatalf("it reads %+v", j)
			}
			numbers := strings.Fields(fmt.Sprint(j.Host.CPU, j.Host.Memory>>20, j.GPUs, j.Milli))
			rows = append(rows, append(append([]string{j.Name}, numbers...), strings.Join(j.Models, "|")))
		}
		again, err := simulate.ReadJobs(writePlainCSV(t, jobHeader, rows), nil)
		if err != nil || !reflect.DeepEqual(again, jobs) {
			t.Fatalf("%+v, saved plainly, reads as %+v (%v)", jobs, again, err)
		}
	})
}

func FuzzReadNodes(f *testing.F) {
	const header = "sn,cpu_milli,memory_mib,gpu,model\n"
	f.Add(header + "a,64000,262144,8,V100\nb,1,1,0,\n")
	f.Add("SN\tgpu\tcpu_milli\tmemory_mib\na\t+2\t64 000\t1,048,576\n")
	f.Fuzz(func(t *testing.T, text string) {
		nodes, err := simulate.ReadNodes(file(t, text), nil)
		if err != nil {
			return
		}
		var rows [][]string
		for _, n := range nodes {
			row := append([]string{n.Name},
				strings.Fields(fmt.Sprint(n.Capacity.CPU, n.Capacity.Memory>>20, len(n.GPUs)))...)
			if len(n.GPUs) > 0 {
				row = append(row, n.GPUs[0].Model)
			}
			rows = append(rows, row)
		}
		again, err := simulate.ReadNodes(writePlainCSV(t, header, rows), nil)
		if err != nil || !reflect.DeepEqual(again, nodes) {
			t.Fatalf("%+v, saved plainly, reads as %+v (%v)", nodes, again, err)
		}
	})
}
