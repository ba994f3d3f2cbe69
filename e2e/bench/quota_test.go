package bench

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
)

// BenchmarkOperatorWithQuotas times admission while 5,000 jobs of 50 teams wait. Half of the submissions are held
// behind their team's limit, and half are admitted and steered.
func BenchmarkOperatorWithQuotas(b *testing.B) {
	const teams, waiting = 50, 5000
	p := operatorrig.StartFakeNodes(b, 1000, 8)
	file, tokens := "quotas:\n- {namespace: default, guaranteed: 100}\n", make([]string, teams)
	for t := range teams {
		tokens[t] = p.NewTeam(fmt.Sprint("team", t))
		file += fmt.Sprintf("- {namespace: team%d, guaranteed: 4, limit: 8}\n", t)
	}
	path := filepath.Join(b.TempDir(), "quotas.yaml")
	must.WriteFile(b, path, file)
	o := p.StartOperator("--quotas", path)
	endpoints := make([]operatorrig.Endpoint, teams)
	for t := range teams {
		endpoints[t] = o.Team(fmt.Sprint("team", t), tokens[t])
		endpoints[t].Submit(operatorrig.Sleeper("running", 8, 100))
	}
	for n := range waiting {
		endpoints[n%teams].Submit(operatorrig.Sleeper(fmt.Sprint("waiting", n), 1, uint64(10+n%91)))
		if n%100 == 99 {
			p.Settle()
		}
	}
	must.AwaitText(b, func() string { return fmt.Sprint(len(o.As(p.Server.Token).Quotas().Waiting), " jobs wait") },
		fmt.Sprint(waiting, " jobs wait"))

	d, direct := delays{skip: len(admissions(o))}, p.Direct()
	for i := range 1000 {
		through := o.Endpoint
		if i%2 == 0 {
			through = endpoints[i%teams]
		}
		d.sample(direct, through, uint64(10+i%10*10))
	}
	d.report(b, o)
}

// BenchmarkReclaim times how long an owner waits for its guarantee, from its submission until its task runs. Three
// teams share three clients, and every victim uses all of its kill_timeout.
func BenchmarkReclaim(b *testing.B) {
	const killTimeout, bound = 5 * time.Second, 10 * time.Second
	f := operatorrig.StartFleet(b, func(string) string { return "h100:1" }, 3)
	path := filepath.Join(b.TempDir(), "quotas.yaml")
	must.WriteFile(b, path, "quotas: [{namespace: serving, guaranteed: 1}, {namespace: research, guaranteed: 2}]")
	o := f.StartOperator("--quotas", path)
	team := func(name string) operatorrig.Endpoint { return o.Team(name, f.NewTeam(name)) }
	owners, batch := []operatorrig.Endpoint{team("serving"), team("research")}, team("batch")
	batch.Submit(operatorrig.Stubborn(operatorrig.Sleeper("borrower", 3, 100), killTimeout))

	var waits []time.Duration
	for i := range 10 {
		f.AwaitCensus("borrower=3")
		id, owner := fmt.Sprint("owner", i), owners[i%2]
		job := operatorrig.Sleeper(id, 1, 100)
		if i%2 == 1 {
			job = operatorrig.Sleeper(id, 2, 100)
			job.TaskGroups[0].Meta = map[string]string{"prorata_gang": "true"}
		}
		start := time.Now()
		owner.Submit(job)
		f.AwaitRunning(id, *job.TaskGroups[0].Count)
		waits = append(waits, time.Since(start)-killTimeout)
		owner.StopJobs(id)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(waits, 50)/1000, "median-s-beyond-kill_timeout")
	b.ReportMetric(milliseconds(waits, 100)/1000, "longest-s-beyond-kill_timeout")
	if waits[0] < 0 || waits[len(waits)-1] > bound {
		b.Errorf("beyond the victims' kill_timeout, the owners waited %s; want 0 to %s", waits, bound)
	}
}
