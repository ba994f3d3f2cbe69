package nomadclient

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
)

// requestError describes a failed request of the hypervisor to Nomad, with the fix that suits its cause. The action
// completes "cannot", and capability is what the request needs of the ACL token.
func requestError(action, capability string, err error) error {
	if fix := fixFor(capability, err); fix != "" {
		return fmt.Errorf("cannot %s: %w; %s", action, err, fix)
	}
	return fmt.Errorf("cannot %s: %w", action, err)
}

// fixFor returns "" if the cause is not one that the hypervisor's configuration can fix.
func fixFor(capability string, err error) string {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case StatusOf(err) == http.StatusForbidden:
		return "set nomad.tokenFile or NOMAD_TOKEN to a valid ACL token that has " + capability
	case untrusted:
		return "check nomad.caCert and nomad.tlsServerName in the config file"
	case network != nil && network.Op == "remote error": // how crypto/tls reports the server's alert
		return "check nomad.clientCert and nomad.clientKey in the config file"
	case network != nil && network.Op == "dial":
		return "check that the Nomad agent is running, and that nomad.address or NOMAD_ADDR is its address"
	}
	return ""
}
