package nomadsync

import (
	"testing"

	"github.com/prorata-gpu/prorata/device"
	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/ledger"
)

func TestATasksMetaBecomesItsSettingsOrAWarning(t *testing.T) {
	type meta = ledger.Meta
	ceilings := device.QoSCeilings{"dev": device.QoSLow}
	for name, c := range map[string]struct {
		namespace    string
		before, meta meta
		partitioned  bool
		limit        float64
		qos          device.QoS
		warning      string
	}{
		"a limit and a QoS":    {meta: meta{ComputeLimit: "12.5%", QoS: "High"}, limit: 12.5, qos: device.QoSHigh},
		"a resize stands":      {before: meta{ComputeLimit: "20"}, meta: meta{ComputeLimit: "20"}, limit: 70},
		"a new limit does not": {before: meta{ComputeLimit: "20"}, meta: meta{ComputeLimit: "30"}, limit: 30},
		"a limit is removed":   {before: meta{ComputeLimit: "20"}},
		"a bad limit":          {meta: meta{ComputeLimit: "lots"}, warning: "no compute limit"},
		"a bad QoS":            {meta: meta{QoS: "urgent"}, limit: 70, warning: "is not a QoS level"},
		"a misspelled key":     {meta: meta{Misspelled: "prorata-qos"}, limit: 70, warning: `"prorata-qos" is ignored`},
		"the exec2 driver":     {meta: meta{Driver: "exec2"}, limit: 70, warning: "has no GPU"},
		"a ceiling by default": {namespace: "dev", limit: 70, qos: device.QoSLow},
		"above the ceiling": {
			namespace: "dev", meta: meta{QoS: "high"}, limit: 70, qos: device.QoSLow, warning: "to low",
		},
		"an unread job keeps what was read": {
			before: meta{QoS: "high"}, meta: meta{Unread: true},
			limit: 70, qos: device.QoSHigh, warning: "cannot read",
		},
		"a partitioned device": {
			meta: meta{ComputeLimit: "20", QoS: "high"}, partitioned: true, limit: 70, warning: "have no effect",
		},
	} {
		t.Run(name, func(t *testing.T) {
			grant := ledger.Grant{
				Holdings: []ledger.Holding{{ComputeLimit: 700_000}}, // as a resize has set it
				Nomad:    &ledger.Nomad{Meta: c.before, Warnings: []string{"an earlier warning"}},
			}
			if c.partitioned {
				grant.Holdings[0].Size = &device.Template{}
			}
			applyTask(&grant, ledger.Task{Namespace: c.namespace, AllocationID: "a"}, c.meta, ceilings)
			ht.Equal(t, "the limit", grant.Holdings[0].ComputeLimitPercent(), c.limit)
			ht.Equal(t, "the QoS", grant.QoS, c.qos)
			ht.Equal(t, "the number of warnings", len(grant.Nomad.Warnings), min(len(c.warning), 1))
			ht.Contains(t, "the warnings", grant.Nomad.Warnings, c.warning)
		})
	}
}
