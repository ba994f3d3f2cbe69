package nomad

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/nomadrig"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// commandEntry is a line of the help that lists a subcommand, in whichever group.
var commandEntry = regexp.MustCompile(`(?m)^  ([a-z-]+) +[A-Z][a-z]`)

// commandTree returns every command, as its help lists them.
func commandTree(h rig.Host, path ...string) (commands []string) {
	_, usage, _ := strings.Cut(must.Succeed(h.T, h.Prorata(append(path, "--help")...)), "Usage:\n")
	for _, entry := range commandEntry.FindAllStringSubmatch(usage, -1) {
		if name := entry[1]; name != "help" && name != "completion" {
			sub := append(slices.Clone(path), name)
			commands = append(append(commands, strings.Join(sub, " ")), commandTree(h, sub...)...)
		}
	}
	return commands
}

func TestEveryCommandThatReportsHasJSON(t *testing.T) {
	t.Parallel()
	c := nomadrig.NewCluster(t, "h100:2").Following().Up()
	grant := c.Reserve(api.Request{MemoryBytes: 4 * rig.GiB}).Grant.ID
	worker := string(remoterig.StartWorker(c.Host).Control)
	config, job := filepath.Join(c.Dir, "config.yaml"), "../../examples/nomad/quarter.nomad.hcl"

	// These are daemons, groups of commands, interactive, or print nothing of their own.
	silent := []string{
		"hypervisor", "operator", "worker", "job", "sim", "run", "sim run", "sim fault", "release", "worker resume",
		"setup", "setup nomad", "setup undo", "swap",
	}
	reporters := [][2]string{
		{"status"}, {"top"}, {"usage"}, {"queue"}, {"reload"},
		{"discover", "--sim t4:1 --config " + config},
		{"doctor", strings.Join(c.Doctor().Args[2:], " ")},
		{"explain", grant}, {"resize", grant + " --memory 2GiB"}, {"freeze", grant}, {"thaw", grant},
		{"cordon", "1"}, {"uncordon", "1"}, {"clear-fault", "1"}, {"place", "--shares 5"},
		{"simulate", "--nodes ../../examples/simulate/nodes.csv --jobs ../../examples/simulate/jobs.csv --in-order"},
		{"sim status", string(c.Simulator())},
		{"worker clients", "-s " + worker}, {"worker drain", "-s " + worker},
		{"job plan", job}, {"job run", job}, {"can-remove"},
		{"maintenance"}, {"maintenance begin"}, {"maintenance end"},
	}
	// These need an operator or a swap region, whose tests read their JSON.
	known := append(slices.Clone(silent), "quota", "swap out", "swap in")
	for _, reporter := range reporters {
		known = append(known, reporter[0])
		cmd := c.Prorata(strings.Fields(reporter[0] + " " + reporter[1] + " --json")...)
		cmd.Env = append(cmd.Env, c.Env...)
		result := must.Run(t, cmd)
		var object map[string]any
		if err := json.Unmarshal([]byte(result.Stdout), &object); err != nil || len(object) == 0 {
			t.Errorf("%s --json has not printed one object (%v): %+v", reporter[0], err, result)
		}
	}
	must.Equal(t, "the commands", strings.Join(slices.Sorted(slices.Values(commandTree(c.Host))), ", "),
		strings.Join(slices.Sorted(slices.Values(known)), ", "))
}
