//go:build compat

package compat

import (
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/jobspec"
)

// goldenJob is a job before and after it has passed through the operator.
type goldenJob struct {
	Submitted, Marked *nomad.Job
}

// TestGoldenJobMarks has the current operator's code read the marks of a released operator.
func TestGoldenJobMarks(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released build) {
		for _, path := range glob(t, released.golden("jobs", "*.json")) {
			name := strings.TrimSuffix(filepath.Base(path), ".json")
			t.Run(name, func(t *testing.T) {
				golden := decode[goldenJob](t, readFile(t, path))
				marked, err := jobspec.Parse(encode(t, golden.Marked))
				check(t, err)
				submitted := &jobspec.Job{Job: golden.Submitted}
				submitted.Canonicalize()

				if marked.Held() != (name == "held-gang") {
					t.Errorf("Held() = %v", marked.Held())
				}
				assertGangsRead(t, marked, submitted)
				stripped := marked.Copy()
				stripped.Strip()
				want, got := placementRules(t, submitted), placementRules(t, stripped)
				if !maps.Equal(got, want) {
					t.Errorf("without its marks the job has\n%v\nand it was submitted with\n%v", got, want)
				}
				if maps.Equal(placementRules(t, marked), want) {
					t.Error("the golden job has no marks")
				}
			})
		}
	})
}

// assertGangsRead checks that a job's gangs are found, that the same submission would leave them running, and that
// writing them back loses nothing.
func assertGangsRead(t *testing.T, marked, submitted *jobspec.Job) {
	wanted, err := submitted.WantedGangs(time.Now())
	check(t, err)
	recorded := marked.Gangs()
	if len(recorded) != len(wanted) {
		t.Fatalf("read %d gangs, want %d", len(recorded), len(wanted))
	}
	for i, gang := range recorded {
		if gang.Shape != wanted[i].Shape {
			t.Errorf("the gang's shape was %s and is now %s, so submitting it again would restart it",
				gang.Shape, wanted[i].Shape)
		}
		rewritten := submitted.Copy()
		if marked.Held() {
			rewritten.Hold(recorded)
		} else {
			rewritten.KeepGang(gang, marked)
		}
		assertKept(t, gangMarks(t, marked), gangMarks(t, rewritten))
	}
}

// gangMarks lists the constraints of a job and of its one group, and the text of its one task's templates.
func gangMarks(t *testing.T, job *jobspec.Job) surface {
	group := job.TaskGroups[0]
	marks := jsonValues(t, "constraints", encode(t, append(job.Constraints, group.Constraints...)))
	for _, template := range group.Tasks[0].Templates {
		marks["template "+*template.DestPath] = *template.EmbeddedTmpl
	}
	return marks
}

// placementRules lists the parts of a job with one task that the operator may write to.
func placementRules(t *testing.T, job *jobspec.Job) surface {
	group := job.TaskGroups[0]
	return jsonValues(t, "", encode(t, map[string]any{
		"job constraints": job.Constraints, "constraints": group.Constraints, "affinities": group.Affinities,
		"templates": group.Tasks[0].Templates, "devices": jobspec.Devices(group.Tasks[0]),
	}))
}
