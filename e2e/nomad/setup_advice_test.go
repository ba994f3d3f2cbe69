package nomad

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestSetupAndTheDoctorNameTheRealCause(t *testing.T) {
	t.Parallel()
	c := startNewClient(t, "", true)
	c.newToken(must.ReadFile(t, "../../examples/nomad/policy.hcl"))
	policies, _, err := c.Nomad.ACLPolicies().List(nil)
	must.NoError(t, err)
	token, _, err := c.Nomad.ACLTokens().Create(
		&nomad.ACLToken{Type: "client", Policies: []string{policies[0].Name}, ExpirationTTL: time.Hour}, nil)
	must.NoError(t, err)

	c.refuses(c.setup("--token", token.SecretID), "use --token-from")
	c.refuses(c.setupWithToken(token.AccessorID), "not its Accessor ID")
	c.refuses(c.setupWithToken(`{"SecretID": "`+token.SecretID+`"}`), "SecretID in JSON")

	address, err := c.Agent.Address()
	must.NoError(t, err)
	c.WriteFile("config.yaml", "nomad: {address: unix://"+c.in("stale.sock")+"}")
	c.refuses(c.setupWithToken(token.SecretID), "Nomad is running, but not at", "nomad.address in "+c.in("config.yaml"),
		"the agent's configuration gives "+address)
	c.WriteFile("config.yaml", "")

	must.Contain(t, must.Fail(t, c.setupWithToken(token.SecretID), "not ready yet").Stdout, "token expires at")
	c.Diagnose("fault nomad-plugin: Nomad has not been restarted", "warning nomad-api: token expires at")
	c.restartNomad()
	c.Diagnose("ok nomad-plugin")

	_, err = c.Nomad.Namespaces().Register(&nomad.Namespace{Name: "ml"}, nil)
	must.NoError(t, err)
	job := c.Job("tenant", "raw_exec", "info wait", testbed.Shares(25))
	job.Namespace = new("ml")
	c.Submit(job)
	must.AwaitText(t, func() string {
		if grants := c.Status().Grants; len(grants) > 0 && grants[0].Nomad != nil {
			return grants[0].Nomad.Namespace
		}
		return ""
	}, "ml")
	narrow := c.newToken(`agent { policy = "read" }
		node { policy = "read" }
		namespace "default" { capabilities = ["read-job"] }`)
	c.refuses(c.setupWithToken(narrow), "lacks read-job in namespace ml")
}
