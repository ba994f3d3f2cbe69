package nomad

import (
	"fmt"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestAJobFileReachesNomadUnchanged(t *testing.T) {
	t.Parallel()
	const value = "a\u00a0b\u200bc\ufeffd"
	c := nomadrig.NewCluster(t, "h100:1").Following().Up()
	job := c.WriteFile("job.hcl", "\ufeff"+fmt.Sprintf(`variable "word" {}
		job "text" {
			meta { prorata_compute-limit = "10" }
			group "main" {
				task %q {
					driver = "raw_exec"
					config {
						command = %q
						args    = ["wait"]
					}
					env {
						LITERAL  = "%s"
						VARIABLE = var.word
					}
					resources {
						device "nvidia/share" { count = 10 }
					}
				}
			}
		}`, testbed.TaskName, c.Tree.Probe(), value))
	submit := c.Prorata("job", "run", job, "--var-file", c.WriteFile("vars.hcl", `word = "`+value+`"`))
	submit.Env = append(submit.Env, c.Env...)
	must.Succeed(t, submit)
	stored, _, err := c.Nomad.Jobs().Info("text", nil)
	must.NoError(t, err)
	must.Equal(t, "the literal", nomadrig.TaskOf(stored).Env["LITERAL"], value)
	must.Equal(t, "the variable", nomadrig.TaskOf(stored).Env["VARIABLE"], value)

	must.AwaitText(t, func() string { return must.Succeed(t, c.Prorata("status")) },
		`key "prorata_compute-limit" is ignored`)
}
