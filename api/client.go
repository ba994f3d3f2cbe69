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
	"net/url"
	"os"
	"strings"
	"time"
)

// DefaultSocket is where the hypervisor listens unless PRORATA_SOCKET says otherwise.
const DefaultSocket = "/run/prorata/control.sock"

// callTimeout bounds one call, so that a stopped or stuck hypervisor cannot block its caller.
const callTimeout = 10 * time.Second

// Socket returns the path of the control socket.
func Socket() string {
	return cmp.Or(os.Getenv("PRORATA_SOCKET"), DefaultSocket)
}

// Client calls a hypervisor. It is safe for concurrent use.
type Client struct {
	socket string
}

// NewClient returns a client for the hypervisor at a socket. It opens a new connection for each call, so it survives a
// restart of the hypervisor and does not need to be closed.
func NewClient(socket string) *Client {
	return &Client{socket: socket}
}

// Reserve requests a grant. The grant is on disk when Reserve returns, except that a container's grant is saved by
// [Client.Bind].
func (c *Client) Reserve(ctx context.Context, request Request) (Reservation, error) {
	return call[Reservation](ctx, c, "POST", "/v1/grants", request)
}

// Release ends a grant. Its processes cannot allocate any more GPU memory.
func (c *Client) Release(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, "DELETE", "/v1/grants/"+url.PathEscape(id), nil)
	return err
}

// Devices lists the devices. It is cheaper than Status.
func (c *Client) Devices(ctx context.Context) ([]Device, error) {
	return call[[]Device](ctx, c, "GET", "/v1/devices", nil)
}

// Status returns the devices and the grants.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return call[Status](ctx, c, "GET", "/v1/status", nil)
}

func call[T any](ctx context.Context, c *Client, method, path string, body any) (response T, err error) {
	var content []byte
	if body != nil {
		content, err = json.Marshal(body)
		if err != nil {
			return response, err
		}
	}
	status, data, err := c.roundTrip(ctx, method, path, content)
	if err != nil {
		return response, c.transportError(err)
	}

	if !strings.HasPrefix(status, "200") {
		apiErr := &Error{}
		if json.Unmarshal(data, apiErr) != nil {
			return response, ErrInternal.Errorf("unexpected response from the hypervisor to %s %s: %.60s; "+
				"check that it runs the same prorata version", method, path, status)
		}
		return response, apiErr
	}
	if err := json.Unmarshal(data, &response); err != nil {
		return response, fmt.Errorf("cannot decode the hypervisor's response: %w", err)
	}
	return response, nil
}

// roundTrip sends one HTTP/1.0 request, and reads the response until the server closes the connection. It avoids
// net/http, which would make the hook and the wrapper each add 2 ms to the start of a container.
func (c *Client) roundTrip(
	ctx context.Context, method, path string, content []byte,
) (status string, body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", c.socket)
	if err != nil {
		return "", nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	// The write may fail because the hypervisor rejected the request before reading all of it, so read in any case.
	_, writeErr := fmt.Fprintf(conn, "%s %s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s",
		method, path, len(content), content)
	data, readErr := io.ReadAll(conn)
	head, body, _ := bytes.Cut(data, []byte("\r\n\r\n"))
	if !bytes.HasSuffix(body, []byte("\n")) { // every complete response ends with a newline
		return "", nil, cmp.Or(ctx.Err(), writeErr, readErr, io.ErrUnexpectedEOF)
	}
	line, _, _ := strings.Cut(string(head), "\r\n")
	_, status, _ = strings.Cut(line, " ")
	return status, body, nil
}

func (c *Client) transportError(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return ErrForbidden.Errorf("cannot connect to the hypervisor at %s: permission denied; "+
			"run as root, or join the group that socketGroup names in the hypervisor's config file", c.socket)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w at %s (%w): its process is suspended or its disk is stalled; "+
			"see \"journalctl -u prorata\". "+
			"A requested change may still take effect, so check \"prorata status\" before you retry",
			ErrUnreachable, c.socket, context.DeadlineExceeded)
	}
	cause := err
	for errors.Unwrap(cause) != nil {
		cause = errors.Unwrap(cause)
	}
	return connectError{fmt.Errorf("cannot connect to the hypervisor at %s: %w; "+
		`start it with "systemctl start prorata", or set PRORATA_SOCKET if it listens elsewhere`, c.socket, cause)}
}

// connectError matches [ErrUnreachable] without repeating its text.
type connectError struct{ error }

func (e connectError) Unwrap() []error { return []error{ErrUnreachable, e.error} }
