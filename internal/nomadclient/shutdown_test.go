package nomadclient

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

func TestAnEmptyResultCountsOnlyIfAServerHasGivenIt(t *testing.T) {
	calls := map[string]func(*nomad.Client) error{
		"a list": func(c *nomad.Client) error {
			_, _, err := c.Nodes().Allocations("node", nil)
			return err
		},
		"a missing object": func(c *nomad.Client) error {
			_, _, err := c.Variables().Peek("missing", nil)
			return err
		},
		"a write": func(c *nomad.Client) error {
			_, _, err := c.Variables().Update(&nomad.Variable{Path: "usage"}, nil)
			return err
		},
	}
	for _, c := range []struct {
		name, index, knownLeader string
		want                     map[string]error
	}{
		{"a leader", "7", "true", nil},
		{"a server with no leader", "7", "false", nil},
		{"an empty table", "0", "true", map[string]error{"a write": errShuttingDown}},
		{"a stopping client", "0", "false", map[string]error{
			"a list": errShuttingDown, "a missing object": errShuttingDown, "a write": errShuttingDown,
		}},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Nomad-Index", c.index)
			w.Header().Set("X-Nomad-KnownLeader", c.knownLeader)
			w.Header().Set("X-Nomad-LastContact", "0")
			if r.URL.Path == "/v1/var/missing" {
				w.WriteHeader(http.StatusNotFound)
			}
			_, _ = w.Write([]byte("null"))
		}))
		t.Cleanup(server.Close)
		connection, err := Access{Address: server.URL}.Connect()
		if err != nil {
			t.Fatal(err)
		}
		for name, call := range calls {
			for _, client := range []*nomad.Client{connection.Own, connection.Bare} {
				if err := call(client); !errors.Is(err, c.want[name]) {
					t.Errorf("%s from %s gives %v, want %v", name, c.name, err, c.want[name])
				}
			}
		}
	}
}
