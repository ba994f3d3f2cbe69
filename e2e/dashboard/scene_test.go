package dashboard

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/e2e/internal/browser"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// secret is an argument of every tenant's command, and must never reach the dashboard.
const secret = "hunter2"

// catalog prices an H100 at 2.50 an hour.
const catalog = "../../examples/config/gpu-info.yaml"

// scene is a host with named tenants, and a browser on its dashboard.
type scene struct {
	rig.Host
	*browser.Browser
	url     string
	tenants map[string]*rig.Probe
}

func newScene(t *testing.T, spec string) scene {
	h := rig.NewHost(t, spec).WithMetrics().WithKillingEnforcer()
	h.Args = append(h.Args, "--hostname", "gpu-01", "--gpu-info-config", catalog)
	h.MustStart()
	return scene{h, browser.Start(t), h.MetricsURL(), map[string]*rig.Probe{}}
}

// open returns the scene for a subtest, with the overview loaded.
func (s scene) open(t *testing.T) scene {
	s.Host, s.Browser = s.Host.In(t), s.Browser.In(t)
	s.Open(s.url)
	s.AwaitText("#updated", "Updated")
	return s
}

// start runs a probe under another executable's name, with the flags of `prorata run`.
func (s scene) start(name, flags string) *rig.Probe {
	script := s.WriteFile(name, "#!/bin/sh\nexec "+s.Tree.Probe()+" -\n")
	must.NoError(s.T, os.Chmod(script, 0o755))
	args := append(strings.Fields("run "+flags), "--", script, "--token="+secret)
	s.tenants[name] = rig.StartProbe(s.T, s.Prorata(args...))
	s.tenants[name].Do("info")
	return s.tenants[name]
}

// environOf returns a tenant's environment, with which another process joins its grant.
func (s scene) environOf(name string) []string {
	environ := must.ReadFile(s.T, fmt.Sprintf("/proc/%d/environ", s.tenants[name].Cmd.Process.Pid))
	return strings.Split(strings.TrimSuffix(environ, "\x00"), "\x00")
}

// work has a tenant launch kernels, with cuda-load's settings.
func (s scene) work(name, settings string) {
	cmd := exec.Command(s.LoadProgram(), strings.Fields(settings)...)
	cmd.Env = s.environOf(name)
	s.StartLoad(cmd).AwaitLaunches(1)
}

func (s scene) grantOf(name string) string {
	for _, grant := range s.Status().Grants {
		if grant.Tenant().Program == name {
			return grant.ID
		}
	}
	s.T.Fatalf("there is no tenant %q", name)
	return ""
}

// populate starts six tenants on three GPUs, one of which runs out of memory and exits.
func (s scene) populate() {
	// For a picture, the plots need some history.
	pause := func() {
		if browser.PicturesDir() != "" {
			time.Sleep(25 * time.Second)
		}
	}
	s.start("vllm-llama-8b", "--use 0 --shares 45 --compute-limit 50").Do("take=31GiB")
	s.work("vllm-llama-8b", "ns=20000000")
	pause()
	s.start("embeddings", "--use 1 --shares 30").Do("take=7GiB")
	s.work("embeddings", "ns=20000000 burst=1 think=70000000")
	pause()
	s.start("whisper-batch", "--use 0 --shares 20").Do("take=14900MiB")
	s.work("whisper-batch", "ns=20000000 burst=1 think=90000000")
	s.start("finetune-bert", "--use 1 --shares 25").Do("take=18GiB")
	pause()
	must.AwaitText(s.T, func() string {
		_, body := s.Fetch(s.url + "/tenant.json?id=" + s.grantOf("finetune-bert"))
		return body
	}, `"memory_used_mib":18832`)
	// That figure is read on request. The peak that outlasts the tenant is sampled once a second.
	must.AwaitText(s.T, func() string {
		histories, err := s.Client().Stories(s.T.Context(), "finetune-bert")
		must.NoError(s.T, err)
		return fmt.Sprint(histories[0].Devices[0].PeakMemoryBytes/rig.MiB, " MiB")
	}, "18832 MiB")
	s.tenants["finetune-bert"].OutOfMemory("take=4GiB")
	s.tenants["finetune-bert"].Finish()
	s.start("jupyter-lab", "--use 1 --memory 8GiB --compute 25").Do("take=2GiB")
	s.start("nightly-eval", "--use 2 --shares 40").Do("take=20GiB")
	s.work("nightly-eval", "ns=20000000 burst=1 think=40000000")
	pause()
	must.Succeed(s.T, s.Prorata("cordon", "2", "--reason", "fan replacement"))
	pause()
}
