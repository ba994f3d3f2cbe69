package simulate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/cli/simulate"
)

func TestAMisspelledModelColumnIsRefused(t *testing.T) {
	for _, name := range []string{"gpu_specs", "gpuspec", "GPU specs"} {
		_, err := simulate.ReadJobs(file(t, strings.Replace(jobHeader, "gpu_spec", name, 1)+"a,1,1,1,1,T4"), nil)
		if !strings.Contains(fmt.Sprint(err), "rename it to gpu_spec") {
			t.Errorf("%s gave %v", name, err)
		}
	}
	_, err := simulate.ReadNodes(file(t, "sn,cpu_milli,memory_mib,gpu,models\na,1,1,1,T4"), nil)
	if !strings.Contains(fmt.Sprint(err), "rename it to model") {
		t.Errorf("got %v", err)
	}
}

func TestModelsThatNoNodeHasAreReported(t *testing.T) {
	nodes, err := simulate.ReadNodes(file(t, "sn,cpu_milli,memory_mib,gpu,model\na,1,1,1,Tesla\u00a0T4\nb,1,1,1,V100"),
		nil)
	must(t, err)
	jobs, err := simulate.ReadJobs(file(t, jobHeader+`a,1,1,1,1,"Tesla T4, v100"`), nil)
	must(t, err)
	got := (&simulate.Experiment{Nodes: nodes, Jobs: jobs}).UnknownModels()
	if want := `1 model(s) that no node has, such as "v100"; the node list has "V100"`; !strings.Contains(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestJobNamesAreReadAsTheyAre(t *testing.T) {
	want := []string{"a\u00a0b\u200bc", "sum"}
	jobs, err := simulate.ReadJobs(file(t, jobHeader+want[0]+",1,1,1,1\n"+want[1]+",5,1,1,1"), nil)
	must(t, err)
	if got := []string{jobs[0].Name, jobs[1].Name}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAListCannotMultiplyTheWork(t *testing.T) {
	var models []string
	for i := range 200_000 {
		models = append(models, fmt.Sprint(i))
	}
	for name, c := range map[string]struct{ text, want string }{
		"a line of commas":     {strings.Repeat(",", 1<<20), ":1: the row is longer than the limit of 64 KiB"},
		"an open quote":        {jobHeader + `"` + strings.Repeat("a,1,1,1,1\n", 1<<16), "a quote that is not closed"},
		"a huge cell":          {jobHeader + "a,1,1,1,1," + strings.Join(models, "|"), "longer than the limit"},
		"many models":          {jobHeader + "a,1,1,1,1," + strings.Join(models[:300], "|"), "limit of 256 models"},
		"nothing but newlines": {strings.Repeat("\n", 3<<20), "limit of 2500000 lines"},
	} {
		if _, err := simulate.ReadJobs(file(t, c.text), nil); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %.300v, want %q", name, err, c.want)
		}
	}
}
