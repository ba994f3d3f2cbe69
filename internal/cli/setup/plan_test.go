package setup

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/device"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const (
	testToken = "11111111-2222-3333-4444-555555555555"
	testGPU   = "GPU-aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"

	writeAccess  = "write /etc/prorata/nomad-access.yaml"
	writeToken   = "write secret /etc/prorata/nomad-token"
	reload       = "reload"
	link         = "link /opt/nomad/data/plugins/nomad-device-prorata"
	writeBlock   = "write /etc/nomad.d/prorata.hcl"
	restartNomad = "systemctl restart nomad.service"
)

// newHost has the packages of Nomad and of prorata, both running, and has not been set up.
func newHost() Facts {
	return Facts{
		Options: Options{Socket: api.DefaultSocket, Tree: "/usr", Command: "prorata setup nomad"},
		Agent: AgentConfig{
			Dir: "/etc/nomad.d", Region: "global", DataDir: "/opt/nomad/data", Client: true,
			HTTPHosts: []string{"0.0.0.0"}, HTTPPort: 4646, Plugins: map[string]PluginBlock{},
		},
		AccessFile: File{Path: "/etc/prorata/nomad-access.yaml"},
		TokenFile:  File{Path: "/etc/prorata/nomad-token"},
		Plugin:     File{Path: "/opt/nomad/data/plugins/nomad-device-prorata"},
		BlockFile:  File{Path: "/etc/nomad.d/prorata.hcl"},
		API: API{
			Listening: true, IsClient: true, Agent: &nomadclient.Agent{PluginDir: "/opt/nomad/data/plugins"},
		},
		Hypervisor: Hypervisor{Running: true, SharedGPUs: []device.Device{{UUID: testGPU}}},
		NomadService: Unit{
			Name: "nomad.service", Active: true, KillMode: "process",
			ExecStart: "{ argv[]=/usr/bin/nomad agent -config /etc/nomad.d ; }",
		},
		HypervisorService: Unit{Name: "prorata.service", Active: true, Enabled: true},
	}
}

// perform changes the facts as a step would change the host.
func perform(f *Facts, plan Plan, step Step) {
	switch {
	case step.Path == f.TokenFile.Path:
		f.TokenFile = File{Path: step.Path, Exists: true, Mode: 0o600, Text: step.Text}
	case step.Path == f.AccessFile.Path:
		f.AccessFile = File{Path: step.Path, Exists: true, Mode: 0o644, Text: step.Text}
		f.SavedAccess = plan.Access
	case step.Path == f.BlockFile.Path:
		f.BlockFile.Exists = true
		f.Agent.Plugins[pluginName] = PluginBlock{File: step.Path}
	case step.Action == Link:
		f.Plugin = File{Path: step.Path, Exists: true, IsLink: true, Mode: 0o755, IsInstalledPlugin: true}
	case step.Action == Reload, step.Args[0] == "enable":
		f.Hypervisor.Running = true
		f.Hypervisor.Inspection = &nomadclient.Inspection{Access: plan.Access}
	default:
		f.Hypervisor.PluginConnected = true
	}
}

func setUp(f *Facts) {
	plan := NewPlan(*f)
	for _, step := range plan.Steps {
		perform(f, plan, step)
	}
}

func describe(steps []Step) (lines []string) {
	for _, step := range steps {
		words := map[Action]string{Write: "write", Link: "link", Reload: "reload", Systemctl: "systemctl"}[step.Action]
		if step.Secret {
			words += " secret"
		}
		lines = append(lines, strings.TrimSpace(words+" "+step.Path+strings.Join(step.Args, " ")))
	}
	return lines
}

func withToken(f *Facts) {
	f.Agent.ACL, f.Token, f.API.TokenType = true, testToken, "client"
}

func withTLS(f *Facts) {
	f.Agent.TLS = AgentTLS{HTTP: true, VerifyClient: true, CAFile: "/ca.pem", CertFile: "/c.pem", KeyFile: "/k.pem"}
	f.AgentCertificate = &x509.Certificate{DNSNames: []string{"localhost", "client.global.nomad"}}
}

func withNVIDIA(f *Facts, block PluginBlock) {
	f.NVIDIAPlugin = "nomad-device-nvidia"
	f.Agent.Plugins[f.NVIDIAPlugin] = block
}

func failWith(f *Facts, kind nomadclient.FailureKind) {
	f.API = API{Listening: true, Failure: &nomadclient.Failure{Kind: kind, Message: "the cause"}}
}

func TestPlansThatGoAhead(t *testing.T) {
	all := []string{writeAccess, reload, link, writeBlock, restartNomad}
	for name, test := range map[string]struct {
		change func(*Facts)
		steps  []string
		manual int
		shown  string
	}{
		"a new host":   {func(*Facts) {}, all, 0, `address: "http://127.0.0.1:4646"`},
		"a second run": {setUp, nil, 0, "nothing for setup to change"},
		"a token is stored before the file that names it": {
			withToken, append([]string{writeToken}, all...), 0, `tokenFile: "/etc/prorata/nomad-token"`,
		},
		"the same token again": {func(f *Facts) { withToken(f); setUp(f) }, nil, 0, ""},
		"the same token in a file that others can read": {
			func(f *Facts) { withToken(f); setUp(f); f.TokenFile.Mode = 0o644 }, []string{writeToken, reload}, 0, "",
		},
		"the user's token file that others can read": {
			func(f *Facts) { f.TokenFile.Exists, f.TokenFile.Mode = true, 0o644 }, all, 0, "chmod 600",
		},
		"the user's token file with a management token": {
			func(f *Facts) { f.TokenFile.Exists, f.API.TokenType = true, "management" }, all, 0, "holds a management",
		},
		"mutual TLS": {withTLS, all, 0, `clientKey: "/k.pem"`},
		"the config file has the address and lacks the token": {
			func(f *Facts) { withToken(f); f.OwnAccess.Address = "http://127.0.0.1:4646" },
			append([]string{writeToken}, all...), 0, "| nomad:\n  |   tokenFile:",
		},
		"the config file has every key": {
			func(f *Facts) { f.OwnAccess.Address = "http://127.0.0.1:4646" }, all[1:], 0, "",
		},
		"the hypervisor reaches Nomad by its own variables": {
			func(f *Facts) { f.Agent.ACL, f.Hypervisor.Inspection = true, &nomadclient.Inspection{} }, all[2:], 0, "",
		},
		"the agent has moved to another port": {
			func(f *Facts) {
				setUp(f)
				f.Agent.HTTPPort, f.Hypervisor.Inspection.Failure = 5656, &nomadclient.Failure{}
			},
			all[:2], 0, "Replace /etc/prorata/nomad-access.yaml",
		},
		"an earlier flag outlasts a run without it, while Nomad is down": {
			func(f *Facts) {
				f.Access.Address = "http://localhost:1"
				setUp(f)
				f.Access, f.Hypervisor.Inspection.Failure = nomadclient.Access{}, &nomadclient.Failure{}
			},
			nil, 0, "",
		},
		"the user's block": {
			func(f *Facts) { f.Agent.Plugins[pluginName] = PluginBlock{Socket: "/var" + api.DefaultSocket} },
			[]string{writeAccess, reload, link, restartNomad}, 0, "",
		},
		"the user's copy of the plugin": {
			func(f *Facts) { f.Plugin.Exists, f.Plugin.Mode = true, 0o755 },
			[]string{writeAccess, reload, writeBlock, restartNomad}, 0, "ln -sfT /usr/bin/nomad-device-prorata",
		},
		"another socket": {func(f *Facts) { f.Socket = "/tmp/s" }, all, 0, `socket = "/tmp/s"`},
		"the hypervisor is stopped": {
			func(f *Facts) { f.Hypervisor = Hypervisor{} },
			[]string{writeAccess, "systemctl enable --now prorata.service", link, writeBlock, restartNomad}, 0, "",
		},
		"the hypervisor is stopped on a host that was set up": {
			func(f *Facts) {
				setUp(f)
				f.Hypervisor, f.API.Agent.Plugins = Hypervisor{}, []nomadclient.PluginBlock{{Name: pluginName}}
			},
			[]string{"systemctl enable --now prorata.service"}, 0, "",
		},
		"the hypervisor is not enabled": {
			func(f *Facts) { setUp(f); f.HypervisorService.Enabled = false },
			[]string{"systemctl enable prorata.service"}, 0, "",
		},
		"the stopped hypervisor of another socket is not the unit's": {
			func(f *Facts) { f.Socket, f.Hypervisor = "/tmp/a b", Hypervisor{} },
			[]string{writeAccess, link, writeBlock, restartNomad}, 1, "PRORATA_SOCKET='/tmp/a b' prorata hypervisor",
		},
		"Nomad is stopped": {
			func(f *Facts) { f.API, f.NomadService.Active = API{}, false },
			append(all[:4:4], "systemctl start nomad.service"), 0, "",
		},
		"no systemd": {
			func(f *Facts) { f.NomadService, f.HypervisorService = Unit{}, Unit{} }, all[:4], 1, "Restart Nomad",
		},
		"--no-restart": {
			func(f *Facts) { f.NoRestart, f.Hypervisor = true, Hypervisor{} },
			[]string{writeAccess, link, writeBlock}, 2, "    systemctl restart nomad.service",
		},
		"the unit runs another agent": {
			func(f *Facts) { f.NomadConfig = []string{"/etc"} }, all[:4], 1, "--nomad-unit",
		},
		"the unit runs the named agent":   {func(f *Facts) { f.NomadConfig = []string{"/etc/nomad.d"} }, all, 0, ""},
		"the agent is a client by a flag": {func(f *Facts) { f.Agent.Client = false }, all, 0, ""},
		"the agent is a server too":       {func(f *Facts) { f.Agent.Server = true }, all, 0, "quorum"},
		"a restart drains the node":       {func(f *Facts) { f.Agent.DrainsOnShutdown = true }, all, 0, "MAY DRAIN"},
		"a restart kills the tasks":       {func(f *Facts) { f.NomadService.KillMode = "mixed" }, all, 0, "MAY STOP"},
		"NVIDIA's plugin has other GPUs": {
			func(f *Facts) { withNVIDIA(f, PluginBlock{Ignored: device.UUIDs{testGPU}}) }, all, 0, "",
		},
		"NVIDIA's plugin is disabled": {func(f *Facts) { withNVIDIA(f, PluginBlock{Disabled: true}) }, all, 0, ""},
		"NVIDIA's plugin has no block": {
			func(f *Facts) { f.NVIDIAPlugin = "nomad-device-nvidia" }, all, 0, "docs/tasks/migrate.md",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newHost()
			test.change(&f)
			plan := NewPlan(f)
			if got := describe(plan.Steps); !slices.Equal(got, test.steps) {
				t.Errorf("the steps are %q, want %q", got, test.steps)
			}
			text := plan.String()
			if len(plan.Problems) > 0 || len(plan.Manual) != test.manual || !strings.Contains(text, test.shown) {
				t.Errorf("want no problem, %d manual steps and %q in:\n%s", test.manual, test.shown, text)
			}
			if strings.Contains(text, testToken) {
				t.Errorf("the token is shown in:\n%s", text)
			}
		})
	}
}

func TestPlansThatStop(t *testing.T) {
	for want, change := range map[string]func(*Facts){
		"is not a client":            func(f *Facts) { f.Agent.Client, f.API = false, API{} },
		"Servers need no setup":      func(f *Facts) { failWith(f, nomadclient.NotAClient) },
		"needs a Nomad ACL token":    func(f *Facts) { f.Agent.ACL = true },
		"nomad-token does not exist": func(f *Facts) { failWith(f, nomadclient.Forbidden) },
		"nomad-token does not work":  func(f *Facts) { failWith(f, nomadclient.Forbidden); f.TokenFile.Exists = true },
		"new token does not work":    func(f *Facts) { withToken(f); failWith(f, nomadclient.Forbidden) },
		"is a management token":      func(f *Facts) { withToken(f); f.API.TokenType = "management" },
		"does not confirm":           func(f *Facts) { withToken(f); f.API.TokenType = "" },
		"cannot check that":          func(f *Facts) { withToken(f); f.API, f.NomadService = API{}, Unit{} },
		"is not a regular file": func(f *Facts) {
			withToken(f)
			f.TokenFile.Exists, f.TokenFile.IsLink = true, true
		},
		"nothing listens":          func(f *Facts) { f.API = API{} },
		"API: the cause":           func(f *Facts) { failWith(f, nomadclient.BadCertificate) },
		"would override --address": func(f *Facts) { f.OwnAccess.Address, f.Access.Address = "a", "b" },
		"is a template":            func(f *Facts) { f.Agent.HTTPHosts = nil },
		"path with --ca-cert":      func(f *Facts) { withTLS(f); f.Agent.TLS.CAFile = "ca.pem" },
		"for client authentication": func(f *Facts) {
			withTLS(f)
			f.AgentCertificate.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		},
		"Setup did not write":        func(f *Facts) { f.AccessFile.Exists, f.AccessFile.Text = true, "nomad:\n" },
		"sets neither plugin_dir":    func(f *Facts) { f.Plugin = File{} },
		"broken link":                func(f *Facts) { f.Plugin.Exists, f.Plugin.IsLink = true, true },
		"its config files give /new": func(f *Facts) { f.Agent.PluginDir = "/new" },
		"enabled = false":            func(f *Facts) { f.Agent.Plugins[pluginName] = PluginBlock{Disabled: true} },
		"has the socket /other":      func(f *Facts) { f.Agent.Plugins[pluginName] = PluginBlock{Socket: "/other"} },
		"names no directory":         func(f *Facts) { f.BlockFile = File{} },
		"exists and has no block":    func(f *Facts) { f.BlockFile.Exists = true },
		"memory of " + testGPU:       func(f *Facts) { withNVIDIA(f, PluginBlock{}) },
		"which offers every GPU":     func(f *Facts) { withNVIDIA(f, PluginBlock{}); f.Hypervisor = Hypervisor{} },
	} {
		t.Run(want, func(t *testing.T) {
			f := newHost()
			change(&f)
			plan := NewPlan(f)
			if len(plan.Problems) != 1 || !strings.Contains(plan.Problems[0].Text, want) {
				t.Errorf("want just that problem in:\n%s", plan)
			}
			if slices.Contains(describe(plan.Steps), writeToken) {
				t.Errorf("the token would be stored:\n%s", plan)
			}
		})
	}
}

func TestARunAfterAnInterruptedOneDoesTheRemainingSteps(t *testing.T) {
	for _, hypervisorRuns := range []bool{true, false} {
		f := newHost()
		withToken(&f)
		withTLS(&f)
		f.Hypervisor.Running = hypervisorRuns
		plan := NewPlan(f)
		for i, step := range plan.Steps {
			perform(&f, plan, step)
			if got, want := describe(NewPlan(f).Steps), describe(plan.Steps[i+1:]); !slices.Equal(got, want) {
				t.Errorf("after %q the steps are %q, want %q", step.Summary, got, want)
			}
		}
	}
}

func TestTheAddressAndServerNameFollowTheAgent(t *testing.T) {
	for _, test := range []struct{ hosts, names, want string }{
		{"0.0.0.0", "localhost client.eu.nomad", "https://127.0.0.1:4646 client.eu.nomad"},
		{"::", "server.eu.nomad", "https://127.0.0.1:4646 server.eu.nomad"},
		{"192.0.2.1 ::1", "*.example node.example", "https://[::1]:4646 node.example"},
		{"node.example", "client.eu.nomad node.example", "https://node.example:4646 "},
	} {
		f := newHost()
		withTLS(&f)
		f.Agent.Region, f.Agent.HTTPHosts = "eu", strings.Fields(test.hosts)
		f.AgentCertificate.DNSNames = strings.Fields(test.names)
		access := NewPlan(f).Access
		if got := fmt.Sprint(access.Address, " ", access.TLSServerName); got != test.want {
			t.Errorf("for %+v the address and name are %q", test, got)
		}
	}
}
