package nomadview

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

// Connection is the way to Nomad's API for a program that also calls it on behalf of others.
type Connection struct {
	// Own has the program's token. Bare has none, so a request that names no token is anonymous.
	Own, Bare *nomad.Client
	// URL and Transport are for requests that are passed on as they are.
	URL       *url.URL
	Transport http.RoundTripper
	// Token, Region and Namespace are the configured ones, and may be empty.
	Token, Region, Namespace string
	// Certified says that the program shows Nomad a client certificate.
	Certified bool
}

// Connect checks the settings, and makes no request.
func (a Access) Connect() (*Connection, error) {
	config, err := a.config()
	if err != nil {
		return nil, err
	}
	c := &Connection{Token: config.SecretID, Region: config.Region, Namespace: config.Namespace}
	if c.URL, err = url.Parse(config.Address); err != nil {
		return nil, fmt.Errorf("the address of Nomad: %w", err)
	}
	dialer := &net.Dialer{Timeout: 10 * time.Second}
	transport := &http.Transport{
		DialContext: dialer.DialContext, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 16,
	}
	if c.URL.Scheme == "unix" {
		path := c.URL.Path
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return dialer.DialContext(ctx, "unix", path) }
		c.URL = &url.URL{Scheme: "http", Host: "localhost"}
	}
	client := &http.Client{Transport: transport}
	if err := nomad.ConfigureTLS(client, config.TLSConfig); err != nil {
		return nil, fmt.Errorf("set up TLS to Nomad: %w", err)
	}
	c.Transport, c.Certified = transport, c.URL.Scheme == "https" && len(transport.TLSClientConfig.Certificates) > 0

	if c.Own, err = nomad.NewClient(&nomad.Config{Address: c.URL.String(), HttpClient: client, SecretID: c.Token, HttpAuth: config.HttpAuth}); err != nil {
		return nil, err
	}
	c.Bare, err = nomad.NewClient(&nomad.Config{Address: c.URL.String(), HttpClient: client})
	return c, err
}
