package nomad

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// newClient is a Nomad client that knows nothing of prorata, on a host whose hypervisor knows nothing of Nomad.
type newClient struct{ *nomadrig.Cluster }

func startNewClient(t *testing.T, hypervisorConfig string, secured bool) newClient {
	c := newClient{nomadrig.NewCluster(t, "h100:1")}
	server := &testbed.Agent{Nomad: c.Agent.Nomad, Host: c.Host.Host, Role: testbed.Server}
	c.Agent.Role, c.Agent.Join, c.Agent.Packaged = testbed.Client, server, true
	if secured {
		c.secure(server)
	}
	c.StartAgent(server)
	if secured {
		serverAPI, err := server.API()
		must.NoError(t, err)
		management, _, err := serverAPI.ACLTokens().Bootstrap(nil)
		must.NoError(t, err)
		c.Agent.Token = management.SecretID
	}
	c.Config = hypervisorConfig
	c.MustStart()
	c.StartNomad().AwaitShares(0, "")
	return c
}

// secure turns on ACLs and mutual TLS, with certificates as Nomad's own guide makes them.
func (c newClient) secure(server *testbed.Agent) {
	for _, args := range []string{"ca create", "cert create -server", "cert create -client", "cert create -cli"} {
		cmd := exec.Command(c.Agent.Nomad, append([]string{"tls"}, strings.Fields(args)...)...)
		cmd.Dir = c.Dir
		must.Succeed(c.T, cmd)
	}
	for role, agent := range map[string]*testbed.Agent{"server": server, "client": c.Agent} {
		agent.Config += fmt.Sprintf(`
acl { enabled = true }
tls {
  http = true
  rpc = true
  verify_server_hostname = true
  verify_https_client = true
  ca_file = %q
  cert_file = %q
  key_file = %q
}`, c.in("nomad-agent-ca.pem"), c.in("global-"+role+"-nomad.pem"), c.in("global-"+role+"-nomad-key.pem"))
		agent.TLS = &nomad.TLSConfig{
			CACert:     c.in("nomad-agent-ca.pem"),
			ClientCert: c.in("global-cli-nomad.pem"),
			ClientKey:  c.in("global-cli-nomad-key.pem"),
		}
	}
}

func (c newClient) in(name string) string { return filepath.Join(c.Dir, name) }

func (c newClient) pluginPath() string {
	return filepath.Join(c.Agent.Dir(), "data", "plugins", "nomad-device-prorata")
}

// setup has the flags that keep the final check to this host's own files and sockets. Its shell has the management
// token, as an administrator's would.
func (c newClient) setup(flags ...string) *exec.Cmd {
	cmd := c.Doctor(append([]string{"--nomad-config", c.Agent.ConfigDir()}, flags...)...)
	cmd.Args = append([]string{cmd.Args[0], "setup", "nomad"}, cmd.Args[2:]...)
	cmd.Env = append(cmd.Env, "NOMAD_TOKEN="+c.Agent.Token, "SUDO_USER=")
	return cmd
}

// files describes every file that setup may touch, so that even rewriting one with the same text shows.
func (c newClient) files() string {
	var text strings.Builder
	for _, pattern := range []string{
		c.in("*.yaml*"), c.in("nomad-token*"), c.Agent.ConfigDir() + "/*", filepath.Dir(c.pluginPath()) + "/*",
	} {
		paths, err := filepath.Glob(pattern)
		must.NoError(c.T, err)
		for _, path := range paths {
			info, err := os.Lstat(path)
			must.NoError(c.T, err)
			fmt.Fprintln(&text, path, info.Mode(), info.Size(), info.ModTime(), info.Sys().(*syscall.Stat_t).Ino)
		}
	}
	return text.String()
}

// refuses runs a command that must fail and change nothing, and returns its output.
func (c newClient) refuses(cmd *exec.Cmd, wanted ...string) string {
	c.T.Helper()
	before := c.files()
	result := must.Fail(c.T, cmd)
	must.Contain(c.T, strings.Join(strings.Fields(result.Stdout+result.Stderr), " "), wanted...)
	must.Equal(c.T, "the files", c.files(), before)
	return result.Stdout
}

// paste runs the commands that setup has printed, in one shell.
func (c newClient) paste(output string) *exec.Cmd {
	commands := regexp.MustCompile(`(?m)^    .*\n`).FindAllString(output, -1)
	cmd := exec.Command("sh", "-ec", strings.Join(commands, ""))
	cmd.Dir = must.TempDir(c.T)
	cmd.Env = testbed.Environ("NOMAD_TOKEN="+c.Agent.Token, "NOMAD_CLI_SHOW_HINTS=0",
		"PATH="+filepath.Dir(c.Agent.Nomad)+":/usr/sbin:/usr/bin")
	return cmd
}

func (c newClient) restartNomad() {
	c.T.Helper()
	_ = c.Agent.Stop(syscall.SIGINT) // an interrupted agent exits with 1
	must.NoError(c.T, c.Agent.Start(c.T.Context()))
}

func (c newClient) newToken(rules string) string {
	c.T.Helper()
	name := fmt.Sprint("policy-", len(rules))
	_, err := c.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: name, Rules: rules}, nil)
	must.NoError(c.T, err)
	token, _, err := c.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{name}}, nil)
	must.NoError(c.T, err)
	return token.SecretID
}

func (c newClient) setupWithToken(token string) *exec.Cmd {
	cmd := c.setup("--yes", "--token-from", "-")
	cmd.Stdin = strings.NewReader(token + "\r\n")
	return cmd
}

func (c newClient) runsAJob() {
	c.T.Helper()
	c.Submit(c.Job("quarter", "raw_exec", "info", testbed.Shares(25)))
	must.Equal(c.T, "the job's memory", c.Steps("quarter", 1)[0].Number("total"), 25*rig.H100Share)
	c.AwaitJobs() // only a hypervisor whose access works learns that the job has ended
}

func TestSetupTakesANewcomerThroughACLsAndMutualTLS(t *testing.T) {
	t.Parallel()
	const userConfig = "# Mine.\r\nusage:\r\n  retentionDays: 30 # a month\r\n#nomad:\r\n"
	c := startNewClient(t, userConfig, true)

	instructions := c.refuses(c.setup("--yes"), "needs a Nomad ACL token")
	c.refuses(c.setup("--dry-run"), "needs a Nomad ACL token", c.pluginPath())
	c.refuses(c.setupWithToken(c.Agent.Token), "is a management token")
	c.refuses(c.setupWithToken("00000000-0000-0000-0000-000000000001"), "does not work")
	c.refuses(c.setupWithToken(c.newToken(`agent { policy = "read" }`)), "node:read")
	c.refuses(c.setupWithToken("Secret ID = "+c.Agent.Token), "only the token's Secret ID")
	c.refuses(c.setup("--yes", "--tls-server-name", "other.example"), "could not use Nomad's API", "other.example")

	// The last of the printed commands is setup itself, which has no unit by which to restart this agent.
	pasted := must.Fail(t, c.paste(instructions), "not ready yet")
	must.Contain(t, pasted.Stdout, "Restart Nomad")
	info, err := os.Stat(c.in("nomad-token"))
	must.NoError(t, err)
	must.Equal(t, "the token file's mode", info.Mode(), fs.FileMode(0o600))
	stored := strings.TrimSpace(must.ReadFile(t, c.in("nomad-token")))
	token, _, err := c.Nomad.ACLTokens().Self(&nomad.QueryOptions{AuthToken: stored})
	must.NoError(t, err)
	must.Equal(t, "the stored token", fmt.Sprint(token.Type, token.Policies), "client[prorata]")
	must.Equal(t, "whether the output has the token", strings.Contains(pasted.Stdout+pasted.Stderr, stored), false)
	c.refuses(c.setup("--yes"), "nothing for setup to change", "Restart Nomad")

	c.restartNomad()
	before := c.files()
	must.Contain(t, must.Succeed(t, c.setup()), "nothing for setup to change", "This client is ready")
	c.runsAJob()
	must.Contain(t, must.Succeed(t, c.setupWithToken(stored)), "nothing for setup to change")
	must.Equal(t, "the files after two more runs", c.files(), before)
	must.Equal(t, "the user's config file", must.ReadFile(t, c.in("config.yaml")), userConfig)

	// A token is rotated in the same way, and a revoked one is explained.
	next := c.newToken(must.ReadFile(t, "../../examples/nomad/policy.hcl"))
	_, err = c.Nomad.ACLTokens().Delete(token.AccessorID, nil)
	must.NoError(t, err)
	must.Eventually(t, func() error { // the client caches a token for 30 s
		if result := must.Run(t, c.setup("--dry-run")); !strings.Contains(result.Stdout, "nomad acl token create") {
			return fmt.Errorf("the revoked token is not reported: %+v", result)
		}
		return nil
	})
	must.Contain(t, must.Succeed(t, c.setupWithToken(next)), "Replace "+c.in("nomad-token"), "This client is ready")
}

func TestSetupLeavesOtherFilesAloneAndFinishesAnInterruptedRun(t *testing.T) {
	t.Parallel()
	c := startNewClient(t, "", false)
	inConfigDir := func(name string) string { return filepath.Join(c.Agent.ConfigDir(), name) }

	before := c.files()
	must.Contain(t, must.Succeed(t, c.setup("--dry-run")),
		"Create "+c.in("nomad-access.yaml"), "Link "+c.pluginPath(), "Create "+inConfigDir("prorata.hcl"))
	must.Equal(t, "the files after a dry run", c.files(), before)
	c.refuses(c.setup(), "add --yes")
	c.refuses(c.setupWithToken("00000000-0000-0000-0000-000000000001"), "If ACLs are disabled")

	nvidia := filepath.Join(filepath.Dir(c.pluginPath()), "nomad-device-nvidia")
	for _, obstacle := range []struct {
		files map[string]string
		want  string
	}{
		{map[string]string{inConfigDir("prorata.hcl"): "# Mine.\n"}, "setup does not edit it"},
		{map[string]string{c.in("nomad-access.yaml"): "nomad: {caCert: mine.pem}\n"}, "does not replace it"},
		{map[string]string{inConfigDir("typo.hcl"): "client {\n"}, "cannot parse Nomad's config file"},
		{
			map[string]string{nvidia: "", inConfigDir("nvidia.hcl"): `plugin "nomad-device-nvidia" {}`},
			c.Status().Devices[0].UUID + ". docs/tasks/migrate.md",
		},
	} {
		for path, text := range obstacle.files {
			must.WriteFile(t, path, text)
		}
		c.refuses(c.setup("--yes"), obstacle.want)
		for path := range obstacle.files {
			must.NoError(t, os.Remove(path))
		}
	}
	must.NoError(t, os.Symlink("gone", c.pluginPath()))
	must.Succeed(t, c.paste(c.refuses(c.setup("--yes"), "broken link")))
	must.Contain(t, must.Succeed(t, c.setup("--dry-run")), "Create "+inConfigDir("prorata.hcl"))

	// The user has a copy of the plugin and a block for it. A run then stops between its first file and the reload,
	// because the hypervisor refuses the config file.
	must.NoError(t, os.Remove(c.pluginPath()))
	must.Succeed(t, exec.Command("install", c.Tree.Program("nomad-device-prorata"), c.pluginPath()))
	must.WriteFile(t, inConfigDir("gpus.json"),
		fmt.Sprintf(`{"plugin": [{"nomad-device-prorata": {"config": {"socket": %q}}}]}`, c.Socket()))
	c.WriteFile("config.yaml", "gpuInfoConfig: missing.yaml\n")
	must.Fail(t, c.setup("--yes"), "step 2 failed", "missing.yaml")
	c.WriteFile("config.yaml", "")
	before = c.files()
	output := must.Succeed(t, c.setup("--yes", "--no-restart"))
	must.Contain(t, output, "[1/1] Reload", "is a copy of the plugin", "Restart Nomad", "not ready yet")
	must.Equal(t, "the files after the second run", c.files(), before)

	c.restartNomad()
	must.Contain(t, must.Succeed(t, c.setup()), "nothing for setup to change", "This client is ready")
	c.runsAJob()
}
