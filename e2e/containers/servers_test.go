package containers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// server is what the real image of an example does, and what the example must give it.
type server struct {
	job, user, dataDir, healthPath string
	port                           int
	// variable has the items of the job's Nomad variable.
	variable     map[string]string
	wanted       []string
	qos          string
	computeLimit float64
}

// standInScript reports what the container was given in the data directory, and then serves the health check.
const standInScript = `#!/bin/sh
{
	echo "args: $*"
	echo "user: $(id -u):$(id -g)"
	echo "shm: $(busybox df -m /dev/shm | busybox awk 'NR == 2 { print $2 }') MiB"
	env
	cuda-probe info
	echo end
} >%s/report 2>&1
exec busybox httpd -f -p %d -h /www
`

// startBridgedDocker has a Docker that can publish ports, inside its machine's network namespace.
func startBridgedDocker(t *testing.T, volumes ...string) docker {
	need.Program(t, "dockerd")
	c := nomadrig.NewCluster(t, enginerig.NeedingNodes("h100:1"))
	c.Host = c.Public()
	d := docker{c, enginerig.MachineOn(c.Host)}.launch(func(*enginerig.Machine) string {
		return must.ReadFile(t, enginerig.Examples+"daemon.json")
	}, "--bridge=")
	d.Agent.Config += "\nclient { memory_total_mb = 65536 }"
	for _, name := range volumes {
		path := filepath.Join(d.Dir, name)
		must.NoError(t, os.Mkdir(path, 0o755))
		must.NoError(t, os.Chown(path, 1000, 100)) // as the manual says for Jupyter; the others run as root
		d.Agent.Config += fmt.Sprintf("\nclient {\nhost_volume %q { path = %q }\n}", name, path)
	}
	d.Following().Up()
	return d
}

// importStandIn builds an image that takes the place of a server's, and returns its name.
func (d docker) importStandIn(s server) string {
	i, name := d.m.NewImage(), "localhost/"+s.job+":stand-in"
	i.Write("/bin/server", fmt.Sprintf(standInScript, s.dataDir, s.port))
	i.Write("/www"+s.healthPath, "healthy")
	must.Succeed(d.T, exec.Command("tar", "-C", i.Dir, "-cf", i.Dir+".tar", "."))
	must.Succeed(d.T, d.m.Command(d.cli("import", "--change", `ENTRYPOINT ["/bin/server"]`,
		"--change", "ENV PATH=/bin:/usr/bin NVIDIA_VISIBLE_DEVICES=all", i.Dir+".tar", name)...))
	return name
}

func (d docker) putVariable(job string, items map[string]string) {
	d.T.Helper()
	_, _, err := d.Nomad.Variables().Create(&nomad.Variable{Path: "nomad/jobs/" + job, Items: items}, nil)
	must.NoError(d.T, err)
}

func (d docker) runExample(job, image string) {
	d.T.Helper()
	path := "../../examples/nomad/" + job + ".nomad.hcl"
	must.Succeed(d.T, d.Agent.Command("fmt", "-check", "-write=false", path))
	output := must.Succeed(d.T, d.Agent.Command("job", "validate", path))
	must.Equal(d.T, "the validation", strings.TrimSpace(output), "Job validation successful")
	must.Succeed(d.T, d.Agent.Command("job", "run", "-detach", "-var", "image="+image, path))
}

// checkHealth requests the job's health check at its registered address. Nomad's own check cannot: the agent is outside
// the machine's network namespace.
func (d docker) checkHealth(job string) {
	d.T.Helper()
	spec, _, err := d.Nomad.Jobs().Info(job, nil)
	must.NoError(d.T, err)
	must.AwaitText(d.T, func() string {
		services, _, err := d.Nomad.Services().Get(job, nil)
		if err != nil || len(services) != 1 {
			return fmt.Sprint(services, err)
		}
		result := must.Run(d.T, d.m.Command("busybox", "wget", "-qO-", fmt.Sprintf("http://%s:%d%s",
			services[0].Address, services[0].Port, spec.TaskGroups[0].Services[0].Checks[0].Path)))
		return result.Stdout + result.Stderr
	}, "healthy")
}

func TestTheServerExamplesRunWithStandInImages(t *testing.T) {
	t.Parallel()
	const secret = `a #"b" c`
	d := startBridgedDocker(t, "vllm", "ollama", "jupyter")
	for _, s := range []server{
		{
			job: "vllm", user: "0:0", dataDir: "/root/.cache", port: 8000, healthPath: "/health", qos: "high",
			variable: map[string]string{"api_key": secret, "hf_token": "hf"},
			wanted: []string{
				"args: Qwen/Qwen3-0.6B --gpu-memory-utilization 0.8 --max-model-len", "shm: 2048 MiB",
				"VLLM_API_KEY=" + secret + "\n", "HF_TOKEN=hf\n",
			},
		},
		{
			job: "ollama", user: "0:0", dataDir: "/root/.ollama", port: 11434, healthPath: "/api/version",
			qos: "medium", wanted: []string{"args: \n", "OLLAMA_MAX_LOADED_MODELS=1\n", "OLLAMA_VULKAN=0\n"},
		},
		{
			job: "jupyter", user: "1000:100", dataDir: "/home/jovyan/work", port: 8888, healthPath: "/api",
			qos: "medium", computeLimit: 50, variable: map[string]string{"token": secret},
			wanted: []string{"args: start-notebook.py --ServerApp", "shm: 2048 MiB", "JUPYTER_TOKEN=" + secret + "\n"},
		},
	} {
		if s.variable != nil {
			d.putVariable(s.job, s.variable)
		}
		d.runExample(s.job, d.importStandIn(s))
		d.AwaitStatus(s.job, nomad.AllocClientStatusRunning)
		d.checkHealth(s.job)
		must.Contain(t, must.ReadFile(t, filepath.Join(d.Dir, s.job, "report")),
			append(s.wanted, "user: "+s.user+"\n", fmt.Sprint("total=", 25*rig.H100Share))...)
		must.AwaitText(t, func() (grants string) {
			for _, grant := range d.Status().Grants {
				grants += fmt.Sprintln(grant.Nomad.Job, grant.QoS, grant.Devices[0].ComputeLimitPercent, grant.Warnings)
			}
			return grants
		}, fmt.Sprintln(s.job, s.qos, s.computeLimit, "[]"))
	}
}

func TestTheServerExamplesDoNotStartWithoutTheirSecrets(t *testing.T) {
	t.Parallel()
	d := startBridgedDocker(t, "vllm", "jupyter")
	image := d.importStandIn(server{job: "any", dataDir: "/tmp", port: 1, healthPath: "/health"})
	awaitEvent := func(job, want string) {
		must.AwaitText(t, func() (events string) {
			if allocation, err := testbed.Allocation(d.Nomad, job); err == nil {
				for _, state := range allocation.TaskStates {
					for _, event := range state.Events {
						events += event.DisplayMessage + "\n"
					}
				}
			}
			return events
		}, want)
	}
	for job, item := range map[string]string{"vllm": "api_key", "jupyter": "token"} {
		d.runExample(job, image)
		awaitEvent(job, "Missing: nomad.var")
		d.putVariable(job, map[string]string{"misspelt": "secret"})
		awaitEvent(job, fmt.Sprintf("no entry for key %q", item))
	}
	must.Equal(t, "the containers", must.Succeed(t, d.m.Command(d.cli("ps", "--all", "--quiet")...)), "")

	// vLLM's second item is optional.
	d.putVariable("vllm", map[string]string{"api_key": "secret"})
	_, _, err := d.Nomad.Jobs().Deregister("vllm", true, nil)
	must.NoError(t, err)
	d.runExample("vllm", image)
	d.AwaitStatus("vllm", nomad.AllocClientStatusRunning)
}
