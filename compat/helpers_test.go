//go:build compat

package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

const (
	// waitTimeout bounds every wait for a condition.
	waitTimeout = 45 * time.Second
	// settleTimeout is how long a daemon may take to show a value that it samples.
	settleTimeout = 15 * time.Second
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually polls until the condition returns nil.
func eventually(t *testing.T, condition func() error) {
	t.Helper()
	check(t, testbed.Await(t.Context(), waitTimeout, condition))
}

// output returns the standard output of a command that must succeed.
func output(t *testing.T, cmd *exec.Cmd) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd.Args, err, stdout, &stderr)
	}
	return stdout
}

// command returns one of a build's binaries, with no setting that points at a real service.
func (b build) command(binary string, args ...string) *exec.Cmd {
	cmd := exec.Command(b.Program(binary), args...)
	cmd.Env = testbed.Environ("PRORATA_SOCKET=/nonexistent/control.sock")
	return cmd
}

// sample returns the path of one of a build's sample CUDA programs.
func (b build) sample(name string) string {
	return filepath.Join(filepath.Dir(b.Probe()), name)
}

func readFile(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return data
}

func writeFile(t *testing.T, path string, data []byte) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, data, 0o644))
}

// glob returns the matches of a pattern, of which there must be some.
func glob(t *testing.T, pattern ...string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(pattern...))
	check(t, err)
	if len(paths) == 0 {
		t.Fatalf("nothing matches %s", filepath.Join(pattern...))
	}
	return paths
}

// decode keeps untyped numbers as they are written.
func decode[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	if err != nil {
		t.Fatalf("decode %.200q: %v", data, err)
	}
	return value
}

func encode(t *testing.T, value any) []byte {
	t.Helper()
	data, err := json.MarshalIndent(value, "", "  ")
	check(t, err)
	return append(data, '\n')
}

// httpClient returns a client that sends every request to one address, and follows no redirect.
func httpClient(network, address string) *http.Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return &http.Client{
		Transport:     &http.Transport{DialContext: dial, IdleConnTimeout: time.Second},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       waitTimeout,
	}
}

// send makes a request with no body.
func send(client *http.Client, method, path string) (status int, body []byte, err error) {
	request, err := http.NewRequest(method, "http://localhost"+path, nil)
	if err != nil {
		return 0, nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, errors.Join(err, response.Body.Close())
}

// get returns the body of an answer that must have the status 200.
func get(t *testing.T, client *http.Client, path string) []byte {
	t.Helper()
	status, body, err := send(client, http.MethodGet, path)
	check(t, err)
	if status != http.StatusOK {
		t.Fatalf("GET %s: status %d: %s", path, status, body)
	}
	return body
}
