package containers

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// docker is a cluster whose client has a Docker engine with the example's daemon.json.
type docker struct {
	*nomadrig.Cluster
	m *enginerig.Machine
}

func newDocker(t *testing.T, spec string) docker {
	t.Helper()
	return newDockerWith(t, spec, func(*enginerig.Machine) string {
		return must.ReadFile(t, enginerig.Examples+"daemon.json")
	})
}

// newDockerWith is newDocker with the daemon.json that settings returns.
func newDockerWith(t *testing.T, spec string, settings func(*enginerig.Machine) string) docker {
	t.Helper()
	need.Program(t, "dockerd")
	c := nomadrig.NewCluster(t, enginerig.NeedingNodes(spec))
	c.Host = c.Public()
	return docker{c, enginerig.MachineOn(c.Host)}.launch(settings)
}

// launch starts the machine's Docker, with flags that override the usual ones, and gives it to the Nomad client.
func (d docker) launch(settings func(*enginerig.Machine) string, flags ...string) docker {
	t := d.T
	t.Helper()
	must.WriteFile(t, d.m.Path("/run/daemon.json"), settings(d.m))
	d.m.Background(d.m.Command(append([]string{
		"dockerd", "--config-file=/run/daemon.json", "--host=unix:///run/docker.sock", "--cgroup-parent=/" + d.m.Name,
		"--iptables=false", "--ip-forward=false", "--ip-masq=false", "--bridge=none",
	}, flags...)...))
	d.m.Await(d.cli("version")...)
	d.Agent.Config += fmt.Sprintf(`
		client { options = { "driver.allowlist" = "docker" } }
		plugin "docker" {
		  config {
		    endpoint = "unix://%s"
		    gc { image = false }
		  }
		}`, d.m.Path("/run/docker.sock"))
	return d
}

func (d docker) cli(args ...string) []string {
	return append([]string{"docker", "--host=unix:///run/docker.sock"}, args...)
}

func (d docker) load(i enginerig.Image, env ...string) {
	d.T.Helper()
	must.Succeed(d.T, d.m.Command(d.cli("load", "--input", i.Archive(env...))...))
}

func (d docker) job(name string, devices ...*nomad.RequestedDevice) *nomad.Job {
	job := testbed.Job(name, "docker", enginerig.Holder, devices...)
	nomadrig.TaskOf(job).SetConfig("image", enginerig.ImageName).SetConfig("network_mode", "none")
	return job
}

// outputOf gives what a job has printed so far.
func outputOf(c *nomadrig.Cluster, job string) func() string {
	return func() string {
		output, _ := testbed.Output(c.Nomad, job, "stdout")
		return output
	}
}

// task returns a job's current container. Its output comes from Docker: Nomad loses a restarted task's logs
// if the old container's logger closes the log pipes after the restart has begun.
func (d docker) task(job string) enginerig.Container {
	d.T.Helper()
	name := testbed.TaskName + "-" + d.AwaitStatus(job, nomad.AllocClientStatusRunning).ID
	return enginerig.Container{
		Output: func() string { return must.Run(d.T, d.m.Command(d.cli("logs", name)...)).Stdout },
		Exec: func(script string) string {
			result := must.Run(d.T, d.m.Command(d.cli("exec", name, "/bin/sh", "-c", script)...))
			return result.Stdout + result.Stderr
		},
	}
}

// keepContainers has Nomad leave finished containers, for finishedOutput.
func (d docker) keepContainers() docker {
	d.Agent.Config = strings.Replace(d.Agent.Config, "gc { image = false }",
		"gc {\nimage = false\ncontainer = false\n}", 1)
	return d
}

// finishedOutput waits for a job's end. It asks Docker, as Nomad can lose the logs of a container that exits at once.
func (d docker) finishedOutput(job string) string {
	d.T.Helper()
	return must.Succeed(d.T,
		d.m.Command(d.cli("logs", testbed.TaskName+"-"+d.AwaitStatus(job, nomad.AllocClientStatusComplete).ID)...))
}

func TestNomadDockerTaskKeepsItsShare(t *testing.T) {
	t.Parallel()
	d := newDocker(t, "h100:2")
	d.Restartable().Following().Up()
	i := d.m.NewImage()
	i.Compile("gcc", "greet.c", "/opt/libgreet.so", "-shared", "-fPIC")
	d.load(i, "LD_LIBRARY_PATH=/opt", "LD_PRELOAD=libgreet.so")
	d.Submit(d.job("a", testbed.Shares(25)))
	c := d.task("a")
	grant := d.m.CheckShare(c, true)
	must.Contain(t, c.Output(), "the image's library is loaded")
	must.Contain(t, c.Exec("env"), "LD_LIBRARY_PATH=/opt\n", "LD_PRELOAD=libgreet.so\n")

	// Nomad now forgets the task's mounts and devices.
	_ = d.Agent.Stop(syscall.SIGINT)
	must.NoError(t, d.Agent.Start(t.Context()))
	d.RestartTask("a")
	must.Eventually(t, func() error {
		if now := d.AwaitGrants(1)[0].Container; now == nil || now.ID == grant.Container.ID {
			return errors.New("the grant has no new container")
		}
		return nil
	})
	d.m.AwaitHolder(c)
	d.m.CheckExec(c)
	d.m.CheckNodes(c, grant)
	must.Equal(t, "the grant", d.AwaitGrants(1)[0].ID, grant.ID)

	d.StopJob("a")
	d.AwaitGrants(0)
}

func TestNomadDockerExampleAndTwoBlocks(t *testing.T) {
	t.Parallel()
	d := newDocker(t, "h100:2").keepContainers()
	d.Following().Up()
	d.load(d.m.NewImage())
	must.Succeed(t, d.Agent.Command("job", "run", "-detach", "-var", "image="+enginerig.ImageName,
		enginerig.Examples+"docker.nomad.hcl"))
	must.Contain(t, d.finishedOutput("docker"), fmt.Sprint(enginerig.Quarter/rig.MiB))

	// Without the wrapper, the plugin's own mounts serve.
	for _, runtime := range []string{"", "runc"} {
		job := d.job("two"+runtime, nomadrig.OnGPU(0, 10), nomadrig.OnGPU(0, 15))
		nomadrig.TaskOf(job).SetConfig("runtime", runtime)
		d.Submit(job)
		c := d.task(*job.ID)
		d.m.AwaitHolder(c)
		d.m.CheckExec(c)
		d.StopJob(*job.ID)
	}

	d.Crash()
	must.Contain(t, must.Succeed(t, d.m.Command(d.cli("run", "--rm", "--pull=never",
		"--network=none", enginerig.ImageName, "env")...)), "NVIDIA_VISIBLE_DEVICES=all")
	must.Fail(t, d.m.Command(d.cli("run", "--rm", "--pull=never", "--network=none", "--env", "PRORATA_GRANT_1=/x",
		enginerig.ImageName, "true")...), "prorata: cannot connect to the hypervisor")
}

func TestNomadTaskHandsItsGrantToCtr(t *testing.T) {
	t.Parallel()
	cluster := nomadrig.NewCluster(t, enginerig.NeedingNodes("h100:2"))
	cluster.Following().Up()
	c := enginerig.MachineOn(cluster.Host).NewContainerd("1.6").Up()
	id := c.ID("a")
	ctr := c.Command(c.RunArgs(id, "--rm --runtime "+enginerig.ShimName+" --env-file "+c.Dir+"/grants",
		enginerig.Holder...)...)
	script := fmt.Sprintf(`env | grep ^PRORATA_GRANT_ >%s/grants; exec "$@"`, c.Dir)
	cluster.Submit(testbed.Job("a", "raw_exec", slices.Concat([]string{"/bin/sh", "-c", script, "sh"}, ctr.Args),
		testbed.Shares(25)))

	running := c.Task(id, exec.Command("true"))
	running.Output = outputOf(cluster, "a")
	grant := c.CheckShare(running, true)
	must.Equal(t, "the grant's shares in Nomad", len(grant.Nomad.ShareIDs), 25)
	devices := c.Status().Devices
	must.Equal(t, "the free shares", devices[0].FreeShares+devices[1].FreeShares, 175)
	running.Kill()
	c.AwaitGrants(0)
}
