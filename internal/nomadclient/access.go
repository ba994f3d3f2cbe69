package nomadclient

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// Access says how to reach Nomad's API. Whatever is empty comes from Nomad's usual variables:
// NOMAD_ADDR, NOMAD_TOKEN, NOMAD_CACERT and the rest.
type Access struct {
	Address       string `yaml:"address"`
	TokenFile     string `yaml:"tokenFile"`
	CACert        string `yaml:"caCert"`
	ClientCert    string `yaml:"clientCert"`
	ClientKey     string `yaml:"clientKey"`
	TLSServerName string `yaml:"tlsServerName"`
	// NodeID names this host's node where Address is not its own agent.
	NodeID string `yaml:"nodeID"`
}

// Given reports whether an address is configured. Without one, Nomad is never contacted.
func (a Access) Given() bool {
	return a.Address != "" || os.Getenv("NOMAD_ADDR") != ""
}

// Validate reports an address that cannot work.
func (a Access) Validate() error {
	if a.Address == "" {
		return nil
	}
	if scheme, _, _ := strings.Cut(a.Address, "://"); scheme != "http" && scheme != "https" && scheme != "unix" {
		return fmt.Errorf("the Nomad address %q must start with http://, https:// or unix://", a.Address)
	}
	return nil
}

func (a Access) config() (*nomad.Config, error) {
	config := nomad.DefaultConfig()
	config.Address = cmp.Or(a.Address, config.Address)
	if err := (Access{Address: config.Address}).Validate(); err != nil {
		return nil, err
	}
	tls := config.TLSConfig
	tls.CACert = cmp.Or(a.CACert, tls.CACert)
	tls.ClientCert = cmp.Or(a.ClientCert, tls.ClientCert)
	tls.ClientKey = cmp.Or(a.ClientKey, tls.ClientKey)
	tls.TLSServerName = cmp.Or(a.TLSServerName, tls.TLSServerName)
	return config, nil
}
