package operatorrig

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// Operator is a running operator, and the user's endpoint at it.
type Operator struct {
	Endpoint
	*testbed.Daemon
	// URLs has where it serves the "API", the "probes" and the "metrics".
	URLs map[string]string
}

// StartOperator starts an operator with the fleet's operator token.
func (f *Fleet) StartOperator(args ...string) *Operator {
	f.T.Helper()
	cmd := f.Connect(f.Admin.Address(), f.OperatorToken).OperatorCommand()
	o := LaunchOperator(f.T, cmd, args...)
	o.Endpoint = f.Connect(o.URLs["API"], f.UserToken)
	return o
}

// LaunchOperator starts a command on ports of its own choosing, and waits until it is ready.
func LaunchOperator(t testing.TB, cmd *exec.Cmd, args ...string) *Operator {
	t.Helper()
	o := SpawnOperator(t, cmd, args...)
	must.Eventually(t, func() error {
		_, err := Get(http.DefaultClient, o.URLs["probes"]+"/readyz")
		return err
	})
	return o
}

// SpawnOperator waits only until the operator listens.
func SpawnOperator(t testing.TB, cmd *exec.Cmd, args ...string) *Operator {
	t.Helper()
	const free = "127.0.0.1:0"
	cmd.Args = slices.Concat(cmd.Args, []string{
		"--bind-address", free, "--health-probe-bind-address", free, "--metrics-bind-address", free,
		"--log-level", "debug",
	}, args)
	daemon, err := testbed.StartDaemon(cmd, filepath.Join(t.TempDir(), "operator.log"))
	must.NoError(t, err)
	t.Cleanup(func() {
		_ = daemon.Stop(syscall.SIGTERM)
		if t.Failed() {
			t.Logf("the operator's log:\n%s", daemon.Log())
		}
	})
	o := &Operator{Daemon: daemon, URLs: map[string]string{}}
	must.Eventually(t, func() error {
		for _, match := range regexp.MustCompile(`listening: for=(\w+) address=(\S+) tls=(\w+)`).FindAllStringSubmatch(
			daemon.Log(), -1) {
			scheme := "http://"
			if match[3] == "true" {
				scheme = "https://"
			}
			o.URLs[match[1]] = scheme + match[2]
		}
		if len(o.URLs) < 3 {
			return fmt.Errorf("the operator does not listen:\n%s", daemon.Log())
		}
		return nil
	})
	return o
}

// Get returns the body at a URL. Any status but 200 is an error.
func Get(client *http.Client, url string) (string, error) {
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	err = errors.Join(err, response.Body.Close())
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return response.Proto + "\n" + string(body), err
}

// IsLeader reports whether the operator's metrics say that it is the leader.
func (o *Operator) IsLeader() bool {
	metrics, err := Get(http.DefaultClient, o.URLs["metrics"]+"/metrics")
	must.NoError(o.T, err)
	return strings.Contains(metrics, "\nprorata_operator_leader 1\n")
}

// AwaitFree waits until the operator finds just so many nodes for a gang that needs more.
func (o *Operator) AwaitFree(nodes int) {
	o.T.Helper()
	must.Eventually(o.T, func() error {
		probe := GangOf("probe", 1024, "")
		nomadrig.TaskOf(probe).Resources.Devices = nil
		plan, _, err := o.API.Jobs().Plan(probe, false, nil)
		if err == nil && !strings.Contains(plan.Warnings, fmt.Sprintf("but found %d.", nodes)) {
			err = errors.New(plan.Warnings)
		}
		return err
	})
}
