package worker

import (
	"strings"
	"testing"
)

func FuzzParseToken(f *testing.F) {
	f.Add(" secret\r\n")
	f.Add("\n")
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseToken(text)
		if err != nil {
			return
		}
		saved, err := ParseToken(text + "\r\n")
		if err != nil || saved != token || token.matches(nil) ||
			token.matches([]byte(strings.TrimSpace(text)+"\x00x")) {
			t.Fatalf("it differs when it comes from a file (%v), or matches another", err)
		}
	})
}
