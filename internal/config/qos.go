package config

import (
	"errors"
	"fmt"

	"github.com/prorata-gpu/prorata/device"
)

// MaxQoS lists the highest QoS that the host honours for Nomad's namespaces.
type MaxQoS []QoSCeiling

// QoSCeiling is one entry. The namespace "*" stands for all that have none of their own.
type QoSCeiling struct {
	Namespace string `yaml:"namespace"`
	QoS       string `yaml:"qos"`
}

// Validate reports a missing namespace or an unknown level.
func (c QoSCeiling) Validate() error {
	if c.Namespace == "" {
		return errors.New(`an entry of maxQoS needs a namespace, or "*" for all others`)
	}
	_, err := device.ParseQoS(c.QoS)
	return err
}

// Ceilings returns the levels by namespace.
func (m MaxQoS) Ceilings() (_ device.QoSCeilings, err error) {
	ceilings := device.QoSCeilings{}
	for _, entry := range m {
		if _, repeated := ceilings[entry.Namespace]; repeated {
			return nil, fmt.Errorf("maxQoS names the namespace %.60q twice", entry.Namespace)
		}
		if ceilings[entry.Namespace], err = device.ParseQoS(entry.QoS); err != nil {
			return nil, err
		}
	}
	return ceilings, nil
}
