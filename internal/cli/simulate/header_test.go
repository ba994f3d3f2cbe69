package simulate_test

import (
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/cli/simulate"
)

func TestAnUnrelatedModelColumnLoadsWithAWarning(t *testing.T) {
	var warning string
	warn := func(text string) { warning = text }
	for _, name := range []string{"model", "gpu_type", "gpu_model"} {
		jobs, err := simulate.ReadJobs(file(t, strings.Replace(jobHeader, "gpu_spec", name, 1)+"a,1,1,1,1,llama"), warn)
		if err != nil || len(jobs[0].Models) > 0 || !strings.Contains(warning, `"`+name+`" is not read`) {
			t.Errorf("%s gave %v, %q, %v", name, jobs, warning, err)
		}
	}
	for _, name := range []string{"gpu_type", "mode"} {
		_, err := simulate.ReadNodes(file(t, "sn,cpu_milli,memory_mib,gpu,"+name+"\na,1,1,1,T4"), warn)
		if err != nil || !strings.Contains(warning, `"`+name+`" is not read`) {
			t.Errorf("%s gave %q, %v", name, warning, err)
		}
	}
}
