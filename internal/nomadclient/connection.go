package nomadclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/base/filewatch"
)

const (
	tokenHeader = "X-Nomad-Token"
	// connectTimeout bounds making a connection, and validating a new token.
	connectTimeout = 10 * time.Second
)

// Connection has the Nomad API clients of a process that also makes calls on behalf of others.
type Connection struct {
	// Own sends the process's token. Bare has none, so a request that sets no token is anonymous.
	Own, Bare *nomad.Client
	// URL and Transport are for requests that are proxied unchanged.
	URL       *url.URL
	Transport http.RoundTripper
	// Token, Region and Namespace are the values at start-up, and may be empty.
	Token, Region, Namespace string
	// Certified means that the connection presents a TLS client certificate to Nomad.
	Certified bool
	// Files are the token and the certificates. Each request uses their most recently reloaded values.
	Files []filewatch.Source
}

// Connect checks the settings, and makes no request.
func (a Access) Connect() (*Connection, error) {
	tokenFile := a.TokenFile
	a.TokenFile = "" // it may be a pipe, and so is read only below
	config, err := a.config()
	if err != nil {
		return nil, err
	}
	c := &Connection{Region: config.Region, Namespace: config.Namespace}
	c.URL, err = url.Parse(config.Address)
	if err != nil {
		return nil, fmt.Errorf("invalid Nomad address: %w", err)
	}
	dialer := &net.Dialer{Timeout: connectTimeout}
	transport := &http.Transport{DialContext: dialer.DialContext, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 16}
	if c.URL.Scheme == "unix" {
		path := c.URL.Path
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", path)
		}
		c.URL = &url.URL{Scheme: "http", Host: "localhost"}
	}
	if err := c.configureTLS(transport, *config.TLSConfig); err != nil {
		return nil, fmt.Errorf("cannot configure TLS for Nomad: %w", err)
	}
	token := filewatch.Fixed(config.SecretID)
	if tokenFile != "" {
		token, err = filewatch.Token(tokenFile)
		if err != nil {
			return nil, err
		}
		token.Require(c.validateToken)
		c.Files = append(c.Files, token)
	}
	c.Token = token.Get()

	guarded := GuardShutdown(c.Transport)
	own := &http.Client{Transport: tokenTransport{guarded, token}}
	c.Own, err = nomad.NewClient(&nomad.Config{Address: c.URL.String(), HttpClient: own, HttpAuth: config.HttpAuth})
	if err != nil {
		return nil, err
	}
	c.Bare, err = nomad.NewClient(&nomad.Config{
		Address:    c.URL.String(),
		HttpClient: &http.Client{Transport: guarded},
	})
	return c, err
}

// validateToken rejects a token that Nomad rejects. If Nomad cannot be reached, the token is accepted.
func (c *Connection) validateToken(ctx context.Context, token string) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	// Any valid token may list the namespaces.
	_, _, err := c.Own.Namespaces().List((&nomad.QueryOptions{AuthToken: token, PerPage: 1}).WithContext(ctx))
	if StatusOf(err) == http.StatusForbidden {
		return errors.New("the ACL token is unknown to Nomad, or has expired")
	}
	return nil
}

// tokenTransport adds the latest token to the requests that have none.
type tokenTransport struct {
	next  http.RoundTripper
	token *filewatch.Value[string]
}

func (s tokenTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if token := s.token.Get(); token != "" && request.Header.Get(tokenHeader) == "" {
		request = request.Clone(request.Context())
		request.Header.Set(tokenHeader, token)
	}
	return s.next.RoundTrip(request)
}

// configureTLS sets the connection's transport. Each TLS connection that it opens uses the latest certificates.
func (c *Connection) configureTLS(transport *http.Transport, files nomad.TLSConfig) error {
	c.Transport = transport
	if c.URL.Scheme != "https" {
		return nil
	}
	if (files.ClientCert == "") != (files.ClientKey == "") {
		return errors.New("a TLS client certificate and its key must be set together")
	}
	// Nomad's library applies its remaining variables, such as NOMAD_CAPATH.
	base := &http.Transport{TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}}
	rest := nomad.TLSConfig{TLSServerName: cmp.Or(files.TLSServerName, c.URL.Hostname()), Insecure: files.Insecure}
	if files.CACert == "" {
		rest.CAPath = files.CAPath
	}
	err := nomad.ConfigureTLS(&http.Client{Transport: base}, &rest)
	if err != nil {
		return err
	}
	authorities := filewatch.Fixed(base.TLSClientConfig.RootCAs)
	if files.CACert != "" {
		authorities, err = filewatch.Authorities(files.CACert)
		if err != nil {
			return err
		}
		c.Files = append(c.Files, authorities)
	}
	c.Certified = files.ClientCert != ""
	if c.Certified {
		pair, err := filewatch.KeyPair(files.ClientCert, files.ClientKey)
		if err != nil {
			return err
		}
		base.TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return pair.Get(), nil
		}
		c.Files = append(c.Files, pair)
	}
	transport.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: connectTimeout}, Config: base.TLSClientConfig.Clone()}
		dialer.Config.RootCAs = authorities.Get()
		return dialer.DialContext(ctx, network, address)
	}
	return nil
}
