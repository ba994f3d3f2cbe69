package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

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

// Validate reports a missing namespace or an unknown level.
func (c QoSCeiling) Validate() error {
	if len(c.Namespaces) == 0 || slices.Contains(c.Namespaces, "") {
		return errors.New(`an entry of maxQoS needs a namespace, or "*" for all others`)
	}
	_, err := device.ParseQoS(c.QoS)
	return err
}

// warnings describes the names that no namespace can have, and those that are repeated.
func (m MaxQoS) warnings() (warnings []string) {
	seen := map[string]int{}
	for _, entry := range m {
		for _, name := range entry.Namespaces {
			seen[name]++
			switch {
			case seen[name] == 2:
				warnings = append(warnings, fmt.Sprintf(
					"maxQoS names the namespace %.60q twice, so the lowest level applies; keep one entry", name))
			case seen[name] == 1 && name != "*" && !namespacePattern.MatchString(name):
				warnings = append(warnings, fmt.Sprintf(
					`maxQoS: %.60q has no effect, as it cannot be a Nomad namespace, which has only letters, `+
						`digits and "-"; list several as [dev, test], or write "*" for all others`, name))
			}
		}
	}
	return warnings
}

// Ceilings returns the levels by namespace. A namespace with several entries gets the lowest.
func (m MaxQoS) Ceilings() (device.QoSCeilings, error) {
	ceilings := device.QoSCeilings{}
	for _, entry := range m {
		level, err := device.ParseQoS(entry.QoS)
		if err != nil {
			return nil, err
		}
		for _, name := range entry.Namespaces {
			ceilings[name] = min(level, cmp.Or(ceilings[name], level))
		}
	}
	return ceilings, nil
}
