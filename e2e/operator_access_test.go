package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
	"github.com/prorata-gpu/prorata/scheduler/tor"
)

func TestTheOperatorKeepsMutualTLSMutual(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	c.secured()
	in := func(name string) string { return filepath.Join(c.Dir, name) }
	_, err := c.nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: "operator", Rules: readText(t, operatorExamples+"policy.hcl")}, nil)
	check(t, err)
	token, _, err := c.nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"operator"}}, nil)
	check(t, err)
	command := func() *exec.Cmd {
		cmd := c.Prorata("operator", "--token-file", c.file("operator-token", token.SecretID+"\n"))
		cmd.Env = append(cmd.Env, "NOMAD_ADDR="+c.nomad.Address(), "NOMAD_CACERT="+c.agent.TLS.CACert,
			"NOMAD_CLIENT_CERT="+c.agent.TLS.ClientCert, "NOMAD_CLIENT_KEY="+c.agent.TLS.ClientKey)
		return cmd
	}
	fail(t, command(), "its callers must show one too")

	secure := []string{"--tls-cert", in("global-server-nomad.pem"), "--tls-key", in("global-server-nomad-key.pem"), "--tls-client-ca", in("nomad-agent-ca.pem"), "--metrics-secure"}
	o := launchOperator(t, command(), secure...)
	register := func(token string, config *nomad.TLSConfig) error {
		client, err := nomad.NewClient(&nomad.Config{Address: o.urls["API"], SecretID: token, TLSConfig: config})
		check(t, err)
		_, _, err = client.Jobs().Register(testbed.Job("sized", "raw_exec", []string{"/bin/sleep", "1000"}).SetMeta("prorata_memory", "8GiB"), nil)
		return err
	}
	if register(token.SecretID, &nomad.TLSConfig{CACert: c.agent.TLS.CACert}) == nil {
		t.Fatal("a caller with no certificate got in")
	}
	contains(t, fmt.Sprint(register("", c.agent.TLS)), "403")
	check(t, register(token.SecretID, c.agent.TLS))
	c.awaitJobs("sized")

	authority := x509.NewCertPool()
	authority.AppendCertsFromPEM([]byte(readText(t, c.agent.TLS.CACert)))
	scraper := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority}, ForceAttemptHTTP2: true}}
	defer scraper.CloseIdleConnections()
	for protocol, o := range map[string]*operatorProcess{"HTTP/1.1": o, "HTTP/2.0": launchOperator(t, command(), append(secure, "--enable-http2")...)} {
		metrics, err := get(scraper, o.urls["metrics"]+"/metrics")
		check(t, err)
		contains(t, metrics, protocol+"\n", "prorata_operator_leader 1")
	}
}

func TestWhatIf(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	example := readText(t, operatorExamples+"what-if.json")
	ask := func(text string, args ...string) *exec.Cmd {
		return h.Prorata(append([]string{"place", "--what-if", h.file("question.json", text)}, args...)...)
	}
	answer := func(text string) string {
		var plan tor.Plan
		check(t, json.Unmarshal([]byte(succeed(t, ask(text, "--json"))), &plan))
		return fmt.Sprint(plan.Outcome, plan.Servers)
	}
	equal(t, "the answer", answer(example), "placed[A0 A1 B3 A3 B0 B1]")
	equal(t, "the answer as Windows saves the question", answer("\ufeff"+strings.ReplaceAll(example, "\n", "\r\n")), answer(example))
	equal(t, "the answer with no room", answer(strings.Replace(example, "[3]", "[]", 1)), "waits[]")
	equal(t, "the answer to a wrong label", answer(strings.Replace(example, "large-model-schema", "big", 1)), "refused[]")
	contains(t, succeed(t, ask(example)), "placed: beside the survivors", "2     B3")

	for want, text := range map[string]string{
		"question.json:11: \"job.members\" cannot be a JSON string": strings.Replace(example, "6,", `"six",`, 1),
		"question.json:4: not valid JSON":                           strings.Replace(example, "2,", "2", 1),
		`unknown field "memebrs"`:                                   strings.Replace(example, "members", "memebrs", 1),
		"more follows the question":                                 example + example,
		"ends in the middle":                                        example[:40],
		"the file is empty":                                         "",
	} {
		fail(t, ask(text), want)
	}
}
