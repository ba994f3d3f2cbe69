package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// secured starts an agent with ACLs and mutual TLS, and a hypervisor that reaches it by the config
// and the policy in examples/. It returns a function that rewrites the policy.
func (c *cluster) secured() (setPolicy func(edit func(string) string)) {
	t := c.t
	for _, args := range []string{"ca create", "cert create -server", "cert create -cli"} {
		cmd := exec.Command(c.agent.Nomad, append([]string{"tls"}, strings.Fields(args)...)...)
		cmd.Dir = c.Dir
		succeed(t, cmd)
	}
	in := func(name string) string { return filepath.Join(c.Dir, name) }
	c.agent.Config += fmt.Sprintf(`
acl { enabled = true }
tls {
  http = true
  verify_https_client = true
  ca_file = %q
  cert_file = %q
  key_file = %q
}`, in("nomad-agent-ca.pem"), in("global-server-nomad.pem"), in("global-server-nomad-key.pem"))
	c.agent.TLS = &nomad.TLSConfig{CACert: in("nomad-agent-ca.pem"), ClientCert: in("global-cli-nomad.pem"), ClientKey: in("global-cli-nomad-key.pem")}
	c.startNomad()
	management, _, err := c.nomad.ACLTokens().Bootstrap(nil)
	check(t, err)
	c.nomad.SetSecretID(management.SecretID)

	policy, err := os.ReadFile("../examples/nomad/policy.hcl")
	check(t, err)
	setPolicy = func(edit func(string) string) {
		_, err := c.nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: "prorata", Rules: edit(string(policy))}, nil)
		check(t, err)
	}
	setPolicy(strings.Clone)
	token, _, err := c.nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"prorata"}}, nil)
	check(t, err)
	c.file("nomad-token", token.SecretID+"\r\n")

	config, err := os.ReadFile("../examples/config/nomad-tls.yaml")
	check(t, err)
	c.Config = strings.Replace(string(config), "https://127.0.0.1:4646", c.nomad.Address(), 1)
	if c.Config == string(config) {
		t.Fatal("the example's address has changed, and would be contacted")
	}
	c.start()
	c.awaitAllShares()
	return setPolicy
}

func TestTheHypervisorFollowsASecuredNomadAndTrustsNoAbsence(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:1")
	setPolicy := c.secured()
	// These tasks do not start CUDA, so nothing but Nomad's word keeps their grants.
	for _, job := range []string{"a", "b", "c"} {
		c.submit(testbed.Job(job, "raw_exec", []string{"/bin/sleep", "1000"}, testbed.Shares(10)))
	}
	c.awaitJobs("a", "b", "c")
	equal(t, "following", c.status().FollowingNomad, true)
	c.stopJob("a")
	c.awaitJobs("b", "c")

	// A listing that the ACL has filtered, and then one that fails.
	setPolicy(func(rules string) string { return strings.Replace(rules, `namespace "*"`, `namespace "other"`, 1) })
	c.stopJob("b")
	c.awaitWarning(`read namespace "default", which needs read-job`)
	c.awaitJobs("b", "c")
	setPolicy(func(rules string) string { return strings.Replace(rules, "node {", "quota {", 1) })
	c.awaitWarning("node:read")
	c.awaitJobs("b", "c")

	// Nomad forgets the stopped job before the hypervisor can see how it ended.
	stopped := c.awaitStatus("b", nomad.AllocClientStatusComplete)
	_, _, err := c.nomad.Jobs().Deregister("b", true, nil)
	check(t, err)
	eventually(t, func() error {
		check(t, c.nomad.System().GarbageCollect())
		if _, _, err := c.nomad.Allocations().Info(stopped.ID, nil); err == nil {
			return errors.New("the allocation has not been collected")
		}
		return nil
	})
	setPolicy(strings.Clone)
	c.awaitJobs("c")
}
