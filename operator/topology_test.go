package operator

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTopologyFiles(t *testing.T) {
	bytes, err := os.ReadFile("../examples/operator/tor-info.json")
	if err != nil {
		t.Fatal(err)
	}
	example := string(bytes)
	edit := func(old, with string) string { return strings.Replace(example, old, with, 1) }
	configMap := func(info string) string {
		info = strings.ReplaceAll(strings.Replace(info, `"tor_level": "double_layer",`, "", 1), "\n", "\n    ")
		return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: basic-tor-node-cm}\ndata:\n  tor_level: " +
			"single_layer\n  tor_info: |\n    " + info
	}
	for _, c := range [][2]string{
		{example, "v2 has 3 ToRs of 3"},
		{"\ufeff" + strings.ReplaceAll(example, "\n", "\r\n"), "v2 has 3 ToRs of 3"},
		{edit(`"tor_id": 0,`, `"IsSharedTor": 1, "IsHealthy": 1,`), "v2 has 3 ToRs of 3"},
		{edit("double_layer", "single_layer"), "single has 3 ToRs of 3"},
		{configMap(example), "single has 3 ToRs of 3"},
		{configMap(edit("192.0.2.11", "192.0.2.10")), `tor.json: tor_info:11: server_ip "192.0.2.10" is also at`},
		{edit("double_layer", "two"), `tor_level is "two"`},
		{edit(`"1.0"`, `"2.0"`), "version of the file format"},
		{
			edit(`"tor_count": 3`, `"tor_count": 2`),
			"tor.json:12: slice_id is 2; tor_count, the number of servers under one ToR, is 2",
		},
		{edit(`"tor_count": 3`, `"tor_count": 129`), "from 1 to 128"},
		{edit(`"slice_id": 1`, `"slice_id": 0`), `tor.json:11: slice_id "0" is also at`},
		{edit(`"192.0.2.2"`, `"192.0.2.1"`), `tor_ip "192.0.2.1" is also at`},
		{edit(`"server_ip": "192.0.2.10", `, ""), "tor.json:10: server_ip is missing"},
		{edit("server_list", "tor_list"), `unknown key "tor_list"`},
		{example[:200], "not valid YAML or JSON"},
		{"", "server_list has no ToR"},
	} {
		path := filepath.Join(t.TempDir(), "tor.json")
		if err := os.WriteFile(path, []byte(c[0]), 0o644); err != nil {
			t.Fatal(err)
		}
		network, err := NetworkSource{File: path, Version: "2.0", SharedToRs: 2}.load()
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%s has %d ToRs of %d",
				network.Get().Handler, len(network.Get().Info.ToRs), network.Get().Info.Width)
		}
		if !strings.Contains(got, c[1]) {
			t.Errorf("got %q, want %q", got, c[1])
		}
	}
}
