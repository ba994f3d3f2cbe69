package remote

import (
	"strings"
	"testing"
)

// An integration must not start a tenant with an address that parse_address in remote/client/dial.c would reject.
// That function reads a host of at most 255 bytes, and a port of at most 7 digits.
func TestCheckAddress(t *testing.T) {
	for address, valid := range map[string]bool{
		"gpu.example:7070":              true,
		"tls://gpu.example:7070":        true,
		"192.0.2.1:1":                   true,
		"[::1]:65535":                   true,
		"tls://[::1]:1":                 true,
		"a:0000080":                     true,
		strings.Repeat("a", 255) + ":1": true,

		"":                              false,
		"gpu.example":                   false,
		"gpu.example:":                  false,
		":7070":                         false,
		"tls://:7070":                   false,
		"[]:7070":                       false,
		"::1:7070":                      false,
		"a:0":                           false,
		"a:65536":                       false,
		"a:00000080":                    false,
		"a:+80":                         false,
		"a:http":                        false,
		"a:80\n":                        false,
		"a b:80":                        false,
		"a/b:80":                        false,
		"a\x00:80":                      false,
		"https://a:80":                  false,
		"tls://tls://a:80":              false,
		strings.Repeat("a", 256) + ":1": false,
	} {
		if err := CheckAddress(address); (err == nil) != valid {
			t.Errorf("%.40q gave %v, want valid = %t", address, err, valid)
		}
	}
}
