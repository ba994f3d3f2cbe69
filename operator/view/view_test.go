package view

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/operator/cluster"
	"github.com/prorata-gpu/prorata/operator/internal/fakenomad"
	"github.com/prorata-gpu/prorata/operator/jobspec"
)

func newView(t *testing.T, server *fakenomad.Server) (*View, *fakenomad.Log) {
	log := &fakenomad.Log{}
	selects := func(node *cluster.Node) bool { return node.Name != "skipped" }
	return New(server.Connect(t).Own, selects, log.Logger()), log
}

func startView(t *testing.T, server *fakenomad.Server) (*View, *fakenomad.Log) {
	v, log := newView(t, server)
	var running sync.WaitGroup
	running.Go(func() { v.Run(t.Context()) })
	t.Cleanup(running.Wait)
	synctest.Wait()
	return v, log
}

// pinnedGang returns a job with one member that takes 40 shares on a node.
func pinnedGang(t *testing.T, node string) *nomad.Job {
	job, err := jobspec.Parse([]byte(`{"ID": "gang", "Meta": {"prorata_gang": "true"}, "TaskGroups": [{"Name": "g",
		"Tasks": [{"Name": "t", "Resources": {"Devices": [{"Name": "nvidia/share", "Count": 40}]}}]}]}`))
	if err != nil {
		t.Fatal(err)
	}
	gangs, _ := job.WantedGangs(time.Now())
	gangs[0].Nodes = []string{node}
	job.Pin(gangs[0])
	return job.Job
}

// expectView compares each node's free shares, and then the jobs.
func expectView(t *testing.T, v *View, want string) {
	t.Helper()
	synctest.Wait()
	var words []string
	for _, site := range v.Snapshot().Sites {
		words = append(words, fmt.Sprint(site.Name, "=", site.Free.Instances[0]))
	}
	for _, job := range v.Snapshot().Jobs {
		words = append(words, job.Key().String())
	}
	if got := strings.Join(words, " "); got != want {
		t.Errorf("the view is %q, want %q", got, want)
	}
}

func TestEventsAndListingsGiveTheSameView(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fakenomad.New(t, "a0", "skipped")
		streamed, _ := startView(t, server)
		listed, _ := newView(t, server)
		for _, step := range []struct {
			change func()
			want   string
		}{
			{func() { server.AddNode("a1") }, "a0=100 a1=100"},
			{func() { server.Register(pinnedGang(t, "a1")) }, "a0=100 a1=60 default/gang"},
			{func() { server.LoseNode("a1") }, "a0=100 a1=100 default/gang"},
			{func() { server.Register(pinnedGang(t, "a0")) }, "a0=60 a1=100 default/gang"},
			{func() { server.Purge("gang") }, "a0=100 a1=100"},
			{func() { server.RemoveNode("a1") }, "a0=100"},
		} {
			step.change()
			expectView(t, streamed, step.want)
			if err := listed.Sync(t.Context()); err != nil {
				t.Fatal(err)
			}
			expectView(t, listed, step.want)
		}
	})
}

func TestANewNamespaceReopensTheStreamButRefetchesNoNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fakenomad.New(t, "a0")
		startView(t, server)
		server.AddNamespace()
		time.Sleep(2 * namespacesPeriod)
		streams := server.Count(fakenomad.Call{Route: fakenomad.EventStream})
		fetches := server.Count(fakenomad.Call{Route: fakenomad.ReadNode})
		if streams != 2 || fetches != 1 {
			t.Errorf("there were %d streams and %d fetches of the node", streams, fetches)
		}
	})
}

func TestWithoutAStreamTheViewPolls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fakenomad.New(t)
		server.Deny(fakenomad.Call{Route: fakenomad.EventStream})
		v, _ := startView(t, server)
		server.AddNode("a0")
		time.Sleep(minRetryDelay)
		expectView(t, v, "a0=100")
		if _, err := v.Heard(); !errors.Is(err, errStreamRefused) {
			t.Errorf("the view reports %v", err)
		}
	})
}

func TestEachOutageIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fakenomad.New(t, "a0")
		v, log := startView(t, server)
		for outage := 1; outage <= 2; outage++ {
			server.Fail(fakenomad.Call{}, http.StatusBadGateway, "down")
			time.Sleep(4 * maxRetryDelay)
			server.Recover()
			time.Sleep(2 * maxRetryDelay)
			_, err := v.Heard()
			if err != nil || log.Count("cannot watch") != outage || log.Count("watching Nomad") != outage {
				t.Fatalf("after %d outages, the view reports %v, and the log is:\n%s", outage, err, log)
			}
		}
	})
}

func TestADenialNamesItsCause(t *testing.T) {
	for _, test := range []struct {
		status     int // of the request for the token itself, or zero if that works
		body, want string
	}{
		{0, "", "needs node:read"},
		{http.StatusUnauthorized, "Unauthorized", "no ACL token is set"},
		{http.StatusForbidden, "Permission denied", "unknown to Nomad"},
		{http.StatusInternalServerError, "ACL token expired", "has expired"},
		{http.StatusInternalServerError, "allocation is terminal", "an allocation that has ended"},
	} {
		server := fakenomad.New(t)
		server.Deny(fakenomad.Call{Route: fakenomad.ListNodes})
		server.Fail(fakenomad.Call{Route: fakenomad.ReadOwnToken}, test.status, test.body)
		v, _ := newView(t, server)
		err := v.Sync(t.Context())
		if Status(err) != http.StatusForbidden || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}
