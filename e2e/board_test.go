package e2e

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/board"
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

// browse returns a page as Chromium has it once its scripts have run. It can reach no other host.
func (h host) browse(address string) string {
	h.t.Helper()
	cmd := exec.Command(needProgram(h.t, "chromium"), "--headless", "--disable-gpu", "--disable-background-networking", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir="+filepath.Join(h.Dir, "chromium"),
		"--virtual-time-budget=1500", "--dump-dom", address)
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // as root it does not start without
	}
	return succeed(h.t, cmd)
}

func TestThePagesAndTop(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "h100:2").following()
	c.host = c.monitored()
	c.up()
	job := testbed.Job(awkwardName, "raw_exec", []string{"/bin/sleep", "1000"}, onCard(0, 40))
	job.Name = new("awkward")
	c.submit(job)
	c.awaitJobs(awkwardName)
	lopsided := c.reserve(api.Request{MemoryBytes: 10 * h100Share, ComputePercent: 50, Selector: api.Selector{Use: []string{"1"}}, Command: "/bin/train --key=hunter2"})
	c.probe(lopsided).do("take=624MiB")
	isText := func(t *testing.T, page string) {
		contains(t, html.UnescapeString(page), "default/"+awkwardName)
		equal(t, "images and secrets in the page", strings.Count(page, "<img")+strings.Count(page, "hunter2"), 0)
	}
	// A title's < is escaped by some versions of Chromium only.
	withoutTitles := func(page string) string { return strings.ReplaceAll(page, `&quot;<img`, "") }

	t.Run("the host's page", func(t *testing.T) {
		h := host{c.Host, t}
		isText(t, withoutTitles(awaitText(t, func() string { return h.browse(h.metricsURL()) },
			"110 of 200 shares free, 40 stranded", "more memory is left than compute", "1 GiB of 7.9 GiB", "0% of 50%", "width: 40%", "<polyline")))
	})
	t.Run("the cluster's page", func(t *testing.T) {
		cmd := c.Prorata("operator")
		cmd.Env = append(cmd.Env, "NOMAD_ADDR="+c.nomad.Address())
		address := launchOperator(t, cmd).urls["API"] + "/prorata/"
		isText(t, withoutTitles(awaitText(t, func() string { return host{c.Host, t}.browse(address) }, "60 of 100 shares free", "There are no gangs.")))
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
			var b board.Board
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
}
