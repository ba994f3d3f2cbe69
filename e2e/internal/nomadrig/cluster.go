package nomadrig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Secured starts an agent with ACLs and mutual TLS, and a hypervisor that reaches it by the config
// and the policy in examples/, less its optional alloc-lifecycle. It returns a function that rewrites the policy.
func (c *Cluster) Secured() (setPolicy func(edit func(string) string)) {
	t := c.T
	for _, args := range []string{"ca create", "cert create -server", "cert create -cli"} {
		cmd := exec.Command(c.Agent.Nomad, append([]string{"tls"}, strings.Fields(args)...)...)
		cmd.Dir = c.Dir
		must.Succeed(t, cmd)
	}
	in := func(name string) string { return filepath.Join(c.Dir, name) }
	c.Agent.Config += fmt.Sprintf(`
acl { enabled = true }
tls {
  http = true
  verify_https_client = true
  ca_file = %q
  cert_file = %q
  key_file = %q
}`, in("nomad-agent-ca.pem"), in("global-server-nomad.pem"), in("global-server-nomad-key.pem"))
	c.Agent.TLS = &nomad.TLSConfig{
		CACert:     in("nomad-agent-ca.pem"),
		ClientCert: in("global-cli-nomad.pem"),
		ClientKey:  in("global-cli-nomad-key.pem"),
	}
	c.StartNomad()
	management, _, err := c.Nomad.ACLTokens().Bootstrap(nil)
	must.NoError(t, err)
	c.Nomad.SetSecretID(management.SecretID)

	policy, err := os.ReadFile("../../examples/nomad/policy.hcl")
	must.NoError(t, err)
	rules := strings.Replace(string(policy), `["read-job", "alloc-lifecycle"]`, `["read-job"]`, 1)
	setPolicy = func(edit func(string) string) {
		_, err := c.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: "prorata", Rules: edit(rules)}, nil)
		must.NoError(t, err)
	}
	setPolicy(strings.Clone)
	token, _, err := c.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"prorata"}}, nil)
	must.NoError(t, err)
	c.WriteFile("nomad-token", token.SecretID+"\r\n")

	config, err := os.ReadFile("../../examples/config/nomad-tls.yaml")
	must.NoError(t, err)
	c.Config = strings.Replace(string(config), "https://127.0.0.1:4646", c.Nomad.Address(), 1)
	if c.Config == string(config) {
		t.Fatal("the example's address has changed, and would be contacted")
	}
	c.MustStart()
	c.AwaitAllShares()
	return setPolicy
}

// Cluster is a host with a real Nomad agent.
type Cluster struct {
	rig.Host
	Agent *testbed.Agent
	Nomad *nomad.Client
}

// NewCluster lays out a host and its agent, and starts neither.
func NewCluster(t testing.TB, spec string) *Cluster {
	t.Helper()
	need.Root(t) // a Nomad client manages cgroups
	h := rig.NewHost(t, spec)
	t.Cleanup(func() { KillLeftovers(t, h.Dir) })
	return &Cluster{Host: h, Agent: &testbed.Agent{Nomad: need.Nomad(t), Host: h.Host, Config: SmallChroot(t, h)}}
}

// SmallChroot has the exec driver copy only what the tests run, and none of the simulator.
func SmallChroot(t testing.TB, h rig.Host) string {
	programs := []string{"/bin/sh", "/bin/sleep", h.Tree.Probe(), h.NotebookCommand("")[0]}
	needed := must.Succeed(t, exec.Command("ldd", programs[:2]...))
	libraries := regexp.MustCompile(`/\S*lib\S*/\S+\.so\S*`).FindAllString(needed, -1)
	// The stub needs no more, except in the packages, which are linked as for an old glibc.
	for _, name := range []string{"libdl.so.2", "libpthread.so.0"} {
		libraries = append(libraries, filepath.Join(filepath.Dir(libraries[0]), name))
	}
	paths := map[string]bool{"/etc/passwd": true, "/etc/group": true}
	for _, path := range append(programs, libraries...) {
		paths[path] = true
	}
	var config strings.Builder
	for path := range paths {
		source, err := filepath.EvalSymlinks(path)
		must.NoError(t, err)
		fmt.Fprintf(&config, "%q = %q\n", source, path)
	}
	return "client {\n chroot_env {\n" + config.String() + "}\n}\n"
}

// Following gives the hypervisor the agent's address.
func (c *Cluster) Following() *Cluster {
	address, err := c.Agent.Address()
	must.NoError(c.T, err)
	c.Env = append(c.Env, "NOMAD_ADDR="+address)
	return c
}

// Restartable splits the agent into a server and a client that keeps its state.
func (c *Cluster) Restartable() *Cluster {
	c.Agent.Role = testbed.Client
	c.Agent.Join = &testbed.Agent{Nomad: c.Agent.Nomad, Host: c.Host.Host, Role: testbed.Server}
	c.StartAgent(c.Agent.Join)
	return c
}

// StartAgent starts an agent, which is stopped and cleaned up after when the test ends.
func (c *Cluster) StartAgent(agent *testbed.Agent) {
	c.T.Helper()
	must.NoError(c.T, agent.Start(c.T.Context()))
	c.T.Cleanup(func() {
		if agent.Role == testbed.Client {
			c.removeJobs()
		}
		_ = agent.Stop(syscall.SIGINT)
		if log := agent.Log(); c.T.Failed() {
			c.T.Logf("the end of Nomad's log:\n%s", log[max(len(log)-6000, 0):])
		}
		UnmountBelow(c.T, agent.Dir())
	})
}

// removeJobs ends the tasks of a client, which unlike a development agent would leave them running.
func (c *Cluster) removeJobs() {
	jobs, _, _ := c.Nomad.Jobs().List(nil)
	for _, job := range jobs {
		_, _, _ = c.Nomad.Jobs().Deregister(job.ID, false, nil)
	}
	err := testbed.Await(context.Background(), time.Minute, func() error {
		allocations, _, err := c.Nomad.Allocations().List(nil)
		for _, allocation := range allocations {
			if allocation.ClientStatus == nomad.AllocClientStatusRunning {
				return errors.New("an allocation is still running")
			}
		}
		return err
	})
	if err != nil {
		c.T.Error(err)
	}
}

// KillLeftovers kills what a test's agents have started and not stopped, which it knows by the test's
// own directory in the command or the environment. An agent that fails to start leaves its plugins, and
// a restarted client may lose track of a task.
func KillLeftovers(t testing.TB, dir string) {
	processes, err := filepath.Glob("/proc/[0-9]*")
	must.NoError(t, err)
	for _, process := range processes {
		command, _ := os.ReadFile(process + "/cmdline")
		environment, _ := os.ReadFile(process + "/environ")
		pid, err := strconv.Atoi(filepath.Base(process))
		if err == nil && strings.Contains(string(command)+string(environment), dir+"/") {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

// UnmountBelow removes the mounts that a client keeps for allocations until it collects them.
func UnmountBelow(t testing.TB, dir string) {
	table, err := os.ReadFile("/proc/self/mounts")
	must.NoError(t, err)
	for _, line := range slices.Backward(strings.Split(string(table), "\n")) {
		if fields := strings.Fields(line); len(fields) > 1 && strings.HasPrefix(fields[1], dir+"/") {
			must.NoError(t, syscall.Unmount(fields[1], syscall.MNT_DETACH))
		}
	}
}

// StartNomad starts the cluster's agent, and connects to it.
func (c *Cluster) StartNomad() *Cluster {
	c.T.Helper()
	c.StartAgent(c.Agent)
	c.connect()
	return c
}

func (c *Cluster) connect() {
	var err error
	c.Nomad, err = c.Agent.API()
	must.NoError(c.T, err)
}

// Up starts the hypervisor and the agent, and waits until Nomad has every share.
func (c *Cluster) Up() *Cluster {
	c.T.Helper()
	c.MustStart()
	c.StartNomad().AwaitAllShares()
	return c
}

// AwaitAllShares waits until Nomad counts all of the hypervisor's shares as healthy.
func (c *Cluster) AwaitAllShares() {
	c.T.Helper()
	shares := 0
	for _, d := range c.Status().Devices {
		shares += d.Shares + d.SwapDevice().FreeShares
	}
	c.AwaitShares(shares, "")
}

// AwaitShares waits until Nomad counts so many healthy shares, and gives this reason for the rest.
func (c *Cluster) AwaitShares(want int, problem string) (node *nomad.Node) {
	c.T.Helper()
	must.Eventually(c.T, func() (err error) {
		node, err = testbed.Node(c.Nomad)
		if err != nil {
			return err
		}
		healthy := 0
		for _, group := range node.NodeResources.Devices {
			for _, instance := range group.Instances {
				if instance.Healthy {
					healthy++
				} else if !strings.Contains(instance.HealthDescription, problem) {
					return fmt.Errorf("a share has the problem %q, want %q", instance.HealthDescription, problem)
				}
			}
		}
		if healthy != want {
			return fmt.Errorf("there are %d healthy shares in Nomad, want %d", healthy, want)
		}
		return nil
	})
	return node
}
