package setup

import (
	"slices"

	"github.com/prometheus/procfs"
)

// listeningHosts returns the addresses on which some process listens on a TCP port.
//
// It stands in for evaluating the agent's go-sockaddr templates. That library needs text/template, whose use of
// reflection keeps the linker from dropping unused methods, and so makes every hypervisor several megabytes larger.
func listeningHosts(port int) (hosts []string) {
	const listening = 0x0a // TCP_LISTEN
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	// A table that cannot be read, as when IPv6 is off, has no listeners. With none, the planner asks for --address.
	v4, _ := proc.NetTCP()  //nolint:staticcheck // one read does not justify a netlink library
	v6, _ := proc.NetTCP6() //nolint:staticcheck // likewise
	for _, socket := range slices.Concat(v4, v6) {
		if socket.St == listening && int(socket.LocalPort) == port {
			hosts = append(hosts, socket.LocalAddr.String())
		}
	}
	return hosts
}
