package view

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/prorata-gpu/prorata/operator/cluster"
)

// An event can be delivered twice, so applying it must be idempotent.
func FuzzEvents(f *testing.F) {
	const devices = `{"Vendor": "nvidia", "Type": "share", "Name": "a", "DeviceIDs": ["1"],
		"Instances": [{"ID": "1", "Healthy": true}],
		"Attributes": {"shares": {"Int": 100}, "links": {"String": "1,70,-1"}}}`
	for _, event := range []string{
		`"Topic": "Node", "Payload": {"Node": {"ID": "n", "Status": "ready", "HTTPAddr": "a:1", "NodeResources": ` +
			`{"Networks": [{"IP": "b"}], "Devices": [` + devices + `]}}}`,
		`"Topic": "Allocation", "Payload": {"Allocation": {"ID": "a", "NodeID": "n", "AllocatedResources": ` +
			`{"Tasks": {"t": {"Devices": [` + devices + `]}}}}}`,
		`"Topic": "Job", "Key": "j", "Payload": {"Job": {"ID": "j", "TaskGroups": [{"Constraints": [{"LTarget": ` +
			`"${meta.prorata_gang}", "Operand": "!=", "RTarget": "{}"}]}]}}`,
		`"Topic": "Node", "Payload": {"Node": {"NodeResources": {"Networks": [null], "Devices": ` +
			`[null, {"Instances": [null]}]}}}`,
		`"Topic": "Allocation", "Payload": {"Allocation": {"AllocatedResources": {"Tasks": {"t": {"Devices": ` +
			`[null]}}}}}`,
	} {
		f.Add(`{"Index": 5, "Events": [{` + event + `}]}`)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var next batch
		v := New(nil, func(*cluster.Node) bool { return true }, hclog.NewNullLogger())
		if json.Unmarshal([]byte(text), &next) != nil || v.apply(next, listIndexes{}) != nil {
			return
		}
		once := v.Snapshot()
		err := v.apply(next, listIndexes{})
		if err != nil || len(next.Events) == 1 && !reflect.DeepEqual(v.Snapshot(), once) {
			t.Fatalf("a second time turns %+v into %+v (%v)", once, v.Snapshot(), err)
		}
	})
}
