package operatorrig

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
)

type fields = map[string]any

// FakeNodes are nodes that a real server knows and schedules on, with no client behind them. The test
// speaks for them as a client would, so their allocations stay pending and hold their resources.
type FakeNodes struct {
	*Fleet
	rpc  string
	gpus int
}

// StartFakeNodes starts a server, and registers so many nodes with so many GPUs each.
func StartFakeNodes(t testing.TB, nodes, gpus int) FakeNodes {
	f := StartServer(t, time.Hour)
	rpc, err := f.Admin.Status().Leader()
	must.NoError(t, err)
	p := FakeNodes{f, rpc, gpus}
	must.NoError(t, p.each(nodes, func(n int, call rpcCall) error {
		return call("Node.Register", fields{"Node": p.describe(n), "AuthToken": ""}) // a new client has none yet
	}))
	return p
}

func fakeNodeID(n int) string { return fmt.Sprintf("%08x-0000-4000-8000-000000000000", n) }

func fakeNodeSecret(n int) string { return fmt.Sprintf("%08x-1111-4000-8000-000000000000", n) }

func (p FakeNodes) describe(n int) fields {
	var groups, cores []any
	for gpu := range p.gpus {
		var instances []fields
		for share := range 100 {
			instances = append(instances, fields{"ID": fmt.Sprintf("%08x%02x-%04d", n, gpu, share), "Healthy": true})
		}
		groups = append(groups, fields{
			"Vendor": "nvidia", "Type": "share", "Name": fmt.Sprintf("GPU-%08x-0000-4000-8000-%012x", n, gpu),
			"Instances": instances,
			"Attributes": fields{
				"index": fields{"Int": gpu}, "shares": fields{"Int": 100},
				"share_memory": fields{"Int": 810, "Unit": "MiB"},
				"model":        fields{"String": "NVIDIA H100 80GB HBM3"}, "tflops": fields{"Float": 989.0},
			},
		})
	}
	for core := range 8 {
		cores = append(cores, core)
	}
	return fields{
		"ID": fakeNodeID(n), "SecretID": fakeNodeSecret(n), "Name": fmt.Sprintf("n%04d", n), "Datacenter": "dc1",
		"Status":     nomad.NodeStatusReady,
		"Attributes": fields{"kernel.name": "linux", "nomad.version": "1.11.3"},
		"Meta":       fields{"prorata_tor": fmt.Sprintf("r%03d", n/16)},
		"Drivers":    fields{"raw_exec": fields{"Detected": true, "Healthy": true}}, "ReservedResources": fields{},
		"NodeResources": fields{
			"Cpu":    fields{"CpuShares": 100000, "TotalCpuCores": len(cores), "ReservableCpuCores": cores},
			"Memory": fields{"MemoryMB": 1 << 20}, "Disk": fields{"DiskMB": 1 << 20}, "Devices": groups,
			"Networks": []fields{{"Mode": "host"}},
		},
	}
}

type rpcCall func(method string, arguments fields) error

// each does something for the first so many nodes, over several connections at once.
func (p FakeNodes) each(nodes int, do func(n int, call rpcCall) error) error {
	problems := make([]error, 32)
	var workers sync.WaitGroup
	for worker := range problems {
		workers.Go(func() {
			conn, err := net.Dial("tcp", p.rpc)
			problems[worker] = err
			if err != nil {
				return
			}
			_, err = conn.Write([]byte{1}) // plain RPC follows
			decoder := msgpack.NewDecoder(conn)
			for n := worker; n < nodes && err == nil; n += len(problems) {
				err = do(n, func(method string, arguments fields) error {
					arguments["Region"] = "global"
					if arguments["AuthToken"] == nil {
						arguments["AuthToken"] = fakeNodeSecret(n)
					}
					header, _ := msgpack.Marshal(fields{"ServiceMethod": method})
					body, err := msgpack.Marshal(arguments)
					_, writeErr := conn.Write(append(header, body...))
					var answer struct{ Error string }
					err = errors.Join(err, writeErr, decoder.Decode(&answer), decoder.Skip())
					if err == nil && answer.Error != "" {
						err = fmt.Errorf("%s: %s", method, answer.Error)
					}
					return err
				})
			}
			problems[worker] = errors.Join(err, conn.Close())
		})
	}
	workers.Wait()
	return errors.Join(problems...)
}

// SetStatus reports a status for each of the first nodes.
func (p FakeNodes) SetStatus(nodes int, status string) error {
	return p.each(nodes, func(n int, call rpcCall) error {
		return call("Node.UpdateStatus", fields{"NodeID": fakeNodeID(n), "Status": status})
	})
}

// Reconnect has nodes that were down register again, as their clients would.
func (p FakeNodes) Reconnect(nodes int) error {
	return p.each(nodes, func(n int, call rpcCall) error {
		return errors.Join(call("Node.Register", fields{"Node": p.describe(n)}),
			call("Node.UpdateStatus", fields{"NodeID": fakeNodeID(n), "Status": nomad.NodeStatusReady}))
	})
}
