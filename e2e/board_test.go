package e2e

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
	"github.com/prorata-gpu/prorata/internal/dashboard"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

// awaitText waits until something shows all the wanted parts, and returns what it shows.
func awaitText(t testing.TB, look func() string, wanted ...string) (text string) {
	t.Helper()
	eventually(t, func() error {
		text = look()
		for _, want := range wanted {
			if !strings.Contains(text, want) {
				return fmt.Errorf("%q is not in:\n%s", want, text)
			}
		}
		return nil
	})
	return text
}

func TestThePagesAndTop(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:2").following()
	c.host = c.monitored()
	c.up()
	job := testbed.Job(awkwardName, "raw_exec", []string{"/bin/sh", "-c", "(echo take=3696MiB; sleep 1000) | " + c.Tree.Probe() + " -"}, onCard(0, 40))
	job.Name = new("awkward")
	c.submit(job)
	c.awaitJobs(awkwardName)
	lopsided := c.reserve(api.Request{MemoryBytes: 10 * h100Share, ComputePercent: 50, Selector: api.Selector{Use: []string{"1"}}, Command: "/bin/train --key=hunter2"})
	c.probe(lopsided).do("take=624MiB")
	b := startBrowser(t)
	// The job has 4 GiB of its 31.7 GiB, which is 12.6% of a plot that is 110% high.
	const jobsPlot = `document.querySelector('[aria-label="Memory used and given"] .used').getAttribute("points").includes(",97.4")`
	isText := func(t *testing.T) {
		contains(t, b.evaluate("document.body.textContent"), "default/"+awkwardName)
		equal(t, "images and secrets in the page", b.evaluate(`document.images.length + " " + document.body.innerHTML.includes("hunter2")`), "0 false")
	}

	t.Run("the host's page", func(t *testing.T) {
		b.t = t
		b.open(host{c.Host, t}.metricsURL())
		awaitText(t, b.text, "110 of 200 shares free, 40 stranded", "more memory is left than compute", "1 GiB of 7.9 GiB", "0% of 50%", "over the last")
		b.await(`document.querySelector(".bar div").style.width === "40%" && document.getElementById("login").hidden`)
		b.await(jobsPlot)
		isText(t)
		b.photograph("host")
	})
	t.Run("the cluster's page", func(t *testing.T) {
		cmd := c.Prorata("operator")
		cmd.Env = append(cmd.Env, "NOMAD_ADDR="+c.nomad.Address())
		b.t = t
		b.open(launchOperator(t, cmd).urls["API"] + "/prorata/")
		awaitText(t, b.text, "60 of 100 shares free, 0% busy", "There are no gangs.", "4 GiB of 31.6 GiB", "0% of 40%", "over the last",
			"(outside Nomad)", "110 of 200 shares free, 0 stranded")
		b.await(jobsPlot)
		isText(t)
		b.photograph("cluster")
	})
	t.Run("top", func(t *testing.T) {
		tmux := func(args ...string) string {
			cmd := exec.Command(needProgram(t, "tmux"), append([]string{"-f", os.DevNull, "-S", filepath.Join(c.Dir, "tmux")}, args...)...)
			cmd.Env = testbed.Environ("PRORATA_SOCKET="+c.Socket(), "SHELL=/bin/sh")
			return succeed(t, cmd)
		}
		screen := func() string { return tmux("capture-pane", "-p") }
		tmux("new-session", "-d", "-x", "102", "-y", "20", "echo before; "+c.Tree.Program("prorata")+" top; echo status $?; cat")
		defer tmux("kill-server")
		t.Log(awaitText(t, screen, "2 grant(s)", "default/"+awkwardPrinted, "1 GiB of 7.91 GiB  0% of 50%  train",
			"["+strings.Repeat("a", 40)+strings.Repeat(".", 60)+"]", "["+strings.Repeat("a", 10)+strings.Repeat("x", 40)+"."))

		tmux("resize-window", "-x", "42", "-y", "4")
		awaitText(t, screen, "["+strings.Repeat("a", 16)+strings.Repeat(".", 24)+"]")
		tmux("send-keys", "NPage", "NPage", "NPage", "NPage")
		awaitText(t, screen, lopsided.Grant.ID)
		tmux("resize-window", "-x", "102", "-y", "20")
		contains(t, succeed(t, c.Prorata("top")), awkwardPrinted, "40 stranded")
		var picture dashboard.Board
		check(t, json.Unmarshal([]byte(succeed(t, c.Prorata("top", "--json"))), &picture))
		equal(t, "a tenant in JSON", picture.Cards[0].Tenants[0].Name, "default/"+awkwardName+"/"+testbed.TaskName)
		c.crash()
		awaitText(t, screen, "NOT UP TO DATE", "train")
		c.start()
		awaitText(t, screen, "2 grant(s)")
		tmux("send-keys", "q")
		equal(t, "what is left of top", strings.Count(awaitText(t, screen, "status 0"), "GRANT"), 0)
	})
}

func TestTheClusterPageShowsWhatATokenMayRead(t *testing.T) {
	t.Parallel()
	f := startFleet(t, func(string) string { return "h100:2" }, 1)
	o := f.startOperator()
	_, err := f.admin.Namespaces().Register(&nomad.Namespace{Name: "private"}, nil)
	check(t, err)
	hidden := sleeper("hidden", 1, 30)
	hidden.Namespace = new("private")
	_, _, err = f.admin.Jobs().Register(hidden, nil)
	check(t, err)
	o.submit(sleeper("open", 1, 20))
	f.awaitRunning("hidden", 1)
	f.awaitRunning("open", 1)
	o.submit(gangOf("gang", 1, ""))
	defer f.clear()
	defer func() {
		_, _, err := f.admin.Jobs().Deregister("hidden", true, &nomad.WriteOptions{Namespace: "private"})
		check(t, err)
	}()

	see := func(token string) func() string {
		return func() string {
			status, body := host{t: t}.fetch(o.urls["API"]+"/prorata/board.json", func(r *http.Request) { r.Header.Set("X-Nomad-Token", token) })
			var b dashboard.Board
			if json.Unmarshal([]byte(body), &b) != nil {
				return fmt.Sprint(status, " ", body)
			}
			return fmt.Sprint(len(b.Cards), " cards ", body)
		}
	}
	awaitText(t, see(f.server.Token), "2 cards", "private/hidden", "default/open", `"job":"default/gang","phase":"waiting"`)
	reader := f.token("reader", `node { policy = "read" }`+"\n"+`namespace "default" { policy = "read" }`)
	text := awaitText(t, see(reader), "default/open", "default/gang", `"name":"(other namespaces)","shares":30`)
	equal(t, "mentions of another namespace", strings.Count(text, "private")+strings.Count(text, "hidden"), 0)
	awaitText(t, see(f.userToken), "0 cards", "node:read", "default/gang")
	for _, token := range []string{"", "00000000-0000-0000-0000-000000000000"} {
		text := see(token)()
		equal(t, "whether a stranger is shown nothing in "+text, strings.HasPrefix(text, "403") || strings.Contains(text, `"cards":[],"queue":[]`), true)
	}

	b := startBrowser(t)
	b.open(o.urls["API"] + "/prorata/")
	b.enter("token", " "+f.server.Token+" ")
	awaitText(t, b.text, "private/hidden", "0 MiB of 23.7 GiB", "0% of 30%")
	b.enter("token", reader)
	text = awaitText(t, b.text, "(other namespaces)", "default/gang")
	equal(t, "mentions of another namespace", strings.Count(text, "private"), 0)
	b.photograph("token")
	b.call("Page.reload")
	b.await(`performance.getEntriesByType("navigation")[0].type === "reload" && document.body.innerText.includes("default/open")`)
	equal(t, "the token in the address, a cookie or lasting storage", b.evaluate("location.search + document.cookie + localStorage.length"), "0")
	for _, wrong := range []struct{ token, want string }{
		{"00000000-0000-0000-0000-000000000000", "Not up to date"}, {"“" + reader + "”", "that is not a Nomad token"},
	} {
		b.enter("token", wrong.token)
		text = awaitText(t, b.text, wrong.want)
		equal(t, "what is left of the cluster in "+text, strings.Count(text, "default/")+strings.Count(text, "shares free"), 0)
	}
}
