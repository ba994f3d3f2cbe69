package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestEachOperatorServesItsOwnRegion(t *testing.T) {
	t.Parallel()
	start := func(region, spec string) (*cluster, door) {
		c := newCluster(t, spec)
		c.agent.Config += fmt.Sprintf("region = %q\n", region)
		c.up()
		f := &fleet{t: t, server: c.agent, admin: c.nomad}
		return c, f.startOperator().door
	}
	east, throughEast := start("east", "h100:1")
	west, throughWest := start("west", "t4:1")
	members, err := west.nomad.Agent().Members()
	check(t, err)
	_, err = east.nomad.Agent().Join(fmt.Sprint(members.Members[0].Addr, ":", members.Members[0].Port))
	check(t, err)
	for region, c := range map[string]*cluster{"west": east, "east": west} {
		eventually(t, func() error {
			_, _, err := c.nomad.Nodes().List(&nomad.QueryOptions{Region: region})
			return err
		})
	}
	in := func(region string, job *nomad.Job) *nomad.Job {
		job.Region = &region
		return job
	}
	stored := func(c *cluster, name string) string {
		job, _, err := c.nomad.Jobs().Info(name, nil)
		check(t, err)
		return fmt.Sprint(*taskOf(job).Resources.Devices[0].Count, " shares and ", len(job.TaskGroups[0].Affinities), " hints")
	}
	sized := func(name string) *nomad.Job { return dormant(sleeper(name, 1).SetMeta("prorata_memory", "4GiB")) }

	throughEast.submit(in("east", sized("named")), sized("unnamed"), in("west", dormant(sleeper("passed", 1, 10))))
	throughEast.refuses(in("west", sized("sized")), http.StatusBadRequest, `this one serves only "east"`)
	throughWest.submit(in("west", sized("sized")))
	equal(t, "a job for the operator's region", stored(east, "named"), "6 shares and 1 hints")
	equal(t, "a job that names none", stored(east, "unnamed"), "6 shares and 1 hints")
	equal(t, "a job for another", stored(west, "passed"), "10 shares and 0 hints")
	equal(t, "a job for the other's smaller card", stored(west, "sized"), "28 shares and 1 hints")

	// The request's region overrides the job's, so the gang is planned where it is going.
	gang := in("west", dormant(sleeper("redirected", 1, 10).SetMeta("prorata_gang", "true")))
	response, _, err := throughEast.api.Jobs().Register(gang, &nomad.WriteOptions{Region: "east"})
	check(t, err)
	equal(t, "whether it is held: "+response.Warnings, strings.Contains(response.Warnings, "held"), false)

	// The commands follow NOMAD_REGION, whichever operator or agent they ask.
	about := func(region string, d door, args ...string) string {
		cmd := d.prorata(args...)
		cmd.Env = append(cmd.Env, "NOMAD_REGION="+region)
		return succeed(t, cmd)
	}
	throughWest.submit(gangOf("hopeless", 2, ""))
	for _, d := range []door{throughEast, throughEast.direct()} {
		queue := about("west", d, "queue")
		contains(t, queue, "hopeless")
		equal(t, "whether the west's queue has the east's gang", strings.Contains(queue, "redirected"), false)
	}
	file := east.file("job.hcl", `job "once" {
		task "`+testbed.TaskName+`" {
			driver = "raw_exec"
			config { command = "/bin/true" }
			meta { prorata_memory = "2GiB" }
		}
	}`)
	about("west", throughEast.direct(), "job", "run", file)
	equal(t, "a job that was run with no operator", stored(west, "once"), "14 shares and 1 hints")

	const size = `meta { prorata_memory = "2GiB" }`
	about("east", throughEast.direct(), "job", "run", "--region=west", jobFile(t, "flagged", "", size))
	about("east", throughEast.direct(), "job", "run", "--region=east", jobFile(t, "filed", `region = "west"`, size))
	equal(t, "a job whose region a flag names", stored(west, "flagged"), "14 shares and 1 hints")
	equal(t, "a job whose file names its region", stored(west, "filed"), "14 shares and 1 hints")
	contains(t, about("east", throughEast, "queue", "--region=west"), "hopeless")

	// Only in a job does "global" mean the agent's own region. Elsewhere it is a name, which here no region has.
	fail(t, throughEast.prorata("queue", "--region=global"), "No path to region")
	throughEast.stop("redirected")
	_, _, err = throughEast.api.Jobs().Revert("redirected", 0, nil, &nomad.WriteOptions{Region: "global"}, "", "")
	contains(t, fmt.Sprint(err), "No path to region")
}
