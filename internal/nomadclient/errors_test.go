package nomadclient

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFailedRequestNamesOnlyTheFixForItsCause(t *testing.T) {
	respond := func(start func(http.Handler) *httptest.Server, status int) string {
		server := start(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		t.Cleanup(server.Close)
		return server.URL
	}
	const token, authority, address = "agent:read", "nomad.caCert", "nomad.address"
	for name, c := range map[string]struct{ address, fix string }{
		"denied":       {respond(httptest.NewServer, http.StatusForbidden), token},
		"untrusted":    {respond(httptest.NewTLSServer, http.StatusOK), authority},
		"unreachable":  {"unix://" + filepath.Join(t.TempDir(), "absent"), address},
		"server error": {respond(httptest.NewServer, http.StatusInternalServerError), ""},
	} {
		node, err := NewNode(Access{Address: c.address})
		if err != nil {
			t.Fatal(err)
		}
		_, err = node.Claims(t.Context(), false)
		if err == nil {
			t.Fatalf("%s: the request succeeded", name)
		}
		for _, fix := range []string{token, authority, address} {
			if named := strings.Contains(err.Error(), fix); named != (fix == c.fix) {
				t.Errorf("%s: whether %q names %s is %t", name, err, fix, named)
			}
		}
	}
}
