package setup

import (
	"fmt"
	"net"
	"slices"
	"testing"
)

func TestATemplatedAddressIsFoundByItsListener(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Fatal(err)
	}
	dir := writeFiles(t, map[string]string{"nomad.hcl": fmt.Sprintf(
		"bind_addr = \"{{ GetPrivateIP }}\"\nports { http = %d }", listener.Addr().(*net.TCPAddr).Port)})
	isFound := func() bool {
		agent, err := readAgentConfig([]string{dir})
		if err != nil {
			t.Fatal(err)
		}
		return slices.Contains(agent.HTTPHosts, "127.0.0.2")
	}
	if !isFound() {
		t.Error("the address was not found while the agent listens")
	}
	if err := listener.Close(); err != nil {
		t.Fatal(err)
	}
	if isFound() {
		t.Error("the address was found after the agent had stopped")
	}
}
