package setup

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prorata-gpu/prorata/internal/config"
	"github.com/prorata-gpu/prorata/internal/nomadclient"
)

// accessWorks reports whether the hypervisor already reaches Nomad with its present files, and the user has asked for
// nothing else. That access is left alone, since it may rest on variables of the hypervisor that setup cannot see.
func (f Facts) accessWorks() bool {
	loaded := f.Hypervisor.Inspection
	return loaded != nil && loaded.Failure == nil && loaded.Uses(config.MergeAccess(f.OwnAccess, f.SavedAccess)) &&
		f.Access == nomadclient.Access{} && f.Token == ""
}

// flags returns what the flags of this run and of earlier ones have set.
func (f Facts) flags() nomadclient.Access {
	return config.MergeAccess(f.Access, earlierFlags(f.AccessFile.Text, f.SavedAccess))
}

// wantedAccess returns how the hypervisor is to reach Nomad. The config file comes first, then the flags, and then
// the agent's configuration.
func (f Facts) wantedAccess() nomadclient.Access {
	access := config.MergeAccess(f.OwnAccess, f.flags())
	access.Address = cmp.Or(access.Address, f.Agent.address())
	if f.Token != "" || f.TokenFile.Exists || f.Agent.ACL {
		access.TokenFile = f.TokenFile.Path
	}
	address, err := url.Parse(access.Address)
	if err != nil || address.Scheme != "https" {
		return access
	}
	tls := f.Agent.TLS
	access.CACert = cmp.Or(access.CACert, tls.CAFile)
	if tls.VerifyClient && access.ClientCert == "" && access.ClientKey == "" {
		// Nomad's agents are TLS clients of each other, so their certificates serve as client certificates too.
		access.ClientCert, access.ClientKey = tls.CertFile, tls.KeyFile
	}
	if access.NodeID == "" { // with one, the address is that of another agent
		access.TLSServerName = cmp.Or(access.TLSServerName, f.serverName(address.Hostname()))
	}
	return access
}

// address returns the URL of the agent's API, on the loopback if it listens there.
func (c AgentConfig) address() string {
	if len(c.HTTPHosts) == 0 {
		return ""
	}
	host := c.HTTPHosts[0]
	for _, candidate := range c.HTTPHosts {
		if ip, err := netip.ParseAddr(candidate); err == nil && ip.IsLoopback() {
			host = candidate
		} else if err == nil && ip.IsUnspecified() {
			host = "127.0.0.1" // a listener on :: takes IPv4 too
		}
	}
	address := url.URL{Scheme: "http", Host: net.JoinHostPort(host, strconv.Itoa(c.HTTPPort))}
	if c.TLS.HTTP {
		address.Scheme = "https"
	}
	return address.String()
}

// serverName returns a name that the agent's certificate is valid for, or "" if it is valid for host.
func (f Facts) serverName(host string) string {
	clientName := "client." + f.Agent.Region + ".nomad"
	certificate := f.AgentCertificate
	switch {
	case certificate == nil && f.Agent.TLS.HTTP:
		return clientName
	case certificate == nil, certificate.VerifyHostname(host) == nil:
		return ""
	}
	// The names of Nomad's roles come first, because a renewed certificate has them too.
	for _, name := range append([]string{clientName, "server." + f.Agent.Region + ".nomad"}, certificate.DNSNames...) {
		if certificate.VerifyHostname(name) == nil && !strings.Contains(name, "*") {
			return name
		}
	}
	return ""
}

// accessProblems lists what is wrong with the wanted access, as far as that shows without calling Nomad.
func (f Facts) accessProblems() (problems []Advice) {
	access := f.wantedAccess()
	own, flags := keysOf(&f.OwnAccess), keysOf(&f.Access)
	for i, key := range keysOf(&access) {
		if *own[i].value != "" && *flags[i].value != "" && *own[i].value != *flags[i].value {
			problems = append(problems, advise("%s sets nomad.%s to %q, which would override %s. Setup does not edit "+
				"that file: change or remove the key there.", f.configPath(), key.name, *own[i].value, key.flag))
		}
		isPath := key.value == &access.CACert || key.value == &access.ClientCert || key.value == &access.ClientKey
		if isPath && *key.value != "" && !filepath.IsAbs(*key.value) {
			problems = append(problems, advise("The agent's tls block names %q, which depends on the agent's working "+
				"directory. Give the file's absolute path with %s.", *key.value, key.flag))
		}
	}
	if access.Address == "" {
		problems = append(problems, advise("The agent's bind_addr or addresses.http is a template, and nothing "+
			"listens on its HTTP port. Start Nomad, or give the URL of the agent's API with --address."))
	}
	if access.ClientCert != "" && access.ClientCert == f.Agent.TLS.CertFile && isServerOnly(f.AgentCertificate) {
		problems = append(problems, advise("Nomad requires a client certificate, and the agent's own, %s, is not "+
			"valid for client authentication. Create one with \"nomad tls cert create -cli\", and give it with "+
			"--client-cert and --client-key.", access.ClientCert))
	}
	return problems
}

func isServerOnly(certificate *x509.Certificate) bool {
	return certificate != nil && len(certificate.ExtKeyUsage) > 0 &&
		!slices.Contains(certificate.ExtKeyUsage, x509.ExtKeyUsageClientAuth) &&
		!slices.Contains(certificate.ExtKeyUsage, x509.ExtKeyUsageAny)
}

// planAccess plans the token file and the access file.
func (p *Plan) planAccess(f Facts) {
	if problems := f.accessProblems(); len(problems) > 0 {
		p.Problems = append(p.Problems, problems...)
		return
	}
	p.Access = f.wantedAccess()
	if !p.checkAPI(f) {
		return
	}
	p.planToken(f)

	// The access file has only what the config file leaves out.
	rest := p.Access
	rest.NodeID = ""
	own := keysOf(&f.OwnAccess)
	for i, key := range keysOf(&rest) {
		if *own[i].value != "" {
			*key.value = ""
		}
	}
	file, text := f.AccessFile, accessText(rest, f.flags())
	isOurs := strings.HasPrefix(file.Text, marker) && !file.IsLink
	switch {
	case file.Text == text, !file.Exists && rest == nomadclient.Access{}:
	case !file.Exists || isOurs:
		p.add(writeStep(file, "which tells the hypervisor how to reach Nomad", text))
	case config.MergeAccess(f.OwnAccess, f.SavedAccess) != p.Access:
		p.problem(advise("Setup did not write %s, and so does not replace it. Move its keys into the nomad section of "+
			"%s, and remove it.", file.Path, f.configPath()))
	}
}

// checkAPI reports whether the agent's API accepts the address and the certificates, or cannot be tried.
func (p *Plan) checkAPI(f Facts) bool {
	fix := "Check that the agent has reached its servers. If its configuration has changed since it started, restart " +
		"it first. If setup has the wrong address or certificates, override them with --address, --ca-cert, " +
		"--client-cert, --client-key or --tls-server-name."
	conflict := f.addressConflict()
	if conflict != "" {
		fix = conflict
	} else if f.OwnAccess != (nomadclient.Access{}) {
		fix += " The nomad section of " + f.configPath() + " overrides those: correct or remove its keys."
	}
	switch {
	case f.AgentListens:
		p.problem(advise("Nomad is running, but not at %s. %s", p.Access.Address, conflict))
	case !f.API.Listening && f.nomadUnit() != "" && f.NomadService.Active:
		p.problem(advise("%s is active, but nothing listens at %s. %s", f.nomadUnit(), p.Access.Address, fix))
	case f.API.failedWith(nomadclient.Unreachable), f.API.failedWith(nomadclient.BadCertificate):
		p.problem(advise("The hypervisor could not use Nomad's API: %s. %s", f.API.Failure.Message, fix))
	case !f.API.Listening && conflict != "":
		p.note(advise("Nothing listens at %s. %s", p.Access.Address, conflict))
		return true
	default:
		return true
	}
	return false
}

// addressConflict says where the wanted address comes from and how to change it, if the agent's configuration gives
// another. Otherwise it returns "".
func (f Facts) addressConflict() string {
	wanted, own := f.wantedAccess(), f.Agent.address()
	if own == "" || wanted.NodeID != "" || sameEndpoint(wanted.Address, own) {
		return ""
	}
	source, fix := "--address", "Correct that flag, or leave it out."
	if f.OwnAccess.Address != "" {
		source, fix = "nomad.address in "+f.configPath(), "Setup does not edit that file: remove or correct the key."
	} else if f.Access.Address == "" {
		source, fix = "an earlier --address, saved in "+f.AccessFile.Path, "Delete that file, or give --address again."
	}
	return fmt.Sprintf("The address %s comes from %s, but the agent's configuration gives %s. %s",
		wanted.Address, source, own, fix)
}

// sameEndpoint allows for a trailing slash, and for the name of the loopback.
func sameEndpoint(a, b string) bool {
	canonical := func(address string) string {
		return strings.Replace(strings.TrimSuffix(address, "/"), "://localhost:", "://127.0.0.1:", 1)
	}
	return canonical(a) == canonical(b)
}

func (a API) failedWith(kind nomadclient.FailureKind) bool {
	return a.Failure != nil && a.Failure.Kind == kind
}

func (o Options) configPath() string { return cmp.Or(o.Config, config.DefaultPath) }
