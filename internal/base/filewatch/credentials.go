package filewatch

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Token reads a file that holds a token for an HTTP header. The file may be empty at first, where no token is needed. A
// reload rejects an empty file, which is what a reader sees for a moment while the file is rewritten.
func Token(path string) (*Value[string], error) {
	v, err := Files("the token", func(texts [][]byte) (string, error) {
		token := string(bytes.TrimSpace(texts[0]))
		if strings.ContainsFunc(token, unicode.IsSpace) {
			return "", errors.New("the file has several words; it must contain only the token")
		}
		if at := strings.IndexFunc(token, func(r rune) bool { return r < '!' || r > '~' }); at >= 0 {
			invalid, _ := utf8.DecodeRuneInString(token[at:])
			return "", fmt.Errorf("the file has the character %U, which is not valid in a token; "+
				"copy the token again", invalid)
		}
		return token, nil
	}, path)
	if err == nil {
		v.Require(func(_ context.Context, token string) error {
			if token == "" {
				return errors.New("the file is empty")
			}
			return nil
		})
	}
	return v, err
}

// KeyPair reads a certificate and its key, in PEM form. A reload accepts a new pair only if the two files match and the
// certificate is within its validity period.
func KeyPair(certificatePath, keyPath string) (*Value[*tls.Certificate], error) {
	v, err := Files("the certificate", func(texts [][]byte) (*tls.Certificate, error) {
		pair, err := tls.X509KeyPair(texts[0], texts[1])
		return &pair, errors.Join(err, checkPEMComplete(texts[0]))
	}, certificatePath, keyPath)
	if err == nil {
		v.Require(func(_ context.Context, pair *tls.Certificate) error {
			leaf := pair.Leaf
			if now := time.Now(); now.Before(leaf.NotBefore) || now.After(leaf.NotAfter) {
				return fmt.Errorf("it is valid only from %s to %s",
					leaf.NotBefore.Format(time.RFC3339), leaf.NotAfter.Format(time.RFC3339))
			}
			return nil
		})
	}
	return v, err
}

// Authorities reads the certificates to trust, in PEM form.
func Authorities(path string) (*Value[*x509.CertPool], error) {
	return Files("the CA certificates", func(texts [][]byte) (*x509.CertPool, error) {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(texts[0]) {
			return nil, errors.New("the file has no certificate in PEM format")
		}
		return pool, checkPEMComplete(texts[0])
	}, path)
}

// checkPEMComplete detects a damaged or truncated PEM block, which the crypto packages silently skip.
func checkPEMComplete(text []byte) error {
	headers := bytes.Count(append([]byte("\n"), text...), []byte("\n-----BEGIN "))
	blocks := 0
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks++
	}
	if blocks < headers {
		return fmt.Errorf("only %d of the file's %d PEM blocks are complete", blocks, headers)
	}
	return nil
}

// Server returns a TLS server config that presents the latest certificate to each new connection.
func Server(pair *Value[*tls.Certificate], minVersion uint16) *tls.Config {
	return &tls.Config{
		MinVersion:     minVersion,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair.Get(), nil },
	}
}
