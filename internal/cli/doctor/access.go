package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/base/filewatch"
	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const (
	nomadTimeout = 10 * time.Second
	// taskMatchTimeout is how long a hypervisor that follows Nomad may take to match a new grant to its task.
	taskMatchTimeout = 2 * time.Second
	setAddress       = "set nomad.address in /etc/prorata/config.yaml, and run `prorata reload`"
	setPolicy        = "give nomad.tokenFile a token that has the policy in docs/tasks/install.md, and run `prorata reload`"
)

var descriptorPath = regexp.MustCompile(`^/(dev/stdin$|dev/fd/|proc/self/)`)

// nomadClient is what is known of this host's Nomad client.
type nomadClient struct {
	// report comes from the hypervisor. It is nil if the hypervisor could not be queried.
	report *nomadclient.HostReport
	// agent and node are nil if Nomad's API did not give them.
	agent *nomadclient.Agent
	node  *nomadclient.NodeState
}

// isReachable reports whether the hypervisor's own calls to Nomad have all succeeded.
func (c nomadClient) isReachable() bool {
	return c.report != nil && c.report.Inspection != nil && c.report.Inspection.Failure == nil
}

// awaitFollowing waits until the hypervisor follows Nomad, for at most as long as its next retry may take.
func (h Host) awaitFollowing(ctx context.Context) {
	deadline := time.Now().Add(nomadTimeout)
	for time.Now().Before(deadline) {
		status, err := api.NewClient(h.Socket).Status(ctx)
		if err != nil || status.FollowingNomad || !wait.Sleep(ctx, 200*time.Millisecond) {
			return
		}
	}
}

// checkAccess checks the Nomad settings that the hypervisor has loaded, regardless of this shell's variables. It also
// tries the config file if that differs, because the next reload or restart will use it.
func (h Host) checkAccess(ctx context.Context, status *api.Status) (nomadClient, []Finding) {
	var client nomadClient
	var findings []Finding
	if status != nil {
		client.report, findings = h.queryHypervisor(ctx)
	}
	if client.report == nil || client.report.Inspection == nil {
		inspection, own := h.checkOwnAccess(ctx, status, client.report != nil && len(client.report.Plugins) > 0)
		client.agent, client.node = inspection.Agent, inspection.Node
		return client, append(findings, own...)
	}

	loaded := *client.report.Inspection
	client.agent, client.node = loaded.Agent, loaded.Node
	findings = evaluateAccess(loaded, "with the hypervisor's own settings", client.report.Reschedules)
	if h.ConfigError == nil && h.Nomad.Address != "" && !loaded.Uses(h.Nomad) {
		_, pending := h.inspect(ctx)
		findings = append(findings, orDefault(pending,
			warning("the config's nomad section has changed since the hypervisor loaded it").fix("prorata reload"))...)
	} else if len(findings) == 0 && h.ConfigError == nil && h.Nomad.TokenFile != "" {
		findings = h.checkTokenFile(ctx)
	}
	findings = append(findings, checkHiddenTasks(loaded, status)...)
	if len(findings) > 0 {
		return client, findings
	}
	result := pass("%s answers the hypervisor for node %s, and its token may read %s",
		loaded.Address, loaded.Node.Name, readableJobs(loaded))
	if len(loaded.NoLifecycle) > 0 {
		result.Message += ". It lacks alloc-lifecycle, so a task that loses its GPU is reported and not replaced"
	}
	return client, single(result)
}

func readableJobs(found nomadclient.Inspection) string {
	if !found.Narrowed {
		return "the jobs of every namespace"
	}
	return fmt.Sprintf("only the jobs of namespace %.200s. "+
		"A GPU task of any other starts without its volume_mount blocks",
		strings.Join(found.Readable, ", "))
}

// checkHiddenTasks finds GPU tasks in a namespace that the token may not read.
func checkHiddenTasks(found nomadclient.Inspection, status *api.Status) []Finding {
	hidden := 0
	for _, grant := range status.Grants {
		switch {
		case grant.Nomad == nil:
		case grant.Nomad.Job == "" && time.Since(grant.Created) > taskMatchTimeout,
			grant.Nomad.Job != "" && found.Hides(grant.Nomad.Namespace): // it was matched before the policy changed
			hidden++
		}
	}
	if !found.Narrowed || hidden == 0 {
		return nil
	}
	return single(
		warning("%d grant(s) match no task that the token can see: it may read %s, and keeps its grant when it ends",
			hidden, readableJobs(found)).
			fix(`give the token's policy "read-job" in every namespace that runs GPU jobs, and restart those tasks`))
}

// checkTokenFile finds a file that has gone bad since the hypervisor last loaded a token from it.
func (h Host) checkTokenFile(ctx context.Context) []Finding {
	if info, err := os.Stat(h.Nomad.TokenFile); err == nil && !info.Mode().IsRegular() {
		return nil // a pipe can be read only once
	} else if descriptorPath.MatchString(h.Nomad.TokenFile) {
		return nil // the path names a different file in this process
	}
	if _, err := filewatch.Token(h.Nomad.TokenFile); err != nil {
		return single(failure("the hypervisor runs on an older token, and would not start again: %v", err).
			fix("put only the token's secret ID in the file"))
	}
	if !h.Nomad.Given() {
		return nil
	}
	if found, findings := h.inspect(ctx); found.Failure != nil && found.Failure.Kind == nomadclient.Forbidden {
		return findings
	}
	return nil
}

func (h Host) queryHypervisor(ctx context.Context) (*nomadclient.HostReport, []Finding) {
	var report nomadclient.HostReport
	reply, err := api.NewClient(h.Socket).InspectNomad(ctx)
	if err == nil {
		err = json.Unmarshal(reply, &report)
	}
	if errors.Is(err, api.ErrForbidden) {
		return nil, single(warning("this user may not check the hypervisor's own access to Nomad").fix(runAsRoot))
	} else if err != nil {
		return nil, single(warning("the hypervisor does not report on its own access to Nomad: %v", err).
			fix(restartHypervisor))
	}
	return &report, nil
}

// checkOwnAccess calls Nomad from this process. It is the fallback for a hypervisor that is down, has no address for
// Nomad, or cannot be queried.
func (h Host) checkOwnAccess(
	ctx context.Context, status *api.Status, hasPlugin bool,
) (nomadclient.Inspection, []Finding) {
	if h.ConfigError != nil {
		return nomadclient.Inspection{}, single(skip("it needs the settings"))
	} else if !h.Nomad.Given() {
		return nomadclient.Inspection{}, single(checkNoAddress(status, hasPlugin))
	}
	found, findings := h.inspect(ctx)
	switch {
	case len(findings) > 0:
		return found, findings
	case status != nil && !status.FollowingNomad:
		return found, single(warning("these settings reach %s, but the hypervisor does not follow Nomad",
			found.Address).fix(setAddress))
	}
	return found, single(pass("%s answers for node %s, and the token may read %s",
		found.Address, found.Node.Name, readableJobs(found)))
}

// inspect calls Nomad from this process. It returns no findings if all is well.
func (h Host) inspect(ctx context.Context) (nomadclient.Inspection, []Finding) {
	node, err := nomadclient.NewNode(h.Nomad)
	if err != nil {
		return nomadclient.Inspection{}, single(failure("%v", err).
			fix("correct the config's nomad section, or the NOMAD_ variables"))
	}
	ctx, cancel := context.WithTimeout(ctx, nomadTimeout)
	defer cancel()
	found := node.Inspect(ctx)
	return found, evaluateAccess(found, "with the config file's settings", h.Reschedules)
}

func evaluateAccess(found nomadclient.Inspection, settingsSource string, reschedules bool) []Finding {
	if found.Failure != nil {
		return single(failure("%s, %s", settingsSource, found.Failure.Message).fix("%s", fixFor(found.Failure.Kind)))
	}
	if reschedules && len(found.NoLifecycle) > 0 {
		return single(
			failure("%s, rescheduleAfter can move no task of namespace %.200s: the token lacks alloc-lifecycle",
				settingsSource, strings.Join(found.NoLifecycle, ", ")).
				fix(`add "alloc-lifecycle" to the capabilities in the token's policy`))
	}
	return nil
}

func fixFor(kind nomadclient.FailureKind) string {
	switch kind {
	case nomadclient.Forbidden:
		return setPolicy
	case nomadclient.BadCertificate:
		return "give nomad.caCert the authority of the agent's certificate, and nomad.tlsServerName a name in it"
	case nomadclient.NotAClient:
		return "give nomad.address this host's own agent, or set nomad.nodeID"
	case nomadclient.UnknownNode:
		return "give nomad.nodeID, if it is set, the whole id from `nomad node status -self -verbose`; " +
			"otherwise wait until the client has joined its servers"
	}
	return "start Nomad, or correct nomad.address; under TLS it needs https://, " +
		"and may need nomad.clientCert and nomad.clientKey"
}

func checkNoAddress(status *api.Status, hasPlugin bool) Finding {
	isNomadGrant := func(grant api.Grant) bool { return grant.Nomad != nil }
	switch {
	case status != nil && status.FollowingNomad:
		return pass("the hypervisor follows Nomad, by settings of its own")
	case hasPlugin, status != nil && slices.ContainsFunc(status.Grants, isNomadGrant):
		return warning("no address of Nomad is set, so its tasks keep their grants when they finish, " +
			"and start without their volume_mount blocks").fix(setAddress)
	}
	return skip("neither nomad.address nor NOMAD_ADDR is set")
}
