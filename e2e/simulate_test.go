package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/cli/simulate"
)

func (h host) simulate(nodes, jobs string, flags ...string) *exec.Cmd {
	return h.Prorata(append([]string{"simulate", "--nodes", nodes, "--jobs", jobs}, flags...)...)
}

func TestSimulateComparesStrategies(t *testing.T) {
	t.Parallel()
	const nodes, jobs = "../examples/simulate/nodes.csv", "../examples/simulate/jobs.csv"
	h := newHost(t, "")
	plot := filepath.Join(h.Dir, "plot.svg")
	result := run(t, h.simulate(nodes, jobs, "--plot", plot))
	contains(t, result.stdout, "5 nodes have 26 GPUs. The 10 jobs ask for 51.9% of them.", "AT 100% ARRIVED  AT 130% ARRIVED", "fragmentation-aware", "fgd", "best-fit", "first-fit", "random")
	equal(t, "standard error, which is no terminal", result.stderr, "")
	equal(t, "a second run", succeed(t, h.simulate(nodes, jobs)), result.stdout)
	picture, err := os.ReadFile(plot)
	check(t, err)
	equal(t, "curves", strings.Count(string(picture), "<polyline"), 5)

	var churn simulate.Comparison
	check(t, json.Unmarshal([]byte(succeed(t, h.simulate(nodes, jobs, "--churn", "--seeds", "2", "--strategy", "default,LowLoadFirst", "--json"))), &churn))
	equal(t, "packing beats spreading", churn.Results[0].Allocated.Mean > churn.Results[1].Allocated.Mean, true)

	for flags, want := range map[string]string{
		"--strategy tetris":  "there are fragmentation-aware, fgd",
		"--in-order --churn": "neither --churn nor --load",
		"--load 0":           "from 1 to 1000",
		"--seeds 0":          "from 1 to 1000",
		"--plot " + filepath.Join(h.Dir, "absent", "plot.svg"): "cannot write",
		"--strategy fgd,random --placements " + plot:           "just one",
	} {
		fail(t, h.simulate(nodes, jobs, strings.Fields(flags)...), want)
	}
}

func TestSimulateWritesWhereEachRowWent(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	nodes := h.file("nodes.csv", "sn,cpu_milli,memory_mib,gpu,model\nz,8000,1024,1,T4\na,8000,1024,4,A10\n")
	jobs := h.file("jobs.csv", "name;cpu_milli;memory_mib;num_gpu;gpu_milli;gpu_spec\r\n"+
		"half;1000;1;1;500;\r\nbound;1000;1;1;500;A10\r\n=1+1;1000;1;2;1000;\r\nlate, large;1000;1;2;1000;\r\ncpu;7000;1;0;0;\r\ntypo;1;1;1;1;A11\r\n")
	out := filepath.Join(h.Dir, "out.csv")
	result := run(t, h.simulate(nodes, jobs, "--in-order", "--strategy", "first-fit", "--placements", out))
	contains(t, strings.Join(strings.Fields(result.stdout), " "), "first-fit 60.00% 66.7% 50.0%")
	contains(t, result.stderr, `1 job(s) fit no node even when it is idle; for "typo" nothing fits: model removed 5`)
	written, err := os.ReadFile(out)
	check(t, err)
	equal(t, "the placements", string(written), "name,node,gpus\nhalf,z,0\nbound,a,0\n'=1+1,a,1|2\n\"late, large\",,\ncpu,z,\ntypo,,\n")
	fail(t, h.simulate(nodes, jobs, "--placements", jobs), "would overwrite")
}
