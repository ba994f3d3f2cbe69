package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
)

const (
	nomadLimit = 10 * time.Second
	setAddress = "set nomad.address in /etc/prorata/config.yaml, and run `prorata reload`"
	setPolicy  = "give nomad.tokenFile a token that has the policy of examples/nomad/policy.hcl"
)

// agent is what Nomad's API says of this host.
type agent struct {
	node *nomad.Node
	// config is nil if the agent is another host's.
	config *agentConfig
}

type agentConfig struct {
	PluginDir string
	Plugins   []pluginBlock
}

type pluginBlock struct {
	Name   string
	Config map[string]any
}

// checkAccess makes the calls that the hypervisor makes. It returns the agent if it could be read.
func (h Host) checkAccess(ctx context.Context, status *api.Status) (*agent, []Finding) {
	if h.ConfigError != nil {
		return nil, only(skip("it needs the settings"))
	} else if !h.Nomad.Given() {
		return nil, only(withoutAddress(status))
	}
	connection, err := h.Nomad.Connect()
	if err != nil {
		return nil, only(failure("%v", err).mend("correct the config's nomad section, or the NOMAD_ variables"))
	}
	ctx, cancel := context.WithTimeout(ctx, nomadLimit)
	defer cancel()
	client, address := connection.Own, connection.URL.Redacted()
	query := new(nomad.QueryOptions).WithContext(ctx)

	found, id := &agent{}, h.Nomad.NodeID
	if id == "" {
		var self struct {
			Config agentConfig
			Stats  map[string]map[string]string
		}
		if _, err := client.Raw().Query("/v1/agent/self", &self, query); err != nil {
			return nil, only(refused(address, "agent:read", err))
		}
		if found.config, id = &self.Config, self.Stats["client"]["node_id"]; id == "" {
			return nil, only(failure("the agent at %s is not a client", address).mend("give nomad.address this host's own agent, or set nomad.nodeID"))
		}
	}
	if found.node, _, err = client.Nodes().Info(id, query); statusOf(err) == http.StatusNotFound {
		return nil, only(failure("Nomad has no node %s", id).mend("correct nomad.nodeID if it is set; otherwise wait until the client has joined its servers"))
	} else if err != nil {
		return nil, only(refused(address, "node:read", err))
	}

	var findings []Finding
	if readable, err := readsJobs(ctx, client); err != nil {
		findings = only(refused(address, "read-job", err))
	} else if !readable {
		findings = only(failure("the token may read the jobs of no namespace, so finished tasks keep their grants").mend(setPolicy))
	} else if status != nil && !status.FollowingNomad {
		findings = only(warning("these settings reach %s, but the hypervisor does not follow Nomad", address).mend(setAddress))
	}
	return found, orElse(findings, pass("%s answers for node %s, and the token may read what is needed", address, found.node.Name))
}

func withoutAddress(status *api.Status) Finding {
	switch {
	case status != nil && status.FollowingNomad:
		return pass("the hypervisor follows Nomad, by settings of its own")
	case status != nil && slices.ContainsFunc(status.Grants, func(grant api.Grant) bool { return grant.Nomad != nil }):
		return warning("Nomad's tasks hold grants, and no address of Nomad is set, so they keep them when they finish").mend(setAddress)
	}
	return skip("neither nomad.address nor NOMAD_ADDR is set")
}

// readsJobs asks for a job by name, since a listing hides what the token may not read.
func readsJobs(ctx context.Context, client *nomad.Client) (bool, error) {
	namespaces, _, err := client.Namespaces().List(new(nomad.QueryOptions).WithContext(ctx))
	if err != nil {
		return false, err
	}
	for _, namespace := range namespaces {
		_, _, err := client.Jobs().Info("prorata-doctor", (&nomad.QueryOptions{Namespace: namespace.Name}).WithContext(ctx))
		if err == nil || statusOf(err) == http.StatusNotFound {
			return true, nil
		} else if statusOf(err) != http.StatusForbidden {
			return false, err
		}
	}
	return false, nil
}

func statusOf(err error) int {
	if response, ok := errors.AsType[nomad.UnexpectedResponseError](err); ok {
		return response.StatusCode()
	}
	return 0
}

func refused(address, capability string, err error) Finding {
	if statusOf(err) == http.StatusForbidden {
		return failure("Nomad refuses the token, which needs %s: %v", capability, err).mend(setPolicy)
	}
	var mend string
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		mend = "give nomad.caCert the authority of the agent's certificate, and nomad.tlsServerName a name in it"
	}
	return failure("cannot ask Nomad at %s: %v", address, err).
		mend("%s", cmp.Or(mend, "start Nomad, or correct nomad.address; under TLS it needs https://, and may need nomad.clientCert and nomad.clientKey"))
}
