package dashboard

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"os/user"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/internal/cli/billing"
	"github.com/prorata-gpu/prorata/internal/dashboard"
)

func TestSixTenants(t *testing.T) {
	t.Parallel()
	s := newScene(t, "h100:3").open(t)
	s.AwaitText("main", "No problems", "No tenants yet", "prorata run --shares", "Free shares 300 of 300")
	checkLayout(t, s.Browser, "empty")
	s.populate()
	for _, test := range []struct {
		name string
		run  func(*testing.T, scene)
	}{
		{"the overview", testOverview},
		{"an ended tenant that ran out of memory", testEndedTenant},
		{"search, sort and links", testLinks},
		{"the keyboard", testKeyboard},
		{"dark mode", testDarkMode},
		{"selected text", testSelection},
		{"a stopped hypervisor", testStoppedHypervisor},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, s.open(t)) })
	}
}

func testOverview(t *testing.T, s scene) {
	s.AwaitText("#attention", "1 tenant ran out of GPU memory: finetune-bert", "GPU 2 is cordoned: fan replacement",
		"1 tenant at the memory limit: whisper-batch")
	s.AwaitText("#totals", "GPUs 3 1 cordoned", "Active tenants 5 1 ended", "Free shares 80 of 300, 74 stranded",
		"Cost per hour 4.00")
	s.AwaitText(".gpu:nth-child(3)", "Free shares 0 of 100 60 stranded", "Free memory 0 MiB of 79.2 GiB")
	s.AwaitText(".gpu:nth-child(2)", "Free shares 45 of 100 14 stranded", "Free memory 47.4 GiB of 79.2 GiB",
		"More memory is left than compute")
	me, err := user.Current()
	must.NoError(t, err)
	s.AwaitText(row("vllm-llama-8b"),
		fmt.Sprintf("pid %d · %s", s.tenants["vllm-llama-8b"].Cmd.Process.Pid, me.Username),
		"Throttled", "31.8 GiB of 35.6 GiB", "% of the GPU request 45%, limit 50%")
	s.AwaitValue(listedNames, "finetune-bert, whisper-batch, embeddings, jupyter-lab, nightly-eval, vllm-llama-8b")
	backgrounds := []string{}
	for _, name := range []string{"finetune-bert", "whisper-batch", "embeddings"} {
		backgrounds = append(backgrounds, s.Run(style(row(name), "backgroundColor")))
	}
	must.Equal(t, "the distinct looks of a failed, a full and a healthy row", len(slices.Compact(backgrounds)), 3)
	must.Equal(t, "the tenants' distinct colors", s.Run(
		`new Set([...document.querySelectorAll("tbody .swatch")]`+
			`.map((e) => getComputedStyle(e).backgroundColor)).size`), "6")
	s.Screenshot("dashboard")

	s.Click("#legend summary")
	awaitRedraw(s.Browser)
	s.AwaitText("#legend", "Share A fixed fraction", "Stranded shares No tenant holds them")
	checkLayout(t, s.Browser, "six")
	must.Equal(t, "requests to other origins", s.Run(
		`performance.getEntriesByType("resource").filter(({name}) => !name.startsWith(location.origin)).length`), "0")
	for _, path := range []string{"/overview.json", "/board.json", "/tenant.json?id=" + s.grantOf("embeddings")} {
		_, body := s.Fetch(s.url + path)
		must.Contain(t, body, "embeddings")
		checkAbsent(t, body, secret, s.Dir)
		status, _ := s.Fetch(s.url+path, func(r *http.Request) { r.Method = http.MethodPost })
		must.Equal(t, "the status of a POST", status, http.StatusMethodNotAllowed)
	}
}

func testEndedTenant(t *testing.T, s scene) {
	const name = "finetune-bert"
	s.AwaitText(row(name), "Out of memory", "Ended")
	s.Click(row(name) + " .col-shares")
	s.AwaitText("#events", "1 CUDA out-of-memory error", "a limit of 19.8 GiB", "Ended: its command has exited")
	must.Contain(t, s.Text(".subject"), fmt.Sprint("pid ", s.tenants[name].Cmd.Process.Pid))

	report := s.Chargeback()
	advice := report.Advice[slices.IndexFunc(report.Advice, func(a billing.Advice) bool { return a.Job == name })]
	s.AwaitText("#figures", fmt.Sprintf("Recommended size %d shares", advice.Recommended), advice.Reason)
	billed := report.Rows[slices.IndexFunc(report.Rows, func(r billing.Row) bool { return r.Group["job"] == name })]
	var view dashboard.View
	_, body := s.Fetch(s.url + "/tenant.json?" + s.Run(`location.hash.replace("#tenant", "id")`))
	must.NoError(t, json.Unmarshal([]byte(body), &view))
	must.Equal(t, "its cost", fmt.Sprintf("%.9f", *view.Tenants[0].Cost), fmt.Sprintf("%.9f", billed.Cost))
	s.AwaitText("main", "Recommended size 34 shares", "Fix: request 34 shares (26.9 GiB)", "0.63 per hour",
		"It needed at least 22.4 GiB", "1 out-of-memory error at its limit", "Requested 25 shares",
		"Peak memory 18.4 GiB", "Used 18.4 GiB Limit 19.8 GiB")
	must.Equal(t, "the errors that are marked in the plot", s.Run(`document.querySelectorAll(".mark").length`), "1")
	checkLayout(t, s.Browser, "ended")

	s.Open(s.url + "#tenant=nobody")
	s.AwaitText("main", "Tenant not found")
}

func TestATenantThatNeedsMoreThanItsGPUIsNotAdvisedAShareCount(t *testing.T) {
	t.Parallel()
	s := newScene(t, "a10:1").open(t)
	s.start("huge", "--shares 20").OutOfMemory("take=60GiB")
	s.AwaitText(row("huge"), "needs a larger GPU")
	must.Contain(t, must.Succeed(t, s.Prorata("usage")), "a larger GPU: it needed 60.")
	s.Click(row("huge") + " a")
	s.AwaitText("main", "Fix: use a GPU with more memory", "Recommended size a larger GPU")
	checkAbsent(t, s.Text("main"), "100 shares")
}

func testLinks(t *testing.T, s scene) {
	s.Click("th.col-shares a")
	const byShares = "vllm-llama-8b, nightly-eval, embeddings, jupyter-lab, finetune-bert, whisper-batch"
	s.AwaitValue(listedNames, byShares)
	s.Fill("search", "gpu 2")
	s.AwaitValue(listedNames, "nightly-eval")
	s.Fill("search", "GPU BE")
	s.AwaitValue(listedNames, "embeddings, finetune-bert")
	s.Click(`a.chip[href*="show=active"]`)
	s.AwaitValue(listedNames, "embeddings")
	s.Browser.Reload()
	s.AwaitValue(listedNames, "embeddings")
	must.Equal(t, "the search after a reload", s.Run(`document.getElementById("search").value`), "GPU BE")

	s.Click(row("embeddings") + " a")
	s.AwaitText("main", "Peak memory 7.8 GiB", "Recommended size", "Cost so far", "QoS medium")
	s.Browser.Reload()
	s.AwaitText("h1", "embeddings")
	s.Run("history.back()")
	s.AwaitValue(listedNames, "embeddings")
	s.Run("history.back()")
	s.AwaitValue(listedNames, "embeddings, finetune-bert")

	s.Fill("search", "jupyter")
	s.Click(row("jupyter-lab") + " a")
	s.AwaitText("#figures", "Size 25 shares reserved and charged memory limit 8 GiB its shares would allow 19.8 GiB")
	s.Screenshot("lopsided")
	s.Click("#back")

	s.Fill("search", "nothing like this")
	s.Click(".empty a")
	s.AwaitText("tbody", "embeddings") // until the page is drawn again, its links still have the search
	s.Click(".gpu:nth-child(3) h3 a")
	s.AwaitValue(listedNames, "nightly-eval")
	s.Open(s.url + "#sort=constructor&show=__proto__")
	s.AwaitText("tbody", "nightly-eval", "embeddings")
	must.Equal(t, "the title", s.Run("document.title"), "gpu-01 · prorata")
}

func testKeyboard(t *testing.T, s scene) {
	const focused = "document.activeElement.textContent"
	s.Press("ArrowDown")
	must.Equal(t, "the focus after the down arrow on a new page", s.Run(focused), "finetune-bert")
	s.Browser.Reload()
	s.AwaitText("tbody", "embeddings")
	for presses := 0; s.Run(focused) != "Tenant"; presses++ {
		must.Equal(t, "whether Tab never reaches the table", presses > 30, false)
		s.Press("Tab")
	}
	s.Press("Enter")
	s.AwaitValue(listedNames, "embeddings, finetune-bert, jupyter-lab, nightly-eval, vllm-llama-8b, whisper-batch")
	s.Press("/", "-", "l")
	s.AwaitValue(listedNames, "jupyter-lab, vllm-llama-8b")
	s.Press("ArrowDown", "ArrowDown")
	awaitRedraw(s.Browser)
	must.Equal(t, "the focus after a redraw", s.Run(focused), "vllm-llama-8b")
	must.Equal(t, "its outline", s.Run(style(":focus", "outlineStyle")), "solid")
	s.Press("Enter")
	s.AwaitText("h1:focus", "vllm-llama-8b")
	s.AwaitText(".plots", "Limit 35.6 GiB", "Request 45%", "Limit 50%")
	s.Screenshot("tenant")
	s.Press("Escape")
	s.AwaitText("tbody :focus", "vllm-llama-8b")
	s.AwaitValue(listedNames, "jupyter-lab, vllm-llama-8b")
}

func testDarkMode(t *testing.T, s scene) {
	defer s.Prefer("light")
	for _, view := range []string{"overview", "tenant"} {
		for scheme, background := range map[string]string{"light": "rgb(244, 245, 248)", "dark": "rgb(17, 20, 25)"} {
			s.Prefer(scheme)
			s.AwaitValue(style("body", "backgroundColor"), background)
			s.Screenshot(view + "-" + scheme)
			must.Equal(t, "texts with too little contrast in the "+scheme+" "+view,
				s.Run(must.ReadFile(t, "testdata/contrast.js")), "")
		}
		if view == "overview" {
			s.Click(row("finetune-bert") + " a")
			s.AwaitText("#events", "Ended")
		}
	}
}

func testSelection(t *testing.T, s scene) {
	grant := s.grantOf("nightly-eval")
	s.Run(fmt.Sprintf("getSelection().selectAllChildren(document.querySelector(%q))", row("nightly-eval")+" .note"))
	selected := s.Run("getSelection()")
	must.Contain(t, selected, "pid ")
	// The row changes, and moves up the table and down again.
	must.Succeed(t, s.Prorata("freeze", grant))
	s.AwaitText("tbody tr:nth-child(2)", "nightly-eval", "Paused")
	must.Equal(t, "the selection", s.Run("getSelection()"), selected)
	must.Succeed(t, s.Prorata("thaw", grant))
	s.AwaitText("tbody tr:nth-child(5)", "nightly-eval")
	must.Equal(t, "the selection", s.Run("getSelection()"), selected)
}

func testStoppedHypervisor(t *testing.T, s scene) {
	must.NoError(t, syscall.Kill(s.PID(), syscall.SIGSTOP))
	resume := func() { must.NoError(t, syscall.Kill(s.PID(), syscall.SIGCONT)) }
	defer resume()
	s.AwaitText("[role=alert]", "The hypervisor is not responding. This is the state at")
	s.AwaitText("#updated", "Stale: last updated")
	must.Equal(t, "the look of stale data", s.Run(style("main", "filter")), "grayscale(1)")
	must.Contain(t, s.Text("tbody"), "embeddings")
	s.Screenshot("stale")
	s.Click(row("embeddings") + " a")
	s.AwaitText("main", "All tenants")
	resume()
	s.AwaitText("#updated", "Updated")
	must.Equal(t, "the alert", s.Text("[role=alert]"), "")
}

func TestAwkwardTenantsAndAFailedGPU(t *testing.T) {
	t.Parallel()
	s := newScene(t, "h100:2").open(t)
	const markup = `<img src=x onerror="document.title='injected'">`
	long := strings.Repeat("unbreakable", 20)
	first := s.start("a first", "--use 0 --shares 5")
	s.start("my job", "--use 0 --shares 5")
	s.start("bypass", "--use 0 --shares 2")
	s.start("victim", "--use 1 --shares 5")
	for _, name := range []string{markup, long, "right\u202eleft\x1b[2J"} {
		command := api.JoinCommand([]string{name})
		s.Reserve(api.Request{Shares: 1, Selector: api.Selector{Use: []string{"0"}}, Command: command})
	}
	s.Reserve(api.Request{Shares: 10, Devices: 2, Command: "two-gpus"})
	s.AwaitText("tbody", "a first", "my job", markup, `right\u202eleft\u001b[2J`, "GPU 0, GPU 1 10 × 2")

	const colors = `[...document.querySelectorAll("tbody .who")].filter((e) => e.textContent !== "a first")` +
		`.map((e) => e.textContent + getComputedStyle(e.firstChild).backgroundColor).sort()`
	before := s.Run(colors)
	first.Finish()
	s.AwaitText(row("a first"), "Ended")
	must.Equal(t, "the other tenants' colors", s.Run(colors), before)

	bypass := exec.Command("sh", "-c", rig.WithoutPreload+s.Tree.Probe()+" take=8GiB wait")
	bypass.Env = s.environOf("bypass")
	s.StartLoad(bypass)
	must.Succeed(t, s.Prorata("cordon", "1", "--reason", "<b>RMA</b> pending"))
	must.Succeed(t, s.Prorata("sim", "fault", string(s.Simulator()), "1", "lost"))
	s.AwaitText(".gpu.critical", "Unhealthy Cordoned", "Cordoned: <b>RMA</b> pending", "Utilization unknown")
	s.AwaitText(row("victim"), "GPU unhealthy")
	s.AwaitText("#attention", "GPU 1 is unhealthy", "killed by the enforcer: bypass", "2 tenants on an unhealthy GPU")
	checkLayout(t, s.Browser, "awkward")

	s.Click(row("two-gpus") + " a")
	s.AwaitText("#figures", "reserved and charged on each of 2 GPUs", "on its fullest GPU")
	s.Click("#back")
	s.Click(row("bypass") + " a")
	s.AwaitText("#events", "The enforcer killed 1 process, with 8.8 GiB in use and a limit of 1.6 GiB")
	s.Click("#back")
	s.Click(`tbody a[title^="<img"]`)
	s.AwaitText("h1", markup)
	must.Equal(t, "the title", s.Run("document.title"), markup+" · gpu-01 · prorata")
	must.Equal(t, "injected images", s.Run(`document.querySelectorAll("main img").length`), "0")
}

func TestAHostThatSharesNoGPUSaysSo(t *testing.T) {
	t.Parallel()
	s := newScene(t, "h100:1")
	must.Succeed(t, s.Host.Reload("deviceSharing: [{modelName: [another], sharesPerGpu: 4}]"))
	s = s.open(t)
	s.AwaitText("#attention", "No GPU is shared")
	checkAbsent(t, s.Text("main"), "No problems", "--shares")
}

func TestFourHundredTenants(t *testing.T) {
	t.Parallel()
	s := newScene(t, "h100:8")
	var last api.Reservation
	for range 400 {
		last = s.Reserve(api.Request{Shares: 2, Command: "python train.py"})
	}
	s = s.open(t)
	const rows = `document.querySelectorAll("tbody tr").length`
	s.AwaitValue(rows, "100")
	checkLayout(t, s.Browser, "many")
	s.Fill("search", last.Grant.ID)
	s.AwaitValue(listedNames, "python")
	s.Fill("search", "python")
	s.Click("#tenants .more")
	s.AwaitValue(rows, "400")
	_, body := s.Fetch(s.url + "/overview.json")
	must.Equal(t, "the histories in a poll", strings.Count(body, `"history"`), 8)

	for _, width := range []int{390, 1920} {
		s.Resize(width, 900)
		s.Run(`scrollTo(0, 9000), window.kept = document.querySelector("tbody tr:nth-child(200)")`)
		awaitRedraw(s.Browser)
		must.Equal(t, "the scroll position, and whether a row was kept",
			s.Run("[scrollY, kept.isConnected]"), "9000,true")
	}
	s.Click("tbody tr:nth-child(200) a")
	s.AwaitText("h1:focus", "python")
	s.Run("history.back()")
	s.Await(`document.activeElement.matches("tbody tr:nth-child(200) a") && scrollY > 9000`)
}
