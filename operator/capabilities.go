package operator

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/wait"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

const (
	capabilityPeriod = 5 * time.Minute
	// capabilityRetry replaces capabilityPeriod while something is missing, so that a fix shows soon.
	capabilityRetry = 15 * time.Second

	// probeJob names a job that is only ever read and planned. It need not exist.
	probeJob  = "prorata-capability-check"
	policyFix = "apply the policy in examples/operator/policy.hcl"
)

// capabilityProbes each make a request that changes nothing, and that Nomad denies without the capability.
var capabilityProbes = []struct {
	capability, effect string
	try                func(context.Context, *nomad.Client, string) error
}{
	{"list-jobs", "gangs there are not queued", tryListJobs},
	{"read-job", "shares in use there are counted as free", tryReadJob},
	{"submit-job", "gangs there are not released", tryPlanJob},
}

func tryListJobs(ctx context.Context, client *nomad.Client, namespace string) error {
	_, _, err := client.Jobs().List((&nomad.QueryOptions{Namespace: namespace, Prefix: probeJob}).WithContext(ctx))
	return err
}

func tryReadJob(ctx context.Context, client *nomad.Client, namespace string) error {
	_, _, err := client.Jobs().Info(probeJob, (&nomad.QueryOptions{Namespace: namespace}).WithContext(ctx))
	return err
}

// tryPlanJob needs a valid job, since Nomad validates before it checks the token. The plan-job capability also passes
// this probe.
func tryPlanJob(ctx context.Context, client *nomad.Client, namespace string) error {
	group := nomad.NewTaskGroup("group", 0).AddTask(nomad.NewTask("task", "exec"))
	job := nomad.NewBatchJob(probeJob, probeJob, "", 1).AddTaskGroup(group)
	_, _, err := client.Jobs().Plan(job, false, (&nomad.WriteOptions{Namespace: namespace}).WithContext(ctx))
	return err
}

// capabilityCheck warns of what the operator's token lacks in a namespace. Nomad's listings silently leave out what a
// token may not see, and a missing right to submit would otherwise show only when a gang is due.
type capabilityCheck struct {
	client   *nomad.Client
	warnings *warnings
	log      hclog.Logger
}

func (c capabilityCheck) run(ctx context.Context) {
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		pause = capabilityRetry
		if c.check(ctx) {
			pause = capabilityPeriod
		}
	}
}

// check reports whether the token has every capability that it needs. It logs nothing if Nomad is unreachable, because
// the view reports that.
func (c capabilityCheck) check(ctx context.Context) (complete bool) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	namespaces, _, err := c.client.Namespaces().List(new(nomad.QueryOptions).WithContext(ctx))
	if err != nil {
		return false
	}
	complete = len(namespaces) > 0
	for _, probe := range capabilityProbes {
		var denied []string
		for _, namespace := range namespaces {
			err := probe.try(ctx, c.client, namespace.Name)
			if nomadclient.StatusOf(err) == http.StatusForbidden {
				denied = append(denied, namespace.Name)
			} else if err != nil && nomadclient.StatusOf(err) == 0 {
				return false
			}
		}
		if len(denied) == 0 {
			c.warnings.set(probe.capability, "")
			continue
		}
		complete = false
		text := fmt.Sprintf("the token lacks %s in %d namespace(s), so %s; %s",
			probe.capability, len(denied), probe.effect, policyFix)
		if c.warnings.set(probe.capability, text) {
			c.log.Warn(text, "namespaces", fmt.Sprint(denied))
		}
	}
	return complete
}
