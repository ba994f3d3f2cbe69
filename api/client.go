package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"
)

// DefaultSocket is where the hypervisor listens unless PRORATA_SOCKET says otherwise.
const DefaultSocket = "/run/prorata/control.sock"

// callTimeout ends a call to a hypervisor that is stopped or stuck.
const callTimeout = 10 * time.Second

// Socket returns the path of the control socket.
func Socket() string {
	return cmp.Or(os.Getenv("PRORATA_SOCKET"), DefaultSocket)
}

// Client calls a hypervisor. It is safe for concurrent use.
type Client struct {
	socket string
	http   *http.Client
}

// NewClient returns a client for the hypervisor at a socket. It connects anew for each call, so it
// outlives a restart of the hypervisor and needs no closing.
func NewClient(socket string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true}
	return &Client{socket: socket, http: &http.Client{Transport: transport, Timeout: callTimeout}}
}

// Reserve asks for a grant. When it returns one, the grant is on disk.
func (c *Client) Reserve(ctx context.Context, request Request) (Reservation, error) {
	return call[Reservation](ctx, c, http.MethodPost, "/v1/grants", request)
}

// Release ends a grant. Its processes can allocate no more.
func (c *Client) Release(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/grants/"+url.PathEscape(id), nil)
	return err
}

// Devices lists the devices. It is cheaper than Status.
func (c *Client) Devices(ctx context.Context) ([]Device, error) {
	return call[[]Device](ctx, c, http.MethodGet, "/v1/devices", nil)
}

// Status returns the devices and the grants.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return call[Status](ctx, c, http.MethodGet, "/v1/status", nil)
}

func call[T any](ctx context.Context, c *Client, method, path string, body any) (answer T, err error) {
	var content bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&content).Encode(body); err != nil {
			return answer, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://prorata"+path, &content)
	if err != nil {
		return answer, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return answer, c.unanswered(err)
	}
	data, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return answer, c.unanswered(err)
	}

	if response.StatusCode != http.StatusOK {
		refusal := &Error{}
		if json.Unmarshal(data, refusal) != nil {
			return answer, ErrInternal.Errorf("the hypervisor answered %s %s with %s", method, path, response.Status)
		}
		return answer, refusal
	}
	if err := json.Unmarshal(data, &answer); err != nil {
		return answer, fmt.Errorf("read the hypervisor's answer: %w", err)
	}
	return answer, nil
}

func (c *Client) unanswered(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return ErrForbidden.Errorf("%s is closed to this user: be root, or join the socketGroup of the hypervisor's config", c.socket)
	}
	cause := err
	for errors.Unwrap(cause) != nil {
		cause = errors.Unwrap(cause)
	}
	return fmt.Errorf("%w at %s (%w); start `prorata hypervisor`, or set PRORATA_SOCKET", ErrUnreachable, c.socket, cause)
}
