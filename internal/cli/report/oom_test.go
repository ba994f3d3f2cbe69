package report

import (
	"strings"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/api"
)

func TestHistoryExplainsOutOfMemoryErrors(t *testing.T) {
	const gibibyte = 1 << 30
	task := api.Tenant{Job: "train", Task: "main"}
	command := api.Tenant{Program: "python"}
	for name, c := range map[string]struct {
		history        api.Story
		shares         float64
		errors, needed uint64
		want, absent   []string
	}{
		"a Nomad task in a container": {
			history: api.Story{Tenant: task, ContainerID: "c1"}, shares: 10, errors: 3,
			want:   []string{"3 CUDA out-of-memory", "of 10 GiB", "was 9 GiB", "CUDA context", "12 shares", "count in"},
			absent: []string{"annotation", "prorata resize"},
		},
		"a running command": {
			history: api.Story{ID: "g1", Tenant: command}, shares: 10, errors: 1,
			want: []string{"--shares", "prorata resize g1 --memory 12288MiB"},
		},
		"an ended container": {
			history: api.Story{ContainerID: "c1", Ended: time.Now()}, shares: 10, errors: 1,
			want: []string{"prorata/memory"}, absent: []string{"prorata resize"},
		},
		"a tenant with every share": {
			history: api.Story{Tenant: task}, shares: 80, errors: 1,
			want: []string{"a GPU with more memory"}, absent: []string{"count in"},
		},
		"a known request": {
			history: api.Story{Tenant: task}, shares: 10, errors: 1, needed: 20 * gibibyte,
			want: []string{"at least 20 GiB", "24 shares"},
		},
		"a request beyond the GPU": {
			history: api.Story{Tenant: task}, shares: 10, errors: 1, needed: 81 * gibibyte,
			want: []string{"at least 81 GiB", "a GPU with more memory"}, absent: []string{"count in"},
		},
		"a tenant within its limit": {
			history: api.Story{Tenant: task}, shares: 10,
			absent: []string{"out-of-memory", "Fix"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.history.Devices = []api.StoryDevice{{
				Terms:       api.Terms{Shares: c.shares, DeviceShares: 80, ShareBytes: gibibyte},
				MemoryBytes: uint64(c.shares) * gibibyte,
				Use:         api.Use{PeakMemoryBytes: 9 * gibibyte, Refusals: c.errors, NeededMemoryBytes: c.needed},
			}}
			var output strings.Builder
			if err := Histories(&output, []api.Story{c.history}); err != nil {
				t.Fatal(err)
			}
			for _, text := range c.want {
				if !strings.Contains(output.String(), text) {
					t.Errorf("%q is not in:\n%s", text, &output)
				}
			}
			for _, text := range c.absent {
				if strings.Contains(output.String(), text) {
					t.Errorf("%q is in:\n%s", text, &output)
				}
			}
		})
	}
}
