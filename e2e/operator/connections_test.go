package operator

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// limitExceeded is what Nomad logs when it turns a connection away.
const limitExceeded = "Too many concurrent connections"

// abandonedConnections counts the connections that the server still holds although their clients have hung up.
// Nomad counts each against its client's address.
func abandonedConnections(f *operatorrig.Fleet) (count int) {
	const closeWait = "08"
	address, err := url.Parse(f.Admin.Address())
	must.NoError(f.T, err)
	port, err := strconv.Atoi(address.Port())
	must.NoError(f.T, err)
	for line := range strings.Lines(must.ReadFile(f.T, "/proc/net/tcp")) {
		if fields := strings.Fields(line); fields[1] == fmt.Sprintf("0100007F:%04X", port) && fields[3] == closeWait {
			count++
		}
	}
	return count
}

// awaitReadyz waits until /readyz says all of some texts. An error status is part of what it says.
func awaitReadyz(o *operatorrig.Operator, t testing.TB, texts ...string) (body string) {
	t.Helper()
	must.AwaitText(t, func() string {
		text, err := operatorrig.Get(http.DefaultClient, o.URLs["probes"]+"/readyz")
		body = text
		if err != nil {
			body = err.Error()
		}
		return body
	}, texts...)
	return body
}

func TestAnOperatorWithABadTokenSaysWhyAndLeaksNoConnections(t *testing.T) {
	t.Parallel()
	f := operatorrig.StartServer(t, time.Hour)
	_, err := f.Admin.Namespaces().Register(&nomad.Namespace{Name: "payroll"}, nil)
	must.NoError(t, err)
	expiring := func(ttl time.Duration) *nomad.ACLToken {
		token, _, err := f.Admin.ACLTokens().Create(
			&nomad.ACLToken{Type: "client", Policies: []string{"operator"}, ExpirationTTL: ttl}, nil)
		must.NoError(t, err)
		return token
	}
	expired := expiring(time.Second)
	time.Sleep(time.Until(*expired.ExpirationTime))
	policy := must.ReadFile(t, operatorrig.Examples+"policy.hcl")
	without := func(capability string) string {
		return f.NewToken("no-"+capability, strings.Replace(policy, fmt.Sprintf("%q,", capability), "", 1))
	}
	inPayroll := func(name, rule string) string {
		return f.NewToken(name, policy+fmt.Sprintf("\nnamespace \"payroll\" { %s }", rule))
	}

	const unready, ready = "503 Service Unavailable: ", "ok\nwarning: "
	cases := []struct{ token, verdict, cause string }{
		{"", unready, "no ACL token is set"},
		{"11111111-2222-3333-4444-555555555555", unready, "the token is unknown to Nomad"},
		{"hunter2", unready, "neither an ACL token's secret ID nor a workload identity"},
		{expired.SecretID, unready, "the token has expired"},
		{f.UserToken, unready, "needs node:read"},
		{without("list-jobs"), unready, "the token lacks list-jobs in 2 namespace(s)"},
		{without("submit-job"), ready, "the token lacks submit-job in 2 namespace(s)"},
		{inPayroll("denied", `policy = "deny"`), ready, "token lacks read-job in some namespace"},
		{
			inPayroll("unlisted", `capabilities = ["read-job", "submit-job"]`), ready,
			"lacks list-jobs in 1 namespace(s)",
		},
		{
			f.NewToken("no-lock", strings.Replace(policy, "prorata/*", "other/*", 1)), ready,
			"variable prorata/leader",
		},
		{expiring(10 * time.Second).SecretID, "", "the token has expired"},
	}
	operators := make([]*operatorrig.Operator, len(cases))
	for i, c := range cases {
		operators[i] = operatorrig.SpawnOperator(t, f.Connect(f.Admin.Address(), c.token).OperatorCommand(),
			"--leader-elect")
	}
	for i, c := range cases {
		body := awaitReadyz(operators[i], t, c.verdict, c.cause)
		must.Equal(t, "whether /readyz names a namespace in "+body, strings.Contains(body, "payroll"), false)
		rig.AwaitLog(t, operators[i].Daemon, c.cause)
		f.Connect(operators[i].URLs["API"], f.UserToken).Submit(operatorrig.Sleeper(fmt.Sprint("plain", i), 1))
	}
	must.Contain(t, operators[8].Log(), "payroll")

	// Each has been failing and retrying until the last token expired.
	for _, o := range operators {
		must.NoError(t, o.Stop(syscall.SIGTERM))
	}
	must.Eventually(t, func() error {
		// Nomad does not count an event stream, but keeps its socket until there is an event to send.
		f.Direct().Submit(operatorrig.Sleeper("event", 1).SetMeta("at", time.Now().String()))
		if count := abandonedConnections(f); count > 0 {
			return fmt.Errorf("Nomad still holds %d connections", count)
		}
		return nil
	})
	must.Equal(t, "whether Nomad turned a connection away", strings.Contains(f.Server.Log(), limitExceeded), false)
}

// openRequest sends a GET, and leaves its response to the caller.
func openRequest(ctx context.Context, d operatorrig.Endpoint, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, d.Address+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-Nomad-Token", d.Secret)
	return http.DefaultClient.Do(request)
}

// openStreams opens streams that last as long as the test, and returns how many got 200 and the last refusal.
func openStreams(d operatorrig.Endpoint, count int, path string) (opened int, refusal string) {
	var mu sync.Mutex
	var callers sync.WaitGroup
	for range count {
		callers.Go(func() {
			response, err := openRequest(d.T.Context(), d, path) //nolint:bodyclose // it ends with the context
			if err != nil {
				d.T.Error(err)
				return
			}
			mu.Lock()
			defer mu.Unlock()
			if response.StatusCode == http.StatusOK {
				opened++
				return
			}
			text, _ := io.ReadAll(response.Body)
			refusal = response.Status + ": " + string(text)
		})
	}
	callers.Wait()
	return opened, refusal
}

// abandon sends a request on each of so many connections, and hangs up after a moment.
func abandon(d operatorrig.Endpoint, count int, path string) {
	var callers sync.WaitGroup
	for range count {
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(d.T.Context(), 200*time.Millisecond)
			defer cancel()
			if response, err := openRequest(ctx, d, path); err == nil {
				_ = response.Body.Close()
			}
		})
	}
	callers.Wait()
}

func TestCallersCannotExhaustTheOperatorsConnectionsToNomad(t *testing.T) {
	t.Parallel()
	f := operatorrig.StartFleet(t, func(string) string { return "h100:1" }, 1)
	o := f.StartOperator()
	o.Submit(operatorrig.Sleeper("talker", 1, 10))
	f.AwaitLines("talker", "a0: ")
	allocation := f.AwaitRunning("talker", 1)[0].ID
	logs := "/v1/client/fs/logs/" + allocation + "?task=main&type=stdout&follow=true"

	// Nomad stops counting an event stream or an exec session once it is open, so there may be many.
	for range 6 {
		opened, refusal := openStreams(o.Endpoint, 20, "/v1/event/stream?topic=Deployment")
		must.Equal(t, "the event streams that opened "+refusal, opened, 20)
	}
	for range 8 {
		session := rig.StartProbe(t, o.CLI("alloc", "exec", "-t=false", allocation, "/bin/cat"))
		session.Send("hello")
		session.AwaitLine("hello")
	}

	// Nomad's UI abandons a blocking query whenever its user moves on.
	rounds := 0
	must.Eventually(t, func() error {
		abandon(o.Endpoint, 40, "/v1/jobs?index=999999&wait=5m")
		abandon(o.Endpoint, 40, logs)
		rounds++
		if held := abandonedConnections(f); rounds < 5 || held == 0 {
			return fmt.Errorf("Nomad holds %d abandoned queries after %d rounds", held, rounds)
		}
		return nil
	})

	for range 40 {
		upload, err := net.Dial("tcp", strings.TrimPrefix(o.Address, "http://"))
		must.NoError(t, err)
		defer func() { _ = upload.Close() }()
		_, err = io.WriteString(upload, "PUT /v1/jobs/parse HTTP/1.1\r\nHost: operator\r\nContent-Length: 100\r\n\r\n{")
		must.NoError(t, err)
	}

	opened, refusal := openStreams(o.Endpoint, 120, logs)
	if opened == 0 || opened > 28 {
		t.Errorf("%d log streams opened", opened)
	}
	must.Contain(t, refusal, "429", "--max-nomad-connections")

	// Every watcher must learn of a change, whether its query blocks in Nomad or is answered by polling.
	const watchers = 150
	var watching sync.WaitGroup
	var informed atomic.Int32
	ctx, cancel := context.WithCancel(t.Context())
	defer watching.Wait()
	defer cancel()
	_, meta, err := o.API.Jobs().List(nil)
	must.NoError(t, err)
	for range watchers {
		watching.Go(func() {
			for index := meta.LastIndex; ; {
				response, err := openRequest(ctx, o.Endpoint, fmt.Sprintf("/v1/jobs?prefix=by-size&index=%d", index))
				if err != nil {
					return // the test is over, or fails for want of this watcher
				}
				body, _ := io.ReadAll(response.Body)
				_ = response.Body.Close()
				if response.StatusCode != http.StatusOK {
					t.Errorf("a blocking query got %s: %s", response.Status, body)
					return
				}
				if strings.Contains(string(body), "by-size") {
					informed.Add(1)
					return
				}
				index, _ = strconv.ParseUint(response.Header.Get("X-Nomad-Index"), 10, 64)
			}
		})
	}

	must.Succeed(t, f.Direct().CLI("job", "status"))
	must.Succeed(t, o.CLI("job", "run", operatorrig.Examples+"by-size.nomad.hcl"))
	must.Contain(t, must.Succeed(t, o.CLI("alloc", "status", "-stats", allocation)), "running")
	must.Eventually(t, func() error {
		if count := informed.Load(); count < watchers {
			return fmt.Errorf("%d of %d watchers have seen the job", count, watchers)
		}
		return nil
	})
	must.Equal(t, "/readyz", awaitReadyz(o, t, "ok"), "HTTP/1.1\nok\n")
	must.Equal(t, "whether Nomad turned a connection away", strings.Contains(f.Server.Log(), limitExceeded), false)
}
