package worker

import (
	"bufio"
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"net"
	"sync"
)

// maxRecordBytes is the most application data in one TLS record.
const maxRecordBytes = 1 << 14

// securedConn is a TLS connection that knows its traffic secrets, and how many records have passed under them. With
// those a session process can take it over.
type securedConn struct {
	*tls.Conn
	clientSecret, serverSecret []byte
	// records reads one record at a time, because a read of a tls.Conn never spans two.
	records        *bufio.Reader
	received, sent uint32
}

// acceptTLS performs the TLS handshake. If the peer does not speak TLS, it returns the plain connection and a refusal
// to send on it.
func acceptTLS(conn net.Conn, config *tls.Config) (net.Conn, error) {
	secured := &securedConn{}
	config = config.Clone()
	config.KeyLogWriter = writerFunc(secured.noteSecret)
	// A ticket would be a record that is not counted, and with dynamic sizing one write may make several.
	config.SessionTicketsDisabled, config.DynamicRecordSizingDisabled = true, true
	secured.Conn = tls.Server(conn, config)
	secured.records = bufio.NewReaderSize(readerFunc(secured.readRecord), maxRecordBytes)
	err := secured.Handshake()
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		return conn, refusal{statusUnavailable, "the worker requires TLS; give its address as tls://HOST:PORT"}
	}
	return secured, err
}

type (
	readerFunc func([]byte) (int, error)
	writerFunc func([]byte) (int, error)
)

func (f readerFunc) Read(data []byte) (int, error)  { return f(data) }
func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

// noteSecret takes a line in the key log format: a label, the client's random and a secret.
func (c *securedConn) noteSecret(line []byte) (int, error) {
	var label, random string
	var secret []byte
	_, err := fmt.Sscanf(string(line), "%s %s %x", &label, &random, &secret)
	switch label {
	case "CLIENT_TRAFFIC_SECRET_0":
		c.clientSecret = secret
	case "SERVER_TRAFFIC_SECRET_0":
		c.serverSecret = secret
	}
	return len(line), err
}

func (c *securedConn) readRecord(data []byte) (int, error) {
	c.received++
	return c.Conn.Read(data)
}

func (c *securedConn) Read(data []byte) (int, error) { return c.records.Read(data) }

func (c *securedConn) Write(data []byte) (int, error) {
	c.sent += uint32((len(data) + maxRecordBytes - 1) / maxRecordBytes)
	return c.Conn.Write(data)
}

// tlsKeys mirrors struct tls_keys in remote/session/tls.h.
type tlsKeys struct {
	Suite         uint16
	_             [2]byte
	Receive, Send tlsDirection
}

type tlsDirection struct {
	Key     [32]byte
	IV      [12]byte
	Records uint32
}

// keys returns the state of the record layer, unless the connection is not TLS 1.3. It is right only while the client
// waits, as it does for its welcome: anything else that it had sent would be left in this process's buffers.
func (c *securedConn) keys() (keys tlsKeys, ok bool) {
	keys.Suite = c.ConnectionState().CipherSuite
	newHash, keyBytes := sha256.New, 32
	switch keys.Suite {
	case tls.TLS_AES_128_GCM_SHA256:
		keyBytes = 16
	case tls.TLS_AES_256_GCM_SHA384:
		newHash = sha512.New384
	case tls.TLS_CHACHA20_POLY1305_SHA256:
	default:
		return keys, false
	}
	keys.Receive.Records, keys.Send.Records = c.received, c.sent
	err := errors.Join(
		expandLabel(newHash, c.clientSecret, "key", keys.Receive.Key[:keyBytes]),
		expandLabel(newHash, c.clientSecret, "iv", keys.Receive.IV[:]),
		expandLabel(newHash, c.serverSecret, "key", keys.Send.Key[:keyBytes]),
		expandLabel(newHash, c.serverSecret, "iv", keys.Send.IV[:]))
	return keys, err == nil && c.clientSecret != nil && c.serverSecret != nil
}

// expandLabel is HKDF-Expand-Label of RFC 8446, section 7.1, with an empty context.
func expandLabel(newHash func() hash.Hash, secret []byte, label string, out []byte) error {
	label = "tls13 " + label
	info := binary.BigEndian.AppendUint16(nil, uint16(len(out)))
	info = append(append(append(info, byte(len(label))), label...), 0)
	derived, err := hkdf.Expand(newHash, secret, string(info), len(out))
	copy(out, derived)
	return err
}

// relay copies both ways until either side or the context ends, and closes both.
func relay(ctx context.Context, secured *securedConn, plain net.Conn) {
	closeBoth := func() { _, _ = secured.NetConn().Close(), plain.Close() }
	defer context.AfterFunc(ctx, closeBoth)()
	var other sync.WaitGroup
	defer other.Wait()
	other.Go(func() {
		_, _ = io.Copy(plain, secured)
		closeBoth()
	})
	_, _ = io.Copy(secured, plain)
	closeBoth()
}
