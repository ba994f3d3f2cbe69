package operator

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
	"github.com/prorata-gpu/prorata/operator/planner"
	"github.com/prorata-gpu/prorata/scheduler/tor"
)

func TestTheOperatorKeepsMutualTLSMutualAndReloadsItsSecrets(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.Secured()
	in := func(name string) string { return filepath.Join(c.Dir, name) }
	_, err := c.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{
		Name: "operator", Rules: must.ReadFile(t, operatorrig.Examples+"policy.hcl"),
	}, nil)
	must.NoError(t, err)
	newToken := func() *nomad.ACLToken {
		token, _, err := c.Nomad.ACLTokens().Create(&nomad.ACLToken{
			Type: "client", Policies: []string{"operator"},
		}, nil)
		must.NoError(t, err)
		return token
	}
	token := newToken()
	copied := func(name, from string) string { return c.WriteFile("operator-"+name, must.ReadFile(t, from)) }
	command := func() *exec.Cmd {
		cmd := c.DaemonCommand("operator", "--token-file", c.WriteFile("operator-token", token.SecretID+"\n"))
		cmd.Env = append(cmd.Env, "NOMAD_ADDR="+c.Nomad.Address(),
			"NOMAD_CACERT="+copied("nomad-ca", c.Agent.TLS.CACert),
			"NOMAD_CLIENT_CERT="+copied("nomad-cert", c.Agent.TLS.ClientCert), "NOMAD_CLIENT_KEY="+copied("nomad-key",
				c.Agent.TLS.ClientKey))
		return cmd
	}
	must.Fail(t, command(), "its callers must show one too")

	secure := []string{
		"--tls-cert", copied("cert", in("global-server-nomad.pem")),
		"--tls-key", copied("key", in("global-server-nomad-key.pem")),
		"--tls-client-ca", copied("client-ca", in("nomad-agent-ca.pem")), "--metrics-secure",
	}
	o := operatorrig.LaunchOperator(t, command(), secure...)
	register := func(token string, config *nomad.TLSConfig) error {
		client, err := nomad.NewClient(&nomad.Config{Address: o.URLs["API"], SecretID: token, TLSConfig: config})
		must.NoError(t, err)
		_, _, err = client.Jobs().Register(
			testbed.Job("sized", "raw_exec", []string{"/bin/sleep", "1000"}).SetMeta("prorata_memory", "8GiB"), nil)
		return err
	}
	if register(token.SecretID, &nomad.TLSConfig{CACert: c.Agent.TLS.CACert}) == nil {
		t.Fatal("a caller with no certificate got in")
	}
	must.Contain(t, fmt.Sprint(register("", c.Agent.TLS)), "403")
	must.NoError(t, register(token.SecretID, c.Agent.TLS))
	c.AwaitJobs("sized")

	authority := x509.NewCertPool()
	authority.AppendCertsFromPEM([]byte(must.ReadFile(t, c.Agent.TLS.CACert)))
	scraper := &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority}, ForceAttemptHTTP2: true},
	}
	defer scraper.CloseIdleConnections()
	for protocol, o := range map[string]*operatorrig.Operator{
		"HTTP/1.1": o, "HTTP/2.0": operatorrig.LaunchOperator(t, command(), append(secure, "--enable-http2")...),
	} {
		metrics, err := operatorrig.Get(scraper, o.URLs["metrics"]+"/metrics")
		must.NoError(t, err)
		must.Contain(t, metrics, protocol+"\n", "prorata_operator_leader 1")
	}

	// The callers' side moves to another authority, and the operator gets another token.
	caller, err := nomad.NewClient(&nomad.Config{
		Address: o.URLs["API"], SecretID: newToken().SecretID, TLSConfig: c.Agent.TLS,
	})
	must.NoError(t, err)
	events, err := caller.EventStream().Stream(t.Context(), map[nomad.Topic][]string{nomad.TopicJob: {"late"}}, 0, nil)
	must.NoError(t, err)
	other := t.TempDir()
	for _, args := range []string{"ca create", "cert create -server", "cert create -cli"} {
		cmd := exec.Command(c.Agent.Nomad, append([]string{"tls"}, strings.Fields(args)...)...)
		cmd.Dir = other
		must.Succeed(t, cmd)
	}
	from := func(name string) string { return filepath.Join(other, name) }
	const guess = "00000000-0000-0000-0000-000000000000"
	c.WriteFile("operator-token", guess)
	copied("cert", from("global-server-nomad.pem"))
	rig.Signal(t, o.PID(), syscall.SIGHUP)
	rig.AwaitLog(t, o.Daemon, "unknown to Nomad", "private key does not match")
	must.NoError(t, register(token.SecretID, c.Agent.TLS))

	second := newToken().SecretID
	c.WriteFile("operator-token", second)
	copied("key", from("global-server-nomad-key.pem"))
	copied("client-ca", from("nomad-agent-ca.pem"))
	rig.AwaitLog(t, o.Daemon, "reloaded the token", "reloaded the certificate", "reloaded the CA certificates")
	_, err = c.Nomad.ACLTokens().Delete(token.AccessorID, nil)
	must.NoError(t, err)
	moved := &nomad.TLSConfig{
		CACert: from("nomad-agent-ca.pem"), ClientCert: c.Agent.TLS.ClientCert, ClientKey: c.Agent.TLS.ClientKey,
	}
	must.Equal(t, "whether the old authority's client is refused", register(second, moved) != nil, true)
	must.Contain(t, fmt.Sprint(tlsAlert(t, o.URLs["API"], moved)), "tls: certificate required")
	moved.ClientCert, moved.ClientKey = from("global-cli-nomad.pem"), from("global-cli-nomad-key.pem")
	must.NoError(t, register(second, moved))

	// Only a token that works can see this job and queue it, and only a stream that has lasted can tell of it.
	late := operatorrig.GangOf("late", 2, "")
	client, err := nomad.NewClient(&nomad.Config{Address: o.URLs["API"], SecretID: second, TLSConfig: moved})
	must.NoError(t, err)
	_, _, err = client.Jobs().Register(late, nil)
	must.NoError(t, err)
	must.NoError(t, (<-events).Err)
	must.Eventually(t, func() error {
		var queue planner.Queue
		if _, err := client.Raw().Query("/v1/prorata/queue", &queue, nil); err != nil || len(queue.Entries) != 1 {
			return errors.Join(fmt.Errorf("the queue is %+v", queue), err)
		}
		return nil
	})
	if log := o.Log(); strings.Contains(log, second) || strings.Contains(log, guess) {
		t.Error("a token was logged")
	}
}

// tlsAlert returns a server's verdict on a client's certificate. net/http cannot be relied on for it: its reader closes
// the connection on the alert, and its writer may then report that instead.
func tlsAlert(t testing.TB, url string, files *nomad.TLSConfig) error {
	t.Helper()
	transport := &http.Transport{TLSClientConfig: &tls.Config{}}
	must.NoError(t, nomad.ConfigureTLS(&http.Client{Transport: transport}, files))
	conn, err := tls.Dial("tcp", strings.TrimPrefix(url, "https://"), transport.TLSClientConfig)
	must.NoError(t, err)
	defer func() { _ = conn.Close() }()
	_, err = conn.Read(make([]byte, 1))
	return err
}

func TestWhatIf(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "")
	example := must.ReadFile(t, operatorrig.Examples+"what-if.json")
	ask := func(text string, args ...string) *exec.Cmd {
		return h.Prorata(append([]string{"place", "--what-if", h.WriteFile("question.json", text)}, args...)...)
	}
	answer := func(text string) string {
		var plan tor.Plan
		must.NoError(t, json.Unmarshal([]byte(must.Succeed(t, ask(text, "--json"))), &plan))
		return fmt.Sprint(plan.Outcome, plan.Servers)
	}
	must.Equal(t, "the answer", answer(example), "placed[A0 A1 B3 A3 B0 B1]")
	must.Equal(t, "the answer as Windows saves the question",
		answer("\ufeff"+strings.ReplaceAll(example, "\n", "\r\n")), answer(example))
	must.Equal(t, "the answer with no room", answer(strings.Replace(example, "[3]", "[]", 1)), "waits[]")
	must.Equal(t, "the answer to a wrong label",
		answer(strings.Replace(example, "large-model-schema", "big", 1)), "refused[]")
	must.Contain(t, must.Succeed(t, ask(example)), "placed: next to the surviving members", "2     B3")

	for want, text := range map[string]string{
		"question.json:11: \"job.members\" cannot be a JSON string": strings.Replace(example, "6,", `"six",`, 1),
		"question.json:4: not valid JSON":                           strings.Replace(example, "2,", "2", 1),
		`unknown field "memebrs"`:                                   strings.Replace(example, "members", "memebrs", 1),
		"text after the JSON object":                                example + example,
		"ends in the middle":                                        example[:40],
		"the file is empty":                                         "",
	} {
		must.Fail(t, ask(text), want)
	}
}
