//go:build compat

package compat

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
)

var record = flag.Bool("record", false, "write the golden files of each release that has none")

// TestRecordGoldenFiles has a release's own binaries write every stored format. `make compat-golden` runs it.
func TestRecordGoldenFiles(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		_, missing := os.Stat(released.golden())
		if missing == nil {
			return
		}
		if !*record {
			t.Fatal("this release has no golden files; run `make compat-golden`, and commit them")
		}
		draft := t.TempDir()
		d := startDeployment(t, released)
		recordJobs(t, d, draft)
		recordState(t, d, draft)
		check(t, os.CopyFS(released.golden(), os.DirFS(draft)))
	})
}

// recordJobs saves each job as it was submitted, and as Nomad has it from the operator.
func recordJobs(t *testing.T, d *deployment, draft string) {
	for _, job := range operatorJobs() {
		marked, _, err := d.nomad.Jobs().Info(*job.ID, nil)
		check(t, err)
		writeFile(t, filepath.Join(draft, "jobs", *job.ID+".json"), encode(t, goldenJob{job, marked}))
	}
}

func recordState(t *testing.T, d *deployment, draft string) {
	// A hypervisor gives a day its own file only once that day is over.
	d.stop(t)
	ageUsage(t, d.host)
	d.start(t, d.build)
	d.breakGPU2(t)
	writeFile(t, filepath.Join(draft, "export.json"), d.prorata(t, d.build, "usage", "--export"))
	copyFiles(t, d.Dir, draft, "run/control.xids")

	d.prorata(t, d.build, "maintenance", "begin")
	d.stop(t)
	copyFiles(t, d.Dir, draft, "state/*.json", "state/initialized", "state/usage/*.json")
	copyFiles(t, d.Dir, draft, "run/control.grants/*/limits", "run/control.grants/*/usage")
}
