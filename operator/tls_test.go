package operator

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/internal/base/httpserve"
)

// Under TLS 1.3 a client sends its request before it learns that its certificate is refused.
func TestARefusedTLSClientCanSendItsRequestAndReadTheReason(t *testing.T) {
	certificate, err := selfSigned()
	if err != nil {
		t.Fatal(err)
	}
	listener, err := httpserve.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	refused := make(chan struct{})
	server := &http.Server{
		TLSConfig: &tls.Config{
			Certificates: []tls.Certificate{*certificate},
			ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool(),
		},
		ErrorLog: log.New(io.Discard, "", 0),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				close(refused)
			}
		},
	}
	defer func() { _ = server.Close() }()
	go func() { _ = httpserve.Run(t.Context(), server, listener) }()

	client, err := tls.Dial("tcp", listener.Addr().String(), &tls.Config{InsecureSkipVerify: true})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	<-refused
	for _, part := range []string{"PUT /v1/jobs HTTP/1.1\r\n", "Host: operator\r\n\r\n", "{}"} {
		if _, err := io.WriteString(client, part); err != nil {
			t.Fatalf("the client cannot send its request: %v", err)
		}
	}
	if _, err := client.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "certificate required") {
		t.Fatalf("the client reads %v", err)
	}
}
