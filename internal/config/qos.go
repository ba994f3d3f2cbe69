package config

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/prorata-gpu/prorata/device"
)

// MaxQoS lists the highest QoS that the host honours for Nomad's namespaces.
type MaxQoS []QoSCeiling

// QoSCeiling is one entry. The namespace "*" stands for all that have none of their own.
type QoSCeiling struct {
	Namespaces []string `yaml:"namespace"`
	QoS        string   `yaml:"qos"`
}

// namespacePattern is Nomad's rule for the name of a namespace.
var namespacePattern = regexp.MustCompile(`^[a-zA-Z0-9-]{1,128}$`)

// Validate reports an unknown level, or a name that no namespace can have.
func (c QoSCeiling) Validate() error {
	if len(c.Namespaces) == 0 {
		return errors.New(`an entry of maxQoS needs a namespace, or "*" for all others`)
	}
	for _, name := range c.Namespaces {
		if name != "*" && !namespacePattern.MatchString(name) {
			return fmt.Errorf(`%.60q cannot be a Nomad namespace, which has only letters, digits and "-"; `+
				`list several as [dev, test], or write "*" for all others`, name)
		}
	}
	_, err := device.ParseQoS(c.QoS)
	return err
}

// Validate reports a namespace that is named twice.
func (m MaxQoS) Validate() error {
	_, err := m.Ceilings()
	return err
}

// Ceilings returns the levels by namespace.
func (m MaxQoS) Ceilings() (device.QoSCeilings, error) {
	ceilings := device.QoSCeilings{}
	for _, entry := range m {
		level, err := device.ParseQoS(entry.QoS)
		if err != nil {
			return nil, err
		}
		for _, name := range entry.Namespaces {
			if _, repeated := ceilings[name]; repeated {
				return nil, fmt.Errorf("maxQoS names the namespace %.60q twice", name)
			}
			ceilings[name] = level
		}
	}
	return ceilings, nil
}
