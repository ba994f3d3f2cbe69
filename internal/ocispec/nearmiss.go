package ocispec

import (
	"fmt"
	"strings"

	"github.com/prorata-gpu/prorata/internal/base/nearmiss"
)

// requestKeys are the annotations by which a container asks for a device, or limits its use of one.
var requestKeys = []string{
	prefix + "shares", prefix + "memory", prefix + "compute", prefix + "compute-limit", prefix + "qos",
	prefix + "devices", prefix + "vendor", prefix + "model", prefix + "use", prefix + "no-use", prefix + "remote",
	prefix + "swappable", containersKey, compatKey,
}

// checkPrefix reports a key outside prorata's prefix that was meant to be inside it, such as
// prorata.shares or prorata.io/shares. Its container would otherwise start with no device or no limit.
func checkPrefix(key string) error {
	// Every container of the host passes through here, so another tool's key must never match.
	folded := nearmiss.Fold(strings.Replace(key, ".io/", "/", 1))
	for _, known := range requestKeys {
		if folded == nearmiss.Fold(known) {
			return fmt.Errorf("unknown annotation %.60q; write it as %s", key, known)
		}
	}
	return nil
}
