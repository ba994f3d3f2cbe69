package dashboard

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/browser"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// cluster has one node with two GPUs, and jobs in the namespaces "default" and "private".
type cluster struct {
	*operatorrig.Fleet
	node rig.Host
	url  string
	// reader may read nodes and the default namespace.
	reader string
}

func startCluster(t *testing.T) cluster {
	f := operatorrig.StartFleet(t, func(string) string { return "h100:2" }, 1)
	o := f.StartOperator()
	c := cluster{
		Fleet: f, node: rig.Host{Host: f.Clients["a0"].Host, T: t}, url: o.URLs["API"] + "/prorata/",
		reader: f.NewToken("reader", `node { policy = "read" }`+"\n"+`namespace "default" { policy = "read" }`),
	}
	prices := c.node.WriteFile("prices.yaml", must.ReadFile(t, catalog))
	must.Succeed(t, c.node.Reload("gpuInfoConfig: %s", prices))
	_, err := f.Admin.Namespaces().Register(&nomad.Namespace{Name: "private"}, nil)
	must.NoError(t, err)
	const stays, fails = "(echo take=3696MiB; sleep 1000) | %s -", "%s take=40GiB; exit 1"
	for _, job := range []struct {
		namespace, name, script string
		shares                  uint64
	}{
		{"default", rig.AwkwardName, stays, 20}, {"default", "crashed", fails, 10},
		{"private", "hidden", stays, 30}, {"private", "hidden-crash", fails, 10},
	} {
		command := []string{"/bin/sh", "-c", fmt.Sprintf(job.script, c.node.Tree.Probe())}
		spec := testbed.Job(job.name, "raw_exec", command, nomadrig.OnGPU(0, job.shares))
		spec.Name, spec.Namespace = new("job"), &job.namespace
		_, _, err := f.Admin.Jobs().Register(spec, nil)
		must.NoError(t, err)
	}
	c.node.Reserve(api.Request{Shares: 15, Selector: api.Selector{Use: []string{"1"}}})
	f.AwaitRunning("hidden", 1)
	f.AwaitRunning(rig.AwkwardName, 1)
	// These end before anyone opens the dashboard.
	for _, job := range []string{"crashed", "hidden-crash"} {
		explain := func() string { return must.Run(t, c.node.Prorata("explain", "--json", job)).Stdout }
		must.AwaitText(t, explain, `"ended"`)
	}
	o.Submit(operatorrig.GangOf("gang", 1, ""))
	return c
}

func (c cluster) fetch(path, token string) string {
	status, body := c.node.Fetch(c.url+path, func(r *http.Request) { r.Header.Set("X-Nomad-Token", token) })
	return fmt.Sprint(status, " ", body)
}

func signIn(b *browser.Browser, token string) {
	b.Fill("token", token)
	b.Press("Enter")
}

func TestTheClusterShowsWhatATokenMayRead(t *testing.T) {
	t.Parallel()
	c, b := startCluster(t), browser.Start(t)
	b.Open(c.url)
	b.AwaitText("main", "Nomad token")
	b.Screenshot("cluster-anonymous")

	signIn(b, " "+c.Server.Token+" ")
	b.AwaitText(row("private/hidden"), "4 GiB of 23.8 GiB", "0% of the GPU request 30%", "GPU 0 a0")
	b.AwaitText("main", `default/=1+1,"<img/src=x>"\u000a\u001b[2J`, "2 tenants ran out of GPU memory",
		"(outside Nomad)", "Free shares 135 of 200", "default/gang Waiting",
		"Cost per hour 1.25 of 2 active tenants unknown for 1 tenant")
	must.Equal(t, "injected images", b.Run(`document.querySelectorAll("main img").length`), "0")
	checkLayout(t, b, "cluster")
	var hiddenIDs []string
	for _, name := range []string{"private/hidden", "private/hidden-crash"} {
		hiddenIDs = append(hiddenIDs, b.Run(fmt.Sprintf("document.querySelector(%q).dataset.tenant", row(name)+" a")))
	}

	// A tenant keeps its address, its name and its history after its job has been purged.
	b.Click(row("private/hidden") + " a")
	b.AwaitText("main", "Used 4 GiB Limit 23.8 GiB", "Recommended size 7 shares", "0.75 per hour")
	_, _, err := c.Admin.Jobs().Deregister("hidden", true, &nomad.WriteOptions{Namespace: "private"})
	must.NoError(t, err)
	b.AwaitText("main", "private/hidden Ended", "Peak memory 4 GiB", "Limit 23.8 GiB")
	b.Screenshot("cluster-tenant")

	signIn(b, c.reader)
	b.AwaitText("main", "Tenant not found")
	b.Click("#back")
	b.AwaitText(row("default/crashed"), "Out of memory", "Failed", "Ended")
	checkAbsent(t, b.Text("body"), "private", "hidden")
	b.Click(row("default/crashed") + " a")
	b.Reload()
	b.AwaitText("main", "1 CUDA out-of-memory error", "It needed at least 40.4 GiB", "Fix: request 62 shares")
	b.Screenshot("cluster-ended")
	must.Equal(t, "the token in the address, a cookie or lasting storage",
		b.Run("location.search + document.cookie + localStorage.length"), "0")

	for _, wrong := range []struct{ token, want string }{
		{"00000000-0000-0000-0000-000000000000", "not accepted"}, {"“" + c.reader + "”", "not a Nomad token"},
	} {
		signIn(b, wrong.token)
		b.AwaitText("main", wrong.want)
		checkAbsent(t, b.Text("body")+b.Run("document.title"), "default/", "shares")
	}
	checkRoutes(t, c, hiddenIDs)
}

// checkRoutes checks that no route, nor Nomad's own stats, names a job to a token that may not read it.
func checkRoutes(t *testing.T, c cluster, hiddenIDs []string) {
	job := operatorrig.Sleeper("hidden-again", 1, 30)
	job.Namespace = new("private")
	_, _, err := c.Admin.Jobs().Register(job, nil)
	must.NoError(t, err)
	for _, path := range []string{"board.json", "overview.json"} {
		must.AwaitText(t, func() string { return c.fetch(path, c.Server.Token) }, "private/hidden-again")
		text := c.fetch(path, c.reader)
		must.Contain(t, text, `"name":"(other namespaces)"`, `"job":"default/gang","phase":"waiting"`)
		checkAbsent(t, text, append(hiddenIDs, "private", "hidden")...)

		text = c.fetch(path, c.UserToken)
		must.Contain(t, text, "node:read", "default/gang")
		checkAbsent(t, text, "H100")
		checkAbsent(t, c.fetch(path, ""), "H100", "default/")
	}
	for _, id := range hiddenIDs {
		must.Contain(t, c.fetch("tenant.json?id="+id, c.Server.Token), "private/hidden")
		checkAbsent(t, c.fetch("tenant.json?id="+id, c.reader), "private", "history", "shares")
	}

	node, err := c.Node("a0")
	must.NoError(t, err)
	stats := must.Succeed(t, c.Connect(c.Admin.Address(), c.reader).CLI("node", "status", "-stats", node.ID))
	_, stats, _ = strings.Cut(stats, "Device Stats")
	stats, _, _ = strings.Cut(stats, "\nAllocations\n")
	must.Contain(t, stats, "[ended]", `"oom_errors":1`)
	checkAbsent(t, stats, "private", "hidden", "crashed")
}
