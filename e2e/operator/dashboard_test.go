package operator

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/operatorrig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func TestThePagesAndTop(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:2").Following()
	c.Host = c.WithMetrics()
	c.Up()
	job := testbed.Job(rig.AwkwardName, "raw_exec",
		[]string{"/bin/sh", "-c", "(echo take=3696MiB; sleep 1000) | " + c.Tree.Probe() + " -"}, nomadrig.OnGPU(0, 40))
	job.Name = new("awkward")
	c.Submit(job)
	c.AwaitJobs(rig.AwkwardName)
	lopsided := c.Reserve(api.Request{
		MemoryBytes:    10 * rig.H100Share,
		ComputePercent: 50,
		Selector:       api.Selector{Use: []string{"1"}},
		Command:        "/bin/train --key=hunter2",
	})
	c.Probe(lopsided).Do("take=624MiB")
	b := startBrowser(t)
	// The job has 4 GiB of its 31.7 GiB, which is 12.6% of a plot that is 110% high.
	const jobsPlot = `document.querySelector('[aria-label="Memory used and given"] ` +
		`.used').getAttribute("points").includes(",97.4")`
	isText := func(t *testing.T) {
		must.Contain(t, b.evaluate("document.body.textContent"), "default/"+rig.AwkwardName)
		must.Equal(t, "images and secrets in the page",
			b.evaluate(`document.images.length + " " + document.body.innerHTML.includes("hunter2")`), "0 false")
	}

	t.Run("the host's page", func(t *testing.T) {
		b.t = t
		b.open(c.In(t).MetricsURL())
		must.AwaitText(t, b.text, "110 of 200 shares free, 40 stranded", "more memory is left than compute",
			"1 GiB of 7.9 GiB", "0% of 50%", "over the last")
		b.await(`document.querySelector(".bar div").style.width === "40%" && document.getElementById("login").hidden`)
		b.await(jobsPlot)
		isText(t)
		b.screenshot("host")
	})
	t.Run("the cluster's page", func(t *testing.T) {
		cmd := c.DaemonCommand("operator")
		cmd.Env = append(cmd.Env, "NOMAD_ADDR="+c.Nomad.Address())
		b.t = t
		b.open(operatorrig.LaunchOperator(t, cmd).URLs["API"] + "/prorata/")
		must.AwaitText(t, b.text, "60 of 100 shares free, 0% busy",
			"There are no gangs.", "4 GiB of 31.6 GiB", "0% of 40%", "over the last",
			"(outside Nomad)", "110 of 200 shares free, 0 stranded")
		b.await(jobsPlot)
		isText(t)
		b.screenshot("cluster")
	})
	t.Run("top", func(t *testing.T) {
		tmux := func(args ...string) string {
			cmd := exec.Command(need.Program(t, "tmux"),
				append([]string{"-f", os.DevNull, "-S", filepath.Join(c.Dir, "tmux")}, args...)...)
			cmd.Env = testbed.Environ("PRORATA_SOCKET="+c.Socket(), "SHELL=/bin/sh")
			return must.Succeed(t, cmd)
		}
		screen := func() string { return tmux("capture-pane", "-p") }
		tmux("new-session", "-d", "-x", "102", "-y", "20",
			"echo before; "+c.Tree.Program("prorata")+" top; echo status $?; cat")
		defer tmux("kill-server")
		t.Log(must.AwaitText(t, screen, "2 grant(s)", "default/"+rig.AwkwardPrinted,
			"1 GiB of 7.91 GiB  0% of 50%  train",
			"["+strings.Repeat("a", 40)+strings.Repeat(".", 60)+"]", "["+strings.Repeat("a",
				10)+strings.Repeat("x", 40)+"."))

		tmux("resize-window", "-x", "42", "-y", "4")
		must.AwaitText(t, screen, "["+strings.Repeat("a", 16)+strings.Repeat(".", 24)+"]")
		tmux("send-keys", "NPage", "NPage", "NPage", "NPage")
		must.AwaitText(t, screen, lopsided.Grant.ID)
		tmux("resize-window", "-x", "102", "-y", "20")
		must.Contain(t, must.Succeed(t, c.Prorata("top")), rig.AwkwardPrinted, "40 stranded")
		var picture dashboard.Snapshot
		must.NoError(t, json.Unmarshal([]byte(must.Succeed(t, c.Prorata("top", "--json"))), &picture))
		must.Equal(t, "a tenant in JSON", picture.Devices[0].Tenants[0].Name,
			"default/"+rig.AwkwardName+"/"+testbed.TaskName)
		c.Crash()
		must.AwaitText(t, screen, "NOT UP TO DATE", "train")
		c.MustStart()
		must.AwaitText(t, screen, "2 grant(s)")
		tmux("send-keys", "q")
		must.Equal(t, "what is left of top", strings.Count(must.AwaitText(t, screen, "status 0"), "GRANT"), 0)
	})
}

func TestTheClusterPageShowsWhatATokenMayRead(t *testing.T) {
	t.Parallel()
	f := operatorrig.StartFleet(t, func(string) string { return "h100:2" }, 1)
	o := f.StartOperator()
	_, err := f.Admin.Namespaces().Register(&nomad.Namespace{Name: "private"}, nil)
	must.NoError(t, err)
	hidden := operatorrig.Sleeper("hidden", 1, 30)
	hidden.Namespace = new("private")
	_, _, err = f.Admin.Jobs().Register(hidden, nil)
	must.NoError(t, err)
	o.Submit(operatorrig.Sleeper("open", 1, 20))
	f.AwaitRunning("hidden", 1)
	f.AwaitRunning("open", 1)
	o.Submit(operatorrig.GangOf("gang", 1, ""))
	defer f.Clear()
	defer func() {
		_, _, err := f.Admin.Jobs().Deregister("hidden", true, &nomad.WriteOptions{Namespace: "private"})
		must.NoError(t, err)
	}()

	see := func(token string) func() string {
		return func() string {
			status, body := rig.Host{T: t}.Fetch(o.URLs["API"]+"/prorata/board.json", func(r *http.Request) {
				r.Header.Set("X-Nomad-Token", token)
			})
			var b dashboard.Snapshot
			if json.Unmarshal([]byte(body), &b) != nil {
				return fmt.Sprint(status, " ", body)
			}
			return fmt.Sprint(len(b.Devices), " cards ", body)
		}
	}
	must.AwaitText(t, see(f.Server.Token), "2 cards", "private/hidden", "default/open",
		`"job":"default/gang","phase":"waiting"`)
	reader := f.NewToken("reader", `node { policy = "read" }`+"\n"+`namespace "default" { policy = "read" }`)
	text := must.AwaitText(t, see(reader), "default/open", "default/gang", `"name":"(other namespaces)","shares":30`)
	must.Equal(t, "mentions of another namespace", strings.Count(text, "private")+strings.Count(text, "hidden"), 0)
	must.AwaitText(t, see(f.UserToken), "0 cards", "node:read", "default/gang")
	for _, token := range []string{"", "00000000-0000-0000-0000-000000000000"} {
		text := see(token)()
		must.Equal(t, "whether an anonymous caller is shown nothing in "+text,
			strings.HasPrefix(text, "403") || strings.Contains(text, `"cards":[],"queue":[]`), true)
	}

	b := startBrowser(t)
	b.open(o.URLs["API"] + "/prorata/")
	b.enter("token", " "+f.Server.Token+" ")
	must.AwaitText(t, b.text, "private/hidden", "0 MiB of 23.7 GiB", "0% of 30%")
	b.enter("token", reader)
	text = must.AwaitText(t, b.text, "(other namespaces)", "default/gang")
	must.Equal(t, "mentions of another namespace", strings.Count(text, "private"), 0)
	b.screenshot("token")
	b.call("Page.reload")
	b.await(`performance.getEntriesByType("navigation")[0].type === "reload" && ` +
		`document.body.innerText.includes("default/open")`)
	must.Equal(t, "the token in the address, a cookie or lasting storage",
		b.evaluate("location.search + document.cookie + localStorage.length"), "0")
	for _, wrong := range []struct{ token, want string }{
		{"00000000-0000-0000-0000-000000000000", "Not up to date"}, {"“" + reader + "”", "that is not a Nomad token"},
	} {
		b.enter("token", wrong.token)
		text = must.AwaitText(t, b.text, wrong.want)
		must.Equal(t, "what is left of the cluster in "+text,
			strings.Count(text, "default/")+strings.Count(text, "shares free"), 0)
	}
}
