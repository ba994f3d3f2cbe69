package connlimit

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"testing"
	"time"
)

// startServer serves /block, which like a blocking query ignores a hang-up, and /stream, which ends with one.
func startServer(t *testing.T, secure bool) (url string, base *http.Transport, arrived, finish chan struct{}) {
	arrived, finish = make(chan struct{}, 8), make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/block":
			arrived <- struct{}{}
			select {
			case <-finish:
			case <-t.Context().Done():
			}
		case "/stream":
			arrived <- struct{}{}
			<-r.Context().Done()
		}
		_, _ = io.WriteString(w, "done")
	}))
	t.Cleanup(server.Close)
	if !secure {
		server.Start()
		return server.URL, &http.Transport{}, arrived, finish
	}
	server.StartTLS()
	dialer := &tls.Dialer{Config: server.Client().Transport.(*http.Transport).TLSClientConfig}
	return server.URL, &http.Transport{DialTLSContext: dialer.DialContext}, arrived, finish
}

func get(ctx context.Context, transport http.RoundTripper, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// abandon hangs up once the server is working on a request.
func abandon(t *testing.T, transport http.RoundTripper, url string, arrived <-chan struct{}) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-arrived
		cancel()
	}()
	if err := get(ctx, transport, url); !errors.Is(err, context.Canceled) {
		t.Fatalf("the abandoned request gave %v", err)
	}
}

func TestAnAbandonedRequestKeepsItsSlotUntilTheServerIsDone(t *testing.T) {
	for name, secure := range map[string]bool{"plain": false, "TLS": true} {
		t.Run(name, func(t *testing.T) {
			url, base, arrived, finish := startServer(t, secure)
			transport := Queued(base, 1)
			defer transport.CloseIdleConnections()
			abandon(t, transport, url+"/block", arrived)

			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			if err := get(ctx, transport, url); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("a request beside the abandoned one gave %v", err)
			}
			close(finish)
			if err := get(t.Context(), transport, url); err != nil {
				t.Fatal(err)
			}

			// A handler that watches for a hang-up must see this one.
			abandon(t, transport, url+"/stream", arrived)
			ctx, cancel = context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			if err := get(ctx, transport, url); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestABoundedTransportIsFullUntilAConnectionIsExempt(t *testing.T) {
	url, base, arrived, _ := startServer(t, false)
	transport := Bounded(base, 1, 10*time.Millisecond)
	got := make(chan net.Conn, 1)
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { got <- info.Conn }}
	go func() { _ = get(httptrace.WithClientTrace(t.Context(), trace), transport, url+"/stream") }()
	<-arrived
	if err := get(t.Context(), transport, url); !errors.Is(err, ErrFull) {
		t.Fatalf("a second request gave %v", err)
	}
	Exempt(<-got)
	if err := get(t.Context(), transport, url); err != nil {
		t.Fatal(err)
	}
}
