package nomadclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

// maxReadable is how many readable namespaces an inspection looks for, to stay within its caller's time.
const maxReadable = 200

// HostReport is what a running hypervisor knows of its Nomad client.
type HostReport struct {
	// Inspection is nil if it has no address for Nomad.
	Inspection *Inspection
	// Reschedules means that rescheduleAfter is set.
	Reschedules bool
	Plugins     []Plugin
}

// Plugin is a device plugin that is connected to the hypervisor.
type Plugin struct {
	PID, UID   int
	MayReserve bool
	// Unseen are the paths that tasks need, and that are missing from the plugin's mount namespace.
	Unseen []string
}

// Inspection is the result of testing access settings against Nomad's API. It holds no secret.
type Inspection struct {
	Access  Access
	Address string
	// Failure is the first call that failed. The fields below have whatever was read before it.
	Failure *Failure
	// Agent is nil if the address is that of another host's agent.
	Agent *Agent
	Node  *NodeState
	// Readable are the namespaces whose jobs the token may read. In NoLifecycle it lacks alloc-lifecycle.
	Readable, NoLifecycle []string
	// Narrowed means that there may be other namespaces, which Nomad hides from the token.
	Narrowed bool
	// TokenExpires is zero unless the token has a TTL.
	TokenExpires time.Time `json:",omitzero"`
}

// Failure is a call that failed.
type Failure struct {
	Kind    FailureKind
	Message string
}

// FailureKind says what has to be fixed.
type FailureKind string

// The kinds of failure.
const (
	Unreachable    FailureKind = "unreachable"
	BadCertificate FailureKind = "certificate"
	Forbidden      FailureKind = "forbidden"
	NotAClient     FailureKind = "not-a-client"
	UnknownNode    FailureKind = "unknown-node"
)

// Agent is the part of an agent's loaded config that bears on prorata.
type Agent struct {
	PluginDir string
	Plugins   []PluginBlock
	// Files are the config files that it has loaded.
	Files []string
}

// PluginBlock is a plugin block. Of its config, which may hold secrets, it has only these keys.
type PluginBlock struct {
	Name   string
	Config struct {
		Enabled  any `json:"enabled"`
		Socket   any `json:"socket"`
		Endpoint any `json:"endpoint"`
		Ignored  any `json:"ignored_gpu_ids"`
	}
}

// NodeState is a node as Nomad's servers have it.
type NodeState struct {
	Name, Status, SchedulingEligibility string
	Drivers                             map[string]struct{ Detected, Healthy bool }
	NodeResources                       struct{ Devices []*nomad.NodeDeviceResource }
	ReservedResources                   struct{ Memory struct{ MemoryMB uint64 } }
}

// Inspect makes the calls that watching the node needs, and changes nothing. It is safe to call concurrently with the
// other methods.
func (n *Node) Inspect(ctx context.Context) Inspection {
	found := Inspection{Access: n.access, Address: redact(n.client.Address())}
	found.Access.Address = redact(found.Access.Address)
	found.Failure = found.fill(ctx, n.client)
	return found
}

// Uses reports whether an inspection was made with these settings.
func (i Inspection) Uses(access Access) bool {
	access.Address = redact(access.Address)
	return i.Access == access
}

// Hides reports whether the token is known to be unable to read a namespace's jobs.
func (i Inspection) Hides(namespace string) bool {
	return i.Narrowed && len(i.Readable) < maxReadable && !slices.Contains(i.Readable, namespace)
}

// ExpiryNotice says when the token expires, and what happens then. It returns "" for a token that has no TTL.
func (i Inspection) ExpiryNotice() string {
	if i.TokenExpires.IsZero() {
		return ""
	}
	return "the ACL token expires at " + i.TokenExpires.UTC().Format("2006-01-02 15:04 MST") + ". After that, " +
		"tasks keep their grants when they end, and new tasks start without their volume_mount blocks"
}

func redact(address string) string {
	if parsed, err := url.Parse(address); err == nil {
		return parsed.Redacted()
	}
	return address
}

func (i *Inspection) fill(ctx context.Context, client *nomad.Client) *Failure {
	query := new(nomad.QueryOptions).WithContext(ctx)
	id := i.Access.NodeID
	if id == "" {
		var self struct {
			Config Agent
			Stats  map[string]map[string]string
		}
		if _, err := client.Raw().Query("/v1/agent/self", &self, query); err != nil {
			return i.failure("agent:read", err)
		}
		i.Agent = &self.Config
		id = self.Stats["client"]["node_id"]
		if id == "" {
			return &Failure{NotAClient, fmt.Sprintf("the agent at %s is not a Nomad client", i.Address)}
		}
	}

	const idLength = 36 // Nomad answers a short id with an internal error
	var node NodeState
	_, err := client.Raw().Query("/v1/node/"+url.PathEscape(id), &node, query)
	if notFound(err) || (StatusOf(err) == http.StatusInternalServerError && len(id) != idLength) {
		return &Failure{UnknownNode, "Nomad has no node " + id}
	} else if err != nil {
		return i.failure("node:read", err)
	}
	i.Node = &node

	i.Readable, err = readableNamespaces(ctx, client)
	if err != nil {
		return i.failure("read-job", err)
	}
	if len(i.Readable) == 0 {
		return &Failure{Forbidden, "the ACL token lacks read-job in every namespace, so the grants of finished tasks " +
			"are not released"}
	}
	rules, err := rulesOf(ctx, client)
	if err != nil {
		return i.failure("permission to read its own policies", err)
	}
	i.NoLifecycle = slices.DeleteFunc(slices.Clone(i.Readable), func(name string) bool {
		return rules.allow(name, "alloc-lifecycle")
	})
	i.Narrowed = !rules.allowEverywhere("read-job")
	// Without ACLs there is no token to describe.
	if token, _, err := client.ACLTokens().Self(query); err == nil && token.ExpirationTime != nil {
		i.TokenExpires = *token.ExpirationTime
	}
	return nil
}

func (i *Inspection) failure(needed string, err error) *Failure {
	if StatusOf(err) == http.StatusForbidden {
		return &Failure{
			Forbidden,
			fmt.Sprintf("Nomad denied the request: the ACL token is missing, has expired or lacks %s: %v", needed, err),
		}
	}
	kind := Unreachable
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		kind = BadCertificate
	}
	return &Failure{kind, fmt.Sprintf("cannot query Nomad at %s: %v", i.Address, err)}
}

// readableNamespaces probes each namespace by requesting a job by name, because a listing silently omits what the token
// may not read.
func readableNamespaces(ctx context.Context, client *nomad.Client) (readable []string, err error) {
	namespaces, _, err := client.Namespaces().List(new(nomad.QueryOptions).WithContext(ctx))
	if err != nil {
		return nil, err
	}
	for _, namespace := range namespaces {
		_, _, err := client.Jobs().Info("prorata-doctor",
			(&nomad.QueryOptions{Namespace: namespace.Name}).WithContext(ctx))
		switch {
		case err == nil || notFound(err):
			readable = append(readable, namespace.Name)
		case StatusOf(err) != http.StatusForbidden:
			return nil, err
		}
		if len(readable) == maxReadable {
			break
		}
	}
	slices.Sort(readable)
	return readable, nil
}
