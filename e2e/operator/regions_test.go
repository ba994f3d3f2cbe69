package operator

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestEachOperatorServesItsOwnRegion(t *testing.T) {
	t.Parallel()
	start := func(region, spec string) (*nomadrig.Cluster, operatorrig.Endpoint) {
		c := nomadrig.NewCluster(t, spec)
		c.Agent.Config += fmt.Sprintf("region = %q\n", region)
		c.Up()
		f := &operatorrig.Fleet{T: t, Server: c.Agent, Admin: c.Nomad}
		return c, f.StartOperator().Endpoint
	}
	east, throughEast := start("east", "h100:1")
	west, throughWest := start("west", "t4:1")
	members, err := west.Nomad.Agent().Members()
	must.NoError(t, err)
	_, err = east.Nomad.Agent().Join(fmt.Sprint(members.Members[0].Addr, ":", members.Members[0].Port))
	must.NoError(t, err)
	for region, c := range map[string]*nomadrig.Cluster{"west": east, "east": west} {
		must.Eventually(t, func() error {
			_, _, err := c.Nomad.Nodes().List(&nomad.QueryOptions{Region: region})
			return err
		})
	}
	in := func(region string, job *nomad.Job) *nomad.Job {
		job.Region = &region
		return job
	}
	stored := func(c *nomadrig.Cluster, name string) string {
		job, _, err := c.Nomad.Jobs().Info(name, nil)
		must.NoError(t, err)
		return fmt.Sprint(*nomadrig.TaskOf(job).Resources.Devices[0].Count, " shares and ",
			len(job.TaskGroups[0].Affinities), " hints")
	}
	sized := func(name string) *nomad.Job {
		return operatorrig.Dormant(operatorrig.Sleeper(name, 1).SetMeta("prorata_memory", "4GiB"))
	}

	throughEast.Submit(in("east", sized("named")), sized("unnamed"),
		in("west", operatorrig.Dormant(operatorrig.Sleeper("passed", 1, 10))))
	throughEast.Refuses(in("west", sized("sized")), http.StatusBadRequest, `serves only region "east"`)
	throughWest.Submit(in("west", sized("sized")))
	must.Equal(t, "a job for the operator's region", stored(east, "named"), "6 shares and 1 hints")
	must.Equal(t, "a job that names none", stored(east, "unnamed"), "6 shares and 1 hints")
	must.Equal(t, "a job for another", stored(west, "passed"), "10 shares and 0 hints")
	must.Equal(t, "a job for the other's smaller GPU", stored(west, "sized"), "28 shares and 1 hints")

	// The request's region overrides the job's, so the gang is planned where it is going.
	gang := in("west", operatorrig.Dormant(operatorrig.Sleeper("redirected", 1, 10).SetMeta("prorata_gang", "true")))
	response, _, err := throughEast.API.Jobs().Register(gang, &nomad.WriteOptions{Region: "east"})
	must.NoError(t, err)
	must.Equal(t, "whether it is held: "+response.Warnings, strings.Contains(response.Warnings, "held"), false)

	// The commands follow NOMAD_REGION, whichever operator or agent they ask.
	about := func(region string, d operatorrig.Endpoint, args ...string) string {
		cmd := d.Prorata(args...)
		cmd.Env = append(cmd.Env, "NOMAD_REGION="+region)
		return must.Succeed(t, cmd)
	}
	throughWest.Submit(operatorrig.GangOf("hopeless", 2, ""))
	for _, d := range []operatorrig.Endpoint{throughEast, throughEast.Direct()} {
		queue := about("west", d, "queue")
		must.Contain(t, queue, "hopeless")
		must.Equal(t, "whether the west's queue has the east's gang", strings.Contains(queue, "redirected"), false)
	}
	file := east.WriteFile("job.hcl", `job "once" {
		task "`+testbed.TaskName+`" {
			driver = "raw_exec"
			config { command = "/bin/true" }
			meta { prorata_memory = "2GiB" }
		}
	}`)
	about("west", throughEast.Direct(), "job", "run", file)
	must.Equal(t, "a job that was run with no operator", stored(west, "once"), "14 shares and 1 hints")

	const size = `meta { prorata_memory = "2GiB" }`
	about("east", throughEast.Direct(), "job", "run", "--region=west", jobFile(t, "flagged", "", size))
	about("east", throughEast.Direct(), "job", "run", "--region=east", jobFile(t, "filed", `region = "west"`, size))
	must.Equal(t, "a job whose region a flag names", stored(west, "flagged"), "14 shares and 1 hints")
	must.Equal(t, "a job whose file names its region", stored(west, "filed"), "14 shares and 1 hints")
	must.Contain(t, about("east", throughEast, "queue", "--region=west"), "hopeless")

	// Only in a job does "global" mean the agent's own region. Elsewhere it is a name, which here no region has.
	must.Fail(t, throughEast.Prorata("queue", "--region=global"), "No path to region")
	throughEast.StopJobs("redirected")
	_, _, err = throughEast.API.Jobs().Revert("redirected", 0, nil, &nomad.WriteOptions{Region: "global"}, "", "")
	must.Contain(t, fmt.Sprint(err), "No path to region")
}
