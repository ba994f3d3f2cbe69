package remote

import (
	"regexp"
	"strings"
	"testing"
)

// An integration must not start a tenant with an address that the library in it will refuse.
func FuzzCheckAddress(f *testing.F) {
	for _, address := range []string{"gpu.example:7070", "tls://[::1]:1", "a:00000080", "[a]:65536", "a\x00:1"} {
		f.Add(address)
	}
	// This is parse_address of remote/client/dial.c, in a string that can be a variable's value.
	library := regexp.MustCompile(`^(?:\[[^\]\x00]+\]|[^\[:\x00][^:\x00]*):[0-9]{1,7}$`)
	f.Fuzz(func(t *testing.T, address string) {
		if CheckAddress(address) == nil && !library.MatchString(strings.TrimPrefix(address, TLSPrefix)) {
			t.Fatal("it passes, and the library cannot read it")
		}
	})
}
