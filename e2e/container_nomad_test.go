package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// docker is a cluster whose client has a Docker engine with the example's daemon.json.
type docker struct {
	*cluster
	m *machine
}

func newDocker(t *testing.T, spec string) docker {
	t.Helper()
	return newDockerWith(t, spec, func(*machine) string { return readText(t, examples+"daemon.json") })
}

// newDockerWith is newDocker with the daemon.json that settings returns.
func newDockerWith(t *testing.T, spec string, settings func(*machine) string) docker {
	t.Helper()
	needProgram(t, "dockerd")
	c := newCluster(t, needingNodes(spec))
	c.host = c.public()
	return docker{c, machineOn(c.host)}.launch(settings)
}

// launch starts the machine's Docker, and gives it to the Nomad client.
func (d docker) launch(settings func(*machine) string) docker {
	t := d.t
	t.Helper()
	writeText(t, d.m.path("/run/daemon.json"), settings(d.m))
	d.m.background(d.m.command("dockerd", "--config-file=/run/daemon.json", "--host=unix:///run/docker.sock", "--cgroup-parent=/"+d.m.name,
		"--iptables=false", "--ip-forward=false", "--ip-masq=false", "--bridge=none"))
	d.m.await(d.cli("version")...)
	d.agent.Config += fmt.Sprintf(`
		client { options = { "driver.allowlist" = "docker" } }
		plugin "docker" {
		  config {
		    endpoint = "unix://%s"
		    gc { image = false }
		  }
		}`, d.m.path("/run/docker.sock"))
	return d
}

func (d docker) cli(args ...string) []string {
	return append([]string{"docker", "--host=unix:///run/docker.sock"}, args...)
}

func (d docker) load(i image, env ...string) {
	d.t.Helper()
	succeed(d.t, d.m.command(d.cli("load", "--input", i.archive(env...))...))
}

func (d docker) job(name string, devices ...*nomad.RequestedDevice) *nomad.Job {
	job := testbed.Job(name, "docker", holder, devices...)
	taskOf(job).SetConfig("image", imageName).SetConfig("network_mode", "none")
	return job
}

// outputOf gives what a job has printed so far.
func (c *cluster) outputOf(job string) func() string {
	return func() string {
		output, _ := testbed.Output(c.nomad, job, "stdout")
		return output
	}
}

// task returns a job's current container. Its output comes from Docker: Nomad loses a restarted task's logs
// if the old container's logger closes the log pipes after the restart has begun.
func (d docker) task(job string) container {
	d.t.Helper()
	name := testbed.TaskName + "-" + d.awaitStatus(job, nomad.AllocClientStatusRunning).ID
	return container{
		output: func() string { return run(d.t, d.m.command(d.cli("logs", name)...)).stdout },
		exec: func(script string) string {
			result := run(d.t, d.m.command(d.cli("exec", name, "/bin/sh", "-c", script)...))
			return result.stdout + result.stderr
		},
	}
}

// keepContainers has Nomad leave finished containers, for finishedOutput.
func (d docker) keepContainers() docker {
	d.agent.Config = strings.Replace(d.agent.Config, "gc { image = false }", "gc {\nimage = false\ncontainer = false\n}", 1)
	return d
}

// finishedOutput waits for a job's end. It asks Docker, as Nomad can lose the logs of a container that exits at once.
func (d docker) finishedOutput(job string) string {
	d.t.Helper()
	return succeed(d.t, d.m.command(d.cli("logs", testbed.TaskName+"-"+d.awaitStatus(job, nomad.AllocClientStatusComplete).ID)...))
}

func TestNomadDockerTaskKeepsItsShare(t *testing.T) {
	t.Parallel()
	d := newDocker(t, "h100:2")
	d.restartable().following().up()
	i := d.m.newImage()
	i.compile("gcc", "greet.c", "/opt/libgreet.so", "-shared", "-fPIC")
	d.load(i, "LD_LIBRARY_PATH=/opt", "LD_PRELOAD=libgreet.so")
	d.submit(d.job("a", testbed.Shares(25)))
	c := d.task("a")
	grant := d.m.checkShare(c, true)
	contains(t, c.output(), "the image's library is loaded")
	contains(t, c.exec("env"), "LD_LIBRARY_PATH=/opt\n", "LD_PRELOAD=libgreet.so\n")

	// Nomad now forgets the task's mounts and devices.
	_ = d.agent.Stop(syscall.SIGINT)
	check(t, d.agent.Start(t.Context()))
	d.restartTask("a")
	eventually(t, func() error {
		if now := d.awaitGrants(1)[0].Container; now == nil || now.ID == grant.Container.ID {
			return errors.New("the grant has no new container")
		}
		return nil
	})
	d.m.awaitHolder(c)
	d.m.checkExec(c)
	d.m.checkNodes(c, grant)
	equal(t, "the grant", d.awaitGrants(1)[0].ID, grant.ID)

	d.stopJob("a")
	d.awaitGrants(0)
}

func TestNomadDockerExampleAndTwoBlocks(t *testing.T) {
	t.Parallel()
	d := newDocker(t, "h100:2").keepContainers()
	d.following().up()
	d.load(d.m.newImage())
	succeed(t, d.agent.Command("job", "run", "-detach", "-var", "image="+imageName, examples+"docker.nomad.hcl"))
	contains(t, d.finishedOutput("docker"), fmt.Sprint(quarter/MiB))

	// Without the wrapper, the plugin's own mounts serve.
	for _, runtime := range []string{"", "runc"} {
		job := d.job("two"+runtime, onCard(0, 10), onCard(0, 15))
		taskOf(job).SetConfig("runtime", runtime)
		d.submit(job)
		c := d.task(*job.ID)
		d.m.awaitHolder(c)
		d.m.checkExec(c)
		d.stopJob(*job.ID)
	}

	d.crash()
	contains(t, succeed(t, d.m.command(d.cli("run", "--rm", "--pull=never", "--network=none", imageName, "env")...)), "NVIDIA_VISIBLE_DEVICES=all")
	fail(t, d.m.command(d.cli("run", "--rm", "--pull=never", "--network=none", "--env", "PRORATA_GRANT_1=/x", imageName, "true")...), "prorata: no hypervisor answers")
}

func TestNomadTaskHandsItsGrantToCtr(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, needingNodes("h100:2"))
	cluster.following().up()
	c := machineOn(cluster.host).newContainerd("1.6").up()
	id := c.id("a")
	ctr := c.command(c.runArgs(id, "--rm --runtime "+shimName+" --env-file "+c.Dir+"/grants", holder...)...)
	script := fmt.Sprintf(`env | grep ^PRORATA_GRANT_ >%s/grants; exec "$@"`, c.Dir)
	cluster.submit(testbed.Job("a", "raw_exec", slices.Concat([]string{"/bin/sh", "-c", script, "sh"}, ctr.Args), testbed.Shares(25)))

	running := c.task(id, exec.Command("true"))
	running.output = cluster.outputOf("a")
	grant := c.checkShare(running, true)
	equal(t, "the grant's shares in Nomad", len(grant.Nomad.ShareIDs), 25)
	devices := c.status().Devices
	equal(t, "the free shares", devices[0].FreeShares+devices[1].FreeShares, 175)
	running.kill()
	c.awaitGrants(0)
}
