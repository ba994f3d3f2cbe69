package nomadclient

import (
	"errors"
	"net/http"
	"strings"
)

var errShuttingDown = errors.New("the Nomad agent is shutting down, and no server has answered")

// GuardShutdown wraps a transport to Nomad, so that a request fails unless a server has answered it.
//
// A client agent that is shutting down reports each failed RPC as a success with an empty result: a list is empty, an
// object is not found, and a write seems done. Only the headers tell such a response from a server's.
func GuardShutdown(next http.RoundTripper) http.RoundTripper { return shutdownGuard{next} }

type shutdownGuard struct{ next http.RoundTripper }

func (g shutdownGuard) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := g.next.RoundTrip(request)
	if err == nil && isUnanswered(request, response) {
		_ = response.Body.Close()
		return nil, errShuttingDown
	}
	return response, err
}

func isUnanswered(request *http.Request, response *http.Response) bool {
	if response.Header.Get("X-Nomad-Index") != "0" {
		return false
	}
	if request.Method == http.MethodGet {
		// An empty result for one's own token is an error anyway, and a real one need not have these headers set.
		return response.Header.Get("X-Nomad-KnownLeader") == "false" &&
			!strings.HasSuffix(request.URL.Path, "/v1/acl/token/self")
	}
	// Other writes, such as a plan, may have no index. They are of jobs, which are read again afterwards.
	return strings.Contains(request.URL.Path, "/v1/var/") && response.StatusCode < http.StatusMultipleChoices
}
