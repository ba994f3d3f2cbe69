package worker

import (
	"bytes"
	"encoding/binary"
	"testing"
)

// Whatever a peer sends, it is accepted only with the token, and nothing past the handshake is read.
func FuzzReadHello(f *testing.F) {
	token, err := ParseToken(secret + "\n")
	if err != nil {
		f.Fatal(err)
	}
	expected := func(hello) Token { return token }
	good := hello{Role: roleLane, Lane: 3, TokenBytes: uint16(len(secret))}
	copy(good.Token[:], secret)
	valid, _ := binary.Append(nil, binary.LittleEndian, struct {
		Preface preface
		Hello   hello
	}{preface{magic, ProtocolVersion}, good})
	if got, err := readHello(bytes.NewReader(valid), expected); err != nil || got != good {
		f.Fatalf("a good greeting is read as %+v, %v", got, err)
	}
	for at := range len(valid) - maxTokenBytes + len(secret) {
		damaged := append(bytes.Clone(valid), "and a request"...)
		damaged[at] ^= 0x81
		f.Add(damaged)
		f.Add(valid[:at])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		from := bytes.NewReader(data)
		h, err := readHello(from, expected)
		if read := len(data) - from.Len(); read > len(valid) {
			t.Errorf("%d bytes were read", read)
		}
		if err != nil {
			return
		}
		if string(h.Token[:h.TokenBytes]) != secret || h.Lane >= maxLanes || h.Role > roleLane ||
			!bytes.HasPrefix(data, valid[:10]) {
			t.Errorf("%+v was let in", h)
		}
	})
}
