package operatorrig

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/testbed"
	"github.com/prorata-gpu/prorata/operator/planner"
)

// Endpoint is an API address of the cluster, Nomad's or an operator's, with a token.
type Endpoint struct {
	*Fleet
	Address, Secret string
	API             *nomad.Client
}

// Connect returns the endpoint at an address, for a token.
func (f *Fleet) Connect(address, token string) Endpoint {
	client, err := nomad.NewClient(&nomad.Config{Address: address, SecretID: token})
	must.NoError(f.T, err)
	return Endpoint{f, address, token, client}
}

// Direct returns the user's endpoint at Nomad itself.
func (f *Fleet) Direct() Endpoint { return f.Connect(f.Admin.Address(), f.UserToken) }

// As returns the same endpoint for another token.
func (d Endpoint) As(token string) Endpoint { return d.Connect(d.Address, token) }

func (d Endpoint) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = testbed.Environ("NOMAD_ADDR="+d.Address, "NOMAD_TOKEN="+d.Secret, "NOMAD_CLI_SHOW_HINTS=0")
	return cmd
}

// CLI returns a nomad command for the endpoint.
func (d Endpoint) CLI(args ...string) *exec.Cmd { return d.command(d.Server.Nomad, args...) }

// Prorata returns a prorata command for the endpoint.
func (d Endpoint) Prorata(args ...string) *exec.Cmd {
	return d.command(d.Server.Host.Tree.Program("prorata"), args...)
}

// OperatorCommand returns the command of an operator that reaches Nomad through the endpoint.
func (d Endpoint) OperatorCommand() *exec.Cmd {
	host := d.Server.Host
	cmd := d.command(host.DaemonProgram("prorata"), "operator")
	cmd.Env = append(cmd.Env, host.DaemonEnv...)
	return cmd
}

// Submit registers jobs, and returns the warnings about the last.
func (d Endpoint) Submit(jobs ...*nomad.Job) (warnings string) {
	d.T.Helper()
	for _, job := range jobs {
		response, _, err := d.API.Jobs().Register(job, nil)
		must.NoError(d.T, err)
		warnings = response.Warnings
	}
	return warnings
}

// Refuses submits a job that must be turned away with this status and these words.
func (d Endpoint) Refuses(job *nomad.Job, status int, wanted ...string) {
	d.T.Helper()
	_, _, err := d.API.Jobs().Register(job, nil)
	must.Contain(d.T, fmt.Sprint(err), append(wanted, fmt.Sprint("code: ", status))...)
}

// StopJobs deregisters jobs.
func (d Endpoint) StopJobs(jobs ...string) {
	d.T.Helper()
	for _, job := range jobs {
		_, _, err := d.API.Jobs().Deregister(job, false, nil)
		must.NoError(d.T, err)
	}
}

// Queue returns the result of `prorata queue`.
func (d Endpoint) Queue() (queue planner.Queue) {
	d.T.Helper()
	must.NoError(d.T, json.Unmarshal([]byte(must.Succeed(d.T, d.Prorata("queue", "--json"))), &queue))
	return queue
}

// AwaitWaiting waits until the queue has a job waiting, for a reason that has some words.
func (d Endpoint) AwaitWaiting(job, words string) (entry planner.Entry) {
	d.T.Helper()
	must.Eventually(d.T, func() error {
		entries := d.Queue().Entries
		at := slices.IndexFunc(entries, func(e planner.Entry) bool { return e.ID == job })
		if at < 0 || entries[at].Phase != planner.PhaseWaiting || !strings.Contains(entries[at].Reason, words) {
			return fmt.Errorf("%s is not waiting for %q in %+v", job, words, entries)
		}
		entry = entries[at]
		return nil
	})
	return entry
}
