package e2e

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

	"github.com/prorata-gpu/prorata/operator"
)

// installedChroot has the exec driver find this build's prorata where the packages put it, and little else.
func installedChroot(t testing.TB) string {
	program := newHost(t, "").Tree.Program("prorata")
	config := fmt.Sprintf("%q = \"/usr/bin/prorata\"\n\"/etc/passwd\" = \"/etc/passwd\"\n", program)
	needed := succeed(t, exec.Command("ldd", program))
	for _, library := range regexp.MustCompile(`/\S+\.so\S*`).FindAllString(needed, -1) {
		source, err := filepath.EvalSymlinks(library)
		check(t, err)
		config += fmt.Sprintf("%q = %q\n", source, library)
	}
	return "chroot_env {\n" + config + "}\n"
}

// operatorJob is the example's operator, and the user's way in through it.
type operatorJob struct {
	door
	// dir is the allocation's directory on its node.
	dir string
}

// runOperatorJob types the commands at the head of the example.
func (f *fleet) runOperatorJob(variables ...string) operatorJob {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(f.t, err)
	port := listener.Addr().(*net.TCPAddr).Port
	check(f.t, listener.Close())

	admin := f.direct().as(f.server.Token)
	example := readText(f.t, operatorExamples+"operator.nomad.hcl")
	for _, command := range regexp.MustCompile(`(?m)^#   nomad (.*)$`).FindAllStringSubmatch(example, -1) {
		cmd := admin.cli(strings.Fields(command[1])...)
		cmd.Dir = operatorExamples
		cmd.Env = append(append(cmd.Env, "NOMAD_VAR_port="+strconv.Itoa(port)), variables...)
		succeed(f.t, cmd) // `job run` returns once the check of /readyz has passed
	}
	stub := f.awaitRunning("prorata-operator", 1)[0]
	o := operatorJob{
		door: f.door(fmt.Sprint("http://127.0.0.1:", port), f.userToken),
		dir:  filepath.Join(f.clients[stub.NodeName].Dir(), "data", "alloc", stub.ID),
	}
	f.t.Cleanup(func() {
		if f.t.Failed() {
			f.t.Logf("the operator's log:\n%s", o.log())
		}
	})
	return o
}

func (o operatorJob) log() string {
	text, _ := os.ReadFile(filepath.Join(o.dir, "alloc/logs/operator.stderr.0"))
	return string(text)
}

func (o operatorJob) identity() string {
	return readText(o.t, filepath.Join(o.dir, "operator/secrets/nomad_operator.jwt"))
}

func TestTheOperatorRunsAsANomadJobWithAWorkloadIdentity(t *testing.T) {
	t.Parallel()
	f := startFleetWith(t, installedChroot(t), func(string) string { return "h100:2" }, 3)
	o := f.runOperatorJob("NOMAD_VAR_token_ttl=20s")
	first := o.identity()

	o.submit(on("a0", sleeper("blocker", 1, 10)))
	f.awaitRunning("blocker", 1)
	contains(t, o.submit(gangOf("held", 3, "")), "the job is held")
	eventually(t, func() error {
		if o.identity() == first || !strings.Contains(o.log(), "reloaded the token") {
			return errors.New("the token has not been renewed")
		}
		return nil
	})
	o.stop("blocker")
	f.awaitLines("held", "a0: 0 3 192.0.2.10", "a1: 1 3 192.0.2.10", "a2: 2 3 192.0.2.10")
	o.stop("held")
	f.awaitRunning("held", 0)

	// With no plan to warn of a full disk, one rollback must be enough to pass its node over.
	node, err := f.node("a1")
	check(t, err)
	withDisk := func(job *nomad.Job) *nomad.Job {
		job.TaskGroups[0].EphemeralDisk = &nomad.EphemeralDisk{SizeMB: new(int(node.NodeResources.Disk.DiskMB * 2 / 3))}
		return job
	}
	o.submit(withDisk(on("a1", sleeper("hoarder", 1))))
	f.awaitRunning("hoarder", 1)
	// A caller's workload identity cannot plan either.
	workload := o.as(f.identityOf("submitter"))
	workload.submit(withDisk(gangOf("trio", 3, "")))
	o.awaitWaiting("trio", `"disk" is exhausted`)
	equal(t, "the members that were started in vain", f.everPlaced("trio"), 2)
	o.stop("trio", "hoarder")
	f.awaitRunning("hoarder", 0)

	// A replacement writes the ranks to a variable.
	workload.submit(sleeper("pair", 2, 10).SetMeta("prorata_tor_affinity", "normal-schema"))
	f.awaitLines("pair", "a0: 0 2 192.0.2.10", "a1: 1 2 192.0.2.10")
	before := idsOf(f.awaitRunning("pair", 2))
	workload.submit(sleeper("pair", 2, 10).SetMeta("prorata_tor_affinity", "normal-schema"))
	f.settle()
	equal(t, "the members after an unchanged submission", idsOf(f.live("pair")), before)
	_, err = f.admin.Nodes().ToggleEligibility(node.ID, false, nil)
	check(t, err)
	_, err = f.admin.Allocations().Stop(&nomad.Allocation{ID: f.live("pair")[1].ID}, nil)
	check(t, err)
	f.awaitLines("pair", "a0: 0 2 192.0.2.10", "a2: 1 2 192.0.2.10")
	o.stop("pair")
	f.awaitRunning("pair", 0)

	_, err = get(http.DefaultClient, o.address+"/ui/")
	contains(t, fmt.Sprint(err), "401", "Task API", "use Nomad's own address")
	page, err := get(http.DefaultClient, o.address+operator.PagePath)
	check(t, err)
	contains(t, page, "<html")
	equal(t, "the operator's restarts", f.awaitRunning("prorata-operator", 1)[0].TaskStates["operator"].Restarts, 0)
	for _, text := range []string{"cannot follow", "cannot reload", "the token lacks", "Permission denied", first} {
		equal(t, "whether the log has "+text, strings.Contains(o.log(), text), false)
	}

	// With no operator, `prorata job run` releases the gang itself.
	_, _, err = f.admin.Jobs().Deregister("prorata-operator", false, &nomad.WriteOptions{Namespace: "prorata"})
	check(t, err)
	f.awaitRunning("prorata-operator", 0)
	direct, train := f.direct().as(workload.secret), operatorExamples+"train.nomad.hcl"
	fail(t, direct.prorata("job", "plan", train), "Nomad cannot plan a job for a workload identity")
	succeed(t, direct.prorata("job", "run", "--var", "script=sleep 1000", train))
	f.awaitRunning("train", 2)
}

// identityOf starts a job that may submit others, and returns its workload identity.
func (f *fleet) identityOf(name string) string {
	_, err := f.admin.ACLPolicies().Upsert(&nomad.ACLPolicy{
		Name: name, JobACL: &nomad.JobACL{Namespace: nomad.DefaultNamespace, JobID: name},
		Rules: `namespace "default" { policy = "write" }` + "\n" + `node { policy = "read" }`,
	}, nil)
	check(f.t, err)
	job := on("a0", sleeper(name, 1))
	taskOf(job).Identity = &nomad.WorkloadIdentity{File: true}
	f.direct().submit(job)
	id := f.awaitRunning(name, 1)[0].ID
	return readText(f.t, filepath.Join(f.clients["a0"].Dir(), "data", "alloc", id, "main/secrets/nomad_token"))
}
