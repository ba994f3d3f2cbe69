package operator

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/prorata-gpu/prorata/operator/connlimit"
)

const (
	// maxBlockingWait caps the wait of a blocking query. Nomad holds the connection of an abandoned one until its
	// wait is over, which is 5 minutes by default.
	maxBlockingWait = 20 * time.Second
	// prefetchBytes is how much of a request's body must arrive before the request gets a connection to Nomad.
	prefetchBytes = 128 << 10

	eventStreamPath = "/v1/event/stream"
)

// streamPrefixes are the path prefixes of the requests that may stay open indefinitely.
var streamPrefixes = []string{
	eventStreamPath, "/v1/client/fs/logs/", "/v1/client/fs/stream/", "/v1/client/fs/cat/", "/v1/client/fs/readat/",
	"/v1/agent/monitor", "/v1/agent/pprof/", "/debug/pprof/", "/v1/operator/snapshot",
}

func isStream(r *http.Request) bool {
	return slices.ContainsFunc(streamPrefixes, func(prefix string) bool {
		return strings.HasPrefix(r.URL.Path, prefix)
	})
}

func isBlockingQuery(r *http.Request) bool {
	index, _ := strconv.ParseUint(r.URL.Query().Get("index"), 10, 64) // Nomad rejects what does not parse
	return index > 0 && !isStream(r)
}

// proxy is a reverse proxy to Nomad that uses a separate connection pool for each kind of request. It adds no
// credential.
type proxy struct {
	upstream *upstream
	target   *url.URL
	// via is this operator's value of the Via header, which detects proxy loops.
	via  string
	log  hclog.Logger
	fail func(http.ResponseWriter, error)
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if isStream(r) {
		p.send(w, r, p.upstream.streams)
		return
	}
	// All other requests share small pools, so a caller that stalls must not be able to hold a connection.
	start, err := prefetch(w, r)
	if err != nil {
		http.Error(w, "prorata: timed out reading the request", http.StatusRequestTimeout)
		return
	}
	r = r.Clone(r.Context())
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(start), r.Body))
	w = stallGuard{w}
	defer http.NewResponseController(w).SetWriteDeadline(time.Time{}) //nolint:errcheck // see stallGuard

	switch {
	case isBlockingQuery(r):
		p.send(w, r, blockingTransport{p.upstream})
	case strings.HasPrefix(r.URL.Path, "/v1/client/") || r.Header.Get("Upgrade") != "":
		p.send(w, r, p.upstream.clientRequests)
	default:
		p.send(w, r, p.upstream.requests)
	}
}

// send proxies a request over one transport.
func (p *proxy) send(w http.ResponseWriter, r *http.Request, transport http.RoundTripper) {
	var conn net.Conn
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { conn = info.Conn }}
	reverse := httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, Rewrite: p.rewrite,
		ErrorLog:     p.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { p.fail(w, err) },
		ModifyResponse: func(response *http.Response) error {
			if isHijacked(response) {
				connlimit.Exempt(conn)
			}
			explainUnauthorized(response)
			return addNotes(response)
		},
	}
	reverse.ServeHTTP(w, r.WithContext(httptrace.WithClientTrace(r.Context(), trace)))
}

func (p *proxy) rewrite(r *httputil.ProxyRequest) {
	r.SetURL(p.target)
	r.SetXForwarded()
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	r.Out.Header.Add("Via", p.via)
	r.Out.Header.Del("Expect") // an interim response would look like the end of Nomad's work to connlimit
	if r.In.Header.Get("Origin") != "" {
		r.Out.Host = r.In.Host // Nomad compares the two before it opens a browser's websocket
	}
}

// isHijacked reports whether Nomad's handler has taken over the connection, after which Nomad no longer counts it.
// That is so for a websocket, and for the event stream in the versions that send it without chunking.
func isHijacked(response *http.Response) bool {
	if response.StatusCode == http.StatusOK && strings.HasSuffix(response.Request.URL.Path, eventStreamPath) {
		return response.ContentLength < 0 && len(response.TransferEncoding) == 0
	}
	return response.StatusCode == http.StatusSwitchingProtocols
}

// explainUnauthorized replaces the bare 401 that the Task API gives to every request without a token. A browser sends
// no token when it loads the web UI.
func explainUnauthorized(response *http.Response) {
	const bare = "Unauthorized"
	const text = "prorata: this operator reaches Nomad through the Task API, which rejects requests that have no ACL " +
		"token. Set NOMAD_TOKEN. For the web UI and \"nomad login\", use Nomad's own address.\n"
	if response.StatusCode != http.StatusUnauthorized || response.ContentLength != int64(len(bare)) ||
		response.Header.Get("WWW-Authenticate") != "" {
		return
	}
	_ = response.Body.Close()
	response.Body = io.NopCloser(strings.NewReader(text))
	response.ContentLength = int64(len(text))
	response.Header.Set("Content-Length", strconv.Itoa(len(text)))
}

// prefetch reads the start of a request's body, and gives the caller callTimeout to send all of it.
func prefetch(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.ContentLength == 0 {
		return nil, nil
	}
	// net/http clears the deadline at the end of the body.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(callTimeout))
	return io.ReadAll(io.LimitReader(r.Body, prefetchBytes))
}

// stallGuard fails a response whose caller has read nothing for callTimeout.
type stallGuard struct{ http.ResponseWriter }

func (g stallGuard) Write(p []byte) (int, error) {
	// The error is ignored because every net/http server supports deadlines.
	_ = http.NewResponseController(g.ResponseWriter).SetWriteDeadline(time.Now().Add(callTimeout))
	return g.ResponseWriter.Write(p)
}

func (g stallGuard) Unwrap() http.ResponseWriter { return g.ResponseWriter }

// blockingTransport shortens a blocking query's wait. When too many are open it asks without blocking, so the
// caller polls. Nomad's API lets a blocking query return early and unchanged, and its clients then ask again.
type blockingTransport struct{ upstream *upstream }

func (t blockingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		// A transport closes the body even if it sends nothing, and the request may be retried on another transport.
		r = r.Clone(r.Context())
		r.Body = io.NopCloser(r.Body)
	}
	response, err := t.upstream.blocking.RoundTrip(withMaxWait(r, maxBlockingWait))
	if errors.Is(err, connlimit.ErrFull) {
		// The index stays, since some routes use it for more than the wait.
		return t.upstream.requests.RoundTrip(withMaxWait(r, time.Millisecond))
	}
	return response, err
}

// withMaxWait returns a request that blocks for at most limit. Its other parameters keep their exact encoding.
func withMaxWait(r *http.Request, limit time.Duration) *http.Request {
	if text := r.URL.Query().Get("wait"); text != "" {
		wait, err := time.ParseDuration(text)
		if err != nil || wait > 0 && wait <= limit {
			return r // Nomad rejects a malformed wait itself, and treats zero or less as its default
		}
	}
	parameters := slices.DeleteFunc(strings.Split(r.URL.RawQuery, "&"), func(parameter string) bool {
		escaped, _, _ := strings.Cut(parameter, "=")
		name, _ := url.QueryUnescape(escaped)
		return name == "wait"
	})
	r = r.Clone(r.Context())
	r.URL.RawQuery = strings.Join(append(parameters, "wait="+limit.String()), "&")
	return r
}
