package worker

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/filewatch"
	"github.com/prorata-gpu/prorata/internal/remote"
)

// These constants mirror remote/wire.h.
const (
	// ProtocolVersion must be the same at both ends.
	ProtocolVersion = 1
	// protocolRevision counts the additions to the table of calls. A client makes only the calls that its worker has.
	protocolRevision = 1
	maxTokenBytes    = 256
	maxLanes         = 256
)

var magic = [8]byte{'p', 'r', 'o', 'r', 'a', 't', 'a'}

// role is a connection's purpose. A client's first connection names its library, and carries its heartbeat.
type role uint16

const (
	roleCUDA role = iota + 1
	roleNVML
	roleLane
)

type handshakeStatus uint16

const (
	statusAccepted handshakeStatus = iota
	statusWrongVersion
	statusWrongToken
	statusUnavailable
)

// preface starts the handshake of both ends, in every version of the protocol.
type preface struct {
	Magic   [8]byte
	Version uint16
}

// key is the session secret by which a new lane identifies its client.
type key [16]byte

type hello struct {
	Role             role
	Lane, TokenBytes uint16
	Key              key
	PID              uint32
	Program          [16]byte
	Token            [maxTokenBytes]byte
}

type welcome struct {
	Preface   preface
	Status    handshakeStatus
	TimeoutMS uint32
	Key       key
	Reason    [127]byte
	Revision  uint8
}

func (w welcome) write(to io.Writer) error {
	w.Preface = preface{magic, ProtocolVersion}
	return binary.Write(to, binary.LittleEndian, w)
}

// refusal is a handshake error that is sent to the peer.
type refusal struct {
	status handshakeStatus
	reason string
}

func (r refusal) Error() string { return r.reason }

func (r refusal) welcome() welcome {
	w := welcome{Status: r.status}
	copy(w.Reason[:len(w.Reason)-1], r.reason)
	return w
}

// Token is the secret that clients must present. Only its digest is kept, so that a comparison takes constant time
// whatever the length of a guess.
type Token [sha256.Size]byte

// ParseToken validates a token, and trims the white space that it may have from a file.
func ParseToken(text string) (Token, error) { return parseToken(remote.TokenVariable, text) }

func parseToken(source, text string) (Token, error) {
	text = strings.Trim(text, " \t\r\n")
	if text == "" || len(text) > maxTokenBytes {
		return Token{}, fmt.Errorf("%s must contain the worker's token, a secret of 1 to %d bytes; "+
			"generate one with \"openssl rand -hex 32\"", source, maxTokenBytes)
	}
	return sha256.Sum256([]byte(text)), nil
}

// TokenFile is a token that comes from a file. Its Get method suits the Token field of [Options], and its Reload
// method reads the file again.
type TokenFile = filewatch.Value[Token]

// ReadToken reads a token from a file that may change.
func ReadToken(path string) (*TokenFile, error) {
	return filewatch.Files("the token", func(texts [][]byte) (Token, error) {
		return parseToken("the file", string(texts[0]))
	}, path)
}

func (t Token) matches(presented []byte) bool {
	digest := sha256.Sum256(presented)
	return subtle.ConstantTimeCompare(t[:], digest[:]) == 1
}

// readHello reads a client's handshake and checks its token. It does not buffer, because the session process reads the
// rest of the connection.
func readHello(from io.Reader, expected func(hello) Token) (h hello, err error) {
	var start preface
	if err := binary.Read(from, binary.LittleEndian, &start); err != nil {
		return h, err
	}
	if start.Magic != magic {
		return h, errors.New("the peer is not a prorata client, or it uses TLS and this worker has no --tls-cert")
	}
	if start.Version != ProtocolVersion {
		return h, refusal{
			statusWrongVersion,
			fmt.Sprintf("the client uses protocol version %d, but the worker uses version %d",
				start.Version, ProtocolVersion),
		}
	}
	if err := binary.Read(from, binary.LittleEndian, &h); err != nil {
		return h, err
	}
	if h.TokenBytes > maxTokenBytes || !expected(h).matches(h.Token[:h.TokenBytes]) {
		return h, refusal{
			statusWrongToken,
			"the token is wrong; " + remote.TokenVariable + " must be the same on the client and the worker",
		}
	}
	if h.Role < roleCUDA || h.Role > roleLane || h.Lane >= maxLanes {
		return h, refusal{statusUnavailable, "the handshake is malformed"}
	}
	return h, nil
}

func (h hello) program() string {
	name, _, _ := bytes.Cut(h.Program[:], []byte{0})
	return strings.ToValidUTF8(string(name), "?")
}
