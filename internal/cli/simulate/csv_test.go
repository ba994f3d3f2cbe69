package simulate_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/prorata-gpu/prorata/internal/cli/simulate"
	"github.com/prorata-gpu/prorata/scheduler"
)

const jobHeader = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "list.csv")
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestListsReadTheSameHoweverTheyAreSaved(t *testing.T) {
	want := []simulate.Job{
		{
			Name:   "träin",
			Host:   scheduler.Host{CPU: 12000, Memory: 1048576 << 20},
			GPUs:   2,
			Milli:  1000,
			Models: []string{"T4", "V100"},
		},
		{Name: "web", Host: scheduler.Host{CPU: 500, Memory: 64 << 20}},
	}
	clean := jobHeader + "träin,12000,1048576,2,1000,T4|V100\nweb,500,64,0,0,\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().
		String(strings.ReplaceAll(clean, ",", "\t"))
	must(t, err)
	for name, text := range map[string]string{
		"clean":            clean,
		"a European sheet": "\ufeff" + strings.NewReplacer(",", ";", "\n", "\r\n").Replace(clean),
		"UTF-16 with tabs": wide,
		"old line ends":    strings.ReplaceAll(clean, "\n", "\r"),
		"a title and hint": "sep=,\nJobs, by \"size\n\n" + clean,
		"blank rows":       strings.ReplaceAll(clean, "\n", "\n\n,,,,,\n \n"),
		"two lists joined": strings.Replace(clean, "web", strings.ToUpper(jobHeader)+"web", 1),
		"other columns": "QoS, GPU Spec ,Name,NUM_GPU,gpu-milli,Memory MiB,cpu_milli,\nLS, " +
			"T4 | V100|T4 ,\"träin\",2,1000,1048576,12000,\nBE,,web,0,,64,500",
		"exponents":         strings.NewReplacer("12000", "1.2000E+04", "500", "5e2").Replace(clean),
		"formatted numbers": jobHeader + "träin,12 000,\"1,048,576\",2.0,\"1.000,00\",T4|V100\nweb,\"500,00\",64,0,0\n",
	} {
		if got, err := simulate.ReadJobs(file(t, text), nil); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v: %v", name, got, err)
		}
	}
}

func TestABadRowIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		jobHeader + "a,1,1,1,1000\n\nb,many,1,1,1000": `list.csv:4: row "b": cpu_milli is "many"`,
		jobHeader + "a,1,-1,1,1000":                   `memory_mib is "-1"`,
		jobHeader + "a,1,1,1,0.5":                     `gpu_milli is "0.5", and must be a whole number from 0 to 1000`,
		jobHeader + "a,1,1,1,1001":                    `gpu_milli is "1001"`,
		jobHeader + "a,12.000,1,1,1000":               "thousands or decimals",
		jobHeader + "a,1,1,1,0":                       "num_gpu is 1 and gpu_milli is 0",
		jobHeader + "a,1,1":                           `num_gpu is ""`,
		jobHeader + ",1,1,1,1":                        "name is empty",
		jobHeader + "a,1,1,1,1,T4,V100":               "7 cells and the header 6",
		jobHeader + "\"a,1,1,1,1\nb,1,1,1,1":          "list.csv:2: ",
		jobHeader:                                     "no rows",
		"name,cpu_milli,memory_mib,num_gpu\n":         "found no column gpu_milli;",
		"Name," + jobHeader:                           "two columns are named name",
		"":                                            "must be CSV",
	} {
		if _, err := simulate.ReadJobs(file(t, text), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
	const header = "sn,cpu_milli,memory_mib,gpu\n"
	for text, want := range map[string]string{
		header + "a,1,1,1\na,1,1,1":     `list.csv:3: row "a": the node "a" is also on line 2`,
		header + "a,1,1,1\nTotal,1,1,1": "the sum of other rows",
		header + "a,1.5E0,1,1":          `cpu_milli is "1.5E0"`,
		header + "a,1,1,65":             "from 0 to 64",
		header + "a,1,1,0":              "no node has a GPU",
	} {
		if _, err := simulate.ReadNodes(file(t, text), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestATotalsRowIsNeverCountedSilently(t *testing.T) {
	const nodes = "sn,cpu_milli,memory_mib,gpu,model\nn1,96000,786432,2,H100\nn2,96000,786432,2,H100\n"
	for last, want := range map[string]string{
		"Total:,192000,1572864,4,":        "the sum of other rows",
		"H100 Total,192000,1572864,4,":    "the sum of other rows",
		"Total (all),192000,1572864,400,": "the sum of other rows",
		"Summe,192000,1572864,4,\n,,,,\n": "list.csv:4: the last row is the sum",
		"total-1,192000,786432,4,H100":    "",
		"n3,192000,1572864,4,\nn4,1,1,1,": "",
	} {
		var got string
		if _, err := simulate.ReadNodes(file(t, nodes+last), func(warning string) { got += warning }); err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%q gave %q, want %q", last, got, want)
		}
	}
}
