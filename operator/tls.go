package operator

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/prorata-gpu/prorata/internal/base/filewatch"
)

// tlsSettings holds the TLS configs of the endpoints that use TLS, and the files to reload for them.
type tlsSettings struct {
	api, metrics *tls.Config
	files        []filewatch.Source
}

func (e Endpoints) tls() (s tlsSettings, err error) {
	var pair *filewatch.Value[*tls.Certificate]
	switch {
	case (e.CertFile == "") != (e.KeyFile == "") || e.CertFile == "" && e.ClientCAFile != "":
		return s, errors.New("TLS needs both --tls-cert and --tls-key")
	case e.CertFile != "":
		pair, err = filewatch.KeyPair(e.CertFile, e.KeyFile)
		if err != nil {
			return s, err
		}
		s.api = filewatch.Server(pair, tls.VersionTLS12)
		s.files = append(s.files, pair)
	case e.SecureMetrics:
		certificate, err := selfSigned()
		if err != nil {
			return s, fmt.Errorf("cannot generate a certificate for the metrics endpoint: %w", err)
		}
		pair = filewatch.Fixed(certificate)
	}
	if e.SecureMetrics {
		s.metrics = filewatch.Server(pair, tls.VersionTLS12)
	}
	if e.ClientCAFile == "" {
		return s, nil
	}
	authorities, err := filewatch.Authorities(e.ClientCAFile)
	if err != nil {
		return s, err
	}
	s.files = append(s.files, authorities)
	s.api.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		mutual := filewatch.Server(pair, tls.VersionTLS12)
		mutual.ClientAuth, mutual.ClientCAs = tls.RequireAndVerifyClientCert, authorities.Get()
		mutual.SessionTicketsDisabled = true // a resumed session would bypass a changed CA
		mutual.NextProtos = []string{"http/1.1"}
		if e.HTTP2 {
			mutual.NextProtos = []string{"h2", "http/1.1"}
		}
		return mutual, nil
	}
	return s, nil
}

func selfSigned() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	template.Subject.CommonName = "prorata operator"
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
