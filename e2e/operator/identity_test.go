package operator

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/operator"
)

// installedChroot has the exec driver find this build's prorata where the packages put it, and little else.
func installedChroot(t testing.TB) string {
	program := rig.NewHost(t, "").Tree.Program("prorata")
	config := fmt.Sprintf("%q = \"/usr/bin/prorata\"\n\"/etc/passwd\" = \"/etc/passwd\"\n", program)
	needed := must.Succeed(t, exec.Command("ldd", program))
	for _, library := range regexp.MustCompile(`/\S+\.so\S*`).FindAllString(needed, -1) {
		source, err := filepath.EvalSymlinks(library)
		must.NoError(t, err)
		config += fmt.Sprintf("%q = %q\n", source, library)
	}
	return "chroot_env {\n" + config + "}\n"
}

// operatorJob is the example's operator, and the user's endpoint at it.
type operatorJob struct {
	operatorrig.Endpoint
	// dir is the allocation's directory on its node.
	dir string
}

// runOperatorJob types the commands at the head of the example.
func runOperatorJob(f *operatorrig.Fleet, variables ...string) operatorJob {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(f.T, err)
	port := listener.Addr().(*net.TCPAddr).Port
	must.NoError(f.T, listener.Close())

	admin := f.Direct().As(f.Server.Token)
	example := must.ReadFile(f.T, operatorrig.Examples+"operator.nomad.hcl")
	for _, command := range regexp.MustCompile(`(?m)^#   nomad (.*)$`).FindAllStringSubmatch(example, -1) {
		cmd := admin.CLI(strings.Fields(command[1])...)
		cmd.Dir = operatorrig.Examples
		cmd.Env = append(append(cmd.Env, "NOMAD_VAR_port="+strconv.Itoa(port)), variables...)
		must.Succeed(f.T, cmd) // `job run` returns once the check of /readyz has passed
	}
	stub := f.AwaitRunning("prorata-operator", 1)[0]
	o := operatorJob{
		Endpoint: f.Connect(fmt.Sprint("http://127.0.0.1:", port), f.UserToken),
		dir:      filepath.Join(f.Clients[stub.NodeName].Dir(), "data", "alloc", stub.ID),
	}
	f.T.Cleanup(func() {
		if f.T.Failed() {
			f.T.Logf("the operator's log:\n%s", o.log())
		}
	})
	return o
}

func (o operatorJob) log() string {
	text, _ := os.ReadFile(filepath.Join(o.dir, "alloc/logs/operator.stderr.0"))
	return string(text)
}

func (o operatorJob) identity() string {
	return must.ReadFile(o.T, filepath.Join(o.dir, "operator/secrets/nomad_operator.jwt"))
}

func TestTheOperatorRunsAsANomadJobWithAWorkloadIdentity(t *testing.T) {
	t.Parallel()
	f := operatorrig.StartFleetWith(t, installedChroot(t), func(string) string { return "h100:2" }, 3)
	o := runOperatorJob(f, "NOMAD_VAR_token_ttl=20s")
	first := o.identity()

	o.Submit(on("a0", operatorrig.Sleeper("blocker", 1, 10)))
	f.AwaitRunning("blocker", 1)
	must.Contain(t, o.Submit(operatorrig.GangOf("held", 3, "")), "the job is held")
	must.Eventually(t, func() error {
		if o.identity() == first || !strings.Contains(o.log(), "reloaded the token") {
			return errors.New("the token has not been renewed")
		}
		return nil
	})
	o.StopJobs("blocker")
	f.AwaitLines("held", "a0: 0 3 192.0.2.10", "a1: 1 3 192.0.2.10", "a2: 2 3 192.0.2.10")
	o.StopJobs("held")
	f.AwaitRunning("held", 0)

	// With no plan to warn of a full disk, one rollback must be enough to pass its node over.
	node, err := f.Node("a1")
	must.NoError(t, err)
	withDisk := func(job *nomad.Job) *nomad.Job {
		job.TaskGroups[0].EphemeralDisk = &nomad.EphemeralDisk{SizeMB: new(int(node.NodeResources.Disk.DiskMB * 2 / 3))}
		return job
	}
	o.Submit(withDisk(on("a1", operatorrig.Sleeper("hoarder", 1))))
	f.AwaitRunning("hoarder", 1)
	// A caller's workload identity cannot plan either.
	workload := o.As(identityOf(f, "submitter"))
	workload.Submit(withDisk(operatorrig.GangOf("trio", 3, "")))
	o.AwaitWaiting("trio", `"disk" is exhausted`)
	must.Equal(t, "the members that were started in vain", f.EverPlaced("trio"), 2)
	o.StopJobs("trio", "hoarder")
	f.AwaitRunning("hoarder", 0)

	// A replacement writes the ranks to a variable.
	workload.Submit(operatorrig.Sleeper("pair", 2, 10).SetMeta("prorata_tor_affinity", "normal-schema"))
	f.AwaitLines("pair", "a0: 0 2 192.0.2.10", "a1: 1 2 192.0.2.10")
	before := idsOf(f.AwaitRunning("pair", 2))
	workload.Submit(operatorrig.Sleeper("pair", 2, 10).SetMeta("prorata_tor_affinity", "normal-schema"))
	f.Settle()
	must.Equal(t, "the members after an unchanged submission", idsOf(f.Live("pair")), before)
	_, err = f.Admin.Nodes().ToggleEligibility(node.ID, false, nil)
	must.NoError(t, err)
	_, err = f.Admin.Allocations().Stop(&nomad.Allocation{ID: f.Live("pair")[1].ID}, nil)
	must.NoError(t, err)
	f.AwaitLines("pair", "a0: 0 2 192.0.2.10", "a2: 1 2 192.0.2.10")
	o.StopJobs("pair")
	f.AwaitRunning("pair", 0)

	_, err = operatorrig.Get(http.DefaultClient, o.Address+"/ui/")
	must.Contain(t, fmt.Sprint(err), "401", "Task API", "use Nomad's own address")
	page, err := operatorrig.Get(http.DefaultClient, o.Address+operator.PagePath)
	must.NoError(t, err)
	must.Contain(t, page, "<html")
	must.Equal(t, "the operator's restarts",
		f.AwaitRunning("prorata-operator", 1)[0].TaskStates["operator"].Restarts, 0)
	for _, text := range []string{"cannot watch", "cannot reload", "token lacks", "Permission denied", first} {
		must.Equal(t, "whether the log has "+text, strings.Contains(o.log(), text), false)
	}

	// With no operator, `prorata job run` releases the gang itself.
	_, _, err = f.Admin.Jobs().Deregister("prorata-operator", false, &nomad.WriteOptions{Namespace: "prorata"})
	must.NoError(t, err)
	f.AwaitRunning("prorata-operator", 0)
	direct, train := f.Direct().As(workload.Secret), operatorrig.Examples+"train.nomad.hcl"
	must.Fail(t, direct.Prorata("job", "plan", train), "Nomad cannot plan a job for a workload identity")
	must.Succeed(t, direct.Prorata("job", "run", "--var", "script=sleep 1000", train))
	f.AwaitRunning("train", 2)
}

// identityOf starts a job that may submit others, and returns its workload identity.
func identityOf(f *operatorrig.Fleet, name string) string {
	_, err := f.Admin.ACLPolicies().Upsert(&nomad.ACLPolicy{
		Name: name, JobACL: &nomad.JobACL{Namespace: nomad.DefaultNamespace, JobID: name},
		Rules: `namespace "default" { policy = "write" }` + "\n" + `node { policy = "read" }`,
	}, nil)
	must.NoError(f.T, err)
	job := on("a0", operatorrig.Sleeper(name, 1))
	nomadrig.TaskOf(job).Identity = &nomad.WorkloadIdentity{File: true}
	f.Direct().Submit(job)
	id := f.AwaitRunning(name, 1)[0].ID
	return must.ReadFile(f.T, filepath.Join(f.Clients["a0"].Dir(), "data", "alloc", id, "main/secrets/nomad_token"))
}
