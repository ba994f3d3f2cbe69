package operator

import (
	"os"
	"testing"
)

func FuzzTopologyFile(f *testing.F) {
	example, err := os.ReadFile("../examples/operator/tor-info.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(example))
	f.Add("kind: ConfigMap\ndata:\n  tor_level: single_layer\n  tor_info: |\n    {tor_count: 2, server_list: " +
		"[{tor_ip: a, server: [{server_ip: b, slice_id: 1}]}]}")
	f.Fuzz(func(t *testing.T, text string) {
		network, err := NetworkSource{File: "tor.json", Version: "2.0", SharedToRs: 2}.parse([]byte(text))
		if err != nil {
			return
		}
		slots := map[string]bool{}
		for _, tor := range network.Info.ToRs {
			for _, server := range tor.Servers {
				if slots[server.IP] || server.Slice < 0 || server.Slice >= network.Info.Width ||
					len(tor.Servers) > network.Info.Width {
					t.Fatalf("%+v has no place of its own in %+v", server, network.Info)
				}
				slots[server.IP] = true
			}
		}
	})
}
