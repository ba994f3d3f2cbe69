package host

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/cli/simulate"
)

func runSimulate(h rig.Host, nodes, jobs string, flags ...string) *exec.Cmd {
	return h.Prorata(append([]string{"simulate", "--nodes", nodes, "--jobs", jobs}, flags...)...)
}

func TestSimulateComparesStrategies(t *testing.T) {
	t.Parallel()
	const nodes, jobs = "../../examples/simulate/nodes.csv", "../../examples/simulate/jobs.csv"
	h := rig.NewHost(t, "")
	plot := filepath.Join(h.Dir, "plot.svg")
	result := must.Run(t, runSimulate(h, nodes, jobs, "--plot", plot))
	must.Contain(t, result.Stdout, "5 nodes have 26 GPUs. The 10 jobs request 51.9% of them.",
		"AT 100% ARRIVED  AT 130% ARRIVED", "fragmentation-aware", "fgd", "best-fit", "first-fit", "random")
	must.Equal(t, "standard error, which is no terminal", result.Stderr, "")
	must.Equal(t, "a second run", must.Succeed(t, runSimulate(h, nodes, jobs)), result.Stdout)
	picture, err := os.ReadFile(plot)
	must.NoError(t, err)
	must.Equal(t, "curves", strings.Count(string(picture), "<polyline"), 5)

	var churn simulate.Comparison
	must.NoError(t, json.Unmarshal([]byte(must.Succeed(t, runSimulate(h, nodes, jobs, "--churn", "--seeds", "2",
		"--strategy", "default,LowLoadFirst", "--json"))), &churn))
	must.Equal(t, "packing beats spreading", churn.Results[0].Allocated.Mean > churn.Results[1].Allocated.Mean, true)

	for flags, want := range map[string]string{
		"--strategy tetris":  "fragmentation-aware, fgd",
		"--in-order --churn": "--in-order cannot be used with --churn",
		"--load 0":           "from 1 to 1000",
		"--seeds 0":          "from 1 to 1000",
		"--plot " + filepath.Join(h.Dir, "absent", "plot.svg"): "cannot write",
		"--strategy fgd,random --placements " + plot:           "only one strategy",
	} {
		must.Fail(t, runSimulate(h, nodes, jobs, strings.Fields(flags)...), want)
	}
}

func TestSimulateWritesWhereEachRowWent(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "")
	nodes := h.WriteFile("nodes.csv", "sn,cpu_milli,memory_mib,gpu,model\nz,8000,1024,1,T4\na,8000,1024,4,A10\n")
	jobs := h.WriteFile("jobs.csv", "name;cpu_milli;memory_mib;num_gpu;gpu_milli;gpu_spec\r\n"+
		"half;1000;1;1;500;\r\nbound;1000;1;1;500;A10\r\n=1+1;1000;1;2;1000;\r\nlate, large;1000;1;2;1000;\r\n"+
		"cpu;7000;1;0;0;\r\ntypo;1;1;1;1;A11\r\n")
	out := filepath.Join(h.Dir, "out.csv")
	result := must.Run(t, runSimulate(h, nodes, jobs, "--in-order", "--strategy", "first-fit", "--placements", out))
	must.Contain(t, strings.Join(strings.Fields(result.Stdout), " "), "first-fit 60.00% 66.7% 50.0%")
	must.Contain(t, result.Stderr,
		`1 job(s) fit no node even when it is idle; for "typo" nothing fits: model removed 5`)
	written, err := os.ReadFile(out)
	must.NoError(t, err)
	must.Equal(t, "the placements",
		string(written), "name,node,gpus\nhalf,z,0\nbound,a,0\n'=1+1,a,1|2\n\"late, large\",,\ncpu,z,\ntypo,,\n")
	must.Fail(t, runSimulate(h, nodes, jobs, "--placements", jobs), "would overwrite")
}
