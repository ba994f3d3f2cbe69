//go:build compat

package compat

import (
	"fmt"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/prorata-gpu/prorata/internal/testbed"
)

// nomadAttributes lists the device groups as Nomad has them from the plugin, with their attributes' values.
func nomadAttributes(t *testing.T, d *deployment) surface {
	node, err := testbed.Node(d.nomad)
	check(t, err)
	s := surface{}
	for _, group := range node.NodeResources.Devices {
		s[group.ID()] = fmt.Sprint(len(group.Instances), " instances")
		for name, attribute := range group.Attributes {
			s[group.ID()+" "+name] = attribute.String()
			if name == "offered_shares" { // it follows the local tenants, some seconds late
				s[group.ID()+" "+name] = fmt.Sprint("integer: ", attribute.IntVal != nil)
			}
		}
	}
	return s
}

// nomadStats lists the names, types and units of the stats that Nomad has from the plugin.
func nomadStats(t *testing.T, d *deployment) surface {
	s := surface{}
	eventually(t, func() error {
		var stats nomad.HostStats
		_, err := d.nomad.Raw().Query("/v1/client/stats", &stats, nil)
		for _, group := range stats.DeviceStats {
			for _, instance := range group.InstanceStats {
				for name, value := range instance.Stats.Attributes {
					s[group.Vendor+" "+name] = statType(value)
				}
			}
		}
		for _, last := range []string{"nvidia Warning", "nvidia Compute used", "huawei Slice"} {
			if err == nil && s[last] == "" {
				return fmt.Errorf("the stats of Nomad's grants lack %q", last)
			}
		}
		return err
	})
	return s
}

func statType(value *nomad.StatValue) string {
	switch {
	case value.IntDenominatorVal != nil:
		return "a ratio of integers " + value.Unit
	case value.IntNumeratorVal != nil:
		return "an integer " + value.Unit
	case value.FloatNumeratorVal != nil:
		return "a float " + value.Unit
	case value.BoolVal != nil:
		return "a bool"
	default:
		return "a string"
	}
}
