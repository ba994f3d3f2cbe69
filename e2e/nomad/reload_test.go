package nomad

import (
	"os"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestNewCredentialsForNomadNeedNoRestart(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:1")
	c.Secured()
	secured := c.Config
	start := func(job string, all ...string) {
		c.Submit(testbed.Job(job, "raw_exec", []string{"/bin/sleep", "1000"}, testbed.Shares(10)))
		c.AwaitJobs(all...)
	}

	tokens, _, err := c.Nomad.ACLTokens().List(nil)
	must.NoError(t, err)
	for _, token := range tokens {
		if token.Type == "client" {
			_, err := c.Nomad.ACLTokens().Delete(token.AccessorID, nil)
			must.NoError(t, err)
		}
	}
	c.AwaitWarning("not watching Nomad's API")
	token, _, err := c.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"prorata"}}, nil)
	must.NoError(t, err)
	c.WriteFile("nomad-token", token.SecretID)
	start("a", "a")

	key, err := os.ReadFile(c.Agent.TLS.ClientKey)
	must.NoError(t, err)
	c.WriteFile("half-a-key.pem", string(key[:len(key)/2]))
	must.Fail(t, c.Reload("%s", strings.Replace(secured, "global-cli-nomad-key.pem", "half-a-key.pem", 1)),
		"half-a-key.pem")
	must.Succeed(t, c.Reload(""))
	c.AwaitWarning("no Nomad address is configured")
	must.Succeed(t, c.Reload("%s", secured))
	start("b", "a", "b")
}
